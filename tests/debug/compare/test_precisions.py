"""Each layer is held to its own arithmetic."""

import numpy as np
import pytest

import span
from tests.support.verdicts import ROWS, first_fault, graph, normal

W, V = normal(6, 6), normal(6, 6, seed=1)
X = normal(24, 6, seed=2)
SCALES = (np.abs(W).max(0) / 127).astype("float32")
SOURCE = graph(ROWS, "h = MatMul(x, w)  t = Tanh(h)  y = MatMul(t, v)", w=W, v=V)


def weight_only(scales=SCALES, axis=1, zero=0, v=V):
    body = f"w = DequantizeLinear<axis={axis}>(q, s, z)  h = MatMul(x, w)  t = Tanh(h)  y = MatMul(t, v)"
    return graph(ROWS, body, q=np.round(W / SCALES).astype("int8"), s=scales, z=np.full(6, zero, "int8"), v=v)


def rounding_h(written=0.02, read=0.02):
    body = "h = MatMul(x, w)  q = QuantizeLinear(h, a, z)  d = DequantizeLinear(q, b, z)  t = Tanh(d)  y = MatMul(t, v)"
    return graph(ROWS, body, w=W, v=V, a=written, b=read, z=np.int8(0))


def halved(v=V, gain=1.0):
    body = (
        """n = Cast<to=10>(x)  h = MatMul(n, w)  t = Tanh(h)  m = MatMul(t, v)  g = Mul(m, gain)  y = Cast<to=1>(g)"""
    )
    return graph(ROWS, body, w=W.astype("float16"), v=v.astype("float16"), gain=np.float16(gain))


@pytest.mark.parametrize("twin", [weight_only(), rounding_h(), halved()], ids=["weights", "activations", "float16"])
def test_rounding_is_no_fault_whichever_model_comes_first(twin):
    for report in (span.compare(SOURCE, twin, [X]), span.compare(twin, SOURCE, [X])):
        assert report.ok and report.ranking


@pytest.mark.parametrize(
    "change", [{"scales": SCALES * np.float32(1.1)}, {"axis": 0}, {"zero": 9}], ids=["scale", "axis", "zero point"]
)
def test_a_weight_that_is_decoded_wrongly_is_named_at_its_layer(change):
    assert first_fault(span.compare(SOURCE, weight_only(**change), [X])) == ("h", "h")


@pytest.mark.parametrize("folds", [False, True], ids=["as codes", "with a folded scale"])
def test_channels_that_one_scale_for_all_has_rounded_to_nothing_are_no_fault(folds):
    weight, gain = np.abs(normal(48, 48)) * np.geomspace(0.2, 0.02, 48, dtype="float32"), 2 + normal(48, seed=3) / 4
    weight[0, 0], signature = 40, "(float[24,48] x) => (float[24,48] y)"
    source = graph(signature, "h = MatMul(x, w)  g = Mul(h, gain)  y = Tanh(g)", w=weight, gain=gain)
    whole = weight * gain if folds else weight
    step = np.abs(whole).max() / 127
    product = (
        "w = DequantizeLinear(codes, step)  g = MatMul(x, w)"
        if folds
        else """q, s, z = DynamicQuantizeLinear(x)  sums = MatMulInteger(q, codes, z)  real = Cast<to=1>(sums)
            both = Mul(s, step)  h = Mul(real, both)  g = Mul(h, gain)"""
    )
    stored = {"codes": np.round(whole / step).astype("int8"), "gain": gain}
    # With operands of one sign, what a channel has lost adds up.
    inputs = [np.abs(normal(24, 48)) / 8]
    sound, wrong = (graph(signature, f"{product}  y = Tanh(g)", step=step * np.float32(x), **stored) for x in (1, 1.3))
    assert not span.compare(source, sound, inputs, on="none").faults
    assert span.compare(source, wrong, inputs, on="none").faults


def test_a_class_token_that_is_joined_to_integers_is_a_rounded_weight():
    token, signature = normal(1, 6, seed=5) / 4, "(float[24,6] x) => (float[25,6] y)"
    source = graph(signature, "h = MatMul(x, w)  c = Concat<axis=0>(token, h)  y = Tanh(c)", w=W, token=token)
    body = """h = MatMul(x, w)  q = QuantizeLinear(h, s, z)  c = Concat<axis=0>(token, q)
        d = DequantizeLinear(c, s, z)  y = Tanh(d)"""
    codes = np.round(token / 0.03).astype("int8")
    sound, wrong = (graph(signature, body, w=W, token=one, s=0.03, z=np.int8(0)) for one in (codes, codes + 9))
    assert span.compare(source, sound, [X], on="none").ok
    assert first_fault(span.compare(source, wrong, [X], on="none")) == ("c", "c")


def test_a_norm_is_not_paired_before_its_small_mean_has_been_taken_off():
    rows, table = normal(24, 96, seed=6), normal(24, 96, seed=7)
    rows += 0.01 - (rows + table).mean(1, keepdims=True)
    table[0, 0], signature = 20, "(float[24,96] x) => (float[24,96] y)"
    weights = {"ones": np.ones(96, "float32"), "axes": np.array([1]), "v": normal(96, 96, seed=8)}
    source = graph(signature, "h = Add(x, t)  n = LayerNormalization(h, ones)  y = MatMul(n, v)", t=table, **weights)
    body = """t = DequantizeLinear(codes, s)  h = Add(x, t)  mean = ReduceMean(h, axes)  centred = Sub(h, mean)
        squares = Mul(centred, centred)  variance = ReduceMean(squares, axes)  safe = Add(variance, eps)
        root = Sqrt(safe)  factor = Reciprocal(root)  scaled = Mul(h, factor)  shift = Mul(mean, factor)
        n = Sub(scaled, shift)  y = MatMul(n, v)"""
    twin = graph(signature, body, codes=np.round(table / 0.16).astype("int8"), s=0.16, eps=1e-5, **weights)
    assert not span.compare(source, twin, [rows], on="none").faults


def test_a_weight_that_is_normalised_after_it_was_rounded_is_no_fault():
    direction, signature = np.abs(normal(48, 48)) / 3, "(float[24,48] x) => (float[24,48] y)"
    direction[0, 0], inputs = 40, [np.abs(normal(24, 48))]
    body = "length = ReduceL2(v, axes)  w = Div(v, length)  h = MatMul(x, w)  y = Sin(h)"
    source = graph(signature, body, v=direction, axes=np.array([0]))
    codes = np.round(direction / 0.32).astype("int8")
    sound, wrong = (
        graph(signature, f"v = DequantizeLinear(codes, s)  {body}", codes=codes, s=0.32, axes=np.array([axis]))
        for axis in (0, 1)
    )
    assert not span.compare(source, sound, inputs, on="none").faults
    assert span.compare(source, wrong, inputs, on="none").faults


def test_a_search_that_has_spent_its_runs_never_says_ok(monkeypatch):
    monkeypatch.setattr("span.debug.pairing.search._LEAST_ELEMENTS", -1)
    monkeypatch.setattr("span.debug.pairing.search._MOST_RUNS", -1)
    report = span.compare(SOURCE, weight_only(), [X])
    assert report.status == "inconclusive" and "for the search to finish" in str(report)


def test_one_quantised_weight_loosens_no_other_layer():
    assert first_fault(span.compare(SOURCE, weight_only(v=V * np.float32(1.002)), [X])) == ("y", "y")


def test_a_weight_in_float16_is_held_to_its_own_rounding():
    assert first_fault(span.compare(SOURCE, halved(V * np.float32(1.01)), [X])) == ("y", "m")


def test_integers_that_are_read_with_another_scale_are_a_fault():
    assert first_fault(span.compare(SOURCE, rounding_h(read=0.023), [X]))[1] in ("q", "d")


def test_a_layer_s_share_includes_the_rounding_of_its_result():
    exact = X @ W
    rounded = np.round(exact / np.float32(0.02)) * np.float32(0.02)
    worst = span.compare(SOURCE, rounding_h(), [X]).ranking[0]
    assert worst.span.source_name == "h"
    assert worst.added_error == pytest.approx(np.linalg.norm(rounded - exact) / np.linalg.norm(exact), rel=0.02)


@pytest.mark.parametrize("scale", [0.003, 0.00003], ids=["some", "nearly all"])
def test_a_range_that_is_too_narrow_is_named_as_clipping_at_its_tensor(scale):
    report = span.compare(SOURCE, rounding_h(scale, scale), [X])
    share = np.mean((-128.5 * scale > X @ W) | (127.5 * scale < X @ W))
    assert first_fault(report) == ("h", "q")
    assert float(report.first_divergence.note.split()[1].rstrip("%")) == pytest.approx(100 * share, abs=2)
    assert "calibrated range is too narrow" in report.first_divergence.note


def test_made_up_inputs_say_nothing_of_calibration():
    report = span.compare(SOURCE, rounding_h(0.003, 0.003))
    assert not report.faults and "made-up inputs lie outside the calibrated ranges" in str(report)


def test_an_overflow_of_float16_is_named_where_it_happens():
    body = "h = MatMul(x, w)  t = Tanh(h)  m = MatMul(t, v)  y = Mul(m, gain)"
    source = graph(ROWS, body, w=W, v=V * 4, gain=60000.0)
    report = span.compare(source, halved(V * 4, 60000.0), [X])
    assert first_fault(report)[0] == "y" and "overflow float16" in report.first_divergence.note


def test_nan_from_an_epsilon_that_float16_lacks_is_named_where_it_starts():
    body = "r = Relu({})  guarded = Add(r, eps)  share = Div(r, guarded)  {} = MatMul(share, v)"
    source = graph(ROWS, body.format("x", "y"), v=V, eps=1e-10)
    narrow = f"n = Cast<to=10>(x)  {body.format('n', 'm')}  y = Cast<to=1>(m)"
    report = span.compare(source, graph(ROWS, narrow, v=V.astype("float16"), eps=np.float16(1e-10)), [X], on="none")
    assert first_fault(report) == ("share", "share") and "gives NaN only on rounded operands" in str(report)
    assert len(report.faults) == 1


def test_the_small_part_of_an_output_is_judged_by_itself():
    head = (
        "a = MatMul(x, w)  boxes = Mul(a, k)  b = MatMul(x, v)  scores = Sigmoid(b)  c = Concat<axis=1>(boxes, scores)"
    )
    signature, weights = "(float[24,6] x) => (float[24,12] y)", {"w": W, "v": V, "k": 150.0}
    source = graph(signature, f"{head}  y = Identity(c)", **weights)
    rounded = "q = QuantizeLinear(c, s, z)  y = DequantizeLinear(q, s, z)"
    report = span.compare(source, graph(signature, f"{head}  {rounded}", **weights, s=3.0, z=np.int8(0)), [X])
    assert report.metrics["y"]["sqnr_db"] > 30 and report.status == "mismatch"


def test_an_argmax_may_fall_either_way_at_a_near_tie():
    signature, close = "(float[400,6] x) => (int64[400] y)", np.repeat(W[:, :1], 6, 1) + V / 40
    tail = "h = MatMul(x, w)  y = ArgMax<axis=1, keepdims=0>(h)"
    scale = np.abs(close).max() / np.float32(127)
    twin = graph(signature, f"w = DequantizeLinear(q, s)  {tail}", q=np.round(close / scale).astype("int8"), s=scale)
    report = span.compare(graph(signature, tail, w=close), twin)
    assert report.ok and "near ties" in str(report)


@pytest.mark.parametrize("level", [-1e4, -1e9, np.finfo("float32").min])
def test_scores_that_are_quantised_with_their_mask_are_no_fault_and_rank_first(level):
    mask, step = np.where(np.tri(24, 6, 1, bool), 0, level).astype("float32"), np.float32(-level / 255)
    body = "h = MatMul(x, w)  s = Add(h, mask)  {}  p = Softmax({})  y = MatMul(p, v)"
    rounding = "q = QuantizeLinear(s, step, z)  d = DequantizeLinear(q, step, z)"
    source = graph(ROWS, body.format("", "s"), w=W, v=V, mask=mask)
    twin, wrong = (
        graph(ROWS, body.format(rounding, "d"), w=W, v=v, mask=mask, step=step, z=np.int8(127)) for v in (V, V.T)
    )
    report = span.compare(source, twin, [X])
    assert report.status == "mismatch" and report.first_divergence is None
    assert report.ranking[0].span.source_name in ("s", "p")
    assert first_fault(span.compare(source, wrong, [X])) == ("y", "y")


def test_a_bias_whose_mask_became_the_least_float16_is_no_fault():
    bias, hidden = normal(24, 6, seed=3) * 8, np.arange(144).reshape(24, 6) % 3 > 0
    body = "h = MatMul(x, w)  b = Cast<to=1>(bias)  s = Add(h, b)  y = Softmax(s)"
    pair = (np.where(hidden, np.finfo(dtype).min, bias).astype(dtype) for dtype in ("float32", "float16"))
    assert span.compare(*(graph(ROWS, body, w=W, bias=one) for one in pair), [X]).ok


def test_a_resize_of_the_integers_may_truncate():
    signature, resize = "(float[1,2,6,6] x) => (float[1,2,12,12] y)", 'Resize<mode="linear">'
    weights = {"by": np.float32([1, 1, 2, 2]), "s": 0.01, "z": np.uint8(128)}
    body = f"t = Tanh(x)  q = QuantizeLinear(t, s, z)  r = {resize}(q, , by)  y = DequantizeLinear(r, s, z)"
    source = graph(signature, f"t = Tanh(x)  y = {resize}(t, , by)", by=weights["by"])
    assert span.compare(source, graph(signature, body, **weights)).ok


def test_a_fault_inside_what_the_other_model_calls_rsqrt_is_named():
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(abs(X) + np.float32(0.5))
    source = torch.jit.trace(lambda x: x.rsqrt().tanh(), x)
    converted = graph(ROWS, "root = Abs(x)  r = Reciprocal(root)  y = Tanh(r)")
    assert first_fault(span.compare(converted, source, [x]))[0] == "root"


def test_a_slight_fault_is_not_lost_in_the_noise_of_the_next_layer_s_weights():
    wide, back, gain = normal(6, 128), normal(128, 6), normal(6) + np.float32(2)
    bias, step = normal(128), np.abs(back).max() / np.float32(7)
    head, tail = "h = MatMul(x, w)  a = Add(h, b)  t = Tanh(a)", "m = MatMul(t, v)  y = Mul(m, gain)"
    source = graph(ROWS, f"{head}  {tail}", w=wide, b=bias, v=back, gain=gain)

    def twin(b):
        rounded = {"q": np.round(back / step).astype("int8"), "s": step}
        return graph(ROWS, f"{head}  v = DequantizeLinear(q, s)  {tail}", w=wide, b=b, gain=gain, **rounded)

    assert not span.compare(source, twin(bias), [X]).faults
    assert first_fault(span.compare(source, twin(bias + np.float32(0.3) * (np.arange(128) == 5)), [X])) == ("a", "a")


def test_a_quantised_table_that_feeds_an_integer_product_is_no_fault():
    table, signature = normal(9, 6), "(int64[24] ids) => (float[24,6] y)"
    step, w_step = (np.float32(np.abs(x).max() / 127) for x in (table, W))
    source = graph(signature, "e = Gather(table, ids)  h = MatMul(e, w)  y = Tanh(h)", table=table, w=W)

    def twin(gain):
        body = """e = Gather(table, ids)  q = QLinearMatMul(e, a, z, w, b, z, c, z)
            h = DequantizeLinear(q, c, z)  y = Tanh(h)"""
        codes = {"table": np.round(table / step).astype("int8"), "w": np.round(W / w_step).astype("int8")}
        return graph(signature, body, **codes, z=np.int8(0), a=step, b=w_step * np.float32(gain), c=0.02)

    assert span.compare(source, twin(1), [np.arange(24) % 9]).ok
    assert first_fault(span.compare(source, twin(1.1), [np.arange(24) % 9]))[0] == "h"


def test_a_weight_that_was_normalised_in_float16_is_no_fault():
    signature, v, g = "(float[24,6] x) => (float[24,512] y)", normal(6, 512), 1 + normal(512) / 4
    body = "n = ReduceL2(v, axis)  d = Div(v, n)  w = Mul(d, g)  h = MatMul(x, w)  y = Tanh(h)"
    half = v.astype("float16")
    folded = half / np.sqrt((half * half).sum(0)) * g.astype("float16")
    twin = graph(signature, "c = Cast<to=10>(x)  h = MatMul(c, w)  t = Tanh(h)  y = Cast<to=1>(t)", w=folded)
    assert span.compare(graph(signature, body, v=v, g=g, axis=[0]), twin, [X]).ok


def test_one_scale_for_all_channels_of_a_coarse_weight_is_not_taken_for_learned_rounding():
    signature, w = "(float[24,48] x) => (float[24,48] y)", normal(48, 48)
    scales = (np.abs(w).max(0) / 7).astype("float32")
    source = graph(signature, "h = MatMul(x, w)  y = Tanh(h)", w=w)
    body = "w = DequantizeLinear<axis=1>(q, s)  h = MatMul(x, w)  y = Tanh(h)"
    twin = graph(signature, body, q=np.round(w / scales).astype("int8"), s=np.full_like(scales, scales.mean()))
    assert first_fault(span.compare(source, twin, [normal(24, 48)])) == ("h", "h")
