"""Edits to a PyTorch model, as its author would make them. Each returns the path of the module that it changed."""

import copy

import torch
from torch import nn

_ACTIVATIONS = (nn.ReLU, nn.GELU, nn.SiLU, nn.Tanh, nn.LeakyReLU, nn.Hardswish)


def _pick(model, random, where):
    found = [(path, module) for path, module in model.named_modules() if path and where(module)]
    return found[random.integers(len(found))] if found else (None, None)


def _is_activation(module):
    return isinstance(module, _ACTIVATIONS) or type(module).__name__.endswith("Activation")


def _is_norm(module):
    return type(module).__name__.removesuffix("2d").endswith("Norm")


def swap_activation(model, random):
    path, old = _pick(model, random, _is_activation)
    if path:
        others = [kind for kind in _ACTIVATIONS if kind.__name__ not in type(old).__name__]
        model.set_submodule(path, others[random.integers(len(others))]())
    return path


def remove_layer(model, random):
    path, _ = _pick(model, random, lambda module: _is_activation(module) or _is_norm(module))
    if path:
        model.set_submodule(path, nn.Identity())
    return path


def add_layer(model, random):
    """A new dense layer or convolution, with an activation, after one that is there."""
    path, old = _pick(model, random, lambda module: isinstance(module, nn.Linear | nn.Conv2d))
    width = old.weight.shape[0]
    new = nn.Linear(width, width) if isinstance(old, nn.Linear) else nn.Conv2d(width, width, 3, padding=1)
    both = nn.Sequential(old, nn.Tanh(), new)
    # Some models read the type of a layer's weight.
    object.__setattr__(both, "weight", old.weight)
    model.set_submodule(path, both)
    return path


def change_epsilon(model, random):
    path, norm = _pick(model, random, _is_norm)
    if not path:
        return None
    name = "eps" if hasattr(norm, "eps") else "variance_epsilon"
    setattr(norm, name, getattr(norm, name) * 10)
    return path


def toggle_bias(model, random):
    path, layer = _pick(model, random, lambda module: isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d))
    layer.bias = nn.Parameter(torch.randn(layer.weight.shape[0]) / 5) if layer.bias is None else None
    return path


def change_window(model, random):
    path, conv = _pick(model, random, lambda one: isinstance(one, nn.Conv1d | nn.Conv2d) and one.kernel_size[0] % 2)
    if path:
        conv.weight = nn.Parameter(torch.randn(*conv.weight.shape[:2], *(size + 2 for size in conv.kernel_size)) / 10)
        conv.padding = tuple(pad + 1 for pad in conv.padding)
    return path


def change_stride(model, random):
    """Every later shape changes with it. Most places cannot take that, and are drawn again."""
    path, conv = _pick(model, random, lambda one: isinstance(one, nn.Conv2d) and one.stride[0] > 1)
    if path:
        conv.stride = tuple(stride // 2 for stride in conv.stride)
    return path


def add_block(model, random):
    """One more of a list of like blocks. Among blocks that are all alike, any may be called the new one."""
    path, blocks = _pick(model, random, lambda one: isinstance(one, nn.ModuleList | nn.Sequential) and _repeats(one))
    if path:
        blocks.append(block := copy.deepcopy(blocks[-1]))
        retrain(block, random, None)
    return path


def _repeats(blocks):
    return len(blocks) > 1 and type(blocks[-1]) is type(blocks[-2]) and any(blocks[-1].children())


def retrain(model, random, noise):
    """Moves every weight by `noise` times its spread. With None, the new weights owe nothing to the old ones."""
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            fresh = tensor.flatten()[random.permutation(tensor.numel())].reshape(tensor.shape)
            moved = fresh if noise is None else tensor + noise * (fresh - tensor.mean())
            tensor.copy_(moved.abs() if "var" in name else moved)


EDITS = [swap_activation, remove_layer, add_layer, change_epsilon, toggle_bias, change_window, change_stride, add_block]
