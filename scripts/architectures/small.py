"""Small versions of the default configs of transformers."""

from collections.abc import Iterator
from typing import Any

import transformers

_VOCABULARY = 128
_LAYER_COUNTS = "num_hidden_layers num_layers n_layer n_layers depth encoder_layers decoder_layers num_decoder_layers"

# The keys of a config that give sizes, by the size that they get.
_SIZES = {
    _VOCABULARY: "vocab_size vocab_size_per_layer_input entity_vocab_size",
    64: "hidden_size d_model n_embd dim emb_dim embed_dim embedding_size embedding_dim word_embed_proj_dim "
    "out_hidden_size projection_dim lru_width attention_hidden_size pooler_hidden_size text_hidden_size "
    "output_dim input_embedding_size output_embedding_size",
    48: "intermediate_size ffn_dim d_ff n_inner dff d_inner hidden_dim encoder_ffn_dim decoder_ffn_dim "
    "ffn_hidden_size intermediate_size_mlp dense_intermediate_size mlp_dim projector_hidden_size",
    24: "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size expert_ffn_hidden_size "
    "moe_shared_expert_intermediate_size q_lora_rank kv_lora_rank o_lora_rank",
    16: "head_dim d_kv d_head kv_channels global_head_dim v_head_dim index_head_dim linear_key_head_dim "
    "linear_value_head_dim hidden_size_per_layer_input mamba_head_dim mamba_d_head mamba_d_state state_size "
    "ssm_state_size qk_head_dim swa_head_dim swa_v_head_dim chunk_size mamba_chunk_size",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_n_heads mamba_num_heads",
    4: "num_attention_heads n_head n_heads num_heads attention_heads encoder_attention_heads decoder_attention_heads "
    "num_key_value_heads num_experts num_local_experts n_routed_experts moe_num_experts linear_num_key_heads "
    "linear_num_value_heads index_n_heads swa_num_attention_heads swa_num_key_value_heads",
    2: "num_experts_per_tok moe_topk moe_k top_k_experts",
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace",
}
_SIZE_OF = {key: size for size, keys in _SIZES.items() for key in keys.split()}
_HEAD_SIZES = {key for key in _SIZE_OF if "head_dim" in key}

# For the keys that some default configs leave as None, although their model needs them.
_MISSING = {
    key: _SIZE_OF[key]
    for key in ["num_experts", "n_routed_experts", "num_experts_per_tok", "top_k_experts", "moe_intermediate_size", "vocab_size", "head_dim", "num_key_value_heads", "shared_expert_intermediate_size"]
} | {"n_shared_experts": 1, "prediction_length": 4, "vocabulary_map": {"<image>": 127}, "pad_token_id": 0}

# What the rules above get wrong for some configs, by model_type.
_OVERRIDES: dict[str, dict[str, Any]] = {
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "mamba2": {"num_heads": 8},
    "bamba": {"attn_layer_indices": [1]},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "gemma3n_text": {"num_kv_shared_layers": 0},
    "dbrx": {"attn_config": {"kv_n_heads": 4, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense", "sparse"], "num_hidden_layers": 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2, "num_hidden_layers": 4},
    "reformer": {"axial_pos_embds": False},
    "xmod": {"default_language": "en_XX"},
}


def _shrunk(config: Any, layers: int | None, keeps_head_size: bool, fills_gaps: bool) -> dict[str, Any]:
    settings = config.to_dict()
    count = next((settings[key] for key in _LAYER_COUNTS.split() if isinstance(settings.get(key), int)), None)
    for key, value in settings.items():
        part = getattr(config, key, None) if key in config.sub_configs else None
        if isinstance(part, transformers.PreTrainedConfig):
            settings[key] = _shrunk(part, layers, keeps_head_size, fills_gaps)
        elif value is None and fills_gaps:
            settings[key] = _MISSING.get(key)
        elif type(value) is int and key in _SIZE_OF and not (keeps_head_size and key in _HEAD_SIZES):
            settings[key] = min(value, _SIZE_OF[key])
        elif type(value) is int and key.endswith(("token_id", "token_index")) and value >= _VOCABULARY:
            settings[key] = _VOCABULARY - 1 - value % 32
        elif layers and type(value) is int and key in _LAYER_COUNTS.split():
            settings[key] = min(value, layers)
        elif layers and isinstance(value, list) and len(value) == count:
            settings[key] = value[:layers]
    return {**settings, **_OVERRIDES.get(config.model_type, {})}


def settings_to_try(default: Any, layer_counts: tuple[int | None, ...]) -> Iterator[dict[str, Any]]:
    """Arguments for `from_dict`, of which some may not work. A layer count of None keeps all layers."""
    for layers in layer_counts:
        for fills_gaps in (False, True):
            for keeps_head_size in (False, True):
                yield _shrunk(default, layers, keeps_head_size, fills_gaps)
