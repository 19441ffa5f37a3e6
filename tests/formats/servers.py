"""Servers on loopback, whose faults a test chooses."""

import hashlib
import http.server
import json
import re
import threading
import zlib
from urllib.parse import parse_qsl, unquote


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.start()

    def do_GET(self):
        web, body = self.server, self.start()
        if self.status >= 300 or self.headers["Range"] == "bytes=0-511":  # That asks what the file is.
            self.wfile.write(body)
            return
        web.requests.append((self.path, self.headers["Range"]))
        web.sent.append(len(body))
        self.wfile.write(body[: next(web.breaks, None)])
        web.after_request()

    def do_POST(self):
        self.form = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.wfile.write(self.start())

    def start(self):
        self.server.seen.append(self.path)
        self.status, headers, body = self.server.intercept(self) or self.server.answer(self)
        self.send_response(self.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def log_message(self, *args):
        pass


class Web(http.server.ThreadingHTTPServer):
    ranges = describes = True
    request_queue_size = 128
    status = encoding = None

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.files = f"http://127.0.0.1:{self.server_port}", {}
        self.seen, self.requests, self.sent = [], [], []  # All paths; and the downloads, with their sizes.
        self.breaks = iter(())  # After how many bytes each response is cut off.

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def put(self, name, data):
        self.files[f"/{name}"] = data
        return f"{self.url}/{name}"

    def intercept(self, request):
        """A status, headers and a body, in place of the usual answer."""

    def labels(self, data):
        return {"ETag": f'"{zlib.crc32(data)}"'}

    def answer(self, request):
        data = self.files.get(request.path.partition("?")[0])
        return (self.status or 404, {}, b"") if data is None or self.status else self.serve(request, data)

    def serve(self, request, data):
        asked = self.ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers["Range"] or "")
        body, headers = data[int(asked[1]) : int(asked[2] or len(data)) + 1] if asked else data, {}
        if asked:
            span = f"{asked[1]}-{int(asked[1]) + len(body) - 1}" if body else "*"
            headers["Content-Range"] = f"bytes {span}/{len(data) if self.describes else '*'}"
        if self.describes:
            headers |= {"Content-Length": len(body), **self.labels(data)}
        if self.encoding:
            headers["Content-Encoding"] = self.encoding
        return 206 if asked else 200, headers, body

    def after_request(self):
        pass

    def handle_error(self, request, address):
        pass  # A client that has read enough hangs up.


class Hub(Web):
    """The Hugging Face Hub, with the one dataset `owner/name`. It redirects downloads."""

    def put(self, name, data):
        self.files[name] = data
        return f"hf://datasets/owner/name/{name}"

    @property
    def options(self):
        return {"endpoint": self.url, "token": False}

    def answer(self, request):
        path, _, query = map(unquote, request.path.partition("?"))
        if path.startswith("/cdn/"):
            return self.serve(request, self.files[path[5:]])
        if (name := path.removeprefix("/datasets/owner/name/resolve/main/")) in self.files:
            location = "/cdn/" + request.path.partition("/main/")[2]
            return 302, {"Location": location, "X-Linked-Etag": f'"{self.entry(name)["oid"]}"'}, b""
        entries = {name: self.entry(name) for file in self.files for name in _with_parents(file)}
        if path in ("/api/datasets/owner/name", "/api/datasets/owner/name/revision/main"):
            return _json({"id": "owner/name"})
        if path == "/api/datasets/owner/name/paths-info/main":
            return _json([each for name, each in entries.items() if name in unquote(request.form)])
        if path.startswith(tree := "/api/datasets/owner/name/tree/main"):
            folder, deep = f"{path[len(tree) :]}/".lstrip("/"), "recursive=true" in query.lower()
            inside = [n for n in entries if n.startswith(folder) and (deep or "/" not in n[len(folder) :])]
            if inside:
                return _json([entries[name] for name in inside])
        return 404, {"X-Error-Code": "EntryNotFound" if "/owner/name" in path else "RepoNotFound"}, b""

    def entry(self, name):
        data = self.files.get(name, b"")
        kind = "file" if name in self.files else "directory"
        return {"type": kind, "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}


class Google(Web):
    """Google Cloud Storage's JSON API, with the one bucket `b`."""

    def put(self, name, data):
        self.files[name] = data
        return f"gs://b/{name}"

    @property
    def options(self):
        return {"endpoint_url": self.url, "token": "anon", "project": "p"}

    def answer(self, request):
        path, _, query = request.path.partition("?")
        name, asked = unquote(path.partition("/b/b/o/")[2]), dict(parse_qsl(query))
        if path.endswith("/b/b/o"):
            prefix = asked.get("prefix", "")
            return _json({"items": [self.entry(each) for each in self.files if each.startswith(prefix)]})
        entry = self.entry(name) if name in self.files else None
        if not entry or asked.get("generation") not in (None, entry["generation"]):
            return 404, {}, b""
        return self.serve(request, self.files[name]) if asked.get("alt") == "media" else _json(entry)

    def entry(self, name):
        data = self.files[name]
        facts = {"size": str(len(data)), "generation": str(zlib.crc32(data))}
        return {"kind": "storage#object", "bucket": "b", "name": name, **facts}


def _with_parents(name):
    return [name[: slash.start()] for slash in re.finditer("/|$", name)]


def _json(value):
    return 200, {"Content-Type": "application/json"}, json.dumps(value).encode()
