"""How the tools that read TFLite files refer to an operator."""

import re
from collections import defaultdict
from pathlib import Path

from span.analysis.nodes import all_origins
from span.boundary.format import SourceNames, Spelling, plain_kind
from span.ir.visit import local_exprs
from span.module import Module

_NODE_NAME = re.compile(r"location: (\d+), output_name: (.*)", re.DOTALL)
_QUOTES = (
    # LiteRT joins its sentences with nothing between them. "While parsing" is TensorRT.
    r"(?<!While parsing )[Nn]ode number (?P<number>\d+)(?: \((?P<op>[^()\s]+)\))?",
    r"Encountered unresolved custom op: (?P<op>[\w-]+)",
    r"Didn't find op for builtin opcode '(?P<op>\w+)'",
    # TFLite Micro. Some releases print an "f" after the number.
    r"Node (?P<op>\S+) \(number (?P<number>\d+)f?\) failed",
    r"Failed to get registration from op code (?P<op>\w+)",
    # Vela calls a fused activation apart, after its operator's result.
    r"Warning \([^)\n]*\) operator: (?:(?P<kernel>\w+), ofm: '([^\n]*)_act'|(?P<op>\w+), ofm: '([^\n]*)')",
    # OpenVINO.
    r"No translator found for (?P<op>\S+) node",
)


def _names(mod: Module, path: Path | None) -> SourceNames:
    """An operator's name holds its position and its results' names, so the file itself is not needed."""
    in_main = {expr.span.origins[0] for expr in local_exprs(mod.main) if expr.span and expr.span.origins}
    in_functions = {expr.span.origins[0] for expr in mod.exprs() if expr.span and expr.span.origins} - in_main
    nodes: dict[int, str] = {}
    producers: dict[str, str] = {}
    inner: dict[int, list[str]] = defaultdict(list)
    for origin in all_origins(mod):
        if origin.framework == "tflite" and (parts := _NODE_NAME.fullmatch(origin.node)):
            producers.update(dict.fromkeys(parts[2].split(", "), origin.node))
            if origin in in_functions:
                inner[int(parts[1])].append(origin.node)
            elif not origin.recovered and (origin in in_main or int(parts[1]) not in nodes):
                nodes[int(parts[1])] = origin.node
    return SourceNames(nodes, producers, dict(inner))


def _kind(op_type: str) -> str:
    """TFLite Micro calls every custom operator CUSTOM, and a builtin one is written in capitals."""
    return plain_kind(op_type) if re.fullmatch(r"[A-Z][A-Z0-9_]*", op_type) else f"custom {plain_kind(op_type)}"


SPELLING = Spelling(_QUOTES, names=_names, kind=_kind)
