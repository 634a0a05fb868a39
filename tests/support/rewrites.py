"""Building small tagged modules, and checking what every rewrite and every round trip must keep."""

import itertools

import span
from span.ir.expr import pack
from span.ir.visit import walk
from tests.support.matching import assert_matches, sample
from tests.support.random_graphs import random_inputs, source_origins

_lines = itertools.count(1)


def node(name, made):
    """Tags `made` as a source node with a module and a line of its own."""
    frames = (span.Frame("net.py", next(_lines), "forward"),)
    return span.set_span(made, span.Origin("test", name, "Op", f"model.{name}", frames))


def tensor(name, *shape, dtype="float32"):
    return node(name, span.var(name, shape, dtype))


def weight(name, *shape, **options):
    return node(name, span.Constant(sample(*shape, seed=sum(name.encode()), **options), name=name))


def module(*outputs):
    """Whatever has no span yet becomes a node of its own, named after its op."""
    body = pack(outputs)
    for number, expr in enumerate(walk([body])):
        if expr.span is None and not isinstance(expr, span.Constant | span.Function):
            node(f"{expr.label}_{number}", expr)
    return span.Module.from_expr(span.set_span(body, "outputs"))


def op_names(mod):
    return [expr.op.name for expr in mod.exprs() if isinstance(expr, span.Call)]


def result_flags(mod):
    return [expr.span and expr.span.is_result for expr in mod.exprs()]


def check_pass(apply, mod, inputs=None, **tolerance):
    """The module after `apply`, which must keep values, types, spans and every node's place in `find`."""
    inputs = random_inputs(mod) if inputs is None else inputs
    weights = {name: array.copy() for name, array in mod.params.items()}
    result = apply(mod)
    span.verify_span(result)
    assert (result.inputs, result.outputs) == (mod.inputs, mod.outputs)
    assert_matches(span.run(result, inputs), span.run(mod, inputs), **tolerance)
    assert set(source_origins(result)) == set(source_origins(mod))
    for name in weights.keys() & result.params.keys():
        assert name.endswith(".folded") or name.startswith("const") or (result.params[name] == weights[name]).all()
    return result


def assert_same_module(actual, expected):
    """Equal in graph, interface, weights' names and every origin and frame."""
    assert span.structural_equal(actual, expected)
    assert [expr.span for expr in actual.exprs()] == [expr.span for expr in expected.exprs()]
    assert result_flags(actual) == result_flags(expected)
    assert actual.astext(detail="full") == expected.astext(detail="full")
    assert (actual.inputs, actual.outputs) == (expected.inputs, expected.outputs)
    assert (actual.aliases, actual.quantization) == (expected.aliases, expected.quantization)
    assert list(actual.absorbed) == list(expected.absorbed)
    assert actual.params.keys() == expected.params.keys()
