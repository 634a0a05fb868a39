"""A model's own tensors. Memory that has several names and is changed in place becomes one piece of state."""

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass

from importers.common.builder import Builder
from importers.pytorch.memory.placement import Placement, SharedMemory, overlapping_groups
from importers.pytorch.values import Storage, Tensor, View
from span.ir.dtypes import Array
from span.ir.expr import Expr


@dataclass
class _Weight:
    names: dict[str, None]
    data: Array
    tensor: Tensor
    # What its storage held when the call began.
    entry: Expr


class Weights:
    """`shared` is what earlier tries at this import found, and `find_shared` adds to it."""

    def __init__(self, builder: Builder, shared: dict[Placement, SharedMemory]) -> None:
        self._builder = builder
        self._shared = shared
        self._weights: dict[Placement, _Weight] = {}
        self._memories: dict[str, Storage] = {}

    def get(self, name: str, placement: Placement | None, read: Callable[[], Array]) -> Tensor:
        """Tensors with one `placement` are one weight, under the first name."""
        if placement is None:
            return Tensor(Storage(self._builder.weight(name, read()), 0), None, True)
        if placement not in self._weights:
            data = read()
            if placement in self._shared:
                tensor = self._in_shared_memory(name, placement)
            else:
                tensor = Tensor(Storage(self._builder.weight(name, data), 0), None, placement.is_contiguous)
            tensor.storage.is_offset = placement.is_offset
            memory = self._shared.get(placement)
            entry = self._builder.state[memory.name][0] if memory else tensor.storage.value
            self._weights[placement] = _Weight({}, data, tensor, entry)
        self._weights[placement].names[name] = None
        return self._weights[placement].tensor

    def is_shared(self, tensor: Tensor) -> bool:
        return tensor.storage in self._memories.values()

    def find_shared(self, written_as_state: Collection[Tensor]) -> bool:
        """Whether more memory turned out to be shared. A weight that stands for a state is written if that is."""
        written = {
            placement
            for placement, weight in self._weights.items()
            if weight.tensor.storage.value is not weight.entry or weight.tensor in written_as_state
        }
        groups = [set(group) for group in overlapping_groups(self._weights)] if written else []
        new = [
            group for group in groups if group & written and not group <= self._shared.keys() and self._aliased(group)
        ]
        for group in new:
            members = {at: (next(iter(held.names)), held.data) for at, held in self._weights.items() if at in group}
            self._shared.update(dict.fromkeys(members, SharedMemory.under(members)))
        return bool(new)

    def finish(self, read: Callable[[Tensor], Expr]) -> None:
        for name, storage in self._memories.items():
            self._builder.effects.state[name] = self._builder.tag(read(Tensor(storage)), name, "State")

    def _aliased(self, group: set[Placement]) -> bool:
        """Whether some element can be reached in two ways."""
        return len(group) > 1 or any(len(self._weights[at].names) > 1 or at.repeats for at in group)

    def _in_shared_memory(self, name: str, placement: Placement) -> Tensor:
        memory = self._shared[placement]
        if memory.name not in self._memories:
            self._builder.declare_state(memory.name, memory.initial)
            self._memories[memory.name] = Storage(self._builder.state[memory.name][0], 0)
        storage, entry = self._memories[memory.name], self._builder.state[memory.name][0]
        if placement == memory.owner:
            return Tensor(storage, None, True)
        storage.has_views = True
        replay = functools.partial(memory.view, placement)
        view = View(None, replay, entry, entry, self._builder.tag(replay(entry), name, "State"), placement.repeats)
        return Tensor(storage, view, placement.is_contiguous)
