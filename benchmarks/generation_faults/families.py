"""Small models of real families, and the names of their parts."""

from benchmarks.generation_faults.builds import byte_tokenizer, random_model

# With the usual 0.02, attention is so even that positions hardly matter.
_SIZES = {
    "hidden_size": 64,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "max_position_embeddings": 64,
    "initializer_range": 0.15,
}
_GROUPED = {"intermediate_size": 96, "num_key_value_heads": 2, "head_dim": 16}
SETTINGS = {
    "llama": {**_GROUPED, "tie_word_embeddings": True},
    "gemma2": {**_GROUPED, "sliding_window": 12, "query_pre_attn_scalar": 16, "attn_logit_softcapping": 5.0},
    "gpt2": {},
    "qwen2": _GROUPED,
    "qwen3": {**_GROUPED, "tie_word_embeddings": True},
    "mistral": {**_GROUPED, "sliding_window": None},
    "gemma": _GROUPED,
    "phi3": {**_GROUPED, "original_max_position_embeddings": 64},
    "granite": {**_GROUPED, "attention_multiplier": 0.2, "residual_multiplier": 0.5, "logits_scaling": 2.0},
    "gpt_neox": {"intermediate_size": 96},
    "opt": {"ffn_dim": 96, "word_embed_proj_dim": 64, "init_std": 0.15},
}
# At the first token, trained models have a few values of some hundreds, whose squares float16 cannot hold.
_MASSIVE = 400


def model_of(family, seed, *, massive=False):
    model = random_model(family, seed, **_SIZES, **SETTINGS[family])
    if massive:
        model.get_input_embeddings().weight[byte_tokenizer()("O")["input_ids"], 0] = _MASSIVE
    return model


def paths(model, *endings):
    return [name for name, _ in model.named_modules() if name.rpartition(".")[2] in endings]


def attentions(model):
    return paths(model, "self_attn", "attn", "attention")


def first_norm(model):
    return paths(model, "input_layernorm", "ln_1", "self_attn_layer_norm")[0]


def position_modules(model):
    """Those that turn positions into numbers, and the first that applies a rotary embedding."""
    rotary = paths(model, "rotary_emb")
    return [*rotary, attentions(model)[0]] if rotary else paths(model, "wpe", "embed_positions")


def head(model):
    return paths(model, "lm_head", "embed_out")
