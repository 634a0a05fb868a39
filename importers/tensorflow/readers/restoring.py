"""Which entry of a checkpoint belongs to which variable. The graph's own restore op says so."""

from functools import partial

from importers.tensorflow.graph import Graph
from importers.tensorflow.model import Model, StoredVariable
from importers.tensorflow.nodes import VARIABLES, Node, Tensor, first_source
from importers.tensorflow.readers.checkpoint import Checkpoint
from span.errors import InvalidModelError
from span.ir.dtypes import Array

_RESTORES = ("RestoreV2", "RestoreSlice", "Restore")


def saved_variables(model: Model, restore_op: str, checkpoint: Checkpoint) -> dict[str, StoredVariable]:
    """A variable that no restore op writes is looked up by its own name."""
    graph = Graph(model)
    handles = [graph.node(graph.main, name) for name, proto in graph.main.protos.items() if proto.op in VARIABLES]
    entries = {}
    if handles and (root := graph.find(restore_op)) is not None:
        for node in list(graph.reach([root.node])):
            if node.op_type in ("Assign", "AssignVariableOp") and len(node.inputs) == 2:
                target, value = map(first_source, node.inputs)
                if target.node.op_type in VARIABLES and value.node.op_type in _RESTORES:
                    entries[target.node.variable_key] = _entry(value)
    variables: dict[str, StoredVariable] = {}
    for handle in handles:
        key = handle.variable_key
        name, part = entries.get(key, (handle.name, ""))
        variables.setdefault(key, StoredVariable(handle.name, partial(_load, checkpoint, handle, name, part)))
    return variables


def _entry(restored: Tensor) -> tuple[str, str]:
    """The name in the checkpoint, and the part of that tensor, which is "" for all of it."""
    texts = []
    for operand in restored.node.inputs[1:3]:
        value = first_source(operand).node.attribute("value")
        if value is None or restored.port >= value.size:
            raise InvalidModelError(f"the saver is damaged: {restored.node.name!r} does not name all that it restores")
        texts.append(str(value.flat[restored.port]))
    name, part, *_ = *texts, "", ""
    return name, part


def _load(checkpoint: Checkpoint, handle: Node, name: str, part: str) -> Array:
    value = checkpoint.tensor(name, part, handle.proto.attr["dtype"].type)
    shape, dtype = handle.attribute("shape"), handle.attribute("dtype")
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
