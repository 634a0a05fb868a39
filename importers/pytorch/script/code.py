"""TorchScript's graphs as plain Python objects, read once however often they run."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from importers.common.stacks import inside_model
from importers.pytorch.dtypes import dtype_named
from importers.pytorch.file_kinds import BEFORE_MOBILE
from importers.pytorch.nodes import TorchNode
from importers.pytorch.script.lines import Listing, is_scripted
from span.ir.spans import Frame, Origin, Span
from span.ir.types import TensorType, Type

_TRACED_FRAME = re.compile(r"^(\S.*)\((\d{1,9})\): (\S+)$", re.MULTILINE)
# What stands between a module and the forward of its child, and says nothing of either.
_PLUMBING = re.compile(r"(^|/)torch/(nn/modules/module|jit/_\w+|_dynamo/eval_frame)\.py$")


class Block:
    """Values are known by number, which is unique within the outermost graph."""

    def __init__(self, raw: Any, listing: Listing | None = None) -> None:
        listing = listing or Listing(raw)
        # A node does not keep its graph alive.
        self.raw = raw
        self.inputs = [value.unique() for value in raw.inputs()]
        self.instructions = [Instruction(node, listing) for node in raw.nodes()]
        self.outputs = [value.unique() for value in raw.outputs()]


class Instruction:
    def __init__(self, raw: Any, listing: Listing) -> None:
        self.raw = raw
        self._listing = listing
        self.kind: str = raw.kind()
        self.inputs = [value.unique() for value in raw.inputs()]
        self.outputs = [value.unique() for value in raw.outputs()]
        self.blocks = [Block(block, listing) for block in raw.blocks()]

    @functools.cached_property
    def schema(self) -> tuple[str, list[str]]:
        """The overload's name, and those of the arguments."""
        overload, names = _parse_schema(self.raw.schema())
        return overload, [*names, *map(str, range(len(names), len(self.inputs)))]

    @functools.cached_property
    def gives_tensor(self) -> bool:
        return any(value.type().kind() == "TensorType" for value in self.raw.outputs())

    @functools.cached_property
    def source(self) -> tuple[tuple[Frame, ...], bool]:
        """Its frames, and whether they are a whole stack, as a trace records, or one line of a script."""
        text = self.raw.sourceRange().partition("Serialized ")[0]
        stack = [Frame(file, int(line), function) for file, line, function in reversed(_TRACED_FRAME.findall(text))]
        if not stack or is_scripted(text):
            frame = self._listing.frame_of(self.raw, text)
            return (frame,) if frame else (), False
        inside = inside_model(stack, lambda frame: "/torch/jit/" in "/" + frame.file.replace("\\", "/"))
        return tuple(frame for frame in inside if not _PLUMBING.search(frame.file.replace("\\", "/"))), True

    @functools.cached_property
    def recorded(self) -> Block | None:
        return Block(self.raw.g("Subgraph")) if self.raw.hasAttribute("Subgraph") else None

    @functools.cached_property
    def inlined(self) -> Block:
        """The body of the function that this calls. Python can only get at it by inlining a copy of the call."""
        graph = torch._C.Graph()
        remaining = [
            graph.insertNode(graph.createClone(value.node(), None)).output()
            if value.type().kind() == "FunctionType"
            else graph.addInput().setType(value.type())
            for value in self.raw.inputs()
        ]
        operands = iter(remaining)
        for output in graph.insertNode(graph.createClone(self.raw, lambda _: next(operands))).outputs():
            graph.registerOutput(output)
        torch._C._jit_pass_inline(graph)
        return Block(graph)


@functools.lru_cache(maxsize=2048)
def _parse_schema(text: str) -> tuple[str, tuple[str, ...]]:
    if text == "(no schema)":
        return "", ()
    schema = torch._C.parse_schema(text)
    return schema.overload_name, tuple(argument.name for argument in schema.arguments)


@dataclass(frozen=True)
class Caller:
    """How a method was reached: the modules entered, as a live trace spells them, and the calls on the way."""

    path: str = ""
    scope_name: str = ""
    call: Instruction | None = None
    outer: Caller | None = None

    def calling(self, call: Instruction, path: str | None) -> Caller:
        """Inside the callee, which is a method of the module at `path`, or of none."""
        if not path or path == self.path:
            return Caller(self.path, self.scope_name, call, self)
        return Caller(path, f"{self.scope_name}/__module.{path}".removeprefix("/"), call, self)

    def frames(self, instruction: Instruction) -> tuple[Frame, ...]:
        frames, whole = instruction.source
        return frames if whole or not self.outer or not self.call else (*self.outer.frames(self.call), *frames)


@dataclass(slots=True, eq=False, kw_only=True)
class ScriptNode(TorchNode):
    """`numbers` counts the nodes outside any module, which have no other name."""

    instruction: Instruction
    caller: Caller
    numbers: dict[Instruction, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.scope = self.caller.path
        where = f"jit._trace.TopLevelTracedModule: {self.caller.scope_name}" if self.scope else "warning: no trace info"
        self.name = f"C.graph: {self.op_type}, {where}"

    def settle(self, emitted: bool) -> None:
        if emitted and not self.scope:
            self.name += f" {self.numbers.setdefault(self.instruction, len(self.numbers))}"

    def origins(self, next_id: Callable[[], int]) -> Sequence[Origin | Span]:
        self.frames = self.caller.frames(self.instruction)
        return TorchNode.origins(self, next_id)

    def result_count(self) -> int | None:
        users = [use.user for use in self.instruction.raw.output().uses()]
        return next((user.outputsSize() for user in users if user.kind() == "prim::ListUnpack"), None)

    def max_results(self) -> int | None:
        kinds = [value.type().kind() for value in self.instruction.raw.outputs()]
        return self.result_count() if kinds == ["ListType"] else None if kinds == ["TupleType"] else len(kinds) or None

    def result_is_used(self, index: int) -> bool:
        return bool(self.instruction.raw.outputsAt(index).uses())

    def declared_types(self) -> list[Type] | None:
        """Only a live trace has them."""
        types = [value.type() for value in self.instruction.raw.outputs()]
        if not types or not all(type_.kind() == "TensorType" and type_.sizes() is not None for type_ in types):
            return None
        return [TensorType(type_.sizes(), dtype_named(type_.dtype())) for type_ in types]

    def why_unsupported(self) -> str:
        if "prepack" in self.op_type.partition("::")[0]:
            return f"the model is optimised for PyTorch Mobile. {BEFORE_MOBILE}"
        is_quantised = "quantize" in self.op_type
        return "of quantised modules, only dynamic Linear is supported; import the float model" if is_quantised else ""
