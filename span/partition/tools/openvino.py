"""OpenVINO, by its front ends and its CPU device."""

import re
from collections.abc import Mapping
from typing import Any

from span.analysis.nodes import all_origins
from span.boundary.format import Source, SourceNames
from span.partition.answers import Answer, Refusal
from span.partition.tools.child import not_taken, run_script, tflite_files
from span.partition.tools.tflite_file import model_content
from span.support.extras import require_installed

# The log has one example for each type of operator, and ends it with the cause.
_FAILURE = re.compile(r"^-- (?:\S+\.)?(\w+)(?:-\d+)? with a message:\n(?:.+\n)*(.+)$", re.MULTILINE)
_NO_FALLBACK = (
    "OpenVINO reads the model only once every refusal is gone. "
    "A node may fail only because an earlier one left its type or shape unknown."
)


def ask(source: Source) -> Answer:
    require_installed("openvino", "Partitioning for OpenVINO")
    assert source.format is not None and source.path is not None
    with tflite_files([model_content(source)[0]] if source.format.name == "tflite" else []) as members:
        answer = run_script("OpenVINO", "query_openvino.py", members or [source.path])
    error = answer.get("error")
    if error is not None and not answer["nodes"]:
        raise not_taken("OpenVINO", error)
    names = source.format.spelling.names(source.mod, source.path)
    op_types = {origin.node: origin.op_type for origin in all_origins(source.mod) if not origin.recovered}
    causes = dict(_FAILURE.findall(error or ""))
    refusals: dict[str, Refusal] = {}
    for op in answer["nodes"]:
        node = _node(op, names)
        op_type = op_types.get(node, "")
        reason = _unsupported(op)
        if error is not None:
            cause = causes.get(op_type.rpartition("::")[2])
            reason = f"OpenVINO cannot convert {op_type or 'this node'}" + (f": {cause}" if cause else "")
        refusals.setdefault(node, Refusal(node, op_type, reason))
    return Answer(list(refusals.values()), [] if error is None else [_NO_FALLBACK], {"device": "CPU"})


def _unsupported(op: Mapping[str, Any]) -> str:
    what = "a tensor of unknown rank; declare every input's shape" if op["unranked"] else f"this {op['type']}"
    return f"OpenVINO's CPU device does not support {what}"


def _node(op: Mapping[str, Any], names: SourceNames) -> str:
    """OpenVINO calls a node by its name or its position, and a tensor may have the names of several."""
    name: str = op["name"]
    called = names.nodes.get(int(name), name) if name.isdecimal() else name
    producers = [names.producers[tensor] for tensor in op["tensors"] if tensor in names.producers]
    return called if called in producers or not producers else producers[0]
