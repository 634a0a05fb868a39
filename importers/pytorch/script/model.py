"""A TorchScript module or function as a whole: its inputs, its outputs and the operators in it."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from importers.common.builder import Builder
from importers.common.driver import Outputs
from importers.common.nodes import Unsupported
from importers.pytorch.dtypes import dtype_named
from importers.pytorch.evaluation.evaluator import Evaluator
from importers.pytorch.script.code import Block, Caller, ScriptNode
from importers.pytorch.script.interpreter import Interpreter, Methods, needs_converter
from importers.pytorch.script.objects import Object
from importers.pytorch.values import Dict, List, Tensor, as_number
from span.errors import InputError, InvalidModelError
from span.ir.expr import Expr
from span.module import unique_names

_NUMBER_DTYPES = {"IntType": "int64", "FloatType": "float64", "BoolType": "bool", "NumberType": "float64"}


class ScriptModel:
    """`names` rename `forward`'s leading arguments, and `examples` are values whose types they have."""

    def __init__(self, model: Any, names: Sequence[str], examples: Any, *, copy_weights: bool) -> None:
        self._module = model._c if isinstance(model, torch.jit.ScriptModule) else None
        if self._module is not None:
            if not self._module._has_method("forward"):
                raise InvalidModelError(f"the module has no forward, only {', '.join(self._module._method_names())}")
            if self._module._get_forward_hooks() or self._module._get_forward_pre_hooks():
                raise InvalidModelError("the module has hooks around its forward; script a module that calls it")
        forward = model if self._module is None else self._module._get_method("forward")
        self._body = Block(forward.graph)
        skipped = int(self._module is not None)
        types = [value.type() for value in forward.graph.inputs()]
        self._parameters = list(zip(forward.schema.arguments, types, strict=True))[skipped:]
        if len(names) > len(self._parameters):
            takes = ", ".join(argument.name for argument, _ in self._parameters)
            raise InputError(f"input_infos has {len(names)} entries, but forward takes ({takes})")
        self._names = names
        # A trace takes its arguments' names from whichever variables held them, and may repeat one.
        own_names = self._own_names = unique_names(argument.name for argument, _ in self._parameters)
        listed = examples if isinstance(examples, list | tuple) else [] if examples is None else [examples]
        self._examples = examples if isinstance(examples, dict) else dict(zip(own_names, listed, strict=False))
        self._methods = Methods()
        self._copy_weights = copy_weights

    def convert(self, evaluator: Evaluator) -> Outputs:
        interpreter = Interpreter(evaluator, self._methods, copy_weights=self._copy_weights)
        arguments: list[Any] = [] if self._module is None else [Object(self._module)]
        for (parameter, type_), own, name in itertools.zip_longest(self._parameters, self._own_names, self._names):
            described = name or own in self._examples or _keys_under(evaluator.builder, own, itself=True)
            if parameter.has_default_value() and not described:
                arguments.append(interpreter.loader.value(parameter.default_value, own))
            else:
                arguments.append(_argument(evaluator.builder, name or own, type_, self._examples.get(own)))
        (result,) = interpreter.call(self._body, arguments, Caller())

        def outputs() -> list[tuple[str, Expr]]:
            found = list(evaluator.flat_outputs(result))
            unnamed = "output" if len(found) == 1 else "output_{}"
            return [(path if path.strip("0123456789.") else unnamed.format(i), x) for i, (path, x) in enumerate(found)]

        return Outputs(evaluator.finish(outputs))

    def operator_nodes(self) -> Iterator[ScriptNode]:
        """Every node that would need a converter, whichever way the branches go."""
        root = {} if self._module is None else {self._body.inputs[0]: Object(self._module)}
        pending: list[tuple[Block, dict[int, Object], Caller]] = [(self._body, root, Caller())]
        while pending:
            block, modules, caller = pending.pop(0)
            for instruction in block.instructions:
                pending += [(inner, modules, caller) for inner in instruction.blocks]
                owner = modules.get(instruction.inputs[0]) if instruction.inputs else None
                if instruction.kind == "prim::GetAttr" and owner:
                    name = instruction.raw.s("name")
                    if (child := Object(owner.read_source(name), owner.child_path(name))).is_module:
                        modules[instruction.outputs[0]] = child
                elif instruction.kind == "prim::CallMethod" and owner:
                    callee = self._methods.callee(instruction, owner)
                    pending.append((callee, {callee.inputs[0]: owner}, caller.calling(instruction, owner.path)))
                elif instruction.kind == "prim::CallFunction":
                    pending.append((instruction.inlined, {}, caller.calling(instruction, None)))
                elif needs_converter(instruction):
                    overload = instruction.schema[0]
                    yield ScriptNode("", instruction.kind, overload=overload, instruction=instruction, caller=caller)


def _keys_under(builder: Builder, name: str, *, itself: bool = False) -> list[str]:
    """What follows `name_` among the inputs that the caller described."""
    options = builder.options
    keys = dict.fromkeys([*options.shape, *options.dtype, *options.constants])
    return [key[len(name) + 1 :] for key in keys if key.startswith(f"{name}_") or (itself and key == name)]


def _argument(builder: Builder, name: str, type_: Any, example: Any) -> Any:
    """An argument of `forward`, made of inputs. Those inside a container are `name_0` or `name_key`."""
    kind = type_.kind()
    if kind == "OptionalType":
        described = example is not None or _keys_under(builder, name, itself=True)
        return _argument(builder, name, type_.getElementType(), example) if described else None
    if kind in _NUMBER_DTYPES:
        return as_number(builder.input(name, (), _NUMBER_DTYPES[kind]))
    if kind == "TensorType":
        return Tensor.of(_tensor_input(builder, name, type_, example), True)
    if kind == "StringType" and isinstance(example, str):
        return example
    if kind not in ("TupleType", "ListType", "DictType"):
        raise Unsupported(f"its argument {name!r} is a {type_}, and inputs must be tensors or numbers")
    return _container(builder, name, type_, example)


def _tensor_input(builder: Builder, name: str, type_: Any, example: Any) -> Expr:
    if isinstance(example, torch.Tensor | np.ndarray):
        return builder.input(name, tuple(example.shape), dtype_named(example.dtype))
    # Only a trace records these.
    dtype = None if type_.scalarType() is None else dtype_named(type_.dtype())
    return builder.input(name, None if name in builder.options.shape else type_.sizes(), dtype)


def _container(builder: Builder, name: str, type_: Any, example: Any) -> Any:
    kind = type_.kind()
    examples = example if isinstance(example, dict) else {str(index): x for index, x in enumerate(example or ())}
    if kind == "TupleType":
        fields = enumerate(type_.elements())
        return tuple(_argument(builder, f"{name}_{index}", field, examples.get(str(index))) for index, field in fields)
    keys = list(examples) or _keys_under(builder, name)
    if not keys:
        raise InputError(f"the argument {name!r} is a {type_}; give the shape of each item, as {name}_0 or {name}_key")
    if kind == "ListType":
        keys = sorted({key.partition("_")[0] for key in keys if key.partition("_")[0].isdigit()}, key=int)
    items = {key: _argument(builder, f"{name}_{key}", type_.containedTypes()[-1], examples.get(key)) for key in keys}
    return Dict(items) if kind == "DictType" else List(tuple(items.values()))
