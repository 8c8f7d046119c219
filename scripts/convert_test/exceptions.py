"""The kinds of change that a trip through .zt 2 may make. None of them touches a tensor's bytes."""

import re
from collections.abc import Callable
from typing import NamedTuple

from answers import Answer


class Kind(NamedTuple):
    note: str  # what convert must say on standard error
    apply: Callable[[Answer], Answer]  # what becomes of a tensor

    def reported(self, notes: str) -> int:
        """How many tensors convert named or counted for this kind."""
        lines = re.findall(rf'"(?: and ([\d,]+) others?)?: {re.escape(self.note)}', notes)
        return sum(1 + int(others.replace(",", "") or 0) for others in lines)


def _unsigned_indices(tensor: Answer) -> Answer:
    """zTensor's sparse layouts take only unsigned indices."""
    if tensor["layout"] not in ("sparse_csr", "sparse_coo"):
        return tensor
    parts = {
        name: part if name == "values" else {**part, "dtype": re.sub("^int", "uint", part["dtype"])}
        for name, part in tensor["parts"].items()
    }
    return {**tensor, "parts": parts}


def _foreign_layout(tensor: Answer) -> Answer:
    """A layout that zTensor defines with other parts goes under another name."""
    return {**tensor, "layout": f"foreign.{tensor['layout']}"} if "parts" in tensor else tensor


def _allowed_name(tensor: Answer) -> Answer:
    """A name in version 2 is not empty, and has no NUL and at most 1,024 bytes. A cut one leaves room for a number."""
    name = (tensor["name"].replace("\0", "%00") or "_").encode()
    return {**tensor, "name": (name[:1016] if len(name) > 1024 else name).decode(errors="ignore")}


KINDS = (
    Kind("indices written as unsigned", _unsigned_indices),
    Kind('written as the layout "foreign.', _foreign_layout),
    Kind("renamed", _allowed_name),
)
