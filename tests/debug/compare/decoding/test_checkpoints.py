"""Checkpoints with random weights, against what real exporters and quantisers make of them."""

import json

import pytest

pytest.importorskip("transformers")
pytest.importorskip("onnxruntime")

import torch

import span
from benchmarks.generation_faults import cases
from benchmarks.generation_faults.builds import byte_tokenizer, random_model, save_checkpoint, to_int4, torch_export
from tests.support.commands import span_command

pytestmark = pytest.mark.filterwarnings("ignore")

SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "initializer_range": 0.2}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    model = random_model("llama", num_attention_heads=2, num_key_value_heads=1, **SIZES)
    return (
        model,
        save_checkpoint(model, folder / "checkpoint"),
        torch_export(model, folder / "model.onnx", dynamo=False),
    )


@pytest.fixture
def built(tmp_path_factory, monkeypatch):
    pytest.importorskip("onnxruntime_genai")
    monkeypatch.setattr(cases, "FOLDER", tmp_path_factory.getbasetemp() / "built")

    def build(family, fault):
        case = cases.Case(family, "genai", fault, seed=0)
        return case, *case.truth()

    return build


def written_by(model, prompt):
    tokens = byte_tokenizer()(prompt, return_tensors="pt")["input_ids"]
    return byte_tokenizer().decode(model.generate(tokens, do_sample=False, max_new_tokens=3)[0, tokens.shape[1] :])


def test_a_checkpoint_matches_its_export_and_writes_what_generate_does(llama):
    model, checkpoint, path = llama
    options = ["--prompt", "Once upon", "--prompt", "The", "--steps", 3, "--json"]
    found = json.loads(span_command("compare", checkpoint, path, *options).stdout)
    assert found["texts"] == found["other_texts"] == [written_by(model, "Once upon"), written_by(model, "The")]


def test_a_live_model_beside_a_file_with_a_cache_decodes_unasked(llama):
    report = span.compare(llama[0], llama[2])
    assert report.ok and len(report.steps) == 8 and "the prompt was made up from seed 0" in report.notes


def test_int4_has_no_fault_and_its_layers_are_ranked(llama, tmp_path):
    report = span.compare(llama[1], to_int4(llama[2], tmp_path / "int4.onnx"), prompt="Once upon", steps=3)
    assert not report.faults and "once the rounded weights are put back" in str(report)
    assert len({row.span.scope for row in report.ranking if row.cause == "weights"}) == 8


@pytest.mark.conformance
def test_one_checkpoint_is_held_to_its_own_steps_and_other_commands_take_the_prompt(llama):
    model, checkpoint, _ = llama
    assert span.compare(checkpoint, prompt="Once", steps=2).ok
    found = json.loads(span_command("run", checkpoint, "--prompt", "The", "--steps", 3, "--json").stdout)
    assert found["texts"] == [written_by(model, "The")]
    span_command("profile", checkpoint, "--prompt", "The", "--steps", 3)


@pytest.mark.conformance
def test_a_model_that_reads_its_text_in_one_call_is_given_the_tokens(tmp_path):
    import transformers

    model = transformers.BertModel(transformers.BertConfig(vocab_size=288, num_attention_heads=2, **SIZES)).eval()
    tokens, names = torch.ones(2, 4).long(), ["input_ids", "attention_mask"]
    axes = {name: {0: "batch", 1: "length"} for name in names}
    path = save_checkpoint(model, tmp_path / "bert") / "exported.onnx"

    class Wrapper(torch.nn.Sequential):
        def forward(self, tokens, mask):
            return self[0](input_ids=tokens, attention_mask=mask, return_dict=False)

    options = {"input_names": names, "output_names": ["last_hidden_state", "pooler_output"], "dynamic_axes": axes}
    torch.onnx.export(Wrapper(model).eval(), (tokens, torch.ones_like(tokens)), path, dynamo=False, **options)
    report = span.compare(tmp_path / "bert", path, prompt=["Once upon", "The"])
    assert report.ok and report.outputs[0].size == 2 * len("Once upon") * SIZES["hidden_size"]


@pytest.mark.conformance
@pytest.mark.parametrize("precision", cases.PRECISIONS)
@pytest.mark.parametrize(
    ("fault", "part", "line"),
    [
        ("rotary_pairing", "rotary embedding", "rotate_half"),
        ("positions_off_by_one", "rotary embedding", "cos"),
        ("sliding_window", "mask", "attention_mask"),
        ("score_scale", "scores before the softmax", "scaling"),
        ("smooth_softmax", "softmax", "softmax"),
        ("swapped_cache", "cache", "cat"),
    ],
)
def test_a_fault_inside_grouped_attention_is_placed_at_its_part(built, precision, fault, part, line):
    case, step, modules = built("llama", fault)
    report = span.compare(case.folder / "checkpoint", case.build(precision), prompt=case.prompts, steps=cases.STEPS)
    found = report.first_divergence
    assert (found.step, [found.span.scope]) == (step, modules), report
    assert found.note.startswith(f"in the {part} of GroupQueryAttention") and line in found.span.location.text, report


@pytest.mark.conformance
@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_sound_builds_by_the_builder(built, family):
    case, *_ = built(family, "")
    assert span.compare(case.folder / "checkpoint", case.build("float32"), prompt=case.prompts).ok
    report = span.compare(case.folder / "checkpoint", case.build("int4"), prompt=case.prompts)
    assert not report.faults and "model.layers.0.self_attn.k_proj" in {row.span.scope for row in report.ranking}


@pytest.mark.conformance
def test_one_call_of_two_builds_has_a_cache_that_fits_and_blames_no_packed_product(built):
    case, *_ = built("llama", "")
    report = span.compare(case.build("float32") / "model.onnx", case.build("int4") / "model.onnx")
    assert not report.faults and report.samples == 2 and all(row.name == row.other_name for row in report.outputs)
