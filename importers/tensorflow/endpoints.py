"""A model's inputs and outputs: from its signature, from the caller's names, or inferred from the graph."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from importers.common.options import ImportOptions
from importers.tensorflow.graph import Graph, mark_wanted, split_name
from importers.tensorflow.nodes import CONTROL, PLACEHOLDERS, VARIABLES, Block, Node, Tensor
from span.errors import InputError, InvalidModelError, UsageError
from span.ir.dtypes import STRING, DType

_MOST_LISTED = 20
# Before this GraphDef version, a placeholder wrote an unknown shape as it would a scalar's.
_SCALAR_PLACEHOLDERS_SINCE = 22
_TRAINS = re.compile(r"(Resource)?(Sparse)?Apply")
_HOUSEKEEPING = re.compile(r"Assert|Save|Restore|MergeV2Checkpoints|.*Summary|Print|IsVariableInit|VarIsInit|NoOp")
_GRADIENT_SCOPE = re.compile(r"(^|/)(gradients(_\d+)?|gradient_tape)/")
_NEVER_OUTPUTS = frozenset({"Const", "Switch", "RefSwitch", "Enter", "NextIteration", *PLACEHOLDERS, *VARIABLES})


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
        fed = {self._tensor(name, "the signature"): key for key, name in keys.items()}
        cut = {self._tensor(name, "shape or constants"): name for name in self._named if name not in keys}
        self.outputs = self._outputs(outputs, [*cut])
        given = {tensor: self._input(tensor, fed.get(tensor)) for tensor in (*fed, *cut)}
        graph.cuts = {tensor: Tensor(input_.node, 0) for tensor, input_ in given.items()}
        effects = (
            [self._tensor(name, "the signature").node for name in self._signature.effects] if self._signature else []
        )
        self.block: Block = graph.block(list(self.outputs.values()), [Tensor(node, CONTROL) for node in effects])
        mark_wanted(self.block)

        # A whole signature keeps even the inputs that it does not use.
        whole = not outputs and cut.keys() <= fed.keys()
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
        if node.schema.known and port >= len(dtypes):
            raise InputError(f"{tensor.name!r} is not a tensor: that node has {len(dtypes)} results")
        dtype = dtypes[port] if port < len(dtypes) else node.attribute("T") or node.attribute("dtype")
        if isinstance(dtype, str):
            raise InputError(f"{tensor.name!r} cannot be an input: it holds a {dtype}, not a tensor")
        shapes = node.declared_shapes()
        shape = shapes[port] if port < len(shapes) else None
        if node.op_type.startswith("Placeholder"):
            declared = node.attribute("shape")
            ambiguous = declared == () and self._graph.model.graph.versions.producer < _SCALAR_PLACEHOLDERS_SINCE
            if not ambiguous or not {*_spellings(tensor), key} & {*self._options.shape}:
                shape = shape if declared is None else declared
        if shape is None and key is not None and self._signature:
            shape = self._signature.shapes.get(key)
        keys = self._signature.inputs if self._signature else {}
        aliases = [name for name in _spellings(tensor) if name not in keys]
        return Input(stand_in or node.twin(Node), key or tensor.name, aliases, shape, dtype)

    def _outputs(self, names: Sequence[str] | None, cut: list[Tensor]) -> dict[str, Tensor]:
        keys = self._signature.outputs if self._signature else {}
        if not names and not self._signature:
            names = _infer_outputs(self._graph, cut)
        outputs = {}
        for name in [names] if isinstance(names, str) else names or keys:
            if not isinstance(name, str):
                raise UsageError(f"outputs are named by strings, not by {name!r}")
            tensor = self._tensor(keys.get(name, name), "outputs")
            outputs[name if name in keys else tensor.name] = tensor
        return outputs

    def _tensor(self, name: str, where: str) -> Tensor:
        """A tensor of the main graph, or else of a function that the signature calls."""
        if (tensor := self._graph.find(name)) is not None:
            return tensor
        if where == "the signature":
            raise InvalidModelError(
                f"{self._graph.model.title} is damaged: its signature names {name!r}, which no node gives"
            )
        node, port = split_name(name)
        found = self._inlined.get(node, [])
        if len(found) == 1:
            return Tensor(found[0], port)
        if found:
            raise InputError(f"{where} names {name!r}, but {len(found)} calls each have a node of that name")
        keys = [*self._signature.inputs, *self._signature.outputs] if self._signature else []
        placeholders = [name for name, proto in self._graph.main.protos.items() if proto.op in PLACEHOLDERS]
        close = difflib.get_close_matches(node, [*keys, *self._graph.main.protos, *self._inlined][:10_000])
        hint = f"; did you mean {_listed(close)}?" if close else ""
        if not close and where != "outputs" and (keys or placeholders):
            hint = f"; its inputs are {_listed(self._signature.inputs if self._signature else placeholders)}"
        raise InputError(f"{where} names {name!r}, but {self._graph.model.title} has no such tensor{hint}")

    @cached_property
    def _inlined(self) -> dict[str, list[Node]]:
        graph = self._graph
        names = (
            self._signature.outputs.values()
            if self._signature
            else graph.main.protos
            if graph.model.graph.library.function
            else ()
        )
        by_name = defaultdict(list)
        for node in graph.reach(self._tensor(name, "the signature").node for name in names):
            if node.instance is not graph.main and node.instance.nodes.get(node.name) is node:
                by_name[node.name].append(node)
        return by_name


def _infer_outputs(graph: Graph, cut: list[Tensor]) -> list[str]:
    """The tensors that the inputs lead to, and that nothing reads but savers, summaries, asserts and optimisers."""
    protos = graph.main.protos
    readers: dict[str, list[str]] = defaultdict(list)
    awaited = set()
    for name, proto in protos.items():
        for reference in proto.input:
            if reference[:1] == "^":
                awaited.add(reference[1:])
            else:
                readers[reference if reference in protos else split_name(reference)[0]].append(name)
    op_types = {proto.op for proto in protos.values()}
    sinks = {op_type for op_type in op_types if _HOUSEKEEPING.match(op_type) or _TRAINS.match(op_type)}
    trains = any(map(_TRAINS.match, op_types))
    skipped = {name for name, proto in protos.items() if proto.op in sinks or (trains and _GRADIENT_SCOPE.search(name))}
    fed = [tensor.node.name for tensor in cut]
    sources = [name for name, proto in protos.items() if proto.op.startswith(("Placeholder", "IteratorGetNext"))]
    reached = _downstream([*fed, *sources], readers) or protos.keys()

    def is_end(name: str) -> bool:
        return (
            name in reached
            and name not in skipped
            and name not in awaited
            and skipped.issuperset(readers.get(name, ()))
        )

    ends = [graph.node(graph.main, name) for name in protos if is_end(name)]
    ends = [node for node in ends if _gives_output(node, readers)]
    if not ends:
        list(graph.reach(graph.node(graph.main, name) for name in protos))  # a cycle is the likely cause
        raise UsageError(
            f"{graph.model.title} has no tensor that looks like an output; name one with --output or outputs="
        )
    if trains and fed:
        labelled = _downstream([r for name in sources for r in _unfed_readers(graph, name, cut, readers)], readers)
        ends = [node for node in ends if node.name not in labelled] or ends
        trains = len(ends) > 1 or ends[0].name in labelled
    names = [name for node in ends for name in _result_names(node)]
    if trains:
        raise UsageError(
            f"{graph.model.title} is a training graph, so its outputs are ambiguous. Name them with --output NAME "
            f"or outputs=[NAME]. The candidates are {_listed(names)}, or any tensor before them"
        )
    return names


def _unfed_readers(graph: Graph, source: str, cut: list[Tensor], readers: dict[str, list[str]]) -> list[str]:
    """The nodes that read a port of `source` which the caller does not feed."""
    fed = {(tensor.node.name, tensor.port) for tensor in cut}
    if graph.main.protos[source].op == "PlaceholderWithDefault":
        return []
    reads = (
        (reader, split_name(name)) for reader in readers.get(source, ()) for name in graph.main.protos[reader].input
    )
    return [reader for reader, tensor in reads if tensor[0] == source and tensor not in fed]


def _downstream(start: Iterable[str], readers: dict[str, list[str]]) -> set[str]:
    reached: set[str] = set()
    pending = list(start)
    while pending:
        if (name := pending.pop()) not in reached:
            reached.add(name)
            pending += readers.get(name, ())
    return reached


def _gives_output(node: Node, readers: dict[str, list[str]]) -> bool:
    """Whether a node that nothing of substance reads is more than a loose end of control flow or of saving."""
    if node.op_type in _NEVER_OUTPUTS or node.writes_variable or node.name.endswith(("/switch_t", "/switch_f")):
        return False
    protos = node.instance.protos
    if any(protos[reader].op in ("Assert", "SaveV2", "RestoreV2") for reader in readers.get(node.name, ())):
        return False
    dtypes = node.schema.result_dtypes(node.proto)
    return not node.schema.known or any(not isinstance(dtype, str) and dtype != STRING for dtype in dtypes)


def _result_names(node: Node) -> list[str]:
    """Ports past the first are a Merge's index, or batch normalisation's statistics for training."""
    only_first = node.op_type.endswith("Merge") or node.op_type.startswith("FusedBatchNorm")
    count = 1 if only_first else max(len(node.schema.result_dtypes(node.proto)), 1)
    return [Tensor(node, port).name for port in range(count)]


def _spellings(tensor: Tensor) -> list[str]:
    return [tensor.name, f"{tensor.node.name}:{tensor.port}"]


def _listed(names: Iterable[str]) -> str:
    shown = [repr(name) for name in names]
    more = f" and {len(shown) - _MOST_LISTED} more" if len(shown) > _MOST_LISTED else ""
    return ", ".join(shown[:_MOST_LISTED]) + more
