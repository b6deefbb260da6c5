"""An imitation of PyTorch's index, behind a proxy on loopback that answers for every HTTPS host."""

import contextlib
import re
import ssl
import subprocess
from urllib.parse import urlsplit

from knowngood.inputs.torch_backend import backend_index
from support.server import LocalIndex


@contextlib.contextmanager
def torch_index(folder, backend):
    """The index, and the variables that lead to it. Like the real one, it has only HTML pages,
    no upload times, and status 403 for a project that it lacks."""
    folder.mkdir()
    address = urlsplit(backend_index(backend, None))
    pem = str(folder / "own.pem")
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test"
    make += f" -addext subjectAltName=DNS:{address.hostname} -addext basicConstraints=CA:FALSE"
    subprocess.run([*make.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)

    with LocalIndex(folder, json=False, times=False) as index:

        class Handler(index._server.RequestHandlerClass):
            def do_CONNECT(self):
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                self.request = context.wrap_socket(self.request, server_side=True)
                self.setup()
                self.close_connection = False

            def do_GET(self):
                self.path = re.sub(f"^{address.path}/", "/simple/", self.path)
                super().do_GET()

            def reply(self, status, *rest, **named):
                super().reply(403 if status == 404 else status, *rest, **named)

        index._server.RequestHandlerClass = Handler
        proxy = dict.fromkeys(("HTTPS_PROXY", "https_proxy"), index.root)
        trust = dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT"), pem)
        yield index, proxy | trust | dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1")
