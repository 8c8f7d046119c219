import gc
import os
import signal
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np

import tensorfs
from tests.support import TIMEOUT, Case, children_of, counting, is_running, status


class Failures(Case):
    def test_an_overwritten_source_raises(self):
        file = self.save({"x": counting(1 << 20)})
        model = self.open(file)
        with file.open("r+b") as writer:
            writer.truncate(4096)
        with self.assertRaisesRegex(tensorfs.Error, "cut or rewritten"):
            model["x"]

    def test_a_reply_that_is_cut_raises_with_the_reason(self):
        host = self.host(self.save({"x": counting(16 << 20)}))
        host.fails = True
        host.release.set()
        model = self.open(host.url + "?token=secret")
        with self.assertRaisesRegex(tensorfs.Error, "replaced or deleted") as caught:
            model["x"]
        self.assertIsNotNone(caught.exception.__cause__, "the reply was meant to begin")
        self.assertNotIn("secret", f"{caught.exception} {model!r}")

    def test_a_killed_server_raises(self):
        model = self.open(self.save({"x": counting(9)}))
        pid = status(model)["pid"]
        os.kill(pid, signal.SIGKILL)
        self.wait_for(lambda: not is_running(pid))
        with self.assertRaisesRegex(tensorfs.Error, "server has ended"):
            model["x"]

    def test_closing_ends_another_threads_read(self):
        host = self.host(self.save({"x": counting(16 << 20)}))
        model = self.open(host.url)
        with ThreadPoolExecutor() as pool:
            reading = pool.submit(model.get_tensor, "x")
            self.assertTrue(host.waiting.wait(TIMEOUT))
            model.close()
            self.assertIsInstance(reading.exception(TIMEOUT), tensorfs.Error)

    def test_a_connection_that_went_idle_is_replaced(self):
        code = """
            import signal, socket
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # as scripts do that print into a pipe
            m = tensorfs.open(sys.argv[1])
            (idle,) = m._client._pools[os.getpid()]
            idle.sock.shutdown(socket.SHUT_RDWR)
            print(m["x"])
        """
        python = self.start_python(code, self.save({"x": counting(3)}))
        self.assertEqual(python.communicate(timeout=TIMEOUT)[0], "[0 1 2]\n")

    def test_ctrl_c_interrupts_a_read_and_leaves_the_model_usable(self):
        host = self.host(self.save({"x": counting(16 << 20)}))
        code = """
            import signal
            signal.signal(signal.SIGINT, signal.default_int_handler)
            m = tensorfs.open(sys.argv[1])
            try:
                m["x"]
            except KeyboardInterrupt:
                print(m.get_slice("x")[3:6])
        """
        python = self.start_python(code, host.url)
        self.assertTrue(host.waiting.wait(TIMEOUT))
        os.killpg(python.pid, signal.SIGINT)  # as a terminal does
        self.assertEqual(python.communicate(timeout=TIMEOUT / 2)[0], "[3 4 5]\n")


class Sharing(Case):
    def test_threads(self):
        want = {str(i): counting(1 + i * 20_000) + i for i in range(32)}
        model = self.open(self.save(want))
        names = list(want) * 4
        with ThreadPoolExecutor(24) as pool:
            for name, got in zip(names, pool.map(model.get_tensor, names), strict=True):
                self.assert_same(got, want[name])

    def test_forked_children_read_beside_their_parent_and_cannot_end_its_server(self):
        code = """
            with tensorfs.open(sys.argv[1]) as m:
                def is_right(i):
                    return all((m[str(i)] == i).all() for _ in range(100))
                for i in (1, 2):
                    if os.fork() == 0:
                        sys.exit(not is_right(i))  # through `with`, and the handlers at exit
                print(is_right(0), os.wait()[1], os.wait()[1], is_right(0))
        """
        python = self.start_python(code, self.save({str(i): np.full(9000, i) for i in range(3)}))
        self.assertEqual(python.communicate(timeout=TIMEOUT)[0], "True 0 0 True\n")

    def test_a_model_outlives_the_thread_that_opened_it(self):
        with ThreadPoolExecutor() as pool:
            model = pool.submit(self.open, self.save({"x": counting(9)})).result()
        self.assert_same(model["x"], counting(9))


class Lifetime(Case):
    def test_the_server_ends_after_kill_9_even_if_a_forked_child_lives(self):
        code = "m = tensorfs.open(sys.argv[1]); os.fork() and print(m._status['pid']); sys.stdin.read()"
        python = self.start_python(code, self.save({"x": counting(9)}))
        server = int(python.stdout.readline())
        self.assertTrue(is_running(server))
        python.kill()
        self.wait_for(lambda: not is_running(server))

    def test_the_server_ends_if_its_process_does_while_it_opens_the_model(self):
        for fatal in (signal.SIGKILL, signal.SIGINT):
            with socket.create_server(("127.0.0.1", 0)) as silent:
                silent.settimeout(TIMEOUT)
                code = """
                    import signal
                    signal.signal(signal.SIGINT, lambda *_: sys.exit())
                    tensorfs.open(sys.argv[1])
                """
                python = self.start_python(code, f"http://127.0.0.1:{silent.getsockname()[1]}/model.safetensors")
                with silent.accept()[0]:
                    (server,) = children_of(python.pid)
                    python.send_signal(fatal)
                    self.wait_for(lambda server=server: not is_running(server))
                    python.wait(TIMEOUT)

    def test_closing_and_dropping_leave_no_process_or_descriptor(self):
        file = self.save({"x": counting(9)})
        gc.collect()
        descriptors = len(list(Path("/proc/self/fd").iterdir()))
        closed, dropped = tensorfs.open(file), tensorfs.open(file)
        servers = [status(closed)["pid"], status(dropped)["pid"]]
        closed.close()
        closed.close()
        rows = dropped.get_slice("x")
        del dropped
        self.assert_same(rows[:2], counting(2))
        del rows
        self.assertFalse(any(Path(f"/proc/{pid}").exists() for pid in servers))
        self.assertEqual(len(list(Path("/proc/self/fd").iterdir())), descriptors)

    def test_the_socket_is_private_and_still_needs_the_name(self):
        model = self.open(self.save({"x": counting(9)}))
        (folder,) = self.tmp.iterdir()
        self.assertEqual(folder.stat().st_mode & 0o777, 0o700)
        with socket.socket(socket.AF_UNIX) as stranger:
            stranger.connect(str(folder / "socket"))
            stranger.sendall(b"GET /x.bin HTTP/1.0\r\n\r\n")
            self.assertIn(b" 403 ", stranger.recv(100))
        name = model._client._root.strip("/")
        self.assertNotIn(name, Path(f"/proc/{status(model)['pid']}/cmdline").read_text() + repr(model))

    def test_it_needs_neither_path_nor_a_short_tmpdir_nor_torch(self):
        deep = self.folder / ("d" * 150)
        deep.mkdir()
        code = "print(tensorfs.open(sys.argv[1])['x'], {'torch', 'transformers'} & set(sys.modules))"
        with mock.patch.dict(os.environ, PATH="", TMPDIR=str(deep)), mock.patch.object(tempfile, "tempdir", None):
            python = self.start_python(code, self.save({"x": counting(2)}))
        self.assertEqual(python.communicate(timeout=TIMEOUT)[0], "[0 1] set()\n")
