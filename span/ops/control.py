"""Building branches and loops from Python functions, and run-time checks.

A function handed to `cond` or `while_loop` may use any outer expression: it is captured.
"""

from collections.abc import Callable, Sequence
from typing import Any

from span.errors import ExecutionError
from span.ir.closure import close
from span.ir.dtypes import BOOL, Array
from span.ir.expr import Expr, Function, If, Tuple, Var, While, next_serial, pack, unpack
from span.ir.known import concrete
from span.ir.op import op
from span.ir.types import TensorType, TupleType, Type, join
from span.ops.checks import BOOLS, check_shape, common_dtype
from span.ops.elementwise import cast
from span.ops.shapes import reshape
from span.support.quoting import printable


def as_condition(x: Expr) -> Expr:
    """A tensor of one element as a bool scalar."""
    return cast(reshape(x, []) if x.rank else x, BOOL)


def cond(condition: Expr, then: Callable[[], Sequence[Expr]], otherwise: Callable[[], Sequence[Expr]]) -> list[Expr]:
    """The results of `then` or of `otherwise`. If the condition is known, only that one is built."""
    condition = as_condition(condition)
    if (known := concrete(condition)) is not None:
        return list(then() if known else otherwise())
    since = next_serial()
    return unpack(make_if(condition, pack(then()), pack(otherwise()), since))


def make_if(condition: Expr, then: Expr, otherwise: Expr, since: int) -> If:
    """An `If` whose branches hold whatever of `then` and `otherwise` is newer than the serial `since`."""
    branches, captures = close([Function([], then, name="then"), Function([], otherwise, name="else")], since)
    return If(condition, branches[0], branches[1], captures)


def while_loop(
    condition: Callable[..., Expr], body: Callable[..., Sequence[Expr] | Expr], initial: Sequence[Expr]
) -> list[Expr]:
    """Repeats `values = body(*values)` while `condition(*values)` holds, and gives the last values.

    `body` returns a list, or one tuple-typed expression. It is built again, with wider types, if it
    changes a carried dimension.
    """
    types = TupleType(tuple(value.type for value in initial))
    while True:
        since = next_serial()
        params = _carried(types)
        results = body(*params)
        step = results if isinstance(results, Expr) else Tuple(results)
        widened = join(types, step.type)
        assert isinstance(widened, TupleType)
        if widened == types:
            break
        types = widened
    tested = _carried(types)
    test = Function(tested, as_condition(condition(*tested)), name="cond")
    functions, captures = close([test, Function(params, step, name="body")], since)
    return unpack(While(functions[0], functions[1], [*initial, *captures]))


def _carried(types: TupleType) -> list[Var]:
    return [Var(f"loop{index}", type_) for index, type_ in enumerate(types.fields)]


@op(pure=False)
def check(condition: Expr, *, message: str, omitted_arm: str = "") -> TensorType:
    """Stops the run with `message` unless the condition holds. `after` keeps it in the graph.

    Where it stands for an arm of a branch that the importer left out, `omitted_arm` is "then" or "else".
    """
    common_dtype(condition, kinds=BOOLS)
    check_shape(condition, (), "the condition")
    return condition.tensor_type


@check.def_kernel
def _run_check(condition: Array, *, message: str, omitted_arm: str) -> Array:
    if not condition:
        raise ExecutionError("\n".join(map(printable, message.split("\n"))))
    return condition


@op(lambda *operands: operands[-1], pure=False, widens=False)
def after(first: Expr, *rest: Expr) -> Type:
    """The last operand, of any type, once the checks before it have passed."""
    return (first, *rest)[-1].type


@op(pure=False)
def opaque(*operands: Expr, op_type: str, type: Any) -> Type:
    """A source node that has no converter. It has a type and prints, but nothing runs it."""
    if not isinstance(type, Type):
        raise ValueError(f"{type!r} is not a type")
    return type
