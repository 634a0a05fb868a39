"""The package as users get it: installed outside the checkout, with no extras."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.shared_models import model_path

CHECKOUT = Path(__file__).parents[1]
pytestmark = pytest.mark.conformance


def output_of(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(autouse=True)
def _without_the_checkout(monkeypatch):
    """With the checkout on the path, pip would take the package for installed."""
    monkeypatch.delenv("PYTHONPATH", raising=False)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    output_of(sys.executable, "-m", "venv", folder)
    return folder / "bin"


@pytest.fixture(scope="module")
def pt2_file(tmp_path_factory):
    import torch

    path = tmp_path_factory.mktemp("models") / "net.pt2"
    net = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.ReLU()).eval()
    torch.export.save(torch.export.export(net, (torch.ones(2, 3),)), path)
    return path


@pytest.mark.parametrize("source", ["git", "wheel"])
def test_an_installation_imports_and_runs_models(source, programs, pt2_file, tmp_path):
    requirement = f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        output_of(programs / "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, requirement)
        [requirement] = tmp_path.glob("modelspan-*.whl")
        tracked = output_of("git", "ls-files", "span", "importers", cwd=CHECKOUT).split()
        assert "span/py.typed" in tracked and set(tracked) <= set(zipfile.ZipFile(requirement).namelist())
    output_of(programs / "pip", "uninstall", "--yes", "modelspan")
    output_of(programs / "pip", "install", "--no-compile", requirement)
    for model in (pt2_file, model_path("onnx/mnist_cntk.onnx"), model_path("tflite/resnet8_int8.tflite")):
        assert "output" in output_of(programs / "span", "run", model, cwd=tmp_path)
    for command in (["explore"], ["export", "--format", "c", "-o", "out"]):
        assert "wrote" in output_of(programs / "span", *command, pt2_file, cwd=tmp_path)
    for file, extra in [("tensorflow/cifar_cnn.pb", "tensorflow"), ("pytorch/steerable_nafx.pt", "torch")]:
        assert f'pip install ".[{extra}]"' in output_of(
            programs / "span", "show", model_path(file), status=2, cwd=tmp_path
        )
