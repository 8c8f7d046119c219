"""An open model: a mapping from names to arrays."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from ._client import STATUS, Client
from ._errors import Error
from ._program import PathArgument, flag_arguments
from ._tensor import TensorSlice

# With the spellings that safetensors.safe_open takes.
_FRAMEWORKS = {"np": "np", "numpy": "np", "pt": "pt", "torch": "pt", "pytorch": "pt"}


def open(source: PathArgument, framework: str = "np", **flags: object) -> "Model":
    """Opens a model without reading its weights. It needs no FUSE and no privilege.

    Args:
        source: A file, a folder or an address such as `hf://owner/name`.
        framework: "np" for numpy arrays, or "pt" for torch tensors.
        flags: The flags of `tensorfs serve`, with `_` for `-`. Give `True` for a switch and a list for a flag that
            is repeated, as in `dequantize=True, drop=["*.bias", "lm_head.*"]`. `None` and `False` leave a flag out.

    Raises:
        Error: The source is no model, or a flag is wrong.
    """
    if framework not in _FRAMEWORKS:
        raise Error(f'framework must be "np" or "pt", and is {framework!r}')
    for keyword in ("listen", "name"):
        if keyword in flags:
            raise Error(f"open does not take {keyword}=, as its server is private; run `tensorfs serve` to share one")
    if flags.get("all"):
        raise Error("open gives one model; use tensorfs.mount for all=True")
    client = Client(list(flag_arguments(flags)), os.fsdecode(source))
    try:
        client.server.warn_of_notes()
        return Model(client, _FRAMEWORKS[framework])
    except BaseException:
        client.close()
        raise


class Model(Mapping[str, Any]):
    """A read-only mapping from the names of a model's tensors to arrays, as `tensorfs.open` returns it.

    Each look-up reads a new, writable array, which outlives the model. Block, packed and sparse tensors come as dense
    float32. A read that fails raises `Error`, and a missing name `KeyError`. Threads and forked children may share a
    model. It closes at the end of a `with` block, when nothing refers to it any more, or with its process.
    """

    def __init__(self, client: Client, framework: str) -> None:
        self._client = client
        self._framework = framework
        self._status = client.read_json(STATUS)
        self._entries: dict[str, dict[str, Any]] = {}
        repeated = []
        for entry in client.read_json("__index__.json")["tensors"]:
            if self._entries.setdefault(entry["name"], entry) is not entry:
                repeated.append(entry)
        for entry in repeated:  # these go by their paths, which end in ~2, ~3 and so on
            key = entry["path"]
            while self._entries.setdefault(key, entry) is not entry:
                key += "~"

    def get_tensor(self, name: str) -> Any:
        """Reads a whole tensor, as `model[name]` does."""
        return self.get_slice(name)[...]

    def get_slice(self, name: str) -> TensorSlice:
        """Returns a tensor unread. Indexing it, as in `get_slice(name)[100:110]`, reads only those rows."""
        return TensorSlice._from_index(self._client, self._entries[name], self._framework)

    def info(self, name: str) -> dict[str, Any]:
        """A tensor's sidecar: its `dtype` as stored, `shape`, `layout`, `nbytes` and more. No weight is read."""
        sidecar: dict[str, Any] = self._client.read_json(self._entries[name]["path"] + ".json")
        return sidecar

    def metadata(self) -> dict[str, Any] | None:
        """The model's own metadata or, as with `safetensors.safe_open`, None if it has none."""
        return self._client.read_json("__metadata__.json") or None

    def from_pretrained(self, cls: Any, /, **kwargs: Any) -> Any:
        """Loads a model, config, tokenizer or processor class of transformers, and writes no weights to disk.

        `kwargs`, such as `dtype`, `device_map` or `subfolder`, go to `cls.from_pretrained`. The result outlives
        this model.

        Raises:
            Error: A file or a weight cannot be read, or transformers would have made weights up or left their scales
                out. Pass `output_loading_info=True` to get its report instead, and judge for yourself.
        """
        from . import _transformers

        return _transformers.load(self._client, self._status["source"], self._entries, cls, kwargs)

    def close(self) -> None:
        """Ends the model's server. In a forked child, it ends only the child's use of it."""
        self._client.close()

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getitem__(self, name: str) -> Any:
        return self.get_tensor(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    # Mapping's own versions of these would read tensors.
    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def __reduce__(self) -> str:
        raise TypeError("a tensorfs.Model cannot be pickled or copied; call tensorfs.open in the other process")

    def __repr__(self) -> str:
        # The program has taken any secrets out of these addresses.
        what = " ".join([repr(self._status["source"]), *self._status["flags"]])
        count = "1 tensor" if len(self) == 1 else f"{len(self):,} tensors"
        state = ", closed" if self._client.closed else ""
        return f"<tensorfs.Model {what}: {self._status['format']}, {count} as {self._framework}{state}>"
