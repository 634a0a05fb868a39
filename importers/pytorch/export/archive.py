"""Reading a .pt2 file with no torch: a zip of JSON and raw weights. Nothing in it is unpickled."""

import json
import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from importers.common.nodes import Unsupported
from importers.pytorch.export.graph import (
    Program,
    Ref,
    UserInput,
    Weight,
    leaf_keys,
)
from importers.pytorch.export.serialized import read_argument, read_dtype, read_graph, union
from importers.pytorch.export.symbols import input_shapes
from importers.pytorch.memory.placement import Placement
from span.errors import InvalidModelError
from span.ir.dtypes import INT64, Array
from span.support.files import read_bytes

_SCHEMA_MAJOR = 8
_LOCAL_HEADER = struct.Struct("<4s22xHH")
# torch stores its entries as they are. One that was compressed afterwards is read into memory.
_LARGEST_INFLATED = 1 << 31
_LARGEST_RATIO = 200
# What a broken zip raises, and what JSON of another form than the schema's does.
_MALFORMED = (
    *(zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, RuntimeError),
    *(LookupError, ValueError, TypeError, AttributeError, ArithmeticError, StopIteration),
)


class NeedsPickle(Exception):
    """The program can only be opened by running a pickle in it; the message says which part."""


class _Archive:
    def __init__(self, path: Path, mapped: bool) -> None:
        self._path = path
        self._bytes = read_bytes(path, mapped=mapped)
        with zipfile.ZipFile(path) as archive:
            self.entries = {info.filename.partition("/")[2] or info.filename: info for info in archive.infolist()}

    def read(self, name: str) -> memoryview:
        if name not in self.entries:
            raise ValueError(f"it lacks {name}")
        info = self.entries[name]
        if info.compress_type != zipfile.ZIP_STORED:
            if info.file_size > min(_LARGEST_INFLATED, max(info.compress_size * _LARGEST_RATIO, 1 << 26)):
                raise ValueError(f"{name} is compressed and too large; save the program again")
            with zipfile.ZipFile(self._path) as archive:
                return memoryview(archive.read(info))
        magic, name_length, extra_length = _LOCAL_HEADER.unpack_from(self._bytes, info.header_offset)
        start = info.header_offset + _LOCAL_HEADER.size + name_length + extra_length
        if magic != b"PK\x03\x04" or start + info.file_size > len(self._bytes):
            raise ValueError(f"{name} is cut off")
        return self._bytes[start : start + info.file_size]

    def json(self, name: str) -> Any:
        return json.loads(bytes(self.read(name)))


def read_archive(path: Path, *, mapped: bool) -> Program:
    try:
        return _read_program(_Archive(path, mapped))
    except Unsupported as reason:
        raise InvalidModelError(f"cannot import {path}: {reason}") from None
    except _MALFORMED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InvalidModelError(f"{path} is a damaged .pt2 file: {cause}. Download or save it again") from error


def _model_name(archive: _Archive) -> str:
    entries = archive.entries
    models = sorted(name[7:-5] for name in entries if name.startswith("models/") and name.endswith(".json"))
    if "serialized_exported_program.json" in entries:
        raise NeedsPickle("it is from torch 2.7 or earlier, whose weights are a pickle")
    if not models and any(name.startswith("data/aotinductor/") for name in entries):
        raise Unsupported("it is compiled by AOTInductor, and holds no graph; save the program with torch.export.save")
    if "model" not in models and len(models) != 1:
        raise Unsupported(f"it holds {len(models)} exported programs; save the one you want with torch.export.save")
    return "model" if "model" in models else models[0]


def _check_weights_are_raw(archive: _Archive, model: str) -> None:
    if "byteorder" in archive.entries and bytes(archive.read("byteorder")) != b"little":
        raise Unsupported("it was saved on a big-endian machine")
    stem = f"data/weights/{model}"
    if f"{stem}_weights_config.json" not in archive.entries and f"{stem}.pt" in archive.entries:
        raise NeedsPickle("it is from torch 2.8, whose weights are a pickle")


def _read_program(archive: _Archive) -> Program:
    model = _model_name(archive)
    _check_weights_are_raw(archive, model)
    document = archive.json(f"models/{model}.json")
    if document["schema_version"]["major"] != _SCHEMA_MAJOR:
        raise NeedsPickle(f"its schema is version {document['schema_version']['major']}, which only torch can read")
    module = document["graph_module"]
    weights = {
        name: _weight(archive, folder, name, entry)
        for folder in ("constants", "weights")
        for name, entry in archive.json(f"data/{folder}/{model}_{folder}_config.json")["config"].items()
    }
    mutates = {
        position: spec.get("buffer_name", spec.get("parameter_name")) if kind.endswith("_mutation") else None
        for position, (kind, spec) in enumerate(map(union, module["signature"]["output_specs"]))
        if kind != "user_output"
    }
    signature = module["module_call_graph"][0]["signature"]
    keys = leaf_keys(_structure(json.loads(signature["out_spec"])[1], module.get("treespec_namedtuple_fields", {})))
    ranges = {
        name: (_bound(span["min_val"]), _bound(span["max_val"])) for name, span in document["range_constraints"].items()
    }
    guards = list(map(str, document.get("guards_code", ())))
    graph = read_graph(module["graph"], {entry["fqn"] for entry in module["module_call_graph"]})
    program = Program(graph, _inputs(module, weights), mutates, list(keys), ranges, guards)
    if len(program.inputs) != len(program.graph.inputs):
        raise ValueError("its signature does not fit its graph")
    return program


def _bound(limit: Any) -> int | None:
    return None if limit is None else int(limit)


def _weight(archive: _Archive, folder: str, name: str, entry: dict[str, Any]) -> Weight:
    if entry["use_pickle"]:
        raise NeedsPickle(f"its {name!r} is stored as a pickle, as a weight that torchao quantised is")
    meta = entry["tensor_meta"]
    dtype, offset = read_dtype(meta["dtype"]), meta["storage_offset"]["as_int"]
    shape, strides = ([size["as_int"] for size in meta[key]] for key in ("sizes", "strides"))
    stored = archive.read(f"data/{folder}/{entry['path_name']}")
    if 0 in shape:
        data: Array = np.zeros(shape, dtype)
    else:
        reach = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) + 1
        if min(offset, *shape, *strides, 0) < 0 or reach * dtype.itemsize > len(stored):
            raise ValueError(f"the {len(stored)} bytes of {name!r} do not hold its shape {tuple(shape)}")
        elements = np.frombuffer(stored, dtype, reach)[offset:]
        data = np.lib.stride_tricks.as_strided(elements, shape, [s * dtype.itemsize for s in strides], writeable=False)
    memory = folder, entry["path_name"]
    placement = Placement(memory, offset * dtype.itemsize, dtype, tuple(shape), tuple(strides), offset > 0)
    return Weight(name, placement if data.size else None, lambda: data)


def _inputs(module: dict[str, Any], weights: dict[str, Weight]) -> list[Any]:
    specs = list(map(union, module["signature"]["input_specs"]))
    given = [spec["arg"]["as_tensor"]["name"] for kind, spec in specs if "as_tensor" in spec.get("arg", ())]
    metas = {name: module["graph"]["tensor_values"][name] for name in given}
    sizes = [[s["as_int"] if "as_int" in s else s["as_expr"]["expr_str"] for s in m["sizes"]] for m in metas.values()]
    shapes = dict(zip(metas, input_shapes(sizes, {}), strict=True))

    def read_input(kind: str, spec: dict[str, Any]) -> Any:
        if kind in ("parameter", "buffer", "tensor_constant"):
            return weights[spec[f"{kind}_name"]]
        value = None if kind == "token" else read_argument(spec["value" if kind == "constant_input" else "arg"])
        if not isinstance(value, Ref):
            return value
        if value.name in shapes:
            return UserInput(value.name, shapes[value.name], read_dtype(metas[value.name]["dtype"]))
        return UserInput(value.name, (), INT64, True)

    return [read_input(kind, spec) for kind, spec in specs]


def _structure(spec: dict[str, Any], named_tuples: dict[str, Any]) -> Any:
    if spec["type"] is None:
        return None
    children = [_structure(child, named_tuples) for child in spec["children_spec"]]
    context = spec["context"]
    if isinstance(context, str) and context in named_tuples:
        keys = named_tuples[context]["field_names"]
    else:
        keys = json.loads(context) if isinstance(context, str) and context.startswith("[") else None
    named = isinstance(keys, list) and len(keys) == len(children) and all(isinstance(key, str) for key in keys)
    return dict(zip(keys, children, strict=True)) if named else children
