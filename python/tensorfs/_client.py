"""Reads the files of a private `tensorfs serve`, over HTTP on a Unix socket."""

import collections
import contextlib
import http.client
import json
import os
import shutil
import socket
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote, urlencode, urlsplit
from xml.etree import ElementTree

from ._errors import Error
from ._program import Server

STATUS = ".tensorfs/status.json"

_MAX_FOLDER_BYTES = 70  # a socket's whole path may have 103 bytes on macOS, and 107 on Linux
_MAX_IDLE_CONNECTIONS = 16
_LARGE_READ = 1 << 20  # bytes; larger than any buffer of Python's own
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


class _Socket(socket.socket):
    def sendall(self, data: Any, flags: int = 0) -> None:
        """Raises if the server has closed the connection, also in a script that lets SIGPIPE end it."""
        super().sendall(data, flags | _NO_SIGPIPE)

    def recv_into(self, buffer: Any, nbytes: int = 0, flags: int = 0) -> int:
        """Fills a large buffer in one system call, so that a thread which holds the GIL cannot slow it."""
        # A large buffer is part of an array, and the reply has that many bytes left. A signal still ends the call.
        if len(buffer) >= _LARGE_READ:
            flags |= socket.MSG_WAITALL
        return super().recv_into(buffer, nbytes, flags)


class _Connection(http.client.HTTPConnection):
    def __init__(self, address: str) -> None:
        super().__init__("localhost")
        self._address = address

    def connect(self) -> None:
        self.sock = _Socket(socket.AF_UNIX)
        self.sock.settimeout(None)  # a read may wait for a download, whatever socket.setdefaulttimeout says
        self.sock.connect(self._address)

    def get(self, target: str, headers: dict[str, str]) -> http.client.HTTPResponse:
        if self.sock is not None:
            with contextlib.suppress(ConnectionError):  # the server closes a connection that has long been idle
                self.request("GET", target, headers=headers)
                return self.getresponse()
            self.close()
        self.request("GET", target, headers=headers)
        return self.getresponse()


# Idle connections by process id, since a forked child must not speak on those of its parent.
_Pools = collections.defaultdict[int, collections.deque[_Connection]]


def _release(server: Server, folder: str, pools: _Pools) -> None:
    for pool in list(pools.values()):
        with contextlib.suppress(IndexError):
            while True:
                pool.pop().close()
    server.stop()
    if server.is_ours():
        shutil.rmtree(folder, ignore_errors=True)  # the server has removed it, unless it was killed


class Client:
    """Starts a server, and reads from it in any thread or forked child. The server ends with the client."""

    def __init__(self, flags: Sequence[str], source: str) -> None:
        is_short = len(os.fsencode(tempfile.gettempdir())) <= _MAX_FOLDER_BYTES
        folder = tempfile.mkdtemp(prefix="tensorfs-", dir=None if is_short else "/tmp")
        self._address = f"{folder}/socket"
        self._pools: _Pools = collections.defaultdict(collections.deque)
        try:
            self.server = Server(["serve", f"--listen=unix:{self._address}", *flags, "--", source])
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        self._finalizer = weakref.finalize(self, _release, self.server, folder, self._pools)
        try:
            self._root = urlsplit(self.server.wait_until_ready("http://")).path
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._finalizer()

    @property
    def closed(self) -> bool:
        return not self._finalizer.alive

    def check_open(self) -> None:
        if self.closed:
            raise Error("the model is closed")

    def read(self, path: str, byte_range: str = "") -> bytes:
        """A file, or a range of it as HTTP spells one: "0-7" is the first 8 bytes, and "-8" the last."""
        with self._get(path, byte_range) as reply:
            return reply.read()

    def read_json(self, path: str) -> Any:
        return json.loads(self.read(path))

    def read_into(self, buffer: memoryview, path: str, byte_range: str) -> None:
        """Fills the whole buffer from a range of the same length, or raises."""
        with self._get(path, byte_range) as reply:
            if reply.length != len(buffer):
                raise Error(f"{path}: asked for {len(buffer)} bytes, and was offered {reply.length}")
            if reply.readinto(buffer) != len(buffer):
                raise http.client.IncompleteRead(b"")

    def size(self, path: str) -> int:
        """The size of a file that is not empty. Unlike HEAD, a GET gives the reason if the file cannot be read."""
        with self._get(path, "0-0") as reply:
            reply.read()
            return int(reply.headers["Content-Range"].rpartition("/")[2])

    def list_files(self, folder: str) -> list[str]:
        """The paths of all files under a folder, relative to it."""
        keys: list[str] = []
        while True:
            query = urlencode({"prefix": f"{folder}/", "marker": keys[-1] if keys else ""})
            with self._get("", query=f"?{query}") as reply:
                page = ElementTree.fromstring(reply.read())
            keys += [key.text or "" for key in page.iterfind("{*}Contents/{*}Key")]
            if page.findtext("{*}IsTruncated") != "true":
                return [key.removeprefix(f"{folder}/") for key in keys]

    @contextlib.contextmanager
    def _get(self, path: str, byte_range: str = "", query: str = "") -> Iterator[http.client.HTTPResponse]:
        """Yields a successful reply, which the caller must read to its end."""
        self.check_open()
        pool = self._pools[os.getpid()]
        try:
            connection = pool.pop()
        except IndexError:
            connection = _Connection(self._address)
        headers = {"Range": f"bytes={byte_range}"} if byte_range else {}
        try:
            with connection.get(self._root + quote(path) + query, headers) as reply:
                if reply.status not in (http.client.OK, http.client.PARTIAL_CONTENT):
                    message = ElementTree.fromstring(reply.read()).findtext("Message")
                    raise Error(f"{path}: {message}")
                yield reply
        except BaseException as error:
            connection.close()  # after Ctrl-C, the rest of the reply would be taken for the next one
            if isinstance(error, ConnectionError | FileNotFoundError | http.client.HTTPException):
                raise Error(f"{path}: {self._why_cut(path)}") from error
            if isinstance(error, OSError) and error.errno:  # one without a number comes from a signal's handler
                raise Error(f"{path}: {error}") from error
            raise
        if len(pool) < _MAX_IDLE_CONNECTIONS and not self.closed:
            pool.append(connection)
        else:
            connection.close()

    def _why_cut(self, path: str) -> str:
        """A server that fails in the middle of a reply can only cut the connection. Its status has the reason."""
        if self.closed:
            return "the model is closed"
        if path != STATUS:
            with contextlib.suppress(Error):
                errors = self.read_json(STATUS)["errors"]
                reasons = [entry["error"] for entry in errors if entry["path"] == path]
                return reasons[-1] if reasons else "the server cut its reply short"
        return "the model's server has ended"
