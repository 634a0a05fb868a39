"""Ten small networks of different kinds, which `conversions` hands to third-party converters and quantisers."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

VOCABULARY = 50


def conv_block(inputs, outputs, kernel=3, stride=1, groups=1, activation=nn.ReLU):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation())


class InvertedResidual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        wide = 2 * channels
        self.expand = conv_block(channels, wide, 1, activation=nn.ReLU6)
        self.depthwise = conv_block(wide, wide, groups=wide, activation=nn.Hardswish)
        self.excite = nn.Sequential(nn.Conv2d(wide, 4, 1), nn.ReLU(), nn.Conv2d(4, wide, 1), nn.Hardsigmoid())
        self.project = conv_block(wide, channels, 1, activation=nn.Identity)

    def forward(self, x):
        y = self.depthwise(self.expand(x))
        y = y * self.excite(y.mean((2, 3), keepdim=True))
        return x + self.project(y)


class MobileNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = conv_block(3, 8, stride=2, activation=nn.Hardswish)
        self.blocks = nn.Sequential(InvertedResidual(8), InvertedResidual(8))
        self.classifier = nn.Linear(32, 10)

    def forward(self, image):
        features = self.blocks(self.stem(image))
        pooled = F.avg_pool2d(features, 4)
        return self.classifier(pooled.flatten(1))


class Residual(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.first = conv_block(inputs, outputs, stride=stride)
        self.second = conv_block(outputs, outputs, activation=nn.Identity)
        self.shortcut = conv_block(inputs, outputs, 1, stride, activation=nn.Identity) if stride > 1 else nn.Identity()

    def forward(self, x):
        y = self.second(self.first(x))
        return F.relu(y + self.shortcut(x))


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(conv_block(3, 8, 5, 2), nn.MaxPool2d(3, 2, 1))
        self.blocks = nn.Sequential(Residual(8, 8, 1), Residual(8, 16, 2))
        self.classifier = nn.Linear(16, 10)

    def forward(self, image):
        features = self.blocks(self.stem(image))
        pooled = F.adaptive_avg_pool2d(features, 1).flatten(1)
        return self.classifier(pooled)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.top = conv_block(3, 4, activation=nn.LeakyReLU)
        self.middle = conv_block(4, 8, stride=2)
        self.bottom = nn.Conv2d(8, 8, 3, padding=2, dilation=2)
        self.up = nn.ConvTranspose2d(16, 4, 2, 2)
        self.mask = nn.Conv2d(8, 2, 1)

    def forward(self, image):
        top = self.top(image)
        middle = self.middle(top)
        bottom = self.bottom(F.max_pool2d(middle, 2))
        bottom = F.interpolate(bottom, scale_factor=2.0, mode="bilinear")
        up = self.up(torch.cat([middle, bottom], 1))
        return torch.sigmoid(self.mask(torch.cat([top, up], 1)))


class Upscaler(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.ReflectionPad2d(1), nn.Conv2d(3, 8, 3), nn.InstanceNorm2d(8), nn.PReLU(8))
        self.mixing = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=2), nn.GroupNorm(2, 8), nn.SiLU())
        self.subpixels = nn.Sequential(nn.Conv2d(8, 12, 1), nn.PixelShuffle(2))

    def forward(self, image):
        detail = self.subpixels(self.mixing(self.features(image)))
        return torch.tanh(detail) + F.interpolate(image, scale_factor=2.0)


class Detector(nn.Module):
    """A feature pyramid of two levels, whose head decodes boxes as YOLO's does."""

    def __init__(self):
        super().__init__()
        self.fine = conv_block(3, 8, stride=4, activation=nn.SiLU)
        self.coarse = conv_block(8, 8, stride=2, activation=nn.SiLU)
        self.merge = conv_block(16, 8, 1, activation=nn.SiLU)
        self.heads = nn.ModuleList(nn.Conv2d(8, 7, 1) for _ in range(2))
        cells = [torch.cartesian_prod(torch.arange(size), torch.arange(size)) / size for size in (4, 2)]
        self.register_buffer("cells", torch.cat(cells))

    def forward(self, image):
        fine = self.fine(image)
        coarse = self.coarse(fine)
        fine = self.merge(torch.cat([fine, F.interpolate(coarse, scale_factor=2.0)], 1))
        levels = [head(level).flatten(2) for head, level in zip(self.heads, (fine, coarse), strict=True)]
        centres, extents, classes = torch.cat(levels, 2).transpose(1, 2).split([2, 2, 3], -1)
        centres = torch.sigmoid(centres) + self.cells
        extents = torch.exp(extents.clamp(-2, 1))
        return torch.cat([centres - extents / 2, centres + extents / 2], -1), classes.softmax(-1)


class VisionTransformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 32, 8, 8)
        self.token = nn.Parameter(torch.randn(1, 1, 32))
        self.positions = nn.Parameter(torch.randn(1, 5, 32))
        self.before = nn.LayerNorm(32)
        self.attention = nn.MultiheadAttention(32, 4, batch_first=True)
        self.mlp = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 64), nn.GELU("tanh"), nn.Linear(64, 32))
        self.classifier = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 10))

    def forward(self, image):
        patches = self.patches(image).flatten(2).transpose(1, 2)
        x = torch.cat([self.token, patches], 1) + self.positions
        normed = self.before(x)
        x = x + self.attention(normed, normed, normed)[0]
        x = x + self.mlp(x)
        return self.classifier(x[:, 0])


def split_heads(x, heads):
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


class EncoderLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.output = (nn.Linear(32, 32) for _ in range(4))
        self.mlp = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))
        self.first_norm, self.second_norm = nn.LayerNorm(32), nn.LayerNorm(32)

    def forward(self, x, bias):
        query, key = split_heads(self.query(x), 4), split_heads(self.key(x), 4)
        weights = torch.softmax(query @ key.transpose(2, 3) / math.sqrt(8) + bias, -1)
        context = (weights @ split_heads(self.value(x), 4)).transpose(1, 2).flatten(2)
        x = self.first_norm(x + self.output(context))
        return self.second_norm(x + self.mlp(x))


class Bert(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(VOCABULARY, 32), nn.Embedding(6, 32)
        self.norm = nn.LayerNorm(32)
        self.layers = nn.ModuleList(EncoderLayer() for _ in range(2))
        self.pooler = nn.Linear(32, 32)

    def forward(self, tokens, mask):
        x = self.norm(self.words(tokens) + self.positions(torch.arange(tokens.shape[1])))
        bias = (1 - mask[:, None, None, :]) * -20
        for layer in self.layers:
            x = layer(x, bias)
        return x, torch.tanh(self.pooler(x[:, 0]))


class Llama(nn.Module):
    """One decoder layer, with rotary positions and keys that pairs of heads share."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, 32)
        self.norms = nn.ModuleList(nn.RMSNorm(32, 1e-5) for _ in range(3))
        self.query, self.output = nn.Linear(32, 32, bias=False), nn.Linear(32, 32, bias=False)
        self.key, self.value = nn.Linear(32, 16, bias=False), nn.Linear(32, 16, bias=False)
        self.gate, self.up = nn.Linear(32, 64, bias=False), nn.Linear(32, 64, bias=False)
        self.down, self.logits = nn.Linear(64, 32, bias=False), nn.Linear(32, VOCABULARY, bias=False)
        self.register_buffer("angles", torch.outer(torch.arange(6), 100 ** -torch.linspace(0, 1, 4)).repeat(1, 2))

    def rotate(self, x):
        first, second = x.chunk(2, -1)
        return x * self.angles.cos() + torch.cat([-second, first], -1) * self.angles.sin()

    def forward(self, tokens):
        x = self.words(tokens)
        normed = self.norms[0](x)
        query = self.rotate(split_heads(self.query(normed), 4))
        key = self.rotate(split_heads(self.key(normed), 2)).repeat_interleave(2, 1)
        value = split_heads(self.value(normed), 2).repeat_interleave(2, 1)
        context = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.output(context.transpose(1, 2).flatten(2))
        normed = self.norms[1](x)
        x = x + self.down(F.silu(self.gate(normed)) * self.up(normed))
        return self.logits(self.norms[2](x))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(5, 8, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(16, 8, batch_first=True)
        self.tags = nn.Linear(8, 4)

    def forward(self, frames):
        both_ways, _ = self.lstm(frames)
        states, _ = self.gru(both_ways)
        return F.log_softmax(self.tags(states), -1)


class WaveNet(nn.Module):
    """Gated causal convolutions over a waveform, between a strided encoder and a transposed decoder."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv1d(1, 8, 8, 4, 2), nn.BatchNorm1d(8), nn.ELU())
        self.filters = nn.ModuleList(nn.Conv1d(8, 16, 2, dilation=dilation) for dilation in (1, 2))
        self.decoder = nn.ConvTranspose1d(8, 1, 4, 4)

    def forward(self, audio):
        x = self.encoder(audio)
        for conv in self.filters:
            signal, gate = conv(F.pad(x, (conv.dilation[0], 0))).chunk(2, 1)
            x = x + torch.tanh(signal) * torch.sigmoid(gate)
        return self.decoder(x)


def noise(*shape):
    return lambda generator: generator.normal(size=shape).astype(np.float32)


def tokens(generator):
    return generator.integers(VOCABULARY, size=(1, 6), dtype=np.int32)


def padding_mask(generator):
    return (np.arange(6) < generator.integers(3, 7))[None].astype(np.float32)


class Network(NamedTuple):
    """`inputs` holds, for each argument of `forward`, a function that draws a value."""

    module: type[nn.Module]
    inputs: dict[str, Callable]

    def build(self):
        """The same weights each time. Normalisations get statistics and scales that are not the identity."""
        with torch.random.fork_rng(), torch.no_grad():
            torch.manual_seed(0)
            net = self.module().eval()
            for layer in net.modules():
                if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d):
                    nn.init.normal_(layer.weight, std=layer.weight[0].numel() ** -0.5)
                elif "Norm" in type(layer).__name__:
                    for tensor in (*layer.parameters(), *layer.buffers()):
                        tensor += (torch.rand(tensor.shape) * 0.6 - 0.3).to(tensor.dtype)
        return net

    def sample(self, seed=0):
        generator = np.random.default_rng(seed)
        return {name: draw(generator) for name, draw in self.inputs.items()}

    def arguments(self, seed=0):
        return tuple(map(torch.from_numpy, self.sample(seed).values()))


IMAGE = {"image": noise(1, 3, 16, 16)}
NETWORKS = {
    "mobilenet": Network(MobileNet, IMAGE),
    "resnet": Network(ResNet, IMAGE),
    "unet": Network(UNet, IMAGE),
    "upscaler": Network(Upscaler, {"image": noise(1, 3, 6, 10)}),
    "detector": Network(Detector, IMAGE),
    "vit": Network(VisionTransformer, IMAGE),
    "bert": Network(Bert, {"tokens": tokens, "mask": padding_mask}),
    "llama": Network(Llama, {"tokens": tokens}),
    "recurrent": Network(Recurrent, {"frames": noise(1, 3, 5)}),
    "wavenet": Network(WaveNet, {"audio": noise(1, 1, 96)}),
}
