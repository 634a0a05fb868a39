import configparser
import subprocess
import sys
from pathlib import Path

import pytest

import span
from span.support import extras


def test_a_missing_framework_gives_the_line_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(span.MissingDependencyError, match=r'Reading this needs torch.*\n  pip install "\.\[torch\]"'):
        extras.require("torch.jit", "Reading this")


def test_every_extra_that_an_error_names_exists():
    setup = configparser.ConfigParser()
    setup.read(Path(__file__).parents[1] / "setup.cfg")
    assert set(extras._EXTRA_OF_PACKAGE.values()) <= set(setup["options.extras_require"])


def test_importing_span_showing_help_and_telling_a_format_load_nothing_heavy():
    script = """
import sys, importers, span, span.formats, span.cli.main
span.cli.main.cli(["--help"], standalone_mode=False)
try:
    span.formats.detect_format(span.__file__)
except span.InvalidModelError:
    print(sorted({"onnx", "ml_dtypes", "scipy", "torch", "tensorflow", "onnxruntime", "rich"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1] == "[]"
