"""If, Loop, Scan and SequenceMap."""

from collections.abc import Callable, Sequence

from importers.common.builder import Builder
from importers.common.control_flow import branch, loop
from importers.onnx.converters.operands import as_size, is_given, is_known_to_be
from importers.onnx.converters.sequences import empty_sequence
from importers.onnx.scope import Subgraph
from importers.onnx.table import converter
from span import ops
from span.ir.dims import Dim, provably_equal
from span.ir.dtypes import DType
from span.ir.expr import Expr, const
from span.ir.types import OptionalType, SequenceType, TensorType
from span.ops.control import as_condition
from span.ops.fourier import fit_length
from span.ops.shapes import Size

# From the iteration's number and the carried values, the next carried values and the items to collect.
_Step = Callable[..., tuple[Sequence[Expr], Sequence[Expr]]]


class _Collects(Exception):
    """The body gave items of these dtypes, and the loop has no sequences for them yet."""


@converter("If", since=1)
def if_(condition: Expr, *, then_branch: Subgraph, else_branch: Subgraph, builder: Builder) -> list[Expr]:
    return branch(builder, condition, then_branch, else_branch)


def _collecting_loop(
    builder: Builder, proceed: Callable[..., Expr], step: _Step, initial: Sequence[Expr]
) -> tuple[list[Expr], list[Expr]]:
    """The last carried values, and a sequence for each item. Files need not declare the items' dtypes."""
    count = len(initial)
    dtypes: list[DType] = []

    def body(index: Expr, *values: Expr) -> list[Expr]:
        carried, items = step(index, *values[:count])
        if len(carried) != count:
            raise ValueError(f"its body gives {len(carried)} values for the next iteration, not {count}")
        if len(items) != len(dtypes):
            raise _Collects([item.dtype for item in items])
        return [index + 1, *carried, *map(ops.sequence_insert, values[count:], items)]

    while True:
        try:
            start = [const(0), *initial, *map(empty_sequence, dtypes)]
            results = loop(builder, lambda *values: proceed(*values[: 1 + count]), body, start)
        except _Collects as found:
            dtypes = found.args[0]
        else:
            return results[1 : 1 + count], results[1 + count :]


def _stacked(items: Expr, count: Size | None, context: Sequence[Expr]) -> Expr:
    """The items along a new first axis. With no items, their sizes are read from `context` where it has them."""
    assert isinstance(items.type, SequenceType) and not isinstance(items.type.shape, str)
    tensors = [value for value in context if isinstance(value.type, TensorType)]

    def size_of(dim: Dim) -> Size:
        same = (ops.size(x, axis) for x in tensors for axis in range(x.rank) if provably_equal(x.shape[axis], dim))
        return dim if isinstance(dim, int) else next(same, 0)

    if_empty = None
    if not isinstance(count, int) or count == 0:
        if_empty = ops.full([0, *map(size_of, items.type.shape)], 0, items.type.dtype)
    stacked = ops.sequence_concat(items, if_empty, axis=0, new_axis=True)
    return stacked if count is None else ops.reshape(stacked, [count, *ops.sizes(stacked)[1:]])


@converter("Loop", since=1)
def loop_(
    limit: Expr | None = None, condition: Expr | None = None, *initial: Expr, body: Subgraph, builder: Builder
) -> list[Expr]:
    trips = None if limit is None else as_size(limit)
    first = const(True) if condition is None else as_condition(condition)
    runs_to_limit = is_known_to_be(first, True)
    unwrapped: set[int] = set()

    def declared_like(value: Expr, position: int) -> Expr:
        declared = body.graph.declared_type(body.graph.inputs[position])
        return ops.reshape(value, [1]) if isinstance(declared, TensorType) and declared.shape else value

    def step(index: Expr, going: Expr, *values: Expr) -> tuple[list[Expr], list[Expr]]:
        nonlocal runs_to_limit
        given = declared_like(going, 1)
        again, *results = body(declared_like(index, 0), given, *values)
        runs_to_limit &= again is given or is_known_to_be(again, True)
        carried = results[: len(values)]
        for position, (old, new) in enumerate(zip(values, carried, strict=False)):
            if isinstance(old.type, OptionalType) and not isinstance(new.type, OptionalType):
                carried[position] = ops.optional_some(new)
                unwrapped.add(position)
        return [as_condition(again), *carried], results[len(values) :]

    def proceed(index: Expr, going: Expr, *values: Expr) -> Expr:
        return going if trips is None else ops.logical_and(going, ops.less(index, trips))

    (_, *final), sequences = _collecting_loop(builder, proceed, step, [first, *initial])
    count = None
    if runs_to_limit and trips is not None:
        count = max(trips, 0) if isinstance(trips, int) else ops.maximum(trips, 0)
    final = [ops.optional_value(value) if at in unwrapped else value for at, value in enumerate(final)]
    return [*final, *(_stacked(items, count, initial) for items in sequences)]


@converter("Scan", since=9)
def scan(
    *operands: Expr,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    builder: Builder,
) -> list[Expr]:
    if not 1 <= num_scan_inputs <= len(operands):
        raise ValueError(f"num_scan_inputs is {num_scan_inputs}, but the node has {len(operands)} inputs")
    initial, scanned = operands[:-num_scan_inputs], operands[-num_scan_inputs:]
    zeros = [0] * num_scan_inputs
    sources = list(zip(scanned, scan_input_axes or zeros, scan_input_directions or zeros, strict=True))
    length = ops.size(*sources[0][:2])
    for x, axis, _ in sources[1:]:
        builder.require(ops.equal(ops.size(x, axis), length), "the inputs that Scan reads differ in length")

    def step(index: Expr, *state: Expr) -> tuple[list[Expr], list[Expr]]:
        results = body(*state, *(ops.select(x, axis, -1 - index if back else index) for x, axis, back in sources))
        return results[: len(state)], results[len(state) :]

    final, sequences = _collecting_loop(builder, lambda index, *_: ops.less(index, length), step, initial)
    zeros = [0] * len(sequences)
    for items, axis, back in zip(sequences, scan_output_axes or zeros, scan_output_directions or zeros, strict=True):
        stacked = _stacked(items, length, operands)
        final.append(ops.move_axis(ops.flip(stacked, [0]) if back else stacked, 0, axis))
    return final


@converter("Scan", since=8)
def batched_scan(
    lengths: Expr | None,
    *operands: Expr,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    builder: Builder,
) -> list[Expr]:
    """In opset 8 every operand has a batch axis, and results past a row's length are zeros."""
    batch, time = ops.sizes(operands[-1])[:2]
    states = len(operands) - num_scan_inputs

    def row(index: Expr) -> tuple[list[Expr], list[Expr]]:
        values = [ops.select(x, 0, index) for x in operands]
        length = ops.select(lengths, 0, index) if lengths is not None and is_given(lengths) else None
        if length is not None:
            values[states:] = [ops.slice_axis(x, 0, 0, length) for x in values[states:]]
        results = scan(
            *values, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions, builder=builder
        )
        if length is not None:
            results[states:] = [fit_length(x, 0, time) for x in results[states:]]
        return [], results

    _, sequences = _collecting_loop(builder, lambda index: ops.less(index, batch), row, [])
    return [_stacked(items, batch, operands) for items in sequences]


@converter("SequenceMap", since=17)
def sequence_map(first: Expr, *rest: Expr, body: Subgraph, builder: Builder) -> list[Expr]:
    length = ops.sequence_length(first)

    def step(index: Expr) -> tuple[list[Expr], list[Expr]]:
        return [], body(*(ops.sequence_at(x, index) if isinstance(x.type, SequenceType) else x for x in (first, *rest)))

    return _collecting_loop(builder, lambda index: ops.less(index, length), step, [])[1]
