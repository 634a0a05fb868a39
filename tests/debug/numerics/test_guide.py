import re
import shlex
from pathlib import Path

from tests.support.commands import span_command

GUIDE = (Path(__file__).parents[3] / "docs" / "numerics.md").read_text()


def test_the_command_prints_what_the_guide_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(# energy.py\n.*?)```", GUIDE, re.DOTALL)[1], {})
    command, shown = re.search(r"```console\n\$ span ([^\n]*)\n(.*?)```", GUIDE, re.DOTALL).groups()
    assert span_command(*shlex.split(command), status=1).output == shown
