"""Operations and regions, as the driver and the converters see them. Calls are already inlined."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from importers.common.builder import Builder, as_list
from importers.common.nodes import SourceNode, Unsupported
from importers.common.stablehlo import Body
from span import ops
from span.errors import ConversionError
from span.ir.dims import Shape
from span.ir.dtypes import BOOL, DType
from span.ir.expr import Expr, const
from span.ir.types import TensorType, Type, may_match

# A token only orders side effects. As a scalar that nothing reads, it passes through loops like any other value.
TOKEN = TensorType((), BOOL)


def token() -> Expr:
    return const(True)


@dataclass(slots=True, eq=False, repr=False, kw_only=True)
class Operation(SourceNode):
    """`operands` and `results` are MLIR's own values. `refusal` says why it cannot be converted, if that is known."""

    framework = "jax"

    operands: Sequence[Any]
    results: Sequence[Any]
    types: Sequence[Type] | None = None
    regions: Sequence[Region] = ()
    refusal: str = ""
    is_custom_call: bool = False

    def tensor(self, position: int) -> TensorType:
        """The type that the module declares for a result. A dynamic size is unknown."""
        declared = self.types[position] if self.types else None
        if not isinstance(declared, TensorType):
            raise Unsupported(f"its result {position} must be a tensor")
        return declared

    @property
    def type(self) -> TensorType:
        return self.tensor(0)

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        if self.type.static_shape is None:
            raise Unsupported("its result's shape must be static")
        return self.type.static_shape

    @property
    def has_control_flow(self) -> bool:
        """Whether its regions run as they are, rather than being functions of scalars."""
        return self.op_type in ("stablehlo.case", "stablehlo.if", "stablehlo.while")

    def declared_types(self) -> Sequence[Type] | None:
        return self.types or None

    def max_results(self) -> int:
        return len(self.results)


@dataclass(eq=False, repr=False)
class Region:
    """`values` is shared by all regions of a program, which is how an inner one reads what an outer one made."""

    parameters: Sequence[Hashable]
    values: dict[Hashable, Expr]
    operations: list[Operation] = field(default_factory=list)
    results: Sequence[Hashable] = ()

    def convert(self, builder: Builder, arguments: Sequence[Expr]) -> list[Expr]:
        self.values.update(zip(self.parameters, arguments, strict=True))
        for node in self.operations:
            builder.emit(node, partial(self._step, builder, node))
        return [self.values[result] for result in self.results]

    def as_body(self, builder: Builder) -> Body:
        """A function of scalars is applied to whole tensors, so what it makes is a part of the node that holds it."""

        def body(arguments: Sequence[Expr]) -> list[Expr]:
            self.values.update(zip(self.parameters, arguments, strict=True))
            for node in self.operations:
                self.values.update(zip(node.results, self._applied(builder, node), strict=True))
            return [self.values[result] for result in self.results]

        return body

    def all_operations(self) -> Iterator[Operation]:
        for node in self.operations:
            yield node
            for region in node.regions:
                yield from region.all_operations()

    def _applied(self, builder: Builder, node: Operation) -> list[Expr]:
        results = as_list(builder.apply(node, [self.values[operand] for operand in node.operands]))
        if len(results) != len(node.results):
            raise ConversionError(f"it has {len(node.results)} results, but its converter gave {len(results)}")
        return results

    def _step(self, builder: Builder, node: Operation) -> list[Expr]:
        results = self._applied(builder, node)
        results = results if node.types is None else list(map(as_declared, results, node.types))
        self.values.update(zip(node.results, results, strict=True))
        return results


def as_declared(value: Expr, declared: Type) -> Expr:
    """`value`, with any size that the module states and that we could not infer."""
    if not may_match(value.type, declared):
        raise ConversionError(f"it gives {value.type}, but the module declares {declared}")
    if not isinstance(declared, TensorType) or not _says_more(declared.shape, value.shape):
        return value
    sizes = (dim if isinstance(dim, int) else ops.size(value, axis) for axis, dim in enumerate(declared.shape))
    return ops.reshape(value, list(sizes))


def as_argument(builder: Builder, value: Expr, declared: Type) -> Expr:
    """As `as_declared`, for a value from outside the module. A size that only the module fixes is checked."""
    if isinstance(declared, TensorType) and may_match(value.type, declared):
        for axis, dim in enumerate(declared.shape):
            if isinstance(dim, int) and isinstance(size := ops.size(value, axis), Expr):
                builder.require(ops.equal(size, dim), f"axis {axis} must have size {dim}")
    return as_declared(value, declared)


def _says_more(declared: Shape, inferred: Shape) -> bool:
    return any(isinstance(a, int) and not isinstance(b, int) for a, b in zip(declared, inferred, strict=True))
