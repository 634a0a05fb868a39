"""The ops by name. Expressions look ops up here, so they need not import what builds them."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING

from span.errors import UsageError
from span.support.plugins import load_plugins

if TYPE_CHECKING:
    from span.ir.op import Op

_registry: dict[str, Op[...]] = {}


def add_op(op: Op[...]) -> None:
    if op.name in _registry:
        raise UsageError(f"an op named {op.name!r} is already registered")
    _registry[op.name] = op


def get_op(name: str) -> Op[...]:
    if name not in _registry and name not in all_ops():
        load_plugins()
    if name not in _registry:
        raise UsageError(f"there is no op named {name!r}")
    return _registry[name]


def all_ops() -> Mapping[str, Op[...]]:
    load_builtin_ops()
    return MappingProxyType(_registry)


@functools.cache
def load_builtin_ops() -> None:
    """Rare families are not imported with `span`, so a look-up by name has to fetch them."""
    for module in pkgutil.walk_packages(importlib.import_module("span.ops").__path__, "span.ops."):
        importlib.import_module(module.name)
