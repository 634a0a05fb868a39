"""Integer matrix products and convolutions as exact float64 ones, since CUDA has no integer kernel for them.

Quantised data is small enough for one product. Anything wider is cut into limbs of a few bits, as in long
multiplication, and the partial results are summed in int64, which wraps just as the op does.
"""

import itertools

from span import ops
from span.ir.dims import product
from span.ir.dtypes import BOOL, FLOAT64, INT64, integer_range, is_integer
from span.ir.expr import Call, Constant, Expr
from span.ops.shapes import along_axis
from span.provenance.mutator import ExprMutator

# Short of float64's 53, so that rounding undoes the error of a Winograd or FFT convolution.
_EXACT_BITS = 44
# What a number of terms that is only known at run time is taken to fit in.
_DYNAMIC_TERM_BITS = 26
_DEEPEST_SEARCH = 6


class IntegerProducts(ExprMutator):
    def visit_call(self, call: Call) -> Expr:
        if call.op.name not in ("matmul", "conv", "conv_transpose") or not is_integer(call.dtype):
            return call
        a, b, *bias = call.args
        room = _EXACT_BITS - _term_bits(call)
        a_bits, b_bits = (_magnitude(side, _DEEPEST_SEARCH).bit_length() for side in (a, b))
        width = max(a_bits, b_bits, 1) if a_bits + b_bits <= room else max(room // 2, 1)
        terms: list[Expr] = []
        for (a_shift, a_limb), (b_shift, b_limb) in itertools.product(
            _limbs(a, a_bits, width), _limbs(b, b_bits, width)
        ):
            if (shift := a_shift + b_shift) < 8 * call.dtype.itemsize:
                term = ops.cast(ops.round(Call(call.op, [a_limb, b_limb], call.attrs)), INT64)
                terms.append(ops.shift_left(term, shift) if shift else term)
        result = ops.cast(sum(terms[1:], terms[0]), call.dtype)
        return result + along_axis(bias[0], 1, call.rank) if bias else result


def _term_bits(call: Call) -> int:
    """The bits of the most products that one element of the result sums."""
    a, b = call.args[:2]
    channels = 1 if call.op.name == "conv" else 0
    count = a.shape[-1] if call.op.name == "matmul" else b.shape[channels] * product(b.shape[2:])
    return count.bit_length() if isinstance(count, int) else _DYNAMIC_TERM_BITS


def _magnitude(x: Expr, depth: int) -> int:
    """A bound on the absolute value of an integer tensor's elements, from the ops that made it."""
    if isinstance(x, Constant):
        return max(-int(x.data.min(initial=0)), int(x.data.max(initial=0)))
    if x.dtype == BOOL:
        return 1
    low, high = integer_range(x.dtype)
    whole = max(-low, high)
    # A negative value would wrap to a large unsigned one.
    if not depth or not isinstance(x, Call) or low == 0:
        return whole
    if x.op.name in ("add", "subtract"):
        return min(sum(_magnitude(arg, depth - 1) for arg in x.args), whole)
    widening = x.op.name == "cast" and (is_integer(x.args[0].dtype) or x.args[0].dtype == BOOL)
    if widening or (x.op.moves == "first" and x.op.name != "pad"):
        return min(_magnitude(x.args[0], depth - 1), whole)
    return whole


def _limbs(x: Expr, bits: int, width: int) -> list[tuple[int, Expr]]:
    """Pairs of a shift and a float64 tensor, which shifted and summed give `x`. The last limb holds the sign."""
    wide = x if bits <= width and x.dtype.name != "uint64" else ops.cast(x, INT64)
    limbs = []
    for shift in range(0, max(bits, 1), width):
        limb = ops.shift_right(wide, shift) if shift else wide
        limbs.append((shift, ops.cast(ops.bitwise_and(limb, 2**width - 1) if shift + width < bits else limb, FLOAT64)))
    return limbs
