"""Bugs of torch.onnx and litert-torch. Each function gives a layer, and what the converter made of it."""

import functools

from benchmarks.converter_bugs.bug import CHANNELS, SIDE, Bug, convolutions, normal, samples, save_onnx


def _network(layer):
    import torch
    from torch import nn

    class Function(nn.Module):
        def forward(self, x):
            return layer(x)

    convs = [nn.Conv2d(weight.shape[1], CHANNELS, 3, padding=1) for weight, _ in convolutions()]
    for conv, (weight, bias) in zip(convs, convolutions(), strict=True):
        conv.load_state_dict({"weight": torch.from_numpy(weight), "bias": torch.from_numpy(bias)})
    middle = layer if isinstance(layer, nn.Module) else Function()
    layers = [convs[0], nn.Tanh(), convs[1], middle, convs[2], nn.ReLU(), convs[3], nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers).eval().requires_grad_(False)


def _save_source(layers, folder):
    """Gives the network that the converter took the source for, and an input."""
    import torch

    torch.manual_seed(0)
    meant, written = layers(torch)
    example = tuple(map(torch.from_numpy, samples("example", 1)[0]))
    torch.export.save(torch.export.export(_network(meant), example), folder / "source.pt2")
    return _network(written), example


def _to_onnx(layers, dynamo, edit, folder):
    import onnx
    import torch

    path = folder / "converted.onnx"
    torch.onnx.export(*_save_source(layers, folder), path, dynamo=dynamo, external_data=False, verbose=False)
    save_onnx(onnx.load(path), folder, *edit)


def _to_tflite(layers, folder):
    import litert_torch

    litert_torch.convert(*_save_source(layers, folder)).export(str(folder / "converted.tflite"))


def _exported(layers, *edit, dynamo=False):
    return functools.partial(_to_onnx, layers, dynamo, edit)


def _ceiling_pool(torch):
    return [torch.nn.AvgPool2d(3, 2, ceil_mode=True)] * 2


def _padded_pool(torch):
    return [torch.nn.AvgPool2d(3, 1, padding=1)] * 2


def _floor_division(torch):
    return lambda x: torch.floor_divide(x, 0.5), lambda x: (x / 0.5).long().float()


def _masked_attention(torch):
    mask = torch.ones(SIDE, SIDE, dtype=torch.bool).tril()
    mask[0] = False

    def written(x):
        return (x @ x.transpose(2, 3) * SIDE**-0.5 + torch.where(mask, 0.0, -torch.inf)).softmax(-1) @ x

    return lambda x: torch.nn.functional.scaled_dot_product_attention(x, x, x, mask), written


def _gru(torch):
    class Rows(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gru = torch.nn.GRU(SIDE, SIDE, batch_first=True)

        def forward(self, x):
            return self.gru(x[0])[0][None]

    return [Rows()] * 2


def _long_roll(torch):
    shift = 2 * SIDE + 5
    return lambda x: x.roll(shift, 3), lambda x: torch.cat([x[..., SIDE - shift :], x[..., : SIDE - shift]], 3)


def _transposed_convolution_and_norm(torch):
    conv = torch.nn.ConvTranspose2d(CHANNELS, CHANNELS, 2, stride=2, bias=False)
    norms = [torch.nn.BatchNorm2d(CHANNELS) for _ in range(2)]
    for norm, sign in zip(norms, (1, -1), strict=True):
        norm.running_mean = sign * torch.from_numpy(normal(3, CHANNELS, deviation=0.2))
    return [torch.nn.Sequential(conv, norm) for norm in norms]


BUGS = [
    Bug(
        "pytorch/pytorch#99424",
        "torch.onnx",
        "An average pool loses ceil_mode",
        _exported(_ceiling_pool, "AveragePool", {"ceil_mode": 0}),
        "AveragePool",
    ),
    Bug(
        "pytorch/pytorch#13934",
        "torch.onnx",
        "An average pool loses count_include_pad",
        _exported(_padded_pool, "AveragePool", {"count_include_pad": 0}),
        "AveragePool",
    ),
    Bug("pytorch/pytorch#78442", "torch.onnx", "floor_divide truncates", _exported(_floor_division), "Div Cast"),
    Bug(
        "microsoft/onnxscript#2479",
        "torch.onnx",
        "A fully masked row of attention gives NaN, not zeros",
        _exported(_masked_attention, dynamo=True),
        "Softmax MatMul",
    ),
    Bug(
        "microsoft/onnxscript#2852",
        "torch.onnx",
        "A GRU loses linear_before_reset",
        _exported(_gru, "GRU", {"linear_before_reset": 0}, dynamo=True),
        "GRU",
    ),
    Bug(
        "microsoft/onnxscript#3024",
        "torch.onnx",
        "A roll by more than twice the length does nothing",
        _exported(_long_roll),
        "Slice Concat",
    ),
    Bug(
        "google-ai-edge/litert-torch#28",
        "litert-torch",
        "The shift of a batch norm after a transposed convolution changes sign",
        functools.partial(_to_tflite, _transposed_convolution_and_norm),
        "TRANSPOSE_CONV ADD SUB",
    ),
]
