"""Tables of converters: small functions whose signature is their op's schema."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeVar

from importers.common.nodes import SourceNode, Unsupported
from span.errors import ConversionError

_F = TypeVar("_F", bound=Callable[..., Any])


class Converter:
    """Positional parameters are the node's inputs, and keyword-only ones its attributes.

    Two keyword-only names are special: `node` gets the source node, and `builder` the driver.
    """

    def __init__(self, function: Callable[..., Any], since: int, ignored: Collection[str]) -> None:
        self.function = function
        self.since = since
        self._ignored = frozenset(ignored)
        self._attributes: frozenset[str] | None = None

    def _read_signature(self) -> frozenset[str]:
        # Left until first use: most converters never meet a given model.
        self._signature = inspect.signature(self.function)
        parameters = self._signature.parameters.values()
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        keywords = frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
        self._wants_node, self._wants_builder = "node" in keywords, "builder" in keywords
        self._attributes = keywords - {"node", "builder"}
        return self._attributes

    def arguments(self, node: SourceNode) -> dict[str, Any]:
        """The node's attributes for this converter. One that it would not read is refused, never dropped."""
        read = self._read_signature() if self._attributes is None else self._attributes
        attrs = {name: value for name, value in node.attrs.items() if name in read or name not in self._ignored}
        if not self._takes_any and not attrs.keys() <= read:
            raise Unsupported(f"its attribute {min(attrs.keys() - read)!r} is not supported")
        return attrs

    def __call__(self, node: SourceNode, inputs: Sequence[Any], builder: object) -> Any:
        attrs = self.arguments(node)
        if self._wants_node:
            attrs["node"] = node
        if self._wants_builder:
            attrs["builder"] = builder
        try:
            return self.function(*inputs, **attrs)
        except TypeError:
            try:
                self._signature.bind(*inputs, **attrs)
            except TypeError as mismatch:
                raise ConversionError(f"the node does not fit its operator's definition: {mismatch}") from None
            raise


class ConverterTable:
    """Converters by op type and first version. An instance is the decorator that adds one.

    `ignored` attributes say nothing of a node's meaning, so no converter has to read them.
    """

    def __init__(self, ignored: Collection[str] = ()) -> None:
        self._ignored = tuple(ignored)
        self._by_op: dict[str, list[Converter]] = {}

    def __call__(self, *op_types: str, since: int = 0, ignored: Collection[str] = ()) -> Callable[[_F], _F]:
        def add(function: _F) -> _F:
            for op_type in op_types:
                versions = self._by_op.setdefault(op_type, [])
                assert all(other.since != since for other in versions), f"{op_type} has two converters"
                versions.append(Converter(function, since, (*self._ignored, *ignored)))
                versions.sort(key=lambda converter: -converter.since)
            return function

        return add

    def __contains__(self, op_type: str) -> bool:
        return op_type in self._by_op

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._by_op))

    def first_version(self, op_type: str) -> int:
        return self._by_op[op_type][-1].since

    def lookup(self, node: SourceNode) -> Converter:
        """The converter for a node, or `Unsupported`. An importer with a fallback overrides this."""
        for converter in self._by_op.get(node.op_type, ()):
            if converter.since <= node.version:
                return converter
        if node.op_type in self:
            raise Unsupported(
                f"version {node.version} is older than the first supported, {self.first_version(node.op_type)}"
            )
        raise Unsupported(node.why_unsupported())
