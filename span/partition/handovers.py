"""Counting the tensors that pass between the host and an accelerator."""

from collections import Counter
from collections.abc import Container, Hashable, Iterable
from typing import TypeVar

_Node = TypeVar("_Node", bound=Hashable)


def count_handovers(edges: Iterable[tuple[_Node, Hashable, _Node]], on_host: Container[_Node]) -> Counter[_Node]:
    """For each node on the host, the tensors that it gives to the accelerator or takes from it.

    An edge is a producer, a tensor and a reader. A tensor crosses once, at the cost of the first node that needs it to.
    """
    payers: dict[Hashable, _Node] = {}
    for producer, tensor, reader in edges:
        if (producer in on_host) != (reader in on_host):
            payers.setdefault(tensor, producer if producer in on_host else reader)
    return Counter(payers.values())
