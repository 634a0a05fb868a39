import numpy as np
import pytest

import span
from importers import from_onnx
from tests.support.importing import op_names, source_names
from tests.support.matching import sample
from tests.support.onnx_models import (
    check_model,
    floats,
    node_model,
    parse,
    run_in_onnxruntime,
)

CHAIN = "g (float[2] x) => (float[2] y) { [a] p = Neg(x)  [b] q = Exp(p)  [c] y = Sub(q, p) }"
X = {"x": sample(2)}


def test_unsorted_nodes():
    model = parse("g (float[2] x) => (float[2] y) { y = Sub(q, p)  q = Exp(p)  p = Neg(x) }")
    assert source_names(check_model(model, X)) == ["Neg_2", "Exp_1", "Sub_0"]


def test_a_branch_that_captures_a_later_node():
    model = parse(
        """g (bool c, float[2] x) => (float[2] y) {
            y = If(c) <then_branch = t () => (p) { p = Exp(late) }, else_branch = e () => (q) { q = Abs(x) }>
            late = Neg(x)
        }"""
    )
    check_model(model, {"c": np.array(True), **X}, [np.exp(-X["x"])])


def test_repeated_node_names_have_distinct_origins():
    model = parse(CHAIN.replace("[b]", "[a]"))
    mod = check_model(model, X, run_in_onnxruntime(parse(CHAIN), X))
    assert len({expr.span.origins[0].id for expr in mod.find("a")}) == 2


def test_a_repeated_tensor_name_means_the_latest():
    model = parse("g (float[2] x) => (y) { y = Neg(x)  kept = Exp(y)  x = Abs(y)  y = Sub(kept, x) }")
    check_model(model, X, [np.exp(-X["x"]) - np.abs(X["x"])])


def test_initializers_listed_as_inputs_are_weights_unless_named():
    model = parse("g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Sub(x, w) }")
    assert list(check_model(model, X).inputs) == ["x"]
    assert list(check_model(model, {**X, "w": floats(5, 6)}, shape={"w": (2,)}).inputs) == ["x", "w"]


def test_sizes_that_are_left_open_are_each_a_symbol_of_their_own():
    model, _ = node_model("Neg", sample(1, 1, 1))
    first, second, third = model.graph.input[0].type.tensor_type.shape.dim
    first.dim_value, second.dim_param, third.dim_param = -1, "None", "None"
    assert len(set(check_model(model, {"in0": sample(2, 3, 5)}).inputs["in0"].shape)) == 3


@pytest.mark.parametrize("versions", [(11, 13), (13, 11)])
def test_an_opset_listed_twice(versions):
    model, inputs = node_model("Softmax", sample(2, 3, 5), axis=1, opset=versions[0])
    model.opset_import.add(domain="", version=versions[1])
    check_model(model, inputs)


def test_names_that_are_not_utf8():
    encoded = (
        parse(CHAIN.replace("[b]", "[bQQ]").replace(" x)", " xQQ)").replace("(x)", "(xQQ)"))
        .SerializeToString()
        .replace(b"QQ", b"\xff\xfe")
    )
    mod, _ = from_onnx(encoded)
    assert list(mod.inputs) == ["x\\xff\\xfe"] and op_names(mod.find("b\\xff\\xfe")) == ["exp"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Neg(x)", "Neg(y)", "cycle: '.' -> '.'"),
        ("Neg(x)", "Neg(p)", "cycle: 'a' -> 'a'"),
        ("Exp(p)", "Exp(ghost)", "the node 'b' reads 'ghost'"),
        ("y = Sub", "z = Sub", "an output is 'y'"),
        ("q = Exp(p)", "p = Exp(y)", "defines the tensor 'p' twice"),
    ],
)
def test_a_damaged_graph_names_the_cause(old, new, cause):
    with pytest.raises(span.InvalidModelError, match=cause):
        from_onnx(parse(CHAIN.replace(old, new)))
