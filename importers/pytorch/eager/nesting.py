"""The tensors inside a call's arguments and results: in containers, in objects such as caches, and in subclasses."""

import copy
import dataclasses
import enum
import sys
import types
from collections import UserDict, UserList, deque
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import torch

Path: TypeAlias = tuple[str | int, ...]

_PLAIN_HOLDERS = (types.SimpleNamespace, UserDict, UserList)


def is_subclass(value: Any) -> bool:
    """Whether it is a tensor that only wraps others, as a weight that torchao quantised does."""
    return isinstance(value, torch.Tensor) and hasattr(value, "__tensor_flatten__")


def is_plain_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not is_subclass(value)


def is_holder(value: Any) -> bool:
    """Whether it is an object whose attributes are its value. Python's own, such as loggers, and modules are shared."""
    package = type(value).__module__.partition(".")[0]
    is_pythons = package in sys.stdlib_module_names and not dataclasses.is_dataclass(value)
    return isinstance(value, _PLAIN_HOLDERS) or not (
        is_pythons or isinstance(value, torch.Tensor | torch.nn.Module | type | enum.Enum | types.ModuleType)
    )


def children(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple | deque):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if is_subclass(value):
        return {name: getattr(value, name) for name in value.__tensor_flatten__()[0]}
    if not is_holder(value):
        return {}
    slots = (name for class_ in type(value).__mro__ for name in vars(class_).get("__slots__", ()))
    return {
        name: getattr(value, name) for name in slots if not name.startswith("__") and hasattr(value, name)
    } | getattr(value, "__dict__", {})


def leaves(
    value: Any, path: Path = (), *, numbers: bool = False, within: tuple[int, ...] = ()
) -> Iterator[tuple[Path, Any]]:
    """Each plain tensor with the keys that lead to it. With `numbers`, also those that only containers hold."""
    if is_plain_tensor(value) or (numbers and isinstance(value, int | float)):
        yield path, value
    elif id(value) not in within:
        numbers = numbers and isinstance(value, dict | list | tuple)
        for key, child in children(value).items():
            yield from leaves(child, (*path, key), numbers=numbers, within=(*within, id(value)))


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def rebuilt(value: Any, replace: Callable[[Path, Any], Any], path: Path, copies: dict[int, Any]) -> Any:
    """A copy of `value` that a call may change freely, with `replace(path, tensor)` for each plain tensor."""
    if is_plain_tensor(value):
        return replace(path, value)
    if id(value) in copies:
        return copies[id(value)]
    old = children(value)
    if not old and not isinstance(value, dict | list | deque):
        return value
    is_mutable = not isinstance(value, tuple | torch.Tensor)
    if is_mutable:
        copies[id(value)] = copy.copy(value)
    new = {key: rebuilt(child, replace, (*path, key), copies) for key, child in old.items()}
    if is_mutable:
        return _filled(copies[id(value)], new)
    return value if all(new[key] is old[key] for key in old) else _remade(value, new)


def _filled(container: Any, contents: dict[Any, Any]) -> Any:
    for key, child in contents.items():
        if isinstance(container, dict | list | deque):
            container[key] = child
        else:
            object.__setattr__(container, key, child)
    return container


def _remade(value: Any, contents: dict[Any, Any]) -> Any:
    if is_subclass(value):
        return value.__tensor_unflatten__(contents, value.__tensor_flatten__()[1], value.shape, value.stride())
    return value._make(contents.values()) if hasattr(value, "_make") else type(value)(list(contents.values()))
