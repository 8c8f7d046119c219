"""--quantize fp8 on every architecture that transformers can build small, against transformers' own quantiser.

Run as a program, in the frameworks environment: python -m real_models.fp8_sweep [MODEL_TYPE...]
"""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from harness import TENSORFS, CheckError
from harness.environment import run_module

_BLOCK = 128
_SCALES = "_scale_inv"
# transformers fails with these for some architectures, whatever the tensors of an FP8 checkpoint are.
_NO_FP8 = ("you can only have one to many", "has none of: ('hidden_activation'")
_LIBRARY_FAULTS = {"ernie4_5_vl_moe": "its own joining of experts fails under an FP8 config"}

# The small models have one block in each matrix. These have several, and some have layers that do not divide.
_SIZES = {"vocab_size": 256, "hidden_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4, "head_dim": 64}
_LARGER = {
    "llama": {"intermediate_size": 384, "num_key_value_heads": 2, "tie_word_embeddings": True},
    "qwen2": {"intermediate_size": 320, "num_key_value_heads": 3, "num_attention_heads": 6},
    "qwen3_moe": {"moe_intermediate_size": 256, "num_key_value_heads": 2, "num_experts": 8},
    "mixtral": {"intermediate_size": 192, "num_key_value_heads": 2},
}


def fp8_sweep() -> None:
    """--quantize fp8 gives each architecture the codes of transformers' quantiser, and transformers loads them"""
    counts = Counter(json.loads(run_module("frameworks", __name__)))
    if counts["wrong"] or not counts["right"]:
        raise CheckError(f"the verdicts are {dict(counts)}")
    print(f"  {dict(counts)}")


def _oracle(weight: Any) -> tuple[Any, Any, Any]:
    """The codes, the scales and the weight that they stand for."""
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    block = [min(side, _BLOCK) for side in weight.shape]
    quantizer = SimpleNamespace(quantization_config=SimpleNamespace(weight_block_size=block, scale_fmt="float"))
    codes, scales = Fp8Quantize(quantizer).convert({"w": weight}).values()
    return codes, scales, Fp8Dequantize(quantizer)._dequantize_one(codes, scales)


def _write_answer(dense: Path, result: Path) -> str:
    """Rounds the weights in `dense` that `result` has quantised. Returns the first fault that it finds, if any."""
    import torch
    from safetensors.torch import load_file, save_file

    weights, got = load_file(dense / "model.safetensors"), load_file(result / "model.safetensors")
    for name, weight in weights.items():
        if name + _SCALES in got:
            codes, scales, weights[name] = _oracle(weight)
            if not torch.equal(got[name].view(torch.uint8), codes.view(torch.uint8)):
                return f"the codes of {name} differ"
            if not torch.equal(got[name + _SCALES], scales):
                return f"the scales of {name} differ"
        elif name not in got:  # a stack of experts, which the result has apart
            matrices = weight.unflatten(1, (2 if name.endswith("gate_up_proj") else 1, -1)).flatten(0, 1)
            weights[name] = torch.stack([_oracle(matrix)[2] for matrix in matrices]).reshape(weight.shape)
    save_file({name: weight.clone() for name, weight in weights.items()}, dense / "rounded", {"format": "pt"})
    (dense / "rounded").replace(dense / "model.safetensors")
    return ""


def _swap_fault(model: Any, result: Path) -> str:
    """On a GPU, transformers swaps the modules that the config does not exclude. Just those must have codes."""
    import torch
    from transformers import FineGrainedFP8Config
    from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

    settings = json.loads((result / "config.json").read_bytes())["quantization_config"]
    with torch.device("meta"):
        swapped = type(model)(model.config)
    quantizer: Any = FineGrainedFP8HfQuantizer
    quantizer(FineGrainedFP8Config(**settings), pre_quantized=True)._process_model_before_weight_loading(swapped)
    expected = {name.removesuffix(_SCALES) for name, _ in swapped.named_parameters() if name.endswith(_SCALES)}
    loaded = type(model).from_pretrained(result, dtype=torch.float32).state_dict()
    changed = {name for name, weight in model.state_dict().items() if not torch.equal(weight, loaded[name])}
    constant = {name for name, weight in model.state_dict().items() if weight.unique().numel() <= 2}
    differing = (expected ^ changed) - constant
    return f"on a GPU, {min(differing)} {'lacks' if min(differing) in expected else 'has'} codes" if differing else ""


def _check(model_class: Any, source: Path) -> tuple[str, str]:
    import torch

    try:
        original, report = model_class.from_pretrained(source, output_loading_info=True)
    except Exception as error:
        return "skipped", repr(error)
    if report["missing_keys"] or report["unexpected_keys"]:
        return "skipped", "it does not load as it was saved"
    result = source.parent / "fp8"
    command = [str(TENSORFS), "convert", str(source), f"{result}/", "--quantize", "fp8"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        return "refused", done.stderr.rpartition(f"{source}: ")[2].strip()
    try:
        if fault := _write_answer(source, result) or _swap_fault(original, result):
            return "wrong", fault
        want = model_class.from_pretrained(source).state_dict()
        got, report = model_class.from_pretrained(result, dtype=torch.float32, output_loading_info=True)
    except Exception as error:
        is_general = any(words in str(error) for words in _NO_FP8)
        return "transformers has no FP8 for it" if is_general else "wrong", repr(error)
    differing = [name for name, weight in got.state_dict().items() if not torch.equal(weight, want[name])]
    if differing or report["missing_keys"] or report["unexpected_keys"]:
        return "wrong", f"{differing[:2]} differ; unexpected: {sorted(report['unexpected_keys'])[:2]}"
    return "right", done.stderr.partition("--quantize fp8 ")[2].partition("\n")[0]


def _main(*model_types: str) -> None:
    os.environ["HF_HUB_OFFLINE"] = "1"
    import transformers

    from real_models import tiny_models

    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    counts: Counter[str] = Counter()

    def count(subject: str, verdict: str, detail: str) -> None:
        if verdict == "wrong" and subject in _LIBRARY_FAULTS:
            verdict, detail = "transformers has no FP8 for it", _LIBRARY_FAULTS[subject]
        counts[verdict] += 1
        if detail:
            print(f"  {subject}: {verdict}: {detail:.400}", file=sys.stderr, flush=True)

    def check(subject: str, model: Any, **saving: bool) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            source = Path(scratch, "source")
            try:
                model.save_pretrained(source, **saving)
            except Exception as error:
                count(subject, "skipped", repr(error))
            else:
                count(subject, *_check(type(model), source))

    for model_type in model_types or tiny_models.architectures():
        try:
            model = tiny_models.build(model_type)
        except Exception as error:
            count(model_type, "skipped", repr(error))
            continue
        check(model_type, model)
        if model_type in _LARGER:
            config = transformers.AutoConfig.for_model(model_type, **_SIZES | _LARGER[model_type])
            model = transformers.AutoModelForCausalLM.from_config(config)
            check(f"{model_type}, larger", model)
        if any(name.endswith("experts.down_proj") for name in model.state_dict()):
            check(f"{model_type}, stacked", model, save_original_format=False)
    json.dump(counts, sys.stdout)


JOBS = (fp8_sweep,)

if __name__ == "__main__":
    _main(*sys.argv[1:])
