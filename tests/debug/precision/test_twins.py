"""Choosing the layers that a quantiser has to leave alone. The real quantisers are then run with the list."""

import numpy as np
import onnx
import pytest

import span
from span.debug.effects.twin_sites import twin_sites
from span.debug.precision.twins import Twin
from tests.support.verdicts import graph, normal

DATA = [[normal(8, 32, seed=seed)] for seed in range(16)]
OTHERS = [[normal(8, 32, seed=seed) * np.float32(0.9)] for seed in range(20, 26)]
WEIGHTS = {f"w{at}": np.linalg.qr(normal(32, 32, seed=at))[0] for at in range(5)}
# One weight that multiplies a dead channel leaves a few steps for all the others of its layer.
WEIGHTS["w1"][:, 0], WEIGHTS["w2"][0, 0] = 0, 40
BODY = """h0 = MatMul(x, w0)  t0 = Tanh(h0)  h1 = MatMul(t0, w1)  t1 = Tanh(h1)  h2 = Gemm(t1, w2)  t2 = Tanh(h2)
    h3 = MatMul(t2, w3)  t3 = Tanh(h3)  y = MatMul(t3, w4)"""
SOURCE = graph("(float[N,32] x) => (float[N,32] y)", BODY, **WEIGHTS)
REQUIRE = ["sqnr_db>=25"]


def quantised(kind, folder, excluded=(), model=SOURCE):
    quantization = pytest.importorskip("onnxruntime.quantization")

    class Calibration(list):
        def get_next(self):
            return self.pop() if self else None

    onnx.save(model, source := folder / "float.onnx")
    path, options = folder / f"{len(excluded)}.onnx", {"nodes_to_exclude": list(excluded)}
    if kind == "dynamic":
        quantization.quantize_dynamic(source, path, **options)
    else:
        feeds = Calibration({"x": x} for [x] in DATA)
        quantization.quantize_static(source, path, feeds, quant_format=quantization.QuantFormat[kind], **options)
    return path


@pytest.mark.parametrize("kind", ["QDQ", "QOperator", "dynamic"])
def test_onnxruntime_meets_the_requirement_with_our_list(tmp_path, kind):
    twin = quantised(kind, tmp_path)
    assert not span.compare(SOURCE, twin, data=OTHERS[:1], require=REQUIRE, on="none").ok
    choice = span.choose_precision(SOURCE, twin, data=DATA, require=REQUIRE)
    assert choice.ok and [one.source_name for one in choice.keep] == ["h2"] and choice.kept[0].cause == "weights"
    assert f"nodes_to_exclude={choice.exclusions('onnxruntime')}" in str(choice)
    assert ("calibrated on" in str(choice)) == (kind != "dynamic")
    again = quantised(kind, tmp_path, choice.exclusions("onnxruntime"))
    real = span.compare(SOURCE, again, data=OTHERS, require=REQUIRE, on="none")
    mixed = span.compare(SOURCE, choice.mod, data=OTHERS, on="none")
    assert real.ok and mixed.metrics["y"]["sqnr_db"] == pytest.approx(real.metrics["y"]["sqnr_db"], abs=1)
    span.verify_span(choice.mod)


@pytest.mark.parametrize("paired", [True, False], ids=["paired", "unpaired"])
def test_scores_that_a_mask_has_drowned_are_freed_from_their_writer_too(tmp_path, monkeypatch, paired):
    def without_the_integers(meetings):
        found = [one for one in meetings.found if paired or not one.twin[0].span.source_name.startswith("masked_")]
        return twin_sites(meetings._replace(found=found))

    monkeypatch.setattr(f"{Twin.__module__}.twin_sites", without_the_integers)
    mask = np.where(np.tri(8, 32, 20, bool), 0, np.finfo("float32").min).astype("float32")
    body = "h = MatMul(x, w)  masked = Add(h, mask)  p = Softmax(masked)  y = MatMul(p, v)"
    model = graph("(float[8,32] x) => (float[8,32] y)", body, w=WEIGHTS["w0"] * 4, v=WEIGHTS["w3"], mask=mask)
    choice = span.choose_precision(model, quantised("QDQ", tmp_path, (), model), data=DATA[:6], require=REQUIRE)
    again = quantised("QDQ", tmp_path, choice.exclusions("onnxruntime"), model)
    assert choice.ok and {"masked", "p"} <= set(choice.exclusions("onnxruntime"))
    assert span.compare(model, again, data=OTHERS, on="none").metrics["y"]["sqnr_db"] >= 25


def test_a_rounded_table_is_freed_by_its_lookup_alone():
    table = np.where(np.eye(32, dtype=bool), 60, WEIGHTS["w0"]).astype("float32")
    signature, rest = "(int64[8] x) => (float[8,32] y)", "t = Tanh(rows)  y = MatMul(t, w)"
    source = graph(signature, f"rows = Gather(table, x)  {rest}", table=table, w=WEIGHTS["w3"])
    stored = {"table": np.round(table * 2).astype("int8"), "s": 0.5, "z": np.int8(0)}
    stored |= {"codes": np.round(WEIGHTS["w3"] * 128).astype("int8"), "fine": 1 / 128}
    body = f"q = Gather(table, x)  rows = DequantizeLinear(q, s, z)  w = DequantizeLinear(codes, fine, z)  {rest}"
    twin = graph(signature, body, **stored)
    choice = span.choose_precision(source, twin, data=[[np.arange(at, at + 8)] for at in range(4)], require=REQUIRE)
    assert choice.ok and choice.exclusions("onnxruntime") == ["rows"]


def rounding_t1(step):
    rounded = "u = Tanh(h1)  q = QuantizeLinear(u, s, z)  t1 = DequantizeLinear(q, s, z)"
    body = BODY.replace("t1 = Tanh(h1)", rounded).replace(
        "t3 = Tanh(h3)", "v = Tanh(h3)  p = QuantizeLinear(v, fine, z)  t3 = DequantizeLinear(p, fine, z)"
    )
    return graph("(float[N,32] x) => (float[N,32] y)", body, s=step, fine=0.008, z=np.int8(0), **WEIGHTS)


def test_a_tensor_that_clips_is_freed_by_keeping_its_writer_and_its_readers():
    choice = span.choose_precision(SOURCE, rounding_t1(0.002), data=DATA[:6], require=REQUIRE)
    assert choice.ok and choice.exclusions("onnxruntime") == ["t1", "h2"]
    assert "keep t1 because its activations are clipped" in str(choice) and "shares a tensor with t1" in str(choice)


def test_error_that_the_pairing_does_not_explain_is_a_doubt(monkeypatch):
    monkeypatch.setattr(f"{Twin.__module__}.twin_sites", lambda meetings: twin_sites(meetings)[1:])
    choice = span.choose_precision(SOURCE, rounding_t1(0.002), data=DATA[:4], require=REQUIRE)
    assert choice.status == "inconclusive" and "some of its error was not found" in choice.summary


@pytest.mark.parametrize(
    ("models", "words"),
    [((rounding_t1(0.01), SOURCE), "give the float model first"), ((SOURCE, SOURCE), "rounds nothing")],
)
def test_a_twin_must_be_the_second_and_the_coarser(models, words):
    with pytest.raises(span.UsageError, match=words):
        span.choose_precision(*models, data=DATA[:2])


@pytest.mark.conformance
def test_tflite_s_quantisers_meet_the_requirement_with_our_lists(tmp_path):
    tf = pytest.importorskip("tensorflow")
    edge = pytest.importorskip("ai_edge_quantizer")
    from ai_edge_quantizer import recipe

    @tf.function(input_signature=[tf.TensorSpec([8, 32], name="x")])
    def net(x):
        for name, weight in WEIGHTS.items():
            x = tf.tanh(tf.matmul(x, weight, name=f"dense_{name}"), name=f"act_{name}")
        return x

    def converter(*, quantises):
        made = tf.lite.TFLiteConverter.from_concrete_functions([net.get_concrete_function()], net)
        if quantises:
            made.optimizations, made.representative_dataset = [tf.lite.Optimize.DEFAULT], lambda: iter(DATA)
        return made

    def written(name, content):
        (path := tmp_path / f"{name}.tflite").write_bytes(content)
        return path

    def debugged(names):
        options = tf.lite.experimental.QuantizationDebugOptions(denylisted_nodes=names)
        debugger = tf.lite.experimental.QuantizationDebugger(
            converter=converter(quantises=True), debug_dataset=lambda: iter(DATA), debug_options=options
        )
        return written(f"debugged{len(names)}", debugger.get_nondebug_quantized_model())

    source = written("float", converter(quantises=False).convert())
    choice = span.choose_precision(source, debugged([]), data=DATA, require=REQUIRE)
    assert choice.ok and 0 < choice.kept_share < 0.5
    assert span.compare(source, debugged(choice.exclusions("tflite")), data=OTHERS, require=REQUIRE).ok

    quantizer = edge.Quantizer(str(source), recipe.weight_only_wi8_afp32())
    twin = written("edge", quantizer.quantize().quantized_model)
    choice = span.choose_precision(source, twin, data=DATA, require=["sqnr_db>=36"])
    assert choice.ok and len(choice.keep) == 1
    exec(str(choice).partition("for ai-edge-quantizer\n")[2].splitlines()[0].strip(), {"quantizer": quantizer})
    again = written("again", quantizer.quantize().quantized_model)
    report = span.compare(source, again, data=OTHERS, require=["sqnr_db>=36"])
    assert report.ok and report.precision == "quantised"
