import numpy as np
import pytest

import span
from importers import from_tflite
from tests.support.matching import sample
from tests.support.tflite_building import Graph, Tensor, apply, build, check, check_against, feed

X = sample(5, 4, 7)


def body(op_type, dtype="float32"):
    a, b = Tensor(dtype), Tensor(dtype)
    return Graph([apply(op_type, a, b) if op_type else b], [a, b])


def test_pad_and_dilate():
    widths = {"edge_padding_low": [1, 0, -2], "edge_padding_high": [0, -1, 3], "interior_padding": [0, 2, 1]}
    check(apply("STABLEHLO_PAD", feed(X), -2.5, **widths), kernels="optimized")
    check(apply("DILATE", feed(X), [2, 1, 3], 0.5), kernels="optimized")


@pytest.mark.parametrize(("function", "start"), [("ADD", 0.0), ("MUL", 1.0), ("MAXIMUM", 0.2), ("MINIMUM", 0.2)])
def test_reduce_window(function, start):
    geometry = np.int64([[2, 1, 3], [2, 3, 1], [1, 1, 2]])
    check(apply("REDUCE_WINDOW", feed(X), start, *geometry, reduce_function=function), kernels="optimized")
    options = dict(zip(["window_dimensions", "window_strides", "window_dilations"], geometry, strict=True))
    options |= {"base_dilations": [1, 2, 1], "padding": [1, 0, 0, 0, 2, 1]}
    reducer = body(f"STABLEHLO_{function}".replace("MUL", "MULTIPLY"))
    check(apply("STABLEHLO_REDUCE_WINDOW", feed(X), start, **options, body_subgraph_index=reducer), kernels="optimized")


@pytest.mark.parametrize(
    ("indices", "offsets", "collapsed", "axes", "vector_axis", "sizes"),
    [
        ([[[0, 1], [9, 2], [1, 9]], [[2, 0], [3, 4], [1, 1]]], [2, 3], [0], [1, 0], 2, [1, 2, 3]),
        ([[3], [0], [6]], [0, 1], [2], [2], 1, [5, 4, 1]),
    ],
)
def test_gather(indices, offsets, collapsed, axes, vector_axis, sizes):
    options = {"offset_dims": offsets, "collapsed_slice_dims": collapsed, "start_index_map": axes, "slice_sizes": sizes}
    out = Tensor(shape=[1] * (np.ndim(indices) - 1 + len(offsets)))
    result = apply(
        "STABLEHLO_GATHER", feed(X), feed(np.int64(indices)), out=out, index_vector_dim=vector_axis, **options
    )
    check(result, kernels="optimized")


def scattered(reducer):
    operands = feed(X), feed(np.int64([[0, 1], [3, 2], [1, 9], [0, 2]])), feed(sample(4, 2, 7))
    options = {"update_window_dims": [1, 2], "inserted_window_dims": [0], "scatter_dims_to_operand_dims": [1, 0]}
    return apply(
        "STABLEHLO_SCATTER", *operands, **options, index_vector_dim=1, update_computation_subgraph_index=reducer
    )


@pytest.mark.parametrize("op_type", [None, "STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM"])
def test_scatter_drops_what_falls_outside(op_type):
    check(scattered(body(op_type)), kernels="optimized")


def test_any_other_body_is_refused():
    with pytest.raises(span.UnsupportedOpError, match="its body must be"):
        from_tflite(build(scattered(body("SUB"))))


def test_reduce():
    result = apply("STABLEHLO_REDUCE", feed(X), 0.7, dimensions=[0, 2], body_subgraph_index=body("STABLEHLO_MAXIMUM"))
    check_against(result, X.max((0, 2), initial=0.7))
