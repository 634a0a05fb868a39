"""One real call of a module as a `Program`. The module and the caller's arguments are left as they were."""

import contextlib
import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from importers.common.nodes import Unsupported
from importers.common.stacks import warn_caller
from importers.pytorch.dtypes import dtype_named
from importers.pytorch.eager.nesting import Path, leaves, rebuilt
from importers.pytorch.eager.recorder import Recorder
from importers.pytorch.eager.tensors import Tensors
from importers.pytorch.export.graph import ExportNode, Graph, Program, UserInput
from span.errors import InvalidModelError
from span.module import unique_names


def record_call(
    module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], stays_opaque: Callable[[ExportNode], bool]
) -> Program:
    before = _attributes(module)
    tensors = Tensors(
        (_dotted(path), tensor) for name, value in before.items() for path, tensor in leaves(value, (name,))
    )
    recorder = Recorder(tensors, {id(inner): path for path, inner in module.named_modules()}, stays_opaque)
    args, kwargs, inputs = _with_own_inputs(module, args, kwargs, tensors)
    try:
        with _restoring(module, tensors):
            returned = list(leaves(_run(recorder, module, args, kwargs), numbers=True))
            outputs = [tensors.argument(x) if isinstance(x, torch.Tensor) else x for _, x in returned]
            updates = _assigned_state(before, _attributes(module), tensors)
    except Unsupported as reason:
        raise InvalidModelError(f"cannot record the call: {reason}") from None
    if not outputs:
        raise InvalidModelError("the call returns no tensor")
    given = {**inputs, **tensors.weights}
    graph = Graph(list(given), recorder.nodes, [*outputs, *updates.values()])
    keys = [_dotted(path) if any(isinstance(key, str) for key in path) else None for path, _ in returned]
    return Program(graph, list(given.values()), dict(enumerate(updates, len(outputs))), keys, {}, ())


def _run(recorder: Recorder, module: Any, args: Any, kwargs: Any) -> Any:
    try:
        result = recorder.run(module, args, kwargs)
    except Exception as error:  # the model's own code may raise anything
        if recorder.refusal is None and not isinstance(error, Unsupported):
            raise InvalidModelError(f"the module fails on these inputs: {type(error).__name__}: {error}") from error
        raise recorder.refusal or error from None
    if recorder.refusal:
        raise recorder.refusal
    return result


def _with_own_inputs(
    module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], tensors: Tensors
) -> tuple[tuple[Any, ...], dict[str, Any], dict[str, UserInput]]:
    """The arguments with a copy for each tensor, so that two which were one tensor are still two inputs."""
    found: list[tuple[str, Any]] = []

    def own(path: Path, tensor: Any) -> Any:
        found.append(("_".join(map(str, path)), tensor.detach().clone(memory_format=torch.contiguous_format)))
        return found[-1][1]

    copies: dict[int, Any] = {}
    new_args = [
        rebuilt(value, own, (name,), copies) for name, value in zip(_positional_names(module), args, strict=False)
    ]
    new_kwargs = {name: rebuilt(value, own, (name,), copies) for name, value in kwargs.items()}
    inputs = {}
    for name, (_, tensor) in zip(unique_names(name for name, _ in found), found, strict=True):
        tensors.define(tensor, f"input {name}")
        inputs[f"input {name}"] = UserInput(name, tuple(tensor.shape), dtype_named(tensor.dtype))
    return tuple(new_args), new_kwargs, inputs


def _positional_names(module: Any) -> Iterator[str]:
    parameters = inspect.signature(module.forward).parameters.values()
    yield from (item.name for item in parameters if item.kind in (item.POSITIONAL_ONLY, item.POSITIONAL_OR_KEYWORD))
    rest = next((item.name for item in parameters if item.kind is item.VAR_POSITIONAL), "args")
    yield from (f"{rest}_{index}" for index in itertools.count())


def _dotted(path: Path) -> str:
    return ".".join(map(str, path))


def _attributes(module: Any) -> dict[str, Any]:
    """By path, what each module holds besides other modules and torch's own bookkeeping."""
    bookkeeping = vars(torch.nn.Module()).keys()
    return {
        f"{path}.{name}".lstrip("."): value
        for path, inner in module.named_modules()
        for name, value in (inner._parameters | inner._buffers | vars(inner)).items()
        if name not in bookkeeping
    }


@contextlib.contextmanager
def _restoring(module: Any, tensors: Tensors) -> Iterator[None]:
    tables = [table for inner in module.modules() for table in (vars(inner), inner._parameters, inner._buffers)]
    saved = [dict(table) for table in tables]
    try:
        yield
    finally:
        tensors.restore()
        for table, contents in zip(tables, saved, strict=True):
            table.clear()
            table.update(contents)


def _assigned_state(before: dict[str, Any], after: dict[str, Any], tensors: Tensors) -> dict[str, Any]:
    """By weight, the new value of each tensor that the call read and replaced with one of the same type."""
    updates, lost = {}, []
    for name, new in after.items():
        old: Any = before.get(name)
        if new is old or (isinstance(new, int | float | str) and type(new) is type(old) and new == old):
            continue
        is_alike = torch.is_tensor(old) and torch.is_tensor(new) and (old.shape, old.dtype) == (new.shape, new.dtype)
        weight = tensors.weight_of(old) if is_alike else None
        if weight is not None and sum(value is old for value in before.values()) == 1:
            updates[weight.name] = tensors.argument(new)
        elif weight is not None or not is_alike:
            lost.append(name)
    if lost:
        warn_caller(f"the call assigns {', '.join(lost[:3])}, which cannot be state; every run starts as this call did")
    return updates
