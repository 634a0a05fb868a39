"""`capture="eager"`: one real call, with a check wherever Python looked at a value."""

import collections
import dataclasses
import gc
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor

import span
from importers import from_pytorch
from tests.support.importing import check_calls, check_import, op_names
from tests.support.matching import assert_matches
from tests.support.pytorch_checks import Function, arrays, fresh, line_of, tensor


def recorded(model, *inputs, **options):
    model = model if isinstance(model, nn.Module) else Function(model)
    return lambda spans=True: from_pytorch(model, example_inputs=inputs, capture="eager", spans=spans, **options)


def check(model, *inputs, **options):
    with torch.no_grad():
        expected = arrays(model(*fresh(inputs)))
    return check_import(recorded(model, *inputs, **options), arrays(inputs), expected)


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(5, 4), nn.LayerNorm(4))
        self.scale = torch.full((4,), 2.0)
        self.eval()

    def forward(self, x):
        y = self.body(x) * self.scale
        if x.sum() > 0:
            y = y.relu()
        return {"y": y}


def test_operators_arrive_whole_with_their_modules_and_lines():
    mod = check(Gated(), tensor(3, 5) + 1)
    assert (list(mod.inputs), list(mod.outputs)) == (["x"], ["y"])
    assert set(mod.params) == {"body.0.weight", "body.0.bias", "body.1.weight", "body.1.bias", "scale"}
    assert op_names(mod.find("body.0")) == ["linear"]
    assert op_names(mod.find(line_of(Gated.forward, "self.body(x)"))) == ["linear", "layer_norm", "multiply"]
    assert op_names(mod.find(line_of(Gated.forward, "y.relu()"))) == ["relu"]


def test_the_same_path_runs_on_other_values_and_another_is_refused_by_line():
    model, other = Gated(), tensor(3, 5, seed=1) + 2
    mod, _ = recorded(model, tensor(3, 5) + 1)()
    assert_matches(span.run(mod, [other.numpy()]), arrays(model(other)))
    with pytest.raises(span.ExecutionError, match="was True in the recorded call") as caught:
        span.run(mod, [-other.numpy()])
    assert line_of(Gated.forward, "x.sum() > 0") in str(caught.value)


READS = {
    "item": lambda x: x * x.max().item(),
    "int": lambda x: x[: int(x.argmax()) % 3 + 1],
    "index": lambda x: x * [1, 2, 3, 4, 5][x[0].argmax()],
    "tolist": lambda x: x * x[0].tolist()[1],
    "numpy": lambda x: x * float(np.sum(x.numpy())),
    "array": lambda x: x + torch.from_numpy(np.sort(x)),
    "list of tensors": lambda x: x[0, :2] * torch.tensor([x[0, 0], x[1, 1]]),
    "legacy constructor": lambda x: x[0, :2] * torch.Tensor([x[0, 0], x[1, 1]]),
    "list as an index": lambda x: x[:, [x[0].argmax(), x[1].argmin()]],
    "equal": lambda x: x + torch.equal(x > 0, tensor(3, 5) > 0),
    "a size from the data": lambda x: x * len(x[x > 0.2]),
    "unique": lambda x: x * torch.unique(x.clamp(min=0.2)).shape[0],
}


@pytest.mark.parametrize("name", READS)
def test_whatever_python_reads_is_checked(name):
    x = tensor(3, 5)
    mod = check(READS[name], x)
    with pytest.raises(span.ExecutionError, match="recorded call"):
        span.run(mod, [-x.numpy() * 0.3])


def test_a_sum_that_cancels_passes_on_the_recorded_inputs():
    def logs_its_mean(x):
        y = torch.nn.functional.layer_norm(x, [64])
        assert f"{y.mean():.3f}"
        return y

    check(logs_its_mean, tensor(3, 64))


def test_a_small_element_is_checked_beside_a_large_one():
    mod = check(lambda x: x if x.tolist()[1] > 0 else -x, torch.tensor([1000, 0.01]))
    with pytest.raises(span.ExecutionError, match="recorded call"):
        span.run(mod, [np.float32([1000, -0.01])])


def test_a_random_number_that_python_read_is_not_passed_off_as_the_next():
    mod, _ = recorded(lambda x: x * torch.rand(()).item(), x := tensor(3))()
    with pytest.raises(span.ExecutionError, match="recorded call"):
        span.run(mod, [x.numpy()])


def test_views_and_writes():
    def function(x):
        y = x * 2
        row, literal = y[1], torch.tensor([1.0, 2.0, 3.0, 4.0, 5.0])
        y.data.add_(literal.mul_(2))
        y.t_()
        y[0] = 7
        return row + 0, y, nn.Parameter(y + 1) * 2

    assert not check(function, tensor(3, 5)).state


Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Cache:
    rows: list
    steps: int = 0


def test_nested_inputs_and_objects():
    class Model(nn.Module):
        def forward(self, pair, *, cache, extras):
            cache.rows.append(pair.left - pair.right + extras["bias"])
            cache.rows[0].mul_(2)
            cache.steps += 1
            return Pair(sum(cache.rows), cache)

    x, cache = tensor(3), Cache([tensor(3, seed=1)])
    examples = {"pair": Pair(x, x), "cache": cache, "extras": {"bias": tensor(3, seed=2), "name": "text"}}
    mod, _ = from_pytorch(Model().eval(), example_inputs=examples, capture="eager")
    assert list(mod.inputs) == ["pair_left", "pair_right", "cache_rows_0", "extras_bias"]
    assert list(mod.outputs) == ["left", "right.rows.0", "right.rows.1"]
    a, b, c, d = (tensor(3, seed=seed).numpy() for seed in range(4))
    assert_matches(span.run(mod, [a, b, c, d]), [2 * c + a - b + d, 2 * c, a - b + d])
    assert cache.steps == 0 and len(cache.rows) == 1 and torch.equal(cache.rows[0], tensor(3, seed=1))


def test_tensor_subclasses():
    a, b = tensor(3, 5), tensor(3, 5, seed=1)
    layer = nn.Linear(5, 2).eval()
    mod, _ = recorded(layer, TwoTensor(a, b))()
    assert (list(mod.inputs), list(mod.outputs)) == (["input_a", "input_b"], ["a", "b"])
    assert_matches(span.run(mod, arrays([a, b])), arrays([layer(a), layer(b)]))


class Running(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(5))
        self.last = torch.ones(5)
        self.eval()

    def forward(self, x):
        self.total[1:] += x[1:]
        change, self.last = x - self.last, x * 2
        return change + self.total


def test_state_is_carried_and_the_module_is_left_as_it_was():
    model, reference, inputs = Running(), Running(), [tensor(5, seed=seed) for seed in range(3)]
    mod = check_calls(recorded(model, inputs[0]), [(arrays(x), arrays(reference(x))) for x in inputs])
    assert set(mod.state) == {"total", "last"}
    assert not model.total.any() and (model.last == 1).all()


def test_what_cannot_be_state_is_pointed_out():
    class Counter(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x * self.calls

    model = Counter().eval()
    with pytest.warns(UserWarning, match="assigns calls"):
        recorded(model, tensor(3))()
    assert model.calls == 0


@torch.library.custom_op("modelspan_tests::mystery", mutates_args=[])
def mystery(x: torch.Tensor) -> torch.Tensor:
    return x.flip(0) * 3


def test_an_operator_with_no_converter_keeps_its_recorded_value():
    model, x = Function(lambda x: mystery(x.exp()).sin() + x), tensor(4)
    with pytest.raises(span.UnsupportedOpError, match="mystery"):
        recorded(model, x)()
    mod = check(model, x, unsupported="opaque")
    with pytest.raises(span.ExecutionError, match="mystery has no converter"):
        span.run(mod, [x.numpy() + 1])
    assert span.compare(model, inputs=[x.numpy()], capture="eager", unsupported="opaque").ok


def test_compare_takes_the_option():
    assert span.compare(Gated(), inputs=[tensor(3, 5).numpy() + 1], capture="eager").ok


def test_a_tensor_that_a_closure_holds_is_a_weight_and_a_write_to_it_is_undone():
    total = torch.zeros(3)
    gc.collect(0)
    mod, _ = recorded(lambda x: total.add_(x) * 2, tensor(3))()
    assert len(mod.state) == 1 and not total.any()


@pytest.mark.conformance
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("change", [torch.compile, torch.jit.script, torch.ao.quantization.quantize_dynamic])
def test_a_part_that_is_compiled_scripted_or_dynamically_quantised(change):
    model = Gated()
    model.body, x = change(model.body), tensor(3, 5) + 1
    with torch.compiler.set_stance("force_eager"):
        expected = arrays(model(x))
    check_import(recorded(model, x), arrays(x), expected)


def in_another_thread(x):
    found = []
    thread = threading.Thread(target=lambda: found.append(x * 2))
    thread.start()
    thread.join()
    return found[0] + 1


def through_numpy(x):
    y = x * 2
    y.numpy()[0] = 1
    return y


@pytest.mark.parametrize(("function", "reason"), [(in_another_thread, "another thread"), (through_numpy, "read-only")])
def test_what_cannot_be_recorded_is_refused(function, reason):
    with pytest.raises(span.InvalidModelError, match=reason):
        recorded(function, tensor(3))()


def test_wrong_uses():
    model, examples = Gated(), (tensor(3, 5),)
    for arguments, reason in [
        ({"capture": "trace", "example_inputs": examples}, "not 'trace'"),
        ({"capture": "eager"}, "example_inputs"),
        ({"capture": "eager", "example_inputs": examples, "dynamic_shapes": ({0: None},)}, "sizes are fixed"),
    ]:
        with pytest.raises(span.UsageError, match=reason):
            from_pytorch(model, **arguments)
    with pytest.raises(span.UsageError, match="already a graph"):
        from_pytorch(torch.jit.script(nn.ReLU()), example_inputs=examples, capture="eager")
    with pytest.raises(span.InvalidModelError, match="fails on these inputs"):
        recorded(model, tensor(3, 6))()
    with pytest.raises(span.InvalidModelError, match='capture="eager"'):
        from_pytorch(model, example_inputs=examples)


def test_weights_are_views_unless_they_are_written_or_a_copy_is_asked_for():
    model, running = Gated(), Running()
    weight = model.body[0].weight.detach().numpy()
    assert np.shares_memory(recorded(model, tensor(3, 5))()[1]["body.0.weight"], weight)
    assert not np.shares_memory(recorded(model, tensor(3, 5), mmap=False)()[1]["body.0.weight"], weight)
    mod, _ = recorded(running, tensor(5))()
    running(tensor(5))
    assert not mod.state["total"].initial.any()


def test_an_expression_keeps_its_columns():
    mod, _ = recorded(lambda x: x.sin() + x.cos(), tensor(3))()
    (place,) = [expr.span.location for expr in mod.exprs() if expr.label == "cos"]
    assert place.text[place.underline.index("^") : len(place.underline)] == "x.cos()"


class Streaming(nn.Module):
    def __init__(self):
        super().__init__()
        self.cache = Cache([torch.zeros(3)])
        self.mean = nn.Parameter(torch.ones(3))
        self.seen = []
        self.eval()

    def forward(self, x):
        self.cache.rows[0] = self.cache.rows[0] + x
        self.mean.data = (self.mean + x) / 2
        self.seen.append(x)
        return self.cache.rows[0] * self.mean


@pytest.mark.filterwarnings("ignore:the call assigns seen.0")
def test_state_inside_objects_and_behind_data():
    model, reference, inputs = Streaming(), Streaming(), [tensor(3, seed=seed) for seed in range(3)]
    mod = check_calls(recorded(model, inputs[0]), [(arrays(x), arrays(reference(x).detach())) for x in inputs])
    assert set(mod.state) == {"cache.rows.0", "mean"}
    assert not model.seen and not model.cache.rows[0].any() and (model.mean == 1).all()


@pytest.mark.conformance
def test_torchs_own_branches_and_loops_are_taken_as_python_takes_them():
    def function(x):
        y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        return torch.while_loop(lambda y: y.sum() < 20, lambda y: (y * 2,), (y.abs(),))[0]

    mod = check(function, tensor(4).abs())
    with pytest.raises(span.ExecutionError, match="recorded call") as caught:
        span.run(mod, [-tensor(4).abs().numpy()])
    assert line_of(function, "torch.cond") in str(caught.value)


@torch.library.custom_op("modelspan_tests::reverse", mutates_args=["x"])
def reverse(x: torch.Tensor) -> None:
    x.copy_(x.flip(0))


def writes_opaquely(x):
    y = x.exp()
    reverse(y[1:])
    return y * 2


@pytest.mark.parametrize("function", [writes_opaquely, lambda x: torch.linalg.eigh(x @ x.T)[1] * 2])
def test_an_operator_that_writes_or_whose_converter_refuses_it_keeps_its_value_too(function):
    with pytest.raises(span.UnsupportedOpError):
        recorded(function, tensor(3, 3))()
    check(function, tensor(3, 3), unsupported="opaque")
