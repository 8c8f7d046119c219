"""The module's one exception."""


class Error(Exception):
    """A model could not be opened, mounted or read. The message is the program's own, where it gave one."""

    __module__ = "tensorfs"  # as tracebacks and pickles name it
