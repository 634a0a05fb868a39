"""Turning a float32 module into one that computes in a narrower float, but for some nodes.

Inputs, outputs and state stay float32, and so does what follows from shapes and constants alone. An op that only moves
elements gives the same values in either type, where its operands are narrow already or all its readers are. Those ops
are given the types that need the fewest casts, which is a minimum cut between the narrow ops and the wide ones.
"""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence

import numpy as np

from span import ops
from span.analysis.nodes import fixed_exprs, node_of
from span.analysis.quantization import is_quantized
from span.errors import TypeCheckError
from span.ir.dtypes import FLOAT32, Array, DType, convert, float_limits
from span.ir.expr import Call, Constant, Control, Expr, Function, Tuple, TupleGetItem, Var, next_serial, unpack
from span.ir.spans import Span
from span.ir.types import TensorType, TupleType, Type
from span.ir.visit import inherit_span, local_exprs, walk
from span.module import Module
from span.provenance.lineage import absorption_table


def narrow_floats(mod: Module, dtype: DType, keep: Container[Hashable] = ()) -> Module:
    """`mod` in `dtype`, but for the source nodes to `keep`. Keeping a branch or a loop keeps all that is in it."""
    main = narrow_function(mod.main, dtype, keep)
    return mod.replace(main=main, absorbed=absorption_table(walk([main]), mod.absorbed))


def narrow_function(function: Function, dtype: DType, keep: Container[Hashable]) -> Function:
    return _Narrower(function, dtype, keep).run()


def narrowable(function: Function, dtype: DType) -> list[Call]:
    """The function's own calls that do arithmetic on its operands' float32 values, and could do so in `dtype`."""
    varying: set[Expr] = {param for param in function.params if param.known is None}
    exprs = local_exprs(function)
    for expr in exprs:
        if not (isinstance(expr, Call) and expr.op.shape_value) and not varying.isdisjoint(expr.operands):
            varying.add(expr)
    return [expr for expr in exprs if expr in varying and isinstance(expr, Call) and _can_narrow(expr, dtype)]


def narrow_constant(data: Array, dtype: DType) -> Array:
    """A mask's least float32 must not become infinite, as zero times that is NaN, nor an epsilon zero."""
    limits = float_limits(dtype)
    if data.size and max(data.max(), -data.min()) > float(limits.max):
        data = np.where(np.isinf(data), data, np.clip(data, -float(limits.max), float(limits.max)))
    if data.size == 1 and 0 < abs(data.item()) < float(limits.smallest_subnormal):
        data = np.copysign(np.float32(limits.smallest_subnormal), data)
    return convert(np.asarray(data), dtype)


def is_float32(expr: Expr) -> bool:
    return isinstance(expr.type, TensorType) and expr.dtype == FLOAT32


def moves_floats(expr: Expr) -> bool:
    """Whether it hands on float32 elements as they are."""
    call = expr.tuple_value if isinstance(expr, TupleGetItem) else expr
    return isinstance(call, Call) and call.op.moves is not None and is_float32(call.args[0])


def _can_narrow(call: Call, dtype: DType) -> bool:
    if not call.op.widens or not call.op.pure or call.op.shape_value or is_quantized(call):
        return False
    if not any(map(is_float32, (call, *call.args))) or not all(isinstance(x.type, TensorType) for x in call.args):
        return False
    operands = [Var("", _narrow_type(arg.type, dtype)) if is_float32(arg) else arg for arg in call.args]
    try:
        return _narrow_call(call, operands, dtype).type == _narrow_type(call.type, dtype)
    except TypeCheckError:
        return False


def _narrow_type(type_: Type, dtype: DType) -> Type:
    if isinstance(type_, TupleType):
        return TupleType(tuple(_narrow_type(field, dtype) for field in type_.fields))
    return TensorType(type_.shape, dtype) if isinstance(type_, TensorType) and type_.dtype == FLOAT32 else type_


def _narrow_call(call: Call, operands: Sequence[Expr], dtype: DType) -> Call:
    attrs = {name: dtype if isinstance(x, np.dtype) and x == FLOAT32 else x for name, x in call.attrs.items()}
    return Call(call.op, operands, attrs, call.span)


def _producer(expr: Expr) -> Expr:
    return expr.tuple_value if isinstance(expr, TupleGetItem) and isinstance(expr.tuple_value, Call) else expr


class _Narrower:
    def __init__(self, function: Function, dtype: DType, keep: Container[Hashable]) -> None:
        self._function, self._dtype, self._keep = function, dtype, keep
        self._exprs = local_exprs(function)
        self._fixed = fixed_exprs(self._exprs)
        self._narrow: set[Expr] = {call for call in narrowable(function, dtype) if node_of(call) not in keep}
        self._narrow |= self._narrow_moves()
        self._made: dict[tuple[Expr, bool], Expr] = {}

    def run(self) -> Function:
        for expr in self._exprs:
            is_narrow = _producer(expr) in self._narrow
            self._made[expr, is_narrow] = self._rebuilt(expr, is_narrow)
        body = self._as(self._function.body, False)
        return Function(self._function.params, body, self._function.span, name=self._function.name)

    def _rebuilt(self, expr: Expr, is_narrow: bool) -> Expr:
        if not expr.operands:
            return expr
        if isinstance(expr, Call) and expr.op.shape_value:
            operands = [self._made[operand, _producer(operand) in self._narrow] for operand in expr.operands]
        else:
            operands = [self._operand(expr, operand, is_narrow) for operand in expr.operands]
        if is_narrow and isinstance(expr, Call):
            return _narrow_call(expr, operands, self._dtype)
        return expr if tuple(operands) == expr.operands else expr.with_operands(operands, expr.span)

    def _operand(self, reader: Expr, operand: Expr, is_narrow: bool) -> Expr:
        if not isinstance(operand, Function):
            return self._as(operand, is_narrow)
        assert isinstance(reader, Control)
        return operand if node_of(reader) in self._keep else narrow_function(operand, self._dtype, self._keep)

    def _as(self, expr: Expr, narrow: bool) -> Expr:
        """A value is cast once, however many read it. A weight is stored narrow, and rearranged so."""
        if (expr, narrow) not in self._made:
            if narrow and expr in self._fixed and is_float32(expr):
                pending = walk(
                    [expr], lambda one: (one, True) not in self._made and is_float32(one) and self._is_weight(one)
                )
                for one in pending:
                    self._made[one, True] = self._narrow_weight(one)
            if (expr, narrow) not in self._made:
                self._made[expr, narrow] = self._cast(self._made[expr, not narrow], expr, narrow)
        return self._made[expr, narrow]

    def _is_weight(self, expr: Expr) -> bool:
        return isinstance(expr, Constant) or (isinstance(expr, Call) and moves_floats(expr))

    def _narrow_weight(self, expr: Expr) -> Expr:
        if isinstance(expr, Constant):
            return Constant(narrow_constant(expr.data, self._dtype), expr.span, name=expr.name)
        return expr.with_operands([self._as(operand, True) for operand in expr.operands], expr.span)

    def _cast(self, value: Expr, original: Expr, narrow: bool) -> Expr:
        since, dtype = next_serial(), self._dtype if narrow else FLOAT32
        if isinstance(original.type, TupleType):
            wide = (isinstance(field, TensorType) and field.dtype == FLOAT32 for field in original.type.fields)
            result: Expr = Tuple(ops.cast(x, dtype) if flag else x for x, flag in zip(unpack(value), wide, strict=True))
        else:
            result = ops.cast(value, dtype) if is_float32(original) else value
        if (span := original.span) is not None:
            inherit_span(result, Span(span.source_name, (span,), is_result=False), since)
        return result

    def _narrow_moves(self) -> set[Expr]:
        readers: dict[Expr, list[Expr]] = defaultdict(list)
        for expr in (*self._exprs, self._function):
            reads = [self._function.body] if expr is self._function else expr.operands
            for operand in filter(is_float32, () if isinstance(expr, Call) and expr.op.shape_value else reads):
                readers[operand].append(expr)
        free = self._free_moves(readers)
        values = ([_producer(value), *its] for value, its in readers.items() if value not in self._fixed)
        return _largest_cheapest_side([ends for ends in values if not free.isdisjoint(ends)], free, self._narrow)

    def _free_moves(self, readers: Mapping[Expr, Sequence[Expr]]) -> set[Expr]:
        """The moves that give the same values in either type."""
        moves = [x for x in self._exprs if isinstance(x, Call) and moves_floats(x) and x not in self._fixed]
        fed, drained = set(self._narrow), set(self._narrow)
        for move in moves:
            if all(_producer(operand) in fed for operand in move.operands if is_float32(operand)):
                fed.add(move)
        onward: dict[Expr, list[Expr]] = defaultdict(list)
        for value, its in readers.items():
            onward[_producer(value)] += its
        for move in reversed(moves):
            if onward[move] and drained.issuperset(onward[move]):
                drained.add(move)
        return (fed | drained) - self._narrow


def _largest_cheapest_side(values: Iterable[Sequence[Expr]], free: set[Expr], narrow: Container[Expr]) -> set[Expr]:
    """Those of `free` to make narrow, so that the fewest `values` have both a narrow end and a wide one.

    Each value is an edge of capacity one, which all its ends enter and leave (Lawler, 1973).
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order, maximum_flow

    source, sink = 0, 1
    numbers = {expr: number for number, expr in enumerate(free, 2)}
    count, capacities = len(numbers) + 2, {}
    for ends in values:
        capacities[count, count + 1] = 1
        for end in (numbers.get(expr, source if expr in narrow else sink) for expr in ends):
            capacities[end, count] = capacities[count + 1, end] = 1 << 24
        count += 2
    if not capacities:
        return free
    # Older SciPy takes only 32-bit indices here.
    graph = csr_array((list(capacities.values()), np.array(list(capacities), np.int32).T), (count, count), np.int32)
    residual = graph - maximum_flow(graph, source, sink).flow
    wide = set(breadth_first_order((residual > 0).T, sink, return_predecessors=False).tolist())
    return {expr for expr, number in numbers.items() if number not in wide}
