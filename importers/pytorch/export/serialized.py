"""The graph in a .pt2 file's JSON."""

from collections.abc import Callable, Collection
from typing import Any

from importers.common.nodes import Unsupported
from importers.pytorch.dtypes import dtype_named, dtype_of_code
from importers.pytorch.export.graph import Declared, ExportNode, Graph, Ref, frames_of, python_op_type
from importers.pytorch.memory.layouts import strides_are_contiguous
from span.ir.dtypes import DType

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
_MOST_COMMAS = 16
_NESTING = ("as_sym_int", "as_sym_float", "as_sym_bool", "as_optional_tensor")
_PLAIN = ("as_int", "as_bool", "as_string", "as_ints", "as_bools", "as_strings", "as_int_lists", "as_layout")


def union(value: dict[str, Any]) -> tuple[str, Any]:
    return next(iter(value.items()))


def read_dtype(code: int) -> DType:
    return dtype_named(_DTYPE_NAMES[code]) if code in _DTYPE_NAMES else dtype_of_code(code - 1)


def read_graph(graph: dict[str, Any], modules: Collection[str]) -> Graph:
    """`modules` are the paths of all the model's modules."""
    nodes = [_node(node, graph["tensor_values"], modules) for node in graph["nodes"]]
    inputs = [_names(read_argument(given)) or "" for given in graph["inputs"]]
    return Graph(inputs, nodes, list(map(read_argument, graph["outputs"])))


def read_argument(argument: dict[str, Any], modules: Collection[str] = ()) -> Any:
    kind, value = union(argument)
    if kind in _PLAIN:
        return value
    if kind in _NESTING:
        return read_argument(value)
    if kind.removesuffix("s") in _NESTING:
        return list(map(read_argument, value))
    if kind == "as_graph":
        return read_graph(value["graph"], modules)
    if kind not in _READERS:
        raise Unsupported(f"an argument of the kind {kind!r} is not supported")
    return _READERS[kind](value)


_READERS: dict[str, Callable[[Any], Any]] = {
    "as_tensor": lambda value: Ref(value["name"]),
    "as_tensors": lambda value: [Ref(item["name"]) for item in value],
    "as_name": Ref,
    "as_none": lambda _: None,
    "as_float": float,
    "as_floats": lambda value: list(map(float, value)),
    "as_complex": lambda value: complex(float(value["real"]), float(value["imag"])),
    "as_scalar_type": read_dtype,
    "as_memory_format": _MEMORY_FORMATS.get,
    "as_device": lambda value: value["type"],
    "as_operator": lambda value: _operator(value)[0],
}


def _node(node: dict[str, Any], tensors: dict[str, Any], modules: Collection[str]) -> ExportNode:
    def declared(name: Any) -> Any:
        if isinstance(name, list):
            return list(map(declared, name))
        return _declared(tensors[name]) if name in tensors else None

    op_type, overload = _operator(node["target"])
    results = [_names(read_argument(output)) for output in node["outputs"]]
    listed = op_type.startswith("higher_order::") and not node.get("is_hop_single_tensor_return")
    if len(results) == 1 and (isinstance(results[0], list) or not listed):
        results = results[0]
    name = node.get("name") or (results if isinstance(results, str) else op_type.partition("::")[2])
    inputs = enumerate(node["inputs"])
    return ExportNode(
        str(name),
        op_type,
        scope=_innermost_module(node["metadata"].get("nn_module_stack") or "", modules),
        frames=frames_of(node["metadata"].get("stack_trace") or ""),
        overload=overload,
        arguments={given["name"] or str(index): read_argument(given["arg"], modules) for index, given in inputs},
        results=results or None,
        declared=declared(results),
    )


def _innermost_module(stack: str, modules: Collection[str]) -> str:
    """The stack is "key,path,class" for each module, joined by ";". Nothing is escaped, and a path may hold both."""
    pieces = stack.split(",")[:-1] or [""]
    endings = (",".join(pieces[start:]) for start in range(max(len(pieces) - _MOST_COMMAS, 1), len(pieces)))
    return next((path for path in endings if path in modules), pieces[-1])


def _names(result: Any) -> Any:
    if isinstance(result, list):
        return list(map(_names, result))
    return result.name if isinstance(result, Ref) else None


def _operator(target: str) -> tuple[str, str]:
    if not target.startswith("torch.ops."):
        return python_op_type(target), ""
    namespace, name, overload = (*target.split(".")[2:], "")[:3]
    return f"{namespace}::{name}", "" if overload == "default" else overload


def _declared(meta: dict[str, Any]) -> Declared:
    sizes, strides = (
        [size["as_int"] if "as_int" in size else (size["as_expr"]["hint"] or {}).get("as_int") for size in meta[key]]
        for key in ("sizes", "strides")
    )
    shape = tuple([size.get("as_int") for size in meta["sizes"]])
    return Declared(
        read_dtype(meta["dtype"]), shape, strides_are_contiguous(sizes, strides) if len(sizes) == len(strides) else None
    )
