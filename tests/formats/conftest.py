import http.server
import re
import threading
import zlib

import pytest

from feedline.core.storage import cache_folder
from feedline.storage import remote


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    """An empty cache folder, but for the compiled kernels."""
    folder = tmp_path_factory.mktemp("cache")
    if kernels := cache_folder("kernels"):
        (folder / "kernels").symlink_to(kernels)
    monkeypatch.setenv("FEEDLINE_CACHE", str(folder))
    return folder


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.start()

    def do_GET(self):
        web, body = self.server, self.start()
        web.requests.append((self.path, self.headers["Range"]))
        self.wfile.write(body[: next(web.breaks, None)])
        web.after_request()

    def start(self):
        web = self.server
        data = web.files.get(self.path.partition("?")[0])
        if data is None or web.status:
            self.send_response(web.status or 404)
            self.end_headers()
            return b""
        asked = web.ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        body = data[int(asked[1]) : int(asked[2] or len(data)) + 1] if asked else data
        self.send_response(206 if asked else 200)
        if web.describes:
            self.send_header("Content-Length", len(body))
            self.send_header("ETag", f'"{zlib.crc32(data)}"')
        if web.encoding:
            self.send_header("Content-Encoding", web.encoding)
        self.end_headers()
        return body

    def log_message(self, *args):
        pass


class Web(http.server.ThreadingHTTPServer):
    """A web server on loopback, whose faults a test chooses."""

    ranges = describes = True
    status = encoding = None

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.requests = {}, []
        self.breaks = iter(())  # After how many bytes each response is cut off.

    def put(self, name, data):
        self.files[f"/{name}"] = data
        return f"http://127.0.0.1:{self.server_port}/{name}"

    def after_request(self):
        pass

    def handle_error(self, request, address):
        pass  # A client that has read enough hangs up.


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setattr(remote, "_PAUSES", (0.0,) * len(remote._PAUSES))
    with Web() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
