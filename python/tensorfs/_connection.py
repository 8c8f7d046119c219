"""A connection to our own server, which needs only a little of HTTP.

`http.client` takes longer to parse a reply's headers than the server takes to send a small tensor.
"""

import contextlib
import re
import socket

_HEAD_BYTES = 4096  # enough for the headers and a small body
_MAX_RECEIVE = 64 << 20  # bytes in one system call, which a signal ends only while it waits for data
# A script may have restored SIGPIPE's default action, and a closed connection must not end it.
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)
_CONTENT_LENGTH = re.compile(rb"\r\nContent-Length: (\d+)")
_FILE_SIZE = re.compile(rb"\r\nContent-Range: bytes \d+-\d+/(\d+)")


class Connection:
    """Sends GET requests to a Unix socket, one at a time. Each reply's body must be read before the next request.

    It speaks HTTP/1.0, which has no chunked encoding: a body has a stated length, or ends with the connection.
    A reply that is cut short raises `ConnectionError`.
    """

    def __init__(self, address: str) -> None:
        self._address = address
        self._socket: socket.socket | None = None
        self._head = b""
        self._body_start = b""  # the part of the body that arrived with the headers

    def get(self, target: str, byte_range: str) -> None:
        """Sends a request, and waits for the headers of its reply. `target` must be percent-encoded."""
        range_header = f"Range: bytes={byte_range}\r\n" if byte_range else ""
        request = f"GET {target} HTTP/1.0\r\nConnection: keep-alive\r\n{range_header}\r\n".encode()
        if self._socket is not None:
            with contextlib.suppress(ConnectionError):  # the server closes a connection that has long been idle
                self._exchange(self._socket, request)
                return
            self.close()
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(None)  # a read may wait for a download, whatever socket.setdefaulttimeout says
        self._socket.connect(self._address)
        self._exchange(self._socket, request)

    def _exchange(self, server: socket.socket, request: bytes) -> None:
        server.sendall(request, _NO_SIGPIPE)
        received = b""
        while b"\r\n\r\n" not in received:
            more = server.recv(_HEAD_BYTES)
            if not more:
                raise ConnectionError("the server sent no reply")
            received += more
        self._head, _, self._body_start = received.partition(b"\r\n\r\n")

    @property
    def status(self) -> int:
        return int(self._head.split(b" ", 2)[1])

    @property
    def length(self) -> int | None:
        """The length of the reply's body, if it is stated."""
        return self._number(_CONTENT_LENGTH)

    @property
    def file_size(self) -> int | None:
        """The size of the whole file, if the reply is a range of it."""
        return self._number(_FILE_SIZE)

    def _number(self, header: re.Pattern[bytes]) -> int | None:
        found = header.search(self._head)
        return int(found[1]) if found else None

    def read(self) -> bytes:
        """Returns the reply's body."""
        assert self._socket
        length = self.length
        if length is None:
            with self._socket.makefile("rb") as rest:
                remainder = rest.read()
            self.close()
            return self._body_start + remainder
        body = bytearray(length)
        self.read_into(memoryview(body))
        return bytes(body)

    def read_into(self, buffer: memoryview) -> None:
        """Reads the reply's body into a buffer of the same length."""
        assert self._socket
        filled = len(self._body_start)
        buffer[:filled] = self._body_start
        while filled < len(buffer):
            # With few system calls, a busy thread elsewhere cannot slow the read by holding the GIL.
            count = self._socket.recv_into(buffer[filled : filled + _MAX_RECEIVE], 0, socket.MSG_WAITALL)
            if not count:
                raise ConnectionError("the reply ended early")
            filled += count

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None
