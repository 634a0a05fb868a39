"""Varied small networks with random weights, as torch's and TensorFlow's converters write them in ONNX."""

import functools
import io
import warnings

import numpy as np
import onnx

from tests.support.matching import sample
from tests.support.onnx_models import integers

_SIZES = {"hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2, "intermediate_size": 96}
_TEXT = {"vocab_size": 99, **_SIZES}
# Each is the name of a transformers class, less "Model", and its configuration.
_TEXT_MODELS = {
    "Bert": _TEXT,
    "GPT2": {"vocab_size": 99, "n_embd": 64, "n_head": 4, "n_layer": 2, "use_cache": False},
    "Llama": {**_TEXT, "num_key_value_heads": 2, "use_cache": False},
}
_IMAGE_MODELS = {
    "ViT": {**_SIZES, "image_size": 32, "patch_size": 8},
    "ResNet": {"embedding_size": 16, "hidden_sizes": [32, 64], "depths": [1, 2]},
    "RegNet": {"embedding_size": 16, "hidden_sizes": [32, 48], "depths": [1, 1], "groups_width": 16},
    "MobileNetV2": {"depth_multiplier": 0.35, "finegrained_output": False},
    "ConvNext": {"num_stages": 2, "hidden_sizes": [24, 32], "depths": [1, 1], "layer_scale_init_value": 1.0},
}
TORCH_NETWORKS = [*_TEXT_MODELS, *_IMAGE_MODELS, "UNet", "Speech"]


def inputs_for(name, seed=0):
    if name in _TEXT_MODELS:
        mask = (np.arange(12) < [[12], [9]]).astype("int64")
        return {"input_ids": integers(2, 12, dtype="int64", low=3, high=99, seed=seed), "attention_mask": mask}
    return {"x": sample(*(2, 8, 40) if name == "Speech" else (2, 3, 32, 32), seed=seed)}


@functools.cache
def from_torch(name):
    """The bytes of the ONNX file."""
    import torch

    torch.manual_seed(0)
    inputs = inputs_for(name)
    net, example = _torch_network(name), tuple(map(torch.from_numpy, inputs.values()))
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Biases start as zeros, and scales as ones.
        for vector in (weight for weight in net.parameters() if weight.ndim == 1):
            vector += torch.randn_like(vector) * 0.1
        # Batch norms are fitted to the example, or else the outputs of a deep network hardly depend on it.
        for module in net.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
        net.train()(*example)
        torch.onnx.export(net.eval(), example, file := io.BytesIO(), input_names=list(inputs), dynamo=False)
    return file.getvalue()


def _torch_network(name):
    import torch
    import transformers
    from torch import nn

    class Wrapped(nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, *inputs):
            keys = ["input_ids", "attention_mask"] if name in _TEXT_MODELS else ["pixel_values"]
            return self.model(**dict(zip(keys, inputs, strict=True))).last_hidden_state

    class UNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.down = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.LeakyReLU(), nn.MaxPool2d(2))
            self.middle = nn.Sequential(
                nn.AvgPool2d(3, 2, ceil_mode=True),
                nn.Conv2d(16, 16, 3, padding=2, dilation=2),
                nn.Upsample(scale_factor=2),
            )
            self.up = nn.Sequential(nn.Conv2d(32, 20, 1), nn.Hardswish(), nn.ConvTranspose2d(20, 5, 2, 2), nn.Sigmoid())

        def forward(self, x):
            x = self.down(x)
            return self.up(torch.cat([x, self.middle(x)], 1))

    class Speech(nn.Module):
        def __init__(self):
            super().__init__()
            self.front, self.head = nn.Conv1d(8, 32, 5, 2), nn.Linear(64, 11)
            self.lstm = nn.LSTM(32, 32, batch_first=True, bidirectional=True)

        def forward(self, x):
            return (self.head(self.lstm(self.front(x).relu().transpose(1, 2))[0]) * 8).softmax(-1)

    if name in ("UNet", "Speech"):
        return UNet() if name == "UNet" else Speech()
    config = getattr(transformers, f"{name}Config")(**(_TEXT_MODELS | _IMAGE_MODELS)[name], attn_implementation="eager")
    return Wrapped(getattr(transformers, f"{name}Model")(config))


# Each is the shape of an input, and a function from Keras's layers to those of the network.
KERAS_NETWORKS = {
    "dense": ((9,), lambda k: [k.Dense(16, "selu"), k.LayerNormalization(), k.Dense(4, "softmax")]),
    "convolutions": (
        (17, 15, 3),
        lambda k: [k.Conv2D(8, 3, 2, "same"), k.BatchNormalization(), k.ReLU(6), k.Flatten()],
    ),
    "separable": ((12, 11, 4), lambda k: [k.SeparableConv2D(6, 3, activation="swish"), k.DepthwiseConv2D(2, 2)]),
    "pooling": ((13, 12, 3), lambda k: [k.MaxPool2D(3, 2, "same"), k.AvgPool2D(2, 1, "same"), k.GlobalMaxPool2D()]),
    "decoder": ((5, 4, 6), lambda k: [k.Conv2DTranspose(4, 3, 2, "same"), k.UpSampling2D(2, interpolation="bilinear")]),
    "causal": ((20, 4), lambda k: [k.Conv1D(8, 3, padding="causal", dilation_rate=2), k.PReLU("ones"), k.Cropping1D()]),
    "volumes": ((6, 5, 7, 2), lambda k: [k.ZeroPadding3D(), k.Conv3D(4, 3, activation="elu"), k.MaxPool3D()]),
    "lstm": ((7, 5), lambda k: [k.Bidirectional(k.LSTM(6, return_sequences=True)), k.LSTM(3)]),
    "gru": ((7, 5), lambda k: [k.GRU(6, return_sequences=True), k.SimpleRNN(3)]),
    "normalised": ((6, 6, 8), lambda k: [k.GroupNormalization(2), k.Permute([2, 1, 3]), k.Resizing(9, 4)]),
}


def from_keras(name):
    """The model that tf2onnx writes, and an input."""
    import tensorflow as tf
    import tf2onnx
    import tf_keras

    shape, layers = KERAS_NETWORKS[name]
    tf_keras.utils.set_random_seed(0)
    net = tf_keras.Sequential([tf_keras.Input(shape), *layers(tf_keras.layers)])
    signature = [tf.TensorSpec((None, *shape), name="x")]
    model, _ = tf2onnx.convert.from_function(tf.function(net, autograph=False), signature)
    return onnx.ModelProto.FromString(model.SerializeToString()), {"x": sample(2, *shape)}
