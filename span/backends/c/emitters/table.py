"""The table of ops that C is written for."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Mapping
from typing import TypeAlias, TypeVar

from span.backends.c.tiling.accumulations import Accumulation
from span.backends.c.views import Value

# `emitter(lowering, call, *operands, **attributes)`, where the operands are expressions.
Emitter: TypeAlias = Callable[..., "Value | Accumulation"]
_E = TypeVar("_E", bound=Emitter)
_emitters: dict[str, Emitter] = {}


def emits(*names: str) -> Callable[[_E], _E]:
    def register(emitter: _E) -> _E:
        _emitters.update(dict.fromkeys(names, emitter))
        return emitter

    return register


@functools.cache
def all_emitters() -> Mapping[str, Emitter]:
    for module in pkgutil.iter_modules(importlib.import_module(__package__).__path__):
        importlib.import_module(f"{__package__}.{module.name}")
    return _emitters
