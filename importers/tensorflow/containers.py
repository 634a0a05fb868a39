"""Telling TensorFlow's and Keras's files apart by their first bytes, with no framework loaded."""

import re
from pathlib import Path
from typing import Literal, TypeAlias

from importers.common.wire import BYTES, VARINT, CutOff, fields

Container: TypeAlias = Literal["folder", "graph", "meta_graph", "saved_model", "checkpoint", "keras", "hdf5"]

HEAD_BYTES = 1 << 16
TABLE_MAGIC = bytes.fromhex("57fb808b247547db")
SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")

_FIRST_TEXT_FIELD = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|#[^\n]*\n)*([a-z_]+)\s*[:{<]")
_CONTAINER_OF_TEXT_FIELD: dict[bytes, Container] = {
    b"node": "graph",
    b"library": "graph",
    b"versions": "graph",
    b"meta_info_def": "meta_graph",
    b"graph_def": "meta_graph",
    b"saved_model_schema_version": "saved_model",
    b"meta_graphs": "saved_model",
    b"model_checkpoint_path": "checkpoint",
}
_OP_TYPE = re.compile(rb"[A-Za-z_][\w>.\-]*")
_DATA_SHARD = re.compile(r"\.data-\d{5}-of-\d{5}")


def text_container(head: bytes) -> Container | None:
    """What a file in the protobuf text format holds."""
    first = _FIRST_TEXT_FIELD.match(head)
    return _CONTAINER_OF_TEXT_FIELD.get(first[1]) if first else None


def container_of(path: Path, head: bytes) -> Container | None:
    if path.is_dir():
        return "folder" if any((path / name).is_file() for name in (*SAVED_MODEL_FILES, "checkpoint")) else None
    if head.startswith(b"\x89HDF\r\n\x1a\n"):
        return "hdf5"
    if head.startswith(b"PK\x03\x04"):
        return "keras" if b"keras_version" in head or b"model.weights." in head or _lists_keras_weights(path) else None
    return text_container(head) or _binary_container(head) or ("checkpoint" if _is_checkpoint(path) else None)


def _binary_container(head: bytes) -> Container | None:
    """None of the three messages has a magic number, so each is told by where its first node lies."""
    top = _first_fields(head)
    if _is_node(top.get(1)):
        return "graph"
    if _is_meta_graph(head):
        return "meta_graph"
    return "saved_model" if head.startswith((b"\x08\x01\x12", b"\x12")) and _is_meta_graph(top.get(2)) else None


def _is_meta_graph(data: bytes | None) -> bool:
    message = _first_fields(data)
    info = _first_fields(message.get(1))
    has_op_list = _OP_TYPE.fullmatch(_first_fields(_first_fields(info.get(2)).get(1)).get(1, b"")) is not None
    return has_op_list or _is_node(_first_fields(message.get(2)).get(1))


def _is_node(data: bytes | None) -> bool:
    message = _first_fields(data)
    return 1 in message and _OP_TYPE.fullmatch(message.get(2, b"")) is not None


def _first_fields(data: bytes | None) -> dict[int, bytes]:
    """The first payload of each field, as far as `data` goes; nothing if it is no message."""
    found: dict[int, bytes] = {}
    try:
        for number, wire_type, _, start, end in fields(memoryview(data or b""), 0, len(data or b"")):
            if not number or wire_type not in (BYTES, VARINT):
                return {}
            if data and wire_type == BYTES and number not in found:
                found[number] = data[start:end]
    except ValueError as error:
        # A file's head ends in the middle of a field.
        return found if isinstance(error, CutOff) else {}
    return found


def _lists_keras_weights(path: Path) -> bool:
    return b"model.weights." in _tail(path, HEAD_BYTES)


def _is_checkpoint(path: Path) -> bool:
    return _DATA_SHARD.fullmatch(path.suffix) is not None or _tail(path, len(TABLE_MAGIC)) == TABLE_MAGIC


def _tail(path: Path, length: int) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - length, 0))
        return file.read(length)
