"""What a file is when no format claims it, and what to give us instead.

A kind is told by its first bytes where its format has a magic number, and else by its name or its neighbours.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

_Test: TypeAlias = Callable[[Path, bytes], bool]

_SOURCE = "Give the ONNX, TFLite, TensorFlow or PyTorch model that it was made from"
_NO_GRAPH = "weights without a graph. Load them into the model's class and export that to ONNX or .pt2"
_UNKNOWN = "is not an ONNX, TFLite, TensorFlow, Keras, PyTorch, JAX or .span model, nor any other kind that we know"
# Model.proto numbers its kinds of model from here. ONNX's ModelProto starts alike, but has no such field.
_FIRST_CORE_ML_TYPE = 200


def _starts(pattern: bytes) -> _Test:
    return lambda path, head: re.match(pattern, head, re.DOTALL) is not None


def _text(pattern: bytes) -> _Test:
    """After any byte order mark and white space."""
    return _starts(rb"(?:\xef\xbb\xbf)?\s*" + pattern)


def _json_with(*keys: bytes) -> _Test:
    return _text(rb'\{.*"(?:' + b"|".join(keys) + rb')"\s*:')


def _named(pattern: str) -> _Test:
    return lambda path, head: re.fullmatch(pattern, path.name, re.IGNORECASE) is not None


def _beside(own: str, other: str) -> _Test:
    return lambda path, head: path.suffix == own and path.with_suffix(other).is_file()


def _holds(*patterns: str) -> _Test:
    return lambda path, head: any(any(path.glob(pattern)) for pattern in patterns)


def _is_core_ml(path: Path, head: bytes) -> bool:
    """A version, a description, perhaps `isUpdatable`, and then the model."""
    start = re.match(rb"\x08[\x01-\x7f]\x12([\x80-\xff]{0,3}[\0-\x7f])", head)
    if start is None:
        return False
    rest = head[start.end() + _varint(start[1]) :]
    tag = re.match(rb"(?:\x50\x01)?([\x80-\xff][\0-\x7f])", rest)
    return tag is not None and _varint(tag[1]) >> 3 >= _FIRST_CORE_ML_TYPE


def _varint(encoded: bytes) -> int:
    return sum((byte & 0x7F) << 7 * index for index, byte in enumerate(encoded))


def _is_engine(path: Path, head: bytes) -> bool:
    """Ultralytics puts a length and that much JSON before the plan."""
    start = 4 + int.from_bytes(head[:4], "little") if head[4:6] == b'{"' else 0
    return head[start : start + 4] == b"ftrt"


_CORE_ML = f"is a Core ML model, which we do not read. {_SOURCE}"
_TFJS = "Give the Keras model or SavedModel that it was made from; tensorflowjs_converter turns a layers model back"

_FOLDERS: list[tuple[_Test, str]] = [
    (_holds("Data/com.apple.CoreML", "coremldata.bin"), _CORE_ML),
    (
        _holds("*.onnx", "*.ort", "*.tflite", "*.pt2", "*.keras", "*.h5", "*.span"),
        "is a folder; give the path of the model's own file in it",
    ),
    (_holds("group*-shard*of*"), f"is a TensorFlow.js model. {_TFJS}"),
    (_holds("openvino_model.xml", "*_openvino_model.xml"), f"holds a model in OpenVINO's IR. {_SOURCE}"),
    (_holds("*.pdmodel", "*.pdiparams"), "holds a PaddlePaddle model. Convert it with paddle2onnx"),
    (_holds("_CHECKPOINT_METADATA", "manifest.ocdbt"), f"is an Orbax checkpoint: {_NO_GRAPH}"),
    (_holds("*.safetensors", "*.gguf"), f"holds {_NO_GRAPH}"),
]

_BY_CONTENT: list[tuple[_Test, str]] = [
    # What a download leaves when it goes wrong.
    (_starts(rb"\Z"), "is empty; download or save it again"),
    (
        _text(rb"version https://git-lfs"),
        "is a Git LFS pointer, not the model; fetch the real file with `git lfs pull`",
    ),
    (_text(rb"(?i:<!doctype html|<html)"), "is a web page, not a model; download it again from the raw file's link"),
    # Weights alone.
    (_starts(rb'.{4}\0{4}\{\s*"'), f"is a safetensors file: {_NO_GRAPH}"),
    (_starts(rb"GGUF"), "is a GGUF file: weights without a graph. Export the original model to ONNX or .pt2"),
    (
        _starts(rb"lmgg|fmgg|tjgg|algg"),
        "is a GGML file: weights without a graph. Export the original model to ONNX or .pt2",
    ),
    (_starts(rb"\x93NUMPY"), "is a NumPy array, not a model; pass it as an input, with --input"),
    (
        _starts(rb"PK\x03\x04.{26}[^\0]{1,255}?\.npy"),
        "is a NumPy archive: arrays without a graph. If they are a model's inputs, pass it with --input",
    ),
    # Models for other runtimes.
    (_text(rb"(?:<\?xml[^>]*>\s*)?<net\s"), f"is a model in OpenVINO's IR, which we do not read. {_SOURCE}"),
    (_is_core_ml, _CORE_ML),
    (_is_engine, "is a TensorRT engine, which only TensorRT can open. Give the ONNX file that it was built from"),
    (
        _starts(rb".{4}ET\d\d"),
        "is an ExecuTorch program, which we do not read. Give the .pt2 file that torch.export.save writes of the model",
    ),
    (
        _starts(rb".{4}PTMF"),
        "is a model for PyTorch's lite interpreter, which holds bytecode and no graph. Give the TorchScript file "
        "that torch.jit.save writes, or a .pt2",
    ),
    (_starts(rb"LITERTLM"), "is a LiteRT-LM bundle. Give one of the .tflite files that it was built from"),
    (_json_with(b"modelTopology", b"weightsManifest"), f"is a TensorFlow.js model. {_TFJS}"),
    (_text(rb"7767517\s"), f"is an ncnn model, which we do not read. {_SOURCE}"),
    (_starts(rb"\x01HEF"), f"is a model compiled for a Hailo chip. {_SOURCE}"),
    (_starts(rb"ML\xefR"), "is MLIR bytecode; span.load and from_jax open it, if it holds StableHLO"),
    (_starts(rb"\x7fELF"), f"is a compiled program or library. {_SOURCE}"),
    # Models of other frameworks.
    (_json_with(b"learner"), "is an XGBoost model. Convert it to ONNX with onnxmltools"),
    (_text(rb"tree\s+version="), "is a LightGBM model. Convert it to ONNX with onnxmltools"),
    (_json_with(b"arg_nodes"), "is an MXNet model. Convert it with mxnet.onnx.export_model"),
    (
        _starts(rb"\x80[\x02-\x05]"),
        "is a Python pickle, which we never run. Load it yourself and export the model; skl2onnx does so for "
        "scikit-learn",
    ),
    (
        _text(rb"<\s*ir_version\s*:"),
        "is ONNX's text syntax. Save it as a binary file: onnx.parser.parse_model reads it",
    ),
    # Parts of a model.
    (_json_with(b"architectures", b"model_type"), "is a Hugging Face model's configuration. Give the model's folder"),
    (_json_with(b"class_name"), "is a Keras model's architecture, without weights. Give what model.save writes"),
    (_starts(rb"\x1f\x8b\x08|BZh\d|\xfd7zXZ\0|\x28\xb5\x2f\xfd|7z\xbc\xaf\x27\x1c"), "is compressed; unpack it first"),
    (_starts(rb".{257}ustar"), "is a tar archive; unpack it first"),
    (_starts(rb"\x89PNG|\xff\xd8\xff|RIFF"), "is a picture or a recording, not a model; pass it with --input"),
]

_BY_NAME: list[tuple[_Test, str]] = [
    (
        _named(r".*\.py"),
        "is Python source. Name its function that returns (model, example_inputs), as FILE.py:FUNCTION",
    ),
    (_beside(".bin", ".xml"), f"seems to be the weights of a model in OpenVINO's IR, which we do not read. {_SOURCE}"),
    (_beside(".bin", ".param"), f"seems to be the weights of an ncnn model, which we do not read. {_SOURCE}"),
    (_named(r"group\d+-shard\d+of\d+(\.bin)?"), f"seems to be weights of a TensorFlow.js model. {_TFJS}"),
    (_named(r".*\.onnx[._]data(_\d+)?"), "seems to be an ONNX model's external data. Give the .onnx file beside it"),
    *(
        (_named(rf".*\.(?:{suffixes})"), f"seems to be {kind}, which we do not read. {advice}")
        for suffixes, kind, advice in [
            ("mlmodel", "a Core ML model", _SOURCE),
            ("engine|plan|trt", "a TensorRT engine", "Give the ONNX file that it was built from"),
            ("mnn", "an MNN model", _SOURCE),
            ("tnnproto|tnnmodel", "a TNN model", _SOURCE),
            ("rknn", "a model compiled for a Rockchip NPU", _SOURCE),
            ("dlc", "a Qualcomm DLC container", _SOURCE),
            ("kmodel", "a model compiled for a Kendryte chip", _SOURCE),
            ("blob", "a model compiled by OpenVINO", _SOURCE),
            ("pdmodel|pdiparams|pdparams", "a PaddlePaddle model", "Convert it with paddle2onnx"),
            ("caffemodel|prototxt", "a Caffe model", "Convert it to ONNX"),
            ("weights", "a Darknet model", "Convert it to ONNX"),
            ("params", "an MXNet model", "Convert it with mxnet.onnx.export_model"),
            ("cbm", "a CatBoost model", 'Save it with save_model(path, format="onnx")'),
            ("ubj", "an XGBoost model", "Convert it to ONNX with onnxmltools"),
            ("msgpack", "a Flax model's weights", "Give the model's function"),
        ]
    ),
    # Last, since several of those above may be zip archives.
    (_starts(rb"PK\x03\x04"), "is a zip archive that holds no model, or was cut off; unpack it, or download it again"),
]


def what_it_is(path: Path, head: bytes, expected: str = "") -> str:
    """The rest of a sentence that starts with the path. `head` holds the first bytes, or none for a folder."""
    if path.is_dir():
        kinds, unknown = _FOLDERS, "is a folder with no saved_model.pb in it; give the path of the model's own file"
    else:
        kinds = [*_BY_CONTENT, *_BY_NAME]
        unknown = f"is not {expected} model, or is damaged; span.load opens any format" if expected else _UNKNOWN
    return next((description for matches, description in kinds if matches(path, head)), unknown)
