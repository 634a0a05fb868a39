"""The guide's commands print what it shows, on a processor that has the fault."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx.reference import ReferenceEvaluator

from span.cli.main import cli
from tests.support.onnx_models import run_in_onnxruntime

GUIDE = (Path(__file__).parents[3] / "docs" / "wrong-on-my-device.md").read_text()


def printed(command):
    program, *arguments = shlex.split(command)
    if program == "span":
        return CliRunner().invoke(cli, arguments, prog_name="span", catch_exceptions=False).output
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True).stdout


def without_versions(text):
    return re.sub(r"onnxruntime \d[\w.]*\w", "onnxruntime", text)


def test_the_commands_print_what_the_guide_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(# network.py\n.*?)```", GUIDE, re.DOTALL)[1], {})
    model, inputs = onnx.load("net.onnx"), {"image": np.load("image.npy")}
    model.opset_import[0].version = 19  # The oldest that ONNX's own evaluator dequantises.
    if np.allclose(run_in_onnxruntime(model, inputs)[0], ReferenceEvaluator(model).run(None, inputs)[0], atol=0.25):
        pytest.skip("onnxruntime's products do not saturate on this processor")
    for command, shown in re.findall(r"```console\n\$ ([^\n]*)\n(.*?)```", GUIDE, re.DOTALL):
        assert without_versions(printed(command)) == without_versions(shown)
