"""A loopback server that misbehaves on request: `/<behaviour>/<file name>`."""

import hashlib
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote


class QuietHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            with suppress(OSError):
                self.wfile.write(body)

    def asked_range(self, size):
        first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        return int(first), min(int(last) + 1, size) if last else size


@contextmanager
def listening(handler):
    """Gives the server's address."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


@contextmanager
def serve(files):
    """`requests` has the behaviour and the first byte of each GET, and `tokens` its Authorization.

    `script` has the answers to give first: a status, headers and perhaps a body, or None to hang up.
    """
    state = SimpleNamespace(requests=[], tokens=[], script=[])
    closing = threading.Event()

    class Handler(QuietHandler):
        def do_GET(self):
            _, behaviour, name = unquote(self.path.partition("?")[0]).split("/", 2)
            body = files.get(name, b"")
            start, stop = self.asked_range(len(body))
            if self.command == "GET":
                state.requests.append((behaviour, start))
                state.tokens.append(self.headers.get("Authorization"))
            if state.script:
                scripted = state.script.pop(0)
                return scripted and self.answer(*scripted)
            if behaviour.isdigit() or name not in files:
                return self.answer(int(behaviour) if behaviour.isdigit() else 404, {})
            if behaviour == "gated" and self.headers.get("Authorization") != "Bearer hf_accepted":
                return self.answer(403 if "Authorization" in self.headers else 401, {})
            if behaviour == "html":
                return self.answer(200, {"Content-Type": "text/html"}, b"<html>Sign in</html>")
            if behaviour == "dies" and start:
                return self.answer(503, {})
            if behaviour == "bare":  # no size, no version and no ranges
                return self.answer(200, {"Content-Length": None}, body)

            headers = {"Content-Type": "application/octet-stream", "ETag": hashlib.sha1(body).hexdigest()}
            if behaviour == "ignores-range":
                return self.answer(200, headers, body)
            if start and start >= len(body):
                return self.answer(416, {})
            headers["Content-Length"] = stop - start
            if behaviour == "wrong":
                body = bytes(len(body))
            elif behaviour in ("cuts", "dies"):
                stop = start + len(body) * 2 // 5
            elif behaviour == "trickles":
                stop = start + len(body) // 50
            elif behaviour == "stalls":
                stop = start
            self.answer(206 if "Range" in self.headers else 200, headers, body[start:stop])
            if behaviour == "stalls":
                closing.wait(20)

        do_HEAD = do_GET

    with listening(Handler) as state.url:
        try:
            yield state
        finally:
            closing.set()
