"""One real call of a module as a `Program`. The module and the caller's arguments are left as they were."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch

from importers.common.nodes import Unsupported
from importers.pytorch.dtypes import dtype_named
from importers.pytorch.eager.arguments import Arguments
from importers.pytorch.eager.journal import Holdings, Journal, identity
from importers.pytorch.eager.nesting import dotted, leaves
from importers.pytorch.eager.recorder import Recorder, copied
from importers.pytorch.eager.stacks import CallStack
from importers.pytorch.eager.tensors import Tensors
from importers.pytorch.export.graph import ExportNode, Graph, Program, UserInput
from span.errors import InvalidModelError


def record_call(
    module: Any, arguments: Arguments, stays_opaque: Callable[[ExportNode], bool], *, copies: bool
) -> tuple[Program, list[str]]:
    """With the attributes that the call assigned, but that cannot be state. With `copies`, no weight is a view."""
    journal = Journal(module)
    tensors = Tensors(journal, copies=copies)
    recorder = Recorder(journal, tensors, CallStack(module), stays_opaque)
    try:
        # Each input is a copy, so that two which were one tensor are still two inputs.
        own = [tensor.detach().clone(memory_format=torch.contiguous_format) for tensor in arguments.tensors]
        inputs = {}
        for name, tensor, example in zip(arguments.names(module), own, arguments.tensors, strict=True):
            tensors.define(tensor, f"input {name}")
            read = functools.partial(copied, example)
            inputs[f"input {name}"] = UserInput(name, tuple(tensor.shape), dtype_named(tensor.dtype), recorded=read)
        with journal.applied():
            returned = list(leaves(_run(recorder, module, *arguments.holding(own)), numbers=True))
            outputs = [tensors.argument(x) if isinstance(x, torch.Tensor) else x for _, x in returned]
            updates, lost = _assigned_state(journal.before.values, Holdings(module).values, tensors)
    except Unsupported as reason:
        raise InvalidModelError(f"cannot record the call: {reason}") from None
    if not outputs:
        raise InvalidModelError("the call returns no tensor")
    if recorder.has_drawn:
        inputs = {key: dataclasses.replace(item, recorded=None) for key, item in inputs.items()}
    given = {**inputs, **tensors.weights}
    graph = Graph(list(given), recorder.nodes, [*outputs, *updates.values()])
    keys = [dotted(path) if any(isinstance(key, str) for key in path) else None for path, _ in returned]
    return Program(graph, list(given.values()), dict(enumerate(updates, len(outputs))), keys, {}, ()), lost


def _run(recorder: Recorder, module: Any, args: Sequence[Any], kwargs: Any) -> Any:
    try:
        result = recorder.run(module, args, kwargs)
    except Exception as error:  # the model's own code may raise anything
        if recorder.refusal is None:
            raise InvalidModelError(f"the module fails on these inputs: {type(error).__name__}: {error}") from error
        raise recorder.refusal from None
    if recorder.refusal:
        raise recorder.refusal
    return result


def _assigned_state(
    before: dict[str, Any], after: dict[str, Any], tensors: Tensors
) -> tuple[dict[str, Any], list[str]]:
    """By weight, the new value of each tensor that the call read and replaced with one of the same type.

    A tensor that it replaced without reading is no loss, since no call depends on it.
    """
    updates, lost = {}, []
    holders = Counter(map(_comparable, before.values()))
    for name, new in after.items():
        if name in before and _comparable(before[name]) == _comparable(new):
            continue
        old: Any = before.get(name)
        are_tensors = torch.is_tensor(old) and torch.is_tensor(new)
        is_alike = are_tensors and (old.shape, old.dtype) == (new.shape, new.dtype)
        weight = tensors.weight_of(old) if is_alike else None
        if weight is not None and holders[identity(old)] == 1:
            updates[weight.name] = tensors.argument(new)
        elif weight is not None or not is_alike:
            lost.append(name)
    return updates, lost


def _comparable(value: Any) -> Any:
    return identity(value) if isinstance(value, torch.Tensor) else repr(value)
