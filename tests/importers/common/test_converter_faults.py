"""A converter's fault is reported, and an arm that is left out on purpose is listed."""

import json

import numpy as np
import onnx
import pytest

import span
from importers import from_onnx, from_pytorch, from_tensorflow, from_tflite
from importers.common.control_flow import branch
from importers.common.converters import ConverterTable
from importers.common.driver import Outputs, import_model
from importers.common.options import ImportOptions
from span import ops
from tests.importers.common.test_driver import Node, positive
from tests.support.commands import span_command


def onnx_model(body, outputs="float[2] y"):
    header = '<ir_version: 10, opset_import: ["": 21]>'
    return onnx.parser.parse_model(f"{header} g (float[2] x, bool c) => ({outputs}) {{ {body} }}")


def either(then, otherwise, name="pick", result="y"):
    arms = f"then_branch = t () => (float[2] a) {{ {then} }}, else_branch = e () => (float[2] b) {{ {otherwise} }}"
    return f"[{name}] {result} = If<{arms}>(c)"


def raises(error):
    def convert(inputs, attrs):
        raise error

    return convert


@pytest.mark.parametrize(
    "convert",
    [
        lambda inputs, attrs: ops.rellu(inputs[0]),
        lambda inputs, attrs: attrs["missing"],
        lambda inputs, attrs: "no expression",
        lambda inputs, attrs: [inputs[0], inputs[0]],
        lambda inputs, attrs: [],
        raises(ValueError("not written yet")),
    ],
)
@pytest.mark.parametrize("arms", [("[act] a = Relu(x)", "b = Neg(x)"), ("a = Neg(x)", "[act] b = Relu(x)")])
def test_a_custom_converter_that_fails_inside_a_branch_is_reported(arms, convert):
    with pytest.raises(span.ConversionError) as caught:
        from_onnx(onnx_model(either(*arms)), custom_convert_map={"Relu": convert})
    assert caught.value.span.source_name == "act"


def test_a_value_error_that_no_one_raised_on_purpose_is_a_crash():
    # As if it were one of our own converters.
    scope = {"__name__": "importers.toy"}
    exec(
        "def unpack(x):\n    rows, columns = x.shape\ndef refuse(x):\n    raise ValueError('it needs a matrix')", scope
    )

    def imported(converter):
        def convert(builder):
            x = builder.input("x", (2,), "float32")
            arm = lambda: builder.emit(Node("inner", "Op"), lambda: converter(x))  # noqa: E731
            return Outputs(
                [("y", builder.emit(Node("if", "If"), lambda: branch(builder, positive(x), arm, lambda: [x]))[0])]
            )

        return import_model("toy", ConverterTable(), ImportOptions.of(), convert, nodes=list)[0]

    assert 'omitted_arm="then"' in str(imported(scope["refuse"]))
    with pytest.raises(span.ConversionError, match="not enough values to unpack"):
        imported(scope["unpack"])


@pytest.mark.parametrize("saved", [False, True])
def test_check_lists_every_arm_that_was_left_out(saved, tmp_path):
    untypable = "[swap] {} = Transpose<perm = [1, 0]>(x)"
    inner = either("a = Neg(x)", untypable.format("b"), "inner", "n") + " b = Abs(n)"
    body = either(untypable.format("a"), inner, "outer", "u") + either("a = Neg(u)", "b = Abs(u)", "sound")
    onnx.save(onnx_model(body), path := tmp_path / "m.onnx")
    if saved:
        span.save(span.optimize(span.load(path)), path := tmp_path / "m.span")
    arms = json.loads(span_command("check", path, "--json").stdout)["omitted_arms"]
    assert sorted((arm["span"]["source_name"], arm["arm"]) for arm in arms) == [("inner", "else"), ("outer", "then")]
    assert all("transpose" in arm["reason"] and "in swap" in arm["reason"] for arm in arms)
    text = span_command("check", path).stdout
    assert "2 branch arms were left out" in text and "the then arm of outer (If)" in text and "in swap" in text


def test_check_lists_no_arm_of_a_sound_branch(tmp_path):
    onnx.save(onnx_model(either("a = Neg(x)", "b = Abs(x)")), tmp_path / "m.onnx")
    assert json.loads(span_command("check", tmp_path / "m.onnx", "--json").stdout)["omitted_arms"] == []
    assert "left out" not in span_command("check", tmp_path / "m.onnx").stdout


def twice(inputs, attrs):
    return [inputs[0], -inputs[0]]


def by_onnx():
    return from_onnx(onnx_model("y = Relu(x)"), custom_convert_map={"Relu": twice})


def by_torch(reader):
    import torch

    from tests.support.pytorch_checks import prepared

    source = prepared(reader, torch.nn.ReLU().eval(), [torch.ones(2)])
    return from_pytorch(source, [("x", (2,))], custom_convert_map={"aten::relu": twice})


def by_tensorflow():
    import tensorflow as tf

    function = tf.function(lambda x: tf.nn.relu(x), autograph=False).get_concrete_function(tf.TensorSpec([2]))
    return from_tensorflow(function, custom_convert_map={"Relu": twice})


def by_tflite():
    from tests.support.tflite_building import apply, build, feed

    return from_tflite(build(apply("RELU", feed(np.ones(2, "float32")))), custom_convert_map={"RELU": twice})


@pytest.mark.parametrize(
    "load",
    [by_onnx, lambda: by_torch("traced"), lambda: by_torch("exported"), by_tensorflow, by_tflite],
    ids=["onnx", "torchscript", "export", "tensorflow", "tflite"],
)
def test_too_many_results_are_an_error(load):
    with pytest.raises(span.ConversionError, match=r"has 1 result, .* 2") as caught:
        load()
    assert "relu" in caught.value.span.node.op_type.lower()


def test_optional_outputs_that_an_onnx_node_leaves_out_may_be_returned():
    mod, _ = from_onnx(onnx_model("y = Dropout(x)"), custom_convert_map={"Dropout": twice})
    assert mod.main.body is mod.main.params[0]
