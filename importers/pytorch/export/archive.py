"""Reading a .pt2 file with no torch: a zip of JSON and raw weights. Nothing in it is unpickled."""

import json
import struct
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from importers.common.nodes import Unsupported
from importers.pytorch.dtypes import dtype_named, dtype_of_code
from importers.pytorch.export.graph import (
    Declared,
    ExportNode,
    Graph,
    Program,
    Ref,
    UserInput,
    Weight,
    frames_of,
    is_contiguous,
    leaf_keys,
    python_op_type,
)
from importers.pytorch.export.symbols import input_shapes
from span.errors import InvalidModelError
from span.ir.dtypes import INT64, Array, DType
from span.support.files import read_bytes

# The schema's numbers for element types are c10's plus one, but for these.
_DTYPE_NAMES = {
    13: "bfloat16",
    28: "uint16",
    29: "float8_e4m3fn",
    30: "float8_e5m2",
    31: "float8_e4m3fnuz",
    32: "float8_e5m2fnuz",
    33: "float8_e8m0fnu",
    34: "uint32",
    35: "uint64",
}
_MEMORY_FORMATS = {1: "contiguous_format", 2: "channels_last", 3: "channels_last_3d", 4: "preserve_format"}
_SCHEMA_MAJOR = 8
_LOCAL_HEADER = struct.Struct("<4s22xHH")
# torch stores its entries as they are. One that was compressed afterwards is read into memory.
_LARGEST_INFLATED = 1 << 31
_LARGEST_RATIO = 200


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
    except Exception as error:
        if isinstance(error, NeedsPickle | InvalidModelError):
            raise
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InvalidModelError(f"{path} is a damaged .pt2 file: {cause}. Download or save it again") from error


def _read_program(archive: _Archive) -> Program:
    models = sorted(name[7:-5] for name in archive.entries if name.startswith("models/") and name.endswith(".json"))
    if "serialized_exported_program.json" in archive.entries:
        raise NeedsPickle("it is from torch 2.7 or earlier, whose weights are a pickle")
    if not models or ("model" not in models and len(models) > 1):
        raise Unsupported(f"it holds {len(models)} exported programs; save the one you want with torch.export.save")
    if "byteorder" in archive.entries and bytes(archive.read("byteorder")) != b"little":
        raise Unsupported("it was saved on a big-endian machine")
    model = "model" if "model" in models else models[0]
    if (
        f"data/weights/{model}_weights_config.json" not in archive.entries
        and f"data/weights/{model}.pt" in archive.entries
    ):
        raise NeedsPickle("it is from torch 2.8, whose weights are a pickle")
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
        for position, (kind, spec) in enumerate(map(_union, module["signature"]["output_specs"]))
        if kind != "user_output"
    }
    signature = module["module_call_graph"][0]["signature"]
    keys = leaf_keys(_structure(json.loads(signature["out_spec"])[1], module.get("treespec_namedtuple_fields", {})))
    ranges = {
        name: (_bound(span["min_val"]), _bound(span["max_val"])) for name, span in document["range_constraints"].items()
    }
    guards = list(map(str, document.get("guards_code", ())))
    program = Program(_graph(module["graph"]), _inputs(module, weights), mutates, list(keys), ranges, guards)
    if len(program.inputs) != len(program.graph.inputs):
        raise ValueError("its signature does not fit its graph")
    return program


def _union(value: dict[str, Any]) -> tuple[str, Any]:
    return next(iter(value.items()))


def _bound(limit: Any) -> int | None:
    return None if limit is None else int(limit)


def _dtype(code: int) -> DType:
    return dtype_named(_DTYPE_NAMES[code]) if code in _DTYPE_NAMES else dtype_of_code(code - 1)


def _weight(archive: _Archive, folder: str, name: str, entry: dict[str, Any]) -> Weight:
    if entry["use_pickle"]:
        raise NeedsPickle(f"its {name!r} is stored as a pickle")
    meta = entry["tensor_meta"]
    dtype, offset = _dtype(meta["dtype"]), meta["storage_offset"]["as_int"]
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
    key = (folder, entry["path_name"], dtype, offset, *shape, *strides) if data.size else name
    return Weight(name, key, lambda: data)


def _inputs(module: dict[str, Any], weights: dict[str, Weight]) -> list[Any]:
    specs = list(map(_union, module["signature"]["input_specs"]))
    given = [spec["arg"]["as_tensor"]["name"] for kind, spec in specs if "as_tensor" in spec.get("arg", ())]
    metas = {name: module["graph"]["tensor_values"][name] for name in given}
    sizes = [[s["as_int"] if "as_int" in s else s["as_expr"]["expr_str"] for s in m["sizes"]] for m in metas.values()]
    shapes = dict(zip(metas, input_shapes(sizes, {}), strict=True))

    def read_input(kind: str, spec: dict[str, Any]) -> Any:
        if kind in ("parameter", "buffer", "tensor_constant"):
            return weights[spec[f"{kind}_name"]]
        value = None if kind == "token" else _argument(spec["value" if kind == "constant_input" else "arg"])
        if not isinstance(value, Ref):
            return value
        if value.name in shapes:
            return UserInput(value.name, shapes[value.name], _dtype(metas[value.name]["dtype"]))
        return UserInput(value.name, (), INT64, True)

    return [read_input(kind, spec) for kind, spec in specs]


def _graph(graph: dict[str, Any]) -> Graph:
    tensors = graph["tensor_values"]

    def names(result: Any) -> Any:
        return (
            list(map(names, result)) if isinstance(result, list) else result.name if isinstance(result, Ref) else None
        )

    def declared(name: Any) -> Any:
        return (
            list(map(declared, name))
            if isinstance(name, list)
            else (name in tensors and _declared(tensors[name])) or None
        )

    nodes = []
    for node in graph["nodes"]:
        op_type, overload = _operator(node["target"])
        results = [names(_argument(output)) for output in node["outputs"]]
        listed = op_type.startswith("higher_order::") and not node.get("is_hop_single_tensor_return")
        if len(results) == 1 and (isinstance(results[0], list) or not listed):
            results = results[0]
        metadata = node["metadata"]
        # Each entry of the stack is "key,path,class".
        scope = (metadata.get("nn_module_stack") or ",").rpartition(";")[2].split(",")[1]
        name = node.get("name") or (results if isinstance(results, str) else op_type.partition("::")[2])
        arguments = {given["name"] or str(index): _argument(given["arg"]) for index, given in enumerate(node["inputs"])}
        nodes.append(
            ExportNode(
                str(name),
                op_type,
                scope=scope,
                frames=frames_of(metadata.get("stack_trace") or ""),
                overload=overload,
                arguments=arguments,
                results=results or None,
                declared=declared(results),
            )
        )
    inputs = [names(_argument(given)) or "" for given in graph["inputs"]]
    return Graph(inputs, nodes, list(map(_argument, graph["outputs"])))


def _operator(target: str) -> tuple[str, str]:
    if not target.startswith("torch.ops."):
        return python_op_type(target), ""
    namespace, name, overload = (*target.split(".")[2:], "")[:3]
    return f"{namespace}::{name}", "" if overload == "default" else overload


def _argument(argument: dict[str, Any]) -> Any:
    kind, value = _union(argument)
    match kind:
        case "as_tensor":
            return Ref(value["name"])
        case "as_name":
            return Ref(value)
        case "as_int" | "as_bool" | "as_string" | "as_ints" | "as_bools" | "as_strings" | "as_int_lists" | "as_layout":
            return value
        case "as_none":
            return None
        case "as_float":
            return float(value)
        case "as_floats":
            return list(map(float, value))
        case "as_complex":
            return complex(float(value["real"]), float(value["imag"]))
        case "as_tensors":
            return [Ref(item["name"]) for item in value]
        case "as_sym_int" | "as_sym_float" | "as_sym_bool" | "as_optional_tensor":
            return _argument(value)
        case "as_sym_ints" | "as_sym_floats" | "as_sym_bools" | "as_optional_tensors":
            return list(map(_argument, value))
        case "as_scalar_type":
            return _dtype(value)
        case "as_memory_format":
            return _MEMORY_FORMATS.get(value)
        case "as_device":
            return value["type"]
        case "as_operator":
            return _operator(value)[0]
        case "as_graph":
            return _graph(value["graph"])
    raise Unsupported(f"an argument of the kind {kind!r} is not supported")


def _declared(meta: dict[str, Any]) -> Declared:
    sizes, strides = (
        [size["as_int"] if "as_int" in size else (size["as_expr"]["hint"] or {}).get("as_int") for size in meta[key]]
        for key in ("sizes", "strides")
    )
    shape = tuple([size.get("as_int") for size in meta["sizes"]])
    return Declared(_dtype(meta["dtype"]), shape, is_contiguous(sizes, strides) if len(sizes) == len(strides) else None)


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
