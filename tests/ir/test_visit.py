import sys

import numpy as np
import pytest

import span
from span import ops
from tests.support.importing import op_names, source_names


class ReluToMaximum(span.ExprMutator):
    def visit_call(self, call):
        return ops.maximum(call.args[0] * 1.0, 0.0) if call.op.name == "relu" else call


class DropNegation(span.ExprMutator):
    def visit_call(self, call):
        return call.args[0] if call.op.name == "negative" else call


def tagged(*steps):
    value = span.set_span(span.var("x", [3]), "x")
    for name, step in steps:
        value = span.set_span(step(value), name)
    return span.Module.from_expr(value)


def test_a_visitor_sees_each_expression_once_after_its_operands():
    class Record(span.ExprVisitor):
        def __init__(self):
            self.seen = []

        def visit_call(self, call):
            self.seen.append(call.op.name)

        def visit_tuple(self, tuple_):
            self.seen.append("tuple")

    shared = ops.exp(span.var("x", [2]))
    record = Record()
    record.visit(span.Tuple([ops.sin(shared), ops.cos(shared)]))
    assert record.seen == ["exp", "sin", "cos", "tuple"]


def test_a_mutator_keeps_sharing_and_hands_spans_on():
    mod = tagged(("act", ops.relu), ("twice", lambda y: y + y)).transform(ReluToMaximum())
    assert op_names(mod) == ["multiply", "maximum", "add"]
    assert source_names(mod) == ["act", "act", "twice"]
    span.verify_span(mod)


def test_a_mutator_that_changes_nothing_returns_the_same_objects():
    mod = tagged(("act", ops.exp))
    assert ReluToMaximum().visit(mod["main"]) is mod["main"]


def test_a_removed_node_is_still_found_after_further_rewrites():
    mod = tagged(("act", ops.relu), ("flip", ops.negative), ("last", ops.exp))
    mod = mod.transform(DropNegation()).transform(ReluToMaximum())
    assert op_names(mod.find("flip")) == ["maximum"]


def test_a_mutator_reaches_into_loops():
    x = span.var("x", [2])
    _, result = ops.while_loop(
        lambda i, _: ops.less(i, 2), lambda i, v: [i + 1, ops.relu(v - x)], [span.const(0), x * 3]
    )
    mod = span.Module.from_expr(result).transform(ReluToMaximum())
    assert "relu" not in op_names(mod)
    assert span.run(mod, [[1.0, -1.0]])[0].tolist() == [1, 1]


def test_a_hook_must_return_an_expression():
    class Forgetful(span.ExprMutator):
        def visit_call(self, call):
            pass

    with pytest.raises(span.UsageError, match=r"Forgetful\.visit_call must return"):
        Forgetful().visit(ops.exp(span.var("x")))


def test_a_deep_graph_needs_no_recursion():
    depth = 20 * sys.getrecursionlimit()
    value = span.var("x", [1])
    for _ in range(depth):
        value = -value
    mod = span.Module.from_expr(span.set_span(value, "chain"))
    assert len(str(mod).split("\n")) == depth + 2
    assert span.structural_equal(mod, mod)
    assert span.run(mod, [np.ones(1, "float32")])[0].tolist() == [1]
    assert op_names(mod.transform(DropNegation())) == []
