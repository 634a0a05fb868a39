"""The tensors inside a call's arguments and results: in containers, in objects such as caches, and in subclasses."""

import copy
import enum
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import torch

from importers.pytorch.dtypes import to_array, to_tensor
from span.ir.dtypes import Array

Path: TypeAlias = tuple[str | int, ...]

# These are shared between calls, and are no part of an argument's value.
_SHARED = (torch.nn.Module, type, enum.Enum, types.ModuleType, types.FunctionType, types.MethodType, np.ndarray)


def is_subclass(value: Any) -> bool:
    """Whether it is a tensor that only wraps others, as a weight that torchao quantised does."""
    return isinstance(value, torch.Tensor) and hasattr(value, "__tensor_flatten__")


def _children(value: Any) -> dict[Any, Any]:
    if is_subclass(value):
        return {name: getattr(value, name) for name in value.__tensor_flatten__()[0]}
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if isinstance(value, (torch.Tensor, *_SHARED)):
        return {}
    slots = (name for class_ in type(value).__mro__ for name in vars(class_).get("__slots__", ()))
    return {
        name: getattr(value, name) for name in slots if not name.startswith("__") and hasattr(value, name)
    } | getattr(value, "__dict__", {})


def leaves(
    value: Any, path: Path = (), *, numbers: bool = False, within: tuple[int, ...] = ()
) -> Iterator[tuple[Path, Any]]:
    """Each plain tensor with the keys that lead to it. With `numbers`, also those that only containers hold."""
    if (isinstance(value, torch.Tensor) and not is_subclass(value)) or (numbers and isinstance(value, int | float)):
        yield path, value
    elif id(value) not in within:
        numbers = numbers and isinstance(value, dict | list | tuple)
        for key, child in _children(value).items():
            yield from leaves(child, (*path, key), numbers=numbers, within=(*within, id(value)))


def with_tensors(examples: Any) -> Any:
    """Example inputs, in which a NumPy array stands for a tensor."""
    examples = dict(examples) if isinstance(examples, Mapping) else examples
    if any(isinstance(leaf, np.ndarray) for leaf in torch.utils._pytree.tree_leaves(examples)):
        return torch.utils._pytree.tree_map_only(np.ndarray, to_tensor, examples)
    return examples


def arrays_in(examples: Any) -> list[Array]:
    return [to_array(tensor, copy=False) for _, tensor in leaves(with_tensors(examples))]


def rebuilt(value: Any, replace: Callable[[Path, Any], Any], path: Path, copies: dict[int, Any]) -> Any:
    """A copy of `value` that a call may change freely, with `replace(path, tensor)` for each plain tensor."""
    if isinstance(value, torch.Tensor) and not is_subclass(value):
        return replace(path, value)
    if id(value) in copies:
        return copies[id(value)]
    children = _children(value)
    if not children and not isinstance(value, dict | list):
        return value
    is_mutable = not isinstance(value, tuple | torch.Tensor)
    if is_mutable:
        copies[id(value)] = copy.copy(value)
    new = {key: rebuilt(child, replace, (*path, key), copies) for key, child in children.items()}
    return _filled(copies[id(value)], new) if is_mutable else _remade(value, new)


def _filled(container: Any, children: dict[Any, Any]) -> Any:
    for key, child in children.items():
        if isinstance(container, dict | list):
            container[key] = child
        else:
            object.__setattr__(container, key, child)
    return container


def _remade(value: Any, children: dict[Any, Any]) -> Any:
    if is_subclass(value):
        return value.__tensor_unflatten__(children, value.__tensor_flatten__()[1], value.shape, value.stride())
    return type(value)(**children) if hasattr(value, "_fields") else type(value)(children.values())
