"""An accelerator is a table: for each op that it runs, the rules that a call must meet."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from span.errors import UsageError
from span.ir.dtypes import dtype_name
from span.ir.expr import Call, Expr
from span.ir.op import all_ops
from span.ir.types import TensorType, TupleType

# Gives the reason why a call is refused, or None. Calls are grouped by it, so it should not name the call.
Rule: TypeAlias = Callable[[Call], str | None]
_Rule = TypeVar("_Rule")

_ARITHMETIC = frozenset(
    """
    matmul linear einsum conv conv_transpose attention lstm gru max_pool avg_pool resize top_k fft
    softmax log_softmax batch_norm layer_norm rms_norm group_norm
    reduce_sum reduce_prod reduce_mean reduce_max reduce_min variance
    """.split()  # noqa: SIM905
)


def require(condition: Callable[[Call], object], reason: str) -> Rule:
    """A rule that refuses, for `reason`, the calls that do not meet `condition`."""
    return lambda call: None if condition(call) else reason


def table(*rows: tuple[str, *tuple[_Rule, ...]]) -> dict[str, list[_Rule]]:
    """Each row is some ops' names, then their rules. An op gets the rules of every row that names it."""
    rules_of: dict[str, list[_Rule]] = {}
    for names, *rules in rows:
        for name in names.split():
            rules_of.setdefault(name, []).extend(rules)
    return rules_of


def tensor_types(exprs: Iterable[Expr]) -> list[TensorType]:
    """The types of the expressions that are tensors, and of the tensors inside those that are tuples."""
    types = [expr.type for expr in exprs]
    for type_ in types:
        types += type_.fields if isinstance(type_, TupleType) else ()
    return [type_ for type_ in types if isinstance(type_, TensorType)]


def other_dtype(exprs: Iterable[Expr], allowed: Collection[str]) -> str | None:
    """The name of the first dtype among `exprs` that is not allowed."""
    return next((name for type_ in tensor_types(exprs) if (name := dtype_name(type_.dtype)) not in allowed), None)


def _not_in_the_table(call: Call) -> str:
    return f"the accelerator has no {call.op.name}"


@dataclass(frozen=True)
class Accelerator:
    """What an accelerator runs. Its regions are named after it.

    A call is accepted if its op is in `ops` and it meets the rules in `common`, then those of its op.
    `unlisted` gives the reason for any other op. A region is kept only if it holds one of the `arithmetic` ops.
    """

    name: str
    ops: Mapping[str, Sequence[Rule]]
    common: Sequence[Rule] = ()
    unlisted: Callable[[Call], str] = _not_in_the_table
    arithmetic: Collection[str] = _ARITHMETIC

    def __post_init__(self) -> None:
        if unknown := {*self.ops, *self.arithmetic} - all_ops().keys():
            raise UsageError(f"the table of {self.name} names {min(unknown)!r}, which is not an op")

    def refusal(self, call: Call) -> str | None:
        """The first reason why `call` cannot be offloaded, or None if it can."""
        if call.op.name not in self.ops:
            return self.unlisted(call)
        return next(filter(None, (rule(call) for rule in (*self.common, *self.ops[call.op.name]))), None)
