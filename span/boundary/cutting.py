"""A model's file as a graph of its own nodes, from which a part can be written in the same format."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from span.ir.dtypes import Array
from span.ir.types import TensorType


@dataclass(frozen=True, eq=False)
class FileNode:
    """A node of the main graph, by the name that its spans have. `inputs` include what its subgraphs read.

    A node with no `outputs` is run for its effect on the model's state.
    """

    position: int
    name: str
    op_type: str
    inputs: Sequence[str]
    outputs: Sequence[str]


@dataclass(frozen=True)
class Cut:
    """Some `nodes`, in order, with the tensors that they are given and those that they give.

    A type of None leaves a tensor as the file declares it. `constants` are stored in place of the nodes that made
    them. `reweigh` gives the values to store for each weight, but not for scales, zero points or sizes.
    """

    nodes: Sequence[FileNode]
    inputs: Mapping[str, TensorType | None]
    outputs: Mapping[str, TensorType | None]
    constants: Mapping[str, Array] = field(default_factory=dict)
    reweigh: Callable[[Array], Array] | None = None


class FileGraph(Protocol):
    """The `nodes` are in an order that they can run in, and tensors go by the names that `outputs=` takes.

    No cut can pass through an `opaque` tensor, such as a handle. `suffix` ends the name of a file of this kind.
    """

    suffix: str
    nodes: Sequence[FileNode]
    inputs: Sequence[str]
    outputs: Sequence[str]
    opaque: Collection[str]

    def write(self, cut: Cut, path: Path) -> None:
        """Write a file that holds these nodes as they are, with what they need and nothing else."""
