import contextlib
import http.server
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
import unittest
from pathlib import Path
from unittest import mock

import numpy as np
from safetensors.numpy import save_file

import tensorfs

TESTDATA = Path(__file__).resolve().parents[2] / "testdata"
TIMEOUT = 60


class Case(unittest.TestCase):
    """Gives each test a folder and a cache, and checks that it leaves nothing in its TMPDIR."""

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.tmp = self.folder / "tmp"
        self.tmp.mkdir()
        environment = {"TMPDIR": str(self.tmp), "XDG_CACHE_HOME": str(self.folder / "cache")}
        self.enterContext(mock.patch.dict(os.environ, environment))
        self.enterContext(mock.patch.object(tempfile, "tempdir", str(self.tmp)))
        self.addCleanup(lambda: self.assertEqual(list(self.tmp.iterdir()), []))

    def save(self, tensors, name="model.safetensors", metadata=None):
        save_file(tensors, self.folder / name, metadata)
        return self.folder / name

    def open(self, *arguments, **flags):
        return self.enterContext(tensorfs.open(*arguments, **flags))

    def assert_same(self, got, want):
        self.assertIsInstance(got, np.ndarray)
        self.assertEqual((got.dtype, got.shape), (want.dtype, want.shape))
        self.assertTrue(got.tobytes() == want.tobytes(), "the values differ")

    def wait_for(self, condition):
        deadline = time.monotonic() + TIMEOUT
        while not condition():
            self.assertLess(time.monotonic(), deadline, "it did not happen")
            time.sleep(0.01)

    def start_python(self, code, *arguments):
        """Runs code in a process group of its own, as a shell would."""
        environment = os.environ | {"PYTHONPATH": str(Path(tensorfs.__file__).parents[1])}
        prelude = "import os, sys, time, tensorfs\n"
        command = [sys.executable, "-u", "-c", prelude + textwrap.dedent(code), *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = self.enterContext(subprocess.Popen(command, **pipes, text=True, env=environment, process_group=0))
        self.addCleanup(_kill_group, process.pid)
        return process

    def host(self, file):
        """Serves a file on loopback. Requests for its second half wait for `release`, and then fail if `fails`."""
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _RangeHandler)
        server.daemon_threads = False  # so that closing waits for them, and no socket outlasts the test
        server.data, server.fails = file.read_bytes(), False
        server.waiting, server.release = threading.Event(), threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/{file.name}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        self.addCleanup(server.release.set)
        return server


class _RangeHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        data = self.server.data
        if not self.path.partition("?")[0].endswith(".safetensors"):
            self.send_error(404)
            return
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        first, last = int(first), min(int(last), len(data) - 1)
        if last > len(data) // 2:
            self.server.waiting.set()
            self.server.release.wait(TIMEOUT)
            if self.server.fails:
                self.send_error(410)
                return
        with contextlib.suppress(ConnectionError):
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(data)}")
            self.send_header("Content-Length", str(last - first + 1))
            self.send_header("ETag", '"1"')
            self.end_headers()
            self.wfile.write(data[first : last + 1])

    def log_message(self, *arguments):
        pass


def _kill_group(pid):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)


def status(model):
    return model._client.read_json(".tensorfs/status.json")


def _stat(pid):
    """The fields of /proc/PID/stat that follow the name, or none if the process has gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return []


def is_running(pid):
    return _stat(pid)[:1] not in ([], [b"Z"])


def children_of(parent):
    """Not every kernel has /proc/PID/task/TID/children."""
    return [int(path.name) for path in Path("/proc").glob("[0-9]*") if _stat(path.name)[1:2] == [b"%d" % parent]]


def counting(*shape):
    return np.arange(np.prod(shape, dtype=int), dtype=np.int32).reshape(shape)
