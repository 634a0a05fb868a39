"""A source model's node, as the driver sees it."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from span.ir.spans import Frame, Origin, Span, next_span_id
from span.ir.types import Type


class Unsupported(Exception):
    """Raised, with the reason, for a valid node that cannot be imported. The driver reports it by origin."""


@dataclass(slots=True, eq=False)
class SourceNode:
    """Each importer subclasses this, and adds what its converters need to know of a node.

    `version` chooses among an op's converters. `recovered` are the nodes of an earlier model that
    this one remembers; the driver gives them their ids.
    """

    framework: ClassVar[str]

    name: str
    op_type: str
    attrs: Mapping[str, Any] = field(default_factory=dict)
    version: int = 0
    scope: str = ""
    frames: tuple[Frame, ...] = ()
    recovered: Sequence[Origin] = ()

    def origins(self, next_id: Callable[[], int]) -> Sequence[Origin | Span]:
        """Its own origin, then the recovered ones. Asked after its converter has run."""
        own = Origin(self.framework, self.name, self.op_type, self.scope, self.frames, next_id())
        return [own, *numbered(self.recovered, next_id)] if self.recovered else [own]

    def declared_types(self) -> Sequence[Type] | None:
        """The types of its results, if the file states them all. An opaque call needs them."""
        return None

    def max_results(self) -> int | None:
        """How many results a custom converter may return, if the file or the op's definition says."""
        return None

    def custom_arguments(self, inputs: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """The `inputs` and `attrs` that a custom converter is given."""
        return list(inputs), dict(self.attrs)

    def why_unsupported(self) -> str:
        """A hint to show if the op has no converter."""
        return ""


class DeferredSpan(Span):
    """A span whose origins are read from its node on first use: most never are, and parsing stacks is slow."""

    __slots__ = ("_node", "_origin_id")

    def __init__(self, source_name: str, node: SourceNode, origin_id: int, is_result: bool = True) -> None:
        self.source_name = source_name
        self.is_result = is_result
        self.id = next_span_id()
        self._flat = None
        self._node = node
        self._origin_id = origin_id

    def named(self, source_name: str, *, is_result: bool = True) -> Span:
        return DeferredSpan(source_name, self._node, self._origin_id, is_result)

    def __getattr__(self, name: str) -> Any:
        if name != "parts":
            raise AttributeError(name)
        # Further ids lie in a range of this node's own, so they do not depend on which span is asked first.
        ids = itertools.chain([self._origin_id], itertools.count((self._origin_id + 1) << 24))
        self.parts = tuple(self._node.origins(ids.__next__))
        return self.parts


def numbered(recovered: Sequence[Origin], next_id: Callable[[], int]) -> list[Origin]:
    """Origins that a file remembers, with ids of this import."""
    return [replace(origin, id=next_id(), recovered=True) for origin in recovered]
