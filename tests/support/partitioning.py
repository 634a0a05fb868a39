"""What every partition must keep."""

import span
from tests.support.matching import assert_matches


def check_partition(mod, partition, inputs, tolerance=1e-5, steps=0):
    """The interface, the spans and the numbers. Folded weights may change the order of a sum."""
    result = partition.mod
    assert (result.inputs, result.outputs, list(result.state)) == (mod.inputs, mod.outputs, list(mod.state))
    span.verify_span(result)
    assert {expr.function for expr in result.exprs() if isinstance(expr, span.Apply)} == set(partition.regions)
    before, after = (span.create_executor("vm", module).evaluate() for module in (mod, result))
    for _ in range(2 if mod.state else 1):
        assert_matches(after.outputs_for((), inputs), before.outputs_for((), inputs), tolerance, steps)
