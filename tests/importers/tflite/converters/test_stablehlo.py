"""LiteRT runs few of these, so the rest are held to NumPy here, and to JAX by the conformance tests."""

import numpy as np
import pytest

import span
from importers import from_tflite
from tests.support.importing import check_import, op_names
from tests.support.matching import sample
from tests.support.tflite_building import Graph, Tensor, apply, build, check, check_against, fed_values, feed, schema

X, Y = sample(2, 3, 5, low=-3, high=3), sample(2, 3, 5, low=0.5, high=2, seed=1)
BOX = sample(5, 4, 7)
WHOLE, DIVISORS = np.int32([7, -7, 7, -7]), np.int32([2, 2, -2, -2])


def stablehlo(name, *operands, **options):
    return apply(f"STABLEHLO_{name}", *map(feed, operands), out=Tensor(), **options)


@pytest.mark.parametrize("name", ["ADD", "MULTIPLY", "MAXIMUM", "MINIMUM", "AND", "SHIFT_LEFT"])
def test_those_that_litert_runs(name):
    check(apply(f"STABLEHLO_{name}", feed(np.int32(X * 99)), feed(np.int32(Y * 9))), kernels="optimized")


@pytest.mark.parametrize(
    ("name", "operands", "expected"),
    [
        ("ABS", [X], np.abs(X)),
        ("CBRT", [X], np.cbrt(X)),
        ("CLAMP", [-Y, X, Y], np.clip(X, -Y, Y)),
        ("CONVERT", [X], np.int16(X)),
        ("COSINE", [X], np.cos(X)),
        ("DIVIDE", [WHOLE, DIVISORS], np.int32([3, -3, -3, 3])),
        ("EXPONENTIAL", [X], np.exp(X)),
        ("FLOOR", [X], np.floor(X)),
        ("LOG", [Y], np.log(Y)),
        ("LOGISTIC", [X], 1 / (1 + np.exp(-X))),
        ("NEGATE", [X], -X),
        ("OR", [WHOLE, DIVISORS], WHOLE | DIVISORS),
        ("OR", [X > 0, Y > 1], (X > 0) | (Y > 1)),
        ("POWER", [Y, X], Y**X),
        ("REMAINDER", [WHOLE, DIVISORS], np.int32([1, -1, 1, -1])),
        ("RESHAPE", [X], X.reshape(10, 3)),
        ("RSQRT", [Y], Y**-0.5),
        ("SELECT", [X > 0, X, Y], np.where(X > 0, X, Y)),
        ("SUBTRACT", [X, Y], X - Y),
        ("TANH", [X], np.tanh(X)),
    ],
)
def test_without_options(name, operands, expected):
    check_against(stablehlo(name, *operands), expected)


@pytest.mark.parametrize("direction", ["EQ", "NE", "GE", "GT", "LE", "LT"])
def test_compare(direction):
    code = getattr(schema.StablehloComparisonDirection, f"STABLEHLO_COMPARISON_DIRECTION_{direction}")
    a, b = np.round(X), np.round(Y)
    check_against(stablehlo("COMPARE", a, b, comparison_direction=code), getattr(a, f"__{direction.lower()}__")(b))


def test_shapes():
    check_against(stablehlo("IOTA", iota_dimension=1), np.indices((2, 3, 4), np.float32)[1])
    check_against(stablehlo("TRANSPOSE", X, permutation=[2, 0, 1]), X.transpose(2, 0, 1))
    check_against(stablehlo("CONCATENATE", X, Y, dimension=1), np.hstack([X, Y]))
    spread = np.broadcast_to(X[0].T[:, None], (5, 4, 3))
    check_against(stablehlo("BROADCAST_IN_DIM", X[0], broadcast_dimensions=[2, 0]), spread)


def test_slices():
    bounds = {"start_indices": [1, 0, 1], "limit_indices": [2, 3, 5], "strides": [1, 2, 3]}
    check_against(stablehlo("SLICE", X, **bounds), X[1:, ::2, 1::3])
    starts, updated = np.int32([-1, 1, 9]), X.copy()
    updated[:1, 1:, 2:] = Y[:1, :2, :3]
    check_against(stablehlo("DYNAMIC_SLICE", X, *starts, slice_sizes=[1, 2, 3]), X[:1, 1:, 2:])
    check_against(stablehlo("DYNAMIC_UPDATE_SLICE", X, Y[:1, :2, :3], *starts), updated)


def test_dot_general():
    other = sample(5, 4, 3)
    axes = {"lhs_batching_dimensions": [1], "rhs_batching_dimensions": [2]}
    axes |= {"lhs_contracting_dimensions": [2], "rhs_contracting_dimensions": [0]}
    mod = check_against(stablehlo("DOT_GENERAL", X, other, **axes), np.einsum("ibk,kjb->bij", X, other))
    assert set(op_names(mod)) == {"transpose", "matmul"}


def test_while():
    tested, stepped = Tensor(), Tensor()
    condition = Graph([apply("LESS", tested, 20.0, out="bool")], [tested])
    body = Graph([apply("STABLEHLO_MULTIPLY", stepped, 3.0)], [stepped])
    loop = stablehlo("WHILE", np.float32(1), cond_subgraph_index=condition, body_subgraph_index=body)
    check_against(loop, np.float32(27))


def body(op_type, dtype="float32"):
    a, b = Tensor(dtype), Tensor(dtype)
    return Graph([apply(op_type, a, b) if op_type else b], [a, b])


def test_pad_and_dilate():
    widths = {"edge_padding_low": [1, 0, -2], "edge_padding_high": [0, -1, 3], "interior_padding": [0, 2, 1]}
    check(apply("STABLEHLO_PAD", feed(BOX), -2.5, **widths), kernels="optimized")
    check(apply("DILATE", feed(BOX), [2, 1, 3], 0.5), kernels="optimized")


@pytest.mark.parametrize(("function", "start"), [("ADD", 0.0), ("MUL", 1.0), ("MAXIMUM", 0.2), ("MINIMUM", 0.2)])
def test_reduce_window(function, start):
    geometry = np.int64([[2, 1, 3], [2, 3, 1], [1, 1, 2]])
    check(apply("REDUCE_WINDOW", feed(BOX), start, *geometry, reduce_function=function), kernels="optimized")
    options = dict(zip(["window_dimensions", "window_strides", "window_dilations"], geometry, strict=True))
    options |= {"base_dilations": [1, 2, 1], "padding": [1, 0, 0, 0, 2, 1]}
    reducer = body(f"STABLEHLO_{function}".replace("MUL", "MULTIPLY"))
    check(
        apply("STABLEHLO_REDUCE_WINDOW", feed(BOX), start, **options, body_subgraph_index=reducer), kernels="optimized"
    )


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
        "STABLEHLO_GATHER", feed(BOX), feed(np.int64(indices)), out=out, index_vector_dim=vector_axis, **options
    )
    check(result, kernels="optimized")


def scattered(reducer):
    operands = feed(BOX), feed(np.int64([[0, 1], [3, 2], [1, 9], [0, 2]])), feed(sample(4, 2, 7))
    options = {"update_window_dims": [1, 2], "inserted_window_dims": [0], "scatter_dims_to_operand_dims": [1, 0]}
    return apply(
        "STABLEHLO_SCATTER", *operands, **options, index_vector_dim=1, update_computation_subgraph_index=reducer
    )


@pytest.mark.parametrize("op_type", [None, "STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM"])
def test_scatter_drops_what_falls_outside(op_type):
    check(scattered(body(op_type)), kernels="optimized")


def test_reduce():
    result = apply("STABLEHLO_REDUCE", feed(BOX), 0.7, dimensions=[0, 2], body_subgraph_index=body("STABLEHLO_MAXIMUM"))
    check_against(result, BOX.max((0, 2), initial=0.7))


@pytest.mark.parametrize(
    ("name", "reduce"), [("ADD", np.any), ("MAXIMUM", np.any), ("MULTIPLY", np.all), ("MINIMUM", np.all)]
)
def test_arithmetic_on_booleans_is_logic(name, reduce):
    truths, reducer = (0.8 if reduce is np.any else -0.8) < BOX, body(f"STABLEHLO_{name}", "bool")
    result = apply("STABLEHLO_REDUCE", feed(truths), reduce is np.all, dimensions=[2], body_subgraph_index=reducer)
    check_against(result, reduce(truths, 2))


def test_an_empty_index_map_starts_every_window_at_zero():
    indices = np.zeros((2, 0), np.int32)
    options = {"offset_dims": [1, 2], "collapsed_slice_dims": [0], "start_index_map": [], "slice_sizes": [1, 3, 7]}
    check_against(stablehlo("GATHER", BOX, indices, index_vector_dim=1, **options), np.stack([BOX[0, :3]] * 2))
    options = {"update_window_dims": [1, 2, 3], "inserted_window_dims": [], "scatter_dims_to_operand_dims": []}
    options |= {"index_vector_dim": 1, "update_computation_subgraph_index": body("STABLEHLO_ADD")}
    check_against(stablehlo("SCATTER", BOX, indices, np.stack([BOX, 2 * BOX]), **options), 4 * BOX)


def test_a_scatter_with_any_body_applies_repeated_updates_in_turn():
    options = {"update_window_dims": [], "inserted_window_dims": [0], "scatter_dims_to_operand_dims": [0]}
    options |= {"index_vector_dim": 1, "update_computation_subgraph_index": body("STABLEHLO_SUBTRACT")}
    result = stablehlo(
        "SCATTER", np.float32([1, 2, 3]), np.int32([2, 0, 2, 7]), np.float32([10, 20, 30, 40]), **options
    )
    check_against(result, np.float32([-19, 2, -37]))


def check_several(results, expected):
    for tensor, value in zip(results, expected, strict=True):
        tensor.dtype, tensor.shape = value.dtype.name, value.shape
    return check_import(lambda **more: from_tflite(build(results), **more), fed_values(results), expected)


def compared(a, b, direction, kind="FLOAT"):
    direction = getattr(schema.StablehloComparisonDirection, f"STABLEHLO_COMPARISON_DIRECTION_{direction}")
    kind = getattr(schema.StablehloComparisonType, f"STABLEHLO_COMPARISON_TYPE_{kind}")
    return apply("STABLEHLO_COMPARE", a, b, out="bool", comparison_direction=direction, compare_type=kind)


def test_a_reduction_of_two_tensors_keeps_their_order():
    a, i, b, j = arguments = [Tensor(dtype) for dtype in ("float32", "int32") * 2]
    first = compared(a, b, "GE")
    reducer = Graph([apply("STABLEHLO_SELECT", first, x, y, out=x.dtype) for x, y in ((a, b), (i, j))], arguments)
    values, positions = np.round(BOX), np.indices(BOX.shape, np.int32)[2]
    operands = feed(values), feed(positions), -9.0, 0
    results = apply(
        "STABLEHLO_REDUCE", *operands, out=[Tensor(), Tensor()], dimensions=[2], body_subgraph_index=reducer
    )
    check_several(results, [values.max(2), np.int32(values.argmax(2))])


def test_a_body_that_is_not_elementwise_is_refused():
    a, b = Tensor(), Tensor()
    reducer = Graph([apply("SUM", apply("PACK", a, b, values_count=2), [0])], [a, b])
    with pytest.raises(span.UnsupportedOpError, match="elementwise"):
        from_tflite(build(apply("STABLEHLO_REDUCE", feed(BOX), 0.0, dimensions=[0], body_subgraph_index=reducer)))


def sorted_by(comparator, *values):
    arguments = [Tensor(x.dtype.name) for x in values for _ in range(2)]
    options = {
        "dimension": 1,
        "is_stable": True,
        "comparator_subgraph_index": Graph([comparator(*arguments)], arguments),
    }
    return apply("STABLEHLO_SORT", *map(feed, values), out=[Tensor() for _ in values], **options)


def test_a_sort_by_one_key_in_the_total_order():
    values, positions = np.float32([[-0.0, -np.inf, 2, 0.0, 2, -1]]), np.int32([range(6)])
    results = sorted_by(lambda a, b, *_: compared(a, b, "GT", "FLOAT_TOTAL_ORDER"), values, positions)
    order = np.int32([[2, 4, 3, 0, 5, 1]])
    assert "reduce_sum" not in op_names(check_several(results, [values[0][order], order]))


def test_a_sort_by_two_keys():
    def comparator(a, b, c, d):
        tied = apply("STABLEHLO_AND", compared(a, b, "EQ"), compared(c, d, "LT"))
        return apply("STABLEHLO_OR", compared(a, b, "LT"), tied)

    first, second = np.round(BOX), sample(*BOX.shape, seed=1)
    order = np.lexsort([second, first], 1)
    check_several(sorted_by(comparator, first, second), [np.take_along_axis(x, order, 1) for x in (first, second)])


def test_convolution():
    x, weight = sample(2, 6, 3), sample(2, 3, 4)
    axes = {"input_batch_dimension": 0, "input_spatial_dimensions": [1], "input_feature_dimension": 2}
    axes |= {
        "kernel_spatial_dimensions": [0],
        "kernel_input_feature_dimension": 1,
        "kernel_output_feature_dimension": 2,
    }
    axes |= {"output_batch_dimension": 0, "output_spatial_dimensions": [1], "output_feature_dimension": 2}
    options = {"window_strides": [2], "padding": [1, 1], "feature_group_count": 1, "batch_group_count": 1}
    padded = np.pad(x, [(0, 0), (1, 1), (0, 0)])
    result = stablehlo("CONVOLUTION", x, weight, **axes, **options)
    mod = check_against(result, padded[:, 0::2] @ weight[0] + padded[:, 1::2] @ weight[1])
    assert op_names(mod) == ["transpose", "conv"]


@pytest.mark.parametrize(("algorithm", "length"), [("THREEFRY", 2), ("PHILOX", 2), ("PHILOX", 3), ("DEFAULT", 3)])
@pytest.mark.parametrize("dtype", ["int32", "uint64"])
def test_random_bits_are_literts(algorithm, length, dtype):
    state = feed(np.uint64([0xFEDCBA9876543210, 2**32 - 2, 2**63 + 5][:length]))
    results = [Tensor("uint64", shape=[length]), Tensor(dtype, shape=[3, 5])]
    code = getattr(schema.RngAlgorithm, algorithm)
    check(apply("STABLEHLO_RNG_BIT_GENERATOR", state, out=results, algorithm=code), kernels="optimized")
