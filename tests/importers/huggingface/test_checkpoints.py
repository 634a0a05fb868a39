"""Folders that `save_pretrained` wrote, and one published model."""

import json

import numpy as np
import pytest
import torch

import span
from span.formats import open_named, open_source
from tests.importers.pytorch.test_transformers import ARCHITECTURES, build, transformers
from tests.support.commands import span_command
from tests.support.matching import assert_matches

pytestmark = pytest.mark.conformance


def saved(folder, name, kind="AutoModel", dtype=torch.float32):
    torch.manual_seed(0)
    model = getattr(transformers, kind).from_config(build(name).config).to(dtype).eval()
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_folder_needs_nothing_else(tmp_path, name):
    model = saved(tmp_path, name)
    source = open_source(tmp_path)
    with torch.no_grad():
        expected = model(**{key: torch.tensor(value) for key, value in source.examples.items()})
    assert_matches(span.run(source.mod, source.examples)[:1], [expected.last_hidden_state.numpy()])


def test_it_keeps_its_head_is_widened_and_follows_the_given_inputs(tmp_path):
    model = saved(tmp_path / "llama", "llama", "AutoModelForCausalLM", torch.bfloat16)
    np.save(tmp_path / "ids.npy", ids := np.arange(10, 20).reshape(2, 5))
    span_command("run", tmp_path / "llama", "--input", tmp_path / "ids.npy", "-o", tmp_path / "logits.npy")
    expected = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "llama", dtype=torch.float32)
    assert model.dtype == torch.bfloat16
    assert_matches([np.load(tmp_path / "logits.npy")], [expected(torch.tensor(ids)).logits.detach().numpy()])
    assert span.load(tmp_path / "llama", shape={"input_ids": (3, 4)}).inputs["attention_mask"].shape == (3, 4)
    assert span.compare(tmp_path / "llama").ok


def test_it_takes_the_inputs_and_outputs_of_the_model_beside_it(tmp_path):
    model, ids = saved(tmp_path / "bert", "bert"), torch.ones(2, 5, dtype=torch.int64)
    examples = {"input_ids": ids, "token_type_ids": ids * 0}
    model.pooler = None
    torch.onnx.export(model, (), tmp_path / "model.onnx", kwargs=examples, output_names=["last_hidden_state"])
    output = span_command("compare", tmp_path / "bert", tmp_path).stdout
    assert output.startswith("ok: bert matches") and "left out: pooler_output" in output


def test_a_picture_is_fitted_to_the_configuration(tmp_path):
    saved(tmp_path / "vit", "vit")
    pytest.importorskip("PIL.Image").new("RGB", (50, 70), "teal").save(tmp_path / "a.png")
    report = json.loads(span_command("run", tmp_path / "vit", "--input", tmp_path / "a.png", "--json").stdout)
    assert report["inputs"][0]["shape"] == [1, 3, 32, 32]


OWN_CODE = """
import pathlib
import transformers

pathlib.Path({marker!r}).touch()


class OwnConfig(transformers.BertConfig):
    model_type = "own"


class OwnModel(transformers.BertModel):
    config_class = OwnConfig
"""


def test_its_own_code_runs_only_with_trust(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder, marker = tmp_path / "own", tmp_path / "ran"
    saved(folder, "bert")
    (folder / "own.py").write_text(OWN_CODE.format(marker=str(marker)))
    own = {"auto_map": {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}, "architectures": ["OwnModel"]}
    config = json.loads((folder / "config.json").read_text()) | own | {"model_type": "own"}
    (folder / "config.json").write_text(json.dumps(config))
    assert "--trust" in span_command("check", folder, status=2).stderr and not marker.exists()
    assert type(open_named(folder, trust=True).model).__name__ == "OwnModel" and marker.exists()


def test_weights_that_it_lacks_are_pointed_out(tmp_path):
    saved(tmp_path, "bert")
    config = json.loads((tmp_path / "config.json").read_text()) | {"architectures": ["BertForSequenceClassification"]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.warns(UserWarning, match="no values for 2 weights, which are random: classifier.bias"):
        span.load(tmp_path)


def test_a_published_model_with_its_tokenizer():
    try:
        named = open_named("hf:distilbert/distilgpt2")
    except span.InvalidModelError as error:
        pytest.skip(str(error))
    ids = np.array([named.tokenizer()("One, two, three,").input_ids])
    mod = span.load(named, shape={"input_ids": ids.shape})
    assert named.tokenizer().decode(span.run(mod, [ids, np.ones_like(ids)])[0][0, -1].argmax()) == " four"
