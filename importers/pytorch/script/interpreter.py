"""Evaluating TorchScript. Calls are followed rather than inlined, so that each node knows its module and callers."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from importers.common.builder import Refusal
from importers.common.nodes import Unsupported
from importers.pytorch.dtypes import to_array
from importers.pytorch.evaluation import control
from importers.pytorch.evaluation.evaluator import Evaluator
from importers.pytorch.evaluation.numbers import calculate
from importers.pytorch.script.code import Block, Caller, Instruction, ScriptNode
from importers.pytorch.script.language import BUILTINS, ON_PLAIN_VALUES, is_hollow, sizes
from importers.pytorch.script.objects import Loader, Object
from importers.pytorch.values import Dict, List, Maybe, Number, Symbolic, Tensor
from span import ops
from span.errors import ConversionError, TypeCheckError
from span.ir.expr import Expr, const

# A loop of known length is unrolled if it is short, or if its body cannot be one function.
_SHORT_LOOP = 16
_LONGEST_UNROLLED = 4096
_KINDS_OF_VALUE: dict[str, Any] = {
    "TensorType": Tensor,
    "ListType": List,
    "TupleType": tuple,
    "DictType": Dict,
    "StringType": str,
    "IntType": int,
    "FloatType": float,
    "BoolType": bool,
    "NoneType": type(None),
    "ClassType": Object,
}


@dataclass
class _Frame:
    values: dict[int, Any]
    caller: Caller


class Methods:
    """The graphs of modules' methods, each read once."""

    def __init__(self) -> None:
        self._blocks: dict[tuple[str, str], Block] = {}

    def callee(self, call: Instruction, owner: Any) -> Block:
        if not isinstance(owner, Object) or not owner.is_module:
            return call.inlined
        key = owner.path, call.raw.s("name")
        if key not in self._blocks:
            self._blocks[key] = Block(owner.source._get_method(key[1]).graph)
        return self._blocks[key]


class Interpreter:
    def __init__(self, evaluator: Evaluator, methods: Methods, *, copy_weights: bool) -> None:
        self._evaluator = evaluator
        self._heap = evaluator.heap
        self._methods = methods
        self.loader = Loader(evaluator.attributes, copy_weights=copy_weights)
        self._numbers: dict[Instruction, int] = {}
        self._constants: dict[tuple[str, Instruction], Any] = {}

    def call(self, block: Block, arguments: Sequence[Any], caller: Caller) -> list[Any]:
        return self._run(block, arguments, _Frame({}, caller))

    def _run(self, block: Block, arguments: Sequence[Any], frame: _Frame) -> list[Any]:
        values = frame.values
        values.update(zip(block.inputs, arguments, strict=True))
        for instruction in block.instructions:
            operands = [values[number] for number in instruction.inputs]
            node = ScriptNode("", instruction.kind, instruction=instruction, caller=frame.caller, numbers=self._numbers)
            special = _SPECIAL_FORMS.get(instruction.kind)
            builtin = None if special else self._builtin(instruction, operands)
            if special:
                evaluate = functools.partial(special, self, instruction, frame, *operands)
            elif builtin:
                evaluate = functools.partial(builtin, self._heap, *operands)
            else:
                evaluate = functools.partial(self._operator, node, operands)
            results = self._evaluator.emit(node, evaluate, computes=not special and not builtin)
            if instruction.outputs:
                values.update(
                    zip(instruction.outputs, results if isinstance(results, list) else [results], strict=True)
                )
        return [values[number] for number in block.outputs]

    def _builtin(self, instruction: Instruction, operands: list[Any]) -> Callable[..., Any] | None:
        kind = instruction.kind
        if kind in self._evaluator.builder.options.custom_convert_map and instruction.gives_tensor:
            return None
        if (
            kind in ON_PLAIN_VALUES
            and not instruction.gives_tensor
            and not any(isinstance(x, Tensor) for x in operands)
        ):
            return ON_PLAIN_VALUES[kind]
        return sizes if kind == "aten::size" and is_hollow(operands[0]) else BUILTINS.get(kind)

    def _operator(self, node: ScriptNode, operands: list[Any]) -> Any:
        node.overload, names = node.instruction.schema
        if any(isinstance(operand, Maybe) for operand in operands):
            raise Unsupported("whether one of its operands is None is only known at run time")
        results = self._evaluator.call(node, dict(zip(names, operands, strict=True)))
        if isinstance(results, Tensor) and not node.instruction.gives_tensor:
            raise Unsupported("it is only supported on tensors")
        if isinstance(results, list) and len(node.instruction.outputs) == 1:
            return results[0] if node.instruction.gives_tensor and len(results) == 1 else List(tuple(results))
        return results

    def _constant(self, instruction: Instruction, frame: _Frame) -> Any:
        output = instruction.raw.output()
        if output.type().kind() == "FunctionType":
            return None
        held = output.toIValue()
        if isinstance(held, torch.Tensor) and held.dim() == 0:
            return Tensor.of(to_array(held, copy=True), True)
        if isinstance(held, Number | str | None):
            return held
        key = frame.caller.path, instruction
        name = self._constants.setdefault(key, f"{frame.caller.path}.constant_{len(self._constants)}".lstrip("."))
        value = self.loader.value(held, name)
        # The program may change what it is given, and the next call must not see that.
        return Tensor.of(self._heap.read(value), value.contiguous) if isinstance(value, Tensor) else value

    def _get_attribute(self, instruction: Instruction, frame: _Frame, owner: Object) -> Any:
        return self.loader.slot(owner, instruction.raw.s("name")).value

    def _set_attribute(self, instruction: Instruction, frame: _Frame, owner: Object, value: Any) -> None:
        self._heap.set(self.loader.slot(owner, instruction.raw.s("name")), value)

    def _call_method(self, instruction: Instruction, frame: _Frame, owner: Any, *arguments: Any) -> list[Any]:
        callee = self._methods.callee(instruction, owner)
        if any(inner.kind == instruction.kind for inner in callee.instructions) and not owner.is_module:
            raise Unsupported("it calls a method that is written in C++")
        return self.call(callee, [owner, *arguments], frame.caller.calling(instruction, owner.is_module and owner.path))

    def _call_function(self, instruction: Instruction, frame: _Frame, function: None, *arguments: Any) -> list[Any]:
        return self.call(instruction.inlined, arguments, frame.caller.calling(instruction, None))

    def _python_function(self, instruction: Instruction, frame: _Frame, *arguments: Any) -> list[Any]:
        """A trace keeps what an autograd.Function's forward did."""
        body = instruction.recorded
        if body is None or (len(body.inputs), len(body.outputs)) != (len(arguments), len(instruction.outputs)):
            raise Unsupported("it calls Python, and torch recorded nothing of the call; use torch.export")
        return self.call(body, arguments, frame.caller)

    def _context(self, instruction: Instruction, frame: _Frame, manager: Object) -> Any:
        if not any(name in str(instruction.raw.input().type()) for name in ("grad_mode", "profiler")):
            raise Unsupported("only no_grad and profiler contexts are supported")

    def _unpack(self, instruction: Instruction, frame: _Frame, items: List) -> list[Any]:
        count = len(instruction.outputs)
        if not isinstance(items.value, Expr):
            return list(items.items)
        fits = ops.equal(ops.sequence_length(items.value), count)
        self._evaluator.builder.require(fits, f"expected a list of {count} tensors")
        return [Tensor.of(ops.sequence_at(items.value, const(index))).pinned() for index in range(count)]

    def _is_instance(self, instruction: Instruction, frame: _Frame, value: Any) -> bool:
        """The value's kind must single out one of the types that its variable may have."""
        declared, wanted = instruction.raw.input().type(), instruction.raw.tys("types")
        possible = declared.containedTypes() if declared.kind() in ("OptionalType", "UnionType") else [declared]
        if declared.kind() == "AnyType" and not isinstance(value, Maybe | Symbolic | Object | List | Dict | tuple):
            return any(type(value) is _KINDS_OF_VALUE.get(option.kind()) for option in wanted)
        if value is None:
            return any(torch._C.NoneType.get().isSubtypeOf(option) for option in wanted)
        fitting = [option for option in possible if type(value) is _KINDS_OF_VALUE.get(option.kind())]
        if len(fitting) != 1:
            raise Unsupported("the type of this value is not known at import")
        return any(fitting[0].isSubtypeOf(option) for option in wanted)

    def _if(self, instruction: Instruction, frame: _Frame, condition: Any) -> list[Any]:
        arms = [lambda block=block: tuple(self._run(block, [], frame)) for block in instruction.blocks]
        return list(control.branch(self._evaluator, condition, *arms))

    def _loop(self, instruction: Instruction, frame: _Frame, limit: Any, *initial: Any) -> list[Any]:
        """The values are the round, whether to go on, and what the program carries."""
        is_while = limit == 2**63 - 1

        def goes_on(index: Any, condition: Any, *_: Any) -> Any:
            if is_while or condition is False:
                return condition
            within = calculate("lt", index, limit)
            return within if condition is True else calculate("and", within, condition)

        def step(index: Any, _: Any, *carried: Any) -> list[Any]:
            results = self._run(instruction.blocks[0], [index, *carried], frame)
            return [calculate("add", index, 1), *results]

        values: Sequence[Any] = [0, *initial]
        is_long = not is_while and isinstance(limit, int) and limit > _SHORT_LOOP
        failure = None
        while again := goes_on(*values):
            if isinstance(again, Symbolic) or (not failure and (is_long or values[0] >= _SHORT_LOOP)):
                try:
                    return list(control.loop(self._evaluator, goes_on, step, values))[2:]
                except (Unsupported, Refusal, TypeCheckError, ConversionError) as error:
                    if isinstance(again, Symbolic):
                        raise
                    failure = error
            if failure and values[0] >= _LONGEST_UNROLLED:
                raise failure
            values = step(*values)
        return list(values[2:])


_SPECIAL_FORMS: dict[str, Callable[..., Any]] = {
    "prim::Constant": Interpreter._constant,
    "prim::GetAttr": Interpreter._get_attribute,
    "prim::SetAttr": Interpreter._set_attribute,
    "prim::CallMethod": Interpreter._call_method,
    "prim::CallFunction": Interpreter._call_function,
    "prim::CreateObject": lambda *_: Object(),
    "prim::PythonOp": Interpreter._python_function,
    "prim::Enter": Interpreter._context,
    "prim::Exit": Interpreter._context,
    "prim::ListUnpack": Interpreter._unpack,
    "prim::isinstance": Interpreter._is_instance,
    "prim::If": Interpreter._if,
    "prim::Loop": Interpreter._loop,
    "prim::EnumValue": lambda _, instruction, frame, member: member.value,
    "prim::EnumName": lambda _, instruction, frame, member: member.name,
    "prim::ModuleContainerIndex": lambda self, instruction, frame, owner, key: self.loader.slot(owner, str(key)).value,
}


def needs_converter(instruction: Instruction) -> bool:
    kind = instruction.kind
    return not (
        kind in _SPECIAL_FORMS or kind in BUILTINS or (kind in ON_PLAIN_VALUES and not instruction.gives_tensor)
    )
