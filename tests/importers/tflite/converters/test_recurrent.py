import numpy as np
import pytest

from tests.support.matching import sample
from tests.support.tflite_building import Tensor, apply, check_stateful, constant, feed, state

BATCH, TIME, FEATURES, CELLS = 3, 5, 7, 6
VARIANTS = [set(), {"coupled", "peephole"}, {"projection"}, {"peephole", "projection", "norm"}, {"coupled", "norm"}]
variants = pytest.mark.parametrize("parts", VARIANTS, ids=lambda parts: "+".join(sorted(parts)) or "plain")
# With the batch first, LiteRT misplaces a merged LSTM's state and ignores an RNN's backward input.
DIRECTIONS = [(None, True, True), ("weighed", False, False), ("backward", False, True)]
# How the input is rounded for int8 weights, if they are int8.
kinds = pytest.mark.parametrize("kind", ["float", "symmetric", "asymmetric"])


class Weights:
    """Different values each time, as floats or quantised."""

    def __init__(self, dtype="float32", scale=0.006):
        self.dtype, self.scale, self.seed = dtype, scale, 0

    def __call__(self, *shape):
        self.seed += 1
        if self.dtype == "float32":
            return sample(*shape, seed=self.seed)
        limit = 127 if self.dtype == "int8" else 9000
        values = sample(*shape, dtype=self.dtype, low=-limit, high=limit, seed=self.seed)
        return constant(values, (self.scale * (1 + self.seed / 17), 0))


def matrices(kind):
    return Weights("float32" if kind == "float" else "int8")


def sequence(time_major):
    return sample(*[TIME, BATCH][:: 1 if time_major else -1], FEATURES)


def lstm_cell(parts, matrix, bias, peephole=None, norm=None):
    """The 17 weights of one direction, the norms' scales, and the width of the result."""
    width = 4 if "projection" in parts and not (peephole and "peephole" in parts) else CELLS

    def by_gate(make, *shape, count=4, present=True):
        return [make(*shape) if present and (gate or "coupled" not in parts) else None for gate in range(count)]

    weights = by_gate(matrix, CELLS, FEATURES) + by_gate(matrix, CELLS, width)
    weights += by_gate(peephole or matrix, CELLS, count=3, present="peephole" in parts) + by_gate(bias, CELLS)
    weights += [matrix(width, CELLS), bias(width)] if "projection" in parts else [None, None]
    return weights, by_gate(norm or bias, CELLS, present="norm" in parts), width


def options(kind, activation="TANH", **more):
    return {"fused_activation_function": activation, "asymmetric_quantize_inputs": kind == "asymmetric", **more}


@variants
@kinds
@pytest.mark.parametrize("time_major", [None, False, True], ids=["step", "batch major", "time major"])
def test_lstm(parts, kind, time_major):
    weights, norms, width = lstm_cell(parts, matrices(kind), Weights())
    operands = *weights, state((BATCH, width)), state((BATCH, CELLS)), *norms
    given = options(kind, "RELU6" if time_major else "TANH", cell_clip=0.9, proj_clip=0.4)
    if time_major is None:
        check_stateful(apply("LSTM", feed(sample(BATCH, FEATURES)), *operands, **given))
    else:
        x = feed(sequence(time_major))
        check_stateful(apply("UNIDIRECTIONAL_SEQUENCE_LSTM", x, *operands, **given, time_major=time_major))


def test_lstm_with_diagonal_recurrence():
    weights, norms, _ = lstm_cell(set(), Weights(), Weights())
    weights[4:8] = [sample(CELLS, seed=gate) for gate in range(4)]
    operands = feed(sequence(True)), *weights, state((BATCH, CELLS)), state((BATCH, CELLS)), *norms
    given = options("float", time_major=True, diagonal_recurrent_tensors=True)
    check_stateful(apply("UNIDIRECTIONAL_SEQUENCE_LSTM", *operands, **given))


@variants
@pytest.mark.parametrize("op_type", ["LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"])
@pytest.mark.parametrize("cell_bits", [10, 13])
def test_integer_lstm_is_exact(parts, op_type, cell_bits):
    makers = Weights("int8"), Weights("int32"), Weights("int16", 5e-5), Weights("int16", 1e-4)
    weights, norms, width = lstm_cell(parts, *makers)
    batch, q = 64, (0.0081, 6)
    x = feed(
        sample(batch, *([] if op_type == "LSTM" else [TIME]), FEATURES, dtype="int8", low=-128, high=128), (0.01, -7)
    )
    states = state((batch, width), "int8", q), state((batch, CELLS), "int16", (2.0**-cell_bits, 0))
    inner = [Tensor("int16", (0.0002 + gate * 1e-5, 0)) for gate in range(4)]
    inner.append(Tensor("int8", (0.004, -3) if "projection" in parts else q))
    given = options("float", cell_clip=1.5, proj_clip=0.8)
    check_stateful(apply(op_type, x, *weights, *states, *norms, out=Tensor("int8", q), intermediates=inner, **given))


@kinds
@pytest.mark.parametrize(("aux", "merge", "time_major"), DIRECTIONS)
def test_bidirectional_lstm(kind, aux, merge, time_major):
    matrix, bias = matrices(kind), Weights()
    weights = [*lstm_cell({"peephole"}, matrix, bias)[0], *lstm_cell({"peephole"}, matrix, bias)[0]]
    states = [state((BATCH, CELLS)) for _ in range(4)]
    extra = [
        aux and feed(-sequence(time_major)),
        *(matrix(CELLS, FEATURES) if aux == "weighed" else None for _ in range(8)),
    ]
    given = options(kind, merge_outputs=merge, time_major=time_major, out=["float32"] * (2 - merge))
    check_stateful(apply("BIDIRECTIONAL_SEQUENCE_LSTM", feed(sequence(time_major)), *weights, *states, *extra, **given))


def rnn_cell(matrix):
    return matrix(CELLS, FEATURES), matrix(CELLS, CELLS), sample(CELLS), state((BATCH, CELLS))


@kinds
def test_rnn(kind):
    check_stateful(apply("RNN", feed(sample(BATCH, FEATURES)), *rnn_cell(matrices(kind)), **options(kind, "RELU")))
    for time_major in (False, True):
        operands = feed(sequence(time_major)), *rnn_cell(matrices(kind))
        check_stateful(apply("UNIDIRECTIONAL_SEQUENCE_RNN", *operands, **options(kind, time_major=time_major)))


@kinds
@pytest.mark.parametrize(("aux", "merge", "time_major"), DIRECTIONS)
def test_bidirectional_rnn(kind, aux, merge, time_major):
    # LiteRT's hybrid kernel crashes on merged outputs, and ignores the backward input.
    matrix = matrices("float" if merge or aux == "backward" else kind)
    extra = [
        aux and feed(-sequence(time_major)),
        *(matrix(CELLS, FEATURES) if aux == "weighed" else None for _ in range(2)),
    ]
    operands = feed(sequence(time_major)), *rnn_cell(matrix), *rnn_cell(matrix), *extra
    given = options(kind, merge_outputs=merge, time_major=time_major, out=["float32"] * (2 - merge))
    check_stateful(apply("BIDIRECTIONAL_SEQUENCE_RNN", *operands, **given))


@kinds
def test_svdf(kind):
    matrix = matrices(kind)
    operands = matrix(6, FEATURES), matrix(6, 4), sample(3), state((BATCH, 24))
    check_stateful(apply("SVDF", feed(sample(BATCH, FEATURES)), *operands, **options(kind, "RELU", rank=2)))


def test_integer_svdf_is_exact():
    x = feed(sample(50, FEATURES, dtype="int8", low=-128, high=128), (0.01, -7))
    weights = Weights("int8")(6, FEATURES), Weights("int16", 1e-4)(6, 4), Weights("int32")(3)
    memory, out = state((50, 24), "int16", (2e-4, 0)), Tensor("int8", (0.02, 5))
    mod = check_stateful(apply("SVDF", x, *weights, memory, out=out, **options("float", "RELU", rank=2)))
    assert [value.initial.dtype for value in mod.state.values()] == [np.int16]
