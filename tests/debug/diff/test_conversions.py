"""A network against what real converters make of it."""

import pytest

import span
from tests.support.conversions import converted
from tests.support.networks import NETWORKS

pytestmark = pytest.mark.conformance

FAITHFUL = [(network, name) for network in NETWORKS for name in ("onnx", "onnxslim", "ort-extended")]
FAITHFUL += [("resnet", "litert-torch"), ("mobilenet", "litert-torch"), ("upscaler", "litert-torch")]
FAITHFUL += [("vit", "onnx2tf"), ("bert", "onnx2tf")]


@pytest.mark.parametrize(("network", "name"), FAITHFUL)
def test_folding_and_layouts_are_not_listed(network, name):
    report = span.diff(converted(network, "pt2"), converted(network, name))
    assert report.ok, report


@pytest.mark.parametrize("network", ["resnet", "vit", "wavenet"])
def test_quantisation_changes_a_type_and_moves_the_weights_a_little(network):
    first, *rest = span.diff(converted(network, "pt2"), converted(network, "ort-qdq")).changes
    assert first.kind == "type" and rest and all(one.kind == "weight" and one.distance < 0.02 for one in rest)


@pytest.mark.parametrize("name", ["onnxslim", "litert-torch"])
def test_an_edit_shows_through_a_conversion_and_retraining(name):
    import numpy as np
    import torch

    from benchmarks.planted_edits.torch_edits import retrain

    network = NETWORKS["resnet"]
    model = network.build()
    retrain(model, np.random.default_rng(0), 0.5)
    model.blocks[0].first[2] = torch.nn.Tanh()
    report = span.diff(model, converted("resnet", name), example_inputs=network.arguments(), capture="eager")
    structure = [(one.kind, one.module, one.message) for one in report.changes if one.kind != "weight"]
    assert structure == [("op", "blocks.0.first.2", "tanh -> relu")]
    assert any(note.startswith("folding") for note in report.notes)
