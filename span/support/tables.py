"""A table of named things that a plugin may add to."""

from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from span.errors import UsageError
from span.support.plugins import load_plugins

_T = TypeVar("_T")


class Table(Generic[_T]):
    """`built_in` gives Modelspan's own entries, and is asked on first use. `noun` is what one is called."""

    def __init__(self, noun: str, built_in: Callable[[], Mapping[str, _T]]) -> None:
        self._noun = noun
        self._built_in = built_in
        self._added: dict[str, _T] = {}

    def add(self, name: str, entry: _T) -> None:
        if name in self.known():
            raise UsageError(f"{self._noun} {name!r} is already registered")
        self._added[name] = entry

    def known(self) -> dict[str, _T]:
        """The entries so far. Installed plugins are loaded only for a name that is not among them."""
        return {**self._built_in(), **self._added}

    def everything(self) -> dict[str, _T]:
        load_plugins()
        return self.known()

    def __getitem__(self, name: str) -> _T:
        entries = self.known() if name in self.known() else self.everything()
        if name not in entries:
            raise UsageError(f"there is no {self._noun} {name!r}; choose from {', '.join(sorted(entries))}")
        return entries[name]
