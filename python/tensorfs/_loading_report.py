"""Refuses a model that transformers has loaded with wrong weights, of which it only logs a report."""

from collections.abc import Collection, Mapping
from typing import Any

from ._errors import Error

# Parts of a base model that whole checkpoints often lack: those that only some tasks use, and counters.
_OPTIONAL_PARTS = {"pooler", "mask_token", "masked_spec_embed", "num_batches_tracked", "position_ids"}
_CODE_TYPES = ("float8", "int", "uint")
_ANYWAY = "To load it anyway, pass output_loading_info=True"


def check_loading_report(model: Any, report: Mapping[str, Any], index: Mapping[str, Any]) -> list[str]:
    """Raises `Error` if the model is not the checkpoint's, and returns warnings of what it has in addition."""
    name = type(model).__name__
    if getattr(model, "hf_quantizer", None) is None and (scales := _ignored_scales(report["unexpected_keys"], index)):
        raise Error(
            f"{name} took quantised codes for weights, and left out {_some(scales)}; "
            f"open the model with dequantize=True. {_ANYWAY}"
        )
    missing = report["missing_keys"]
    if not missing:
        return []
    if essential := _essential(model, missing):
        unused = report["unexpected_keys"]
        hint = f" It has no use for {_some(unused)}: see hf_names=True and rename=." if unused else ""
        raise Error(f"the checkpoint lacks {_some(essential)}, which {name} would make up.{hint} {_ANYWAY}")
    return [f"the checkpoint lacks {_some(missing)}, which {name} has initialised anew"]


def _essential(model: Any, keys: Collection[str]) -> list[str]:
    """Those keys that belong to the base model or the output embedding. Any other head may be new."""
    output = model.get_output_embeddings()
    prefixes = tuple(
        f"{name}." if name else ""
        for name, module in model.named_modules()
        if module is model.base_model or module is output
    )
    return [key for key in keys if key.startswith(prefixes) and _OPTIONAL_PARTS.isdisjoint(key.split("."))]


def _ignored_scales(unused: Collection[str], index: Mapping[str, Any]) -> list[str]:
    """The unused tensors that stand beside a weight of codes which was loaded."""
    # transformers may have renamed a module, so only the last part of a name is compared.
    companions = set()
    for name in index:
        module, _, last = name.rpartition(".")
        weight = index.get(f"{module}.weight")
        if weight and weight["dtype"].startswith(_CODE_TYPES) and last not in ("weight", "bias"):
            companions.add(last)
    candidates = [key for key in unused if key.rpartition(".")[2] in companions]
    return [key for key in candidates if key.rpartition(".")[0] + ".weight" not in unused]


def _some(keys: Collection[str]) -> str:
    first = repr(min(keys))
    return first if len(keys) == 1 else f"{first} and {len(keys) - 1:,} more"
