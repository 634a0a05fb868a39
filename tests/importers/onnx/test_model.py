import numpy as np
import onnx
import pytest

import span
from importers import from_onnx
from tests.support.importing import op_names
from tests.support.matching import sample
from tests.support.onnx_models import (
    Fixed,
    node_model,
    parse,
)

ENCODED = node_model("Conv", sample(1, 3, 5, 7), Fixed(sample(4, 3, 3, 3)), pads=[1, 1, 1, 1])[0].SerializeToString()
NESTED = parse(
    """g (bool c, float[n, 3] x) => (y) <int64[2] shape = {0, -1}> {
        r = Reshape(x, shape)
        y = If(c) <then_branch = t () => (p) { p = local.F <k = 2.0> (r) }, else_branch = e () => (q) { q = Relu(x) }>
    }
    <domain: "local", opset_import: ["": 18]> F <k> (a) => (b) { b = Elu <alpha: float = @k> (a) }"""
).SerializeToString()


@pytest.mark.parametrize("kept", [0.1, 0.5, 0.9])
def test_a_file_that_is_cut_off(tmp_path, kept):
    path = tmp_path / "m.onnx"
    path.write_bytes(ENCODED[: int(len(ENCODED) * kept)])
    with pytest.raises(span.InvalidModelError, match=r"m\.onnx is cut off"):
        span.load(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"), (b"<!DOCTYPE html><p>", "web page")],
)
def test_a_file_that_is_no_model(tmp_path, content, cause):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(span.InvalidModelError, match=cause):
        from_onnx(tmp_path / "m.onnx")


def test_a_model_with_no_opset_can_be_given_one():
    model = parse("g (float[2] x) => (y) { y = Neg(x) }")
    del model.opset_import[:]
    with pytest.raises(span.InvalidModelError, match="declares no opset"):
        from_onnx(model)
    assert op_names(from_onnx(model, opset=13)[0]) == ["negative"]


def test_something_that_is_no_model():
    with pytest.raises(span.UsageError, match="GraphProto"):
        from_onnx(onnx.GraphProto())


@pytest.mark.parametrize("encoded", [ENCODED, NESTED], ids=["conv", "nested"])
def test_damage_at_random_is_imported_or_refused(encoded):
    generator, refused = np.random.default_rng(0), 0
    for _ in range(400):
        damaged = np.frombuffer(encoded, np.uint8).copy()
        damaged[generator.integers(0, len(damaged), 2)] = generator.integers(0, 256, 2)
        try:
            mod, _ = from_onnx(damaged.tobytes())
        except span.SpanError:
            refused += 1
        else:
            span.verify_span(mod)
            assert str(mod)
    assert refused > 100
