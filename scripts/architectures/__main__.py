"""Writes the tables of internal/arch from the installed transformers.

usage: HF_HUB_OFFLINE=1 PYTHONPATH=scripts python -m architectures [MODEL_TYPE...]

With model types, it renews only their lines. Each model class is built on torch's meta device,
so that nothing is allocated or downloaded.
"""

import contextlib
import functools
import inspect
import itertools
import json
import re
import sys
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import conversion_mapping, core_model_loading
from transformers.models.auto import modeling_auto
from transformers.pytorch_utils import Conv1D

from architectures import small

OUTPUT = Path(__file__).resolve().parents[2] / "internal/arch"
TIE_KEY = "tie_word_embeddings"
CONVERSIONS = conversion_mapping._build_checkpoint_conversion_mapping()
Record = dict[str, Any]

# The names of arch.Form, by the operations that transformers applies.
FORMS = {
    "": "",
    "MergeModulelist 0": "stack",
    "MergeModulelist 0, Concatenate 1": "stack",
    "Concatenate 0": "join",
    "Concatenate 1": "join",
    "Chunk 0": "chunk",
    "Interleave 0, Chunk 0": "chunk",
    "Interleave 1": "",
    "Chunk 0, PermuteForRope": "chunk",
    "PermuteForRope": "",
    "Split 0": "split",
    "Transpose 0 1": "transpose",
    "Transpose 1 2": "transpose",
    "Transpose 1 2 check_dims": "transpose-to-fit",
}


def without_empty(record: Record) -> Record:
    return {key: value for key, value in record.items() if value}


def describe_operation(operation: Any) -> str:
    words = [type(operation).__name__]
    words += [str(getattr(operation, key)) for key in ("dim", "dim0", "dim1") if hasattr(operation, key)]
    words += [key for key in ("check_dims", "num_shards_attribute", "inverse") if getattr(operation, key, None)]
    return " ".join(words)


def describe_deinterleave(transform: Any) -> Record:
    for operation in getattr(transform, "operations", []):
        if isinstance(operation, core_model_loading.Interleave):
            return {"byHead": False}
        if isinstance(operation, core_model_loading.PermuteForRope):
            names = operation.permute_layer_names or [""]
            permuted = [any(name in target for name in names) for target in transform.target_patterns]
            if permuted != sorted(permuted, reverse=True):
                raise NotImplementedError(f"the permuted parts of {transform} are not its first")
            return {"byHead": True, "configKey": operation.subconfig_key or "", "parts": sum(permuted)}
    return {}


def describe_rules(transforms: list[Any]) -> list[Record]:
    """Leaves out the few renames that are code and not patterns. Their tensors keep their stored names."""
    rules = []
    for transform in transforms:
        is_group = isinstance(transform, core_model_loading.GroupWeightRename)
        is_code = type(transform).rename_source_key is not core_model_loading.WeightTransform.rename_source_key
        if is_code and not is_group:
            continue
        sources = [source.replace("*.", r".*\.") for source in transform.source_patterns]
        sources = [source + r"(?!\w)" if source[-1].isalnum() else source for source in sources]
        operations = ", ".join(describe_operation(each) for each in getattr(transform, "operations", []))
        rule = {"from": sources, "to": transform.target_patterns, "group": is_group}
        rule["form"] = FORMS.get(operations, operations)
        rule["deinterleave"] = operations in FORMS and describe_deinterleave(transform)
        rules.append(without_empty(rule))
    return rules


class Conversions:
    """The lists of rules that classes use, each under one name."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        for name, transforms in sorted(CONVERSIONS.items()):
            self.names.setdefault(json.dumps(describe_rules(transforms)), name)

    def of(self, model: Any) -> list[Record]:
        by_scope = defaultdict(list)
        for transform in conversion_mapping.get_model_conversion_mapping(model, add_legacy=False):
            by_scope[transform.scope_prefix].append(transform)
        used = []
        for scope, transforms in by_scope.items():
            name = self.names.setdefault(json.dumps(describe_rules(transforms)), f"{type(model).__name__}/{scope}")
            used.append({"name": name} if scope is None else {"name": name, "scope": scope})
        return used

    def records(self) -> list[Record]:
        return [{"name": name, "rules": json.loads(rules)} for rules, name in self.names.items()]


def without_numbers(name: str) -> str:
    return ".".join("*" if part.isdigit() else part for part in name.split("."))


def ties_of(model: Any) -> list[list[str]]:
    """The groups of names that transformers ties into one parameter."""
    groups = defaultdict(list)
    for alias, source in model.get_expanded_tied_weights_keys(all_submodels=True).items():
        groups[source].append(alias)
    merged: list[set[str]] = []
    for source, aliases in groups.items():
        names = {source, *aliases}
        overlapping = [group for group in merged if group & names]
        merged = [group for group in merged if not group & names] + [names.union(*overlapping)]
    patterns = {tuple(sorted({without_numbers(name) for name in group})) for group in merged}
    return [list(group) for group in sorted(patterns)]


def table_name(model: Any, getter: str) -> str:
    try:
        table = getattr(model, getter)()
    except (NotImplementedError, AttributeError):
        return ""
    return next((f"{name}.weight" for name, module in model.named_modules() if module is table), "")


def parts_of(model: Any) -> list[Record]:
    """The models within a model whose type its config can choose, as LLaVA's text_config does."""
    parts = []
    for key, config_class in model.config.sub_configs.items():
        config = getattr(model.config, key, None)
        if config_class is not transformers.AutoConfig or config is None:
            continue
        for path, module in model.named_modules():
            if isinstance(module, transformers.PreTrainedModel) and module.config is config:
                scope = path.removeprefix(model.base_model_prefix).removeprefix(".")
                parts.append({"key": key, "type": config.model_type, "scope": scope})
                break
    return parts


def is_in_out(parameters: dict[str, Any]) -> bool:
    """Only a fused gate and up projection shows it, being twice as wide as the input of the down projection."""
    up, down = parameters.get("gate_up_proj"), parameters.get("down_proj")
    return up is not None and down is not None and up.shape[1:] == (down.shape[2], 2 * down.shape[1])


def stacks_of(model: Any) -> list[Record]:
    """The modules that hold their experts' matrices stacked, with their parameters in the order of registration."""
    stacks = []
    for path, module in model.named_modules():
        parameters = dict(module.named_parameters(recurse=False))
        if "expert" in type(module).__name__.lower() and any(each.ndim == 3 for each in parameters.values()):
            stack = {
                "module": path.rpartition(".")[2],
                "parameters": [name for name, each in parameters.items() if each.ndim >= 2],
                "inOut": is_in_out(parameters),
                "markedTransposed": getattr(module, "is_transposed", False),
            }
            stacks.append(without_empty(stack))
    return stacks


@functools.cache
def forward_source(module_class: Any) -> str:
    """The source of a module's methods, but for those that initialise it."""
    if not module_class.__module__.startswith("transformers."):
        return ""
    methods = inspect.getmembers(module_class, inspect.isfunction)
    own = [each for name, each in methods if "init" not in name and each.__module__ == module_class.__module__]
    return "".join(inspect.getsource(each) for each in own)


def is_uncalled(parent: Any, name: str) -> bool:
    if type(parent) is torch.nn.MultiheadAttention:
        return True
    source = forward_source(parent.__class__)
    if f"self.{name}.weight @" in source:  # in one branch, as Jamba does with dt_proj
        return True
    is_read = re.search(rf"self\.{name}\.weight\b(?!\.(dtype|device|shape))", source)
    return bool(is_read) and not re.search(rf"self\.{name}\b(?!\.)", source)


def uncalled_of(model: Any) -> set[str]:
    """The linear modules whose weight is read directly, each by an end of its path that no other linear module has."""
    paths: dict[bool, set[str]] = {False: set(), True: set()}
    for path, parent in model.named_modules():
        for name, child in parent.named_children():
            if isinstance(child, torch.nn.Linear):
                paths[is_uncalled(parent, name)].add(without_numbers(f"{path}.{name}".lstrip(".")))
    found: set[str] = set()
    for parts in (path.split(".") for path in paths[True]):
        ends = (".".join(parts[-length:]) for length in range(3, max(len(parts), 3) + 1))
        unique = (end for end in ends if not any(f".{other}".endswith(f".{end}") for other in paths[False]))
        found.update(itertools.islice(unique, 1))
    return found


def calls_if_quantised(model: Any) -> bool:
    """Whether the model does call a module of `uncalled_of` once it is quantised."""
    call = re.compile(r'"_is_quantized"\):\n.*self\.(\w+)\(')
    found = ((each, call.search(forward_source(each.__class__))) for each in model.modules())
    return any(match and is_uncalled(parent, match[1]) for parent, match in found)


def turn_on_options(config: Any) -> None:
    """Turns on ties, and Gemma 4's experts."""
    setattr(config, TIE_KEY, True)
    if hasattr(config, "enable_moe_block"):
        config.enable_moe_block = True
    for key in config.sub_configs:
        if getattr(config, key, None) is not None:
            turn_on_options(getattr(config, key))


def build(model_class: Any, config_class: Any) -> Any:
    """Some default configs are incomplete or contradict themselves. A small one may work in their place."""

    def build_from(config: Any) -> Any:
        turn_on_options(config)
        with torch.device("meta"):
            return model_class(config)

    try:
        return build_from(config_class())
    except ImportError:
        raise
    except Exception:
        for settings in small.settings_to_try(config_class(), layer_counts=(None,)):
            with contextlib.suppress(Exception):
                return build_from(config_class.from_dict(settings))
        raise


def classes_by_type() -> dict[str, list[str]]:
    """Each model type's class without a head comes first."""
    classes: dict[str, list[str]] = defaultdict(list)
    tables = [name for name in vars(modeling_auto) if re.fullmatch(r"MODEL_FOR_\w+_MAPPING_NAMES", name)]
    for table in ["MODEL_MAPPING_NAMES", *tables]:
        for model_type, names in getattr(modeling_auto, table).items():
            for name in [names] if isinstance(names, str) else names:
                if name not in classes[model_type]:
                    classes[model_type].append(name)
    return classes


def reads_tie_key(model_class: Any) -> bool:
    """Whether the model's own code looks at tie_word_embeddings, so that it may do more than tie."""
    source = Path(inspect.getfile(model_class)).read_text()
    return re.search(rf"^[^#\n]*\bif\b.*{TIE_KEY}", source, re.MULTILINE) is not None


def describe_class(model: Any, conversions: Conversions) -> Record:
    return {
        "embedding": table_name(model, "get_input_embeddings"),
        "head": table_name(model, "get_output_embeddings"),
        "ties": ties_of(model),
        "conversions": conversions.of(model),
        "parts": parts_of(model),
    }


def describe_unbuilt(model_class: Any, model_type: str, conversions: Conversions) -> Record:
    """What a class states without being built, for those whose default config is incomplete."""
    transforms = CONVERSIONS.get(model_class.__name__) or CONVERSIONS.get(model_type)
    ties = (model_class._tied_weights_keys or {}).items()
    pairs = [pair for pair in ties if all(re.fullmatch(r"[\w.]+\.(weight|bias)", name) for name in pair)]
    head, embedding = next((pair for pair in pairs if pair[0].endswith("lm_head.weight")), ("", ""))
    return {
        "embedding": embedding,
        "head": head,
        "ties": [sorted(pair) for pair in pairs],
        "conversions": transforms and [{"name": conversions.names[json.dumps(describe_rules(transforms))]}],
    }


def describe_family(model_type: str, class_names: list[str], conversions: Conversions) -> Record:
    config_class = transformers.CONFIG_MAPPING[model_type]
    family: Record = {"name": model_type, "tiedByDefault": getattr(config_class, TIE_KEY, False) is True}
    classes: list[Record] = []
    stacks: list[Record] = []
    conv1d: set[str] = set()
    uncalled: set[str] = set()
    for name in class_names:
        model_class: Any = getattr(transformers, name, None)
        if not hasattr(model_class, "_tied_weights_keys") or not callable(model_class):
            continue
        is_task_head = re.search(r"For(Sequence|Token|Question|Multiple|NextSentence)", name)
        if classes and is_task_head and not model_class._tied_weights_keys and name not in CONVERSIONS:
            continue  # the first class, under its prefix
        family["readsTieKey"] = family.get("readsTieKey") or reads_tie_key(model_class)
        try:
            model = build(model_class, small.config_class_of(model_type, model_class))
            facts = describe_class(model, conversions)
        except Exception as error:
            print(f"{name} cannot be built: {type(error).__name__}: {str(error).strip()[:80]!r}", file=sys.stderr)
            facts = describe_unbuilt(model_class, model_type, conversions)
        else:
            stacks += stacks_of(model)
            uncalled |= uncalled_of(model)
            family["callsIfQuantised"] = family.get("callsIfQuantised") or calls_if_quantised(model)
            conv1d |= {path.rpartition(".")[2] for path, each in model.named_modules() if isinstance(each, Conv1D)}
        classes.append(without_empty({"name": name, "prefix": model_class.base_model_prefix, **facts}))
    stacks = [stack for i, stack in enumerate(stacks) if stack not in stacks[:i]]
    family |= {"conv1d": sorted(conv1d), "uncalled": sorted(uncalled), "stacks": stacks, "classes": classes}
    return without_empty(family)


def write(name: str, records: list[Record], keeps_others: bool) -> None:
    if keeps_others:
        old = [json.loads(line) for line in (OUTPUT / name).read_text().splitlines()]
        records = list({record["name"]: record for record in old + records}.values())
    lines = [json.dumps(record, separators=(",", ":")) + "\n" for record in records]
    (OUTPUT / name).write_text("".join(sorted(lines)))


def main(model_types: list[str]) -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    conversions = Conversions()
    families = []
    for model_type, class_names in classes_by_type().items():
        if model_types and model_type not in model_types:
            continue
        try:
            families.append(describe_family(model_type, class_names, conversions))
        except (ImportError, KeyError) as error:
            print(f"{model_type} is left out: {type(error).__name__}: {str(error).strip()[:80]!r}", file=sys.stderr)
    write("families.jsonl", families, keeps_others=bool(model_types))
    write("conversions.jsonl", conversions.records(), keeps_others=bool(model_types))
    print(f"{len(families)} model types of transformers {transformers.__version__}")


if __name__ == "__main__":
    main(sys.argv[1:])
