"""A .pt2 file with one field or a few bytes changed either imports or gives a SpanError."""

import io
import json
import random
import zipfile

import pytest
import torch
from torch import nn

import span
from tests.support.pytorch_checks import prepared, tensor

ODD_VALUES = [None, -1, 0, 2**62, 1.5, True, "x", [], [1], {}]


@pytest.fixture(scope="module")
def archive():
    model = nn.Sequential(nn.Conv1d(2, 3, 2), nn.BatchNorm1d(3), nn.ReLU(inplace=True), nn.AdaptiveMaxPool1d(2)).eval()
    return prepared("archive", model, [tensor(3, 2, 7)], ({0: torch.export.Dim("n", max=9)},))


def fields(value):
    """Every (container, key) in a JSON document."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from fields(item)


def imports(path):
    try:
        return bool(str(span.load(path)))
    except span.SpanError as error:
        assert str(error)
        return False


def test_changed_fields(archive, tmp_path):
    with zipfile.ZipFile(io.BytesIO(archive)) as source:
        entries = {name: source.read(name) for name in source.namelist()}
    generator, outcomes = random.Random(0), set()
    for round_ in range(200):
        ending = "models/model.json" if round_ % 4 else "weights_config.json"
        name = next(name for name in entries if name.endswith(ending))
        document = json.loads(entries[name])
        container, key = generator.choice(list(fields(document)))
        container[key] = generator.choice(ODD_VALUES)
        with zipfile.ZipFile(tmp_path / f"{round_}.pt2", "w") as copy:
            for entry, data in {**entries, name: json.dumps(document)}.items():
                copy.writestr(entry, data)
        outcomes.add(imports(tmp_path / f"{round_}.pt2"))
    assert outcomes == {True, False}


def test_changed_bytes(archive, tmp_path):
    generator, outcomes = random.Random(0), set()
    for round_ in range(150):
        data = bytearray(archive)
        for _ in range(2):
            # The zip's directory is at the end.
            data[-generator.randrange(1, 1500 if round_ % 2 else len(data))] = generator.randrange(256)
        (tmp_path / f"{round_}.pt2").write_bytes(data)
        outcomes.add(imports(tmp_path / f"{round_}.pt2"))
    assert outcomes == {True, False}
