"""A mount that ends with a `with` block."""

import atexit
import contextlib
import json
import os
import subprocess
import tempfile
import threading
from pathlib import Path

from ._client import STATUS
from ._program import PathArgument, Server, find_program, flag_arguments


def mount(
    source: PathArgument, directory: PathArgument | None = None, **flags: object
) -> contextlib.AbstractContextManager[Path]:
    """Mounts a model for the length of a `with` block, which gets the mount's root. It needs FUSE.

    The mount ends with the block, or with the process. Files that are still open or mapped after the block, such as
    the weights of a loaded model, stay readable until they are closed.

    Args:
        source: A file, a folder or an address such as `hf://owner/name`.
        directory: Where to mount. By default, a new temporary folder.
        flags: The flags of `tensorfs mount`, written as for `open`.

    Raises:
        Error: The source is no model, a flag is wrong, or mounting is not allowed here.
    """
    if directory is None:
        # The program creates a missing folder, and removes it even if this process is killed.
        directory = Path(tempfile.gettempdir(), f"tensorfs-{os.urandom(8).hex()}")
    root = Path(os.fsdecode(directory)).absolute()
    return _Mount(["mount", "--foreground", *flag_arguments(flags), "--", os.fsdecode(source), str(root)], root)


class _Mount(contextlib.AbstractContextManager[Path]):
    def __init__(self, arguments: list[str], root: Path) -> None:
        self._arguments = arguments
        self._root = root

    def __enter__(self) -> Path:
        self._server = Server(self._arguments)
        try:
            self._server.wait_until_ready("/")
            self._server.warn_of_notes()
            if json.loads((self._root / STATUS).read_bytes())["pid"] != self._server.pid:
                self._server.wait()  # the same mount was there already, and stays with whoever made it
        except BaseException:
            self._server.stop()
            raise
        atexit.register(self.__exit__)
        return self._root

    def __exit__(self, *exception: object) -> None:
        atexit.unregister(self.__exit__)
        server = self._server
        if not server.is_ours():
            server.stop()
        elif not server.is_running():
            # Whatever lives on the folder now is somebody else's. A killed server leaves a dead mount, though.
            if server.was_killed():
                self._unmount("--lazy")
            server.wait()
        elif self._unmount():
            server.stop()  # it is ending anyway, unless a container still has a copy of the mount
        elif self._unmount("--lazy"):
            with contextlib.suppress(RuntimeError):  # Python starts no thread while it exits
                threading.Thread(target=server.wait, daemon=True).start()
        else:
            server.stop()

    def _unmount(self, *flags: str) -> bool:
        command = [os.fspath(find_program()), "unmount", *flags, "--", str(self._root)]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0

    def __repr__(self) -> str:
        return f"<tensorfs.mount on {str(self._root)!r}>"
