"""The check that every converter test goes through, so that none can forget the spans."""

import re

import numpy as np

import span
from span.backends.executor import first_dynamic_expr, name_inputs
from span.ir.dims import substitute
from span.ir.values import as_value, shape_fits
from tests.support.matching import OPERATOR, assert_matches
from tests.support.targets import check_on_backend


def import_checked(importer):
    """Call `importer(spans=...)` both ways, check the spans, and return both modules."""
    mod, bare = _module(importer(spans=True)), _module(importer(spans=False))
    span.verify_span(mod)
    assert_every_line_has_a_span(mod)
    assert all(expr.span is None for expr in bare.exprs())
    assert span.structural_equal(mod, bare)
    assert str(bare) == mod.astext(include_spans=False)
    return mod, bare


def check_import(importer, inputs, expected, tolerance=OPERATOR, steps=0):
    """Import with and without spans, run both, and compare with the source framework's list of outputs."""
    mod, bare = import_checked(importer)
    actual = run_checking_types(mod, inputs)
    assert_matches(actual, expected, tolerance, steps)
    if any(isinstance(expr, span.Call) and expr.op.name.startswith("random") for expr in mod.exprs()):
        assert_matches(span.run(bare, inputs), expected, tolerance, steps)
    else:
        kind = "vm" if first_dynamic_expr(bare) else "graph"
        assert_matches(_call(span.create_executor(kind, bare).evaluate(), inputs), actual, tolerance=0)
    check_on_backend(mod, [(inputs, expected)], tolerance, steps)
    return mod


def check_calls(importer, calls, tolerance=OPERATOR, steps=0):
    """For a stateful model: `calls` pairs inputs with expected outputs, in order, from the initial state."""
    mod, bare = import_checked(importer)
    for module in (mod, bare):
        function = span.create_executor("vm", module).evaluate()
        for inputs, expected in calls:
            assert_matches(_call(function, inputs), expected, tolerance, steps)
        function.reset()
        assert_matches(_call(function, calls[0][0]), calls[0][1], tolerance, steps)
    check_on_backend(mod, calls, tolerance, steps)
    return mod


def run_checking_types(mod, inputs):
    """`span.run`, which also holds each value to the shape and the known elements inferred for it."""
    sizes = {}
    given = name_inputs(mod, (), inputs) if isinstance(inputs, dict) else name_inputs(mod, inputs, {})
    for name, type_ in mod.inputs.items():
        as_value(given[name], type_, name, sizes)

    def observe(expr, operands, value, seconds):
        if isinstance(expr.type, span.TensorType):
            assert value.dtype == expr.dtype and shape_fits(expr.shape, value.shape, sizes), (expr, value.shape, sizes)
            if expr.known is not None and expr.known.dtype == object:
                for dim, element in zip(expr.known.flat, value.flat, strict=True):
                    assert not isinstance(size := substitute(dim, sizes), int) or size == element, (expr, value)

    outputs = _call(span.create_executor("vm", mod, observer=observe).evaluate(), inputs)
    for type_, value in zip(mod.outputs.values(), outputs, strict=True):
        if isinstance(type_, span.TensorType):
            assert isinstance(value, np.ndarray) and shape_fits(type_.shape, value.shape, sizes), (type_, value.shape)
    return outputs


def assert_every_line_has_a_span(mod):
    lines = [line for line in str(mod).split("\n") if line.startswith("  ")]
    assert lines
    assert [line for line in lines if not re.search(r" /\* .+ \*/;?$", line)] == []


def source_names(exprs):
    """The source names of the computed expressions among `exprs`, or in a module."""
    exprs = exprs.exprs() if isinstance(exprs, span.Module) else exprs
    return [expr.span.source_name for expr in exprs if not isinstance(expr, span.Var | span.Constant)]


def op_names(exprs):
    exprs = exprs.exprs() if isinstance(exprs, span.Module) else exprs
    return [expr.op.name for expr in exprs if isinstance(expr, span.Call)]


def _module(imported):
    return imported if isinstance(imported, span.Module) else imported[0]


def _call(function, inputs):
    return function.outputs_for((), inputs) if isinstance(inputs, dict) else function.outputs_for(inputs, {})
