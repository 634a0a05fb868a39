import pytest

import span
from span import ops
from tests.support.rewrites import check_pass, module, node, op_names, tensor

ARITHMETIC = ["add", "subtract", "multiply", "divide", "sqrt", "reduce_sum"]


def test_composites_expand_through_several_levels_and_keep_their_name():
    mod = module(node("norm", ops.layer_norm(tensor("x", 3, 5), axes=[1], epsilon=1e-5)))
    result = check_pass(lambda mod: span.legalize(mod, ARITHMETIC), mod)
    assert set(op_names(result)) == set(ARITHMETIC)
    assert {expr.span.source_name for expr in result.exprs()} == {"x", "norm"}
    assert result.main.body.span is mod.main.body.span


def test_a_supported_composite_stays():
    mod = module(ops.softmax(tensor("x", 3, 5), axis=1))
    assert span.legalize(mod, ["softmax"]) is mod


def test_bodies_are_expanded_too():
    x = tensor("x", 3)
    mod = module(*ops.cond(ops.greater(ops.reduce_sum(x), 0.0), lambda: [ops.relu(x)], lambda: [x]))
    assert "relu" not in op_names(check_pass(lambda mod: span.legalize(mod, ["maximum", "greater", "reduce_sum"]), mod))


def test_an_operand_that_the_expansion_drops_is_still_found():
    x = tensor("x", 2, 3)
    mod = module(ops.tile(x, node("repeats", ops.shape_of(x))))
    result = check_pass(lambda mod: span.legalize(mod, ["shape_of", "reshape", "broadcast_to"]), mod)
    assert "shape_of" not in op_names(result)
    assert result.main.body in result.find("repeats")


def test_what_cannot_be_expanded_is_named_with_its_span():
    with pytest.raises(span.TargetError, match=r"(?s)cannot handle exp\(.*gate .*net.py"):
        span.legalize(module(node("gate", ops.sigmoid(tensor("x", 3)))), [*ARITHMETIC, "negative"])


def test_an_unknown_name_is_refused():
    with pytest.raises(span.UsageError, match="no op named 'Relu'"):
        span.legalize(module(tensor("x", 3)), ["Relu"])


def test_what_is_supported_must_be_listed():
    with pytest.raises(span.UsageError, match="list of op names or a predicate"):
        span.legalize(span.Module.from_expr(span.var("x")), None)
