import pytest

import span
from importers import from_onnx
from tests.support.matching import sample
from tests.support.onnx_models import check_model, check_node, node_model, parse

WINDOWS = [
    {"pads": [1, 0, 2, 1]},
    {"pads": [1, 1, 1, 1], "ceil_mode": 1},
    {"ceil_mode": 1},
    {"auto_pad": "SAME_UPPER"},
    {"auto_pad": "SAME_LOWER"},
    {"auto_pad": "VALID"},
]
X = sample(2, 3, 8, 11)


@pytest.mark.parametrize("attrs", WINDOWS)
@pytest.mark.parametrize("count", [0, 1])
@pytest.mark.parametrize("opset", [11, 19])
def test_average_pool(attrs, count, opset):
    check_node("AveragePool", X, kernel_shape=[3, 2], strides=[2, 2], count_include_pad=count, opset=opset, **attrs)


@pytest.mark.parametrize("attrs", [*WINDOWS, {"dilations": [2, 3]}, {"storage_order": 1}])
def test_max_pool_with_indices(attrs):
    check_node("MaxPool", X, kernel_shape=[3, 2], strides=[2, 2], outputs=2, **attrs)


def test_a_dilated_window_over_the_end_needs_its_pads_written_out():
    attrs = {"kernel_shape": [2, 2], "strides": [2, 3], "dilations": [2, 2], "ceil_mode": 1, "count_include_pad": 1}
    check_node("AveragePool", X, opset=19, pads=[0, 0, 0, 0], **attrs)
    with pytest.raises(span.UnsupportedOpError, match="disagree"):
        from_onnx(node_model("AveragePool", X, opset=19, **attrs)[0])


def test_lp_pools():
    check_node("LpPool", X, kernel_shape=[3, 2], strides=[1, 2], pads=[1, 0, 0, 1], p=3)
    check_node("GlobalLpPool", X, p=3)


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool"])
def test_global_pools(op):
    check_node(op, sample(2, 3, 5))


@pytest.mark.parametrize("shape", [(2, 3, 4, 6), (2, 3, 5, 7)])
def test_max_unpool_undoes_max_pool(shape):
    model = parse(
        """g (float[2, 3, h, w] x) => (y) {
            pooled, at = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)
            s = Shape(x)
            y = MaxUnpool <kernel_shape = [2, 2], strides = [2, 2]> (pooled, at, s)
        }"""
    )
    check_model(model, {"x": sample(*shape)})
