"""The public names are exactly those of docs/api.md, with the parameters that it gives."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

from span.cli.main import cli

PAGE = (Path(__file__).parents[1] / "docs" / "api.md").read_text()
SECTIONS = dict(re.findall(r"^## (.+)\n((?:(?!## ).*\n)*)", PAGE, re.MULTILINE))


def documented_parameters(function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.kind is not p.VAR_KEYWORD]
    positional = [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
    keywords = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
    return ", ".join([*positional, "*", *keywords] if keywords else positional)


@pytest.mark.parametrize("name", ["importers", "span", "span.ops", "span.passes", "span.partition"])
def test_a_packages_names_are_the_documented_ones(name):
    package = importlib.import_module(name)
    table = "\n".join(line for line in SECTIONS[name].split("\n") if line.startswith("|"))
    documented = dict(re.findall(r"`(\w+)(\(.*?\))?`", table))
    assert sorted(documented) == sorted(package.__all__)
    for member, parameters in documented.items():
        public = getattr(package, member)
        assert not parameters or parameters == f"({documented_parameters(public)})", member


def test_the_commands_are_the_documented_ones():
    assert sorted(re.findall(r"`span\s(\w+)`", SECTIONS["Commands"])) == cli.list_commands(None)
