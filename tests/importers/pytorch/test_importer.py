"""`from_pytorch` itself: its keywords, its files and its refusals."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

import span
from importers import from_pytorch
from tests.support.importing import op_names
from tests.support.matching import Ulps, assert_matches
from tests.support.pytorch_checks import arrays, check, prepared


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(7, 5)
        self.head = nn.Linear(5, 7)
        self.head.weight = self.embed.weight

    def forward(self, ids):
        return self.head(self.embed(ids).tanh())


IDS = torch.tensor([[1, 6, 0]])
MODEL = Tied().eval()


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("pytorch") / "tied.pt2"
    path.write_bytes(prepared("archive", MODEL, [IDS]))
    return path


def rewritten(archive, path, change):
    """A copy of the archive in which `change(name, data)` gives each entry."""
    with zipfile.ZipFile(archive) as source, zipfile.ZipFile(path, "w") as copy:
        for name in source.namelist():
            copy.writestr(name, change(name, source.read(name)))
    return path


@pytest.mark.parametrize("reader", ["loaded", "exported", "archive"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_tied_narrow_weights(reader, dtype):
    mod = check(Tied().to(dtype).eval(), IDS, readers=[reader], tolerance=Ulps(2, summed=True))
    assert sorted((weight.shape, weight.dtype.name) for weight in mod.params.values()) == [
        (shape, str(dtype).removeprefix("torch.")) for shape in [(7,), (7, 5)]
    ]


@pytest.mark.parametrize("reader", ["traced", "exported"])
def test_a_live_models_weights_are_copied(reader):
    source = prepared(reader, MODEL, [IDS])
    mod, params = from_pytorch(source, [("ids", ((1, 3), torch.int64))], freeze_params=False)
    with torch.no_grad():
        for parameter in source.parameters():
            parameter.zero_()
    assert list(mod.inputs) == ["ids", *params]
    assert_matches(span.run(span.bind_params_by_name(mod, params), [IDS]), arrays(MODEL(IDS)))


def test_a_custom_converter_overrides_a_built_in_one():
    mod, _ = from_pytorch(
        MODEL, None, {"aten::tanh": lambda inputs, attrs: span.ops.exp(inputs[0])}, example_inputs=IDS
    )
    assert op_names(mod.find("tanh")) == ["exp"]


def test_a_pt2_file_needs_no_torch(archive):
    script = f"""
import sys; sys.modules["torch"] = None
import span
mod = span.load({str(archive)!r})
assert not any(weight.flags.owndata for weight in mod.params.values())
print(span.run(mod, [{IDS.tolist()}])[0].tolist())
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert_matches(np.array(json.loads(printed), np.float32), arrays(MODEL(IDS))[0])


def test_a_torchscript_file(tmp_path):
    torch.jit.save(prepared("traced", MODEL, [IDS]), tmp_path / "modèle sans nom")
    with pytest.raises(span.InputError, match="--shape ids="):
        span.load(tmp_path / "modèle sans nom")
    mod = span.load(tmp_path / "modèle sans nom", shape={"ids": ("n", 3)}, dtype={"ids": "int64"})
    assert_matches(span.run(mod, [IDS]), arrays(MODEL(IDS)))


def test_a_torchscript_file_from_a_gpu(tmp_path):
    torch.jit.save(prepared("traced", MODEL, [IDS]), tmp_path / "cpu.pt")
    path = rewritten(
        tmp_path / "cpu.pt", tmp_path / "gpu.pt", lambda _, data: data.replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:0")
    )
    assert b"cuda:0" in path.read_bytes()
    assert_matches(span.run(from_pytorch(path, [("ids", ((1, 3), "int64"))])[0], [IDS]), arrays(MODEL(IDS)))


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("saved", [nn.Linear(2, 3), MODEL.state_dict()])
def test_weights_without_a_graph(tmp_path, saved, zipped):
    torch.save(saved, tmp_path / "model.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(span.InvalidModelError, match=r"holds no graph(.|\n)*torch\.export\.export"):
        span.load(tmp_path / "model.pt", trust=True)


def test_a_pickled_weight_needs_trust(archive, tmp_path):
    path = rewritten(
        archive, tmp_path / "m.pt2", lambda _, data: data.replace(b'"use_pickle": false', b'"use_pickle": true')
    )
    with pytest.raises(span.InvalidModelError, match="trust=True"):
        span.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda name, data: data[:-4] if name.endswith("weight_0") else data, "do not hold its shape"),
        (lambda name, data: data[:200] if name.endswith("model.json") else data, "damaged"),
        (
            lambda name, data: data.replace(
                b'"arg": {"as_tensor": {"name": "embedding"', b'"arg": {"as_tensor": {"name": "tanh"'
            ),
            "before anything defines it",
        ),
    ],
)
def test_a_damaged_archive(archive, tmp_path, change, message):
    with pytest.raises(span.InvalidModelError, match=message):
        span.load(rewritten(archive, tmp_path / "m.pt2", change))


def test_a_cut_off_archive(archive, tmp_path):
    (tmp_path / "m.pt2").write_bytes(archive.read_bytes()[:1500])
    with pytest.raises(span.InvalidModelError, match="cut off"):
        span.load(tmp_path / "m.pt2")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((MODEL,), "example_inputs"),
        ((MODEL.state_dict(),), "no graph"),
        ((42,), "expected a TorchScript module"),
        ((MODEL, [(1, 3)]), "input_infos is a list such as"),
    ],
)
def test_what_is_not_a_graph(arguments, message):
    with pytest.raises(span.SpanError, match=message):
        from_pytorch(*arguments)


@pytest.mark.filterwarnings("ignore")
def test_a_file_for_the_lite_interpreter(tmp_path):
    script = torch.jit.script(nn.Sequential(nn.Conv2d(2, 3, 1), nn.ReLU()).eval())
    script._save_for_lite_interpreter(str(tmp_path / "plain.ptl"))
    assert list(span.load(tmp_path / "plain.ptl", shape={"input": (1, 2, 4, 4)}).outputs) == ["output"]
