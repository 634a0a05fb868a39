"""TorchScript's language: branches, loops, containers, objects and guards."""

from typing import NamedTuple, Optional

import numpy as np
import pytest
import torch
from torch import nn

import span
from importers import from_pytorch
from tests.support.importing import op_names
from tests.support.pytorch_checks import check, prepared, tensor

BOTH_SIGNS = {"readers": ["scripted"], "also": [(tensor(3, 5) - 2,)]}


def count_of(mod, kind):
    return sum(isinstance(expr, kind) for expr in mod.exprs())


def test_a_branch_on_data():
    def function(x):
        scale, parts = 2, [x, x + 1]
        y = x.clone()
        if x.sum() > 0:
            scale = 3
            y[0] *= 2
            parts[1] = x.exp()
        return y * scale + parts[0] * parts[1]

    assert count_of(check(function, tensor(3, 5) + 2, **BOTH_SIGNS), span.If) == 1


def test_early_returns_and_optionals():
    def function(x):
        best: Optional[torch.Tensor] = None  # noqa: UP045
        if x.mean() > 0:
            best = x.max(0)[0]
        if best is None:
            return x[0]
        return best * 2

    check(function, tensor(3, 5) + 2, **BOTH_SIGNS)


def test_a_loop_on_data_with_break():
    def function(x):
        rounds = 0
        while x.abs().sum() < 500:
            x = x * 2
            rounds += 1
            if rounds > 3:
                break
        return x, rounds

    assert count_of(check(function, tensor(3, 5) + 9, **BOTH_SIGNS), span.While) == 1


class HandWrittenRnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(5, 4)

    def forward(self, x):
        h = torch.zeros(x.size(1), 4)
        outputs = []
        peaks = torch.zeros(x.size(0))
        for t in range(x.size(0)):
            h = self.cell(x[t], h)
            outputs.append(h)
            peaks[t] = h.max()
        return torch.stack(outputs), peaks


@pytest.mark.parametrize(("length", "loops"), [("time", 1), (40, 1), (3, 0)])
def test_a_loop_that_fills_a_list_and_a_tensor(length, loops):
    x = tensor(7 if length == "time" else length, 2, 5)
    mod = check(HandWrittenRnn().eval(), x, readers=["scripted"], input_infos=[("x", (length, 2, 5))])
    assert count_of(mod, span.While) == loops


def test_a_long_loop_that_cannot_be_one_function_is_unrolled():
    def function(x):
        sizes: list[int] = []
        for index in range(20):
            sizes.append(index % 3)
        return x * sum(sizes)

    check(function, tensor(3), readers=["scripted"])


def test_containers_and_strings():
    def function(x):
        table = {"a": x, "b": x * 2}
        table["c"] = table["a"] - 1
        items = [table[key] for key in table][::2]
        items.insert(0, items.pop())
        first, second = items
        shape = list(x.shape[::-1]) + [1] * 2
        return {"sum": first + 2 * second, "shaped": x.reshape(shape[:-1]) * len(items) * (7 // -2) * (7 % -2)}

    assert list(check(function, tensor(3, 5), readers=["scripted"]).outputs) == ["sum", "shaped"]


@torch.jit.script
class Accumulator:
    def __init__(self, start: torch.Tensor):
        self.total = start

    def add(self, value: torch.Tensor):
        self.total = self.total + value


class Result(NamedTuple):
    total: torch.Tensor
    rows: int


def use_an_object(x):
    accumulator = Accumulator(x[0])
    with torch.no_grad():
        for row in x.unbind(0):
            if row.sum() > 0:
                accumulator.add(row)
    return Result(accumulator.total, x.size(0))


def test_classes_and_named_tuples():
    assert list(check(use_an_object, tensor(3, 5), **BOTH_SIGNS).outputs) == ["output_0", "output_1"]


def test_number_tuple_and_default_arguments():
    def function(x, pair: tuple[torch.Tensor, torch.Tensor], n: int, gain: float = 1.5):
        return (x + pair[0] * pair[1])[:n] * gain

    script = prepared("scripted", function, [])
    mod, _ = from_pytorch(script, [("x", (3, 5)), ("pair", [(5,), (3, 1)])])
    assert list(mod.inputs) == ["x", "pair_0", "pair_1", "n"]
    x, a, b = tensor(3, 5), tensor(5), tensor(3, 1)
    np.testing.assert_allclose(span.run(mod, [x, a, b, 2])[0], function(x, (a, b), 2), rtol=1e-6)
    fixed, _ = from_pytorch(script, [("x", (3, 5)), ("pair", [(5,), (3, 1)])], constants={"n": 2})
    assert fixed.outputs["output"].shape == (2, 5)


def guarded(x):
    if x.size(1) != 5:
        raise ValueError("expected 5 columns")
    return x + 1


def test_a_guard_vanishes_where_the_shape_settles_it():
    assert op_names(check(guarded, tensor(3, 5), readers=["scripted"])) == ["add"]
    with pytest.raises(span.ConversionError, match="expected 5 columns"):
        from_pytorch(prepared("scripted", guarded, []), [("x", (3, 4))])


def test_a_guard_stays_where_it_does_not():
    mod = check(guarded, tensor(3, 5), readers=["scripted"], input_infos=[("x", (3, "n"))])
    with pytest.raises(span.ExecutionError, match="expected 5 columns"):
        span.run(mod, [tensor(3, 4)])


def test_a_scripted_network_with_torchs_own_guards():
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(2), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Dropout(), nn.Linear(16, 5)).eval()
    mod = check(model, tensor(2, 3, 11, 10), readers=["scripted"])
    assert op_names(mod) == ["conv", "batch_norm", "max_pool", "avg_pool", "reshape", "linear"]


def test_a_trace_follows_sizes_that_it_read():
    def function(x):
        return x.reshape(x.size(0) * 5, x.size(1) // 5) / x.size(0)

    assert op_names(check(function, tensor(3, 10), readers=["loaded"])) == ["reshape", "divide"]
    mod = check(function, tensor(3, 10), input_infos=[("x", ("n", 10))], also=[(tensor(7, 10),)])
    assert str(mod.outputs["output"].shape) == "(5*n, 2)"


def test_a_frozen_module():
    model = nn.Sequential(nn.Conv1d(3, 4, 2), nn.BatchNorm1d(4), nn.ReLU()).eval()
    x = tensor(2, 3, 7)
    mod, _ = from_pytorch(torch.jit.freeze(prepared("scripted", model, [])), [("x", x.shape)])
    np.testing.assert_allclose(span.run(mod, [x])[0], model(x).detach(), atol=1e-6)


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(context, gain, x):
        return x.sigmoid() * x * gain


def test_a_traced_autograd_function():
    assert op_names(check(lambda x: Swish.apply(2, x), tensor(3))) == ["sigmoid", "multiply", "multiply"]


def total_of(value: torch.Tensor | list[torch.Tensor] | int):
    if isinstance(value, torch.Tensor):
        return value
    return torch.tensor(value) if isinstance(value, int) else torch.stack(value).sum(0)


def test_isinstance_on_a_union():
    def function(x):
        return total_of(x) + total_of([x, x * 3]) + total_of(2)

    check(function, tensor(3), readers=["scripted"])


@pytest.mark.parametrize(
    "config", ["default_dynamic_qconfig", "per_channel_dynamic_qconfig", "float16_dynamic_qconfig"]
)
def test_dynamically_quantised_linear_layers(config):
    model = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 3, bias=False)).eval()
    quantised = torch.ao.quantization.quantize_dynamic(model, {nn.Linear: getattr(torch.ao.quantization, config)})
    check(quantised, tensor(2, 3, 5), readers=["loaded"])


def test_static_quantisation_is_refused():
    with pytest.raises(span.UnsupportedOpError, match="only dynamic Linear is supported"):
        check(lambda x: torch.quantize_per_tensor(x, 0.1, 3, torch.quint8).dequantize(), tensor(2, 5))


@pytest.mark.parametrize("reader", ["traced", "loaded"])
def test_squeeze_of_a_size_that_is_never_one(reader):
    infos = [("x", ("n", 4))]
    check(lambda x: x.flatten().squeeze(-1), tensor(3, 4), readers=[reader], input_infos=infos, also=[(tensor(1, 4),)])


def test_a_trace_says_whether_squeeze_took_an_axis():
    check(lambda x: x.flatten().squeeze(-1), tensor(3, 4), input_infos=[("x", ("m", "n"))], also=[(tensor(2, 5),)])
