import pytest

import span
from importers import from_onnx
from tests.support.importing import source_names
from tests.support.matching import sample
from tests.support.onnx_models import check_model, check_node, ints, parse, run_in_onnxruntime

FUNCTIONS = """
<domain: "local", opset_import: ["": 12]>
Scale <factor: float = 3.0, axis> (a, shift) => (b) {
    k = Constant <value_float: float = @factor> ()
    scaled = Mul(a, k)  soft = Softmax <axis: int = @axis> (scaled)  b = Clip(soft, shift)
}
<domain: "local", opset_import: ["": 12, "local": 1]>
Twice <by> (a) => (c) { b = local.Scale <factor: float = @by> (a)  c = local.Scale <axis = 2> (b) }
"""
X = {"x": sample(2, 3, 5)}


def calling(body, functions=FUNCTIONS):
    return parse(f"g (float[2, 3, 5] x) => (float[2, 3, 5] y) {{ {body} }}{functions}", opset=12)


def test_attributes_defaults_and_nesting():
    mod = check_model(calling("[one] p = local.Twice <by = -2.0> (x)  [two] y = local.Scale(p)"), X)
    computed = [expr for expr in mod.exprs() if isinstance(expr, span.Call)]
    assert {(origin.node, origin.op_type) for expr in computed for origin in expr.span.origins} == {
        ("one", "local::Twice"),
        ("two", "local::Scale"),
    }
    assert source_names(mod.find("two")) == ["two_PART_0", "two_PART_1", "two_PART_2", "two"]


def test_a_function_follows_its_own_opset():
    model = calling("y = local.Scale(x)")
    expected = run_in_onnxruntime(model, X)
    model.opset_import[0].version = 13
    check_model(model, X, expected)


def test_an_operator_that_the_standard_defines_by_a_body():
    scores, labels = sample(3, 5, 2), ints([0, 4], [1, 1], [3, 2])
    mod = check_node("SoftmaxCrossEntropyLoss", scores, labels, sample(5, low=0.1), ignore_index=1)
    assert {origin.op_type for expr in mod.find("node") for origin in expr.span.origins} == {"SoftmaxCrossEntropyLoss"}


def test_an_unsupported_operator_inside_is_reported_at_the_call():
    model = calling("[call] y = local.Twice <by = 1.0> (x)", FUNCTIONS.replace("Mul", "local.Odd"))
    with pytest.raises(span.UnsupportedOpError) as caught:
        from_onnx(model)
    assert [(origin.node, origin.op_type) for origin in caught.value.nodes] == [("call", "local::Odd")]
    mod, _ = from_onnx(model, custom_convert_map={"local::Odd": lambda inputs, attrs: inputs[0] * inputs[1]})
    span.verify_span(mod)


def test_a_function_that_calls_itself():
    with pytest.raises(span.InvalidModelError, match="calls itself"):
        from_onnx(calling("y = local.Scale(x)", FUNCTIONS.replace("Mul", "local.Twice")))


def test_calls_that_multiply_are_refused_before_any_is_expanded():
    header = '<domain: "local", opset_import: ["": 12, "local": 1]>'
    doubling = [f"{header} F{n} (a) => (c) {{ b = local.F{n + 1}(a)  c = local.F{n + 1}(b) }}" for n in range(60)]
    with pytest.raises(span.InvalidModelError, match="expand to more than"):
        from_onnx(calling("y = local.F0(x)", "\n".join(doubling)))
