"""What a server does before it needs its GPU: a tokenizer, the worker's imports, HTTP."""

from __future__ import annotations

import http.client
import json
import socket
import tempfile
import threading
from pathlib import Path
from typing import Any

from _rig import gpu, report, tiny
from _rig.upstream import vllm_platform, vllm_server
from _rig.verdict import Fail, Unjudged, describe, judge, plain_use

WORDS = {"<unk>": 0, "known": 1, "good": 2}


def check_tokenizer() -> None:
    from tokenizers import Tokenizer, models, pre_tokenizers

    folder = tiny.write(tempfile.mkdtemp())
    words = Tokenizer(models.WordLevel(WORDS, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.save(f"{folder}/tokenizer.json")
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "unk_token": "<unk>"}
    Path(folder, "tokenizer_config.json").write_text(json.dumps(config))
    with plain_use():
        tokenizer = vllm_server.load_tokenizer(folder)
        if tokenizer.encode("known good", add_special_tokens=False) != [1, 2]:
            raise Fail("vLLM's tokenizer gives wrong tokens", "vllm")


def check_http(app: Any) -> None:
    import uvicorn

    raised: list[Exception] = []

    async def watched(scope: Any, receive: Any, send: Any) -> None:
        try:
            await app(scope, receive, send)
        except Exception as error:
            raised.append(error)
            raise

    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(watched, lifespan="off", log_level="warning"))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    # These need no engine, and pass through all of the middleware.
    for path in "/version", "/metrics":
        client = http.client.HTTPConnection("127.0.0.1", listener.getsockname()[1], timeout=120)
        client.request("GET", path)
        status = client.getresponse().status
        if status == 404:
            raise Unjudged(f"this vLLM has no {path}")
        if status >= 400:
            server.should_exit = True
            thread.join(10)
            cause = raised[0] if raised else None
            if cause and isinstance(stop := judge(cause, plain=True), Unjudged):
                raise stop
            why = f": {describe(cause)}" if cause else ""
            raise Fail(f"GET {path} gets HTTP {status}{why}", "vllm")


def main() -> None:
    gpu.choose(wanted=False)
    vllm_platform.stand_in()
    report.stand_in("no engine is behind the HTTP server")
    check_tokenizer()
    with plain_use():
        app = vllm_server.build_app()
    check_http(app)
    vllm_server.import_worker()


if __name__ == "__main__":
    report.run(main)
