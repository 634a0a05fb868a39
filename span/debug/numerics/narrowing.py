"""What a narrower float could not hold."""

from collections.abc import Iterator, Sequence

import numpy as np

from span.debug.numerics.report import Trouble
from span.debug.ranges import Range
from span.errors import TypeCheckError, UsageError, counted
from span.ir.dtypes import DTypeLike, as_dtype, float_limits, is_float
from span.ir.expr import Call, Constant
from span.ir.values import Value

# The operand that must not become zero.
_DIVISOR = {"divide": 1, "log": 0, "rsqrt": 0}
_BOUNDS = ("clip", "minimum", "maximum")


class NarrowFloat:
    def __init__(self, given: DTypeLike) -> None:
        refusal = UsageError(f"dtype is the float to check against, such as float16 or bfloat16, not {given!r}")
        try:
            dtype = as_dtype(given)
        except TypeCheckError as error:
            raise refusal from error
        if not is_float(dtype):
            raise refusal
        limits = float_limits(dtype)
        self.name = dtype.name
        self.largest = float(limits.max)
        self._smallest_normal = float(limits.smallest_normal)
        self._rounds_to_zero = float(limits.smallest_subnormal) / 2

    def out_of_range(self, result: Range, inherited: Sequence[Range] = ()) -> Iterator[tuple[Trouble, str]]:
        """What is wrong with `result`, unless it was already wrong with one of `inherited`."""
        if result.peak > self.largest and not any(found.peak > self.largest for found in inherited):
            yield "overflow", f"values up to {result.peak:.4g}, and {self.name} ends at {self.largest:.5g}"
        if self._is_subnormal(result) and not any(map(self._is_subnormal, inherited)):
            limit = f"{self.name} loses precision below {self._smallest_normal:.3g}"
            yield "underflow", f"no value above {result.peak:.3g}, and {limit}"

    def may_spoil(self, call: Call) -> bool:
        return call.op.name in _DIVISOR or any(isinstance(arg, Constant) for arg in call.args)

    def spoiled(
        self, call: Call, operands: Sequence[Value], ranges: Sequence[Range | None]
    ) -> Iterator[tuple[Trouble, str]]:
        """Operands that the narrow type would spoil, although the result as computed is in range."""
        for arg, found in zip(call.args, ranges, strict=True):
            if isinstance(arg, Constant) and found is not None and call.op.name not in _BOUNDS:
                what = f"the weight {found.name}" if found.name else "a constant"
                if found.peak > self.largest:
                    yield "overflow", f"{what} of up to {found.peak:.4g}, and {self.name} ends at {self.largest:.5g}"
                elif 0 < found.peak <= self._rounds_to_zero:
                    yield "underflow", f"{what} of at most {found.peak:.3g}, which is zero in {self.name}"
        if (position := _DIVISOR.get(call.op.name)) is not None and is_float(operands[position].dtype):
            magnitudes = np.abs(operands[position])
            if count := int(((magnitudes > 0) & (magnitudes <= self._rounds_to_zero)).sum()):
                yield "underflow", f"an operand with {counted(count, 'value')} that would be zero in {self.name}"

    def _is_subnormal(self, found: Range) -> bool:
        return 0 < found.peak < self._smallest_normal
