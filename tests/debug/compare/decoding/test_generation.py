"""Comparing two language models as they decode, whatever their caches."""

import json

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("onnxruntime")

import span
from tests.support import decoders
from tests.support.commands import span_command
from tests.support.decoders import KINDS, PROMPTS, Growing, expected_logits, export
from tests.support.explorer_page import data_in
from tests.support.onnx_models import run_in_onnxruntime


@pytest.fixture
def exported(tmp_path_factory):
    return lambda kind: decoders.exported(kind, tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def shifted(tmp_path_factory):
    """Its positions are off by one from the sixth on, which the first prompt reaches in step 2."""
    path = tmp_path_factory.mktemp("shifted") / "model.onnx"
    return export(Growing(shift=lambda positions: positions + (positions >= 5)), path)


@pytest.mark.parametrize("kind", ["growing, with no names", "static", "split, of fixed sizes"])
def test_sound_models_with_different_caches_match(exported, kind):
    report = span.compare(exported("growing"), exported(kind), prompt=PROMPTS, steps=3)
    assert report.ok, report
    assert report.samples == 2 and report.coverage.paired > 10
    tokens = expected_logits(PROMPTS, 3).argmax(axis=-1)
    assert report.texts == report.other_texts == [" ".join(map(str, row)) for row in tokens.T]
    assert [(row.top1, row.paired) for row in report.steps] == [(1, True), (1, False), (1, False)]


@pytest.mark.parametrize("kind", ["growing", "rolling, by its caller"])
def test_the_first_wrong_step_is_named_with_its_module(exported, shifted, kind):
    report = span.compare(exported(kind), shifted, prompt=PROMPTS[::-1], steps=4)
    fault = report.first_divergence
    assert (fault.step, fault.sample, fault.span.scope) == (2, 1, "net.positions"), report
    assert [row.verdict for row in report.steps[2:]] == ["fault", "affected"]
    assert report.steps[1].kl < 1e-9 < 1e-3 < report.steps[2].kl
    assert f"in step 2 of prompt 1, where the next token is '{expected_logits(PROMPTS, 3)[2, 0].argmax()}'" in str(
        report
    )


def test_a_fault_beyond_the_steps_is_not_seen(exported, shifted):
    assert span.compare(exported("growing"), shifted, prompt=PROMPTS[0], steps=2).ok


def test_the_second_model_writes_its_own_text(exported, shifted):
    report = span.compare(exported("growing"), shifted, prompt=PROMPTS[0], steps=6)
    alone = json.loads(span_command("run", shifted, "--input", "input_ids=5,17,9,30", "--steps", 6, "--json").output)
    assert report.texts != report.other_texts == alone["texts"]


def test_a_cache_that_is_written_wrongly_is_placed_where_it_is_read(exported, tmp_path):
    stale = export(Growing(lambda joined, new: joined.flip(2).cumsum(2)), tmp_path / "stale.onnx")
    fault = span.compare(exported("growing"), stale, prompt=PROMPTS[0], steps=3).first_divergence
    assert (fault.step, fault.span.scope) == (1, "net.layers.0")


@pytest.mark.conformance
def test_a_fault_in_float16_is_searched_from_the_last_step(exported, tmp_path):
    def half(module, name):
        module.net.head.register_forward_pre_hook(lambda _, args: args[0].half().float())
        return export(module, tmp_path / name)

    sound = span.compare(exported("growing"), half(Growing(), "sound.onnx"), prompt=PROMPTS[0], steps=5)
    assert sound.ok and sound.precision == "float16"
    assert [row.step for row in sound.steps if row.paired] == [0, 1, 4]
    assert "rounding could hide a fault" in str(sound)
    faulty = half(Growing(shift=lambda positions: positions + (positions >= 6)), "faulty.onnx")
    fault = span.compare(exported("growing"), faulty, prompt=PROMPTS[0], steps=5).first_divergence
    assert (fault.step, fault.span.scope) == (3, "net.positions")


def test_a_model_that_stops_is_a_mismatch_at_that_step(exported, tmp_path):
    short = export(Growing(shift=lambda positions: positions + 40 * (positions >= 5)), tmp_path / "short.onnx")
    report = span.compare(exported("growing"), short, prompt=PROMPTS[0], steps=4)
    assert (report.status, len(report.steps), report.first_divergence.step) == ("mismatch", 2, 2)


@pytest.mark.conformance
def test_a_runtime_that_decodes_wrongly_is_told_from_its_file(exported):
    def wrong_with_a_cache(path, inputs):
        import onnx

        names = [output.name for output in onnx.load(path).graph.output]
        outputs = dict(zip(names, run_in_onnxruntime(path, inputs), strict=True))
        if "logits" in outputs and inputs.get("input_ids", np.zeros(0)).size == 1:
            outputs["logits"] = outputs["logits"] * 1.5
        return outputs

    for models in ([exported("growing")], [exported("no cache"), exported("growing")]):
        report = span.compare(*models, prompt=PROMPTS[0], steps=3, on=wrong_with_a_cache)
        assert report.status == "mismatch" and any("logits is up to" in note for note in report.notes), report
        assert report.steps[0].verdict in ("equal", "rounding") and report.steps[1].verdict in ("differs", "fault")


def test_one_model_with_no_runtime_proves_nothing(exported):
    assert span.compare(exported("growing"), prompt=PROMPTS[0], steps=2).ok
    assert span.compare(exported("growing"), prompt=PROMPTS[0], steps=2, on="none").status == "inconclusive"


def test_requirements_hold_over_all_steps(exported):
    models = exported("growing"), exported("split")
    assert span.compare(*models, prompt=PROMPTS, steps=2, require=["logits:top1>=1", "kl<=1e-6"]).ok
    assert not span.compare(*models, prompt=PROMPTS, steps=2, require=["cosine>=2"]).ok


def test_the_command_gives_the_steps_as_json_and_a_page(exported, shifted, tmp_path):
    options = ["--input", "input_ids=5,17,9,30", "--steps", 3, "--json", "--html", tmp_path / "page.html"]
    found = json.loads(span_command("compare", exported("growing"), shifted, *options, status=1).stdout)
    assert [step["verdict"] == "fault" for step in found["steps"]] == [False, False, True]
    assert found["first_divergence"]["step"] == 2 and (tmp_path / "page.html").exists()


def test_other_tools_take_each_step_as_a_sample(exported, tmp_path):
    mod = span.load(exported("growing"))
    assert span.check_numerics(mod, prompt=PROMPTS[0], steps=3).samples == 3
    options = ["--input", "input_ids=5,17,9,30", "--steps", 3, "--json"]
    assert json.loads(span_command("numerics", exported("growing"), *options).output)["samples"] == 3
    refusal = span_command(
        "reduce", exported("growing"), *options[:-1], "--on", "onnxruntime", "-o", tmp_path / "small", status=2
    )
    assert "does not fail on onnxruntime, on 3 samples" in refusal.stderr
    span_command("explore", exported("growing"), *options[:-1], "--numerics", "-o", tmp_path / "page.html")
    assert data_in(tmp_path / "page.html")["opensOn"] == "Numerics"


def test_a_choice_of_precision_judges_the_cache_only_where_a_requirement_names_it(exported):
    mod = span.load(exported("growing"))
    logits, cache, *_ = mod.output_names
    for require, judged in [(["sqnr_db>=40"], [logits]), (["sqnr_db>=40", f"{cache}:sqnr_db>=40"], [logits, cache])]:
        choice = span.choose_precision(mod, dtype="float16", prompt=PROMPTS[0], steps=4, require=require)
        assert choice.ok and choice.samples == 4 and list(choice.metrics) == judged


@pytest.mark.conformance
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_cache_on_either_side(exported, shifted, kind):
    assert span.compare(exported("growing"), exported(kind), prompt=PROMPTS, steps=3).ok
    assert span.compare(exported(kind), shifted, prompt=PROMPTS[0], steps=4).first_divergence.step == 2


def test_a_mask_that_shows_the_padding_is_placed_at_the_first_attention(exported, tmp_path):
    class Unmasked(Growing):
        def forward(self, tokens, mask, *rest):
            return super().forward(tokens, mask.clamp(min=1), *rest)

    models = exported("growing"), export(Unmasked(), tmp_path / "unmasked.onnx")
    fault = span.compare(*models, prompt=PROMPTS, steps=2).first_divergence
    assert (fault.step, fault.sample, fault.span.scope) == (0, 1, "net.layers.0")
