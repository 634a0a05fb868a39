import re
import runpy
import shlex
from pathlib import Path

import pytest

from tests.support.commands import span_command

GUIDE = (Path(__file__).parents[3] / "docs" / "precision.md").read_text()


def words(text):
    """Figures vary with torch's random numbers."""
    return [re.sub(r"(?<![\w.:])-?(\d[\d.]*(e[-+]\d+)?|inf|nan)\b", "#", line).split() for line in text.splitlines()]


@pytest.mark.conformance
def test_the_command_prints_what_the_guide_shows(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    Path("blocks.py").write_text(re.search(r"```python\n(# blocks.py\n.*?)```", GUIDE, re.DOTALL)[1])
    runpy.run_path("blocks.py")
    command, shown = re.search(r"```console\n\$ span ([^\n]*)\n(.*?)```", GUIDE, re.DOTALL).groups()
    assert words(span_command(*shlex.split(command)).output) == words(shown)
