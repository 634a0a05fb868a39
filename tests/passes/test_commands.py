import json

import pytest
from click.testing import CliRunner

import span
from span import ops
from span.cli.main import cli
from tests.support.rewrites import module, node, op_names, tensor, weight


@pytest.fixture
def invoke(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dense = node("fc", ops.linear(tensor("x", "batch", 3), weight("w", 4, 3)))
    span.save(module(node("act", ops.relu(node("scale", dense * 2.0)))), "m.span")
    return lambda line: CliRunner().invoke(cli, line.split())


def test_optimize_reports_what_changed_and_may_write_over_its_input(invoke):
    result = invoke("optimize m.span -o m.span")
    assert result.exit_code == 0
    assert "fold_into_layers  -1 multiply" in result.output
    assert "3 -> 2 ops" in result.output
    assert op_names(span.load("m.span")) == ["linear", "relu"]
    assert "nothing to simplify" in invoke("optimize m.span").output


def test_optimize_as_json(invoke):
    report = json.loads(invoke("optimize m.span --json").output)
    assert report["passes"] == {"fold_into_layers": {"multiply": -1}}
    assert report["after"] == {"ops": 2, "weight_bytes": 48}


def test_extract_writes_the_part(invoke):
    assert invoke("extract m.span --from fc --to scale --shape x=2,3 -o part.span").exit_code == 0
    part = span.load("part.span")
    assert (op_names(part), part.inputs) == (["multiply"], {"fc": span.TensorType((2, 4))})
    assert "relu(%scale) /* act" in invoke("extract m.span --from scale").output


@pytest.mark.parametrize(
    ("line", "message"), [("extract m.span", "--from NODE"), ("extract m.span --to no", "no node")]
)
def test_extract_refuses_bad_usage(invoke, line, message):
    result = invoke(line)
    assert result.exit_code == 2
    assert message in result.output
