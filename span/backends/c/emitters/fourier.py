"""The discrete Fourier transform."""

import numpy as np

from span.backends.c import scalars
from span.backends.c.element_types import value_type
from span.backends.c.emitters.table import emits
from span.backends.c.lowering import Lowering, scratch
from span.backends.c.views import View
from span.ir.expr import Call, Expr


@emits("fft")
def _fft(lowering: Lowering, call: Call, x: Expr, *, axis: int, inverse: bool) -> View:
    source, result = lowering.view(x).with_last(axis), lowering.result(call)
    length = source.shape[-1]
    roots = View.of(np.exp((2j if inverse else -2j) * np.pi * np.arange(length) / length).astype(x.dtype))
    row, spare = scratch([length], x.dtype), scratch([length], x.dtype)
    with lowering.program.block(call) as block, block.loops(source.shape[:-1]) as index:
        with block.loop(length) as position:
            block.store(row, [position], block.load(source, [*index, position]))
        tables = block.address(row, written=True), block.address(spare, written=True), block.address(roots)
        done = block.declare(
            f"const {value_type(x.dtype)} *const", scalars.apply("fourier", x.dtype, *tables, str(length))
        )
        with block.loop(length) as position:
            block.store(result.with_last(axis), [*index, position], f"{done}[{position}]" + f" / {length}" * inverse)
    return result
