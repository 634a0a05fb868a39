"""The small float32 models of each split, with random weights, and the distribution of their inputs."""

import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.precision_faults import networks
from benchmarks.precision_faults.networks import TOKENS, VOCABULARY, WIDTH


class Architecture(NamedTuple):
    split: str
    framework: str
    transformer: bool
    build: Callable
    draw: Callable


def seeded(*labels):
    """A generator of its own for each use, so that the splits share no seed."""
    return np.random.default_rng(zlib.crc32(" ".join(map(str, labels)).encode()))


def samples(name, purpose, count):
    random = seeded(name, purpose)
    return [ARCHITECTURES[name].draw(random) for _ in range(count)]


def _normal(*shape):
    return lambda random: [random.standard_normal(shape, np.float32)]


def _tokens(*lengths, dtype=np.int64):
    return lambda random: [random.integers(2, VOCABULARY, (1, length), dtype) for length in lengths]


def _padded_tokens(random):
    mask = np.arange(TOKENS)[None] < random.integers(TOKENS - 4, TOKENS + 1)
    return [random.integers(2, VOCABULARY, (1, TOKENS)) * mask, mask.astype(np.int64)]


def _hugging_face(model_class, keywords, **settings):
    def build():
        import torch
        import transformers

        class FirstOutput(torch.nn.Module):
            def __init__(self, model):
                super().__init__()
                self.model = model

            def forward(self, *inputs):
                return self.model(**dict(zip(keywords.split(), inputs, strict=True)))[0]

        kind = getattr(transformers, model_class)
        model = kind(kind.config_class(use_cache=False, **settings))
        return FirstOutput(model.encoder if model_class == "WhisperModel" else model)

    return build


_BLOCKS = {"hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 128}
_TEXT = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 1, "pad_token_id": 0}
_EAGER = {"attn_implementation": "eager"}

_bert = _hugging_face("BertModel", "input_ids attention_mask", max_position_embeddings=32, **_BLOCKS, **_TEXT)
_gpt2 = _hugging_face(
    "GPT2LMHeadModel", "input_ids", n_embd=WIDTH, n_layer=2, n_head=4, n_inner=128, n_positions=32, **_TEXT, **_EAGER
)
_vit = _hugging_face("ViTForImageClassification", "pixel_values", image_size=16, patch_size=4, num_labels=32, **_BLOCKS)
_resnet = _hugging_face(
    "ResNetForImageClassification",
    "pixel_values",
    embedding_size=32,
    hidden_sizes=[32, 48],
    depths=[2, 2],
    layer_type="basic",
    num_labels=32,
)
_llama = _hugging_face("LlamaForCausalLM", "input_ids", num_key_value_heads=2, **_BLOCKS, **_TEXT)
_t5 = _hugging_face(
    "T5Model", "input_ids decoder_input_ids", d_model=WIDTH, d_kv=8, d_ff=128, num_layers=1, num_heads=4, **_TEXT
)
_whisper = _hugging_face(
    "WhisperModel",
    "input_features",
    num_mel_bins=20,
    d_model=WIDTH,
    encoder_layers=2,
    encoder_attention_heads=4,
    encoder_ffn_dim=128,
    decoder_layers=0,
    max_source_positions=TOKENS,
    **_TEXT,
    **_EAGER,
)
_convnext = _hugging_face(
    "ConvNextForImageClassification", "pixel_values", num_stages=2, hidden_sizes=[32, 48], depths=[2, 1], num_labels=32
)
_regnet = _hugging_face(
    "RegNetForImageClassification",
    "pixel_values",
    embedding_size=32,
    hidden_sizes=[32, 64],
    depths=[2, 1],
    groups_width=16,
    num_labels=32,
)
_opt = _hugging_face(
    "OPTForCausalLM", "input_ids", ffn_dim=128, word_embed_proj_dim=32, max_position_embeddings=32, **_BLOCKS, **_TEXT
)
_phi = _hugging_face("PhiForCausalLM", "input_ids", **_BLOCKS, **_TEXT, **_EAGER)
_swin = _hugging_face(
    "SwinModel",
    "pixel_values",
    image_size=16,
    patch_size=2,
    embed_dim=32,
    depths=[1, 1],
    num_heads=[2, 4],
    window_size=4,
)
_wav2vec2 = _hugging_face(
    "Wav2Vec2ForCTC",
    "input_values",
    conv_dim=[32, 32],
    conv_kernel=[10, 3],
    conv_stride=[5, 2],
    num_conv_pos_embeddings=8,
    num_conv_pos_embedding_groups=4,
    **_BLOCKS,
    **_TEXT,
)
_poolformer = _hugging_face(
    "PoolFormerForImageClassification",
    "pixel_values",
    num_encoder_blocks=2,
    depths=[1, 1],
    hidden_sizes=[32, 48],
    patch_sizes=[7, 3],
    strides=[4, 2],
    padding=[2, 1],
    num_labels=32,
)
_neox = _hugging_face("GPTNeoXForCausalLM", "input_ids", **_BLOCKS, **_TEXT)
_albert = _hugging_face(
    "AlbertModel", "input_ids attention_mask", embedding_size=32, max_position_embeddings=32, **_BLOCKS, **_TEXT
)
_bart = _hugging_face(
    "BartModel",
    "input_ids decoder_input_ids",
    d_model=WIDTH,
    encoder_layers=1,
    decoder_layers=1,
    encoder_attention_heads=4,
    decoder_attention_heads=4,
    encoder_ffn_dim=128,
    decoder_ffn_dim=128,
    max_position_embeddings=32,
    **_TEXT,
    **_EAGER,
)
_segformer = _hugging_face(
    "SegformerForImageClassification",
    "pixel_values",
    num_encoder_blocks=2,
    depths=[1, 1],
    sr_ratios=[2, 1],
    hidden_sizes=[32, WIDTH],
    patch_sizes=[7, 3],
    strides=[4, 2],
    num_attention_heads=[1, 2],
    mlp_ratios=[2, 2],
    num_labels=32,
)
_distilbert = _hugging_face(
    "DistilBertModel", "input_ids attention_mask", dim=WIDTH, n_layers=2, n_heads=4, hidden_dim=128, **_TEXT
)

ARCHITECTURES = {
    "bert": Architecture("tune", "torch", True, _bert, _padded_tokens),
    "gpt2": Architecture("tune", "torch", True, _gpt2, _tokens(TOKENS)),
    "vit": Architecture("tune", "torch", True, _vit, _normal(1, 3, 16, 16)),
    "resnet": Architecture("tune", "torch", False, _resnet, _normal(1, 3, 32, 32)),
    "unet": Architecture("tune", "torch", False, networks.unet, _normal(1, 3, 16, 16)),
    "text-encoder": Architecture("tune", "keras", True, networks.text_encoder, _tokens(TOKENS, dtype=np.int32)),
    "inception": Architecture("tune", "keras", False, networks.inception, _normal(1, 16, 16, 3)),
    "llama": Architecture("tune", "torch", True, _llama, _tokens(TOKENS)),
    "t5": Architecture("tune", "torch", True, _t5, _tokens(TOKENS, 12)),
    "whisper": Architecture("tune", "torch", True, _whisper, _normal(1, 20, 2 * TOKENS)),
    "convnext": Architecture("tune", "torch", False, _convnext, _normal(1, 3, 32, 32)),
    "regnet": Architecture("tune", "torch", False, _regnet, _normal(1, 3, 24, 24)),
    "conformer": Architecture("tune", "keras", True, networks.conformer, _normal(1, 2 * TOKENS, 20)),
    "squeeze-excite": Architecture("tune", "keras", False, networks.squeeze_excite, _normal(1, 24, 24, 3)),
    "opt": Architecture("tune", "torch", True, _opt, _tokens(TOKENS)),
    "phi": Architecture("tune", "torch", True, _phi, _tokens(TOKENS)),
    "swin": Architecture("tune", "torch", True, _swin, _normal(1, 3, 16, 16)),
    "wav2vec2": Architecture("tune", "torch", True, _wav2vec2, _normal(1, 200)),
    "poolformer": Architecture("tune", "torch", False, _poolformer, _normal(1, 3, 32, 32)),
    "mobilenet": Architecture("tune", "torch", False, networks.mobilenet, _normal(1, 3, 32, 32)),
    "latent-reader": Architecture("tune", "keras", True, networks.latent_reader, _normal(1, 2 * TOKENS, 24)),
    "xception": Architecture("tune", "keras", False, networks.xception, _normal(1, 20, 20, 3)),
    "gpt-neox": Architecture("test", "torch", True, _neox, _tokens(TOKENS)),
    "albert": Architecture("test", "torch", True, _albert, _padded_tokens),
    "bart": Architecture("test", "torch", True, _bart, _tokens(TOKENS, 12)),
    "segformer": Architecture("test", "torch", True, _segformer, _normal(1, 3, 32, 32)),
    "densenet": Architecture("test", "torch", False, networks.densenet, _normal(1, 3, 16, 16)),
    "wavenet": Architecture("test", "torch", False, networks.wavenet, _normal(1, 4, 26)),
    "patch-transformer": Architecture("test", "keras", True, networks.patch_transformer, _normal(1, 16, 16, 3)),
    "feature-pyramid": Architecture("test", "keras", False, networks.feature_pyramid, _normal(1, 16, 16, 3)),
    "distilbert": Architecture("source maps only", "torch", True, _distilbert, _padded_tokens),
}


def _weight(random, name, shape, fan_in):
    """Frameworks start biases at 0 and norms at 1, which would hide faults; these keep every layer at work."""
    if "var" in name:
        return random.uniform(0.5, 1.5, shape)
    if "bias" in name or "beta" in name or "mean" in name:
        return random.normal(0, 0.2, shape)
    return random.normal(1, 0.2, shape) if len(shape) == 1 else random.normal(0, fan_in**-0.5, shape)


def torch_model(name):
    import torch

    model, random = ARCHITECTURES[name].build(), seeded(name, "weights")
    for key, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(torch.from_numpy(_weight(random, key.rpartition(".")[2], tensor.shape, tensor[0].numel())))
    return model.eval().requires_grad_(False)


def keras_model(name):
    model, random = ARCHITECTURES[name].build(), seeded(name, "weights")
    for weight in model.weights:
        shape = tuple(weight.shape)
        fan_in = WIDTH if "attention" in weight.path or "embedding" in weight.path else np.prod(shape[:-1])
        fan_in = np.prod(shape[:-2]) if "depthwise" in weight.path else fan_in
        weight.assign(_weight(random, weight.name, shape, fan_in))
    return model
