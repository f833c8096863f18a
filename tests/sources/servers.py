"""An FTP server and a web server on the loopback address, each with a password."""

import base64
import io
import re
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

USER, PASSWORD = "reader", "hush-hush"


@contextmanager
def ftp_server(folder):
    class Handler(FTPHandler):
        authorizer, auth_failed_timeout = DummyAuthorizer(), 0.001

    def serve():
        while not ended.is_set():
            server.ioloop.loop(0.02, blocking=False)
        server.close_all()

    Handler.authorizer.add_user(USER, PASSWORD, str(folder), perm="elradfmw")
    server, ended = FTPServer(("127.0.0.1", 0), Handler, IOLoop()), threading.Event()
    (thread := threading.Thread(target=serve, daemon=True)).start()
    try:
        yield f"ftp://{USER}:{PASSWORD}@127.0.0.1:{server.address[1]}"
    finally:
        ended.set()
        thread.join()


class Plain(SimpleHTTPRequestHandler):
    """Python's own server, which ignores ranges."""

    def send_head(self):
        login = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        if self.headers["Authorization"] != f"Basic {login}":
            return self.send_error(401)
        return self.content()

    def content(self):
        return super().send_head()

    def log_message(self, *_):
        pass


class Ranges(Plain):
    def content(self):
        if not (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")):
            return super().content()
        data = Path(self.translate_path(self.path)).read_bytes()
        part = data[(start := int(asked[1])) : int(asked[2]) + 1]
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {start}-{start + len(part) - 1}/{len(data)}")
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        return io.BytesIO(part)


class NoSizes(Plain):
    def send_header(self, name, value):
        if name != "Content-Length":
            super().send_header(name, value)


@contextmanager
def web_server(folder, handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=folder)) as server:
        server.handle_error = lambda *_: None  # Readers hang up on what they do not need.
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://{USER}:{PASSWORD}@127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


SERVERS = {
    "ftp": ftp_server,
    "ranges": partial(web_server, handler=Ranges),
    "no ranges": partial(web_server, handler=Plain),
    "no sizes": partial(web_server, handler=NoSizes),
}
