"""A model hub on loopback, with one repository and faults on request."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

REPO = "owner/repo"
COMMIT = "c0" * 20
PAGE = 3


class MockHub:
    def __init__(self):
        self.files = {}  # By path, as the listing describes them.
        self.served = {}  # What is sent instead.
        self.revision = COMMIT  # The one under which it has them.
        self.token = None  # If set, it is required.
        self.storage = None  # Another MockHub, where downloads are redirected.
        self.ignores_ranges = False
        self.busy_answers = 0  # So many requests get a 503.
        self.branch = "main"  # The name that leads to the commit.
        self.interruptions = []  # Each of the next downloads gets one: status, body and headers.
        self.drops = []  # Each of the next downloads is cut after so many bytes.
        self.stall_after = None  # Downloads wait after so many bytes, until `resume` is set.
        self.resume = threading.Event()
        self.requests = []  # Their paths and headers.
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.resume.set()
        self._server.shutdown()
        self._server.server_close()

    def downloads(self):
        """The name and the Range header of each download so far."""
        return [
            (path.split("/")[-1], headers["Range"])
            for path, headers in self.requests
            if "/resolve/" in path
        ]


def _describe(path, content):
    blob = b"blob %d\0" % len(content) + content
    entry = {
        "type": "file",
        "path": path,
        "size": len(content),
        "oid": hashlib.sha1(blob).hexdigest(),
    }
    if path.endswith((".gguf", ".safetensors")):
        entry["lfs"] = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content)}
    return entry


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        hub = self.server.hub
        url = urlsplit(self.path)
        path = unquote(url.path)
        hub.requests.append((path, self.headers))
        name = path.removeprefix(f"/{REPO}/resolve/{hub.revision}/")
        if hub.busy_answers:
            hub.busy_answers -= 1
            self._answer(503)
        elif hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self._answer(401, b"no entry")
        elif path == f"/api/models/{REPO}/revision/{hub.branch}":
            self._answer(200, json.dumps({"sha": COMMIT}).encode())
        elif path == f"/api/models/{REPO}/tree/{hub.revision}":
            self._list(hub, path, int(parse_qs(url.query).get("cursor", [0])[0]))
        elif name not in hub.files:
            self._answer(404, b"not found")
        elif hub.interruptions:
            self._answer(*hub.interruptions.pop(0))
        elif hub.storage:
            self._answer(302, b"moved", {"Location": hub.storage.url + self.path})
        else:
            self._send_file(hub, hub.served.get(name, hub.files[name]))

    def _answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **(headers or {})}.items():
            if value is not None:
                self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(body)

    def _list(self, hub, path, start):
        entries = [_describe(*file) for file in list(hub.files.items())[start : start + PAGE]]
        link = {"Link": f'<{hub.url}{path}?recursive=true&cursor={start + PAGE}>; rel="next"'}
        self._answer(
            200, json.dumps(entries).encode(), link if start + PAGE < len(hub.files) else {}
        )

    def _send_file(self, hub, content):
        start = 0 if hub.ignores_ranges else int(self.headers.get("Range", "bytes=0-")[6:-1])
        rest = content[start:]
        headers = {"Content-Length": len(rest)}
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        first = hub.drops.pop(0) if hub.drops else None
        stall = hub.stall_after
        try:
            self._answer(206 if start else 200, rest[: first or stall], headers)
            if stall:
                hub.resume.wait()
                self.wfile.write(rest[stall:])
        except ConnectionError:
            pass  # Some tests end the client.
