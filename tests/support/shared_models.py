"""The public models that may lie beside the checkout, described by their manifest. None is in the repository."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import span

FOLDER = Path(os.environ.get("MODELSPAN_MODELS", Path(__file__).parents[3] / "shared" / "models"))
_MANIFEST = FOLDER / "manifest.json"
ENTRIES = {entry["file"]: entry for entry in json.loads(_MANIFEST.read_text())} if _MANIFEST.exists() else {}
# These run in their framework, but need string hashing and packed quantised weights.
_BEYOND_SCOPE = ("tensorflow/guesslang", "pytorch/silero_micro.jit")


def model_path(file):
    if file not in ENTRIES:
        pytest.skip(f"needs {file} from the folder of public models (set MODELSPAN_MODELS)")
    return FOLDER / file


def runnable(prefix=""):
    """For `parametrize`: the files under `prefix` that their own framework runs, or one case that skips."""
    files = [file for file, entry in ENTRIES.items() if entry["runs"] is True and file not in _BEYOND_SCOPE]
    return [file for file in files if file.startswith(prefix)] or [f"{prefix}*"]


def model_inputs(file, seed=0):
    """Seeded inputs by name, within the ranges that the manifest gives."""
    model_path(file)
    generator = np.random.default_rng(seed)
    inputs = {}
    for spec in ENTRIES[file]["inputs"]:
        dtype = np.dtype({"int": "int64", "string": "object"}.get(spec["dtype"], spec["dtype"]))
        if "value" in spec:
            value = np.broadcast_to(np.array(spec["value"], dtype), spec["shape"])
        elif dtype.kind == "f":
            value = generator.uniform(spec.get("low", -1), spec.get("high", 1), spec["shape"])
        else:
            limits = np.iinfo(dtype)
            value = generator.integers(spec.get("low", limits.min), spec.get("high", limits.max + 1), spec["shape"])
        inputs[spec["name"]] = np.array(value, dtype)
    return inputs


def load_model(file, static=False, **options):
    """Import a model with the options that it needs. With `static`, every input has the manifest's shape."""
    path, entry = model_path(file), ENTRIES[file]
    if static or entry["format"] in ("graphdef", "torchscript"):
        options.setdefault("shape", {spec["name"]: spec["shape"] for spec in entry["inputs"]})
    if entry["format"] == "graphdef":
        options.setdefault("outputs", entry["outputs"])
    return span.load(path, **options)
