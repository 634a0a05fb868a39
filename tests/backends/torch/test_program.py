"""What crosses into and out of the target, its options, and its errors."""

import numpy as np
import pytest

import span
from span import ops
from span.data.generation import complete_inputs
from span.ir.dtypes import as_dtype
from span.ops.control import after, check
from tests.support.like_numpy import module_of
from tests.support.matching import assert_matches, sample
from tests.support.odd_modules import ODD_MODULES
from tests.support.random_graphs import random_inputs, random_module

torch = pytest.importorskip("torch")


def negation(*shape, dtype="float32"):
    return span.Module.from_expr(span.set_span(-span.var("x", shape, dtype), "negate"))


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs(on_torch, seed):
    static = seed % 2
    mod = random_module(seed, control_flow=not static, dynamic=not static, state=seed % 3 == 0)
    ours, reference = on_torch.evaluate(mod, "graph" if static else "vm"), span.create_executor("vm", mod).evaluate()
    for call in range(3):
        inputs = random_inputs(mod, call, batch=2 + call)
        assert_matches(ours.outputs_for((), inputs), reference.outputs_for((), inputs))


@pytest.mark.parametrize("build", ODD_MODULES)
def test_odd_modules(on_torch, build):
    mod = build()
    inputs = complete_inputs(mod)
    assert_matches(on_torch.run(mod, inputs), span.run(mod, inputs))


@pytest.mark.parametrize("kind", ["graph", "vm"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "uint16", "float8_e5m2"])
def test_tensors_go_in_and_arrays_come_out(on_torch, dtype, kind):
    mod = span.Module.from_expr(span.var("x", (5, 3), dtype) * 2)
    values = np.arange(15).reshape(3, 5) % 4
    tensor = torch.tensor(values).to(on_torch.device, getattr(torch, dtype)).T.requires_grad_(dtype == "float32")
    result = on_torch.evaluate(mod, kind)(tensor)
    assert type(result) is np.ndarray and result.flags.c_contiguous
    assert_matches(result, (2 * values.T).astype(np.float32).astype(as_dtype(dtype)), tolerance=0)


def test_a_tensor_on_the_device_is_not_copied(on_torch):
    from span.backends.torch.tensors import from_tensor

    tensor = torch.ones(3, 5, device=on_torch.device).T
    assert from_tensor(tensor, np.dtype("float32"), tensor.device).data_ptr() == tensor.data_ptr()


def test_awkward_arrays(on_torch):
    function, x = on_torch.evaluate(negation(3, 1)), sample(3, 1)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(3, 1)
    for given in (x[::-1], x[:, ::-1], np.broadcast_to(x[0], (3, 1)), unaligned, x.astype(">f4")):
        assert_matches(function(given), -given.astype(np.float32), tolerance=0)


@pytest.mark.parametrize("kind", ["graph", "vm"])
@pytest.mark.parametrize("return_tensors", [False, True])
def test_results_share_no_memory(on_torch, kind, return_tensors):
    weight, x = sample(9, 9), sample(3, 5)
    mod = module_of(lambda x: [x, x.mT, -x, span.const(weight), span.const([1, 2])], [x])
    function = on_torch.evaluate(mod, kind, return_tensors=return_tensors)
    first, second = function(x), function(x)
    for result in first:
        assert isinstance(result, torch.Tensor) == return_tensors
        result[...] = 7
    function(-x)
    arrays = [result.cpu().numpy() if return_tensors else result for result in second]
    assert_matches([x, *arrays], [sample(3, 5), x, x.T, -x, weight, np.array([1, 2])], tolerance=0)


def test_weights_move_at_evaluate(on_torch, monkeypatch):
    from span.backends.torch import dispatch

    weight = span.const(sample(9, 9))
    function = on_torch.evaluate(module_of(lambda x: x @ weight.mT * 2 + span.const(sample(9)), [sample(9)]))
    monkeypatch.delattr(dispatch, "from_array")
    assert_matches(function(sample(9)), sample(9) @ sample(9, 9).T * 2 + sample(9))


def test_float32_stays_float32_whatever_torch_is_set_to(on_torch):
    x = sample(65, 129)
    function = on_torch.evaluate(module_of(lambda x: x @ x.mT, [x]))
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(on_torch.device):
            result = function(x)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_matches(result, x @ x.T, tolerance=1e-6)


def test_the_observer_is_told_what_the_numpy_target_tells_it(on_torch):
    mod = module_of(lambda x: ops.split(ops.relu(x @ span.const(sample(5, 4))), 2, 1), [sample(3, 5)])
    told = {}
    for target, device in (on_torch, ("numpy", "cpu")):
        log = told[target] = []
        executor = span.create_executor(
            "graph", mod, device, target, observer=lambda *entry, log=log: log.append(entry)
        )
        executor.evaluate()(sample(3, 5))
    for ours, theirs in zip(told["torch"], told["numpy"], strict=True):
        assert ours[0] is theirs[0] and ours[3] >= 0
        assert_matches(ours[1:3], theirs[1:3])
    assert type(told["torch"][0][2]) is np.ndarray and told["torch"][0][3] > 0


def test_what_torch_cannot_do_is_refused_at_evaluate(on_torch):
    words = span.var("words", (3,), "string")
    mod = span.Module.from_expr(span.set_span(ops.equal(words, span.const("a")), "lookup"))
    with pytest.raises(span.TargetError, match=r"torch target cannot handle equal\(.*string.*\n  in lookup"):
        on_torch.evaluate(mod)


@pytest.mark.parametrize("kind", ["graph", "vm"])
def test_a_failed_check_names_its_span(on_torch, kind):
    x = span.var("x", (3,))
    guard = span.set_span(check(ops.greater(ops.reduce_min(x), 0), message="x must be positive"), "guard")
    function = on_torch.evaluate(span.Module.from_expr(after(guard, ops.sqrt(x))), kind)
    assert function([1.0, 4.0, 9.0]).tolist() == [1, 2, 3]
    with pytest.raises(span.ExecutionError, match="x must be positive\n  in guard"):
        function([1.0, -4.0, 9.0])


@pytest.mark.parametrize(
    "build",
    [
        lambda x, i: ops.gather(x, i, axis=0),
        lambda x, i: ops.gather_elements(x, i, axis=0),
        lambda x, i: ops.scatter_nd(x, i, span.const(1.0) * ops.reduce_sum(x, axes=[0])),
    ],
)
@pytest.mark.parametrize("index", [3, -4])
def test_an_index_out_of_range_is_an_error(build, index):
    inputs = [sample(3), np.array([index])]
    mod = module_of(lambda *args: span.set_span(build(*args), "lookup"), inputs)
    with pytest.raises(span.ExecutionError, match="in lookup"):
        span.run(mod, inputs, "torch")


def test_wrong_tensors_and_devices():
    with pytest.raises(span.InputError, match="expected dtype float32, got float64"):
        span.run(negation(3), [torch.ones(3, dtype=torch.float64)], "torch")
    with pytest.raises(span.InputError, match="expected an array"):
        span.run(negation(3), [torch.ones(3).to_sparse()], "torch")
    with pytest.raises(span.UsageError, match="is not a device"):
        span.run(negation(3), [sample(3)], "torch", "cuda:first")
    with pytest.raises(span.TargetError, match="cannot run on cuda:99"):
        span.run(negation(3), [sample(3)], "torch", "cuda:99")
