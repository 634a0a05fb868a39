"""What every container comes down to: a GraphDef, and what the container knows besides."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from span.ir.dtypes import Array
from span.ir.spans import Frame

# One of TensorFlow's protocol buffer messages.
Proto: TypeAlias = Any
Stacks: TypeAlias = Mapping[str, tuple[Frame, ...]]


class StoredVariable(NamedTuple):
    name: str
    load: Callable[[], Array]


@dataclass(frozen=True)
class Signature:
    """Tensor names by key, in order. `effects` are nodes that run although no output reads them."""

    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    shapes: Mapping[str, Sequence[int | None] | None] = field(default_factory=dict)
    effects: Sequence[str] = ()


@dataclass(kw_only=True)
class Model:
    graph: Proto
    title: str
    signature: Signature | None = None
    # By the variable's shared name, or that of the node that gives its handle.
    variables: Mapping[str, StoredVariable] = field(default_factory=dict)
    # The values of the placeholders that stand for a function's captured tensors.
    captured: Mapping[str, Array] = field(default_factory=dict)
    # Tensor contents that were left in the file, by the token that took their place.
    contents: Mapping[bytes, memoryview] = field(default_factory=dict)
    # Definitions of ops that the installed TensorFlow may lack.
    op_defs: Sequence[Proto] = ()
    # Each node's frames within a function, given the function's name; "" is the graph itself.
    stacks: Callable[[str], Stacks] = lambda function: {}
    # The Keras layer that made each node, where that was observed.
    layers: Mapping[str, str] = field(default_factory=dict)
