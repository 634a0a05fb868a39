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


def diagonal_by_einsum(x):
    y = x[:, :3] * 1
    diagonal = torch.einsum("ii->i", [y]).zero_()
    return y, diagonal


def ravel_copies_a_column(x):
    y = x * 1
    column, everything = y[:, 0].ravel(), y.ravel()
    y.add_(1)
    return column, everything


def write_one_copy_of_an_expanded_row(x):
    y = x[0] * 1
    rows = y.expand(3, 5)
    rows[0].add_(1)
    y.unfold(0, 3, 1)[0].mul_(2)
    return y, rows + 0


def shift_towards_the_start(x):
    y = x * 1
    y[:, :-1] = y[:, 1:]
    y[:, 0] += y[:, 4]
    return y


def reshape_is_another_tensor(x):
    y = x * 1
    y.reshape(3, 5).t_()
    y.data.unsqueeze_(0)
    return y


@pytest.mark.parametrize(
    "function",
    [
        diagonal_by_einsum,
        ravel_copies_a_column,
        write_one_copy_of_an_expanded_row,
        shift_towards_the_start,
    ],
)
def test_memory_is_shared_as_torch_shares_it(function):
    check(function, tensor(3, 5), readers=READERS)


def test_changing_the_shape_of_a_view_leaves_its_source():
    check(reshape_is_another_tensor, tensor(3, 5), readers=["scripted"])


def test_a_write_through_another_dtype():
    def function(x):
        y = x * 1
        y.view(torch.int32)[0].bitwise_and_(0x7FFFFFFF)
        return y

    check(function, tensor(3, 5), readers=["exported"])


def shift_towards_the_end(x):
    y = x * 1
    y[:, 1:] += y[:, :-1]
    return y


def add_to_overlapping_windows(x):
    y = x * 1
    y.unfold(1, 3, 1).add_(1)
    return y


@pytest.mark.parametrize(
    ("function", "reason"),
    [(shift_towards_the_end, "also overwrites"), (add_to_overlapping_windows, "several elements are one")],
)
def test_a_write_that_depends_on_the_kernels_order_is_refused(function, reason):
    with pytest.raises(span.UnsupportedOpError, match=reason):
        check(function, tensor(3, 5), readers=["scripted"])
    mod, _ = from_pytorch(torch.jit.script(function), [("x", ("m", "n"))])
    with pytest.raises(span.ExecutionError, match=reason):
        span.run(mod, [tensor(3, 5).numpy()])


def test_columns_that_are_apart_need_no_check():
    def function(x):
        y = x * 1
        y[:, 2] += y[:, 0]
        y[:, :2] = y[:, 3:]
        return y

    mod = check(function, tensor(3, 5), readers=["scripted"], input_infos=[("x", ("n", 5))], also=[(tensor(4, 5),)])
    assert "check" not in op_names(mod)


def test_a_list_filled_in_a_branch_holds_the_tensor_itself():
    def function(x):
        y, z, found = x * 1, x * 2, []
        if bool(x.sum() > 0):
            found.append(y)
        else:
            found.append(z)
        found[0].add_(1)
        return y + z

    with pytest.raises(span.UnsupportedOpError, match="may or may not share memory"):
        check(function, tensor(3, 5), readers=["scripted"])


def test_appending_to_one_of_two_lists_is_refused():
    def function(x):
        a, b = [x], [x * 2]
        chosen = a if bool(x.sum() > 0) else b
        chosen.append(x * 3)
        return torch.cat(a)

    with pytest.raises(span.UnsupportedOpError, match="one of two lists"):
        check(function, tensor(3, 5), readers=["scripted"])


class Overlapping(nn.Module):
    def __init__(self, first, second):
        super().__init__()
        memory = tensor(4, 5)
        self.register_buffer("read", first(memory))
        self.register_buffer("written", second(memory))
        self.eval()

    def forward(self, x):
        before = self.read * 1
        self.written.add_(x.sum())
        return before, self.read * 1


@pytest.mark.parametrize(
    ("first", "second", "state"),
    [
        (lambda x: x, lambda x: x[:2], "read"),
        (lambda x: x[:, 1], lambda x: x, "written"),
        (lambda x: x[:3].t(), lambda x: x[1:, ::2], "read+written"),
        (lambda x: x, lambda x: x, "read"),
        (lambda x: x[:, 0], lambda x: x[:, 1], "written"),
    ],
    ids=["head", "column", "neither holds the other", "tied", "interleaved"],
)
def test_buffers_that_overlap_are_one_state(first, second, state):
    calls = [(tensor(3, seed=seed),) for seed in range(3)]
    for reader in ("scripted", "exported"):
        assert set(check_state(Overlapping(first, second), calls, [reader]).state) <= {state, "written"}


def test_buffers_that_overlap_in_a_file(tmp_path):
    model, calls = Overlapping(lambda x: x, lambda x: x[1:3]), [(tensor(3, seed=seed),) for seed in range(2)]
    check_state(model, calls, ["archive", "loaded"])
    torch.export.save(torch.export.export(model, calls[0]), tmp_path / "model.pt2")
    assert span.compare(tmp_path / "model.pt2").ok


class Untied(nn.Module):
    def __init__(self):
        super().__init__()
        self.a = self.b = torch.ones(3)

    def forward(self, x):
        self.a = self.a + x
        return self.a * self.b


def test_assigning_one_of_two_tied_attributes_leaves_the_other():
    check_state(Untied().eval(), [(tensor(3, seed=seed),) for seed in range(3)], ["scripted"])


class StartsEmpty(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = torch.zeros(0)

    def forward(self, x):
        facts = [self.rows.dim(), len(self.rows.shape), self.rows.size(-1), int(list(self.rows.size()) == [0])]
        if self.rows.dim() == 1:
            self.rows = torch.ones(1, 5)
        total = self.rows.sum(0)
        self.rows = x[x[:, 0] > 0]
        return total, torch.tensor(facts)


def test_the_rank_of_a_state_that_starts_out_empty():
    # After the second call the state has no rows, and is still not the placeholder.
    calls = [(tensor(3, 5) + shift,) for shift in (2, -2, 2, 0)]
    assert set(check_state(StartsEmpty().eval(), calls, ["scripted"]).state) == {"rows", "rows.is_placeholder"}


def test_a_custom_operator_that_writes_its_operand():
    @torch.library.custom_op("modelspan_tests::double_in_place", mutates_args=["x"])
    def double(x: torch.Tensor) -> None:
        x.mul_(2)

    def function(x):
        y = x + 1
        double(y)
        return y * 3

    with pytest.raises(span.UnsupportedOpError, match="changed in place"):
        converters = {"modelspan_tests::double_in_place": lambda inputs, attrs: []}
        check(function, tensor(3), readers=["exported"], custom_convert_map=converters)
