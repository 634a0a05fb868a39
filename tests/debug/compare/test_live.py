"""A live module is the truth: what tracing or export got wrong is found, and placed at its line."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import span
from tests.support.commands import span_command
from tests.support.pytorch_checks import Function, line_of, tensor

pytestmark = pytest.mark.filterwarnings("ignore")
X = tensor(3, 5)


class Net(nn.Module):
    def __init__(self, middle):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.middle, self.last = nn.Linear(5, 6), middle, nn.Linear(6, 4)
        self.eval()

    def forward(self, x):
        return self.last(self.middle(self.first(x)))


# Export keeps the lines of no other function than `forward`.
class OtherOperator(nn.Module):
    def forward(self, y):
        if torch.compiler.is_exporting():
            return y.relu()
        return y.tanh()


class OnlyInExport(nn.Module):
    def forward(self, y):
        if torch.compiler.is_exporting():
            y = y * 1.5
        return y.tanh()


class OnlyInTheCall(nn.Module):
    def forward(self, y):
        if not torch.compiler.is_exporting():
            y = y * 1.5
        return y.tanh()


def spelled_otherwise(y):
    return 2 * (2 * y).sigmoid() - 1 if torch.compiler.is_exporting() else y.tanh()


def lines(row):
    return {str(place.location) for place in (row.span, row.other_span) if place}


DEPARTURES = [(OtherOperator, "y.relu()"), (OnlyInExport, "* 1.5"), (OnlyInTheCall, "* 1.5")]


@pytest.mark.parametrize(("middle", "text"), DEPARTURES)
def test_an_export_that_departs_from_the_real_call(middle, text):
    report = span.compare(Net(middle()), inputs=[X])
    assert report.status == "mismatch" and not report.outputs[0].matches
    assert [line_of(middle.forward, text) in lines(row) for row in report.faults] == [True]
    assert line_of(middle.forward, text) in str(report)


def test_a_departure_that_the_outputs_hide_and_one_that_is_harmless():
    report = span.compare(nn.Sequential(Net(OtherOperator()), Function(lambda y: y < 100)), inputs=[X])
    assert report.outputs[0].matches and line_of(OtherOperator.forward, "y.relu()") in lines(report.first_divergence)
    assert span.compare(Net(spelled_otherwise), inputs=[X]).ok


@pytest.mark.parametrize("options", [{}, {"capture": "export"}])
def test_a_file_is_held_to_the_module_and_not_to_its_export(options):
    model = Net(OtherOperator())
    wrong, right = torch.export.export(model, (X,)), torch.jit.trace(model, X)
    fault = span.compare(model, wrong, [X], **options).first_divergence
    assert str(fault.span.location) == line_of(OtherOperator.forward, "y.tanh()")
    assert str(fault.other_span.location) == line_of(OtherOperator.forward, "y.relu()")
    assert span.compare(model, right, [X], **options).ok
    assert not span.compare(wrong, model, [X], **options).ok


def test_the_manual_shows_what_the_command_prints(tmp_path):
    page = (Path(__file__).parents[3] / "docs" / "importers" / "pytorch.md").read_text()
    code, shown = re.search(r"# net.py\n(.*?)```.*?net.py:build\n(.*?)compared with", page, re.DOTALL).groups()
    (tmp_path / "net.py").write_text(code)
    assert span_command("compare", tmp_path / "net.py:build", status=1).stdout.startswith(shown)


def scaled(y):
    return y / float(y.abs().max())


def gated(y):
    if y[0, 0] > 0:
        return y.relu()
    return y.tanh()


@pytest.mark.parametrize(("middle", "text"), [(scaled, "y / float"), (gated, "y.")])
def test_what_a_trace_baked_in_shows_on_another_sample(middle, text):
    model = Net(middle)
    data = [[10 * X], [-10 * X]]
    alone = span.compare(model, data=data)
    assert alone.ok and alone.samples == 2 and "does not export" in str(alone)
    report = span.compare(model, torch.jit.trace(model, 10 * X), data=data)
    assert report.first_divergence.sample == 1
    assert text in report.first_divergence.span.location.text and report.ranking is not None


class Counting(nn.Module):
    calls = 0

    def forward(self, y):
        self.calls += 1
        return y * self.calls


def test_state_in_python_shows_in_a_second_call():
    model = Net(Counting())
    for other in (None, Net(nn.Identity())):
        fault = span.compare(model, other, [X]).first_divergence
        assert fault.step == 1 and line_of(Counting.forward, "y * self.calls") in lines(fault)
    assert model.middle.calls == 0


def test_a_size_that_the_export_treats_otherwise():
    def by_size(y):
        return y.tanh() if torch.compiler.is_exporting() or y.shape[0] < 4 else y.sin()

    report = span.compare(Net(by_size), data=[[X], [tensor(7, 5)]], dynamic_shapes=({0: torch.export.Dim("n")},))
    assert report.first_divergence.sample == 1 and line_of(by_size, "y.sin()") in lines(report.first_divergence)


def test_one_tensor_given_twice_is_two_inputs():
    assert span.compare(nn.Bilinear(5, 5, 2).eval(), inputs=[X, -X], example_inputs=(X, X)).ok


@pytest.mark.conformance
def test_each_sample_takes_its_own_arm_of_torchs_branch():
    model = Net(lambda y: torch.cond(y[0, 0] > 0, lambda y: y.sin(), lambda y: y.cos(), (y,)))
    data = [[10 * X], [-10 * X]]
    assert span.compare(model, data=data).ok
    report = span.compare(model, torch.export.export(model, (X,)), data=data)
    assert report.ok and "recorded again" in str(report)


@pytest.mark.conformance
def test_random_numbers_and_a_fused_encoder_raise_no_alarm():
    assert span.compare(Net(nn.Dropout()).train(), inputs=[X]).ok
    assert span.compare(Net(nn.Dropout()).train(), inputs=[X], capture="eager").ok
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1).eval()
    inputs = {"src": tensor(2, 3, 4), "src_key_padding_mask": torch.tensor([[0, 0, 0], [0, 0, 1]]).bool()}
    assert span.compare(encoder, inputs=inputs).ok


class Nested(nn.Module):
    def forward(self, pair, *, extras, flag):
        return {"y": (pair[0] - pair[1]) * extras["scale"] * flag}


@pytest.mark.parametrize("capture", ["export", "eager"])
def test_nested_examples_and_samples(capture):
    samples = [{"pair": (X + k, X.numpy() * 2), "extras": {"scale": X[0] + k}, "flag": 2} for k in (0, 1)]
    assert span.compare(Nested().eval(), example_inputs=samples[0], capture=capture).ok
    assert span.compare(Nested().eval(), data=samples, capture=capture).samples == 2


@torch.library.custom_op("modelspan_tests::unknown_tanh", mutates_args=[])
def unknown_tanh(y: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(np.tanh(y.numpy()))


def test_a_fault_is_found_past_an_operator_with_no_converter():
    model, other = Net(unknown_tanh), Net(torch.tanh)
    assert span.compare(model, other, data=[[X], [-X]], unsupported="opaque").ok
    other.last.bias.data += 0.5
    report = span.compare(model, other, [X], unsupported="opaque")
    assert [row.span.scope for row in report.faults] == ["last"]
