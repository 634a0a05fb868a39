"""Modules and other objects of a TorchScript program, and the values that they hold."""

import enum
import functools
from dataclasses import dataclass, field
from typing import Any

import torch

from importers.pytorch.dtypes import code_of_dtype, dtype_named, placement_of, to_array
from importers.pytorch.evaluation.attributes import Attributes
from importers.pytorch.packed import is_packed_linear, unpacked
from importers.pytorch.values import UNINITIALIZED, Dict, List, Number, Slot, Tensor
from span.ir.expr import next_serial


@dataclass(eq=False)
class Object:
    """One that the model holds has a `source` and a `path` from the root. One that it makes has only `slots`."""

    source: Any = None
    path: str = ""
    slots: dict[str, Slot] = field(default_factory=dict)
    serial: int = field(default_factory=next_serial)

    @property
    def is_module(self) -> bool:
        return isinstance(self.source, torch._C.ScriptModule)

    def child_path(self, name: str) -> str:
        return f"{self.path}.{name}" if self.path else name

    def read_source(self, name: str) -> Any:
        return (
            self.source.getattr(name) if isinstance(self.source, torch._C.ScriptObject) else getattr(self.source, name)
        )


class Loader:
    """Brings torch's values into the program when it first asks for them."""

    def __init__(self, attributes: Attributes, *, copy_weights: bool) -> None:
        self._attributes = attributes
        self._copy = copy_weights
        # A module held under two names is one object, with one set of attributes.
        self._first_paths: dict[Any, str] = {}

    def slot(self, owner: Object, name: str) -> Slot:
        if owner.source is None:
            return owner.slots.setdefault(name, Slot(UNINITIALIZED, owner.serial))
        if name not in owner.slots:
            home = self._first_paths.setdefault(_Identity(owner.source), owner.path)
            path = f"{home}.{name}".lstrip(".")
            held = owner.read_source(name)
            if isinstance(held, torch._C.ScriptModule):
                owner.slots[name] = Slot(Object(held, owner.child_path(name)), 0)
            else:
                if isinstance(held, list) and owner.is_module:
                    # A recurrent layer reaches its parameters through a list. They keep their own names.
                    for own, parameter in torch._C.ParameterDict(owner.source).items():
                        self.value(parameter, f"{home}.{own}".lstrip("."))
                owner.slots[name] = self._attributes.slot(path, lambda: self.value(held, path))
        return owner.slots[name]

    def value(self, held: Any, name: str) -> Any:
        if isinstance(held, torch.Tensor):
            return self._attributes.weights.get(name, placement_of(held), lambda: to_array(held, copy=self._copy))
        if isinstance(held, list | tuple):
            items = tuple(self.value(item, f"{name}.{index}") for index, item in enumerate(held))
            return List(items, 0) if isinstance(held, list) else items
        if isinstance(held, dict):
            return Dict({key: self.value(item, f"{name}.{key}") for key, item in held.items()}, 0)
        if is_packed_linear(held):
            return self._unpacked(held, name)
        if isinstance(held, torch.device):
            return "cpu"
        if isinstance(held, torch.dtype):
            return code_of_dtype(dtype_named(held))
        return held if isinstance(held, Number | str | enum.Enum | None) else Object(held, name)

    def _unpacked(self, packed: Any, name: str) -> tuple[Tensor, ...]:
        return tuple(
            self._attributes.weights.get(f"{name}.{key}", None, functools.partial(to_array, part, copy=True))
            for key, part in unpacked(packed).items()
        )


class _Identity:
    """torch wraps an object anew at each look-up, and its `==` may be the model's own."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._key = hash(source) if isinstance(source, torch._C.ScriptObject) else id(source)

    def __hash__(self) -> int:
        return self._key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self._key == other._key
