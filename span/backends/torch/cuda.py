"""What only a CUDA device needs: finding it, replaying a graph of kernels, and timing with events."""

from collections.abc import Callable, Sequence

import torch
from torch.utils._pytree import tree_leaves, tree_map

from span.backends.interpreter import Kernels
from span.backends.targets import Program
from span.errors import SpanError, TargetError
from span.ir.expr import Call, Constant
from span.ir.op import Kernel
from span.ir.values import Value


def available_device(device: torch.device) -> torch.device:
    """`device` with its index, or a `TargetError` that says why it cannot be used."""
    if not torch.cuda.is_available():
        built = torch.backends.cuda.is_built()
        cause = "torch finds no CUDA device" if built else f"torch {torch.__version__} was built without CUDA"
        raise TargetError(f'cannot run on {device}: {cause}; use the device "cpu"')
    if device.index is not None and device.index >= torch.cuda.device_count():
        raise TargetError(f"cannot run on {device}: the last CUDA device is cuda:{torch.cuda.device_count() - 1}")
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)


class Replay:
    """Records a program's kernels as a CUDA graph on its first call, and from then on launches them as one.

    A graph works on fixed addresses: arguments are copied into its buffers, and each call overwrites its
    results. A program that goes between host and device, as a run-time check does, is run step by step.
    """

    def __init__(self, program: Program, crossings: Callable[[], int]) -> None:
        self._program = program
        self._crossings = crossings
        self._run: Program = self._record

    def __call__(self, arguments: Sequence[Value]) -> Value:
        return self._run(arguments)

    def _record(self, arguments: Sequence[Value]) -> Value:
        buffers = tree_map(lambda tensor: tensor.clone(memory_format=torch.contiguous_format), list(arguments))
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        before = self._crossings()
        # Libraries choose algorithms and allocate on a first run, which they may not do during a capture.
        with torch.cuda.stream(stream):
            self._program(buffers)
        torch.cuda.current_stream().wait_stream(stream)
        self._run = self._program if self._crossings() > before else self._captured(buffers, stream)
        return self._run(arguments)

    def _captured(self, buffers: list[Value], stream: torch.cuda.Stream) -> Program:
        graph = torch.cuda.CUDAGraph()
        try:
            # The outer context puts the stream back even if ending a spoilt capture raises.
            with torch.cuda.stream(stream), torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                result = self._program(buffers)
        except (RuntimeError, SpanError) as error:
            raise TargetError(f'cannot record a CUDA graph; use the "vm" executor. {error}') from error
        destinations = tree_leaves(buffers)

        def replay(arguments: Sequence[Value]) -> Value:
            for buffer, tensor in zip(destinations, tree_leaves(list(arguments)), strict=True):
                buffer.copy_(tensor)
            graph.replay()
            return result

        return replay


class TimedKernels:
    """Puts an event before and after each call. The host's clock would see only the launch."""

    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels
        self._start, self._end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def constant(self, constant: Constant) -> Value:
        return self._kernels.constant(constant)

    def kernel(self, call: Call) -> Kernel:
        compute = self._kernels.kernel(call)

        def timed(*operands: Value) -> Value:
            self._start.record()
            result = compute(*operands)
            self._end.record()
            return result

        return timed

    def last_seconds(self) -> float:
        self._end.synchronize()
        return float(self._start.elapsed_time(self._end)) / 1000
