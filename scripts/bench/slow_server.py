"""Serves one file with byte ranges on loopback, 30 ms late, and prints its port."""

import contextlib
import re
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

NAME = "model.safetensors"
_DELAY = 0.03


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        time.sleep(_DELAY)
        with contextlib.suppress(ConnectionError):
            if self.path == f"/{NAME}":
                self.send_range(Path(sys.argv[1]))
            else:
                self.send_page(200 if self.path == "/" else 404, f'<a href="{NAME}">{NAME}</a>')  # rclone lists it

    def do_HEAD(self) -> None:
        self.do_GET()

    def send_page(self, status: int, text: str) -> None:
        self.send_head(status, len(text), {"Content-Type": "text/html"})
        if self.command == "GET":
            self.wfile.write(text.encode())

    def send_range(self, path: Path) -> None:
        size = path.stat().st_size
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, last = (int(asked[1]), min(int(asked[2] or size), size - 1)) if asked else (0, size - 1)
        headers = {"ETag": '"one"', "Accept-Ranges": "bytes"}
        if asked:
            headers["Content-Range"] = f"bytes {start}-{last}/{size}"
        self.send_head(206 if asked else 200, last + 1 - start, headers)
        if self.command == "GET":
            with path.open("rb") as file:
                self.connection.sendfile(file, start, last + 1 - start)

    def send_head(self, status: int, length: int, headers: dict[str, str]) -> None:
        self.send_response_only(status)
        for key, value in {**headers, "Content-Length": str(length)}.items():
            self.send_header(key, value)
        self.end_headers()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request: object, client_address: object) -> None:
        """Clients hang up on connections that they no longer need."""


if __name__ == "__main__":
    server = _Server(("127.0.0.1", 0), _Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
