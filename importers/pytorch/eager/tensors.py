"""Which of the recorded program's values a live tensor is.

A tensor is known by its storage and its place in it, so that `.data`, a `Parameter` made from a result and a change of
shape in place need no rule of their own. Storages are held weakly, and a call takes no more memory than it does anyway.
"""

import functools
import gc
import itertools
import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from importers.common.nodes import Unsupported
from importers.pytorch.dtypes import placement_of, to_array
from importers.pytorch.eager.journal import Journal, has_storage, identity
from importers.pytorch.export.graph import Ref, Weight
from importers.pytorch.packed import is_packed_linear, unpacked
from span.ir.dtypes import Array


class _Earlier:
    """Tells the tensors that were there before the call from those made during it, by their storages.

    Besides the module's `own`, a global or a closure may hold some. Looking through all of Python's objects is slow, so
    it waits for the first of those. The collector is paused in a call, so what is new is in its youngest generation.
    """

    def __init__(self, own: Iterable[Any]) -> None:
        self._storages = WeakIdKeyDictionary()
        self._has_looked = False
        self._add([*own, *_tensors_among(gc.get_objects(0))])

    def has(self, tensor: Any) -> bool:
        if tensor.untyped_storage() not in self._storages and not self._has_looked:
            self._has_looked = True
            young = set(map(id, _tensors_among(gc.get_objects(0))))
            self._add(other for other in _tensors_among(gc.get_objects()) if id(other) not in young)
        return tensor.untyped_storage() in self._storages

    def _add(self, tensors: Iterable[Any]) -> None:
        with torch._C.DisableTorchFunction():
            for tensor in filter(has_storage, tensors):
                self._storages[tensor.untyped_storage()] = None


def _tensors_among(objects: list[Any]) -> Iterable[Any]:
    """No Python runs for each object."""
    classes = [torch.Tensor]
    for class_ in classes:
        classes += type.__subclasses__(class_)
    return itertools.compress(objects, map(set(classes).__contains__, map(type, objects)))


class Tensors:
    """`weights` collects the model's own tensors that the call uses. Unless it `copies` them, they are views."""

    def __init__(self, journal: Journal, *, copies: bool) -> None:
        self.weights: dict[str, Weight] = {}
        self._journal = journal
        self._copies = copies
        self._earlier = _Earlier(view for _, view in journal.before.views)
        # A storage's address is used again once it is freed, which the weak reference shows.
        self._refs: dict[Any, tuple[weakref.ref[Any], Ref]] = {}
        self._names: dict[Any, str] = {}
        self._parts: dict[int, list[Ref]] = {}
        for name, value in journal.before.values.items():
            if isinstance(value, torch.Tensor):
                self._names.setdefault(identity(value), name)

    def define(self, tensor: Any, name: str) -> None:
        _check_dense(tensor, "makes")
        self._refs[identity(tensor)] = weakref.ref(tensor.untyped_storage()), Ref(name)

    def is_known(self, tensor: Any) -> bool:
        return self._ref(tensor) is not None or identity(tensor) in self._names

    def argument(self, tensor: Any) -> Any:
        """The tensor as a node's argument."""
        _check_dense(tensor, "uses")
        if not tensor.numel():
            return to_array(tensor, copy=True)
        if (ref := self._ref(tensor)) is not None:
            return ref
        if not self._earlier.has(tensor):
            raise Unsupported(
                "it uses a tensor that no operator of this call made, as from another thread or a C extension"
            )
        return self._add_weight(f"constant_{len(self.weights)}", tensor)

    def parts_of(self, packed: Any, scope: str) -> list[Ref]:
        """An object of torch's own as a node's argument."""
        if not is_packed_linear(packed):
            raise Unsupported(f"it uses a {packed._type().name()}, whose contents cannot be read")
        if hash(packed) not in self._parts:
            stem = f"{scope}._packed_params" if scope else f"packed_{len(self._parts)}"
            parts = {f"{stem}.{key}": part for key, part in unpacked(packed).items()}
            self._parts[hash(packed)] = [self._add_weight(name, part) for name, part in parts.items()]
        return self._parts[hash(packed)]

    def weight_of(self, tensor: Any) -> Weight | None:
        """The weight that the call used this tensor as, if it did."""
        return self.weights.get(f"weight {self._names.get(identity(tensor))}")

    def _add_weight(self, fallback_name: str, tensor: Any) -> Ref:
        taken = f"weight {fallback_name}" in self.weights
        name = self._names.setdefault(
            identity(tensor), f"{fallback_name}_{len(self.weights)}" if taken else fallback_name
        )
        # The call may change the tensor's shape in place, and a view of it keeps the present one.
        read = functools.partial(_weight_array, tensor.detach(), self._journal, self._copies)
        self.weights[f"weight {name}"] = Weight(name, placement_of(tensor), read)
        self.define(tensor, f"weight {name}")
        return Ref(f"weight {name}")

    def _ref(self, tensor: Any) -> Ref | None:
        found = self._refs.get(identity(tensor))
        return found[1] if found and found[0]() is not None else None


def _check_dense(tensor: Any, verb: str) -> None:
    if tensor.is_quantized or not has_storage(tensor):
        kind = "quantised" if tensor.is_quantized else "nested" if tensor.is_nested else tensor.layout
        raise Unsupported(f"it {verb} a {kind} {type(tensor).__name__}, and only plain dense ones are supported")


def _weight_array(tensor: Any, journal: Journal, copies: bool) -> Array:
    """What the call writes is state, and the module's next real call would change its initial value."""
    return to_array(tensor, copy=copies or journal.was_written(tensor))
