"""Elementwise arithmetic, comparisons, casts and random numbers."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from importers.common.nodes import Unsupported
from importers.tflite.converters.activations import fused, fused_bounds
from importers.tflite.converters.table import converter, plain, quantized
from importers.tflite.nodes import Node, encoding_of
from importers.tflite.tensor_data import PACKED_BITS
from span import ops
from span.ir.dtypes import BOOL, INT32, INT64
from span.ir.expr import Expr, const
from span.ops import quantized as q
from span.ops.fourier import fit_length
from span.ops.quantized.encoding import Encoding, steps
from span.ops.shapes import index_vector, vector_sizes

_UNARY: dict[str, Callable[[Expr], Expr]] = {
    "CEIL": ops.ceil,
    "COMPLEX_ABS": ops.abs,
    "COS": ops.cos,
    "FLOOR": ops.floor,
    "IMAG": ops.imag,
    "LOGICAL_NOT": ops.logical_not,
    "NEG": ops.negative,
    "REAL": ops.real,
    "ROUND": ops.round,
    "SIGN": ops.sign,
    "SIN": ops.sin,
    "SQUARE": lambda x: x * x,
}
_BINARY: dict[str, Callable[[Expr, Expr], Expr]] = {
    "ATAN2": ops.atan2,
    "BITWISE_XOR": ops.bitwise_xor,
    "FLOOR_DIV": ops.floor_divide,
    "FLOOR_MOD": ops.mod,
    "LOGICAL_AND": ops.logical_and,
    "LOGICAL_OR": ops.logical_or,
    "POW": ops.power,
    "RIGHT_SHIFT": lambda x, count: ops.shift_right(x, ops.clip(count, 0, 8 * x.dtype.itemsize - 1)),
}
_ARITHMETIC: dict[str, tuple[Callable[[Expr, Expr], Expr], Callable[..., Expr]]] = {
    "ADD": (ops.add, q.quantized_add),
    "DIV": (ops.divide, q.quantized_divide),
    "MUL": (lambda a, b: ops.logical_and(a, b) if a.dtype == BOOL else a * b, q.quantized_multiply),
    "PRELU": (ops.prelu, q.quantized_prelu),
    "SQUARED_DIFFERENCE": (lambda a, b: _UNARY["SQUARE"](a - b), q.quantized_squared_difference),
    "SUB": (ops.subtract, q.quantized_subtract),
}
_COMPARISONS = {
    "EQUAL": ops.equal,
    "GREATER": ops.greater,
    "GREATER_EQUAL": ops.greater_equal,
    "LESS": ops.less,
    "LESS_EQUAL": ops.less_equal,
    "NOT_EQUAL": ops.not_equal,
}


@plain(*_UNARY)
def unary(x: Expr, *, node: Node) -> Expr:
    return _UNARY[node.op_type](x)


@plain(*_BINARY)
def binary(a: Expr, b: Expr, *, node: Node) -> Expr:
    return _BINARY[node.op_type](a, b)


@plain(*_ARITHMETIC, ignored=["pot_scale_int16"])
def arithmetic(a: Expr, b: Expr, *, fused_activation_function: str = "NONE", node: Node) -> Expr:
    return fused(_ARITHMETIC[node.op_type][0](a, b), fused_activation_function)


@quantized(*_ARITHMETIC)
def quantized_arithmetic(
    a: Expr, b: Expr, *, fused_activation_function: str = "NONE", pot_scale_int16: bool = False, node: Node
) -> Expr:
    if node.dtype != a.dtype:
        raise Unsupported("its result must have the dtype of its operands")
    left, right, output = map(encoding_of, (node.input(0), node.input(1), node.output))
    if node.op_type == "PRELU":
        # On 16-bit data the slopes still have 8 bits.
        b = ops.cast(b, a.dtype)
    powers_of_two = pot_scale_int16 and all(math.frexp(scale)[0] == 0.5 for scale, _ in (left, right, output))
    if powers_of_two and a.dtype == np.int16 and not node.for_micro:
        # With scales that are powers of two, the finer operand is rounded before the sum.
        a, b, left, right = _reencoded(a, left, output), _reencoded(b, right, output), output, output
    bounds = fused_bounds(node, fused_activation_function)
    return _ARITHMETIC[node.op_type][1](a, b, left=left, right=right, output=output, bounds=bounds)


def _reencoded(x: Expr, old: Encoding, new: Encoding) -> Expr:
    return x if old == new else q.requantize(x, input=old, output=new, dtype=x.dtype, rounding="away")


@converter("MAXIMUM", "MINIMUM")
def extreme(a: Expr, b: Expr, *, node: Node) -> Expr:
    return (ops.maximum if node.op_type == "MAXIMUM" else ops.minimum)(a, b)


@plain("ADD_N")
def add_n(*terms: Expr) -> Expr:
    return functools.reduce(ops.add, terms)


@plain(*_COMPARISONS)
def comparison(a: Expr, b: Expr, *, node: Node) -> Expr:
    return _COMPARISONS[node.op_type](a, b)


@quantized(*_COMPARISONS)
def quantized_comparison(a: Expr, b: Expr, *, node: Node) -> Expr:
    """Real values are compared after rounding to 1/256."""

    def rounded(x: Expr, encoding: Encoding) -> Expr:
        return q.requantize(steps(x, encoding[1], INT32) * 256, input=(encoding[0], 0), output=(1, 0), dtype=INT32)

    return _COMPARISONS[node.op_type](rounded(a, encoding_of(node.input(0))), rounded(b, encoding_of(node.input(1))))


@converter("SELECT", "SELECT_V2")
def select(condition: Expr, a: Expr, b: Expr, *, node: Node) -> Expr:
    """In the first version, a vector of conditions picks whole rows."""
    if node.op_type == "SELECT" and condition.rank == 1 < a.rank:
        condition = ops.expand_dims(condition, axes=range(1, a.rank))
    return ops.where(condition, a, b)


@converter("CAST", ignored=["in_data_type", "out_data_type"])
def cast(x: Expr, *, node: Node) -> Expr:
    if node.output.type_name in PACKED_BITS:
        raise Unsupported(f"{node.output.type_name} is supported for constants only")
    return ops.cast(x, node.dtype)


@plain("BITCAST")
def bitcast(x: Expr, *, node: Node) -> Expr:
    """A wider element stands for a last axis of narrower ones, lowest first."""
    old, new = x.dtype.itemsize, node.dtype.itemsize
    if old != new:
        x, widest = ops.bitcast(x, dtype=f"uint{8 * old}"), f"uint{8 * max(old, new)}"
        shifts = const(np.arange(0, 8 * max(old, new), 8 * min(old, new)), widest)
        if old > new:
            x = ops.cast(ops.shift_right(ops.expand_dims(x, axes=[-1]), shifts), f"uint{8 * new}")
        else:
            x = ops.reduce_sum(ops.shift_left(ops.cast(x, widest), shifts), axes=[-1])
    return ops.bitcast(x, dtype=node.dtype)


@plain("BUCKETIZE")
def bucketize(x: Expr, *, boundaries: list[float]) -> Expr:
    values = ops.expand_dims(x if x.dtype == np.float64 else ops.cast(x, np.float32), axes=[-1])
    return ops.reduce_sum(ops.cast(ops.greater_equal(values, const(boundaries, values.dtype)), INT32), axes=[-1])


@plain("RFFT2D")
def rfft2d(x: Expr, lengths: Expr) -> Expr:
    rows, columns = vector_sizes(lengths)
    spectrum = ops.rfft(fit_length(fit_length(x, -2, rows), -1, columns))
    return spectrum if rows == 1 else ops.fft(spectrum, axis=-2)


@plain("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", ignored=["seed", "seed2"])
def random(shape: Expr, *, node: Node) -> Expr:
    draw: Any = ops.random_uniform if node.op_type == "RANDOM_UNIFORM" else ops.random_normal
    result: Expr = draw(ops.cast(shape, INT64), dtype=node.dtype)
    return result


@plain("MULTINOMIAL", ignored=["seed", "seed2"])
def multinomial(logits: Expr, count: Expr, *, node: Node) -> Expr:
    """The class that is greatest after Gumbel noise is added has the softmax's distribution."""
    shape = index_vector([ops.size(logits, 0), count, ops.size(logits, 1)])
    noise = ops.log(-ops.log(ops.random_uniform(shape, dtype=logits.dtype)))
    return ops.cast(ops.argmax(ops.expand_dims(logits, axes=[1]) - noise, axis=2), node.dtype)
