"""Small versions of the default configs of transformers."""

from collections.abc import Iterator
from typing import Any

import transformers

_VOCABULARY = 128
_LAYER_COUNTS = "num_hidden_layers num_layers n_layer n_layers depth encoder_layers decoder_layers num_decoder_layers"

# The keys of a config that give sizes, by the largest size that they may have.
_SIZES = {
    _VOCABULARY: "vocab_size vocab_size_per_layer_input entity_vocab_size unpadded_vocab_size shape_vocab_size "
    "codebook_size num_embeddings encoder_hash_byte_group_vocab mamba_d_ssm",
    64: "hidden_size d_model n_embd dim emb_dim embed_dim embedding_size embedding_dim word_embed_proj_dim "
    "out_hidden_size projection_dim lru_width attention_hidden_size pooler_hidden_size text_hidden_size "
    "output_dim input_embedding_size output_embedding_size hidden_size_global d_latents adapter_in_dim "
    "adapter_input_size "
    "projector_input_dim projector_output_dim vision_output_dim projection_hidden_dim codebook_dim",
    48: "intermediate_size ffn_dim d_ff n_inner dff d_inner hidden_dim encoder_ffn_dim decoder_ffn_dim "
    "ffn_hidden_size intermediate_size_mlp dense_intermediate_size mlp_dim projector_hidden_size "
    "projection_intermediate_size mlp_only_intermediate_size",
    32: "base_channels latent_channels",
    24: "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size expert_ffn_hidden_size "
    "moe_shared_expert_intermediate_size q_lora_rank kv_lora_rank o_lora_rank shared_experts_intermediate_size "
    "share_expert_dim moe_hidden_size",
    16: "head_dim d_kv d_head kv_channels global_head_dim v_head_dim index_head_dim linear_key_head_dim "
    "linear_value_head_dim hidden_size_per_layer_input mamba_head_dim mamba_d_head mamba_d_state state_size "
    "ssm_state_size qk_head_dim swa_head_dim swa_v_head_dim chunk_size mamba_chunk_size linear_head_dim",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_n_heads mamba_num_heads",
    4: "num_attention_heads n_head n_heads num_heads attention_heads encoder_attention_heads decoder_attention_heads "
    "num_key_value_heads num_experts num_local_experts n_routed_experts moe_num_experts linear_num_key_heads "
    "linear_num_value_heads index_n_heads swa_num_attention_heads swa_num_key_value_heads linear_num_heads "
    "index_num_heads",
    2: "num_experts_per_tok num_experts_per_token moe_topk moe_k top_k_experts",
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace",
}
_SIZE_OF = {key: size for size, keys in _SIZES.items() for key in keys.split()}

# For the keys that some default configs leave as None, although their model needs them.
_MISSING: dict[str, Any] = {
    "num_experts": 4,
    "n_routed_experts": 4,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "top_k_experts": 2,
    "moe_intermediate_size": 24,
    "vocab_size": _VOCABULARY,
    "head_dim": 16,
    "num_key_value_heads": 4,
    "prediction_length": 4,
    "vocabulary_map": {"<image>": _VOCABULARY - 1},
    "pad_token_id": 0,
}


def _rope(*sections: int, **more: Any) -> dict[str, Any]:
    """Multimodal rotary sections, which must add up to half of a head's rotated size."""
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": list(sections), **more}}


# What the rules above get wrong for some configs, by model_type.
_OVERRIDES: dict[str, dict[str, Any]] = {
    "bamba": {"attn_layer_indices": [1]},
    "dbrx": {"attn_config": {"kv_n_heads": 4, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense", "sparse"], "num_hidden_layers": 2},
    "donut-swin": {"embed_dim": 24},
    "ernie4_5_vl_moe_text": {"moe_intermediate_size": [24, 8], **_rope(3, 3, 2)},
    "falcon_h1": {"mamba_d_head": 16},
    "gemma3n_text": {"num_kv_shared_layers": 0, "intermediate_size": 48},
    "glm4v_moe_text": _rope(2, 1, 1, partial_rotary_factor=0.5),
    "glm4v_text": _rope(2, 3, 3),
    "glm_ocr_text": _rope(2, 3, 3),
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 2, "num_hidden_layers": 4},
    "hunyuan_vl_text": _rope(2, 2, 2, 2),
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2, "num_hidden_layers": 4},
    "mamba2": {"num_heads": 8},
    "mimo_v2_flash": {"num_key_value_heads": 2},
    "mobilebert": {"embedding_size": 32},
    "qwen2_5_omni_text": _rope(2, 3, 3),
    "qwen2_5_vl_text": _rope(2, 3, 3),
    "qwen2_vl_text": _rope(2, 3, 3),
    "reformer": {"axial_pos_embds": False},
    "step3p5": {"sliding_window": 16},
    "swin": {"embed_dim": 24},
    "swinv2": {"embed_dim": 24},
    "xmod": {"default_language": "en_XX"},
    "zamba2": {"attention_head_dim": 32, "mamba_headdim": 16},
}


def _shrunk(config: Any, layers: int | None, keeps_head_size: bool, fills_gaps: bool) -> dict[str, Any]:
    settings = config.to_dict()
    count_keys = _LAYER_COUNTS.split()
    count = next((settings[key] for key in count_keys if isinstance(settings.get(key), int)), None)

    def shrink(key: str, value: Any) -> Any:
        if value is None and fills_gaps:
            return _MISSING.get(key)
        if type(value) is int and key in _SIZE_OF and not (keeps_head_size and "head_dim" in key):
            return min(value, _SIZE_OF[key])
        if type(value) is int and key.endswith(("token_id", "token_index")) and value >= _VOCABULARY:
            return _VOCABULARY - 1 - value % 32
        if key == "per_layer_config" and value:
            kept = {layer: own for layer, own in value.items() if not layers or int(layer) < layers}
            return {layer: {name: shrink(name, each) for name, each in own.items()} for layer, own in kept.items()}
        if layers and type(value) is int and key in count_keys:
            return min(value, layers)
        if layers and key in ("depths", "depth") and value:
            return [1] * len(value)
        if layers and isinstance(value, list) and len(value) == count:
            return value[:layers]
        return value

    for key, value in settings.items():
        part = getattr(config, key, None) if key in config.sub_configs else None
        if isinstance(part, transformers.PreTrainedConfig):
            settings[key] = _shrunk(part, layers, keeps_head_size, fills_gaps)
        else:
            settings[key] = shrink(key, value)
    return {**settings, **_OVERRIDES.get(config.model_type, {})}


def config_class_of(model_type: str, model_class: Any) -> Any:
    """A type may borrow another's model class, and a class may be for only a part of its type's config."""
    own = transformers.CONFIG_MAPPING[model_type]
    borrowed = model_class.config_class
    is_whole = borrowed is None or own.sub_configs.keys() == borrowed.sub_configs.keys()
    return own if is_whole else borrowed


def settings_to_try(default: Any, layer_counts: tuple[int | None, ...]) -> Iterator[dict[str, Any]]:
    """Arguments for `from_dict`, of which some may not work. A layer count of None keeps all layers."""
    for layers in layer_counts:
        for fills_gaps in (False, True):
            for keeps_head_size in (False, True):
                yield _shrunk(default, layers, keeps_head_size, fills_gaps)
