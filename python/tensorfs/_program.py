"""Finds the `tensorfs` program, and runs it for no longer than this process lives."""

import contextlib
import os
import subprocess
import tempfile
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ._errors import Error

PathArgument = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_MESSAGE_PREFIX = "tensorfs: "
_STOP_TIMEOUT = 3  # seconds that a server gets to clean up before it is killed

# A lifeline is the write end of a pipe that a server reads. The kernel closes it when this process ends, however
# that happens, and the server then stops. A forked child must therefore not keep a copy.
_lifelines: set[int] = set()
# Held across fork, so that a child inherits no pipe that is missing from the set.
# It is reentrant because the garbage collector may stop one server while another starts.
_lifelines_lock = threading.RLock()


def _drop_lifelines_in_child() -> None:
    while _lifelines:
        os.close(_lifelines.pop())
    _lifelines_lock.release()


os.register_at_fork(
    before=_lifelines_lock.acquire, after_in_parent=_lifelines_lock.release, after_in_child=_drop_lifelines_in_child
)


def find_program() -> Path:
    """The program that was installed with this module. PATH may hold another version, and is not searched."""
    packages = Path(__file__).absolute().parents[1]
    prefixes = [packages]  # pip install --target
    if packages.name in ("site-packages", "dist-packages"):  # PREFIX/lib/pythonX.Y/site-packages
        prefixes += packages.parents[2:3]
    elif (packages.parent / "go.mod").exists():  # a checkout
        prefixes.append(packages.parent)
    for prefix in prefixes:
        if (program := prefix / "bin/tensorfs").is_file():
            return program
    raise Error(f"the program {program} is missing; install tensorfs-bin again")


def flag_arguments(flags: Mapping[str, object]) -> Iterator[str]:
    """Spells keywords as flags. Whether a flag exists, and what it takes, is for the program to say."""
    for keyword, given in flags.items():
        if not keyword.isidentifier():
            raise Error(f"{keyword!r} is no keyword; write a flag's name with _ for -")
        flag = "--" + keyword.replace("_", "-")
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is True:
                yield f"{flag}=true"  # alone, a flag that is no switch would take the next argument for its value
            elif isinstance(value, bytes | os.PathLike):
                yield f"{flag}={os.fsdecode(value)}"
            elif value is not None and value is not False:
                yield f"{flag}={value}"


class Server:
    """A running `tensorfs serve` or `tensorfs mount -f`. Only the process that started it can stop it."""

    def __init__(self, arguments: Sequence[str]) -> None:
        command = [os.fspath(find_program()), *arguments]
        self._owner = os.getpid()
        with _lifelines_lock, contextlib.ExitStack() as on_failure:
            # A pipe would need a thread to drain it, or the server would block once it had logged enough.
            self._log = on_failure.enter_context(tempfile.TemporaryFile(buffering=0))
            read_end, self._lifeline = os.pipe()
            on_failure.callback(os.close, self._lifeline)
            try:
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=self._log,
                    pass_fds=[read_end],
                    env=os.environ | {"TENSORFS_LIFELINE": str(read_end)},
                    start_new_session=True,  # Ctrl-C is to interrupt a read, and leave the server running
                )
            except (OSError, ValueError) as error:
                raise Error(f"cannot run {command[0]}: {error}") from error
            finally:
                os.close(read_end)
            _lifelines.add(self._lifeline)
            on_failure.pop_all()
        self.pid = self._process.pid

    def wait_until_ready(self, prefix: str) -> str:
        """Returns the line that the server prints when it is ready, which starts with `prefix`."""
        assert self._process.stdout
        with self._process.stdout as output:
            line = os.fsdecode(output.readline())
        if line.startswith(prefix):
            return line.removesuffix("\n")
        status = self._process.wait()
        messages = self._messages()
        raise Error("\n".join(messages) or f"tensorfs ended with status {status} before it was ready")

    def warn_of_notes(self) -> None:
        """Turns what the server has printed into warnings, which name the line that called this method's caller."""
        for note in self._messages():
            warnings.warn(note, stacklevel=3)

    def _messages(self) -> list[str]:
        log = self._log.fileno()
        # The server shares the file's offset, which pread leaves alone.
        text = os.pread(log, os.fstat(log).st_size, 0).decode(errors="replace")
        lines = text.split("\n")
        return [line.removeprefix(_MESSAGE_PREFIX) for line in lines if line.startswith(_MESSAGE_PREFIX)]

    def is_ours(self) -> bool:
        """Whether this process started the server, and did not inherit it by fork."""
        return os.getpid() == self._owner

    def is_running(self) -> bool:
        return self._process.poll() is None

    def was_killed(self) -> bool:
        return (self._process.poll() or 0) < 0

    def stop(self) -> None:
        """Ends the server, and returns once it has gone. In a forked child, it only closes the child's files."""
        if not self.is_ours():
            self._process.poll()  # tells Popen that it has no child to warn of
            self._log.close()
            return
        try:
            self._process.terminate()
            self._process.wait(_STOP_TIMEOUT)
        except subprocess.TimeoutExpired:
            self._process.kill()
        self.wait()

    def wait(self) -> None:
        """Waits until the server ends, and closes what was kept open for it."""
        self._process.wait()
        with _lifelines_lock:
            if not self._log.closed:
                _lifelines.remove(self._lifeline)
                os.close(self._lifeline)
            self._log.close()
