"""Lets transformers load from a server as it would from the safetensors view of a mount.

transformers wants a local folder, so the view's small files are copied into a temporary one. Each file of weights is
only an empty placeholder there, and for the length of the call, transformers' `safe_open` opens the server's file in
its place. All else is transformers' own work: choosing the class, renaming, stacking, tying, casting and placing.
Any other way to a placeholder fails, since an empty file is no safetensors file.
"""

import contextlib
import json
import os
import tempfile
import threading
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from . import _load_lock
from ._client import Client
from ._errors import Error
from ._loading_report import check_loading_report
from ._tensor import SAFETENSORS_NAMES, TensorSlice

_VIEW = ".tensorfs/safetensors"
_DTYPES = {name: dtype for dtype, name in SAFETENSORS_NAMES.items()}

_patch_lock = threading.RLock()  # one call at a time replaces transformers' functions


def _reset_lock_in_child() -> None:
    global _patch_lock
    _patch_lock = threading.RLock()


os.register_at_fork(after_in_child=_reset_lock_in_child)


def load(client: Client, source: str, index: Mapping[str, Any], cls: Any, kwargs: dict[str, Any]) -> Any:
    """Calls `cls.from_pretrained`. `index` has the entries of the model's index, by name."""
    # Going by names spares a tokenizer the import of torch.
    bases = {base.__name__ for base in getattr(cls, "__mro__", ())}
    is_model = not bases.isdisjoint({"PreTrainedModel", "_BaseAutoModelClass"})
    if not hasattr(cls, "from_pretrained") or ("Module" in bases and not is_model):
        raise Error(f"from_pretrained takes a class of transformers, not {cls!r}; other loaders need tensorfs.mount")
    with tempfile.TemporaryDirectory(prefix="tensorfs-") as private:
        # transformers names the module of a model's own code after the folder, so that name must not vary.
        folder = Path(private, "tensorfs_model")
        _copy_view(client, folder)
        if is_model:
            loaded = _load_model(client, folder, index, cls, kwargs)
        else:
            loaded = cls.from_pretrained(str(folder), **kwargs)
    _name_source(loaded[0] if isinstance(loaded, tuple) else loaded, str(folder), source)
    return loaded


def _copy_view(client: Client, folder: Path) -> None:
    for name in client.list_files(_VIEW):
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        is_weights = file.suffix in (".safetensors", ".bin")
        file.write_bytes(b"" if is_weights else client.read(f"{_VIEW}/{name}"))


def _name_source(loaded: Any, folder: str, source: str) -> None:
    """Replaces the temporary folder's name, which PEFT and model cards would otherwise record."""
    parts = list(loaded.modules()) if hasattr(loaded, "modules") else [loaded, getattr(loaded, "tokenizer", None)]
    for part in parts:
        owners: list[Any] = [part, getattr(part, "config", None)]
        for owner in owners:
            if getattr(owner, "name_or_path", None) == folder:
                owner.name_or_path = source


def _load_model(client: Client, folder: Path, index: Mapping[str, Any], cls: Any, kwargs: dict[str, Any]) -> Any:
    from safetensors import SafetensorError
    from transformers import modeling_utils

    subfolder = kwargs.get("subfolder") or ""
    has_config = any((folder / subfolder / name).exists() for name in ("config.json", "adapter_config.json"))
    if not has_config and kwargs.get("config") is None:
        raise Error(f"the model has no {Path(subfolder, 'config.json')}; open it with config=FOLDER, or hf_names=True")
    base = modeling_utils.PreTrainedModel
    kwargs.pop("disable_mmap", None)  # nothing is mapped, and it would make transformers read the placeholder
    doubts: list[str] = []

    def safe_open(filename: Any, *args: Any, **options: Any) -> Any:
        if not Path(filename).is_relative_to(folder):
            return real_safe_open(filename, *args, **options)
        return _ServedFile(client, f"{_VIEW}/{Path(filename).relative_to(folder)}")

    # The report is asked for here, beneath the classes that override from_pretrained and expect only a model from it.
    def from_pretrained(model_class: Any, pretrained_model_name_or_path: Any, *args: Any, **options: Any) -> Any:
        path = pretrained_model_name_or_path
        if str(path) != str(folder):
            with _load_lock.plain():
                return real_from_pretrained(model_class, path, *args, **options)
        with _load_lock.exclusive(real_from_pretrained):
            model, report = real_from_pretrained(model_class, path, *args, **options | {"output_loading_info": True})
        if options.get("output_loading_info"):
            return model, report
        doubts.extend(check_loading_report(model, report, index))
        return model

    with _patch_lock:
        real_safe_open = modeling_utils.safe_open
        real_from_pretrained = base.from_pretrained.__func__
        with (
            _replaced(modeling_utils, "safe_open", safe_open),
            _replaced(base, "from_pretrained", classmethod(from_pretrained)),
        ):
            try:
                loaded = cls.from_pretrained(str(folder), **kwargs)
            except (SafetensorError, EOFError) as error:
                raise Error(
                    "transformers needs the weights as a real file for this load, as it does to offload them to disk; "
                    "use tensorfs.mount, or write them with `tensorfs convert`"
                ) from error
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=4)
    return loaded


@contextlib.contextmanager
def _replaced(owner: Any, name: str, replacement: Any) -> Iterator[None]:
    original = vars(owner)[name]
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, original)


class _ServedFile:
    """What `safetensors.safe_open` returns, for a safetensors file of the server. Its tensors are on the CPU."""

    def __init__(self, client: Client, path: str) -> None:
        self._client = client
        self._path = path
        self._data_start = 8 + int.from_bytes(client.read(path, "0-7"), "little")
        self._header = json.loads(client.read(path, f"8-{self._data_start - 1}"))
        self._metadata = self._header.pop("__metadata__", None)

    def keys(self) -> list[str]:
        return sorted(self._header)

    def metadata(self) -> Any:
        return self._metadata

    def get_slice(self, name: str) -> TensorSlice:
        entry = self._header[name]
        if entry["dtype"] not in _DTYPES:
            raise Error(f"{name}: from_pretrained cannot load the type {entry['dtype']}; open with dequantize=True")
        offset = self._data_start + entry["data_offsets"][0]
        return TensorSlice(self._client, self._path, _DTYPES[entry["dtype"]], entry["shape"], "pt", offset)

    def get_tensor(self, name: str) -> Any:
        return self.get_slice(name)[...]

    def __enter__(self) -> "_ServedFile":
        return self

    def __exit__(self, *exception: object) -> None:
        pass
