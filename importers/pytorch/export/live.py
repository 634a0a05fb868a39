"""Reading an `ExportedProgram`, or any FX graph of ATen operators."""

import importlib
import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import torch

from importers.common.nodes import Unsupported
from importers.pytorch.dtypes import dtype_named, placement_of, to_array
from importers.pytorch.export.graph import (
    Declared,
    ExportNode,
    Graph,
    Program,
    Ref,
    UserInput,
    Weight,
    frames_of,
    leaf_keys,
    python_op_type,
)
from importers.pytorch.export.subclasses import inner_tensors, with_reachable_inner_tensors
from importers.pytorch.export.symbols import input_shapes
from importers.pytorch.memory.layouts import strides_are_contiguous
from span.errors import InvalidModelError
from span.ir.dtypes import INT64


def read_program(exported: Any) -> Program:
    exported = with_reachable_inner_tensors(exported)
    examples = {node.name: node.meta.get("val") for node in exported.graph.nodes if node.op == "placeholder"}
    specs = exported.graph_signature.input_specs
    given = {spec.arg.name: examples[spec.arg.name] for spec in specs if spec.kind.name == "USER_INPUT"}
    sizes = {name: value.shape for name, value in given.items() if isinstance(value, torch.Tensor)}
    names = _symbol_names(size for shape in sizes.values() for size in shape)
    shapes = dict(
        zip(sizes, input_shapes([list(map(_formula, shape)) for shape in sizes.values()], names), strict=True)
    )

    held = {**exported.constants, **exported.state_dict}
    weights = {spec.arg.name: (spec.target, held.get(spec.target)) for spec in specs if spec.arg.name not in given}
    # What the graph takes out of a subclass becomes a weight of its own.
    inner = inner_tensors(exported, weights)
    graph = read_graph(exported.graph_module, inner)

    def read_input(spec: Any) -> Any:
        name = spec.arg.name
        if name in shapes:
            return UserInput(name, shapes[name], dtype_named(given[name].dtype))
        if name in given:
            return UserInput(name, (), INT64, True) if isinstance(given[name], torch.SymInt) else spec.arg.value
        return None if spec.kind.name == "TOKEN" else _weight(*weights[name])

    inputs = [*map(read_input, specs), *(_weight(*part) for part in inner.values())]
    ranges = {
        names.get(str(size), str(size)): (_bound(limits.lower), _bound(limits.upper))
        for size, limits in exported.range_constraints.items()
    }
    keys = list(leaf_keys(_structure(exported.call_spec.out_spec)))
    return Program(graph, inputs, _mutations(exported), keys, ranges, getattr(exported, "_guards_code", ()))


def _weight(path: str, tensor: Any) -> Weight | None:
    if not isinstance(tensor, torch.Tensor):
        raise InvalidModelError(f"the program holds {path!r}, which is an object rather than a tensor")
    if hasattr(tensor, "__tensor_flatten__"):
        return None
    return Weight(path, placement_of(tensor), lambda: to_array(tensor, copy=True))


def _mutations(exported: Any) -> dict[int, str | None]:
    return {
        position: spec.target if spec.kind.name in ("BUFFER_MUTATION", "PARAMETER_MUTATION") else None
        for position, spec in enumerate(exported.graph_signature.output_specs)
        if spec.kind.name != "USER_OUTPUT"
    }


def read_graph(module: Any, lifted: Collection[str] = ()) -> Graph:
    """The `lifted` nodes become further inputs, after the graph's own."""
    inputs: list[str] = []
    nodes: list[ExportNode] = []
    outputs: Any = []
    # A value may be picked from a list of results more than once; the first pick names it.
    picks: dict[str, str] = {}

    def argument(value: Any) -> Any:
        if isinstance(value, torch.fx.Node):
            if value.op != "get_attr":
                return Ref(picks.get(value.name, value.name))
            held = operator.attrgetter(value.target)(module)
            return to_array(held, copy=True) if isinstance(held, torch.Tensor) else read_graph(held)
        return list(map(argument, value)) if isinstance(value, list | tuple) else plain_argument(value)

    def results(node: Any, example: Any) -> Any:
        if not isinstance(example, list | tuple):
            return node.name
        named: list[Any] = [None] * len(example)
        for user in node.users:
            if user.target is operator.getitem:
                index = user.args[1]
                named[index] = named[index] or results(user, example[index])
                picks[user.name] = named[index] if isinstance(named[index], str) else user.name
        return named

    for node in module.graph.nodes:
        if node.op == "placeholder":
            inputs.append(node.name)
        elif node.op == "output":
            outputs = argument(node.args[0])
        elif node.op != "get_attr" and node.name not in picks and node.name not in lifted:
            arguments = {
                name: argument(value) for name, value in named_arguments(node.target, node.args, node.kwargs).items()
            }
            nodes.append(_node(node, arguments, results(node, node.meta.get("val"))))
    return Graph([*inputs, *lifted], nodes, outputs if isinstance(outputs, list) else [outputs])


def named_arguments(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """A call's arguments in the order of its schema, or numbered if it has none."""
    is_operator = isinstance(target, torch._ops.OpOverload)
    names = [item.name for item in target._schema.arguments] if is_operator else list(map(str, range(len(args))))
    given = {**dict(zip(names, args, strict=False)), **kwargs}
    return {name: given[name] for name in (*names, *given) if name in given}


def plain_argument(value: Any) -> Any:
    """An argument that holds no tensor, as a `Graph` has it."""
    if isinstance(value, torch.dtype):
        return dtype_named(value)
    if isinstance(value, torch.device | torch.layout | torch.memory_format):
        return str(value).removeprefix("torch.")
    return _op_type(value) if isinstance(value, torch._ops.OpOverload) else value


def _node(node: Any, arguments: dict[str, Any], results: Any) -> ExportNode:
    stack = node.meta.get("nn_module_stack") or {"": ("",)}
    return ExportNode(
        node.name,
        _op_type(node.target),
        scope=list(stack.values())[-1][0],
        frames=frames_of(node.meta.get("stack_trace") or ""),
        overload=node.target._schema.overload_name if isinstance(node.target, torch._ops.OpOverload) else "",
        arguments=arguments,
        results=results,
        declared=declared_type(node.meta.get("val")),
    )


def _op_type(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return str(target._schema.name)
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order::{target.name()}"
    return python_op_type(getattr(target, "__name__", str(target)))


def declared_type(example: Any) -> Any:
    if isinstance(example, list | tuple):
        return list(map(declared_type, example))
    if not isinstance(example, torch.Tensor) or example.layout != torch.strided:
        return None
    try:
        dtype = dtype_named(example.dtype)
    except Unsupported:
        return None
    shape = tuple(size if isinstance(size, int) else None for size in example.shape)
    return Declared(
        dtype, shape, strides_are_contiguous(list(map(_hint, example.shape)), list(map(_hint, example.stride())))
    )


def _hint(size: Any) -> int | None:
    return size if isinstance(size, int) else size.node.hint


def _formula(size: Any) -> int | str:
    # torch depends on SymPy, which has no types.
    sympy = importlib.import_module("sympy")
    return size if isinstance(size, int) else str(sympy.srepr(size.node.expr))


def _bound(limit: Any) -> int | None:
    return int(limit) if getattr(limit, "is_Integer", False) and abs(float(limit)) != float("inf") else None


def _symbol_names(sizes: Iterable[Any]) -> dict[str, str]:
    """The names that the user gave to `Dim`s, by export's own symbols. A saved program has lost them."""
    names: dict[str, str] = {}
    for size in sizes:
        if isinstance(size, torch.SymInt):
            environment = size.node.shape_env
            chosen = getattr(environment, "source_name_to_debug_name", {})
            for source in environment.var_to_sources.get(size.node.expr, ()):
                name = chosen.get(source.name() if callable(source.name) else source.name, "")
                if name.isidentifier() and name not in names.values():
                    names.setdefault(str(size.node.expr), name)
    return names


def _structure(spec: Any) -> Any:
    if spec.is_leaf():
        return None
    children = [_structure(child) for child in (spec.children() if hasattr(spec, "children") else spec.children_specs)]
    keys = getattr(spec.context, "_fields", spec.context)
    named = isinstance(keys, list | tuple) and len(keys) == len(children) and all(isinstance(k, str) for k in keys)
    return dict(zip(keys, children, strict=True)) if named else children
