"""A model that is a Python program, whose graph is only what a tracer saw of it."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from span.boundary.recording import Session
from span.errors import InvalidModelError
from span.ir.spans import Origin
from span.ir.values import Value
from span.module import Module


class LiveModel(Protocol):
    """The program itself. It takes the inputs of its import by name, and is left as it was."""

    def start(self) -> Session:
        """Its real calls, with their outputs alone. Each call sees all that the earlier ones changed."""

    def record(self, calls: Sequence[Mapping[str, Value]]) -> Module:
        """What it does in the last of these calls, under the names that its import gives the inputs and outputs."""


class Blocker(NamedTuple):
    """A place in a model at which a tracer cannot go on."""

    origin: Origin
    reason: str


class TracingError(InvalidModelError):
    """A tracer stopped at the first such place. `find_blockers` runs the model again, and lists them all."""

    def __init__(self, message: str, find_blockers: Callable[[], Sequence[Blocker]] = tuple) -> None:
        super().__init__(message)
        self.find_blockers = find_blockers
