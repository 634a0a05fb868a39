"""The steps of a run, and walks over them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from span.analysis.nodes import is_result
from span.analysis.quantization import Encoding
from span.errors import ExecutionError
from span.ir.dtypes import Array, DType
from span.ir.expr import Call, Expr, Var
from span.ir.op import Kernel
from span.ir.values import Value

RANDOM = frozenset({"random_uniform", "random_normal"})
# The moves that are sure to keep every element, once.
PERMUTATIONS = frozenset({"reshape", "transpose", "squeeze", "expand_dims"})

CONVERSIONS = frozenset({"cast", "quantize", "dequantize", "dynamic_fake_quantize"})
_AFFINE = frozenset({"add", "subtract", "multiply", "divide"})


@dataclass(eq=False, slots=True, repr=False)
class Step:
    """One value. `operation` made it, on behalf of the module's `expr`, in the model's `call`-th call.

    `compute` is exact arithmetic, in float32 or wider, and `round` turns its result into what the file holds.
    A value that was rounded before the run began, such as a weight, has instead a `spacing`: the distance between the
    values that it might have had, as a function of the value and the operands.

    A step `varies` if it depends on the inputs' elements. A `code` is a quantised integer, held as a float so that it
    need not be rounded; where its `encoding` is known it stands for a real number. A value that `saturates` is kept
    within its encoding's limits, or within those of the narrow float that it is stored as.
    """

    index: int
    call: int
    expr: Expr
    operation: Expr
    compute: Kernel | None
    operands: Sequence[Step]
    varies: bool
    round: Callable[[Value], Value] | None = None
    spacing: Callable[[Array, Sequence[Value]], Array] | None = None
    code: bool = False
    encoding: Encoding | None = None
    saturates: bool = False
    stored_as: DType | None = None
    shape: tuple[int, ...] = ()
    size: int = 0
    is_real: bool = False
    users: list[Step] = field(default_factory=list)
    yields: list[Expr] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.operation.label

    @property
    def is_result(self) -> bool:
        """Whether it is the result of a source node, rather than a part on the way to one."""
        return any(map(is_result, self.yields))

    @property
    def is_input(self) -> bool:
        return self.varies and isinstance(self.operation, Var)

    @property
    def is_comparable(self) -> bool:
        """Whether it is a tensor of numbers that another model could hold too."""
        return self.varies and self.size > 0 and (self.encoding is not None or not self.code)

    @property
    def moves(self) -> bool:
        return isinstance(self.operation, Call) and self.operation.op.moves is not None

    @property
    def rearranges(self) -> bool:
        """Whether it holds its operand's elements, perhaps in another order."""
        return self.moves and 0 < self.size == self.operands[0].size and len(self.sources) == 1

    @property
    def converts(self) -> bool:
        return self.label in CONVERSIONS

    @property
    def computes(self) -> bool:
        return bool(self.operands) and not self.rearranges and not self.converts

    @property
    def is_affine(self) -> bool:
        """Whether it shifts or scales one value by a constant."""
        return (
            self.label in _AFFINE
            and len(self.sources) == 1
            and not (self.label == "divide" and self.operands[1].varies)
        )

    @property
    def is_random(self) -> bool:
        return self.label in RANDOM

    @property
    def sources(self) -> list[Step]:
        """The operands that vary."""
        return [operand for operand in self.operands if operand.varies]

    def real(self, value: Value) -> Value:
        return self.encoding.real(value) if self.encoding and self.size else value

    def evaluate(self, operands: Sequence[Value]) -> Value:
        """Its exact value on other operands, which may not fit the sizes and indices that were worked out before."""
        assert self.compute is not None
        try:
            return self.compute(*(operands if self.moves else map(aligned, operands)))
        except (ValueError, IndexError, TypeError) as error:
            raise ExecutionError(f"{self.label} failed: {error}", self.expr.span) from error

    def as_in_file(self, operands: Sequence[Value]) -> Value:
        """Its value in the file's own arithmetic."""
        exact = self.evaluate(operands)
        return self.round(exact) if self.round else exact


def ancestors(
    step: Step, through: Callable[[Step], bool] = lambda step: step.varies, most: int | None = None
) -> list[Step]:
    """`step` and the steps that lead to it `through` those that pass the test, in order. Past `most`, only some."""
    found = [step]
    seen = {step}
    for user in found:
        if most is not None and len(found) > most:
            break
        fresh = [operand for operand in dict.fromkeys(user.operands) if operand not in seen]
        seen.update(fresh)
        found += [operand for operand in fresh if through(operand)]
    return in_order(found)


def descendants(steps: Iterable[Step]) -> set[Step]:
    """`steps` and the varying steps that they lead to."""
    found = set(steps)
    pending = list(found)
    while pending:
        fresh = [user for user in pending.pop().users if user.varies and user not in found]
        found.update(fresh)
        pending += fresh
    return found


def reached_in(region: Iterable[Step], changed: Iterable[Step]) -> set[Step]:
    """The `changed` steps, and those of the region, which is in order, that they lead to within it."""
    reached = set(changed)
    for step in region:
        if not reached.isdisjoint(step.operands):
            reached.add(step)
    return reached


def in_order(steps: Iterable[Step]) -> list[Step]:
    return sorted(steps, key=lambda step: step.index)


def replayed(
    steps: Iterable[Step],
    value_of: Callable[[Step], Value],
    changes: Mapping[Step, Value] = {},
    evaluate: Callable[[Step, Sequence[Value]], Value] = Step.evaluate,
) -> dict[Step, Value]:
    """The values of `steps`, computed again in order with some of them changed."""
    values = dict(changes)
    for step in steps:
        if step not in values:
            operands = [values[operand] if operand in values else value_of(operand) for operand in step.operands]
            values[step] = evaluate(step, operands) if step.compute else value_of(step)
    return values


def aligned(value: Value) -> Value:
    """A view of a mapped file may be unaligned. It is copied for each use, so that no copy stays."""
    return value.copy("K") if isinstance(value, np.ndarray) and not value.flags.aligned else value
