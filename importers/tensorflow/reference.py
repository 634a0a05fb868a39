"""Running a TensorFlow or Keras model in a session, with the results of its nodes exposed.

A session cannot fetch from inside a function, so the calls that the outputs need are inlined first.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph_def

from importers.common.options import ImportOptions
from importers.tensorflow.effects import outside_effects
from importers.tensorflow.graph import split_name
from importers.tensorflow.model import Model, Proto, StoredVariable
from importers.tensorflow.nodes import PLACEHOLDERS, VARIABLES
from importers.tensorflow.readers.files import read_file
from importers.tensorflow.readers.live import read_object
from importers.tensorflow.tensors import copied
from span.analysis.nodes import exposable_nodes
from span.boundary.format import Source
from span.boundary.recording import Recording
from span.errors import NotRunnableError
from span.ir.dtypes import Array
from span.ir.expr import const
from span.ir.values import Value

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_v1 = tf.compat.v1


class ReferenceRun:
    """A session on the graph as it was written, which keeps its variables from call to call."""

    def __init__(self, source: Source) -> None:
        options = {key: value for key, value in source.options.items() if key not in ("outputs", "signature")}
        settings, key = ImportOptions.of(**options), source.options.get("signature")
        model = read_file(source.path, key, settings) if source.path else read_object(source.model, key, settings)
        self._mod = source.mod
        self._signature = model.signature
        self._flat = _FlatGraph(model)
        self._fixed = {**model.captured, **{name: const(value).data for name, value in settings.constants.items()}}
        self._is_trusted = settings.trust or source.path is None
        self._session: Any = None

    def __call__(self, inputs: Mapping[str, Value]) -> Recording:
        given = {**self._fixed, **inputs}
        if self._session is None:
            self._start(given)
        feeds = {tensor: given[name] for name, tensor in self._fed.items()}
        results, inner = self._session.run((self._outputs, [result for _, result in self._exposed]), feeds)
        return Recording(
            f"TensorFlow {tf.__version__}",
            dict(zip(self._mod.outputs, map(copied, results), strict=True)),
            [(name, copied(value)) for (name, _), value in zip(self._exposed, inner, strict=True)],
        )

    def _start(self, given: Mapping[str, Value]) -> None:
        flat, signature = self._flat, self._signature
        outputs = [flat.tensor(signature.outputs.get(name, name) if signature else name) for name in self._mod.outputs]
        tensors = {name: flat.tensor(signature.inputs.get(name, name) if signature else name) for name in given}
        cuts = {tensor: flat.cut(tensor, given[name].dtype) for name, tensor in tensors.items()}
        self._outputs = [cuts.get(name, name) for name in outputs]
        needed = flat.needed_for(self._outputs)
        if not self._is_trusted and (node := next(outside_effects(needed, flat.functions), None)):
            reason = f"its {node.op} node {node.name!r} could write files or run code"
            raise NotRunnableError(f"TensorFlow runs this graph only with trust=True or --trust, because {reason}")
        present = {node.name for node in needed}
        self._fed = {name: cuts[tensor] for name, tensor in tensors.items() if split_name(cuts[tensor])[0] in present}
        self._open(needed)

    def _open(self, needed: list[Proto]) -> None:
        as_written = _v1.ConfigProto()
        as_written.graph_options.rewrite_options.disable_meta_optimizer = True
        # A live variable can be read only outside the new graph.
        stored = {node.name: one.load() for node in needed if (one := self._flat.variables.get(node.name))}
        with tf.Graph().as_default() as graph:
            tf.graph_util.import_graph_def(self._flat.graph_def(needed), name="")
            assigned = [_assignment(graph, name, value) for name, value in stored.items()]
        self._session = _v1.Session(graph=graph, config=as_written)
        self._session.run([op for op, _ in assigned], dict(feed for _, feed in assigned))
        self._exposed = list(self._inner_results(graph, needed))

    def _inner_results(self, graph: Any, needed: list[Proto]) -> Iterator[tuple[str, Any]]:
        names, in_loops = exposable_nodes(self._mod), _inside_loops(needed)
        for node in needed:
            own = self._flat.own_names.get(node.name)
            if own in names and node.name not in in_loops and "Switch" not in node.op:
                results = graph.get_operation_by_name(node.name).outputs
                yield from ((own, result) for result in results if result.dtype not in (tf.resource, tf.variant))


class _FlatGraph:
    """Copies of a model's nodes, to which those of each call are added when it is first reached."""

    def __init__(self, source: Model) -> None:
        self._source = source
        self.functions = {function.signature.name: function for function in source.graph.library.function}
        self._nodes: dict[str, Proto] = {}
        self._cuts: dict[str, str] = {}
        # For each node, its name within its own function, which is what an origin holds.
        self.own_names: dict[str, str] = {}
        self.variables: dict[str, StoredVariable] = {}
        for node in source.graph.node:
            self._add(node, "")

    def tensor(self, name: str) -> str:
        """`node:port`, for a tensor of the main graph or of a function that the signature calls."""
        node, port = split_name(name)
        if node not in self._nodes and self._source.signature:
            self.needed_for(self._source.signature.outputs.values())
            node = next(full for full, own in self.own_names.items() if own == node)
        return f"{node}:{port}"

    def cut(self, tensor: str, dtype: Any) -> str:
        """Put a placeholder of any shape in the place of a tensor, and return the placeholder's own."""
        original = self._nodes[split_name(tensor)[0]]
        placeholder = _v1.NodeDef(name=f"{tensor.replace(':', '_')}/fed", op="Placeholder")
        declared = original.op.startswith("Placeholder")
        placeholder.attr["dtype"].type = (
            original.attr["dtype"].type if declared else tf.as_dtype(dtype).as_datatype_enum
        )
        self._nodes[placeholder.name] = placeholder
        self._cuts[tensor] = f"{placeholder.name}:0"
        return self._cuts[tensor]

    def needed_for(self, tensors: Iterable[str]) -> list[Proto]:
        reached: dict[str, Proto] = {}
        pending = list(tensors)
        while pending:
            name = split_name(pending.pop().removeprefix("^"))[0]
            if name not in reached:
                node = reached[name] = self._nodes[name]
                if node.op in _CALLS:
                    self._inline(node)
                node.input[:] = [self._cuts.get("{}:{}".format(*split_name(given)), given) for given in node.input]
                pending += node.input
        return list(reached.values())

    def graph_def(self, nodes: Iterable[Proto]) -> Proto:
        graph = _v1.GraphDef(node=nodes, versions=self._source.graph.versions, library=self._source.graph.library)
        for node in [*graph.node, *(inner for function in graph.library.function for inner in function.node_def)]:
            node.ClearField("device")
            for advisory in ("_class", "_output_shapes"):
                node.attr.pop(advisory, None)
            if "value" in node.attr and (
                content := self._source.contents.get(node.attr["value"].tensor.tensor_content)
            ):
                node.attr["value"].tensor.tensor_content = bytes(content)
        return graph

    @cached_property
    def _library(self) -> Any:
        """A graph that knows the functions, which those that call others need in order to be unfolded."""
        with tf.Graph().as_default() as graph:
            tf.graph_util.import_graph_def(self.graph_def([]), name="")
        return graph

    def _add(self, original: Proto, prefix: str) -> Proto:
        node = self._nodes[prefix + original.name] = _v1.NodeDef()
        node.CopyFrom(original)
        node.name = prefix + original.name
        node.input[:] = [f"^{prefix}{name[1:]}" if name.startswith("^") else prefix + name for name in original.input]
        self.own_names[node.name] = original.name
        shared = node.attr["shared_name"].s.decode() if "shared_name" in node.attr else ""
        stored = self._source.variables.get(shared or node.name)
        if stored is not None and node.op in VARIABLES | PLACEHOLDERS:
            self.variables[node.name] = stored
        if stored is not None and node.op in PLACEHOLDERS:
            # A traced function takes each variable that it captures as an argument.
            node.op = "VarHandleOp"
            node.ClearField("attr")
            node.attr["dtype"].type = tf.as_dtype(stored.load().dtype).as_datatype_enum
            node.attr["shape"].shape.unknown_rank = True
            node.attr["shared_name"].s = node.name.encode()
        return node

    def _inline(self, call: Proto) -> None:
        """Add the function's nodes, and turn the call into one that passes their results on."""
        function = self.functions[call.attr["f"].func.name]
        with self._library.as_default():
            body, flat_names = function_def_to_graph_def(function)
        prefix = f"{call.name}/inlined/"
        nodes = {node.name: self._add(node, prefix) for node in body.node}
        waits = [name for name in call.input if name.startswith("^")]
        for parameter, argument in zip(function.signature.input_arg, call.input, strict=False):
            node = nodes[parameter.name]
            node.CopyFrom(_v1.NodeDef(name=node.name, op="Identity", input=[argument, *waits]))
            node.attr["T"].type = parameter.type
            del self.own_names[node.name]
        results = [prefix + flat_names[function.ret[result.name]] for result in function.signature.output_arg]
        effects = [f"^{prefix}{name}" for name in function.control_ret.values()]
        call.CopyFrom(_v1.NodeDef(name=call.name, op="IdentityN" if results else "NoOp", input=[*results, *effects]))
        if results:
            call.attr["T"].list.type.extend(result.type for result in function.signature.output_arg)


def _assignment(graph: Any, name: str, value: Array) -> tuple[Any, tuple[Any, Array]]:
    """The op that sets a variable, and what to feed it."""
    variable, given = graph.get_tensor_by_name(f"{name}:0"), _v1.placeholder(tf.as_dtype(value.dtype))
    if variable.dtype == tf.resource:
        return tf.raw_ops.AssignVariableOp(resource=variable, value=given), (given, value)
    return tf.raw_ops.Assign(ref=variable, value=given, validate_shape=False).op, (given, value)


def _inside_loops(nodes: Iterable[Proto]) -> set[str]:
    """The nodes between a TensorFlow 1 loop's Enter and its Exit, which have a value for each iteration."""
    readers = defaultdict(list)
    pending = []
    for node in nodes:
        pending += [node] if node.op.endswith("Enter") else []
        for name in node.input:
            readers[split_name(name.removeprefix("^"))[0]].append(node)
    inside = set()
    while pending:
        if (node := pending.pop()).name not in inside:
            inside.add(node.name)
            pending += [] if node.op.endswith("Exit") else readers[node.name]
    return inside
