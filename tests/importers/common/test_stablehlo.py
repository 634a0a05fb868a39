"""StableHLO's lowerings against JAX, whose primitives take the same attributes, on seeded random ones."""

import numpy as np
import pytest

import span
from importers.common import stablehlo
from span import ops
from tests.support.matching import assert_matches, sample

pytestmark = pytest.mark.conformance
seeds = pytest.mark.parametrize("seed", range(20))

ADD = stablehlo.ELEMENTWISE["add"]
FLOATS = np.float32([-np.inf, -27, -2.5, -1, -0.0, 0, 1e-30, 0.5, 1, 2, 7, np.inf, np.nan])
INTEGERS = np.int32([-7, -2, -1, 1, 2, 3, 7, 31, 32])
TRUTHS = np.array([False, True])
IN_JAX = {
    "abs": "abs",
    "cbrt": "cbrt",
    "cosine": "cos",
    "exponential": "exp",
    "floor": "floor",
    "log": "log",
    "logistic": "logistic",
    "negate": "neg",
    "rsqrt": "rsqrt",
    "tanh": "tanh",
    "add": "add",
    "divide": "div",
    "maximum": "max",
    "minimum": "min",
    "multiply": "mul",
    "power": "pow",
    "remainder": "rem",
    "subtract": "sub",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "shift_left": "shift_left",
    "clamp": "clamp",
    "select": "select",
}


@pytest.fixture(scope="module")
def lax():
    return pytest.importorskip("jax.lax")


def check(build, operands, expected):
    """Returns the names of the ops that it took."""
    variables = [span.var(f"x{at}", x.shape, x.dtype) for at, x in enumerate(operands)]
    results, expected = build(*variables), expected if isinstance(expected, list | tuple) else [expected]
    results = results if isinstance(results, list) else [results]
    mod = span.Module(span.Function(variables, span.Tuple(results) if len(results) > 1 else results[0]))
    assert [result.shape for result in results] == [value.shape for value in expected]
    with np.errstate(all="ignore"):
        assert_matches(span.run(mod, list(operands)), list(map(np.asarray, expected)))
    return [expr.op.name for expr in mod.exprs() if isinstance(expr, span.Call)]


def grid(*vectors):
    return [np.ascontiguousarray(x) for x in np.meshgrid(*vectors)]


@pytest.mark.parametrize(
    ("names", "vectors"),
    [
        ("abs cbrt cosine exponential floor log logistic negate rsqrt tanh", [FLOATS]),
        ("add divide maximum minimum multiply power remainder subtract", [FLOATS] * 2),
        ("abs negate", [INTEGERS]),
        ("add and divide maximum minimum multiply or remainder shift_left subtract", [INTEGERS] * 2),
        ("and maximum minimum or", [TRUTHS] * 2),
        ("clamp", [FLOATS] * 3),
        ("clamp", [INTEGERS] * 3),
        ("select", [TRUTHS, FLOATS, FLOATS]),
    ],
)
def test_elementwise(lax, names, vectors):
    for name in names.split():
        operands = grid(*vectors)
        expected = np.asarray(getattr(lax, IN_JAX[name])(*operands))
        variables = [span.var(f"x{at}", x.shape, x.dtype) for at, x in enumerate(operands)]
        mod = span.Module(span.Function(variables, stablehlo.ELEMENTWISE[name](*variables)))
        # XLA flushes subnormal results to zero.
        actual, subnormal = span.run(mod, operands)[0], np.finfo(np.float32).tiny
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=subnormal, err_msg=name, strict=True)


@pytest.mark.parametrize("direction", ["EQ", "NE", "GE", "GT", "LE", "LT"])
@pytest.mark.parametrize("values", [FLOATS, INTEGERS, TRUTHS], ids=["float", "int", "bool"])
def test_compare(lax, direction, values):
    operands = grid(values, values)
    expected = getattr(lax, direction.lower())(*operands)
    check(lambda a, b: stablehlo.compare(a, b, comparison_direction=direction), operands, expected)


def some(rng, count, of):
    return rng.permutation(of)[:count].tolist()


@seeds
def test_broadcast_pad_and_slices(lax, seed):
    from jax import jit

    rng = np.random.default_rng(seed)
    x = sample(*rng.integers(0 if seed % 5 == 0 else 1, 5, 3))
    low, high, gaps = rng.integers([[-min(x.shape)], [0], [0]], 3, (3, 3)).tolist()
    attrs = {"edge_padding_low": low, "edge_padding_high": high, "interior_padding": gaps}
    expected = lax.pad(x, np.float32(7), list(zip(low, high, gaps, strict=True)))
    check(lambda x: stablehlo.pad(x, span.const(7.0), **attrs), [x], expected)

    axes, shape = some(rng, 3, 5), [2] * 5
    for axis, size in zip(axes, x.shape, strict=True):
        shape[axis] = 3 if size == 1 else size
    expected = lax.broadcast_in_dim(x.transpose(np.argsort(axes)), shape, sorted(axes))
    check(lambda x: stablehlo.broadcast_in_dim(x, broadcast_dimensions=axes, shape=shape), [x], expected)

    sizes, starts = (
        rng.integers(0, np.add(x.shape, 1)).tolist(),
        [np.array(at, np.int32) for at in rng.integers(-2, 6, 3)],
    )
    expected = jit(lambda *at: lax.dynamic_slice(x, at, sizes, allow_negative_indices=False))(*starts)
    check(lambda x, *starts: stablehlo.dynamic_slice(x, starts, slice_sizes=sizes), [x, *starts], expected)
    update = sample(*sizes, seed=1)
    expected = jit(lambda *at: lax.dynamic_update_slice(x, update, at, allow_negative_indices=False))(*starts)
    check(lambda x, new, *starts: stablehlo.dynamic_update_slice(x, new, starts), [x, update, *starts], expected)


@seeds
def test_dot_general(lax, seed):
    rng = np.random.default_rng(seed)
    batch, inner, rows, columns = rng.integers(0, 3, 4).tolist()
    shared, dtype = rng.integers(1, 5, batch + inner), ["float32", "int8", "float32", "bool"][seed % 4]
    operands, axes = [], []
    for free in (rows, columns):
        shape = rng.integers(1, 5, batch + inner + free)
        axes.append(some(rng, batch + inner, len(shape)))
        shape[axes[-1]] = shared
        operands.append((rng.normal(size=shape) * {"bool": 0.7}.get(dtype, 50)).astype(int).astype(dtype))
    contracting, batching, result = (
        [a[batch:] for a in axes],
        [a[:batch] for a in axes],
        np.dtype(dtype.replace("8", "32")),
    )
    attrs = dict(zip(["lhs_contracting_dimensions", "rhs_contracting_dimensions"], contracting, strict=True))
    attrs |= dict(zip(["lhs_batching_dimensions", "rhs_batching_dimensions"], batching, strict=True))
    expected = lax.dot_general(*operands, (contracting, batching), preferred_element_type=result)
    assert "matmul" in check(lambda a, b: stablehlo.dot_general(a, b, **attrs, dtype=result), operands, expected)


@seeds
def test_convolution(lax, seed):
    rng, count = np.random.default_rng(seed), seed % 4
    features, batches = [(1, 1), (2, 1), (1, 2)][seed % 3]
    specs = [some(rng, count + 2, count + 2) for _ in range(3)]
    x = sample(4, 3 * features, *rng.integers(5, 8, count)).transpose(np.argsort(specs[0]))
    weight = sample(6, 3, *rng.integers(1, 3, count)).transpose(np.argsort(specs[1]))
    strides, lhs_dilation, rhs_dilation = rng.integers(1, 3, (3, count)).tolist()
    padding, reversal = list(map(tuple, rng.integers(-1, 3, (count, 2)).tolist())), (rng.random(count) < 0.3).tolist()
    flipped = np.flip(weight, [axis for axis, flag in zip(specs[1][2:], reversal, strict=True) if flag])
    numbers = lax.ConvDimensionNumbers(*map(tuple, specs))
    expected = lax.conv_general_dilated(
        x, flipped, strides, padding, lhs_dilation, rhs_dilation, numbers, features, batches
    )
    attrs = {"window_strides": strides, "padding": padding, "lhs_dilation": lhs_dilation, "rhs_dilation": rhs_dilation}
    attrs |= {"window_reversal": reversal, "feature_group_count": features, "batch_group_count": batches}
    roles = ("input", "batch", "feature"), ("kernel", "output_feature", "input_feature"), ("output", "batch", "feature")
    for (role, first, second), spec in zip(roles, specs, strict=True):
        attrs |= {f"{role}_{first}_dimension": spec[0], f"{role}_{second}_dimension": spec[1]}
        attrs[f"{role}_spatial_dimensions"] = spec[2:]
    used = check(lambda x, w: stablehlo.convolution(x, w, **attrs, dtype=x.dtype), [x, weight], expected)
    assert {"conv", "conv_transpose"} & set(used) and "gather" not in used


def windows(rng):
    """An operand, indices with their vectors last, and the attributes that gather and scatter share."""
    shape, batch = rng.integers(2, 6, 4), rng.integers(1, 4, rng.integers(1, 3))
    batching = some(rng, rng.integers(2), 4)
    others = [axis for axis in range(4) if axis not in batching]
    paired = some(rng, len(batching), len(batch))
    batch[paired] = shape[batching]
    collapsed, index_map = sorted(some(rng, rng.integers(3), others)), some(rng, rng.integers(4), others)
    sizes = [
        1 if axis in batching + collapsed else int(rng.choice([size, size - 1, 1])) for axis, size in enumerate(shape)
    ]
    kept = 4 - len(batching) - len(collapsed)
    window_dims = sorted(some(rng, kept, kept + len(batch)))
    indices = rng.integers(-2, 7, (*batch, len(index_map)), np.int32)
    return sample(*shape), indices, sizes, tuple(map(tuple, (window_dims, collapsed, index_map, batching, paired)))


def with_vectors_moved(rng, indices, paired):
    """JAX always has the index vectors last, but the specification does not."""
    axis = int(rng.integers(indices.ndim))
    if indices.shape[-1] == 1 and axis == 0:
        return indices[..., 0], indices.ndim - 1, paired
    return np.moveaxis(indices, -1, axis), axis, [at + (at >= axis) for at in paired]


@pytest.mark.parametrize("seed", range(40))
def test_gather(lax, seed):
    rng = np.random.default_rng(seed)
    x, indices, sizes, numbers = windows(rng)
    expected = lax.gather(x, indices, lax.GatherDimensionNumbers(*numbers), sizes, mode="clip")
    indices, axis, paired = with_vectors_moved(rng, indices, numbers[4])
    names = "offset_dims", "collapsed_slice_dims", "start_index_map", "operand_batching_dims"
    attrs = dict(zip(names, numbers, strict=False), start_indices_batching_dims=paired, index_vector_dim=axis)
    check(lambda x, at: stablehlo.gather(x, at, **attrs, slice_sizes=sizes), [x, indices], expected)


@pytest.mark.parametrize("seed", range(40))
def test_scatter(lax, seed):
    """Every window lies inside: XLA drops one that does not as a whole, and the specification by elements."""
    rng = np.random.default_rng(seed)
    x, indices, sizes, numbers = windows(rng)
    indices = np.int32(indices % np.int32([x.shape[axis] - sizes[axis] + 1 for axis in numbers[2]]))
    updates = sample(*lax.gather(x, indices, lax.GatherDimensionNumbers(*numbers), sizes).shape, seed=1)
    theirs, ours = [("add", ADD), ("mul", ops.multiply), ("min", ops.minimum), ("sub", ops.subtract)][seed % 4]
    expected = getattr(lax, f"scatter_{theirs}")(x, indices, updates, lax.ScatterDimensionNumbers(*numbers))
    indices, axis, paired = with_vectors_moved(rng, indices, numbers[4])
    names = "update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims", "input_batching_dims"
    attrs = dict(zip(names, numbers, strict=False), scatter_indices_batching_dims=paired, index_vector_dim=axis)
    attrs["update_computation"] = lambda pair: [ours(*pair)]
    check(lambda x, at, new: stablehlo.scatter([x], at, [new], **attrs), [x, indices, updates], expected)


def reducers(lax):
    """Each with its operand and its identity."""
    x = sample(5, 4, 7)
    return [
        (lax.add, ADD, x, 0),
        (lax.max, ops.maximum, x, -99),
        (lax.max, stablehlo.ELEMENTWISE["maximum"], x > 0.7, False),
        (lax.bitwise_xor, ops.bitwise_xor, np.int32(x * 99), 0),
        (lambda a, b: a + b + a * b, lambda a, b: a + b + a * b, x / 4, 0),
    ]


@seeds
def test_reduce(lax, seed):
    rng = np.random.default_rng(seed)
    theirs, ours, x, identity = reducers(lax)[seed % 5]
    x, identity, axes = x[: 0 if seed % 7 == 0 else None], x.dtype.type(identity), some(rng, rng.integers(4), 3)
    attrs = {"dimensions": axes, "body": lambda pair: [ours(*pair)]}
    check(
        lambda x, first: stablehlo.reduce([x], [first], **attrs), [x, identity], lax.reduce(x, identity, theirs, axes)
    )


@seeds
def test_reduce_window(lax, seed):
    rng = np.random.default_rng(seed)
    theirs, ours, x, identity = reducers(lax)[seed % 5]
    names, identity = (
        ("window_dimensions", "window_strides", "base_dilations", "window_dilations"),
        x.dtype.type(identity),
    )
    sizes, strides, base, dilations = geometry = rng.integers(1, 4, (4, 3)).tolist()
    padding = list(map(tuple, rng.integers(-1, 3, (3, 2)).tolist()))
    expected = lax.reduce_window(x, identity, theirs, sizes, strides, padding, base, dilations)
    attrs = dict(zip(names, geometry, strict=True), padding=padding, body=lambda pair: [ours(*pair)])
    check(lambda x, first: stablehlo.reduce_window([x], [first], **attrs), [x, identity], expected)


def test_the_total_order_sorts_as_top_k_does(lax):
    values, positions = np.random.default_rng(0).permutation(np.tile(FLOATS, 2)), np.arange(26, dtype=np.int32)

    def comparator(arguments):
        return [stablehlo.compare(*arguments[:2], comparison_direction="GT", compare_type="TOTALORDER")]

    expected = lax.top_k(values, 26)[1]
    check(lambda *both: stablehlo.sort(both, dimension=-1, comparator=comparator)[1], [values, positions], expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_sort_by_two_keys(lax, axis):
    operands = [np.round(sample(9, 8, seed=seed)) + np.float32(5) for seed in range(3)]

    def comparator(arguments):
        a, b, c, d, *_ = arguments
        return [ops.logical_or(ops.less(a, b), ops.logical_and(ops.equal(a, b), ops.less(c, d)))]

    expected = lax.sort(operands, axis, num_keys=2)
    check(lambda *inputs: stablehlo.sort(inputs, dimension=axis, comparator=comparator), operands, expected)


@pytest.mark.parametrize("algorithm", ["THREE_FRY", "PHILOX"])
def test_random_bits(lax, algorithm):
    key = np.uint32([0x89ABCDEF, 0xFEDCBA98, 2**32 - 2, 4])
    state, bits = lax.rng_bit_generator(key, (12,), algorithm=getattr(lax.RandomAlgorithm, f"RNG_{algorithm}"))
    attrs = {"rng_algorithm": algorithm, "shape": (12,), "dtype": np.dtype("uint32")}
    expected = [np.asarray(state).view(np.uint64), bits]
    check(lambda state: stablehlo.rng_bit_generator(state, **attrs), [key.view(np.uint64)], expected)
