"""Checks one op against a reference, in every form that a back end may meet it."""

import span
from span.ir.op import all_ops
from tests.support.importing import run_checking_types
from tests.support.matching import OPERATOR, assert_matches


def check_op(build, inputs, expected, tolerance=OPERATOR):
    """`build` gets a variable for each input: with static shapes, then with a symbol for each size above 1.

    Each graph runs as it is, and again with every composite expanded.
    """
    primitives = [name for name, op in all_ops().items() if op.decomposition is None]
    for symbolic in (False, True):
        params = [
            span.var(f"x{index}", [f"n{size}" if symbolic and size > 1 else size for size in value.shape], value.dtype)
            if value.dtype.kind in "fc"
            else span.var(f"x{index}", value.shape, value.dtype)
            for index, value in enumerate(inputs)
        ]
        results = build(*params)
        several = isinstance(results, list)
        mod = span.Module(span.Function(params, span.Tuple(results) if several else results))
        expanded = span.legalize(mod, lambda call: call.op.name in primitives or _cannot_expand(call))
        for module in (mod, expanded):
            assert_matches(
                run_checking_types(module, list(inputs)), list(expected) if several else [expected], tolerance
            )


def _cannot_expand(call):
    return call.attrs.get("channels_last") is False
