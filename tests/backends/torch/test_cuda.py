"""The logic of the CUDA paths, without a GPU: torch's CUDA objects are stand-ins here."""

import contextlib
import itertools
from unittest import mock

import numpy as np
import pytest

import span
from span import ops
from span.backends.interpreter import Interpreter
from tests.support.matching import assert_matches, sample

torch = pytest.importorskip("torch")

from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

from span.backends.torch import cuda  # noqa: E402
from span.backends.torch.dispatch import TorchKernels, lower  # noqa: E402
from span.backends.torch.precision import full_precision  # noqa: E402


def compiled(body, device):
    kernels = TorchKernels(torch.device(device))
    return Interpreter(lower(span.Module.from_expr(body).main), kernels), kernels


class NoReads(TorchDispatchMode):
    """Fails whatever would have to wait for a device."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert function.overloadpacket.__name__ not in ("_local_scalar_dense", "item", "is_nonzero", "nonzero")
        return function(*args, **(kwargs or {}))


def test_dynamic_shapes_and_counted_loops_read_nothing_back(monkeypatch):
    x, ids = span.var("x", ("batch", "length", 6)), span.var("ids", (), "int64")
    batch, length = ops.size(x, 0), ops.size(x, 1)
    heads = ops.transpose(ops.reshape(x, [batch, length, 2, 3]), perm=[0, 2, 1, 3])
    mixed = ops.attention(heads, heads, heads, ops.less(ops.iota(length), length - 1), causal=True)
    half = ops.cast(ops.floor(ops.cast(length, "float32") * 0.5), "int64")
    cut = ops.pad(ops.slice_axis(mixed, 2, 1, half), [0, 0, length, 0], [0] * 4, mode="wrap")
    _, total = ops.while_loop(
        lambda i, _: ops.less(i, length),
        lambda i, t: [i + 1, t + ops.select(x, 1, i)],
        [span.const(0), ops.select(x, 1, ids)],
    )
    body = span.Tuple([cut, total, ops.scatter_nd(x, ops.reshape(ids % 2, [1]), ops.select(x, 0, 0))])
    inputs = {"x": sample(3, 9, 6), "ids": np.array(4)}
    program, _ = compiled(body, "cpu")
    monkeypatch.setattr(torch.Tensor, "tolist", None)
    with NoReads():
        results = program([torch.from_numpy(value) for value in inputs.values()])
    assert_matches([result.numpy() for result in results], span.run(span.Module.from_expr(body), inputs))


def test_an_input_that_gives_a_size_stays_on_the_host(monkeypatch):
    x, widths = span.var("x", (3, 5)), span.var("widths", (2,), "int64")
    function = span.create_executor(
        "vm", span.Module.from_expr(ops.pad(x, widths, widths * 2)), target="torch"
    ).evaluate()
    monkeypatch.setattr(torch.Tensor, "tolist", None)
    assert function(sample(3, 5), [1, 2]).shape == (6, 11)


class RecordedGraph(TorchDispatchMode):
    """As a CUDA graph does, it runs the same kernels again on the same memory."""

    def __init__(self):
        super().__init__()
        self.launches = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if not function.is_view:
            self.launches.append((function, args, kwargs or {}, result))
        return result

    def replay(self):
        for function, args, kwargs, result in self.launches:
            result.copy_(function(*args, **kwargs))


@pytest.fixture
def graphs(monkeypatch):
    made = []
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: made.append(RecordedGraph()) or made[-1])
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, **options: graph)
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    for name in ("Stream", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, mock.Mock)
    return made


def test_a_graph_is_recorded_once_and_replayed_on_new_arguments(graphs):
    weight = sample(5, 70)
    program, kernels = compiled(ops.relu(span.var("x", (3, 5)) @ span.const(weight) + 0.5), "cpu")
    program = mock.Mock(wraps=program)
    replay = cuda.Replay(program, lambda: kernels.crossings)
    inputs = [torch.from_numpy(sample(3, 5, seed=seed)) for seed in range(3)]
    for seed, x in enumerate(inputs):
        assert_matches(replay([x]).numpy(), np.maximum(sample(3, 5, seed=seed) @ weight + 0.5, 0))
    assert len(graphs) == 1 and program.call_count == 2
    assert_matches(inputs[0].numpy(), sample(3, 5), tolerance=0)


def test_a_program_that_reads_from_the_device_is_not_recorded(graphs):
    program, kernels = compiled(ops.reshape(span.var("x", (3, 5)), span.var("shape", (1,), "int64")), "cpu")
    replay = cuda.Replay(program, lambda: kernels.crossings)
    assert replay([torch.ones(3, 5), torch.tensor([15])]).shape == (15,)
    assert graphs == []


def test_events_surround_each_call(monkeypatch):
    log = mock.Mock()
    log.start.elapsed_time.return_value = 2.5
    monkeypatch.setattr(torch.cuda, "Event", mock.Mock(side_effect=[log.start, log.end]))
    timed = cuda.TimedKernels(mock.Mock(kernel=lambda call: log.launch))
    timed.kernel(None)()
    assert timed.last_seconds() == 0.0025
    steps = ["start.record", "launch", "end.record", "end.synchronize", "start.elapsed_time"]
    assert [name for name, *_ in log.mock_calls] == steps


@pytest.mark.parametrize("tf32", [False, True])
def test_tf32_is_on_only_if_asked_for_and_then_restored(tf32):
    settings = [torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn]
    before = [setting.fp32_precision for setting in settings]
    with pytest.raises(KeyError), full_precision(torch.device("cuda"), tf32=tf32):
        assert [setting.fp32_precision == "tf32" for setting in settings] == [tf32] * 3
        raise KeyError
    assert [setting.fp32_precision for setting in settings] == before
    assert torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32


@pytest.mark.parametrize(("device", "library"), [("cpu", "mkldnn"), ("cuda", "cuda")])
@pytest.mark.parametrize("tf32", [False, True])
def test_settings_keep_what_they_inherit_and_what_is_their_own(device, library, tf32):
    read, write = torch._C._get_fp32_precision_getter, torch._C._set_fp32_precision_setter
    levels = [("generic", "all"), (library, "all"), (library, "matmul")]

    def behaviour():
        """What each operator does now, and after each change above it. This leaves those levels unset."""
        seen = [read(library, operator) for operator in ("matmul", "conv", "rnn")]
        for level, value in itertools.product(levels[:2], ["ieee", "tf32", "none"]):
            write(*level, value)
            seen += [read(library, operator) for operator in ("matmul", "conv", "rnn")]
        write(*levels[2], "none")
        return seen

    for values in itertools.product(["none", "ieee", "tf32"], repeat=3):
        found = []
        for run in (False, True):
            for level, value in zip(levels, values, strict=True):
                write(*level, value)
            if run:
                with full_precision(torch.device(device), tf32=tf32):
                    assert (read(library, "matmul") == "tf32") == (tf32 and device == "cuda")
            found.append(behaviour())
        assert found[0] == found[1], values


def test_no_gpu_is_a_clear_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    executor = span.create_executor("vm", span.Module.from_expr(-span.var("x")), "cuda", "torch")
    with pytest.raises(span.TargetError, match=r'cannot run on cuda: .*CUDA.*; use the device "cpu"'):
        executor.evaluate()
