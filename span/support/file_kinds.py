"""What a file is when no format claims it, and what to give us instead."""

from collections.abc import Callable
from pathlib import Path


def _text(head: bytes) -> bytes:
    return head[:512].lstrip(b"\xef\xbb\xbf \t\r\n").lower()


_KINDS: list[tuple[Callable[[Path, bytes], bool], str]] = [
    (
        lambda path, head: path.is_dir(),
        "is a folder with no saved_model.pb in it; give the path of the model's own file",
    ),
    (lambda path, head: not head, "is empty; download or save it again"),
    (
        lambda path, head: _text(head).startswith(b"version https://git-lfs"),
        "is a Git LFS pointer, not the model; fetch the real file with `git lfs pull`",
    ),
    (
        lambda path, head: _text(head).startswith((b"<!doctype html", b"<html")),
        "is a web page, not a model; download it again from the raw file's link",
    ),
    (
        lambda path, head: head[8:10] == b'{"',
        "is a safetensors file: weights without a graph. Load them into the model's class and export that",
    ),
    (
        lambda path, head: head.startswith(b"GGUF"),
        "is a GGUF file: weights without a graph. Export the original model to ONNX or .pt2",
    ),
    (
        lambda path, head: head.startswith(b"PK\x03\x04"),
        "is a zip archive that holds no model, or was cut off; unpack it, or download it again",
    ),
]


def what_it_is(path: Path, head: bytes, expected: str = "") -> str:
    """The rest of a sentence that starts with the path. `head` holds the first bytes, or none for a folder."""
    for matches, description in _KINDS:
        if matches(path, head):
            return description
    if expected:
        return f"is not {expected} model, or is damaged; span.load opens any format"
    return "is not an ONNX, TFLite, TensorFlow, Keras, PyTorch or .span model, or is damaged"
