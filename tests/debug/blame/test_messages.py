"""What tools print, each with the model that made it print that."""

import json
import re

import pytest

import span
from importers import from_tflite
from span.debug.blame import blame
from tests.support.commands import span_command
from tests.support.tflite_building import build
from tests.support.tool_failures import FAILURES, MESSAGES, gather_in_a_loop, gathers

RECORDED = json.loads(MESSAGES.read_text())


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    loaded = {}

    def load(name):
        write = FAILURES[name].mended or FAILURES[name].model
        if write not in loaded:
            loaded[write] = span.load(write(tmp_path_factory.mktemp("model")), unsupported="opaque")
        return loaded[write]

    return load


def nodes(found):
    return list(dict.fromkeys(expr.span.node.node for expr in found.exprs if expr.operands))


def check(mod, message, failure):
    found = blame(mod, message)
    # TensorFlow puts the names of the calls that it inlined before a node's.
    assert sorted(re.sub(r"^\w*PartitionedCall/", "", name) for name in nodes(found)) == failure.nodes, found.notes
    assert found.candidates == failure.candidates and (found.exprs or found.notes)


@pytest.mark.parametrize("name", FAILURES)
def test_a_recorded_message_leads_to_its_node(model_of, name):
    mod, message = model_of(name), RECORDED[name]
    if "tool_failures.py" in message:
        # The line may have moved since the message was recorded.
        line = mod.find(FAILURES[name].nodes[0])[-1].span.location.line
        message = re.sub(r'(?<=tool_failures.py", line )\d+', str(line), message)
    check(mod, message, FAILURES[name])


@pytest.mark.conformance
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FAILURES)
def test_what_the_tool_prints_today_leads_to_it_too(model_of, tmp_path, name):
    check(model_of(name), FAILURES[name].provoke(tmp_path), FAILURES[name])


@pytest.mark.parametrize("name", FAILURES)
def test_a_message_leads_nowhere_in_another_model(name):
    x = span.set_span(span.var("x", (3,)), "x")
    for number, node in enumerate(["y", "r", "table", "clash", "first", "Add_12", "picked"]):
        x = span.set_span(span.ops.sin(x), span.Origin("onnx", node, "Sin"))
        x = span.set_span(span.ops.cos(x), span.Origin("tflite", f"location: {number}, output_name: t", "COS"))
    found = blame(span.Module.from_expr(x), RECORDED[name])
    # OpenVINO's kernels have types of their own, so one that differs is only a reason for doubt.
    assert not found.exprs or ("[CPU]" in RECORDED[name] and found.candidates and "Sin in the model" in found.notes[-1])


# These follow the format strings in the sources of onnx-tensorrt and coremltools, and logs that users have published.
@pytest.mark.parametrize(
    ("model", "message", "expected"),
    [
        (
            "onnxruntime: a size",
            '[E] [TRT] ModelImporter.cpp:963: While parsing node number 2 [Reshape -> "y"]:',
            ["table"],
        ),
        ("onnxruntime: a size", "While parsing node number 0 [Reshape]:", ["column"]),
        ("onnxruntime: a size", "While parsing node number 1 [Reshape]:", []),
        ("onnxruntime: a size", "In node 2 (importReshape): UNSUPPORTED_NODE: Assertion failed", ["table"]),
        ("onnxruntime: a size", "In node 2 (importResize): UNSUPPORTED_NODE: Assertion failed", []),
        ("onnxruntime: a size", "In node 1 (importFallbackPluginImporter): UNSUPPORTED_NODE", ["sum"]),
        (
            "onnxruntime: a size",
            "In node 0 with name: column and operator: Reshape (importReshape): INVALID_NODE",
            ["column"],
        ),
        ("onnxruntime: a size", "for node {ForeignNode[(Unnamed Layer* 12) [Shuffle]...sum + table]}.)", ["sum"]),
        ("onnxruntime: a size", "for node {ForeignNode[column + sum...table]}.)", ["column", "table"]),
        ("onnxruntime: a custom op", "[I] [TRT] No importer registered for op: Warp. Attempting to import", ["warp"]),
        ("torch.onnx: traced", "PyTorch convert function for op 'special_i0e' not implemented.", ["1/special_i0e"]),
        (
            "torch.onnx: an argument",
            "ERROR - converting 'adaptive_avg_pool2d' op (located at: '2/17'):",
            ["2/adaptive_avg_pool2d_1"],
        ),
        ("torch.onnx: an argument", "ERROR - converting 'adaptive_avg_pool2d' op (located at: 'head/17'):", []),
    ],
)
def test_the_messages_of_tensorrt_and_core_ml(model_of, model, message, expected):
    assert nodes(blame(model_of(model), message)) == expected


def test_a_number_is_of_the_main_graph_unless_a_loop_follows():
    mod = from_tflite(build(gather_in_a_loop()))[0]
    assert nodes(blame(mod, "Node number 1 (GATHER) failed to invoke.")) == ["location: 1, output_name: safe"]
    assert nodes(blame(mod, "Node number 0 (ABS) failed to invoke.")) == ["location: 0, output_name: size"]


def test_the_command_says_why_it_does_not_believe_a_message(tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(build(gathers()))
    text = span_command("blame", path, "Node number 2 (GATHER) failed to invoke.", status=1).output
    assert "the type of node 2 is EXP, not GATHER" in text and "another model" in text
    report = json.loads(span_command("blame", path, "Didn't find op for builtin opcode 'GATHER'", "--json").output)
    assert report["candidates"] and report["names"] == ["GATHER"]
    assert span_command("blame", path, "GATHER").output.startswith("GATHER: 2 nodes")


def test_the_command_underlines_the_call(tmp_path):
    (source := tmp_path / "net.py").write_text("y = exp(x) + exp(z)\n")
    origin = span.Origin("pytorch", "second", "aten::exp", frames=(span.Frame(str(source), 1, columns=(13, 19)),))
    span.save(span.Module.from_expr(span.set_span(span.ops.exp(span.var("z")), origin)), tmp_path / "m.span")
    assert (
        "    y = exp(x) + exp(z)\n                 ^^^^^^\n"
        in span_command("blame", tmp_path / "m.span", "second").output
    )


def test_a_huge_message_is_read(model_of):
    noise = "Node (" * 50_000 + "\n" + "a.py" * 50_000 + "\n"
    assert nodes(blame(model_of("onnxruntime: a size"), noise + RECORDED["onnxruntime: a size"])) == ["table"]
