"""Each tool on a small model in which the refused operators are known."""

import importlib.util
import json
import sys

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import span
from span.cli.main import cli
from span.errors import MissingDependencyError, NotRunnableError
from span.partition import partition_for
from span.partition.tools.child import run_python
from tests.support.tflite_building import Graph, Tensor, apply, build, constant, feed

Q = (0.1, 0)


def like(x, name=None, dtype=None):
    return Tensor(dtype or x.dtype, x.q, x.shape, name)


def chain(x, *op_types, named=True):
    for at, op_type in enumerate(op_types):
        x = apply(op_type, x, out=like(x, f"t{at}" if named else ""))
    return x


def saved(tmp_path, *outputs):
    (tmp_path / "model.tflite").write_bytes(build(Graph(list(outputs))))
    return tmp_path / "model.tflite"


def listed(partition):
    return [(entry.span.source_name, entry.op, entry.handovers) for entry in partition.rejected]


def floats(*shape):
    return feed(np.ones(shape, np.float32))


def test_xnnpack_leaves_what_lies_between_its_parts(tmp_path):
    path = saved(tmp_path, chain(floats(2, 3), "ABS", "NEG", "LOG_SOFTMAX", "RELU", "ABS"))
    partition = partition_for(path, "xnnpack")
    assert listed(partition) == [("location: 2, output_name: t2", "LOG_SOFTMAX", 2)]
    assert len(partition.regions) == partition.details["delegated_parts"] == 2


def test_xnnpack_is_asked_about_a_branch(tmp_path):
    def arm(op_type):
        x = floats(2, 3)
        return Graph([apply(op_type, x, out=like(x, op_type.lower()))])

    x, arms = floats(2, 3), {"then_subgraph_index": arm("ABS"), "else_subgraph_index": arm("LOG_SOFTMAX")}
    path = saved(tmp_path, apply("IF", feed(np.ones(1, bool)), x, out=like(x), **arms))
    assert [entry.op for entry in partition_for(path, "xnnpack").rejected] == ["IF", "LOG_SOFTMAX"]


def test_a_file_that_litert_cannot_prepare(tmp_path):
    x = floats(2, 3)
    path = saved(tmp_path, apply("Warp", x, out=like(x), custom=b""))
    with pytest.raises(NotRunnableError, match="unresolved custom op: Warp"):
        partition_for(path, "xnnpack")
    result = CliRunner().invoke(cli, ["partition", str(path), "--for", "litert-gpu", "--json"])
    assert [entry["reason"] for entry in json.loads(result.output)["rejected"]] == ["the GPU delegate has no Warp"]


def half(*shape):
    return apply("DEQUANTIZE", constant(np.ones(shape, np.float16)), out=Tensor(shape=shape))


def dense(weights, bias):
    return apply("FULLY_CONNECTED", floats(2, 3), weights, bias, out=Tensor(shape=(2, 4)))


def add(*shape):
    return apply("ADD", floats(2, 3, 4, 5), floats(*shape), out=Tensor(shape=(2, 3, 4, 5)))


def pad(*shape):
    return apply("PAD", floats(*shape), [[0, 0]] * len(shape), out=Tensor(shape=shape))


def gather(dtype):
    return apply("GATHER", floats(5, 3), feed(np.zeros(2, dtype)), out=Tensor(shape=(2, 3)))


def cast(dtype):
    return apply("CAST", floats(3), out=Tensor(dtype, shape=(3,)))


def softmax(beta):
    return apply("SOFTMAX", floats(2, 3), out=Tensor(shape=(2, 3)), beta=beta)


@pytest.mark.parametrize(
    ("accepted", "refused", "reason"),
    [
        (dense(half(4, 3), half(4)), dense(floats(4, 3), floats(4)), "at most two operands"),
        (add(5), add(3, 4, 5), "do not broadcast"),
        (pad(2, 3, 4), pad(2, 3), "3 or 4 dimensions"),
        (gather(np.int32), gather(np.int64), "int32 vector"),
        (cast("int32"), cast("int64"), "a cast must be"),
        (softmax(1.0), softmax(2.0), "beta must be 1"),
    ],
)
def test_a_rule_of_the_gpu_delegate(tmp_path, accepted, refused, reason):
    assert partition_for(saved(tmp_path, accepted), "litert-gpu").rejected == []
    [rejection] = partition_for(saved(tmp_path, refused), "litert-gpu").rejected
    assert reason in rejection.reason


@pytest.mark.parametrize(
    ("name", "extra"), [("ethos-u85", "ethos-u"), ("tflite-micro", "micro"), ("openvino", "openvino")]
)
def test_a_missing_tool_names_its_extra(tmp_path, monkeypatch, name, extra):
    mod = span.load(saved(tmp_path, chain(floats(2), "ABS")))
    monkeypatch.setattr(importlib.util, "find_spec", lambda package: None)
    with pytest.raises(MissingDependencyError, match=rf'pip install "\.\[{extra}\]"'):
        partition_for(mod, name)


def test_a_tool_that_fails_is_quoted_without_its_traceback():
    with pytest.raises(NotRunnableError, match=r"refusals:\n  ValueError: no such layer$"):
        run_python("It", "-c", "raise ValueError('no such layer')")
    with pytest.raises(NotRunnableError, match="stopped: Terminated"):
        run_python("It", "-c", "import signal; signal.raise_signal(signal.SIGTERM)")


@pytest.mark.conformance
@pytest.mark.parametrize("named", [True, False])
def test_vela_gives_its_reason_for_the_right_one_of_two(tmp_path, named):
    small, x = feed(np.ones((1, 4), np.int8), Q), floats(1, 4)
    path = saved(tmp_path, chain(small, "TANH", named=named), apply("TANH", x, out=like(x, "wide" if named else "")))
    [rejection] = partition_for(path, "ethos-u55").rejected
    assert rejection.expr.dtype == np.float32 and "unsupported DataType Float32." in rejection.reason


@pytest.mark.conformance
def test_micro_reports_every_refusal_and_the_resolver(tmp_path):
    whole = feed(np.ones((2, 3), np.int32))
    quotient = apply("FLOOR_DIV", floats(2, 3), floats(2, 3), out=Tensor(shape=(2, 3)))
    path = saved(tmp_path, chain(quotient, "SIGN", "RELU6"), apply("NEG", whole, out=like(whole, "negated")))
    partition = partition_for(path, "tflite-micro")
    reasons = {entry.op: entry.reason for entry in partition.rejected}
    assert reasons.keys() == {"SIGN", "NEG"} and "no kernel for SIGN" in reasons["SIGN"] and "INT32" in reasons["NEG"]
    assert "MicroMutableOpResolver<3> resolver;\n  resolver.AddFloorDiv();\n  resolver.AddNeg();" in str(partition)


@pytest.mark.conformance
def test_openvino_names_a_node_in_a_branch_and_reports_no_usage(tmp_path, monkeypatch):
    text = """
    <ir_version: 10, opset_import: ["": 20]>
    net (float[3, 3] x, bool c) => (float y) {
        y = If(c) <then_branch = a () => (float d) { [odd] d = Det(x) },
                   else_branch = b () => (float s) { s = ReduceSum<keepdims=0>(x) }>
    }
    """
    onnx.save(onnx.parser.parse_model(text), tmp_path / "net.onnx")
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('usage was about to be reported')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    before = "openvino" in sys.modules
    [rejection] = partition_for(tmp_path / "net.onnx", "openvino").rejected
    assert (rejection.span.source_name, rejection.reason) == ("odd", "OpenVINO cannot convert Det")
    assert ("openvino" in sys.modules) == before
