import pytest

import span
from span import ops
from tests.support.importing import source_names


@pytest.fixture
def x():
    return span.set_span(span.var("x", [4]), "x")


def test_the_result_has_the_name_and_the_rest_are_numbered_left_to_right(x):
    result = span.set_span(ops.relu(ops.sin(ops.exp(x)) + ops.cos(x)), "node")
    lines = {expr.op.name: expr.span.source_name for expr in span.Module.from_expr(result).exprs()[1:]}
    assert lines == {
        "exp": "node_PART_0",
        "sin": "node_PART_1",
        "cos": "node_PART_2",
        "add": "node_PART_3",
        "relu": "node",
    }


def test_numbers_start_afresh_and_earlier_spans_stay(x):
    second = span.set_span(ops.exp(-span.set_span(ops.exp(-x), "first")), "second")
    assert source_names(span.Module.from_expr(second)) == ["first_PART_0", "first", "second_PART_0", "second"]
    assert x.span.source_name == "x"


def test_constants_carry_the_name_and_use_no_number(x):
    result = span.set_span(ops.exp(x * 2.0), "node")
    product = result.args[0]
    assert (product.args[1].span.source_name, product.span.source_name) == ("node", "node_PART_0")


def test_several_results_and_their_call_all_carry_the_name(x):
    halves = span.set_span(ops.split(-x, 2), "split")
    assert source_names(span.Module.from_expr(span.Tuple(halves, span.Span("out")))) == [
        "split_PART_0",
        *["split"] * 3,
        "out",
    ]


def test_it_returns_the_very_objects_so_sharing_survives(x):
    shared = ops.exp(x)
    results = (ops.sin(shared), [ops.cos(shared), {"state": shared}], None, 3)
    assert span.set_span(results, "node") is results
    assert results[0].args[0] is results[1][0].args[0] is shared
    assert shared.span.source_name == "node"


def test_captured_parameters_carry_the_name(x):
    [result] = span.set_span(ops.cond(span.var("flag", [], "bool"), lambda: [ops.exp(x)], lambda: [x]), "if")
    assert [branch.params[0].span.source_name for branch in result.functions] == ["if", "if"]
    assert result.then_branch.body.span.source_name == "if_PART_0"


def test_the_filler_is_a_mutator_with_a_suffix_and_takes_an_origin(x):
    origin = span.Origin("onnx", "dense", "Gemm", "head.fc")
    filler = span.SpanFiller(origin, suffix="#")
    result = filler.visit(ops.exp(-x))
    assert isinstance(filler, span.ExprMutator)
    assert (result.args[0].span.source_name, result.span.origins) == ("dense#0", (origin,))


def test_a_span_is_written_once(x):
    with pytest.raises(span.UsageError, match="written once"):
        x.span = span.Span("other")


def test_verify_span_lists_what_is_untagged(x):
    untagged = ops.sin(x)
    with pytest.raises(span.MissingSpanError, match="1 expression:\n  <sin") as raised:
        span.verify_span(span.Module.from_expr(span.Call("exp", [untagged], span=span.Span("exp"))))
    assert raised.value.exprs == [untagged]
