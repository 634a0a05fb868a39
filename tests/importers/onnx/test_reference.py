"""Files whose runs on onnxruntime need more than a plain session."""

import numpy as np
import onnx
import pytest

import span
from importers.onnx.reference import ReferenceRun
from span.boundary.format import Source
from span.runtimes import onnxruntime as runtime
from tests.support.matching import assert_matches, sample
from tests.support.onnx_models import parse, saved_by_onnxruntime, with_weights

pytest.importorskip("onnxruntime")

X = {"x": sample(4, 5)}


@pytest.fixture(params=["m.onnx", "m.ort", "renamed.bin"])
def path(request, tmp_path):
    """A classifier whose labels are not in order."""
    text = """g (float[4, 5] x) => (float[4, 3] y) {
        [product] p = MatMul(x, w)  [scores] s = Softmax(p)
        [zip] y = ai.onnx.ml.ZipMap<classlabels_strings = ["c", "a", "b"]>(s)
    }"""
    model = with_weights(parse(text, **{"ai.onnx.ml": 1}), w=sample(5, 3))
    model.graph.output[0].ClearField("type")
    if request.param == "m.onnx":
        onnx.save(model, tmp_path / "m.onnx")
        return tmp_path / "m.onnx"
    return saved_by_onnxruntime(model, tmp_path / "m.ort").rename(tmp_path / request.param)


def test_both_runs_give_outputs_as_the_import_has_them(path):
    source = Source(path, None, span.load(path))
    [expected] = span.run(source.mod, X)
    assert not np.allclose(expected[:, 0], expected[:, 1])
    reference, shipped = ReferenceRun(source)(X), runtime.start(source, timed=True)(X)
    assert_matches([reference.outputs["y"], shipped.outputs["y"]], [expected, expected])
    assert reference.numbers("product")
    assert {"product", "scores"} <= {node for kernel in shipped.kernels for node in kernel.nodes}


def test_the_comparison_is_ok(path):
    assert span.compare(path, inputs=X).ok
