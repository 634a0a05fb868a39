"""Exporting a module, and finding every place at which it stops `torch.export`.

torch can carry real values beside the fake ones that it traces with, and then goes on with those wherever it would
have stopped. The module is exported once more in that way, and each such place is noted.
"""

import contextlib
import io
import logging
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import torch
import torch._dynamo  # It sets up torch's logs, which must not take the standard error that is held back below.
import torch._functorch.config
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from importers.common.stacks import without_forwarders
from importers.pytorch.eager.arguments import Arguments
from importers.pytorch.eager.journal import Journal
from importers.pytorch.eager.nesting import leaves
from importers.pytorch.eager.reads import LENDERS
from importers.pytorch.eager.stacks import CallStack
from importers.pytorch.export.decompositions import TRACING
from span.boundary.live import Blocker, TracingError
from span.ir.spans import Frame, Origin

_DECIDES = "Python needs a value or a size here that depends on the data"
_LENDS = "a tensor's elements leave torch here, as for NumPy"


def export_module(module: Any, arguments: Arguments, dynamic_shapes: Any) -> Any:
    args, kwargs = arguments.args, arguments.kwargs
    if len(set(map(id, arguments.tensors))) < len(arguments.tensors):
        # Export would read one of the two inputs in the place of both.
        args, kwargs = arguments.holding([tensor.detach().clone() for tensor in arguments.tensors])
    try:
        with _tracing(module, logging.NullHandler()) as printed:
            program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
    except Exception as error:  # it runs the model's own code, which may raise anything
        advice = 'To record one real call instead, pass capture="eager" or --capture eager.'
        message = f"torch.export cannot export this module: {error}\n{advice}"
        raise TracingError(message, lambda: _find_blockers(module, arguments)) from error
    print(printed.getvalue(), end="", file=sys.stderr)
    return program


def _find_blockers(module: Any, arguments: Arguments) -> list[Blocker]:
    """In the order of the call, and once for each line."""
    notes = _Notes(module)
    notes.check_containers((arguments.args, arguments.kwargs), "takes")
    tensors = tuple(tensor.detach().clone() for tensor in arguments.tensors)
    with (
        _tracing(module, notes),
        torch._functorch.config.patch(fake_tensor_propagate_real_tensors=True),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            torch.export.export(_OnTensors(module, arguments, notes), tensors, strict=False)
        except Exception as error:  # it runs the model's own code, which may raise anything
            notes.note_end(error)
    return list(notes.found.values())


class _Notes(logging.Handler):
    """torch logs each use of a real value as it happens, so the stack then shows where."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.found: dict[tuple[Frame | None, str], Blocker] = {}
        self.stack = CallStack(module)
        code = getattr(module.forward, "__code__", None)
        self._forward = without_forwarders([Frame(code.co_filename, code.co_firstlineno, code.co_name)] if code else [])

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("propagate_real_tensors"):
            self.note(_DECIDES)

    def note(self, reason: str, place: tuple[str, tuple[Frame, ...]] | None = None) -> None:
        scope, frames = place or self.stack.now()
        origin = Origin("pytorch", "", "", scope, frames)
        self.found.setdefault((origin.location, reason), Blocker(origin, reason))

    def note_end(self, error: Exception) -> None:
        frames, at = [], error.__traceback__
        while at is not None:
            frames.append(Frame(at.tb_frame.f_code.co_filename, at.tb_lineno, at.tb_frame.f_code.co_name))
            at = at.tb_next
        cause = str(error).strip().partition("\n")[0]
        self.note(f"export stops here, and what follows was not tried: {cause}", ("", without_forwarders(frames)))

    def check_containers(self, value: Any, verb: str) -> None:
        for leaf in torch.utils._pytree.tree_leaves(value):
            if not torch.is_tensor(leaf) and not isinstance(leaf, int | float | str | None):
                self.note(f"it {verb} a {type(leaf).__name__}, which is not a registered pytree", ("", self._forward))


class _OnTensors(torch.nn.Module):  # type: ignore[misc]
    """The module with plain tensors going in and coming out, so that no container stops the search."""

    def __init__(self, module: Any, arguments: Arguments, notes: _Notes) -> None:
        super().__init__()
        self.module = module
        self._holding, self._notes = arguments.holding, notes

    def forward(self, *tensors: Any) -> list[Any]:
        notes = self._notes
        args, kwargs = self._holding(tensors)
        notes.stack.start_here()
        with _GoingOn(notes):
            result = self.module(*args, **kwargs)
        notes.check_containers(result, "returns")
        return [tensor for _, tensor in leaves(result)]


class _GoingOn(TorchFunctionMode):  # type: ignore[misc]
    """For what torch would not go on from, or would without saying so."""

    def __init__(self, notes: _Notes) -> None:
        super().__init__()
        self._notes = notes

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in LENDERS and (real := getattr(args[0], "real_tensor", None)) is not None:
            self._notes.note(_LENDS)
            with torch._C.DisableTorchFunction(), _disable_current_modes():
                return function(real.detach().clone(), *args[1:], **kwargs or {})
        operator: Any = (
            getattr(function, "default", None) if isinstance(function, torch._ops.OpOverloadPacket) else function
        )
        if _lacks_fake_kernel(operator):
            self._notes.note(f"the operator {operator.name()} has no fake kernel, which would give its result's shape")
        return function(*args, **kwargs or {})


def _lacks_fake_kernel(operator: Any) -> bool:
    is_foreign = isinstance(operator, torch._ops.OpOverload) and not torch._library.utils.is_builtin(operator)
    return is_foreign and not torch._library.utils.has_fake_kernel(operator)


@contextlib.contextmanager
def _tracing(module: Any, handler: logging.Handler) -> Iterator[io.StringIO]:
    """The module is left as it was. A failing export prints its graph so far, so standard error is held back."""
    log = logging.getLogger("torch.fx.experimental.symbolic_shapes")
    with TRACING, Journal(module).applied(), contextlib.redirect_stderr(io.StringIO()) as printed:
        before = log.handlers, log.propagate, log.level
        log.handlers, log.propagate = [handler], False
        log.setLevel(logging.WARNING)
        try:
            yield printed
        finally:
            log.handlers, log.propagate = before[:2]
            log.setLevel(before[2])
