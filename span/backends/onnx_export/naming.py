"""Names for nodes and values. ONNX wants each of them unique across a graph and its subgraphs."""

from collections.abc import Sequence

from span.backends.onnx_export.graph import Node


class Namespace:
    """Hands out each name once. Repeats get `#2`, `#3`, ..., which no framework's own names look like."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        name = wanted = encodable(wanted)
        while name in self._counts:
            self._counts[wanted] += 1
            name = f"{wanted}#{self._counts[wanted]}"
        self._counts[name] = 1
        return name


def encodable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="replace").decode()


def node_names(nodes: Sequence[Node]) -> dict[Node, str]:
    """The node that yields an expression's value has its source name, and those that help add their op type."""
    names = Namespace()

    def wanted(node: Node) -> str:
        source = node.expr.span.source_name if node.expr.span else ""
        return source if source and node.is_result else f"{source}#{node.op_type}" if source else node.op_type

    def rank(node: Node) -> tuple[bool, bool, bool]:
        """Of several with one source name, the name goes to a node that does the work, and then to the result."""
        return not node.is_result, node.op_type in _PLUMBING, not (node.expr.span and node.expr.span.is_result)

    return {node: names.claim(wanted(node)) for node in sorted(nodes, key=rank)}


_PLUMBING = frozenset({"Cast", "DequantizeLinear", "QuantizeLinear", "Reshape", "Transpose"})
