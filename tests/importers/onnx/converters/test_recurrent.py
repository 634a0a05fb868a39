import numpy as np
import pytest

from tests.support.importing import op_names
from tests.support.matching import sample
from tests.support.onnx_models import (
    Fixed,
    check_node,
    integers,
    node_model,
    run_in_onnxruntime,
)

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
TIME, BATCH, FEATURES, HIDDEN = 5, 3, 7, 2


def operands(op, directions=2):
    rows = GATES[op] * HIDDEN
    weights = sample(directions, rows, FEATURES), sample(directions, rows, HIDDEN), sample(directions, 2 * rows)
    states = [sample(directions, BATCH, HIDDEN, seed=seed) for seed in range(1 + (op == "LSTM"))]
    return [sample(TIME, BATCH, FEATURES), *map(Fixed, weights), np.array([5, 2, 3], "int32"), *states]


def check_layer(op, given, **attrs):
    return check_node(op, *given, hidden_size=HIDDEN, outputs=2 + (op == "LSTM"), **attrs)


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_with_lengths_and_initial_states(op, direction):
    check_layer(op, operands(op, 1 + (direction == "bidirectional")), direction=direction)


@pytest.mark.parametrize("op", GATES)
def test_with_nothing_optional(op):
    check_layer(op, operands(op, 1)[:3], opset=7)


@pytest.mark.parametrize("op", GATES)
def test_clip(op):
    check_layer(op, operands(op), direction="bidirectional", clip=0.4)


def test_the_usual_cells_are_one_op():
    assert op_names(check_layer("LSTM", operands("LSTM", 1))).count("lstm") == 1
    assert op_names(check_layer("GRU", operands("GRU", 1), linear_before_reset=1)).count("gru") == 1


@pytest.mark.parametrize("coupled", [0, 1])
def test_peepholes_and_coupled_gates(coupled):
    check_layer("LSTM", [*operands("LSTM"), sample(2, 3 * HIDDEN)], direction="bidirectional", input_forget=coupled)


def test_each_activation_takes_the_next_parameters():
    attrs = {"activations": ["HardSigmoid", "Tanh", "Sigmoid", "LeakyRelu"], "activation_alpha": [0.3, 0.1]}
    check_layer(
        "GRU", operands("GRU"), direction="bidirectional", activation_beta=[0.4], linear_before_reset=1, **attrs
    )


def test_batch_first():
    x, *middle, h, c = operands("LSTM")
    attrs = {"direction": "bidirectional", "hidden_size": HIDDEN, "outputs": 3}
    y, *states = run_in_onnxruntime(*node_model("LSTM", x, *middle, h, c, **attrs))
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    check_node(
        "LSTM", x.swapaxes(0, 1), *middle, h.swapaxes(0, 1), c.swapaxes(0, 1), layout=1, expected=expected, **attrs
    )


def test_an_empty_sequence_ends_in_a_state_of_zeros():
    given = operands("GRU", 1)
    given[4] = np.array([0, 5, 1], "int32")
    check_layer("GRU", given)


def test_only_the_last_state():
    check_node("LSTM", *operands("LSTM", 1), hidden_size=HIDDEN, outputs=["", "h"])


@pytest.mark.parametrize("columns", [(), (4 * HIDDEN,)])
@pytest.mark.parametrize("lengths", [None, np.int32([4, 0, 2])])
def test_dynamically_quantised_lstm(columns, lengths):
    x, _, _, bias, _, h, c = operands("LSTM")
    weights = [Fixed(integers(2, size, 4 * HIDDEN, dtype="int8", low=-60, high=60)) for size in (FEATURES, HIDDEN)]
    scale, zero = Fixed(sample(2, *columns, low=0.005, high=0.02)), Fixed(np.zeros((2, *columns), "int8"))
    given = x, *weights, bias, lengths, h, c, None, scale, zero, scale, zero
    attrs = {"direction": "bidirectional", "hidden_size": HIDDEN, "outputs": 3}
    check_node("com.microsoft::DynamicQuantizeLSTM", *given, tolerance=1e-5, **attrs)
