"""Serves a folder as the hub's o/r, 30 ms late, and as plain files under /files/. It prints its port.

As on the hub, a link that was asked for with a Range is good for that range alone.
"""

import contextlib
import json
import sys
import time
from pathlib import Path
from urllib.parse import quote, unquote

from bench import slow_server

_COMMIT = "a" * 40


class _Handler(slow_server.Handler):
    def do_GET(self) -> None:
        time.sleep(slow_server.DELAY)
        path, _, bound = self.path.partition("?")
        folder, asked = Path(sys.argv[1]), self.headers.get("Range", "")
        file = folder / Path(path).name
        with contextlib.suppress(ConnectionError):
            if "/revision/" in path:
                self.send_page(200, json.dumps({"sha": _COMMIT}))
            elif "/tree/" in path:
                self.send_page(200, json.dumps([{"type": "file", "path": each.name} for each in folder.iterdir()]))
            elif not file.is_file():
                self.send_page(404, "")
            elif "/resolve/" in path:
                link = f"/files/{file.name}?{quote(asked)}"
                self.send_head(302, 0, {"Location": link, "X-Linked-Size": str(file.stat().st_size)})
            elif bound and unquote(bound) != asked:
                self.send_page(403, "")
            else:
                self.send_range(file)


if __name__ == "__main__":
    slow_server.serve(_Handler)
