"""Names, module paths and lines, from every reader."""

import collections

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from importers import from_pytorch
from tests.support import torch_models
from tests.support.importing import op_names, source_names
from tests.support.matching import MODEL
from tests.support.pytorch_checks import check, line_of, prepared, reloaded, tensor

SCRIPTS = ["traced", "loaded", "scripted"]
PROGRAMS = ["exported", "archive"]
IN_MODULE = "C.graph: aten::{}, jit._trace.TopLevelTracedModule: {}"
AT_TOP = "C.graph: aten::{}, warning: no trace info {}"


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(5, 6)
        self.drop = nn.Dropout()

    def forward(self, x):
        return F.silu(self.drop(self.fc(x)))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = Head()

    def forward(self, x):
        y = torch.dropout(self.head(x), 0.5, False)
        z = torch.addcmul(y, y, y)
        values, indices = torch.topk(z, 2)
        return values, indices


@pytest.mark.parametrize("reader", SCRIPTS)
def test_torchscript_names(reader):
    mod = check(Net().eval(), tensor(3, 5), readers=[reader])
    assert source_names(mod) == [
        IN_MODULE.format("linear", "__module.head/__module.head.fc"),
        IN_MODULE.format("silu", "__module.head"),
        AT_TOP.format("addcmul", 0) + "_PART_0",
        AT_TOP.format("addcmul", 0),
        *[AT_TOP.format("topk", 1)] * 3,
        "outputs",
    ]
    assert op_names(mod.find("head.drop")) == ["linear"]


@pytest.mark.parametrize("reader", PROGRAMS)
def test_export_names(reader):
    mod = check(Net().eval(), tensor(3, 5), readers=[reader])
    assert source_names(mod) == ["head.fc/linear", "head/silu", "addcmul_PART_0", "addcmul", *["topk"] * 3, "outputs"]
    assert op_names(mod.find("head.drop/dropout")) == ["linear"]
    (origin,) = mod.find("head/silu")[0].span.origins
    assert (origin.framework, origin.op_type, origin.scope) == ("pytorch", "aten::silu", "head")


@pytest.mark.parametrize("reader", SCRIPTS + PROGRAMS)
def test_the_location_is_the_users_line(reader):
    mod = check(Net().eval(), tensor(3, 5), readers=[reader])
    places = {expr.op.name: str(expr.span.location) for expr in mod.exprs() if hasattr(expr, "op")}
    assert places["linear"] == places["silu"] == line_of(Head.forward, "F.silu")
    assert places["top_k"] == line_of(Net.forward, "topk")
    assert op_names(mod.find(line_of(Net.forward, "self.head"))) == ["linear", "silu"]


@pytest.mark.parametrize("reader", SCRIPTS + PROGRAMS)
def test_the_call_that_traced_is_no_location(reader):
    mod = check(nn.Sequential(nn.Linear(5, 3), nn.Tanh()).eval(), tensor(2, 5), readers=[reader])
    assert [(expr.span.scope, expr.span.location) for expr in mod.exprs() if hasattr(expr, "op")] == [
        ("0", None),
        ("1", None),
    ]


class Siblings(nn.Module):
    def __init__(self):
        super().__init__()
        self.left = nn.ModuleList([nn.Tanh(), nn.Sequential(nn.Sigmoid())])
        self.right = nn.ModuleList([nn.ReLU(), nn.Sequential(nn.SiLU())])
        self.twice = nn.GELU()

    def forward(self, x):
        x = self.twice(x)
        for layer in self.left:
            x = layer(x)
        for layer in self.right:
            x = layer(x)
        return self.twice(x)


@pytest.mark.parametrize("reader", SCRIPTS + PROGRAMS)
def test_sibling_lists_and_a_module_called_twice(reader):
    mod = check(Siblings().eval(), tensor(3), readers=[reader])
    calls = mod.exprs()[1:]
    assert [expr.span.scope for expr in calls] == ["twice", "left.0", "left.1.0", "right.0", "right.1.0", "twice"]
    assert calls[0].span.origins[0].id != calls[-1].span.origins[0].id
    assert op_names(mod.find("right")) == ["relu", "silu"]


def test_scopes_are_spelled_as_a_live_trace_spells_them():
    trace = prepared("traced", Siblings().eval(), [tensor(3)])
    graph = trace.inlined_graph
    live = [IN_MODULE.format(n.kind()[6:], n.scopeName()) for n in graph.nodes() if n.kind().startswith("aten::")]
    for script in (trace, reloaded(trace), reloaded(prepared("scripted", Siblings().eval(), []))):
        assert source_names(from_pytorch(script, [("x", (3,))])[0]) == live


@pytest.mark.parametrize("reader", ["traced", "exported"])
def test_resnet18(reader):
    mod = check(torch_models.resnet18(width=4, classes=7), tensor(2, 3, 37, 45), readers=[reader], tolerance=MODEL)
    assert op_names(mod.find("layer1.0.conv1")) == ["conv"]
    assert op_names(mod.find("layer2.0.downsample")) == ["conv", "batch_norm"]
    assert op_names(mod.find(line_of(torch_models.BasicBlock.forward, "self.bn2"))) == ["conv", "batch_norm"] * 8
    assert op_names(mod.find(line_of(torch_models.ResNet18.forward, "self.fc"))) == ["reduce_mean", "reshape", "linear"]
    assert mod.params["layer4.1.bn2.running_var"].shape == (32,)
    assert not mod.state


class OutputAndState(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(5, 7)

    def forward(self, x):
        return self.lstm(x)


@pytest.mark.parametrize("reader", SCRIPTS + PROGRAMS)
def test_an_lstm_that_returns_output_and_state_appears_once(reader):
    mod = check(OutputAndState().eval(), tensor(4, 3, 5), readers=[reader])
    assert op_names(mod).count("lstm") == 1
    assert len(mod.outputs) == 3
    assert set(mod.params) == set(OutputAndState().state_dict())


class Pasted(torch.nn.Module):
    def forward(self, x):
        y = 1 - x
        y = 2 / y
        y = 3 - y
        a, b = y.mT, 5 * y
        if bool(x.sum() > 0):
            b = 7 + b
        c = torch.cat(
            [
                a.T,
                9 - b,
            ]
        )
        return c.T


@pytest.mark.parametrize("load", [lambda script: script, reloaded], ids=["live", "loaded"])
def test_reflected_operators_and_properties_keep_their_line(load):
    mod, _ = from_pytorch(load(torch.jit.script(Pasted().eval())), [("x", (2, 3))])
    expected = {
        "1 - x": ["negative", "add"],
        "2 / y": ["divide", "multiply"],
        "3 - y": ["negative", "add"],
        "y.mT": ["transpose", "multiply"],
        "7 + b": ["add"],
        "a.T": ["transpose"],
        "9 - b": ["negative", "add"],
        "c.T": ["transpose"],
    }
    found = {text: sorted(op_names(mod.find(line_of(Pasted.forward, text)))) for text in expected}
    assert found == {text: sorted(names) for text, names in expected.items()}


def test_a_comma_or_a_semicolon_in_a_modules_name():
    inner = torch.nn.Sequential(collections.OrderedDict({"a;b,c": torch.nn.Linear(4, 4)}))
    net = torch.nn.Sequential(collections.OrderedDict({"(3, 3)": inner})).eval()
    for reader in ("archive", "exported"):
        assert check(net, tensor(2, 4), readers=[reader]).main.body.span.origins[0].scope == "(3, 3).a;b,c"
