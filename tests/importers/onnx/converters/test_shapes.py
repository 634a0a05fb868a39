import pytest
from onnx import numpy_helper

import span
from importers import from_onnx
from tests.support.matching import sample
from tests.support.onnx_models import both_ways, check_model, check_node, ints, parse


@both_ways
@pytest.mark.parametrize("shape", [(0, -1), (5, 0, 2), (-1,), (0, 0, 5, 1)])
def test_reshape_copies_a_size_of_zero(given, shape):
    check_node("Reshape", sample(2, 3, 5), given(ints(*shape)))


@both_ways
def test_reshape_with_allowzero(given):
    check_node("Reshape", sample(3, 0, 5), given(ints(0, 7)), allowzero=1)


@both_ways
@pytest.mark.parametrize("axes", [(-2, 0), (2,)])
def test_squeeze_and_unsqueeze(given, axes):
    check_node("Squeeze", sample(1, 3, 1, 5), given(ints(*axes)))
    check_node("Unsqueeze", sample(3, 5), given(ints(*axes)))


def test_squeeze_and_unsqueeze_by_attribute():
    check_node("Squeeze", sample(1, 3, 1), opset=11, axes=[-1])
    check_node("Unsqueeze", sample(3, 5), opset=11, axes=[3, 0])


def test_squeeze_without_axes_checks_the_sizes_that_it_could_not_know():
    model = parse("g (float[n, 1, 3] x) => (y) { y = Squeeze(x) }")
    mod = check_model(model, {"x": sample(2, 1, 3)})
    with pytest.raises(span.ExecutionError, match="Squeeze names no axes"):
        span.run(mod, [sample(1, 1, 3)])


@both_ways
@pytest.mark.parametrize("shape", [(2, 1, 7), (1,), (3, 7), (5, 2, 3, 1)])
def test_expand_broadcasts_both_sides(given, shape):
    check_node("Expand", sample(3, 1), given(ints(*shape)))


@pytest.mark.parametrize("axis", [0, 1, 3, -1])
def test_flatten(axis):
    check_node("Flatten", sample(2, 3, 5), axis=axis)


@pytest.mark.parametrize("attrs", [{}, {"start": 1}, {"start": -9, "end": -1}, {"start": 2, "end": 1}])
def test_shape(attrs):
    check_node("Shape", sample(2, 3, 5), **attrs)


@both_ways
def test_tile_and_constant_of_shape(given):
    check_node("Tile", sample(2, 3), given(ints(3, 2)))
    check_node("ConstantOfShape", given(ints(3, 0, 2)), value=numpy_helper.from_array(ints(-7)), static=[0])


def test_concat_passes_over_an_empty_operand():
    model = parse("g (float[2, 3] a, float[n, m] b) => (y) { y = Concat <axis = 0> (a, b, a) }")
    check_model(model, {"a": sample(2, 3), "b": sample(0, 0)}, shape={"b": (0, 0)})


def test_blocks():
    check_node("DepthToSpace", sample(2, 12, 3, 5), blocksize=2, mode="CRD")
    check_node("DepthToSpace", sample(2, 12, 3, 5), blocksize=2, opset=9)
    check_node("SpaceToDepth", sample(2, 3, 6, 9), blocksize=3)


def test_symbols_survive_shape_arithmetic():
    model = parse(
        """g (float[batch, length, 6] x) => (y) <int64[2] lead = {0, 1}, int64[2] heads = {2, -1}> {
            s = Shape(x)  kept = Gather(s, lead)  target = Concat <axis = 0> (kept, heads)  y = Reshape(x, target)
        }"""
    )
    assert check_model(model, {"x": sample(5, 7, 6)}).outputs["y"].shape == ("batch", "length", 2, 3)


def test_a_shape_of_unknown_length_takes_the_declared_rank():
    inputs = {"x": sample(2, 3), "shape": ints(3, 1, 2)}
    check_model(parse("g (float[2, 3] x, int64[n] shape) => (float[?, ?, ?] y) { y = Reshape(x, shape) }"), inputs)
    expand = parse("g (float[2, 3] x, int64[n] shape) => (float[?, ?, ?] y) { y = Expand(x, shape) }")
    check_model(expand, inputs | {"shape": ints(5, 1, 3)})
    with pytest.raises(span.UnsupportedOpError, match="rank of its result"):
        from_onnx(parse("g (float[2, 3] x, int64[n] shape) => (y) { y = Reshape(x, shape) }"))


@pytest.mark.parametrize("op", ["Reshape", "Expand", "Unsqueeze"])
def test_a_rank_beyond_reason_is_refused_quickly(op):
    with pytest.raises(span.ConversionError, match="more than the 64"):
        from_onnx(parse(f"g (float[2] x, int64[1000000000] sizes) => (y) {{ y = {op}(x, sizes) }}"))
