"""`span extract --native`. Each part is run by the format's own runtime."""

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import span
from importers.onnx import cutting
from tests.support import tflite_building as tfl
from tests.support.commands import span_command
from tests.support.onnx_models import parse, run_in_onnxruntime, with_weights

RANDOM = np.random.default_rng(0)
X, FIRST, SECOND = (RANDOM.normal(size=shape).astype("f") for shape in [(2, 32), (32, 32), (32, 32)])


def extracted(model, *arguments):
    part = model.with_stem("part")
    span_command("extract", model, "--native", *arguments, "-o", part)
    return part


@pytest.fixture
def layers(tmp_path):
    model = parse("""
        g (float[n, 32] x) => (float[n, 32] y) {
            [first] a = MatMul(x, v)
            [act] b = local.Twice(a)
            [second] c = MatMul(b, w)
            [last] y = LeakyRelu<alpha = 0.3>(c)
        }
        <domain: "local", opset_import: ["": 18]>
        Twice (p) => (q) { q = Add(p, p) }""")
    onnx.save(with_weights(model, v=FIRST, w=SECOND), tmp_path / "m.onnx", save_as_external_data=True)
    return tmp_path / "m.onnx"


def test_an_onnx_part_has_its_own_nodes_and_weights_and_no_others(layers):
    part = onnx.load(extracted(layers, "--from", "act"), load_external_data=False)
    onnx.checker.check_model(part, full_check=True)
    assert list(part.graph.node) == list(onnx.load(layers).graph.node)[2:]
    assert ([weight.name for weight in part.graph.initializer], list(part.functions)) == (["w"], [])
    assert part.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "n"
    np.testing.assert_allclose(run_in_onnxruntime(part, {"b": X})[0], np.maximum(z := X @ SECOND, 0.3 * z), atol=1e-5)


def test_the_whole_model_can_have_more_outputs(layers):
    part = onnx.load(extracted(layers, "--to", "y", "--to", "b"))
    assert (len(part.graph.node), [output.name for output in part.graph.output]) == (4, ["y", "b"])
    np.testing.assert_allclose(run_in_onnxruntime(part, {"x": X})[1], 2 * X @ FIRST, atol=1e-5)


def test_weights_too_large_for_protobuf_go_beside_the_part(layers, monkeypatch):
    monkeypatch.setattr(cutting, "_MOST_INLINE_BYTES", 100)
    part = extracted(layers, "--to", "second")
    assert part.stat().st_size < FIRST.nbytes
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(onnx.load(part).graph.initializer[1]), SECOND)


def test_what_a_branch_captures_is_an_input_and_a_fixed_input_is_stored(tmp_path):
    model = parse("""
        g (float[2] x, bool flag) => (float[2] y) {
            [before] a = Neg(x)
            y = If(flag) <then_branch = t () => (float[2] p) { p = Exp(a) },
                          else_branch = e () => (float[2] q) { q = Abs(a) }>
        }""")
    onnx.save(model, tmp_path / "m.onnx")
    part = onnx.load(extracted(tmp_path / "m.onnx", "--from", "before", "--constant", "flag=false"))
    assert run_in_onnxruntime(part, {"a": np.float32([-1, 2])})[0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--to", "secnd", "-o", "p.onnx"], "did you mean 'second'"),
        (["--from", "last", "--to", "first", "-o", "p.onnx"], "no output depends on 'y'"),
        (["--from", "act", "--to", "act", "-o", "p.onnx"], "both an input and an output"),
        (["--to", "act", "-o", "p.span"], "must end in .onnx"),
        (["--to", "act"], "name one with -o"),
    ],
)
def test_a_cut_that_makes_no_sense_writes_nothing(layers, monkeypatch, arguments, message):
    monkeypatch.chdir(layers.parent)
    assert message in span_command("extract", layers, "--native", *arguments, status=2).output
    assert not list(layers.parent.glob("p.*"))


def test_a_tflite_part_keeps_its_quantisation_and_its_signature(tmp_path):
    scales = np.linspace(0.001, 0.002, 4).tolist()
    weights = [tfl.constant(RANDOM.integers(-99, 99, (4, 4), "i1"), (scales, [0] * 4, 0)) for _ in range(2)]
    x = tfl.feed(np.int8([[5, -90, 60, 7]]), (0.1, 3), "x")
    hidden = tfl.apply("FULLY_CONNECTED", x, weights[0], None, out=tfl.Tensor("int8", (0.03, -7), (1, 4), "hidden"))
    y = tfl.apply("FULLY_CONNECTED", hidden, weights[1], None, out=tfl.Tensor("int8", (0.01, 1), (1, 4), "y"))
    main = tfl.Graph([y])
    (tmp_path / "m.tflite").write_bytes(tfl.build(main, [("serve", main, ["audio"], ["scores"])]))

    def run(path, **inputs):
        return Interpreter(str(path)).get_signature_runner("serve")(**inputs)

    middle = run(extracted(tmp_path / "m.tflite", "--to", "hidden"), audio=x.fed)
    tail = extracted(tmp_path / "m.tflite", "--from", "hidden")
    np.testing.assert_array_equal(run(tail, **middle)["scores"], run(tmp_path / "m.tflite", audio=x.fed)["scores"])
    assert span.load(tail).quantization["hidden"].zero_point == -7
    assert weights[0].data not in tail.read_bytes()
    assert tail.read_bytes().index(weights[1].data) % 16 == 0


def test_a_tflite_part_keeps_the_subgraphs_that_it_calls(tmp_path):
    def arm(op_type):
        return tfl.Graph([tfl.apply(op_type, tfl.feed(np.float32([0, 0])), out=tfl.Tensor(shape=(2,)))])

    def branch(flag, value, then, otherwise, name):
        arms = {"then_subgraph_index": arm(then), "else_subgraph_index": arm(otherwise)}
        return tfl.apply("IF", flag, value, out=tfl.Tensor(shape=(2,), name=name), **arms)

    flag, x = tfl.feed([False], name="flag"), tfl.feed(np.float32([1, -4]), name="x")
    y = branch(flag, branch(flag, x, "EXP", "SIN", "middle"), "NEG", "ABS", "y")
    (tmp_path / "m.tflite").write_bytes(tfl.build([y]))
    part = extracted(tmp_path / "m.tflite", "--from", "middle")
    assert len(schema.ModelT.InitFromPackedBuf(part.read_bytes(), 0).subgraphs) == 3
    interpreter = Interpreter(str(part))
    interpreter.allocate_tensors()
    for details, value in zip(interpreter.get_input_details(), (x.fed, flag.fed), strict=True):
        interpreter.set_tensor(details["index"], value)
    interpreter.invoke()
    assert interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).tolist() == [1, 4]
