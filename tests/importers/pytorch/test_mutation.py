"""In-place operators, writes through views, and what a model keeps from call to call."""

from typing import Optional

import pytest
import torch
from torch import nn

import span
from importers import from_pytorch
from tests.support.importing import op_names
from tests.support.pytorch_checks import check, check_state, tensor

READERS = ["scripted", "exported"]


def write_slices(x):
    y = x.clone()
    y[1:, ::2] = -x[:-1, ::2]
    y[0] += 3
    y[:, -1].mul_(2)
    y[..., 1:3].zero_()
    return y


def views_see_later_writes(x):
    y = x + 1
    row, turned = y[1], y.t()
    y.mul_(3)
    turned[2].fill_(7.0)
    return row + 0, turned + 0, y


def write_through_chained_views(x):
    y = x * 2
    y.view(-1)[2:9].unflatten(0, [7, 1]).permute(1, 0)[0, ::3].neg_()
    y.diagonal(1).add_(10)
    y.chunk(2, 1)[1].sigmoid_()
    y.unbind(0)[2].copy_(x[0])
    return y


def copies_are_not_views(x):
    y = x * 2
    y.t().contiguous().add_(1)
    y.clone().add_(2)
    y.to(torch.float64).add_(3)
    y[torch.tensor([0, 1])].add_(4)
    y.contiguous().add_(5)
    y.reshape(-1).add_(6)
    y.to(torch.float32).add_(7)
    y.detach().add_(8)
    return y


def in_place_keeps_the_dtype(x):
    y = x.half()
    y += x
    mask = x > 0
    mask &= x < 0.5
    return y, mask


def in_place_reshaping(x):
    y = x + 1
    row = y[0]
    y.unsqueeze_(0).transpose_(1, 2)
    y[0, 1] = 9.0
    return y, row + 0


def masked_writes(x):
    y = x.clone()
    y[x > 0.3] = 0.25
    y[torch.tensor([2, 0]), torch.tensor([1, -1])] = torch.tensor([5.0, 6.0])
    y[:, torch.tensor([0, 3])] *= 2
    return y


def write_an_input(x):
    x[0].relu_()
    return x * 2


@pytest.mark.parametrize(
    "function",
    [
        write_slices,
        views_see_later_writes,
        write_through_chained_views,
        copies_are_not_views,
        in_place_keeps_the_dtype,
        in_place_reshaping,
        masked_writes,
        write_an_input,
    ],
)
def test_writes(function):
    check(function, tensor(3, 5), readers=READERS)


def test_writes_with_symbolic_sizes():
    check(write_slices, tensor(3, 5), readers=["scripted"], input_infos=[("x", ("m", "n"))], also=[(tensor(4, 7),)])


def test_out_argument():
    def function(x):
        y = torch.zeros(2, 5)
        torch.add(x[0], x[1], out=y[1])
        return y

    check(function, tensor(3, 5), readers=["scripted"])


def test_an_in_place_operator_costs_nothing():
    assert op_names(check(lambda x: (x + 1).relu_().mul_(2), tensor(3))) == ["add", "relu", "multiply"]


def test_a_write_whose_reach_depends_on_the_layout_is_refused():
    def function(x):
        y = x.t() + 1
        y.reshape(-1).add_(1)
        return y * 2

    with pytest.raises(span.UnsupportedOpError, match="may or may not share memory"):
        check(function, tensor(3, 5), readers=["scripted"])


def test_a_write_that_a_growing_list_would_not_see_is_refused():
    def function(x):
        total, totals = x[0].clone(), []
        for t in range(x.size(0)):
            totals.append(total.add_(x[t]))
        return torch.stack(totals)

    with pytest.raises(span.UnsupportedOpError, match="also in a list"):
        check(function, tensor(3, 5), readers=["scripted"], input_infos=[("x", ("n", 5))])


class SharedState(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = torch.zeros(3), torch.ones(3)

    def forward(self, x):
        self.a.add_(x)
        result = self.b * 2
        self.b = self.a
        return result


def test_state_that_shares_memory_between_calls_is_refused():
    with pytest.raises(span.UnsupportedOpError, match="a and b share memory"):
        check(SharedState().eval(), tensor(3), readers=["scripted"])


class Buffers(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3, 5))
        self.register_buffer("calls", torch.tensor(0), persistent=False)
        self.register_buffer("fixed", torch.full((5,), 0.5))

    def forward(self, x):
        self.total[1:] += x[:2] * self.fixed
        self.calls.add_(1)
        return self.total * self.calls


def test_mutated_buffers_are_state():
    calls = [(tensor(3, 5, seed=seed),) for seed in range(3)]
    for reader in ("scripted", "loaded", "archive", "decomposed"):
        mod = check_state(Buffers().eval(), calls, [reader])
        assert (set(mod.state), list(mod.inputs), len(mod.outputs)) == ({"total", "calls"}, ["x"], 1)


class Attributes(nn.Module):
    last: Optional[torch.Tensor]  # noqa: UP045

    def __init__(self):
        super().__init__()
        self.last = None
        self.count = 0
        self.history = torch.zeros(0, 5)
        self.pair = (torch.zeros(5), torch.ones(5))

    def forward(self, x):
        last = self.last
        change = x if last is None else x - last
        self.last = x
        if bool(x.sum() > 0):
            self.count += 1
        self.history = torch.cat([self.history, x])
        self.pair = (self.pair[1], self.pair[0] + x[0])
        return change * self.count, self.history.sum(0) + self.pair[0]


def test_written_attributes_are_state():
    calls = [(tensor(3, 5, seed=seed) + shift,) for seed, shift in enumerate([1, -1, 1, 1])]
    mod = check_state(Attributes().eval(), calls, ["scripted"])
    assert set(mod.state) == {"last", "count", "history", "pair.0", "pair.1"}
    assert mod.state["last"].initial is None


class TrainingNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(5)

    def forward(self, x):
        return self.norm(x), self.norm.running_mean + self.norm.running_var


@pytest.mark.parametrize("reader", READERS)
def test_training_mode_warns_and_updates_the_statistics(reader):
    with pytest.warns(UserWarning, match="training mode"):
        check_state(TrainingNorm(), [(tensor(3, 5, seed=seed),) for seed in range(3)], [reader])


def test_the_training_mode_warning_points_at_the_caller():
    with pytest.warns(UserWarning, match="training mode") as caught:
        from_pytorch(torch.nn.Linear(2, 3), example_inputs=(torch.ones(1, 2),))
    assert [warning.filename for warning in caught if "training" in str(warning.message)] == [__file__]
