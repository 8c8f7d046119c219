"""Builds any architecture of transformers at a tiny size, with random weights. It needs the frameworks environment."""

import inspect
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from architectures import small

_TASKS = (
    modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES,
)
_MAX_PARAMETERS = 16_000_000


def architectures() -> dict[str, str]:
    """The name of one class for each causal, encoder or vision-language model type."""
    classes: dict[str, str] = {}
    for task in _TASKS:
        for model_type, names in task.items():
            classes.setdefault(model_type, names if isinstance(names, str) else names[0])
    return dict(sorted(classes.items()))


def _inputs(model: Any) -> dict[str, Any]:
    """Text, an image, or both for a model that cannot do without the image."""
    generator = torch.Generator().manual_seed(0)
    inputs: dict[str, Any] = {}
    parameters = inspect.signature(model.forward).parameters
    pixels = parameters.get("pixel_values")
    is_classifier = pixels and "ForImageClassification" in type(model).__name__
    if is_classifier or (pixels and pixels.default is pixels.empty):
        size = getattr(getattr(model.config, "vision_config", model.config), "image_size", 64)
        shape = (size, size) if isinstance(size, int) else size
        inputs["pixel_values"] = torch.randn(1, 3, *shape, generator=generator)
    if not is_classifier:
        inputs["input_ids"] = torch.randint(3, 64, (1, 8), generator=generator)
        if model.config.is_encoder_decoder:
            inputs["decoder_input_ids"] = inputs["input_ids"]
    if "use_cache" in parameters:
        inputs["use_cache"] = False
    return inputs


def logits(model: Any) -> torch.Tensor:
    """Of one fixed input."""
    torch.manual_seed(0)  # some models sample, even in evaluation
    with torch.no_grad():
        return model.eval()(**_inputs(model)).logits.float()


def build(model_type: str) -> Any:
    """Raises the first attempt's error if no size works."""
    model_class = getattr(transformers, architectures()[model_type])
    config_class = small.config_class_of(model_type, model_class)
    errors = []
    for settings in small.settings_to_try(config_class(), layer_counts=(4, None)):
        try:
            config = config_class.from_dict(settings)
            with torch.device("meta"):
                size = model_class(config).num_parameters()
            if size > _MAX_PARAMETERS:
                raise ValueError(f"it still has {size} parameters")
            torch.manual_seed(0)
            model = model_class(config).float()
            if not logits(model).isfinite().all():
                raise ValueError("its logits are not finite")
        except Exception as error:
            errors.append(error)
        else:
            return model
    raise errors[0]
