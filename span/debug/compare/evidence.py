"""What a trace shows of its outputs: what they were joined from, and where a NaN in them began."""

import numpy as np

from span.debug.measures import is_numeric
from span.debug.tracing.steps import Step
from span.debug.tracing.trace import Trace
from span.ir.dtypes import Array, kind
from span.support.quoting import printable

# More pieces than this are the steps of a loop or the like, not quantities of different kinds.
_MOST_PARTS = 16


def joined_parts(trace: Trace, output: Step) -> Array | None:
    """For each element of an output that ends in a concatenation, the number of the operand that it came from."""
    chain = [output]
    while chain[-1].sources and (chain[-1].rearranges or chain[-1].converts):
        chain.append(chain[-1].operands[0])
    join = chain.pop()
    if join.label != "concat" or not 1 < len(join.operands) <= _MOST_PARTS or not join.size:
        return None
    parts: Array = join.evaluate([np.full(one.shape, number, np.float32) for number, one in enumerate(join.operands)])
    for step in (step for step in reversed(chain) if step.moves):
        parts = step.evaluate([parts, *map(trace.value, step.operands[1:])])
    return parts


def nan_origin(trace: Trace) -> list[str]:
    """A note on the first output that holds a NaN, which is followed back to the step that made it."""

    def has_nan(step: Step) -> bool:
        value = trace.value(step)
        arrays = value if isinstance(value, list | tuple) else [value]
        return any(is_numeric(x) and kind(x.dtype) in ("float", "complex") and (x != x).any() for x in arrays)

    outputs = ((name, step) for steps in trace.outputs for name, step in steps.items())
    for name, step in outputs:
        if has_nan(step):
            while earlier := next(filter(has_nan, step.operands), None):
                step = earlier
            place = step.expr.span.describe() if step.expr.span else printable(step.label)
            return [f"the NaN in {printable(name)} starts at {place}"]
    return []
