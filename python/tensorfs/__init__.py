"""Read any checkpoint as arrays, also dequantised, joined from its ranks or merged with its adapter.

    with tensorfs.open("base/", lora="adapter/") as m:
        x = m["model.norm.weight"]
        model = m.from_pretrained(transformers.AutoModelForCausalLM)

This module is a client of the `tensorfs` program, which is installed with it. The program reads the formats and
does the arithmetic, and its flags are the keywords of `open` and `mount`: see `tensorfs serve --help`.
"""

from ._errors import Error
from ._model import Model, open
from ._mount import mount
from ._tensor import TensorSlice

__all__ = ["Error", "Model", "TensorSlice", "mount", "open"]
