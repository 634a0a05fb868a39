"""A TensorFlow graph as linked nodes, with function calls inlined and control flow nested."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from importers.common.nodes import SourceNode
from importers.tensorflow.model import Model, Proto
from importers.tensorflow.schemas import Schema
from importers.tensorflow.values import plain
from span.errors import InvalidModelError
from span.ir.dtypes import STRING
from span.ir.spans import Frame, Origin
from span.ir.types import TensorType, Type

# The port of an edge that only orders two nodes.
CONTROL = -1
_MOST_LISTED = 20

IDENTITIES = frozenset(
    {"Identity", "Snapshot", "StopGradient", "PreventGradient", "GuaranteeConst", "DeepCopy", "PlaceholderWithDefault"}
    | {"CheckNumerics", "CheckNumericsV2", "DebugIdentity", "DebugIdentityV2", "EnsureShape"}
)
PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2"})
VARIABLES = frozenset({"Variable", "VariableV2", "VarHandleOp"})

_WRITES = re.compile(
    r"(Resource)?(Assign|Apply|SparseApply|Scatter(?!Nd$|NdNonA)|CountUpTo|StridedSliceAssign)|Rng.*Skip"
)
_TRACED_NAME = re.compile(r"__(?:inference|forward)_(.+)_\d+")
# Functions that TensorFlow or Keras made, and the model's entry point: none is a part of the model.
_UNTELLING_NAME = re.compile(r"signature_wrapper|_wrapped_model$|__call__$|call$|.*_layer_call_|restored_function_body")
_NEEDS_STRINGS = re.compile("String|Parse|Decode|Regex|Unicode|Table|Iterator|Queue|Dataset|Reader|ReadFile|PyFunc")
_CUT_HINT = "to start after it, name a later tensor as an input: --shape NAME=1,... or shape={NAME: ...}"


class Tensor(NamedTuple):
    node: Node
    port: int

    @property
    def name(self) -> str:
        return f"{self.node.name}:{self.port}" if self.port else self.node.name


class Instance:
    """The main graph, or one use of a function. Each use has nodes, and so origins, of its own."""

    def __init__(self, model: Model, function: str, protos: Mapping[str, Proto], caller: Node | None = None) -> None:
        self.model = model
        self.function = function
        self.protos = protos
        self.caller = caller
        self.nodes: dict[str, Node] = {}
        self.arguments: dict[str, Tensor] = {}
        # What every node here waits for.
        self.entry: list[Tensor] = []

    def scope_of(self, name: str) -> str:
        """The scope of the call that led here, then the Keras layer or the name scope of the node."""
        own = self.model.layers.get(name) or name.rpartition("/")[0]
        if self._is_body and self.caller is not None and name.startswith(f"{self.caller.name}/"):
            # The name repeats the scope of the branch or the loop.
            return "/".join(filter(None, [self.caller.instance.scope, own]))
        return "/".join(filter(None, [self.scope, own]))

    def frames_of(self, name: str) -> tuple[Frame, ...]:
        return (*self._calling_frames, *self._stacks.get(name, ()))

    @cached_property
    def scope(self) -> str:
        if self.caller is None:
            return ""
        around = self.caller.instance.scope_of(self.caller.name)
        name = traced[1] if (traced := _TRACED_NAME.fullmatch(self.function)) else self.function
        return around if self._is_body or _UNTELLING_NAME.match(name) else "/".join(filter(None, [around, name]))

    @property
    def _is_body(self) -> bool:
        return isinstance(self.caller, Branch | Loop)

    @cached_property
    def _stacks(self) -> Mapping[str, tuple[Frame, ...]]:
        return self.model.stacks(self.function)

    @cached_property
    def _calling_frames(self) -> tuple[Frame, ...]:
        return self.caller.instance.frames_of(self.caller.name) if self.caller else ()


@dataclass(slots=True, eq=False, repr=False, kw_only=True)
class Node(SourceNode):
    """`wanted` are the ports that the outputs need, and `refusal` says why the node cannot be converted."""

    framework = "tensorflow"

    proto: Proto
    schema: Schema
    instance: Instance
    inputs: list[Tensor] = field(default_factory=list)
    controls: list[Tensor] = field(default_factory=list)
    linked: bool = False
    # Each port gives the input at the same position, and needs no other.
    forwards: bool = False
    wanted: set[int] = field(default_factory=set)
    refusal: str = ""

    def origins(self, next_id: Callable[[], int]) -> list[Origin]:
        scope, frames = self.instance.scope_of(self.name), self.instance.frames_of(self.name)
        return [Origin(self.framework, self.name, self.op_type, scope, frames, next_id())]

    def declared_shapes(self) -> Sequence[Sequence[int | None] | None]:
        return self.attribute("_output_shapes") or ()

    def declared_types(self) -> Sequence[Type] | None:
        dtypes, shapes = self.schema.result_dtypes(self.proto), self.declared_shapes()
        types = [
            TensorType(shape, dtype)
            for shape, dtype in zip(shapes, dtypes, strict=False)
            if shape is not None and dtype is not None and not isinstance(dtype, str)
        ]
        return types if types and len(types) == len(dtypes) else None

    def max_results(self) -> int | None:
        """An op that TensorFlow does not know has no definition, but the graph may list its results' shapes."""
        return len(self.schema.result_dtypes(self.proto)) or len(self.declared_shapes()) or None

    def custom_arguments(self, inputs: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        return list(map(plain, inputs)), self.schema.attributes(self.proto, self.instance.model.contents, implied=True)

    def why_unsupported(self) -> str:
        strings = any(dtype is STRING for dtype in self.schema.result_dtypes(self.proto))
        return self.refusal or (_CUT_HINT if strings or _NEEDS_STRINGS.search(self.op_type) else "")

    def attribute(self, name: str) -> Any:
        """One attribute, or None, without decoding the others."""
        return self.schema.given(self.proto, name, self.instance.model.contents)

    def twin(self, kind: type[Node]) -> Any:
        """An unconnected node of another kind, with the same origin."""
        return kind(self.name, self.op_type, proto=self.proto, schema=self.schema, instance=self.instance, linked=True)

    @property
    def variable_key(self) -> str:
        """Handles with one shared name are one variable."""
        return str(self.attribute("shared_name") or self.name)

    @property
    def writes_variable(self) -> bool:
        return _WRITES.match(self.op_type) is not None

    @property
    def blocks(self) -> Sequence[Block]:
        return ()

    def passed_on(self, port: int) -> Tensor | None:
        """The tensor that a port only repeats, if any."""
        if self.forwards:
            return self.inputs[port] if 0 <= port < len(self.inputs) else None
        return self.inputs[0] if self.op_type in IDENTITIES and self.inputs else None

    def sources(self, port: int) -> Iterable[Tensor]:
        """What has to be computed for one port; for CONTROL, for the node's effect."""
        if self.forwards:
            return self.inputs[port : port + 1] if port != CONTROL else ()
        return self.inputs


@dataclass
class Block:
    """Nodes in an order in which they can run. They may read any node of an enclosing block."""

    steps: list[Node]
    results: list[Tensor]

    def all_nodes(self) -> Iterator[Node]:
        pending = self.steps[::-1]
        while pending:
            yield (node := pending.pop())
            pending += [step for block in reversed(node.blocks) for step in reversed(block.steps)]


@dataclass(slots=True, eq=False, repr=False, kw_only=True)
class Branch(Node):
    """Its input picks an arm: the first of two if it is true, or else `by_index`."""

    arms: list[Block] = field(default_factory=list)
    by_index: bool = False

    @property
    def blocks(self) -> Sequence[Block]:
        return self.arms

    def sources(self, port: int) -> Iterable[Tensor]:
        return [*self.inputs, *(result_of(arm, port, self) for arm in self.arms if port != CONTROL)]


@dataclass(slots=True, eq=False, repr=False, kw_only=True)
class Loop(Node):
    """Its inputs are the first values. Inside, the ports of `current` are those of the present iteration."""

    current: Node = field(init=False)
    test: Block = field(init=False)
    body: Block = field(init=False)
    # The ports that the body hands back unchanged. They are captured, not carried.
    invariant: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.current = self.twin(_Iteration)
        self.current.inputs = [Tensor(self, CONTROL)]

    def finish(self, test: Block, body: Block) -> None:
        if len(test.results) != 1 or len(body.results) != len(self.inputs):
            raise InvalidModelError(f"loop {self.name!r} is damaged: its condition or its body does not fit its inputs")
        self.test, self.body = test, body
        self.invariant = {
            port for port, result in enumerate(body.results) if first_source(result) == (self.current, port)
        }

    @property
    def blocks(self) -> Sequence[Block]:
        return self.test, self.body

    def passed_on(self, port: int) -> Tensor | None:
        return self.inputs[port] if port in self.invariant else None

    def sources(self, port: int) -> Iterable[Tensor]:
        if port == CONTROL:
            return self.test.results
        if port in self.invariant:
            return [self.inputs[port]]
        return [result_of(self.body, port, self), self.inputs[port], Tensor(self, CONTROL)]


class _Iteration(Node):
    __slots__ = ()

    def sources(self, port: int) -> Iterable[Tensor]:
        return [Tensor(self.inputs[0].node, port)]


def result_of(block: Block, port: int, node: Node) -> Tensor:
    if port >= len(block.results):
        raise InvalidModelError(f"the graph reads result {port} of {node.name!r}, which has {len(block.results)}")
    return block.results[port]


def first_source(tensor: Tensor) -> Tensor:
    """The tensor that `tensor` repeats, through any number of identities and calls."""
    while (earlier := tensor.node.passed_on(tensor.port)) is not None:
        tensor = earlier
    return tensor


def postorder(roots: Iterable[Node], visit: Callable[[Node], Iterable[Node]], done: set[Node]) -> Iterator[Node]:
    """The nodes that are not `done` yet, each after those that `visit` gives for it."""
    for root in roots:
        if root in done:
            continue
        path = {root: iter(visit(root))}
        stack = [root]
        while stack:
            node = stack[-1]
            for earlier in path[node]:
                if earlier in done:
                    continue
                if earlier in path:
                    raise InvalidModelError(f"the graph has a cycle: node {earlier.name!r} depends on itself")
                path[earlier] = iter(visit(earlier))
                stack.append(earlier)
                break
            else:
                del path[stack.pop()]
                done.add(node)
                yield node


def listed(names: Iterable[str]) -> str:
    """Names for a message."""
    shown = [repr(name) for name in names]
    more = f" and {len(shown) - _MOST_LISTED} more" if len(shown) > _MOST_LISTED else ""
    return ", ".join(shown[:_MOST_LISTED]) + more
