"""The nodes that would reach outside the process if TensorFlow ran them.

An import leaves such a node out where only a control edge leads to it, but a session would follow that edge.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

from importers.tensorflow.model import Proto

_ALWAYS = re.compile(r"WriteFile$|Save|MergeV2Checkpoints|.*PyFunc|CreateSummary\w+Writer|.*Dataset|.*Iterator")


def outside_effects(nodes: Iterable[Proto], functions: Mapping[str, Proto]) -> Iterator[Proto]:
    """Among the nodes, and in the functions that they may call."""
    pending = list(nodes)
    called: set[str] = set()
    while pending:
        node = pending.pop()
        if _reaches_outside(node):
            yield node
        attributes = node.attr.values()
        named = {node.op, *(one.name for value in attributes for one in (value.func, *value.list.func))}
        for name in (named & functions.keys()) - called:
            called.add(name)
            pending += functions[name].node_def


def _reaches_outside(node: Proto) -> bool:
    if "output_stream" in node.attr:
        return bool(node.attr["output_stream"].s.startswith(b"file://"))
    if "debug_urls" in node.attr:
        return bool(node.attr["debug_urls"].list.s)
    return _ALWAYS.match(node.op) is not None
