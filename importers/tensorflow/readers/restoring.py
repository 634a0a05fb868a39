"""Which entry of a checkpoint belongs to which variable.

The graph's own restore op says so. TensorFlow 2 can save a model without one, and then its graph of objects does.
A variable that neither mentions is looked up by its own name.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from importers.common.options import ImportOptions
from importers.common.static import static
from importers.tensorflow.conversion import convert_model
from importers.tensorflow.graph import Graph
from importers.tensorflow.model import Model, Proto, StoredVariable
from importers.tensorflow.nodes import VARIABLES, Node, Tensor, first_source, postorder
from importers.tensorflow.readers.checkpoint import Checkpoint
from span.errors import InvalidModelError
from span.ir.dtypes import Array

_RESTORES = ("RestoreV2", "RestoreSlice", "Restore")
_Loaders = dict[str, Callable[[], Array]]


def saved_variables(model: Model, meta: Proto, checkpoint: Checkpoint) -> dict[str, StoredVariable]:
    graph = Graph(model)
    handles = [graph.node(graph.main, name) for name, proto in graph.main.protos.items() if proto.op in VARIABLES]
    if not handles:
        return {}
    root = graph.find(meta.saver_def.restore_op_name)
    loaders = (
        _by_objects(graph, meta.object_graph_def, checkpoint) if root is None else _by_saver(graph, root, checkpoint)
    )
    variables: dict[str, StoredVariable] = {}
    for handle in handles:
        load = loaders.get(handle.variable_key) or partial(checkpoint.tensor, handle.name, "", _data_type(handle))
        variables.setdefault(handle.variable_key, StoredVariable(handle.name, partial(_checked, handle, load)))
    return variables


def _by_saver(graph: Graph, root: Tensor, checkpoint: Checkpoint) -> _Loaders:
    loaders: _Loaders = {}
    for node in list(graph.reach([root.node])):
        if node.op_type in ("Assign", "AssignVariableOp") and len(node.inputs) == 2:
            target, value = map(first_source, node.inputs)
            if target.node.op_type in VARIABLES:
                load = _restored if value.node.op_type in _RESTORES else partial(_computed, graph.model)
                loaders[target.node.variable_key] = partial(load, value, checkpoint)
    return loaders


def _restored(tensor: Tensor, checkpoint: Checkpoint) -> Array:
    """The operands of a restore op give the entry's name, and the part of it, which is "" for the whole."""
    node, port = tensor
    dtypes = node.proto.attr["dtypes"].list.type if node.op_type == "RestoreV2" else [node.proto.attr["dt"].type]
    texts = [first_source(operand).node.attribute("value") for operand in node.inputs[1:3]]
    if port >= len(dtypes) or not texts or any(text is None or port >= text.size for text in texts):
        raise InvalidModelError(f"cannot tell from the graph which entries of the checkpoint {node.name!r} restores")
    name, part, *_ = *(str(text.flat[port]) for text in texts), ""
    return checkpoint.tensor(name, part, dtypes[port])


def _computed(model: Model, tensor: Tensor, checkpoint: Checkpoint) -> Array:
    """A value that the saver puts together from entries, as it does for cuDNN's parameters. Our converters run it."""

    def operands(node: Node) -> list[Tensor]:
        return [] if node.op_type in _RESTORES else node.inputs

    nodes = postorder([tensor.node], lambda node: [operand.node for operand in operands(node)], set())
    entries = {operand for node in nodes for operand in operands(node) if operand.node.op_type in _RESTORES}
    options = ImportOptions(constants={entry.name: _restored(entry, checkpoint) for entry in entries}, spans=False)
    saver = replace(model, title=f"the saver of {model.title}", signature=None, variables={})
    mod, _ = convert_model(saver, options, [tensor.name])
    return static(mod["main"].body, "a variable's saved value")


def _by_objects(graph: Graph, objects: Proto, checkpoint: Checkpoint) -> _Loaders:
    """A call ends with the variables that its function captured, and `bound_inputs` lists the same ones as objects."""
    loaders: _Loaders = {}
    keys = dict(_checkpoint_keys(objects, checkpoint.objects())) if objects.nodes else {}
    for call in graph.main.protos.values():
        function = call.attr["f"].func.name if "f" in call.attr else ""
        bound = objects.concrete_functions[function].bound_inputs if function in objects.concrete_functions else ()
        operands = [name for name in call.input if not name.startswith("^")]
        for name, index in zip(reversed(operands), reversed(bound), strict=False):
            if index in keys and (handle := graph.find(name)) and handle.node.op_type in VARIABLES:
                loaders[handle.node.variable_key] = partial(checkpoint.tensor, keys[index], "", _data_type(handle.node))
    return loaders


def _checkpoint_keys(objects: Proto, saved: Proto) -> Iterator[tuple[int, str]]:
    """The model and the checkpoint each number their objects, and agree on the attributes that lead to them."""
    pending, seen = [(0, 0)], {0}
    while pending:
        own, twin = pending.pop()
        if not (0 <= own < len(objects.nodes) and 0 <= twin < len(saved.nodes)):
            raise InvalidModelError("the model is damaged: it or its checkpoint refers to an object that it lacks")
        yield from (
            (own, each.checkpoint_key) for each in saved.nodes[twin].attributes if each.name == "VARIABLE_VALUE"
        )
        twins = {child.local_name: child.node_id for child in saved.nodes[twin].children}
        for child in objects.nodes[own].children:
            if child.local_name in twins and child.node_id not in seen:
                seen.add(child.node_id)
                pending.append((child.node_id, twins[child.local_name]))


def _data_type(handle: Node) -> int:
    return int(handle.proto.attr["dtype"].type)


def _checked(handle: Node, load: Callable[[], Array]) -> Array:
    value, shape, dtype = load(), handle.attribute("shape"), handle.attribute("dtype")
    # An old graph writes an unknown shape as a scalar's.
    fits = not shape or (
        len(shape) == value.ndim and all(a in (None, b) for a, b in zip(shape, value.shape, strict=True))
    )
    if not fits or value.dtype != dtype:
        raise InvalidModelError(
            f"the checkpoint does not belong to this graph: {handle.name!r} is {dtype} {shape}, "
            f"but its saved value is {value.dtype} {value.shape}"
        )
    return value
