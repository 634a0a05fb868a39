import numpy as np
import onnx
import pytest

import span
from importers import from_onnx
from tests.support.matching import sample
from tests.support.onnx_models import (
    check_model,
    floats,
    node_model,
    parse,
    run_in_onnxruntime,
    saved_by_onnxruntime,
    with_weights,
)

NCHWC = "com.microsoft.nchwc::"
pytestmark = pytest.mark.filterwarnings("ignore:.*optimised for one kind of processor")

NETWORKS = {
    "padded channels": (
        3,
        "a = Conv(x, w, b)  r = Relu(a)  d = Conv<group = 20, pads = [1, 1, 1, 1]>(r, depthwise)  y = Add(d, r)",
        {"w": sample(20, 3, 3, 2), "b": sample(20), "depthwise": sample(20, 1, 3, 3)},
    ),
    "groups and pooling": (
        32,
        "a = Conv<group = 2>(x, w)  m = MaxPool<kernel_shape = [2, 2]>(a)  p = AveragePool<kernel_shape = [2, 2]>(a)"
        "  c = Concat<axis = 1>(m, p)  y = Transpose<perm = [0, 2, 3, 1]>(c)",
        {"w": sample(32, 16, 3, 2)},
    ),
    "excitation": (
        16,
        "a = Conv(x, w)  g = GlobalAveragePool(a)  e = Conv(g, v)  s = Sigmoid(e)  m = Mul(a, s)  y = Conv(m, v)",
        {"w": sample(32, 16, 1, 1), "v": sample(32, 32, 1, 1)},
    ),
    "upsampling": (
        16,
        'a = Conv(x, w)  u = Resize<mode = "linear">(a, "", scales)  y = GlobalMaxPool(u)',
        {"w": sample(16, 16, 1, 1), "scales": floats(1, 1, 2, 3)},
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_an_optimised_network_means_what_the_original_does(tmp_path, name):
    channels, body, weights = NETWORKS[name]
    model = with_weights(parse(f"g (float[n, {channels}, 7, 6] x) => (float[n, a, b, c] y) {{ {body} }}"), **weights)
    optimised = onnx.load(saved_by_onnxruntime(model, tmp_path / "m.onnx"))
    if not any(node.domain.endswith("nchwc") for node in optimised.graph.node):
        pytest.skip("onnxruntime does not block channels on this processor")
    inputs = {"x": sample(2, channels, 7, 6)}
    check_model(optimised, inputs, run_in_onnxruntime(model, inputs))


def blocked_convolution(weight, block):
    """What onnxruntime writes on a processor with blocks of this size, for a weight with few input channels."""
    outputs, *rest = weight.shape
    padded = np.concatenate([weight, np.zeros((-outputs % block, *rest), "float32")])
    stored = np.moveaxis(padded.reshape(-1, block, *rest), 1, -1).reshape(padded.shape)
    model = parse(
        f"g (float[1, {rest[0]}, 5, 4] x) => (float[1, {outputs}, h, w] y) {{ c = com.microsoft.nchwc.Conv(x, k)"
        f"  y = com.microsoft.nchwc.ReorderOutput<channels = {outputs}>(c) }}",
        **{"com.microsoft.nchwc": 1},
    )
    return with_weights(model, k=stored)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("block", "outputs", "channels"), [(8, 20, 3), (16, 20, 3), (16, 32, 12)])
def test_the_shapes_tell_the_block_of_another_processor(block, outputs, channels):
    x, weight = sample(1, channels, 5, 4), sample(outputs, channels, 3, 2)
    check_model(blocked_convolution(weight, block), {"x": x}, run_in_onnxruntime(*node_model("Conv", x, weight)))


def test_shapes_that_fit_either_block_give_a_warning():
    pytest.importorskip("onnxruntime")
    with pytest.warns(UserWarning, match="in blocks of (8|16) channels"):
        from_onnx(blocked_convolution(sample(16, 3, 1, 1), 16))


def test_shapes_that_fit_no_block_are_refused():
    with pytest.raises(span.SpanError, match="no block of 8 or 16"):
        from_onnx(blocked_convolution(sample(12, 3, 1, 1), 4))
