"""Keeps a load from overlapping with those of other threads.

While transformers builds a model, it changes torch's default dtype and turns weight tying off, for the whole process.
Two loads that overlap can therefore get each other's dtype, or an output embedding that is left random.
"""

import contextlib
import inspect
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

_POLL_INTERVAL = 0.01  # seconds

_lock = threading.RLock()


def _reset_in_child() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_reset_in_child)


def plain() -> contextlib.AbstractContextManager[bool]:
    """The lock alone, for an ordinary load. That must not wait for other calls, since they may be waiting for it."""
    return _lock


@contextlib.contextmanager
def exclusive(load: Callable[..., Any]) -> Iterator[None]:
    """Holds the lock, from a moment when no other thread is in a call of `load`."""
    while True:
        with _lock:
            if not _is_running_elsewhere(load):
                yield
                return
        time.sleep(_POLL_INTERVAL)


def _is_running_elsewhere(function: Callable[..., Any]) -> bool:
    # A call that began before we wrapped the function holds no lock, so only its thread's stack shows it.
    code = inspect.unwrap(function).__code__
    top_frames = sys._current_frames()
    del top_frames[threading.get_ident()]
    return any(frame.f_code is code for top in top_frames.values() for frame, _ in traceback.walk_stack(top))
