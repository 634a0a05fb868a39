import runpy
import sys
from pathlib import Path

import pytest

from tests.support.commands import span_command

ROOT = Path(__file__).parents[1]
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_runs(example, capfd, monkeypatch, tmp_path):
    if example.stem in ("import_tensorflow", "import_tflite"):
        pytest.importorskip("tensorflow")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(example)])
    runpy.run_path(str(example), run_name="__main__")
    printed = capfd.readouterr().out
    assert printed.strip()
    if example.stem.startswith("import_"):
        assert "def @main(" in printed and " */" in printed


def test_the_fault_in_the_readme_is_found(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / "export_fault.py"))
    printed = span_command("compare", "density.pt2", "density.onnx", status=1).output.splitlines()
    readme = (ROOT / "README.md").read_text().splitlines()
    assert all(line in readme for line in [*printed[:7], printed[8]])
