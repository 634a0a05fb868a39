import subprocess
import sys

import numpy as np
import pytest
import tflite
from flatbuffers import flexbuffers

import span
from importers import from_tflite
from tests.support.importing import check_import, import_checked, op_names, source_names
from tests.support.matching import sample
from tests.support.tflite_building import Graph, Tensor, apply, build, constant, feed, model_object, serialized
from tests.support.tflite_reference import Reference

X, WEIGHT, BIAS = sample(2, 6), sample(4, 6), sample(4)


def network():
    x = feed(X, name="serving_default_x:0", signature=[-1, 6])
    weights = constant(WEIGHT, name="fc/weight"), constant(BIAS, name="fc/bias")
    hidden = apply("FULLY_CONNECTED", x, *weights, out=Tensor(name="hidden"), fused_activation_function="RELU")
    halves = apply(
        "SPLIT",
        1,
        apply("CAST", hidden, out=Tensor(name="same")),
        out=[Tensor(name="a"), Tensor(name="b")],
        num_splits=2,
    )
    return Graph([apply("SUB", *halves, out=Tensor(name="Call:0"))])


@pytest.fixture(scope="module")
def content():
    graph = network()
    return build(graph, [("serving_default", graph, ["x"], ["y"])])


@pytest.fixture
def path(content, tmp_path):
    (tmp_path / "modèle 1.bin").write_bytes(content)
    return tmp_path / "modèle 1.bin"


@pytest.mark.parametrize("form", [tflite.Model.GetRootAsModel, bytes, bytearray, memoryview])
def test_a_model_object_or_its_bytes(content, form):
    check_import(lambda **options: from_tflite(form(content), **options), [X], Reference(content)([X]))


def test_a_model_object_needs_no_file_identifier(content):
    model = tflite.Model.GetRootAsModel(content.replace(b"TFL3", bytes(4)))
    assert span.structural_equal(from_tflite(model)[0], from_tflite(content)[0])


def test_a_path_of_any_name(content, path):
    assert span.structural_equal(span.load(path), from_tflite(content)[0])
    assert span.structural_equal(from_tflite(str(path))[0], from_tflite(content)[0])


def test_names_of_one_several_and_no_expressions_and_of_several_results(content):
    mod, _ = from_tflite(content)
    dense, split = "location: 0, output_name: hidden", "location: 2, output_name: a, b"
    assert source_names(mod) == [f"{dense}_PART_0", dense, split, split, split, "location: 3, output_name: Call:0"]
    assert op_names(mod.find("location: 1, output_name: same")) == ["relu"]
    origin = mod.main.body.span.origins[0]
    assert (origin.framework, origin.op_type, origin.location) == ("tflite", "SUB", None)


def test_signature_keys_are_aliases(content):
    mod, _ = from_tflite(content, {"x": (5, 6)}, {"x": "float32"})
    assert mod.inputs == {"serving_default_x:0": span.TensorType((5, 6))} and list(mod.outputs) == ["Call:0"]
    assert mod.aliases == {"x": "serving_default_x:0", "y": "Call:0"}
    assert span.run(mod, {"x": sample(5, 6)})[0].shape == (5, 2)


def test_choosing_among_signatures():
    first, second = (Graph([apply(op_type, feed(X))]) for op_type in ("NEG", "ABS"))

    def chosen(keys, **options):
        signatures = [(key, graph, ["x"], ["y"]) for key, graph in zip(keys, (second, first), strict=False)]
        return op_names(from_tflite(build(first, signatures), **options)[0])

    assert chosen(["decode", "prefill"]) == ["negative"]
    assert chosen(["decode", "prefill"], signature="decode") == chosen(["only"]) == ["abs"]
    assert chosen(["serving_default", "other"]) == ["abs"]
    with pytest.raises(span.UsageError, match="no signature 'serve'; it has 'decode', 'prefill'"):
        chosen(["decode", "prefill"], signature="serve")


def test_outputs_may_be_inner_tensors(path):
    mod = span.load(path, outputs=["b", "hidden", "y"])
    hidden = np.maximum(X @ WEIGHT.T + BIAS, 0)
    assert list(mod.outputs) == ["b", "hidden", "Call:0"]
    check_import(lambda **k: span.load(path, outputs=["b", "hidden"], **k), [X], [hidden[:, 2:], hidden])
    with pytest.raises(span.UsageError, match="no tensor is named 'c'"):
        span.load(path, outputs=["c"])


def test_outputs_ahead_of_an_unsupported_operator():
    content = build(apply("Mystery", apply("NEG", feed(X), out=Tensor(name="before")), custom=b""))
    assert op_names(from_tflite(content, outputs=["before"])[0]) == ["negative"]


def test_missing_and_repeated_names():
    a, b = feed(X, name=""), feed(X, name="")
    mod, _ = import_checked(lambda **k: from_tflite(build([apply("ADD", a, b, out=Tensor(name=""))] * 2), **k))
    assert list(mod.inputs) == list(mod.outputs) == ["", "_1"]


@pytest.mark.parametrize("mmap", [True, False])
def test_weights_are_views_of_the_file(path, mmap):
    weight = from_tflite(path, mmap=mmap)[1]["fc/weight"]
    assert not weight.flags.writeable and np.array_equal(weight, WEIGHT)
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(WEIGHT.tobytes()))
        file.write(bytes(4))
    assert (weight[0, 0] == 0) == mmap


def test_a_buffer_that_the_caller_may_change_is_copied(content):
    buffer = bytearray(content)
    _, params = from_tflite(tflite.Model.GetRootAsModel(buffer))
    buffer[:] = bytes(len(buffer))
    assert np.array_equal(params["fc/weight"], WEIGHT)


def test_unfrozen_weights_and_fixed_inputs(content):
    mod, params = from_tflite(content, freeze_params=False)
    assert list(mod.inputs)[1:] == list(params) == ["fc/weight", "fc/bias"]
    assert span.structural_equal(span.bind_params_by_name(mod, params), from_tflite(content)[0])
    check_import(lambda **k: from_tflite(content, constants={"x": X}, **k), [], Reference(content)([X]))


def test_the_scales_of_inputs_and_outputs():
    x = feed(np.int8([1, 2]), (0.5, -3), name="x")
    mod, _ = from_tflite(build(apply("QUANTIZE", x, out=Tensor("uint8", (0.25, 7), name="y"))))
    assert mod.quantization == {"x": span.Quantization(0.5, -3), "y": span.Quantization(0.25, 7)}


def test_bad_arguments(content):
    with pytest.raises(span.InputError, match="dtypes cannot be changed"):
        from_tflite(content, dtype_dict={"x": "float16"})
    with pytest.raises(span.InputError, match="shape names 'z'"):
        from_tflite(content, {"z": (1, 6)})
    with pytest.raises(span.UsageError, match="got int"):
        from_tflite(3)


def test_a_custom_converter_gets_flexbuffer_options():
    options = {"gain": 2.5, "mode": "fast", "sizes": [1, 2], "nested": {"on": True}}
    content = build(apply("Gain", feed(X), None, out=Tensor(name="y"), custom=bytes(flexbuffers.Dumps(options))))

    def gain(inputs, attrs):
        assert attrs == options and inputs[1] is None
        return span.ops.exp(inputs[0]) * attrs["gain"]

    mod = check_import(lambda **k: from_tflite(content, custom_convert_map={"Gain": gain}, **k), [X], [np.exp(X) * 2.5])
    assert source_names(mod) == ["location: 0, output_name: y_PART_0", "location: 0, output_name: y"]


def test_a_custom_converter_overrides_a_builtin_and_sees_its_options():
    seen = []
    converters = {"ADD": lambda inputs, attrs: seen.append(attrs) or inputs[0] - inputs[1]}
    mod, _ = from_tflite(
        build(apply("ADD", feed(X), X, fused_activation_function="RELU6")), custom_convert_map=converters
    )
    assert op_names(mod) == ["subtract"] and seen == [{"fused_activation_function": "RELU6", "pot_scale_int16": True}]


def test_unsupported_operators_are_named_together():
    x = feed(X)
    for op_type in ("FlexPyFunc", "edgetpu-custom-op", "Mine", "Mine"):
        x = apply(op_type, x, custom=b"\1\2\3")
    model = model_object(apply("NEG", apply("SKIP_GRAM", x)))
    model.operatorCodes[-1].builtinCode = 999
    with pytest.raises(span.UnsupportedOpError) as raised:
        from_tflite(serialized(model))
    kinds = ["FlexPyFunc", "edgetpu-custom-op", "Mine", "Mine", "SKIP_GRAM", "BUILTIN_999"]
    assert [origin.op_type for origin in raised.value.nodes] == kinds
    assert all(hint in str(raised.value) for hint in ("TensorFlow's own PyFunc", "Edge TPU", "newer than the schema"))


def test_an_option_newer_than_the_schema_is_not_ignored():
    content = build(apply("FULLY_CONNECTED", feed(X), WEIGHT, BIAS, quant_spec=np.uint8([1, 2])))
    with pytest.raises(span.UnsupportedOpError, match="'field_5' is not supported"):
        from_tflite(content)


def test_an_opaque_operator_prints_and_refuses_to_run():
    content = build(apply("NEG", apply("Mine", feed(X), out=Tensor(shape=(2, 9)), custom=b"")))
    mod, _ = import_checked(lambda **k: from_tflite(content, unsupported="opaque", **k))
    assert op_names(mod) == ["opaque", "negative"] and mod.main.body.shape == (2, 9)
    with pytest.raises(span.TargetError, match="Mine"):
        span.run(mod, [X])


def test_neither_tensorflow_nor_litert_is_loaded(path):
    script = (
        "import sys, numpy, span; span.run(span.load(sys.argv[1]), [numpy.ones((1, 6), 'f')]);"
        "assert not {'tensorflow', 'ai_edge_litert', 'onnx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_an_input_of_unknown_rank_takes_any_shape():
    content = build(apply("NEG", feed(np.float32(1), name="x")))
    check_import(lambda **options: from_tflite(content, {"x": X.shape}, **options), [X], [-X])


def test_a_declared_result_type_is_never_replaced_by_one_of_our_own():
    with pytest.raises(span.UnsupportedOpError, match="computes int64, but its result 't1' is declared as int32"):
        from_tflite(build(apply("WHERE", feed(X > 0), out="int32")))
