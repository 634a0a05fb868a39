"""The small float32 models of each split, with random weights, and the distribution of their inputs."""

import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

WIDTH, TOKENS, VOCABULARY = 64, 16, 96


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


def _unet():
    import torch
    from torch import nn

    def stage(channels, width, stride=1):
        return nn.Sequential(nn.Conv2d(channels, width, 3, stride, 1), nn.GroupNorm(4, width), nn.LeakyReLU(0.1))

    class UNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.down, self.middle = stage(3, 16), stage(16, 32, 2), stage(32, 32)
            self.pool, self.grow = nn.AvgPool2d(3, 2, 1), nn.Upsample(scale_factor=2, mode="bilinear")
            self.up, self.last = nn.ConvTranspose2d(64, 16, 2, 2), stage(32, 16)
            self.head = nn.Conv2d(16, 4, 1)

        def forward(self, image):
            fine = self.first(image)
            coarse = self.down(fine)
            x = self.up(torch.cat([self.grow(self.middle(self.pool(coarse))), coarse], 1))
            return torch.sigmoid(self.head(self.last(torch.cat([x, fine], 1))))

    return UNet()


def _mobilenet():
    import torch
    from torch import nn

    class InvertedResidual(nn.Module):
        def __init__(self, activation):
            super().__init__()
            self.expand, self.project = nn.Conv2d(24, 72, 1, bias=False), nn.Conv2d(72, 24, 1)
            self.norm, self.activation = nn.BatchNorm2d(72), activation
            self.depthwise = nn.Conv2d(72, 72, 5, padding=2, groups=72)

        def forward(self, x):
            y = self.activation(self.depthwise(self.activation(self.norm(self.expand(x)))))
            return x + self.project(y * torch.sigmoid(y.mean((2, 3), keepdim=True)))

    stem = nn.Conv2d(3, 24, 3, 2, 1), nn.BatchNorm2d(24), nn.Hardswish()
    blocks = InvertedResidual(nn.ReLU6()), nn.AvgPool2d(2), InvertedResidual(nn.Hardswish())
    head = nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(96, 64), nn.Hardswish(), nn.Linear(64, 32)
    return nn.Sequential(*stem, *blocks, *head)


def _text_encoder():
    from keras import Input, Model, layers

    tokens = Input((TOKENS,), 1, "int32")
    x = layers.Embedding(VOCABULARY, WIDTH)(tokens)
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 16)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(WIDTH)(layers.Dense(128, "relu")(x)))
    return Model(tokens, layers.Dense(32)(x))


def _inception():
    from keras import Input, Model, layers

    def conv(x, width, window, stride=1):
        return layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(width, window, stride, "same")(x)))

    image = Input((16, 16, 3), 1)
    x = conv(image, 32, 3)
    for _ in range(2):
        pooled = conv(layers.AveragePooling2D(3, 1, "same")(x), 16, 1)
        x = layers.MaxPooling2D()(layers.Concatenate()([conv(x, 16, 1), conv(conv(x, 32, 1), 16, 3), pooled]))
    return Model(image, layers.Dense(32)(layers.Dense(64, "tanh")(layers.Flatten()(x))))


def _conformer():
    from keras import Input, Model, layers

    def feed_forward(x):
        return x + 0.5 * layers.Dense(WIDTH)(layers.Dense(96, "silu")(layers.LayerNormalization()(x)))

    features = Input((2 * TOKENS, 20), 1)
    x = feed_forward(layers.Conv1D(WIDTH, 3, 2, "same", activation="relu")(features))
    normed = layers.LayerNormalization()(x)
    x = x + layers.MultiHeadAttention(2, 32)(normed, normed)
    normed = layers.LayerNormalization()(x)
    gated = layers.Dense(WIDTH)(normed) * layers.Dense(WIDTH, "sigmoid")(normed)
    mixed = layers.BatchNormalization()(layers.DepthwiseConv1D(5, padding="same")(gated))
    x = feed_forward(x + layers.Dense(WIDTH)(layers.Activation("silu")(mixed)))
    return Model(features, layers.Dense(32)(layers.LayerNormalization()(x)))


def _squeeze_excite():
    from keras import Input, Model, layers

    image = Input((24, 24, 3), 1)
    x = layers.Conv2D(32, 3, 2, "same", activation="relu6")(image)
    for stride in (1, 2, 1):
        y = layers.Conv2D(64, 1, activation="silu")(x)
        y = layers.ReLU(6)(layers.BatchNormalization()(layers.DepthwiseConv2D(3, stride, "same")(y)))
        squeezed = layers.Conv2D(32, 1, activation="relu")(layers.GlobalAveragePooling2D(keepdims=True)(y))
        y = layers.Conv2D(32, 1)(y * layers.Conv2D(64, 1, activation="sigmoid")(squeezed))
        x = x + y if stride == 1 else y
    return Model(image, layers.Softmax()(layers.Conv2D(12, 3)(x)))


def _latent_reader():
    from keras import Input, Model, layers

    features = Input((2 * TOKENS, 24), 1)
    memory = layers.Dense(WIDTH, "gelu")(features)
    x = layers.AveragePooling1D(4)(memory)
    x = layers.RMSNormalization()(x + layers.GroupQueryAttention(16, 4, 2)(x, memory))
    normed = layers.LayerNormalization()(x)
    x = x + layers.MultiHeadAttention(4, 16)(normed, normed, use_causal_mask=True)
    x = x + layers.Dense(WIDTH)(layers.Dense(96, "tanh")(x) * layers.Dense(96)(x))
    return Model(features, layers.Dense(32)(x))


def _xception():
    from keras import Input, Model, layers

    image = Input((20, 20, 3), 1)
    x = layers.Conv2D(32, 3, activation="relu")(image)
    for width in (32, 48):
        y = layers.BatchNormalization()(layers.SeparableConv2D(width, 3, padding="same")(x))
        y = layers.SeparableConv2D(width, 3, padding="same")(layers.LeakyReLU(0.2)(y))
        x = layers.ReLU()(layers.MaxPooling2D(3, 2, "same")(y) + layers.Conv2D(width, 1, 2)(x))
    return Model(image, layers.Dense(32)(layers.GlobalMaxPooling2D()(x)))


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

ARCHITECTURES = {
    "bert": Architecture("tune", "torch", True, _bert, _padded_tokens),
    "gpt2": Architecture("tune", "torch", True, _gpt2, _tokens(TOKENS)),
    "vit": Architecture("tune", "torch", True, _vit, _normal(1, 3, 16, 16)),
    "resnet": Architecture("tune", "torch", False, _resnet, _normal(1, 3, 32, 32)),
    "unet": Architecture("tune", "torch", False, _unet, _normal(1, 3, 16, 16)),
    "text-encoder": Architecture("tune", "keras", True, _text_encoder, _tokens(TOKENS, dtype=np.int32)),
    "inception": Architecture("tune", "keras", False, _inception, _normal(1, 16, 16, 3)),
    "llama": Architecture("tune", "torch", True, _llama, _tokens(TOKENS)),
    "t5": Architecture("tune", "torch", True, _t5, _tokens(TOKENS, 12)),
    "whisper": Architecture("tune", "torch", True, _whisper, _normal(1, 20, 2 * TOKENS)),
    "convnext": Architecture("tune", "torch", False, _convnext, _normal(1, 3, 32, 32)),
    "regnet": Architecture("tune", "torch", False, _regnet, _normal(1, 3, 24, 24)),
    "conformer": Architecture("tune", "keras", True, _conformer, _normal(1, 2 * TOKENS, 20)),
    "squeeze-excite": Architecture("tune", "keras", False, _squeeze_excite, _normal(1, 24, 24, 3)),
    "opt": Architecture("test", "torch", True, _opt, _tokens(TOKENS)),
    "phi": Architecture("test", "torch", True, _phi, _tokens(TOKENS)),
    "swin": Architecture("test", "torch", True, _swin, _normal(1, 3, 16, 16)),
    "wav2vec2": Architecture("test", "torch", True, _wav2vec2, _normal(1, 200)),
    "poolformer": Architecture("test", "torch", False, _poolformer, _normal(1, 3, 32, 32)),
    "mobilenet": Architecture("test", "torch", False, _mobilenet, _normal(1, 3, 32, 32)),
    "latent-reader": Architecture("test", "keras", True, _latent_reader, _normal(1, 2 * TOKENS, 24)),
    "xception": Architecture("test", "keras", False, _xception, _normal(1, 20, 20, 3)),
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
