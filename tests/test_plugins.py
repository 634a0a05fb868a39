import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

EXTENSION = Path(__file__).parents[1] / "examples" / "extension"


@pytest.fixture
def python(tmp_path):
    """Runs Python with the example package visible, as an installation would leave it."""
    project = tomllib.loads((EXTENSION / "pyproject.toml").read_text())["project"]
    info = tmp_path / "span_recipes-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    entries = [f"{name} = {value}" for name, value in project["entry-points"]["span.importers"].items()]
    (info / "entry_points.txt").write_text("\n".join(["[span.importers]", *entries]))
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [tmp_path, EXTENSION]))}
    return lambda *words: subprocess.check_output([sys.executable, *words], env=environment, text=True)


def test_a_package_adds_a_format_an_op_and_a_target(python):
    recipe = EXTENSION / "squash.recipe"
    assert "softsign(%x) /* squash @ squash.recipe:2 */" in python("-m", "span", "show", recipe)
    report = json.loads(python("-m", "span", "run", recipe, "--target", "tiny", "--input", "x=1,-3,0", "--json"))
    assert (report["outputs"][0]["min"], report["outputs"][0]["max"]) == (0, 0.75)


def test_its_op_and_target_are_found_by_name_without_importing_it(python):
    script = (
        "import span; f = span.create_executor('vm', target='tiny').evaluate(span.Call('softsign', [span.var('x')]))"
    )
    assert python("-c", f"{script}; print(f(3.0))") == "0.75\n"


def test_compare_uses_its_reference_and_its_runtime(python):
    script = f"""
import span
recipe = {str(EXTENSION / "squash.recipe")!r}
print(*span.compare(recipe).notes)
print(span.compare(recipe, on="stove").status)
print(span.compare(recipe, on="stove", on_options={{"shortcuts": "yes"}}).first_divergence.span.describe())
"""
    notes, status, fault = python("-c", script).splitlines()
    assert "compared with the cookbook" in notes and status == "ok"
    assert fault.startswith("squash") and fault.endswith("squash.recipe:2")


def test_profile_uses_its_runtime(python):
    report = python("-m", "span", "profile", EXTENSION / "squash.recipe", "--on", "stove", "--by", "line")
    assert "squash.recipe:2" in report and "stove" in report


def test_export_uses_its_exporter(python, tmp_path):
    original, copy = EXTENSION / "squash.recipe", tmp_path / "copy.recipe"
    python("-m", "span", "export", original, "-o", copy)
    assert python("-m", "span", "compare", original, copy).startswith("ok")
