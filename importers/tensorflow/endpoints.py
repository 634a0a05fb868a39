"""A model's inputs and outputs: from its signature, from the caller's names, or inferred from the graph."""

import difflib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from importers.common.options import ImportOptions
from importers.tensorflow.graph import Graph, mark_wanted, split_name
from importers.tensorflow.loose_ends import infer_outputs
from importers.tensorflow.nodes import CONTROL, PLACEHOLDERS, Block, Node, Tensor, listed
from span.errors import InputError, InvalidModelError, OptionError, UsageError, counted
from span.ir.dtypes import DType

_MOST_COMPARED = 10_000
# Before this GraphDef version, a placeholder wrote an unknown shape as it would a scalar's.
_SCALAR_PLACEHOLDERS_SINCE = 22


@dataclass
class Input:
    node: Node
    name: str
    aliases: list[str]
    shape: Sequence[int | None] | None
    dtype: DType | None


class Endpoints:
    """Cuts the graph at its inputs, and orders what lies between them and the outputs into `block`."""

    def __init__(self, graph: Graph, options: ImportOptions, outputs: Sequence[str] | None) -> None:
        self._graph = graph
        self._signature = graph.model.signature
        self._options = options
        self._named = list(dict.fromkeys([*options.shape, *options.constants]))
        keys = self._signature.inputs if self._signature else {}
        fed = {self._declared(name): key for key, name in keys.items()}
        cut = [self._named_tensor(name, "shape or constants") for name in self._named if name not in keys]
        self.outputs = self._outputs(outputs, cut)
        given = {tensor: self._input(tensor, fed.get(tensor)) for tensor in (*fed, *cut)}
        graph.cuts = {tensor: Tensor(input_.node, 0) for tensor, input_ in given.items()}
        effects = (
            [Tensor(self._declared(name).node, CONTROL) for name in self._signature.effects] if self._signature else []
        )
        self.block: Block = graph.block(list(self.outputs.values()), effects)
        mark_wanted(self.block)

        # A whole signature keeps even the inputs that it does not use.
        whole = not outputs and fed.keys() >= set(cut)
        kept = {
            tensor: input_
            for tensor, input_ in given.items()
            if whole or input_.node.wanted or tensor in cut or input_.name in self._named
        }
        self.inputs = self._with_placeholders(kept)

    def _with_placeholders(self, named: dict[Tensor, Input]) -> list[Input]:
        """The named inputs and the other placeholders that are needed, in the graph's order."""
        model, main = self._graph.model, self._graph.main
        for node in self.block.steps:
            needed = node.op_type in PLACEHOLDERS and node.wanted and main.nodes.get(node.name) is node
            if needed and node.name not in model.captured and not isinstance(node.attribute("dtype"), str):
                named[Tensor(node, 0)] = self._input(Tensor(node, 0), None, node)
        if len(named) < 2 or self._signature:
            return list(named.values())
        position = {name: index for index, name in enumerate(main.protos)}
        return [named[t] for t in sorted(named, key=lambda t: (position.get(t.node.name, len(position)), t.port))]

    @property
    def output_aliases(self) -> dict[str, str]:
        return {
            alias: name
            for name, tensor in self.outputs.items()
            for alias in _spellings(tensor)
            if alias not in self.outputs
        }

    def _input(self, tensor: Tensor, key: str | None, stand_in: Node | None = None) -> Input:
        node, port = tensor
        dtypes = node.schema.result_dtypes(node.proto)
        dtype = dtypes[port] if port < len(dtypes) else _guessed_dtype(node)
        if isinstance(dtype, str):
            raise InputError(f"{tensor.name!r} cannot be an input: it holds a {dtype}, not a tensor")
        keys = self._signature.inputs if self._signature else {}
        aliases = [name for name in _spellings(tensor) if name not in keys]
        return Input(stand_in or node.twin(Node), key or tensor.name, aliases, self._shape(tensor, key), dtype)

    def _shape(self, tensor: Tensor, key: str | None) -> Sequence[int | None] | None:
        """What the placeholder declares, else what TensorFlow inferred, else what the signature says."""
        node, port = tensor
        declared = node.attribute("shape") if node.op_type in (*PLACEHOLDERS, "PlaceholderWithDefault") else None
        ambiguous = declared == () and self._graph.model.graph.versions.producer < _SCALAR_PLACEHOLDERS_SINCE
        if ambiguous and {*_spellings(tensor), key} & {*self._options.shape}:
            declared = None
        signed = self._signature.shapes.get(key) if self._signature and key is not None else None
        shapes = (declared, *node.declared_shapes()[port : port + 1], signed)
        return next((shape for shape in shapes if shape is not None), None)

    def _outputs(self, names: Sequence[str] | None, cut: list[Tensor]) -> dict[str, Tensor]:
        keys = self._signature.outputs if self._signature else {}
        if not names and not self._signature:
            names = infer_outputs(self._graph, cut)
        outputs = {}
        for name in [names] if isinstance(names, str) else names or keys:
            if not isinstance(name, str):
                raise UsageError(f"outputs are named by strings, not by {name!r}")
            tensor = self._declared(keys[name]) if name in keys else self._named_tensor(name, "outputs")
            outputs[name if name in keys else tensor.name] = tensor
        return outputs

    def _declared(self, name: str) -> Tensor:
        if (tensor := self._graph.find(name)) is None:
            raise InvalidModelError(
                f"{self._graph.model.title} is damaged: its signature names {name!r}, which no node gives"
            )
        return tensor

    def _named_tensor(self, name: str, where: str) -> Tensor:
        """A tensor of the main graph, or else of a function that it calls."""
        node, port = split_name(name)
        main = self._graph.find(name)
        found = self._inlined.get(node, []) if main is None else [main.node]
        if len(found) > 1:
            raise InputError(f"{where} names {name!r}, but {len(found)} calls each have a node of that name")
        if not found:
            problem = f"{where} names {name!r}, but {self._graph.model.title} has no such tensor"
            raise OptionError(problem + self._hint(node, where), where, name)
        count = len(found[0].schema.result_dtypes(found[0].proto))
        if found[0].schema.known and port >= count:
            raise InputError(f"{where} names {name!r}, but that node has {counted(count, 'result')}")
        return Tensor(found[0], port)

    def _hint(self, node: str, where: str) -> str:
        keys = [*self._signature.inputs, *self._signature.outputs] if self._signature else []
        placeholders = [name for name, proto in self._graph.main.protos.items() if proto.op in PLACEHOLDERS]
        close = difflib.get_close_matches(node, [*keys, *self._graph.main.protos, *self._inlined][:_MOST_COMPARED])
        inputs = list(self._signature.inputs) if self._signature else placeholders
        if close:
            return f"; did you mean {listed(close)}?"
        return f"; its inputs are {listed(inputs)}" if inputs and where != "outputs" else ""

    @cached_property
    def _inlined(self) -> dict[str, list[Node]]:
        graph = self._graph
        if not graph.model.graph.library.function:
            return {}
        names = self._signature.outputs.values() if self._signature else graph.main.protos
        by_name = defaultdict(list)
        for node in graph.reach(self._declared(name).node for name in names):
            if node.instance is not graph.main and node.instance.nodes.get(node.name) is node:
                by_name[node.name].append(node)
        return by_name


def _guessed_dtype(node: Node) -> DType | None:
    """For an op with no definition, from the attributes that by custom give it."""
    return next((value for name in ("T", "dtype") if isinstance(value := node.attribute(name), np.dtype)), None)


def _spellings(tensor: Tensor) -> list[str]:
    return [tensor.name, f"{tensor.node.name}:{tensor.port}"]
