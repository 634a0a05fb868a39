"""A function compiled for torch: its arguments go to the device, and its results come back."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from span.backends.interpreter import Interpreter, Observer
from span.backends.targets import ExecutorKind, Program
from span.backends.torch import cuda
from span.backends.torch.dispatch import TorchKernels, lower, wanted_on_host
from span.backends.torch.precision import full_precision
from span.backends.torch.tensors import carrier, from_array, from_tensor, to_array
from span.errors import ExecutionError, UsageError
from span.ir.dtypes import DType
from span.ir.expr import Call, Control, Expr, Function, Var
from span.ir.types import OptionalType, SequenceType, TensorType, TupleType, Type, is_static
from span.ir.values import Value
from span.ir.visit import local_exprs
from span.support.collector import collector_paused


class TorchProgram:
    """`tf32` lets CUDA multiply float32 at reduced precision. `return_tensors` leaves results on the device.

    `observer` is told of NumPy arrays, as on the numpy target.
    """

    @collector_paused()
    def __init__(
        self,
        function: Function,
        *,
        kind: ExecutorKind = "vm",
        device: str | torch.device = "cpu",
        observer: Observer | None = None,
        tf32: bool = False,
        return_tensors: bool = False,
    ) -> None:
        self._device = _device(device)
        self._tf32 = tf32
        self._export = self._as_tensor if return_tensors else _as_new_array
        self._function = function = lower(function)
        on_cuda = self._device.type == "cuda"
        self._on_host = wanted_on_host(function).intersection(function.params)
        replays = on_cuda and kind == "graph" and not observer and not self._on_host and _is_straight_line(function)
        kernels = TorchKernels(self._device)
        with self._on_device(), _computing():
            timed = cuda.TimedKernels(kernels) if on_cuda and observer else None
            interpreter = Interpreter(function, timed or kernels, observer and _told_of_arrays(observer, timed))
        self._run: Program = cuda.Replay(interpreter, lambda: kernels.crossings) if replays else interpreter

    def __call__(self, arguments: Sequence[Value]) -> Value:
        with self._on_device():
            with _computing():
                result = self._run(list(map(self._argument, arguments, self._function.params)))
            return _map_tensors(self._export, result, self._function.body.type)

    @contextlib.contextmanager
    def _on_device(self) -> Iterator[None]:
        current = torch.cuda.device(self._device) if self._device.type == "cuda" else contextlib.nullcontext()
        try:
            with full_precision(self._device, tf32=self._tf32), current:
                yield
        except torch.OutOfMemoryError as error:
            raise ExecutionError(f"the model does not fit on {self._device}: {error}") from error
        except torch.AcceleratorError as error:
            # Kernels run behind the host, so a fault shows only when something waits for them.
            raise ExecutionError(f'a kernel failed; run on the device "cpu" to see which. {error}') from error

    def _argument(self, value: Value, param: Var) -> Value:
        if param in self._on_host and isinstance(value, np.ndarray):
            return value
        return _map_tensors(self._upload, value, param.type)

    def _upload(self, value: Value, dtype: DType) -> Value:
        if isinstance(value, Tensor):
            return from_tensor(value, dtype, self._device)
        return value if carrier(dtype) is None else from_array(value, self._device)

    def _as_tensor(self, value: Value, dtype: DType) -> Value:
        if carrier(dtype) != dtype:
            return _as_new_array(value, dtype)
        return self._upload(value, dtype).clone(memory_format=torch.contiguous_format)


def _device(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise UsageError(f'{name!r} is not a device; use "cpu", "cuda" or one such as "cuda:1"') from error
    return cuda.available_device(device) if device.type == "cuda" else device


@contextlib.contextmanager
def _computing() -> Iterator[None]:
    with torch.inference_mode(), np.errstate(all="ignore"):
        yield


def _is_straight_line(function: Function) -> bool:
    """Lowering may bring in a loop, which the executor's own check did not see."""
    exprs = local_exprs(function)
    strings = any(isinstance(p.type, TensorType) and carrier(p.dtype) is None for p in function.params)
    return not strings and all(is_static(expr.type) and not isinstance(expr, Control) for expr in exprs)


def _told_of_arrays(observer: Observer, timed: cuda.TimedKernels | None) -> Observer:
    def observe(expr: Expr, operands: Sequence[Value], value: Value, seconds: float) -> None:
        if timed and isinstance(expr, Call):
            seconds = timed.last_seconds()
        arrays = [_map_tensors(_as_array, x, source.type) for x, source in zip(operands, expr.operands, strict=False)]
        observer(expr, arrays, _map_tensors(_as_array, value, expr.type), seconds)

    return observe


def _as_array(value: Value, dtype: DType) -> Value:
    return to_array(value, dtype) if isinstance(value, Tensor) else value


def _as_new_array(value: Value, dtype: DType) -> Value:
    """Kernels return views freely, so a result on the CPU may be part of an input or of a weight."""
    downloaded = isinstance(value, Tensor) and not value.is_cpu
    return np.array(_as_array(value, dtype), order="C", copy=None if downloaded else True)


def _map_tensors(convert: Callable[[Value, DType], Value], value: Value, type_: Type) -> Value:
    if value is None:
        return None
    match type_:
        case OptionalType():
            return _map_tensors(convert, value, type_.element)
        case TupleType():
            return tuple([_map_tensors(convert, *field) for field in zip(value, type_.fields, strict=True)])
        case SequenceType():
            return [None if item is None else convert(item, type_.dtype) for item in value]
    assert isinstance(type_, TensorType)
    return convert(value, type_.dtype)
