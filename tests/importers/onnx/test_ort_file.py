import numpy as np
import pytest

import span
from importers import from_onnx
from importers.common.flatbuffer import Bytes
from tests.support.matching import sample
from tests.support.onnx_models import (
    check_model,
    parse,
    run_in_onnxruntime,
    saved_by_onnxruntime,
    with_weights,
)

MODELS = {
    "attributes": (
        """g (float[n, 40] x) => (float[n, 7] y, string[n] label) {
            p = Gemm<alpha = 0.5, transB = 1>(x, w)  t = Transpose<perm = [1, 0]>(p)  s = Shape(p)
            c = ConstantOfShape<value = float[1] {2.5}>(s)  e = Einsum<equation = "ab,ba->ba">(t, c)
            y = ai.onnx.ml.Scaler<offset = [1.0], scale = [0.25]>(e)  best = ArgMax<axis = 1, keepdims = 0>(y)
            label = Gather(names, best)
        }""",
        {"w": sample(7, 40), "names": np.array(list("abcdefg"), object)},
    ),
    "branches": (
        """g (float[n, 40] x) => (float[n, 40] y) {
            total = ReduceSum<keepdims = 0>(x)  positive = Greater(total, zero)
            y = If(positive) <then_branch = t () => (float[n, 40] a) { a = Mul(x, w) },
                              else_branch = e () => (float[n, 40] b) { b = Clip(x, "", zero) }>
        }""",
        {"w": sample(40), "zero": np.float32(0)},
    ),
}


def model_named(name):
    text, weights = MODELS[name]
    return with_weights(parse(text, **{"ai.onnx.ml": 3}), **weights)


@pytest.fixture
def path(tmp_path):
    return saved_by_onnxruntime(model_named("attributes"), tmp_path / "m.ort")


@pytest.mark.parametrize("name", MODELS)
def test_it_means_what_the_original_does(tmp_path, name):
    model = model_named(name)
    path = saved_by_onnxruntime(model, tmp_path / "m.ort")
    assert span.load(path).inputs == from_onnx(model)[0].inputs
    for inputs in ({"x": sample(3, 40)}, {"x": -sample(3, 40)}):
        check_model(path, inputs, run_in_onnxruntime(model, inputs))


def test_weights_are_views_of_the_file(path):
    weight = from_onnx(path)[1]["w"]
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(weight.tobytes()))
        file.write(np.float32(42).tobytes())
    assert weight[0, 0] == 42


def test_a_later_version_is_refused(path):
    content = bytearray(path.read_bytes())
    content[Bytes(memoryview(content), "").table(0).extent(0)[0]] = ord("9")
    with pytest.raises(span.InvalidModelError, match="version '9'"):
        from_onnx(content)


def test_a_file_that_is_cut_off(path):
    with pytest.raises(span.InvalidModelError, match="cut off"):
        from_onnx(path.read_bytes()[:-900])


def test_damaged_bytes_give_a_module_or_a_span_error(path):
    generator, refused = np.random.default_rng(0), 0
    for _ in range(200):
        damaged = np.frombuffer(path.read_bytes(), np.uint8).copy()
        damaged[generator.integers(8, len(damaged), 8)] = generator.choice([0, 1, 2, 9, 127, 128, 255], 8)
        try:
            from_onnx(damaged.tobytes())
        except span.SpanError:
            refused += 1
    assert 0 < refused < 200
