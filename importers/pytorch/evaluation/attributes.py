"""A model's weights and other attributes. Those that it writes become state."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from importers.common.builder import Builder, Restart
from importers.common.nodes import Unsupported
from importers.common.static import try_static
from importers.pytorch.evaluation.merging import PLACEHOLDER_FLAG, Merged, snapshot, with_identities
from importers.pytorch.evaluation.weights import Weights
from importers.pytorch.memory.placement import Placement, SharedMemory
from importers.pytorch.values import Dict, Heap, List, Slot, Storage, Tensor, tensors_in
from span.ir.types import OptionalType, TensorType


@dataclass
class KnownState:
    """What earlier tries at an import found out about the model's state."""

    # By attribute, snapshots of the values that it was seen to take.
    later_values: dict[str, list[Any]] = field(default_factory=dict)
    shared: dict[Placement, SharedMemory] = field(default_factory=dict)
    tracks_placeholders: bool = False


@dataclass
class _Attribute:
    slot: Slot
    loaded: list[Tensor]
    initial: Any
    merged: Merged | None = None
    # The memory of its tensors when the call began, with what that held.
    entry: dict[Storage, object] = field(default_factory=dict)

    @property
    def is_written_in_place(self) -> bool:
        return any(storage.value is not before for storage, before in self.entry.items())


class Attributes:
    """That an attribute is state shows only once it is written, so the import then starts again."""

    def __init__(self, builder: Builder, heap: Heap, known: KnownState) -> None:
        self._builder = builder
        self._heap = heap
        self._later_values = known.later_values
        self._attributes: dict[str, _Attribute] = {}
        self.weights = Weights(builder, known.shared)

    def slot(self, name: str, load: Callable[[], Any]) -> Slot:
        if name not in self._attributes:
            value = load()
            attribute = _Attribute(Slot(value, 0), list(tensors_in(value)), snapshot(self._heap, value))
            if name in self._later_values:
                self._declare(name, attribute)
            attribute.entry = {tensor.storage: tensor.storage.value for tensor in tensors_in(attribute.slot.value)}
            self._attributes[name] = attribute
        return self._attributes[name].slot

    def finish(self) -> None:
        """Write the next state, or restart if more of it came to light."""
        in_place = [held for held in self._attributes.values() if held.merged and held.is_written_in_place]
        if self.weights.find_shared({tensor for attribute in in_place for tensor in attribute.loaded}):
            self._later_values.clear()
            raise Restart
        self.weights.finish(self._heap.read)
        if [name for name, attribute in self._attributes.items() if not self._hand_on(name, attribute)]:
            raise Restart
        self._check_unshared()

    def _hand_on(self, name: str, attribute: _Attribute) -> bool:
        """Write the attribute's next state, if it has any. False if the state that was declared cannot hold it."""
        if self._is_in_shared_memory(attribute):
            self._check_kept(name, attribute)
            return True
        final = snapshot(self._heap, attribute.slot.value)
        if attribute.merged is None and final == attribute.initial:
            return True
        later = self._later_values.setdefault(name, [])
        merged = Merged().add([attribute.initial, *later, final], by_identity=False)
        if attribute.merged is None or merged.layout != attribute.merged.layout:
            later.append(final)
            return False
        for state, value in zip(_state_names(name, merged), merged.columns[-1], strict=True):
            self._builder.effects.state[state] = self._builder.tag(value, state, "State")
        return True

    def _is_in_shared_memory(self, attribute: _Attribute) -> bool:
        return any(map(self.weights.is_shared, attribute.loaded))

    def _check_kept(self, name: str, attribute: _Attribute) -> None:
        """The shared memory is the state, so the attribute must stay the same view of it."""
        final, is_shared = snapshot(self._heap, attribute.slot.value), self.weights.is_shared
        if with_identities(final, is_shared) != with_identities(attribute.initial, is_shared):
            raise Unsupported(f"{name} shares memory that is changed in place, and is also given other values")

    def _check_unshared(self) -> None:
        """Each piece of state is a value of its own, so a write to one would not reach another on the next call."""
        holders: dict[Storage, list[str]] = defaultdict(list)
        for name, attribute in self._attributes.items():
            for tensor in tensors_in(attribute.slot.value):
                repeats = any(view.repeats for view in tensor.views())
                holders[tensor.storage] += [name] * (1 + repeats)
        for storage, own in holders.items():
            names = [*own, *(name for peer in storage.all_peers() for name in holders.get(peer, ()))]
            sharing = [self._attributes[name] for name in names]
            is_followed = len(names) == 1 or all(map(self._is_in_shared_memory, sharing))
            if not is_followed and any(attribute.is_written_in_place for attribute in sharing):
                listed = " and ".join(dict.fromkeys(names))
                raise Unsupported(f"{listed} share memory between calls, and it is changed in place")

    def _declare(self, name: str, attribute: _Attribute) -> None:
        merged = attribute.merged = Merged().add([attribute.initial, *self._later_values[name]], by_identity=False)
        names = _state_names(name, merged)
        for state, initial in zip(names, merged.columns[0], strict=True):
            if not isinstance(initial.type, TensorType | OptionalType):
                raise Unsupported(f"the model changes the length of its list {name}, which cannot be state")
            self._builder.declare_state(state, try_static(initial), initial.type)
        (attribute.slot.value,) = merged.rebuild([self._builder.read_state(state) for state in names])
        _backdate(attribute.slot.value)


def _state_names(name: str, merged: Merged) -> list[str]:
    """A placeholder's flag is named after the tensor before it."""
    count = len(merged.layout) - merged.layout.count(PLACEHOLDER_FLAG)
    own = iter([name] if count == 1 else [f"{name}.{index}" for index in range(count)])
    names: list[str] = []
    for column in merged.layout:
        names.append(f"{names[-1]}.is_placeholder" if column == PLACEHOLDER_FLAG else next(own))
    return names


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
