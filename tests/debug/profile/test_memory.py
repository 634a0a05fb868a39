"""Peaks worked out by hand."""

import json

import numpy as np
import onnx
from click.testing import CliRunner

import span
from importers import from_onnx
from span import ops
from span.cli.main import cli
from span.debug.profile.memory import memory_peak
from tests.support.matching import sample


def tag(expr, name, line):
    return span.set_span(expr, span.Origin("test", name, "Layer", "net", (span.Frame("net.py", line),)))


def alive(peak):
    return [(tensor.name, tensor.bytes) for tensor in peak.tensors]


def test_a_skip_connection_stays_alive_and_weights_and_parts_do_not_count():
    x = tag(span.var("x", ("batch", 4)), "x", 1)
    stem = tag(x @ span.const(sample(4, 8)), "stem", 2)
    wide = tag(ops.relu(stem @ ops.transpose(span.const(sample(32, 8)), perm=[1, 0])), "wide", 3)
    narrow = tag(wide @ span.const(sample(32, 8)), "narrow", 4)
    peak = memory_peak(span.Module.from_expr(tag(narrow + stem, "sum", 5)), {"x": sample(3, 4)})
    assert alive(peak) == [("wide", 384), ("stem", 96), ("narrow", 96)]
    assert (peak.bytes, peak.span.source_name) == (576, "narrow")
    lines = str(peak).splitlines()
    assert lines[0] == "Live activations peak at 576 bytes, while narrow at net.py:4 runs"
    assert lines[2].startswith("wide") and lines[2].endswith("384  net.py:3")


def test_nodes_run_in_the_files_order():
    text = """
    <ir_version: 10, opset_import: ["": 20]>
    net (float[100] x) => (float[1] y) {
        [a] a = Relu(x)
        [b] b = Abs(x)
        [c] c = Neg(x)
        [ra] ra = ReduceMax(a)
        [rb] rb = ReduceMax(b)
        [rc] rc = ReduceMax(c)
        y = Sum(ra, rb, rc)
    }
    """
    mod, _ = from_onnx(onnx.parser.parse_model(text))
    assert sorted(alive(memory_peak(mod, {"x": sample(100)}))) == [("a", 400), ("b", 400), ("c", 400), ("x", 400)]


def test_an_early_output_lives_to_the_end_and_each_result_of_a_node_alone():
    first, second = ops.split(span.var("x", (10,)), [2, 8], 0)
    mod = span.Module.from_expr(span.Tuple([first, ops.tile(ops.reduce_sum(second, keepdims=True), [50])]))
    assert [tensor.bytes for tensor in memory_peak(mod, {"x": sample(10)}).tensors] == [200, 8, 4]


def test_a_size_that_depends_on_the_data():
    found = tag(ops.nonzero(tag(span.var("x", (5,)), "x", 1)), "found", 2)
    peak = memory_peak(span.Module.from_expr(found), {"x": np.float32([1, 0, 1, 1, 0])})
    assert alive(peak) == [("found", 24), ("x", 20)]


def test_results_and_inputs_whose_types_do_not_give_their_sizes():
    values, positions = ops.top_k(span.var("x", (None,)), span.var("k", (), "int64"))
    peak = memory_peak(span.Module.from_expr(span.Tuple([values, positions])), {"x": sample(9), "k": np.array(2)})
    assert [tensor.bytes for tensor in peak.tensors] == [36, 16, 8, 8]


def test_a_loop_adds_the_peak_of_its_body():
    def body(total):
        return [tag(ops.reduce_sum(tag(ops.broadcast_to(total, [100]), "spread", 3)), "summed", 4)]

    [result] = ops.while_loop(lambda total: ops.less(total, 1e3), body, [tag(span.var("x", ()), "x", 1)])
    peak = memory_peak(span.Module.from_expr(result), {"x": np.float32(1)})
    assert alive(peak)[0] == ("spread", 400) and peak.bytes == 408


def test_a_profile_has_the_peak(tmp_path):
    mod = span.Module.from_expr(tag(ops.tile(tag(span.var("x", (5,)), "x", 1), [3]), "tiled", 2))
    assert span.profile(mod).memory.bytes == 80
    span.save(mod, path := str(tmp_path / "model.span"))
    assert "Live activations peak at 80 bytes, while tiled" in CliRunner().invoke(cli, ["profile", path]).output
    memory = json.loads(CliRunner().invoke(cli, ["profile", path, "--json"]).output)["memory"]
    assert [(t["bytes"], t["span"]["origins"][0]["location"]["line"]) for t in memory["tensors"]] == [(60, 2), (20, 1)]


def test_a_module_that_computes_nothing():
    assert alive(memory_peak(span.Module.from_expr(span.var("x", (3,))), {"x": sample(3)})) == [("x", 12)]
