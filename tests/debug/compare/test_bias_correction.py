"""A bias that a quantiser has moved against its weights' rounding is no fault, and any other moved bias is."""

import numpy as np
import pytest

import span
from tests.support.verdicts import first_fault, graph, normal

SIGNATURE = "(float[N,32] x) => (float[N,64] y)"
W, V, BIAS, GAIN = normal(32, 64) / 4, normal(64, 64) / 4, normal(64) / 4, 2 + normal(64, seed=1) / 2
MEAN = 2 * normal(32, seed=2)
DATA = [[MEAN + normal(24, 32, seed=seed)] for seed in range(4)]
REST = "t = Tanh(h)  y = MatMul(t, v)"
SOURCES = {
    "plain": graph(SIGNATURE, f"m = MatMul(x, w)  h = Add(m, b)  {REST}", w=W, b=BIAS, v=V),
    "folded": graph(
        SIGNATURE, f"m = MatMul(x, w)  g = Mul(m, gain)  h = Add(g, b)  {REST}", w=W / GAIN, gain=GAIN, b=BIAS, v=V
    ),
}
SCALES = (np.abs(W).max(0) / 31).astype("float32")
CODES = np.round(W / SCALES).astype("int8")
CORRECTION = MEAN @ (W - CODES * SCALES)


def twin(shift, scales=SCALES):
    body = f"w = DequantizeLinear(codes, s)  m = MatMul(x, w)  h = Add(m, b)  {REST}"
    return graph(SIGNATURE, body, codes=CODES, s=scales, b=BIAS + shift, v=V)


@pytest.mark.parametrize("source", SOURCES)
def test_a_corrected_bias_is_no_fault(source):
    assert span.compare(SOURCES[source], twin(CORRECTION), data=DATA, on="none").ok


@pytest.mark.parametrize("source", SOURCES)
def test_a_correction_holds_for_later_samples_that_it_does_not_help(source):
    assert span.compare(SOURCES[source], twin(CORRECTION), data=[DATA[0], [-DATA[1][0]]], on="none").ok


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    "shift", [-CORRECTION, CORRECTION[::-1], 4 * CORRECTION, -BIAS], ids=["negated", "unrelated", "large", "lost"]
)
def test_any_other_shift_is_a_fault(source, shift):
    assert first_fault(span.compare(SOURCES[source], twin(shift), data=DATA, on="none"))[1] == "h"


@pytest.mark.parametrize("rows", [1, 24])
def test_a_correction_hides_no_wrong_scale(rows):
    wrong = twin(CORRECTION, SCALES * np.float32(1.03))
    assert first_fault(span.compare(SOURCES["plain"], wrong, [DATA[0][0][:rows]], on="none"))[1] == "m"


def test_a_corrected_bias_is_made_exact_with_its_layer():
    choice = span.choose_precision(SOURCES["plain"], twin(CORRECTION), data=DATA, require=["sqnr_db>=60"])
    assert choice.exclusions("onnxruntime") == ["m", "h"]


@pytest.mark.conformance
@pytest.mark.parametrize("fast", [True, False], ids=["fast", "accurate"])
def test_nncf_s_corrections_are_no_fault(tmp_path, monkeypatch, fast):
    monkeypatch.setenv("NNCF_CI", "1")
    nncf, torch = pytest.importorskip("nncf"), pytest.importorskip("torch")
    torch.manual_seed(0)
    nn = torch.nn
    blocks = ([nn.Conv2d(size, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()] for size in (3, 32, 32))
    model = nn.Sequential(*(layer for block in blocks for layer in block), nn.Conv2d(32, 32, 1))
    pictures = torch.rand(24, 1, 3, 12, 12)
    model(pictures[:, 0])
    exported = torch.onnx.export(model.eval(), (pictures[0],), input_names=["x"], verbose=False).model_proto
    data = nncf.Dataset([{"x": picture.numpy()} for picture in pictures[4:]])
    quantised = nncf.quantize(exported, data, subset_size=20, fast_bias_correction=fast)
    biases = [
        {one.name: one.raw_data for one in side.graph.initializer if "bias" in one.name}
        for side in (exported, quantised)
    ]
    assert biases[0].keys() == biases[1].keys() and biases[0] != biases[1]
    for source in (exported, model):
        report = span.compare(source, quantised, data=[[picture.numpy()] for picture in pictures[:4]])
        assert report.ok, str(report)
