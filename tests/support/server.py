"""A real simple index on the loopback interface, with switches for the ways indexes differ."""

import base64
import hashlib
import html
import json
import re
import ssl
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from packaging.utils import canonicalize_name

from support.wheels import build_sdist, build_wheel

JSON = "application/vnd.pypi.simple.v1+json"


@dataclass
class Published:
    path: Path
    version: str
    sha256: str
    uploaded: str
    yanked: bool
    requires_python: str | None


class LocalIndex:
    """Serves `url` (which ends in /simple) while entered. `links_url` lists every file on one page.

    Switches, as keywords or attributes: `json`, `ranges`, `times`, `hashes`; `credentials`, as
    "user:password" or a pair, which `url` doesn't hold; and `fault`, which is given each request's
    path and returns None, a status, "stall" or "cut". `requests` lists the paths asked for.
    With `tls`, a file that holds a key and its certificate, it serves HTTPS.
    """

    def __init__(
        self,
        folder,
        *,
        json=True,
        ranges=True,
        times=True,
        hashes=True,
        credentials=None,
        fault=None,
        tls=None,
    ):
        self.folder = Path(folder)
        self.json, self.ranges, self.times, self.hashes = json, ranges, times, hashes
        self.credentials, self.fault, self.tls = credentials, fault, tls
        self.requests = []
        self.projects = {}
        self.closing = threading.Event()

    def __enter__(self):
        self.closing.clear()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.index = self
        if self.tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.tls)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.root = f"http{'s' if self.tls else ''}://127.0.0.1:{self._server.server_port}"
        self.url, self.links_url = f"{self.root}/simple", f"{self.root}/files/"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def add(
        self,
        name,
        version,
        files=None,
        requires=(),
        *,
        uploaded="2024-01-01",
        yanked=False,
        sdist_only=False,
        **options,
    ):
        """Publish one file and return its path. By default it holds a package of its own name."""
        if files is None:
            module = canonicalize_name(name).replace("-", "_")
            files = {f"{module}/__init__.py": f"__version__ = {str(version)!r}\n"}
        build = build_sdist if sdist_only else build_wheel
        path = build(self.folder, name, version, files, requires, **options)
        self.projects.setdefault(canonicalize_name(name), {})[path.name] = Published(
            path,
            str(version),
            hashlib.sha256(path.read_bytes()).hexdigest(),
            uploaded if "T" in uploaded else f"{uploaded}T12:00:00Z",
            yanked,
            options.get("requires_python"),
        )
        return path

    def json_page(self, name):
        files = list(self.projects[name].values())
        rows = [
            {
                "filename": file.path.name,
                "url": f"../../files/{quote(file.path.name)}",
                "hashes": {"sha256": file.sha256} if self.hashes else {},
                "size": file.path.stat().st_size,
                "yanked": file.yanked,
                "requires-python": file.requires_python,
                **({"upload-time": file.uploaded} if self.times else {}),
            }
            for file in files
        ]
        versions = sorted({file.version for file in files})
        page = {"meta": {"api-version": "1.1"}, "name": name, "versions": versions, "files": rows}
        return json.dumps(page)

    def html_page(self, files):
        links = []
        for file in files:
            fragment = f"#sha256={file.sha256}" if self.hashes else ""
            link = f'<a href="/files/{quote(file.path.name)}{fragment}"'
            if file.requires_python:
                link += f' data-requires-python="{html.escape(file.requires_python)}"'
            link += ' data-yanked=""' if file.yanked else ""
            link += f' data-upload-time="{file.uploaded}"' if self.times else ""
            links.append(f"{link}>{file.path.name}</a><br>")
        return "<!DOCTYPE html><html><body>\n{}\n</body></html>".format("\n".join(links))


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """Clients hang up in the middle of a body on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        index = self.server.index
        path = unquote(urlsplit(self.path).path)
        index.requests.append(path)
        self.fault = index.fault(path) if index.fault else None
        if self.fault == "stall":
            index.closing.wait(120)
        if index.closing.is_set():
            self.close_connection = True
        elif isinstance(self.fault, int):
            self.reply(self.fault, headers={"Retry-After": "0"})
        elif not self.authorised(index.credentials):
            self.reply(401, headers={"WWW-Authenticate": 'Basic realm="index"'})
        elif path == "/files/":
            files = [file for project in index.projects.values() for file in project.values()]
            self.page(index.html_page(files), "text/html")
        elif path.startswith("/files/") and (index.folder / Path(path).name).is_file():
            self.file((index.folder / Path(path).name).read_bytes(), index.ranges)
        elif (name := path.removeprefix("/simple/").rstrip("/")) not in index.projects:
            self.reply(404)
        elif index.json and JSON in self.headers.get("Accept", ""):
            self.page(index.json_page(name), JSON)
        else:
            self.page(index.html_page(index.projects[name].values()), "text/html")

    do_HEAD = do_GET

    def authorised(self, credentials):
        if not credentials:
            return True
        pair = credentials if isinstance(credentials, str) else ":".join(credentials)
        return self.headers["Authorization"] == f"Basic {base64.b64encode(pair.encode()).decode()}"

    def page(self, text, kind):
        self.reply(200, text.encode(), {"Content-Type": kind})

    def file(self, data, ranges):
        headers = {"Content-Type": "application/octet-stream"}
        headers |= {"Accept-Ranges": "bytes"} if ranges else {}
        asked = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        if not (ranges and asked):
            return self.reply(200, data, headers)
        last = len(data) - 1
        if asked[1]:
            first, last = int(asked[1]), min(int(asked[2] or last), last)
        else:
            first = max(0, len(data) - int(asked[2]))
        headers["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
        return self.reply(206, data[first : last + 1], headers)

    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        fixed = {"Content-Length": str(len(body)), "Cache-Control": "no-store"}
        for name, value in (fixed | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.fault == "cut":
            body, self.close_connection = body[: len(body) // 2], True
        if self.command != "HEAD":
            self.wfile.write(body)
