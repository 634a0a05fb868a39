"""`FILE.py:FUNCTION`."""

import json
import sys

import numpy as np
import onnx
import pytest

import span
from tests.support.commands import span_command

NET = """
import torch
from sizes import WIDTH

print("building")


class Net(torch.nn.Module):
    def forward(self, pair):
        return pair[0] * 2 + pair[1]


def build():
    with open(__file__ + ".calls", "a") as calls:
        calls.write("x")
    return Net().eval(), ((torch.ones(WIDTH), torch.arange(3.0)),)


def bare():
    return Net()


def broken():
    return 1 / 0
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "sizes", raising=False)
    (tmp_path / "sizes.py").write_text("WIDTH = 3")
    (tmp_path / "net.py").write_text(NET)
    return tmp_path / "net.py"


def save_sum(path, factor=2):
    text = f"""<ir_version: 9, opset_import: ["": 17]> net (float[3] a, float[3] b) => (float[3] y)
        <float k = {{{factor}}}> {{ t = Mul(a, k)  y = Add(t, b) }}"""
    onnx.save(onnx.parser.parse_model(text), path)


def test_the_model_has_its_files_lines_and_the_process_is_left_alone(script):
    path, arguments = list(sys.path), list(sys.argv)
    mod = span.load("net.py:build", capture="eager")
    assert list(mod.inputs) == ["pair_0", "pair_1"]
    assert {expr.span.location.text for expr in mod.find("net.py:10")} == {"return pair[0] * 2 + pair[1]"}
    assert (sys.path, sys.argv) == (path, arguments)


def test_commands_run_on_its_examples_and_build_it_once(script):
    report = json.loads(span_command("run", "net.py:build", "--capture", "eager", "--json").stdout)
    assert (report["outputs"][0]["min"], report["outputs"][0]["max"]) == (2, 4)
    save_sum("sum.onnx")
    result = span_command("compare", "net.py:build", "sum.onnx", "--capture", "eager", "--on", "none")
    assert result.stdout.startswith("ok: net.py:build matches sum.onnx")
    assert script.with_suffix(".py.calls").read_text() == "xx"


def test_it_may_give_a_file_and_lie_in_a_package(script):
    save_sum("sum.onnx", factor=3)
    (script.parent / "zoo_of_models").mkdir()
    (script.parent / "zoo_of_models" / "__init__.py").write_text("FILE = 'sum.onnx'")
    (script.parent / "zoo_of_models" / "a.py").write_text("from . import FILE\nget = lambda: (FILE, None)")
    assert span.run(span.load("zoo_of_models/a.py:get"), np.ones((2, 3), "float32").tolist())[0].tolist() == [4] * 3


def test_a_real_file_of_that_name_comes_first(script):
    save_sum("net.py:build")
    assert list(span.load("net.py:build").inputs) == ["a", "b"]


def test_no_command_writes_over_the_file(script):
    assert "would be lost" in span_command("show", "net.py:build", "-o", "net.py", status=2).stderr
    assert script.read_text() == NET


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("net.py", "as FILE.py:FUNCTION"),
        ("other.py:build", "cannot open other.py"),
        ("net.py:make", "no function make; it defines build, bare, broken"),
        ("net.py:bare", "must return (model, example_inputs), not a Net"),
        ("net.py:broken", "failed at net.py:24: ZeroDivisionError"),
    ],
)
def test_mistakes(script, name, reason):
    assert reason in span_command("show", name, status=2).stderr


@pytest.mark.filterwarnings("ignore")
def test_its_examples_give_a_scripted_model_its_shapes(script):
    script.write_text("import torch\nget = lambda: (torch.jit.script(torch.nn.ReLU()), (torch.eye(2, 3),))")
    assert span.load("net.py:get").inputs["input"].shape == (2, 3)
    assert span.compare("net.py:get").ok


@pytest.mark.conformance
@pytest.mark.parametrize(
    "arguments",
    [
        ["check"],
        ["blame", "net.py:10"],
        ["profile"],
        ["numerics"],
        ["optimize"],
        ["explore"],
        ["export", "-o", "a.onnx"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_other_commands_take_it(script, arguments):
    assert span_command(arguments[0], "net.py:build", *arguments[1:]).output
    assert script.with_suffix(".py.calls").read_text() == "x"
