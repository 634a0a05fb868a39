"""Each framework's reference. A custom converter that is wrong stands in for a fault in an importer."""

import copy

import numpy as np
import pytest

import span
from span import ops
from tests.support.debugging import conv_net
from tests.support.matching import sample


def wrong(op_type):
    return {"custom_convert_map": {op_type: lambda inputs, attrs: ops.erf(inputs[0])}}


def check(model, op_type, nodes, **options):
    report = span.compare(model, **options)
    assert report.ok and report.coverage == (nodes, nodes)
    faulty = span.compare(model, **options, **wrong(op_type))
    assert not faulty.ok and {row.span.origins[0].op_type for row in faulty.faults} == {op_type}
    return faulty.first_divergence


ONNX_MODEL = """
g (float[n, 4] x, float k) => (float[n, 2] y) <float[4] w = {1, -2, 3, 0.5}> {
    a = Mul(x, w)
    b = Tanh(a)
    c, d = Split<axis=1, num_outputs=2>(b)
    e = Sub(c, d)
    y = Mul(e, k)
}"""


def test_onnx(tmp_path):
    pytest.importorskip("onnxruntime")
    from tests.support.onnx_models import parse

    model = parse(ONNX_MODEL)
    before = model.SerializeToString()
    assert check(model, "Tanh", 5).span.source_name == "Tanh_1"
    assert model.SerializeToString() == before
    (path := tmp_path / "m.onnx").write_bytes(before)
    check(path, "Tanh", 5, constants={"k": 2.0}, shape={"x": (3, 4)})
    check(before, "Tanh", 3, outputs=["d"])
    with pytest.raises(span.UsageError, match="spans=False"):
        span.compare(model, spans=False)


def test_a_framework_s_refusal_is_reported():
    pytest.importorskip("onnxruntime")
    from tests.support.onnx_models import parse

    model = parse("g (float[4] x) => (float[4] y) { y = local.Warp(x) }")
    with pytest.raises(span.ExecutionError, match=r"own framework cannot run it.*Warp"):
        span.compare(model, **wrong("local::Warp"))


@pytest.fixture
def torch_net():
    torch = pytest.importorskip("torch")

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = torch.nn.Linear(4, 6), torch.nn.Linear(3, 2)
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            self.calls.add_(1)
            left, right = torch.tanh(self.first(x)).chunk(2, 1)
            return self.second(torch.tanh(left * right).relu_())

    torch.manual_seed(0)
    return Net().eval()


def test_torchscript(torch_net, tmp_path):
    import torch

    traced = torch.jit.trace(torch_net, torch.zeros(5, 4), check_trace=False)
    calls = traced.calls.item()
    assert "self.first(x)" in check(traced, "aten::tanh", 7, input_infos=[("input0", (5, 4))]).span.location.text
    assert traced.calls.item() == calls
    traced.save(path := tmp_path / "m.pt")
    check(path, "aten::tanh", 7, inputs=[sample(5, 4)])


def test_torch_export(torch_net, tmp_path):
    import torch

    x = torch.tensor(sample(5, 4))
    assert "self.first(x)" in check(torch_net, "aten::tanh", 7, example_inputs=(x,)).span.location.text
    torch.export.save(torch.export.export(copy.deepcopy(torch_net), (x,)), path := tmp_path / "m.pt2")
    check(path, "aten::tanh", 7)
    assert span.compare(torch_net, path, [x]).ok


def test_a_missing_shape_is_taken_from_the_other_model_and_options_go_where_they_fit(tmp_path):
    torch = pytest.importorskip("torch")
    from tests.support.onnx_models import parse

    torch.jit.script(torch.nn.Tanh()).save(path := tmp_path / "m.pt")
    other = parse("g (float[n, 4] data) => (float[n, 4] y) { y = Tanh(data) }")
    with pytest.warns(UserWarning, match="training mode"):
        assert span.compare(path, other).ok
        assert span.compare(path, other, shape={"data": (3, 4)}).rows[0].shape == (3, 4)
        assert span.compare(other, path, shape={"input": (2, 4)}).rows[0].shape == (2, 4)
        with pytest.raises(span.InputError, match="'typo'"):
            span.compare(other, path, shape={"typo": (2, 4)})


def test_tensorflow_and_tflite():
    tf = pytest.importorskip("tensorflow")
    pytest.importorskip("ai_edge_litert")
    w = tf.Variable(sample(4, 3))

    @tf.function
    def inner(x):
        return tf.tanh(x @ w, name="act")

    function = tf.function(lambda x: tf.exp(inner(x)) * 2.0).get_concrete_function(tf.TensorSpec([5, 4]))
    assert check(function, "Tanh", 4).span.source_name == "act"
    flat = tf.lite.TFLiteConverter.from_concrete_functions([function], inner).convert()
    check(flat, "TANH", 4)
    assert span.compare(function, flat).ok


def test_what_is_not_a_model_with_a_framework_is_refused():
    with pytest.raises(span.UsageError, match="give a second model"):
        span.compare(conv_net())
    with pytest.raises(span.UsageError, match="got ndarray"):
        span.compare(conv_net(), np.zeros(3))
    with pytest.raises(span.UsageError, match="imported already"):
        span.compare(conv_net(), conv_net(), shape={"image": (1, 3, 9, 7)})
