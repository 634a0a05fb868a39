"""A model's weights and other attributes. Those that it writes become state."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from importers.common.builder import Builder, Restart
from importers.common.nodes import Unsupported
from importers.common.static import try_static
from importers.pytorch.evaluation.merging import Merged, snapshot
from importers.pytorch.values import Dict, Heap, List, Slot, Storage, Tensor
from span.ir.dtypes import Array
from span.ir.expr import Expr
from span.ir.types import OptionalType, TensorType

# By attribute, snapshots of the values that earlier tries at this import saw it take.
LaterValues = dict[str, list[Any]]


@dataclass
class _Attribute:
    slot: Slot
    loaded: Any
    initial: Any
    # Of tied weights, only the first answers for writes to their elements.
    is_tie: bool
    merged: Merged | None = None
    # Its tensor when the call began, and that tensor's elements then.
    entry: tuple[Tensor, Expr] | None = None


class Attributes:
    """That an attribute is state shows only once it is written, so the import then starts again."""

    def __init__(self, builder: Builder, heap: Heap, later_values: LaterValues) -> None:
        self._builder = builder
        self._heap = heap
        self._later_values = later_values
        self._attributes: dict[str, _Attribute] = {}
        self._weights: dict[object, Tensor] = {}
        self._owned: set[Tensor] = set()

    def weight(self, name: str, key: object, read: Callable[[], Array]) -> Tensor:
        """A tensor of the model. Tensors with one `key` are one weight, under the first name."""
        if key not in self._weights:
            data = read()
            self._weights[key] = Tensor(Storage(self._builder.weight(name, data), 0), None, data.flags.c_contiguous)
        return self._weights[key]

    def slot(self, name: str, load: Callable[[], Any]) -> Slot:
        if name not in self._attributes:
            value = load()
            is_tie = isinstance(value, Tensor) and value in self._owned
            attribute = _Attribute(Slot(value, 0), value, snapshot(self._heap, value), is_tie)
            if name in self._later_values:
                self._declare(name, attribute)
            if isinstance(value, Tensor):
                self._owned.add(value)
            if isinstance(attribute.slot.value, Tensor) and not is_tie:
                attribute.entry = attribute.slot.value, self._heap.read(attribute.slot.value)
            self._attributes[name] = attribute
        return self._attributes[name].slot

    def finish(self) -> None:
        """Write the next state, or restart if more of it came to light."""
        learned = False
        for name, attribute in self._attributes.items():
            if attribute.is_tie and attribute.slot.value is attribute.loaded:
                continue
            final = snapshot(self._heap, attribute.slot.value)
            if attribute.merged is None and final == attribute.initial:
                continue
            later = self._later_values.setdefault(name, [])
            merged = Merged().add([attribute.initial, *later, final], by_identity=False)
            if attribute.merged is None or merged.layout != attribute.merged.layout:
                later.append(final)
                learned = True
                continue
            for state, value in zip(_state_names(name, merged), merged.columns[-1], strict=True):
                self._builder.effects.state[state] = self._builder.tag(value, state, "State")
        if learned:
            raise Restart
        self._check_unshared()

    def _check_unshared(self) -> None:
        """Each piece of state is a value of its own, so a write to one would not reach another on the next call."""
        holders: dict[Storage, list[str]] = defaultdict(list)
        for name, attribute in self._attributes.items():
            value = attribute.slot.value
            if isinstance(value, Tensor) and not (attribute.is_tie and value is attribute.loaded):
                holders[value.storage].append(name)
        for names in holders.values():
            entries = [self._attributes[name].entry for name in names if len(names) > 1]
            if any(tensor.storage.value is not before for tensor, before in filter(None, entries)):
                raise Unsupported(f"{' and '.join(names)} share memory between calls, and it is changed in place")

    def _declare(self, name: str, attribute: _Attribute) -> None:
        merged = attribute.merged = Merged().add([attribute.initial, *self._later_values[name]], by_identity=False)
        names = _state_names(name, merged)
        for state, initial in zip(names, merged.columns[0], strict=True):
            if not isinstance(initial.type, TensorType | OptionalType):
                raise Unsupported(f"the model changes the length of its list {name}, which cannot be state")
            self._builder.declare_state(state, try_static(initial), initial.type)
        (value,) = merged.rebuild([self._builder.read_state(state) for state in names])
        if isinstance(value, Tensor) and isinstance(attribute.loaded, Tensor) and not attribute.is_tie:
            # Any tied weight must see the state too.
            attribute.loaded.storage, value = value.storage, attribute.loaded
        attribute.slot.value = value
        _backdate(value)


def _state_names(name: str, merged: Merged) -> list[str]:
    count = len(merged.layout)
    return [name] if count == 1 else [f"{name}.{index}" for index in range(count)]


def _backdate(value: Any) -> None:
    """State that is first read inside a branch was there before it."""
    if isinstance(value, Tensor):
        value.storage.serial = 0
    elif isinstance(value, List | Dict):
        value.serial = 0
        _backdate(value.value)
    elif isinstance(value, tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            _backdate(item)
