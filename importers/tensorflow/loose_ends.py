"""Inferring the outputs of a graph that has no signature."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from functools import cached_property

from importers.tensorflow.graph import Graph, split_name
from importers.tensorflow.nodes import PLACEHOLDERS, VARIABLES, Node, Tensor, listed
from span.errors import UsageError
from span.ir.dtypes import STRING

_TRAINS = re.compile(r"(Resource)?(Sparse)?Apply")
_HOUSEKEEPING = re.compile(r"Assert|Save|Restore|MergeV2Checkpoints|.*Summary|PrintV2|IsVariableInit|VarIsInit|NoOp")
_GRADIENT_SCOPE = re.compile(r"(^|/)(gradients(_\d+)?|gradient_tape)/")
_ASSERT_SCOPE = re.compile(r"(^|/)(AssertGuard|assert_\w+)/")
_STATISTICS = ("Mean", "Sum", "Max", "Min", "L2Loss")
# What these read was computed for them alone.
_OWNING_READERS = frozenset(
    {"Assert", "Save", "SaveV2", "SaveSlices", "RestoreV2", "ScalarSummary", "WriteScalarSummary"}
)
_NEVER_OUTPUTS = frozenset({"Const", "Switch", "RefSwitch", "Enter", "NextIteration", *PLACEHOLDERS, *VARIABLES})


def infer_outputs(graph: Graph, fed: Sequence[Tensor]) -> list[str]:
    """The tensors that the inputs lead to, and that nothing reads but savers, summaries, asserts and optimisers.

    In a training graph they include the loss and the metrics, so there the inputs that the caller
    feeds must lead to exactly one.
    """
    survey = _Survey(graph)
    ends = survey.ends(fed)
    if not ends:
        # This raises if the cause is a cycle.
        list(graph.reach(graph.node(graph.main, name) for name in graph.main.protos))
        raise UsageError(
            f"{graph.model.title} has no tensor that looks like an output; name one with --output or outputs="
        )
    if survey.trains:
        labelled = survey.needing_more_than(fed)
        unlabelled = [node for node in ends if node.name not in labelled]
        if len(unlabelled) != 1:
            raise UsageError(
                f"{graph.model.title} is a training graph, so its outputs are ambiguous. Name them with --output NAME "
                f"or outputs=[NAME]. The candidates are {listed(node.name for node in ends)}, or any tensor before them"
            )
        ends = unlabelled
    return [name for node in ends for name in _result_names(node)]


class _Survey:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._protos = protos = graph.main.protos
        self._readers: dict[str, list[str]] = defaultdict(list)
        self._awaited: set[str] = set()
        self._ops = {name: proto.op for name, proto in protos.items()}
        for name, proto in protos.items():
            for reference in proto.input:
                if reference[:1] == "^":
                    self._awaited.add(reference[1:])
                else:
                    self._readers[reference if reference in protos else split_name(reference)[0]].append(name)
        self.trains = any(map(_TRAINS.match, set(self._ops.values())))
        self._sources = [name for name, op in self._ops.items() if op.startswith(("Placeholder", "IteratorGetNext"))]

    def ends(self, fed: Sequence[Tensor]) -> list[Node]:
        """A cut leaves out whatever does not follow from it."""
        start = [tensor.node.name for tensor in fed]
        reached = self._downstream(start + self._sources if set(start) <= set(self._sources) else start)
        skipped = self._housekeeping()
        names = (name for name in self._protos if name in reached or not reached)
        names = (name for name in names if name not in skipped and skipped.issuperset(self._readers.get(name, ())))
        nodes = (self._graph.node(self._graph.main, name) for name in names if name not in self._awaited)
        return [node for node in nodes if self._gives_output(node)]

    def needing_more_than(self, fed: Sequence[Tensor]) -> set[str]:
        """The nodes that depend on an input which is not among `fed`, such as the labels."""
        given = {(tensor.node.name, tensor.port) for tensor in fed}
        readers = (
            reader
            for source in self._sources
            if self._ops[source] != "PlaceholderWithDefault"
            for reader in self._readers.get(source, ())
            for tensor in map(split_name, self._protos[reader].input)
            if tensor[0] == source and tensor not in given
        )
        return self._downstream(readers, barred={name for name, _ in given})

    def _housekeeping(self) -> set[str]:
        idle = {op for op in set(self._ops.values()) if _HOUSEKEEPING.match(op) or _TRAINS.match(op)}
        return {
            name
            for name, op in self._ops.items()
            if op in idle
            or (self.trains and _GRADIENT_SCOPE.search(name))
            or (op in _STATISTICS and self._reader_ops(name) == {"ScalarSummary"})
        }

    def _gives_output(self, node: Node) -> bool:
        """Whether a node that nothing of substance reads is more than a loose end of control flow or of saving."""
        if node.op_type in _NEVER_OUTPUTS or node.writes_variable or _ASSERT_SCOPE.search(node.name):
            return False
        if self._reader_ops(node.name) & _OWNING_READERS or self._is_left_over(node):
            return False
        dtypes = node.schema.result_dtypes(node.proto)
        return not node.schema.known or any(not isinstance(dtype, str) and dtype != STRING for dtype in dtypes)

    def _is_left_over(self, node: Node) -> bool:
        """An arm's unread value, or a loop's unread result where the graph goes on from another of its results."""
        if node.op_type == "Exit":
            return node.name.rpartition("/")[0] in self._continued_loops
        return node.op_type == "Identity" and any(
            self._ops.get(split_name(name)[0]) == "Switch" for name in node.proto.input
        )

    @cached_property
    def _continued_loops(self) -> set[str]:
        return {name.rpartition("/")[0] for name, op in self._ops.items() if op == "Exit" and name in self._readers}

    def _reader_ops(self, name: str) -> set[str]:
        return {self._ops[reader] for reader in self._readers.get(name, ())}

    def _downstream(self, start: Iterable[str], barred: Container[str] = ()) -> set[str]:
        reached: set[str] = set()
        pending = list(start)
        while pending:
            if (name := pending.pop()) not in reached and name not in barred:
                reached.add(name)
                pending += self._readers.get(name, ())
        return reached


def _result_names(node: Node) -> list[str]:
    """Ports past the first are a Merge's index, or batch normalisation's statistics for training."""
    only_first = node.op_type.endswith("Merge") or node.op_type.startswith("FusedBatchNorm")
    count = 1 if only_first else max(len(node.schema.result_dtypes(node.proto)), 1)
    return [Tensor(node, port).name for port in range(count)]
