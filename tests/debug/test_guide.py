"""The guide's commands, run on the guide's own example. Figures vary from machine to machine, and the words do not."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from span.cli.main import cli

GUIDE = (Path(__file__).parents[2] / "docs" / "finding-faults.md").read_text()
FILES = re.findall(r"```python\n(# (\w+\.py)\n.*?)```", GUIDE, re.DOTALL)
SESSIONS = re.findall(r"```console\n\$ span ([^\n]*)\n(.*?)```", GUIDE, re.DOTALL)


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    for package in ("torch", "onnxruntime", "onnxscript"):
        pytest.importorskip(package)
    folder = tmp_path_factory.mktemp("guide")
    for text, name in FILES:
        (folder / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        patch.delitem(sys.modules, "net", raising=False)
        runpy.run_path("prepare.py")
        del sys.modules["net"]
    return folder


def words(text):
    """Each line without its figures and versions. The rows of a ranking may change places, so only its title counts."""
    text = re.sub(r"(?s)(most error\n).*?\n\n", r"\1", text)
    figure = r"(?<![\w.:])-?(\d[\d.]*(e[-+]\d+)?(\+\w+)?|inf)\b"
    return [re.sub(figure, "#", line).split() for line in text.splitlines()]


def test_the_guide_covers_each_command():
    assert {command.split()[0] for command, _ in SESSIONS} == {"compare", "blame"}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("command", "shown"), SESSIONS, ids=[command[:40] for command, _ in SESSIONS])
def test_a_command_prints_what_the_guide_shows(example, monkeypatch, command, shown):
    monkeypatch.chdir(example)
    result = CliRunner().invoke(cli, shlex.split(command), catch_exceptions=False)
    expected = words(shown.removesuffix("...\n"))
    assert words(result.output)[: len(expected) if shown.endswith("...\n") else None] == expected
    assert result.exit_code == bool(re.match(r"mismatch|\S+ has nothing", shown))
