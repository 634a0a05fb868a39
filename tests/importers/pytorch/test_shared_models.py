"""The published TorchScript files match torch, over three calls."""

import pytest
import torch

from tests.support.importing import check_calls
from tests.support.matching import MODEL, bound_for
from tests.support.pytorch_checks import arrays
from tests.support.shared_models import load_model, model_inputs, model_path, runnable

pytestmark = [pytest.mark.conformance, pytest.mark.filterwarnings("ignore")]


def calls_of(file, inputs):
    model = torch.jit.load(model_path(file), map_location="cpu")
    with torch.no_grad():
        return [
            (given, arrays(model(*(torch.tensor(x) if x.ndim else x.item() for x in given.values()))))
            for given in inputs
        ]


@pytest.mark.parametrize("file", runnable("pytorch/"))
def test_matches_torch(file):
    calls = calls_of(file, [model_inputs(file, seed) for seed in range(3)])
    check_calls(lambda spans: load_model(file, spans=spans), calls, MODEL)


def test_lstm_buffers_are_state():
    mod = load_model("pytorch/unitree_g1_lstm.pt")
    assert list(mod.inputs) == ["x"]
    assert list(mod.state) == ["hidden_state", "cell_state"]


def test_a_fixed_sample_rate_leaves_one_network():
    file = "pytorch/silero_vad.jit"
    calls = calls_of(file, [model_inputs(file, seed) for seed in range(3)])
    without_rate = [({"x": given["x"]}, expected) for given, expected in calls]
    mod = check_calls(lambda spans: load_model(file, constants={"sr": 16000}, spans=spans), without_rate, MODEL)
    assert mod.find("_model.decoder.rnn") and not mod.find("_model_8k")


def test_dynamically_quantised_transformer():
    file = "pytorch/silero_micro.jit"
    calls = calls_of(file, [model_inputs(file, seed) for seed in range(3)])
    check_calls(lambda spans: load_model(file, spans=spans), calls, bound_for(load_model(file)))
