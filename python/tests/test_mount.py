import json
import os
import signal
from pathlib import Path

import numpy as np

import tensorfs
from tests.support import TIMEOUT, Case, counting, is_running


def server_of(root):
    return json.loads((root / ".tensorfs/status.json").read_bytes())["pid"]


def is_mounted(root):
    return f" {root} " in Path("/proc/self/mounts").read_text()


class Mount(Case):
    def setUp(self):
        if not os.access("/dev/fuse", os.W_OK) and not os.environ.get("CI"):
            self.skipTest("there is no FUSE")
        super().setUp()
        self.want = counting(1 << 20)
        self.file = self.save({"a.b": self.want})

    def test_it_ends_with_the_block(self):
        with self.assertRaises(ZeroDivisionError), tensorfs.mount(self.file, nest=True) as root:
            self.assert_same(np.load(root / ".tensorfs/npy/a/b.npy"), self.want)
            server = server_of(root)
            _ = 1 / 0
        self.assertFalse(root.exists() or is_running(server))

    def test_a_mapping_stays_readable_after_the_block(self):
        with tensorfs.mount(self.file, self.folder / "mnt") as root:
            mapped = np.memmap(root / "a.b.bin", np.int32, "r")
            server = server_of(root)
        self.assertFalse(is_mounted(root))
        self.assertTrue(is_running(server))
        self.assert_same(mapped, self.want)
        del mapped
        self.wait_for(lambda: not is_running(server))

    def test_it_ends_with_the_process(self):
        code = "root = tensorfs.mount(sys.argv[1]).__enter__(); f = open(root / 'a.b.bin'); print(root); input()"
        for is_killed in (False, True):
            python = self.start_python(code, self.file)
            root = Path(python.stdout.readline().strip())
            server = server_of(root)
            if is_killed:
                python.kill()
            else:
                python.communicate("\n", TIMEOUT)
            self.wait_for(lambda server=server: not is_running(server))
            self.assertFalse(is_mounted(root))

    def test_a_killed_server_leaves_no_dead_mount(self):
        with tensorfs.mount(self.file) as root:
            server = server_of(root)
            os.kill(server, signal.SIGKILL)
            os.waitid(os.P_PID, server, os.WEXITED | os.WNOWAIT)
        self.assertFalse(is_mounted(root))

    def test_a_mount_that_was_there_already_stays(self):
        with tensorfs.mount(self.file) as root:
            with tensorfs.mount(self.file, root) as again:
                self.assertEqual(again, root)
            self.assert_same(np.load(root / ".tensorfs/npy/a.b.npy"), self.want)
        self.assertFalse(is_mounted(root))

    def test_every_model_of_a_folder(self):
        with tensorfs.mount(self.folder, self.folder.with_suffix(".mnt"), all=True) as root:
            self.assertEqual(len(list(root.glob("*/a.b.bin"))), 1)
        self.assertFalse(root.exists())

    def test_a_failure_has_the_programs_message(self):
        with self.assertRaisesRegex(tensorfs.Error, "no such file"), tensorfs.mount(self.folder / "missing"):
            pass
