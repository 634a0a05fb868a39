"""Sound files of kinds that we do not read, each with the start that its format's source gives it."""

import gzip
import io
import json
import pickle

import numpy as np
import pytest

import span

CORE_ML = b"\x08\x04\x12\x05\x0a\x03\x0a\x01x" + b"\xa2\x1f\x02\x0a\x00"
ENGINE = b"ftrt" + bytes(60)


def written(save):
    save(file := io.BytesIO(), np.ones(3))
    return file.getvalue()


def refusal(path):
    with pytest.raises(span.InvalidModelError) as caught:
        span.load(path)
    assert "damaged" not in str(caught.value).replace(str(path), "")
    return str(caught.value)


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b'<?xml version="1.0"?>\n<net name="m" version="11">', "OpenVINO"),
        (CORE_ML, "Core ML"),
        (b"\x1c\0\0\0ET12" + bytes(40), "ExecuTorch"),
        (b"\x1c\0\0\0PTMF" + bytes(40), "lite interpreter"),
        (ENGINE, "TensorRT"),
        (b'\x0d\0\0\0{"stride": 8}' + ENGINE, "TensorRT"),
        (b"tjgg\x03\0\0\0", "GGML"),
        (b"LITERTLM\x01\0\0\0", "LiteRT-LM"),
        (json.dumps({"format": "graph-model", "modelTopology": {"class_name": "x"}}).encode(), "TensorFlow.js"),
        (b"7767517\n3 3\n", "ncnn"),
        (b'{"learner": {"attributes": {}}}', "XGBoost"),
        (b"tree\nversion=v4\n", "LightGBM"),
        (pickle.dumps({"coef_": [1.0]}), "pickle"),
        (b'<ir_version: 9, opset_import: ["": 17]>', "text syntax"),
        (gzip.compress(b"model"), "compressed"),
        (written(np.save), "NumPy array"),
        (written(np.savez), "NumPy archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_kind_is_told_by_its_content_whatever_its_name(tmp_path, content, kind):
    (tmp_path / "model.onnx").write_bytes(content)
    assert kind in refusal(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("names", "kind"),
    [
        (["m.bin", "m.xml"], "OpenVINO"),
        (["group1-shard1of2.bin"], "TensorFlow.js"),
        (["m.onnx.data"], "external data"),
        (["m.caffemodel"], "Caffe"),
        (["inference.pdiparams"], "PaddlePaddle"),
        (["notes.txt"], "nor any other kind"),
    ],
)
def test_a_kind_without_a_magic_number_is_told_by_its_name(tmp_path, names, kind):
    for name in names:
        (tmp_path / name).write_bytes(np.linspace(-1, 1, 99, dtype="float32").tobytes())
    assert kind in refusal(tmp_path / names[0])


@pytest.mark.parametrize(
    ("member", "kind"),
    [
        ("Data/com.apple.CoreML/model.mlmodel", "Core ML"),
        ("group1-shard1of1.bin", "TensorFlow.js"),
        ("m.onnx", "own file"),
    ],
)
def test_folders(tmp_path, member, kind):
    (tmp_path / member).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / member).write_bytes(CORE_ML)
    assert kind in refusal(tmp_path)
