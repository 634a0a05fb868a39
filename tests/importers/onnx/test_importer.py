import numpy as np
import onnx
import pytest
from onnx import TensorProto

import span
from importers import from_onnx
from span import ops
from tests.support.importing import import_checked, op_names, source_names
from tests.support.matching import assert_matches, sample
from tests.support.onnx_models import (
    check_model,
    floats,
    ints,
    node_model,
    parse,
    run_in_onnxruntime,
)

DENSE = """g (float[batch, 3] x, float[1] gain) => (float[batch, 2] y)
    <float[2, 3] w = {1, -2, 3, 4, 5, -6}, float[2] b = {0.5, -1.5}> {
    [fc] h = Gemm <transB = 1> (x, w, b)
    [drop] kept = Dropout(h)
    [act] a = Relu(kept)
    y = Mul(a, gain)
}"""
INPUTS = {"x": sample(5, 3), "gain": floats(2)}
CUSTOM = """g (float[n, 3] x) => (float[n, 3] y) <float[n, 3] a, float[unk, 3] b> {
    [first] a = local.Warp <amount = 2.0, mode = "fast"> (x, "", x)
    [second] b = local.Warp <amount = 3.0, mode = "fast"> (a, "", x)
    [third] y = local.Corr(b)
}"""


def test_names_of_nodes_that_emit_several_expressions_none_and_one():
    mod = check_model(parse(DENSE), INPUTS)
    assert source_names(mod) == ["fc_PART_0", "fc_PART_1", "fc", "act", "Mul_3"]
    assert source_names(mod.find("drop")) == ["fc"]
    origin = mod.find("act")[0].span.origins[0]
    assert (origin.framework, origin.node, origin.op_type, origin.scope) == ("onnx", "act", "Relu", "")


def test_each_result_of_a_node_carries_its_name():
    model = parse(
        """g (float[4, 3] x) => (at) {
            [halves] a, b = Split <num_outputs = 2> (x)  [difference] d = Sub(a, b)  [where] at = NonZero(d)
        }"""
    )
    mod = check_model(model, {"x": floats([1, 2, 3], [4, 5, 6], [1, 0, 3], [0, 5, 0])})
    assert source_names(mod) == ["halves", "halves", "halves", "difference", "where_PART_0", "where"]
    with pytest.raises(span.TargetError, match=r"(?s)vm.*where_PART_0"):
        span.create_executor("graph", mod).evaluate()


def test_a_proto_its_bytes_and_its_file_give_one_module(tmp_path):
    model, path = parse(DENSE), tmp_path / "modèle 1.bin"
    before = model.SerializeToString()
    path.write_bytes(before)
    first, *others = from_onnx(model)[0], from_onnx(before)[0], from_onnx(str(path))[0], span.load(path)
    assert all(span.structural_equal(first, other) and str(first) == str(other) for other in others)
    assert model.SerializeToString() == before


def test_changing_the_proto_afterwards_changes_nothing():
    model = parse(DENSE)
    mod, params = from_onnx(model)
    model.graph.node[2].doc_string = "net.py(3): forward"
    model.graph.initializer[0].float_data[0] = 99
    assert params["w"][0, 0] == 1 and mod.find("act")[0].span.location is None


def test_shape_dtype_and_constants():
    mod, _ = from_onnx(parse(DENSE), {"x": (7, 3)}, constants={"gain": 2.0})
    assert mod.inputs == {"x": span.TensorType((7, 3))} and mod.outputs == {"y": span.TensorType((7, 2))}
    mod, _ = from_onnx(parse("g (float[2] x) => (y) { y = Neg(x) }"), dtype={"x": "int32"})
    assert mod.outputs["y"] == span.TensorType((2,), "int32")
    with pytest.raises(span.InputError, match="'z'"):
        from_onnx(parse(DENSE), {"z": (1,)})


def test_opset_overrides_the_models():
    model, inputs = node_model("Softmax", sample(2, 3, 5), axis=1, opset=13)
    check_model(
        model, inputs, run_in_onnxruntime(node_model("Softmax", sample(2, 3, 5), axis=1, opset=11)[0], inputs), opset=11
    )


def test_weights_as_parameters():
    frozen, weights = from_onnx(parse(DENSE))
    mod, params = from_onnx(parse(DENSE), freeze_params=False)
    assert list(mod.inputs) == ["x", "gain", "w", "b"] and not weights["w"].flags.writeable
    assert_matches(span.run(mod, INPUTS | params), span.run(frozen, INPUTS))
    assert span.structural_equal(span.bind_params_by_name(mod, params), frozen)


def test_outputs_selects_inner_tensors_and_converts_only_what_they_need(tmp_path):
    model = parse(DENSE.replace("Mul", "local.Unknown"))
    onnx.save(model, tmp_path / "m.onnx")
    mod = span.load(tmp_path / "m.onnx", outputs=["a", "h"])
    a, h = span.run(mod, INPUTS)
    assert list(mod.outputs) == ["a", "h"] and (a == np.maximum(h, 0)).all()
    with pytest.raises(span.UsageError, match="no tensor named 'fc'; try 'h'"):
        span.load(tmp_path / "m.onnx", outputs=["fc"])


def test_every_unsupported_node_is_listed():
    with pytest.raises(span.UnsupportedOpError, match=r"local::Warp +2 nodes +first") as caught:
        from_onnx(parse(CUSTOM))
    assert [origin.node for origin in caught.value.nodes] == ["first", "second", "third"]


def test_custom_converters_get_operands_and_attributes():
    def warp(inputs, attrs):
        assert inputs[1] is None and attrs["mode"] == "fast"
        return inputs[0] * attrs["amount"] + inputs[2]

    x, converters = sample(5, 3), {"local::Warp": warp, "local::Corr": lambda inputs, attrs: ops.exp(inputs[0])}
    mod = check_model(parse(CUSTOM), {"x": x}, [np.exp(10 * x)], custom_convert_map=converters)
    assert source_names(mod) == ["first_PART_0", "first", "second_PART_0", "second", "third"]


def test_a_custom_converter_overrides_a_built_in_one():
    mod, _ = from_onnx(parse(DENSE), custom_convert_map={"Relu": lambda inputs, attrs: ops.tanh(inputs[0])})
    assert op_names(mod.find("act")) == ["tanh"]


def test_opaque_nodes_keep_their_declared_types():
    mod, _ = import_checked(lambda **spans: from_onnx(parse(CUSTOM), unsupported="opaque", **spans))
    assert [str(mod.find(name)[0].shape) for name in ("first", "second")] == ["(n, 3)", "(?, 3)"]
    with pytest.raises(span.TargetError, match="local::Warp"):
        span.run(mod, [sample(5, 3)])


@pytest.mark.parametrize(
    ("node", "opset", "reason"),
    [
        ("Relu <sharpness = 2> (x)", 18, "'sharpness'"),
        ("ReduceMean <axes = [0]> (x)", 18, "'axes'"),
        ('Gelu <approximate = "sigmoid"> (x)', 20, "approximate is 'sigmoid'"),
        ("Round(x)", 9, "older than"),
        ("Relu(x)", 999, "newer than"),
    ],
)
def test_what_would_be_misread_is_refused(node, opset, reason):
    with pytest.raises(span.UnsupportedOpError, match=reason):
        from_onnx(parse(f"g (float[2] x) => (y) {{ y = {node} }}", opset))


def test_a_type_error_names_the_node():
    with pytest.raises(span.TypeCheckError, match=r"(?s)inner sizes.*fc \(Gemm\)"):
        from_onnx(parse(DENSE), {"x": (1, 4)})


def test_an_input_of_unknown_rank_asks_for_its_shape():
    with pytest.raises(span.InputError, match="shape="):
        from_onnx(parse("g (float[] x) => (y) { y = Neg(x) }"))


def test_an_output_named_like_an_operator_or_an_input():
    model = parse("g (float[2, 3] x) => (softmax, float[2, 3] x) { [softmax] s = Softmax(x)  softmax = Neg(s) }")
    assert list(check_model(model, {"x": sample(2, 3)}).outputs) == ["softmax", "x"]


@pytest.mark.parametrize("length", [3000, pytest.param(100_000, marks=pytest.mark.conformance)])
def test_a_long_chain_imports_prints_and_runs(length):
    nodes = [onnx.helper.make_node("Add", [f"v{index}", "v0"], [f"v{index + 1}"]) for index in range(length)]
    ends = [[onnx.helper.make_tensor_value_info(f"v{index}", TensorProto.INT64, [1])] for index in (0, length)]
    mod, _ = from_onnx(onnx.helper.make_model(onnx.helper.make_graph(nodes, "chain", *ends)), opset=18)
    assert str(mod).count("/* Add_") == length
    assert span.run(mod, [ints(2)])[0] == 2 * (length + 1)
