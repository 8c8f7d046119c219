"""--layers on every causal language model that transformers can build small.

The answer comes from the original model: its own layers are called in the new order, each with the mask and the
positions that it always gets. Run as a program, in the frameworks environment:
python -m real_models.layers_sweep [MODEL_TYPE...]
"""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

from harness import TENSORFS, CheckError
from harness.environment import run_module

_LAYERS = 8
_MAX_PARAMETERS = 16_000_000
_TOLERANCE = 1e-4  # relative to the largest logit

# The first selection that is not refused is checked.
_SELECTIONS = {"reordered": [2, 0, 3, 3, 7, 5], "pruned": [0, 1, 2, 3, 3, 7], "cut": [0, 1, 2, 3, 4, 5]}

# Configs that were saved by earlier versions of transformers lack these.
_NEWER_KEYS = ("layer_types", "no_rope_layers")


def layers_sweep() -> None:
    """--layers gives each causal architecture the logits of its own layers, called in that order"""
    counts = Counter(json.loads(run_module("frameworks", __name__)))
    if counts["wrong"] or not counts["reordered"]:
        raise CheckError(f"the verdicts are {dict(counts)}")
    print(f"  {dict(counts)}")


def _logits(model: Any) -> Any:
    import torch

    tokens = torch.randint(3, 64, (1, 12), generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        return model.eval()(input_ids=tokens, use_cache=False).logits.float()


def _build(model_class: Any) -> Any:
    """A small window makes sliding attention differ from full attention."""
    import torch

    from architectures import small

    failure = Exception("no size works")
    for settings in small.settings_to_try(model_class.config_class(), layer_counts=(_LAYERS,)):
        for part in (settings, settings.get("text_config") or {}):
            part |= {key: 4 for key in ("sliding_window", "window_size", "attention_chunk_size") if part.get(key)}
            part |= {key: _LAYERS for key in ("n_layer", "num_hidden_layers") if part.get(key)}
        try:
            config = model_class.config_class.from_dict(settings)
            with torch.device("meta"):
                if model_class(config).num_parameters() > _MAX_PARAMETERS:
                    continue
            torch.manual_seed(0)
            model = model_class(config).float()
            _logits(model)
        except Exception as error:
            failure = error
        else:
            return model
    raise failure


def _answer(model: Any, order: list[int]) -> Any:
    import torch

    modules = [each for name, each in model.named_modules() if "vision" not in name]
    lists = [each for each in modules if isinstance(each, torch.nn.ModuleList) and len(each) == _LAYERS]
    layers = max(lists, key=lambda each: sum(parameter.numel() for parameter in each.parameters()))
    calls: dict[Any, Any] = {}

    def record(layer: Any, arguments: Any, keywords: Any) -> None:
        calls[layer] = arguments, keywords

    def replay(_layer: Any, _arguments: Any, output: Any) -> Any:
        arguments, keywords = calls[layers[0]]
        hidden = arguments[0] if arguments else keywords["hidden_states"]
        result: Any = (hidden, None)
        for number in order:
            arguments, keywords = calls[layers[number]]
            if model.config.model_type == "zaya":  # each layer also hands its router's state to the next
                arguments = (hidden, result[1], *arguments[2:])
            rest = {key: value for key, value in keywords.items() if key != "hidden_states"}
            result = layers[number].forward(hidden, *arguments[1:], **rest)
            hidden = result if isinstance(result, torch.Tensor) else result[0]
        return hidden if isinstance(output, torch.Tensor) else (hidden, *output[1:])

    hooks = [layer.register_forward_pre_hook(record, with_kwargs=True) for layer in layers]
    hooks.append(layers[-1].register_forward_hook(replay))
    try:
        return _logits(model)
    finally:
        for hook in hooks:
            hook.remove()


def _distance(got: Any, want: Any) -> float:
    return float((got - want).abs().max() / want.abs().max())


def _check(model_class: Any, source: Path) -> tuple[str, str]:
    try:
        original = model_class.from_pretrained(source)
        if not _distance(_answer(original, list(range(_LAYERS))), _logits(original)) < _TOLERANCE:
            return "skipped", "calling its layers in their own order gives other logits"
    except Exception as error:
        return "skipped", repr(error)
    refusal = ""
    for name, order in _SELECTIONS.items():
        view = source.parent / "view"
        command = [str(TENSORFS), "convert", "--force", str(source), f"{view}/", "--layers", ",".join(map(str, order))]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            refusal = done.stderr.rpartition(f"{source}: ")[2].strip()
            continue
        try:
            model, report = model_class.from_pretrained(view, output_loading_info=True)
            distance = _distance(_logits(model), _answer(original, order))
        except Exception as error:
            return "wrong", f"{name}: {error!r}"
        if report["missing_keys"] or report["unexpected_keys"] or not distance < _TOLERANCE:
            return "wrong", f"{name}: off by {distance:.2g}; {report}"
        return name, refusal
    return "refused", refusal


def _drop_newer_keys(path: Path) -> bool:
    settings = json.loads(path.read_bytes())
    parts = (settings, settings.get("text_config") or {})
    dropped = [part.pop(key, None) for part in parts for key in _NEWER_KEYS]
    path.write_text(json.dumps(settings))
    return any(len(set(values or ())) > 1 for values in dropped)


def _main(*model_types: str) -> None:
    os.environ["HF_HUB_OFFLINE"] = "1"
    import transformers
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    counts: Counter[str] = Counter()

    def count(subject: str, verdict: str, detail: str) -> None:
        counts[verdict] += 1
        if detail:
            print(f"  {subject}: {verdict}: {detail:.200}", file=sys.stderr, flush=True)

    for model_type in model_types or MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        with tempfile.TemporaryDirectory() as scratch:
            source = Path(scratch, "source")
            try:
                model_class = getattr(transformers, MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[model_type])
                _build(model_class).save_pretrained(source)
            except Exception as error:
                count(model_type, "skipped", repr(error))
                continue
            count(model_type, *_check(model_class, source))
            if _drop_newer_keys(source / "config.json"):
                count(f"{model_type}, with an older config", *_check(model_class, source))
    json.dump(counts, sys.stdout)


JOBS = (layers_sweep,)

if __name__ == "__main__":
    _main(*sys.argv[1:])
