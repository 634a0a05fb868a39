"""The table of targets."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

from span.boundary.recording import Session
from span.errors import UsageError
from span.ir.values import NativeType, Value
from span.module import Module
from span.support.plugins import load_plugins

ExecutorKind: TypeAlias = Literal["graph", "vm"]
# Takes a value for each parameter and returns the body's value. It must not change its arguments, and its
# results must share no memory with them, with constants or with the results of another call.
Program: TypeAlias = Callable[[Sequence[Value]], Value]
# For a module and a device, gives a session whose recordings hold each kernel's time.
Timer: TypeAlias = Callable[[Module, str], Session]


@dataclass(frozen=True)
class Target:
    """`compile(function, *, kind, device, **options)` turns a pure `Function` into a `Program`."""

    compile: Callable[..., Program]
    devices: Sequence[str] = ("cpu",)
    native_type: NativeType | None = None
    timer: Timer | None = None


_registered: dict[str, Target] = {}


def register_target(name: str, compile: Callable[..., Any], *, devices: Sequence[str] = ("cpu",)) -> None:
    """Add a target for `run` and `create_executor`.

    `compile(function, *, kind, device)` gets a `Function` and returns a callable, which takes the list
    of its arguments and returns its result: an array, or a tuple. State and input checks are done for it.
    """
    if name in target_names():
        raise UsageError(f"a target named {name!r} is already registered")
    _registered[name] = Target(compile, tuple(devices))


def target_names() -> list[str]:
    built_in = (path.parent.name for path in Path(__file__).parent.glob("*/target.py"))
    return sorted({*built_in, *_registered})


def get_target(name: str, device: str) -> Target:
    if name not in _registered and name not in target_names():
        load_plugins()
    if name not in _registered:
        if name not in target_names():
            raise UsageError(f"there is no target {name!r}; choose from {', '.join(target_names())}")
        _registered[name] = importlib.import_module(f"span.backends.{name}.target").TARGET
    target = _registered[name]
    if str(device).partition(":")[0] not in target.devices:
        raise UsageError(f"the {name} target runs on {' or '.join(target.devices)}, not on {device!r}")
    return target
