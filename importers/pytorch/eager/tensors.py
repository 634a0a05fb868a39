"""Which of the recorded program's values a live tensor is.

A tensor is known by its storage and its place in it, so that `.data`, a `Parameter` made from a result and a change of
shape in place need no rule of their own. Storages are held weakly, and a call takes no more memory than it does anyway.
"""

import functools
import gc
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from importers.common.nodes import Unsupported
from importers.pytorch.dtypes import is_wrapper, placement_of, to_array
from importers.pytorch.export.graph import Ref, Weight


class Tensors:
    """`named` gives the model's own tensors with their paths. `weights` collects those that the call uses."""

    def __init__(self, named: Iterable[tuple[str, Any]]) -> None:
        self.weights: dict[str, Weight] = {}
        self._refs = WeakIdKeyDictionary()
        self._names: dict[Any, str] = {}
        self._before_call = WeakIdKeyDictionary()
        self._overwritten: list[tuple[Any, Any]] = []
        own = [(name, tensor) for name, tensor in named if _has_storage(tensor)]
        for name, tensor in own:
            self._names.setdefault(_identity(tensor), name)
        # A global or a closure may hold others. Any tensor besides these must come from a recorded operator.
        alive = (item for item in gc.get_objects() if issubclass(type(item), torch.Tensor) and _has_storage(item))
        for tensor in (*alive, *(tensor for _, tensor in own)):
            self._before_call[tensor.untyped_storage()] = False

    def define(self, tensor: Any, name: str) -> None:
        if not _has_storage(tensor):
            raise Unsupported(f"it makes a {tensor.layout} {type(tensor).__name__}, and only dense ones are supported")
        self._refs.setdefault(tensor.untyped_storage(), {})[_identity(tensor)] = Ref(name)

    def is_known(self, tensor: Any) -> bool:
        return tensor.untyped_storage() in self._refs or tensor.untyped_storage() in self._before_call

    def argument(self, tensor: Any) -> Any:
        """The tensor as a node's argument."""
        if not _has_storage(tensor):
            raise Unsupported(f"it uses a {tensor.layout} {type(tensor).__name__}, and only dense ones are supported")
        if not tensor.numel():
            return to_array(tensor, copy=True)
        storage = tensor.untyped_storage()
        if _identity(tensor) not in self._refs.get(storage, ()):
            if storage not in self._before_call:
                raise Unsupported(
                    "it uses a tensor that no operator of this call made, as from another thread or a C extension"
                )
            self._add_weight(tensor)
        return self._refs[storage][_identity(tensor)]

    def weight_of(self, tensor: Any) -> Weight | None:
        """The weight that the call used this tensor as, if it did."""
        name = self._names.get(_identity(tensor)) if _has_storage(tensor) else None
        return self.weights.get(f"weight {name}")

    def before_write(self, tensor: Any) -> None:
        storage = tensor.untyped_storage()
        if self._before_call.get(storage) is False:
            self._before_call[storage] = True
            self._overwritten.append((storage, storage.clone()))

    def restore(self) -> None:
        """Undo the call's writes to what was there before it."""
        for storage, saved in self._overwritten:
            if storage.nbytes() != saved.nbytes():
                storage.resize_(saved.nbytes())
            storage.copy_(saved)

    def _add_weight(self, tensor: Any) -> None:
        name = self._names.setdefault(_identity(tensor), f"constant_{len(self.weights)}")
        # The call may change the tensor's shape in place, and a view of it keeps the present one.
        read = functools.partial(to_array, tensor.detach(), copy=True)
        self.weights[f"weight {name}"] = Weight(name, placement_of(tensor), read)
        self.define(tensor, f"weight {name}")


def _has_storage(tensor: Any) -> bool:
    return (
        tensor.layout == torch.strided
        and not tensor.is_nested
        and not is_wrapper(tensor)
        and torch._C._has_storage(tensor)
    )


def _identity(tensor: Any) -> Any:
    place = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
    return tensor.untyped_storage()._cdata, place, tensor.dtype, tensor.is_conj(), tensor.is_neg()
