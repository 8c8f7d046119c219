"""Adapters with random factors on every architecture that transformers can build small, compared with PEFT.

Each gets an all-linear adapter. One whose embedding is tied also gets an adapter for that embedding alone.

Run as a program, in the frameworks environment: python -m real_models.lora_sweep FOLDER [MODEL_TYPE...]
FOLDER keeps the models and PEFT's answers, so a second run only merges and compares.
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

from harness import TENSORFS, WORK, CheckError
from harness.environment import run_module

_MIN_MERGED = {"all-linear": 0.95, "tied-embedding": 0}  # the share of the architectures, by the kind of adapter
# PEFT refuses Mamba's out_proj, and breaks routers that return a tuple and DeepSeek-V4's grouped projection.
_UNADAPTABLE = ["out_proj", "router", "o_a_proj"]
_TOLERANCE = 1e-4  # relative to the largest logit or weight


def lora_sweep() -> None:
    """PEFT's adapters for each causal, encoder and vision-language architecture give PEFT's logits"""
    for kind, verdicts in json.loads(run_module("frameworks", __name__, WORK / "lora-sweep")).items():
        counts = Counter(verdicts)
        tried = counts.total() - counts["skipped"]
        summary = f"{kind}: of {tried} architectures, {counts['merged']} merge, {counts['refused']} are refused"
        if counts["wrong"] or counts["merged"] < max(_MIN_MERGED[kind] * tried, 1):
            raise CheckError(f"{summary} and {counts['wrong']} differ from PEFT")
        print(f"  {summary}; {counts['skipped']} more cannot be built small or take no such adapter")


def _load(folder: Path) -> Any:
    import torch
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder)
    torch.manual_seed(0)
    model_class = getattr(transformers, config.architectures[0])
    model, report = model_class.from_pretrained(folder, config=config, dtype=torch.float32, output_loading_info=True)
    if report["missing_keys"] and report["unexpected_keys"]:
        raise ValueError(f"transformers does not load {min(report['unexpected_keys'])}")
    return model


def _generate(model_type: str, base: Path, folder: Path) -> None:
    """Writes the base if it is missing, and the kind of adapter that the folder is named for."""
    from real_models import tiny_models

    if not base.exists():
        tiny_models.build(model_type).save_pretrained(base)
    model = _load(base)
    if folder.name == "tied-embedding":
        table = model.get_input_embeddings()
        if sum(each is table.weight for _, each in model.named_parameters(remove_duplicate=False)) < 2:
            raise _NotTiedError
        _adapt(model, folder, target_modules=[name for name, module in model.named_modules() if module is table])
        return
    try:
        _adapt(model, folder, target_modules="all-linear")
    except (AttributeError, RuntimeError, ValueError):
        _adapt(_load(base), folder, target_modules="all-linear", exclude_modules=_UNADAPTABLE)


class _NotTiedError(Exception):
    """There is nothing to check, and nothing to say."""


def _adapt(model: Any, folder: Path, **targets: Any) -> None:
    """Writes an adapter, with PEFT's logits and merged weights."""
    import torch
    from peft import LoraConfig, get_peft_model
    from peft.tuners.lora import LoraLayer

    from real_models import tiny_models

    before = tiny_models.logits(model)
    adapted = get_peft_model(model, LoraConfig(r=2, lora_alpha=3, **targets))
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.data.normal_(0, 0.1)
    adapted.save_pretrained(folder, save_embedding_layers=False)

    layers = {name: module for name, module in model.named_modules() if isinstance(module, LoraLayer)}
    called = set()
    for name, layer in layers.items():
        layer.register_forward_pre_hook(lambda *_, name=name: called.add(name))
    want = tiny_models.logits(model)
    if not want.isfinite().all() or want.equal(before):
        raise ValueError("PEFT's logits are not finite, or do not show the adapter")
    merged = adapted.merge_and_unload().named_parameters()
    weights = {name: each.data for name, each in merged if name.rpartition(".")[0] in layers}
    uncalled = sorted(layers.keys() - called)
    torch.save({"before": before, "logits": want, "weights": weights, "uncalled": uncalled}, folder / "answer.pt")


def _distance(got: Any, want: Any) -> float:
    return float((got - want).abs().max() / (want.abs().max() + 1e-30))


def _compare(base: Path, folder: Path) -> tuple[str, str]:
    """Text does not reach a vision tower, so the weights are compared as well as the logits."""
    import torch

    from real_models import tiny_models

    answer = torch.load(folder / "answer.pt")
    with tempfile.TemporaryDirectory() as scratch:
        view = Path(scratch, "view")
        command = [str(TENSORFS), "convert", str(base), f"{view}/", "--lora", str(folder)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            verdict = "refused" if done.returncode in (2, 3) and "cannot merge" in done.stderr else "wrong"
            return verdict, done.stderr.replace(f"{folder.parent}/", "").partition("\n")[0]
        model = _load(view)
        error = _distance(tiny_models.logits(model), answer["logits"])
        effect = _distance(answer["before"], answer["logits"])
        if not error <= min(_TOLERANCE, effect / 20):
            return "wrong", f"the logits are off by {error:.2g}, against an effect of {effect:.2g}"
        got = model.state_dict()
        differing = [name for name, want in answer["weights"].items() if not _distance(got[name], want) < _TOLERANCE]
        # PEFT computes without the factors of a layer that the model never calls, and tensorfs says so.
        ignored = answer["uncalled"] if "never calls" in done.stderr else []
        if differing := [name for name in differing if name.rpartition(".")[0] not in ignored]:
            return "wrong", f"{len(differing)} weights differ, such as {differing[0]}"
    return "merged", ""


def _check(model_type: str, folder: Path) -> tuple[str, str]:
    """Returns a verdict, and what to say about it."""
    base = folder.with_name("base")
    skipped = folder / "skipped.txt"
    if not skipped.exists() and not (folder / "answer.pt").exists():
        folder.mkdir(parents=True, exist_ok=True)
        try:
            _generate(model_type, base, folder)
        except _NotTiedError:
            skipped.touch()
        except Exception as error:
            skipped.write_text(f"{type(error).__name__}: {' '.join(str(error).split())[:160]}")
    if skipped.exists():
        return "skipped", skipped.read_text()
    try:
        return _compare(base, folder)
    except Exception as error:
        return "wrong", f"the result cannot be run: {error!r:.200}"


def _main(folder: str, *model_types: str) -> None:
    os.environ["HF_HUB_OFFLINE"] = "1"
    import peft
    import torch
    import transformers

    from real_models import tiny_models

    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    kept = Path(folder, f"transformers-{transformers.__version__}-peft-{peft.__version__}")
    counts: dict[str, Counter[str]] = {kind: Counter() for kind in _MIN_MERGED}
    for model_type in model_types or tiny_models.architectures():
        for kind in counts:
            verdict, detail = _check(model_type, kept / model_type / kind)
            counts[kind][verdict] += 1
            if detail:
                print(f"  {model_type}, {kind}: {verdict}: {detail}", file=sys.stderr, flush=True)
            if not (kept / model_type / "base").exists():
                break
    json.dump(counts, sys.stdout)


JOBS = (lora_sweep,)

if __name__ == "__main__":
    _main(*sys.argv[1:])
