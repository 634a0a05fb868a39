"""What calls change in a module, so that it can be left as it was."""

import contextlib
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from importers.pytorch.dtypes import is_wrapper
from importers.pytorch.eager.nesting import Path, children, dotted, is_holder, is_plain_tensor

_BOOKKEEPING = frozenset(vars(torch.nn.Module()))
# An attribute may lead to a whole program, such as a trainer.
_DEEPEST = 8
_ATOMS = (bool, int, float, str, type(None))


class Holdings:
    """What a module holds at one time, besides other modules.

    `values` are its numbers, strings and tensors by path, at any depth. A tensor is there as a view, which stays as
    it is if the tensor is given other `.data`. `tables` are the containers that hold them.
    """

    def __init__(self, module: Any) -> None:
        self.values: dict[str, Any] = {}
        self.views: list[tuple[Any, Any]] = []
        self.tables: list[Any] = []
        self._seen: set[int] = set()
        for path, inner in module.named_modules():
            own = vars(inner)
            self.tables += [own, *(own[name] for name in _BOOKKEEPING if isinstance(own.get(name), dict | set))]
            for name, value in (*inner._parameters.items(), *inner._buffers.items(), *own.items()):
                if name not in _BOOKKEEPING:
                    self._add(value, (path, name) if path else (name,))

    def _add(self, value: Any, path: Path) -> None:
        if isinstance(value, _ATOMS):
            self.values[dotted(path)] = value
        elif is_plain_tensor(value):
            if has_storage(value):
                self.views.append((value, view := value.detach()))
                self.values[dotted(path)] = view
        elif id(value) not in self._seen and len(path) < _DEEPEST:
            self._seen.add(id(value))
            if isinstance(value, dict | list | set | deque):
                self.tables.append(value)
            elif is_holder(value) and hasattr(value, "__dict__"):
                self.tables.append(vars(value))
            for key, child in children(value).items():
                self._add(child, (*path, key))


class Journal:
    """Holds one version of the module while the module is the other. It starts with the module as it is `before`."""

    def __init__(self, module: Any) -> None:
        self.before = Holdings(module)
        self._tables = [(table, _contents(table)) for table in self.before.tables]
        self._views = self.before.views
        self._written: list[tuple[Any, Any]] = []
        # True for a storage that has been saved, and False for one that a call made.
        self._storages = WeakIdKeyDictionary()

    def note_new(self, tensor: Any) -> None:
        """A write to a tensor that a call made need not be undone. Any other may be a global's or a closure's."""
        if has_storage(tensor):
            self._storages.setdefault(tensor.untyped_storage(), False)

    def was_written(self, tensor: Any) -> bool:
        return bool(self._storages.get(tensor.untyped_storage()))

    def before_write(self, tensor: Any) -> None:
        if has_storage(tensor) and (storage := tensor.untyped_storage()) not in self._storages:
            self._storages[storage] = True
            self._written.append((storage, storage.clone()))

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Inside, the module is as earlier calls left it. Outside, it is as it was before them."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        self._tables = [(table, _refill(table, contents)) for table, contents in self._tables]
        self._written = [(storage, _rewrite(storage, saved)) for storage, saved in self._written]
        self._views = [(tensor, _repoint(tensor, view)) for tensor, view in self._views]


def has_storage(tensor: Any) -> bool:
    return (
        tensor.layout == torch.strided
        and not tensor.is_nested
        and not is_wrapper(tensor)
        and torch._C._has_storage(tensor)
    )


def identity(tensor: Any) -> Any:
    """A tensor's storage, and its place in that."""
    place = tensor.storage_offset(), tensor.shape, tensor.stride()
    return tensor.untyped_storage()._cdata, place, tensor.dtype, tensor.is_conj(), tensor.is_neg()


def _contents(table: Any) -> list[Any]:
    return [*table, *table.values()] if isinstance(table, dict) else list(table)


def _refill(table: Any, contents: list[Any]) -> list[Any]:
    """This and the next two give what they replace."""
    present = _contents(table)
    if list(map(id, present)) != list(map(id, contents)):
        table.clear()
        if isinstance(table, dict):
            for key, value in zip(contents, contents[len(contents) // 2 :], strict=False):
                table[key] = value
        else:
            (table.update if isinstance(table, set) else table.extend)(contents)
    return present


def _rewrite(storage: Any, saved: Any) -> Any:
    present = storage.clone()
    if storage.nbytes() != saved.nbytes():
        storage.resize_(saved.nbytes())
    storage.copy_(saved)
    return present


def _repoint(tensor: Any, view: Any) -> Any:
    if identity(tensor) == identity(view):
        return view
    present, tensor.data = tensor.detach(), view
    return present
