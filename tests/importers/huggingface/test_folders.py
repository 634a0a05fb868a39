"""Folders of ONNX exports, and names on the hub, for which a folder stands in."""

import fnmatch
import json
import shutil
from pathlib import Path

import onnx
import pytest

import span
from span.formats import open_named, source_of
from tests.support.commands import span_command

MODEL = onnx.parser.parse_model(
    '<ir_version: 9, opset_import: ["": 17]> net (float[3] x) => (float[3] y) { y = Tanh(x) }'
).SerializeToString()
SPLIT = ["encoder_model.onnx", "decoder_model.onnx", "decoder_with_past_model.onnx", "decoder_model_merged.onnx"]


def folder_of(folder, *names, **settings):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(MODEL)
    for stem, content in settings.items():
        (folder / f"{stem}.json").write_text(json.dumps(content))
    return folder


@pytest.mark.parametrize(
    ("names", "settings", "chosen"),
    [
        (["model.onnx"], {}, "model.onnx"),
        (["model.onnx", "model_quantized.onnx"], {"config": {}}, "model.onnx"),
        (["model_quantized.onnx"], {"config": {}}, "model_quantized.onnx"),
        (["onnx/model.onnx"], {"config": {}}, "onnx/model.onnx"),
        (["smol.onnx"], {"config": {}}, "smol.onnx"),
        (["a.onnx", "model.onnx"], {"genai_config": {"model": {"decoder": {"filename": "a.onnx"}}}}, "a.onnx"),
    ],
)
def test_a_folder_stands_for_its_file(tmp_path, names, settings, chosen):
    assert source_of(span.load(folder_of(tmp_path, *names, **settings))).path == tmp_path / chosen


def test_its_file_runs_on_a_runtime_under_the_folders_name(tmp_path):
    folder = folder_of(tmp_path / "built", "model.onnx")
    assert span_command("compare", folder).stdout.startswith("ok: built matches")
    assert "is a part of" in span_command("show", folder, "-o", folder / "model.onnx", status=2).stderr


def test_parts_have_their_roles_and_a_command_asks_for_one(tmp_path):
    named = open_named(folder_of(tmp_path, *SPLIT, config={"model_type": "t5"}))
    roles = ["encoder", "decoder", "decoder_with_past", "decoder_merged"]
    assert named.parts == {role: tmp_path / name for role, name in zip(roles, SPLIT, strict=True)}
    assert (named.settings("config"), named.settings("generation_config")) == ({"model_type": "t5"}, {})
    assert str(tmp_path / SPLIT[0]) in span_command("show", tmp_path, status=2).stderr
    with pytest.raises(span.InvalidModelError, match="no tokenizer"):
        named.tokenizer()


@pytest.mark.parametrize(
    ("names", "settings", "reason"),
    [
        (["model_q4.onnx", "model_fp16.onnx"], {}, "give the path of one"),
        ([], {"genai_config": []}, "JSON object"),
        ([], {"genai_config": {"model": {}}}, "names no model file"),
        ([], {"genai_config": {"model": {"decoder": {"filename": "a.onnx"}}}}, "missing"),
        ([], {"genai_config": {"model": {"decoder": {"filename": "../a.onnx"}}}}, "not a file inside"),
        (["pytorch_model.bin"], {"config": {}}, "weights are a pickle.*--trust"),
        (["a.bin"], {"config": {}, "model.safetensors.index": {"weight_map": {"w": "a.bin"}}}, "a pickle.*--trust"),
        (["model.safetensors"], {"config": {"transformers_weights": "adapter_model.bin"}}, "--trust"),
        (["model.safetensors"], {"config": {"text_config": {"attn_implementation": "a/b"}}}, "kernel.*--trust"),
        (["model.safetensors"], {"config": {}, "adapter_config": {}}, "adapter.*--trust"),
    ],
)
def test_refusals(tmp_path, names, settings, reason):
    with pytest.raises(span.InvalidModelError, match=reason):
        span.load(folder_of(tmp_path, *names, **settings))


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """What is put in this folder is on the hub as owner/name, and is downloaded to the folder `cache` beside it."""
    remote, cache = tmp_path / "remote", tmp_path / "cache"

    def snapshot_download(name, *, revision, allow_patterns, ignore_patterns):
        if name != "owner/name" or revision not in (None, "v1"):
            raise OSError("404 Client Error")
        for path in filter(Path.is_file, remote.rglob("*")):
            relative = path.relative_to(remote).as_posix()
            allowed, ignored = (
                any(fnmatch.fnmatch(relative, x) for x in xs) for xs in (allow_patterns, ignore_patterns)
            )
            if allowed and not ignored:
                (cache / relative).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, cache / relative)
        return str(cache)

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    monkeypatch.chdir(tmp_path)
    remote.mkdir()
    return remote


OTHERS = ["pytorch_model.bin", "modeling.py", "onnx/model.onnx", "onnx/model_q4.onnx"]


@pytest.mark.parametrize(
    ("names", "trust", "fetched"),
    [
        (["model.safetensors", *OTHERS], False, {"model.safetensors"}),
        (OTHERS, False, {"onnx/model.onnx"}),
        (OTHERS[:2], True, set(OTHERS[:2])),
    ],
)
def test_only_what_is_read_is_downloaded(repository, names, trust, fetched):
    folder_of(repository, *names, config={})
    folder = open_named("hf:owner/name@v1", trust=trust).folder
    assert {x.relative_to(folder).as_posix() for x in folder.rglob("*") if x.is_file()} == {"config.json", *fetched}


def test_names_on_the_hub_in_commands(repository):
    folder_of(repository, "pytorch_model.bin", config={})
    assert "--trust" in span_command("show", "hf:owner/name", status=2).stderr
    assert "cannot download hf:owner/other: 404" in span_command("show", "hf:owner/other", status=2).stderr
    assert "hf:OWNER/NAME" in span_command("show", "hf:a/b/c", status=2).stderr
    folder_of(repository, "model.onnx")
    assert "tanh" in span_command("show", "hf:owner/name").stdout
    Path("hf:mine").write_bytes(MODEL)
    assert "tanh" in span_command("show", "hf:mine").stdout
