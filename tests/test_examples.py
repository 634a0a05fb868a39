import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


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
