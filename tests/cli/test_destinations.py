from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.commands import span_command

TEXT = '<ir_version: 9, opset_import: ["": 17]> g (float[2,64] x) => (float[2,64] y) { y = MatMul(x, w) }'


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = onnx.parser.parse_model(TEXT)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(64, dtype=np.float32), "w"))
    onnx.save(model, "other.onnx")
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights.bin")
    Path("link.onnx").symlink_to("m.onnx")
    Path("data").mkdir()
    for name in ("x.npz", "data/0.npz"):
        np.savez(name, x=np.ones((2, 64)))


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "words",
    [
        *(f"{name} m.onnx -o m.onnx" for name in ("run", "show", "explore", "profile")),
        *(f"{name} m.onnx --html ./m.onnx" for name in ("compare", "numerics", "profile", "optimize", "partition")),
        "show m.onnx -o link.onnx",
        "export m.onnx --format text -o m.onnx",
        "show m.onnx -o weights.bin",
        "compare m.onnx --html other.onnx",
        "run m.onnx --input x.npz -o x.npz",
        "run m.onnx --input x=x.npz -o x.npz",
        "run m.onnx --constant x=x.npz -o x.npz",
        "numerics m.onnx --data data --html data/0.npz",
        "profile m.onnx -o both --html both",
    ],
)
def test_nothing_is_written_over_a_model_or_an_input(words):
    before = contents()
    assert "name" in span_command(*words.split(), status=2).stderr
    assert contents() == before


@pytest.mark.parametrize("name", ["optimize", "export"])
def test_a_model_may_be_rewritten_in_place_in_its_own_format(name):
    span_command(name, "m.onnx", "-o", "m.onnx")
    assert span_command("compare", "m.onnx", "other.onnx").stdout.startswith("ok")


@pytest.mark.parametrize(
    "words", ["export m.onnx -o other.onnx", "run m.onnx -o m.npz", "numerics m.onnx --data data --html data/page.html"]
)
def test_an_earlier_result_is_replaced(words):
    span_command(*words.split())
    before = Path(words.split()[-1]).stat().st_ino
    span_command(*words.split())
    assert Path(words.split()[-1]).stat().st_ino != before
