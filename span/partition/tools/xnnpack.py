"""XNNPACK, by LiteRT's interpreter, which lists each delegated part with the tensors at its edge, and no more."""

from collections.abc import Mapping, Sequence
from typing import Any

from span.boundary.format import Source
from span.errors import counted
from span.partition.answers import Answer
from span.partition.tools.child import not_taken, run_script, tflite_files
from span.partition.tools.tflite_file import Operator, TFLiteFile, model_content

_Node = Mapping[str, Any]


def ask(source: Source) -> Answer:
    file = TFLiteFile(*model_content(source))
    parts: list[_Node] = []

    def judge(subgraph: int) -> dict[Operator, str]:
        with tflite_files([file.starting_at(subgraph)]) as paths:
            answer = run_script("LiteRT", "list_delegates.py", paths)
        if "error" in answer and subgraph == file.entry:
            raise not_taken("LiteRT", answer["error"])
        operators = file.subgraphs[subgraph]
        if "error" in answer:
            return dict.fromkeys(operators, f"not known, as LiteRT cannot prepare subgraph {subgraph} on its own")
        nodes = answer["nodes"]
        found = [node for node in nodes[len(operators) :] if node["op_type"] == "DELEGATE"]
        parts.extend(found)
        taken = _delegated(found, nodes[: len(operators)])
        return {operator: _reason(operator) for operator in operators if operator.index not in taken}

    refusals = file.delegated(judge)
    note = f"LiteRT gives XNNPACK {counted(len(parts), 'part')} of the model on this machine, and runs the rest itself."
    return Answer(refusals, [note], {"delegated_parts": len(parts)})


def _delegated(parts: Sequence[_Node], nodes: Sequence[_Node]) -> set[int]:
    """The parts hold what makes their results, and whatever makes or reads a tensor that is not at an edge.

    A variable that XNNPACK holds is hidden from LiteRT, so its handle passes only from one part to another.
    """
    producers = {tensor: index for index, node in enumerate(nodes) for tensor in node["outputs"]}
    readers: dict[int, list[int]] = {}
    for index, node in enumerate(nodes):
        for tensor in node["inputs"]:
            readers.setdefault(tensor, []).append(index)
    results = {tensor for part in parts for tensor in part["outputs"]} & producers.keys()
    handles = {tensor for tensor in results if nodes[producers[tensor]]["op_type"] == "VAR_HANDLE"}
    inner = producers.keys() - results - {tensor for part in parts for tensor in part["inputs"]} | handles
    pending = [producers[tensor] for tensor in results]
    members = set(pending)
    for index in pending:
        for tensor in inner.intersection([*nodes[index]["inputs"], *nodes[index]["outputs"]]):
            fresh = {producers[tensor], *readers.get(tensor, ())} - members
            members |= fresh
            pending += fresh
    return members


def _reason(operator: Operator) -> str:
    """XNNPACK gives none. The types are what most often decides."""
    types = dict.fromkeys(tensor.type.lower() for tensor in operator.inputs)
    return f"XNNPACK leaves this {operator.op_type}{' of ' if types else ''}{', '.join(types)}, and gives no reason"
