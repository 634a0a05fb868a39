"""`ExprMutator` and `rewrite` are two faces of one driver."""

import pytest

import span
from span import ops
from span.ir.spans import Absorption
from span.passes import rewrite
from span.passes.patterns import is_call
from tests.support.rewrites import assert_same_module, module, node, op_names, result_flags, tensor, weight


class Hook(span.ExprMutator):
    def __init__(self, rule):
        self.rule = rule

    def visit_expr(self, expr):
        return self.rule(expr) or expr


def fuse(expr):
    if is_call(expr, "add") and is_call(product := expr.args[0], "matmul"):
        return ops.linear(product.args[0], product.args[1].mT, expr.args[1])
    return None


def expand(expr):
    return ops.maximum(expr.args[0] * 1.0, 0.0) if is_call(expr, "relu") else None


def remove(expr):
    return expr.args[0] if is_call(expr, "relu") else None


def dense():
    product = node("product", tensor("x", 2, 3) @ weight("w", 3, 5))
    mod = module(node("act", ops.relu(node("biased", product + weight("b", 5)))))
    return mod.replace(absorbed=(Absorption(span.Span("same", [span.Origin("test", "same")]), product.span),))


@pytest.mark.parametrize("rule", [fuse, expand, remove])
def test_a_hook_and_a_rule_leave_the_same_spans(rule):
    mod = dense()
    mutated = mod.transform(Hook(rule))
    assert_same_module(mutated, rewrite(mod, lambda expr, _: rule(expr)))
    assert all(mutated.find(name) for name in ("product", "same", "biased", "act"))


def test_a_wrapper_becomes_the_result_of_what_it_wraps():
    mod = module(node("act", ops.relu(tensor("x", 3))))
    wrapped = mod.transform(Hook(lambda expr: expr * 2.0 if is_call(expr, "relu") else None))
    assert op_names(wrapped) == ["relu", "multiply"]
    assert [expr.span.source_name for expr in wrapped.exprs()] == ["x", "act", "act", "act"]
    assert result_flags(wrapped) == [True, False, False, True]
    assert mod.main.body.span.is_result


def test_a_wrapper_with_a_span_of_its_own_leaves_the_node_as_it_is():
    mod = module(node("act", ops.relu(tensor("x", 3))))
    hook = Hook(lambda expr: node("probe", ops.tanh(expr)) if is_call(expr, "relu") else None)
    assert mod.transform(hook).main.body.args[0] is mod.main.body
    assert [(entry.absorbed.source_name, entry.survivor.source_name) for entry in hook.absorbed] == [("act", "probe")]


def test_a_wrapped_variable_or_weight_stays_the_same_object():
    x, w = tensor("x", 3), weight("w", 3)
    total = Hook(lambda expr: None if expr.operands else -expr).visit(node("sum", x + w))
    assert [negated.args[0] for negated in total.args] == [x, w]


def test_a_replacement_is_not_replaced_in_turn():
    a, b = tensor("a", 3), tensor("b", 3)
    assert Hook({a: b, b: a}.get).visit(node("difference", a - b)).args == (b, a)
