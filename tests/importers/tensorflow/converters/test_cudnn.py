"""No cuDNN kernel runs on a CPU, so the references are the layers that cuDNN stands in for on a GPU.

PyTorch's give the formulas of every mode. Keras's own code for packing the parameters pins their layout.
"""

import importlib

import numpy as np
import pytest

import span
from importers import from_tensorflow
from tests.support.importing import check_import
from tests.support.matching import sample
from tests.support.tensorflow_graphs import as_arrays, check, tf, trace, v1, v1_graph

torch = pytest.importorskip("torch")
raw = tf.raw_ops

X, UNITS = sample(5, 2, 3), 4
LAYERS = {
    "lstm": torch.nn.LSTM,
    "gru": torch.nn.GRU,
    "rnn_tanh": torch.nn.RNN,
    "rnn_relu": lambda *sizes, **options: torch.nn.RNN(*sizes, nonlinearity="relu", **options),
}


class Stack:
    """Layers of torch's, with their parameters in cuDNN's canonical form: a tensor for each gate."""

    def __init__(self, mode, layers=2, directions=2, projection=0):
        torch.manual_seed(0)
        more = {"proj_size": projection} if projection else {}
        self.net = LAYERS[mode](X.shape[2], UNITS, layers, bidirectional=directions == 2, **more)
        self.options = {"rnn_mode": mode, "direction": "bidirectional" if directions == 2 else "unidirectional"}
        self.sizes = {"num_layers": layers, "num_units": UNITS, "input_size": X.shape[2]}
        self.weights, self.biases = [], []
        for name, value in self.net.state_dict().items():
            gates = [value] if "_hr_" in name else value.split(UNITS)
            (self.biases if "bias" in name else self.weights).extend(gate.numpy() for gate in gates)
        self.params = np.concatenate([part.ravel() for part in (*self.weights, *self.biases)])
        self.h, self.c = (
            sample(layers * directions, 2, projection or UNITS),
            sample(layers * directions, 2, UNITS, seed=1),
        )

    @torch.no_grad()
    def expected(self, lengths=(5, 5)):
        packed = torch.nn.utils.rnn.pack_padded_sequence(torch.tensor(X), list(lengths), enforce_sorted=False)
        h, c = torch.tensor(self.h), torch.tensor(self.c)
        outputs, states = self.net(packed, (h, c) if self.options["rnn_mode"] == "lstm" else h)
        outputs = torch.nn.utils.rnn.pad_packed_sequence(outputs, total_length=len(X))[0]
        return [value.numpy() for value in (outputs, *(states if isinstance(states, tuple) else [states]))]

    def apply(self, op, x, **more):
        arguments = {"input_h": self.h, "input_c": self.c, "params": self.params} | self.options | more
        return op(input=x, **arguments)[: 3 if self.options["rnn_mode"] == "lstm" else 2]


@pytest.mark.parametrize(("layers", "directions"), [(1, 1), (2, 2)])
@pytest.mark.parametrize("mode", LAYERS)
def test_each_mode(mode, layers, directions):
    stack = Stack(mode, layers, directions)
    op = raw.CudnnRNN if layers == 1 else raw.CudnnRNNV2
    check(lambda x: stack.apply(op, x), X, dynamic=[0], expected=stack.expected())


@pytest.mark.parametrize(("mode", "projection"), [("lstm", 0), ("lstm", 2), ("gru", 0), ("rnn_tanh", 0)])
def test_sequences_of_different_lengths(mode, projection):
    stack, lengths = Stack(mode, projection=projection), np.int32([2, 4])

    def function(x, lengths):
        return stack.apply(raw.CudnnRNNV3, x, sequence_lengths=lengths, num_proj=projection)

    check(function, X, lengths, expected=stack.expected(lengths))


def test_batch_major_states_keep_the_memory_order_of_time_major_ones():
    stack = Stack("lstm")
    outputs, h, c = stack.expected()
    states = {"input_h": stack.h.reshape(2, 4, UNITS), "input_c": stack.c.reshape(2, 4, UNITS)}
    check(
        lambda x: stack.apply(raw.CudnnRNNV3, x, sequence_lengths=[5, 5], time_major=False, **states),
        X.swapaxes(0, 1),
        expected=[outputs.swapaxes(0, 1), h.reshape(2, 4, UNITS), c.reshape(2, 4, UNITS)],
    )


@pytest.mark.parametrize(("mode", "projection"), [("gru", 0), ("lstm", 2)])
def test_the_parameter_ops(mode, projection):
    stack = Stack(mode, projection=projection)
    shared = stack.sizes | stack.options | ({"num_proj": projection} if projection else {})

    def function(params):
        if projection:
            counts = {"num_params_weights": len(stack.weights), "num_params_biases": len(stack.biases)}
            weights, biases = raw.CudnnRNNParamsToCanonicalV2(params=params, **counts, **shared)
        else:
            weights, biases = raw.CudnnRNNParamsToCanonical(params=params, num_params=len(stack.weights), **shared)
        pack = raw.CudnnRNNCanonicalToParamsV2 if projection else raw.CudnnRNNCanonicalToParams
        size = raw.CudnnRNNParamsSize(T=tf.float32, S=tf.int32, **shared)
        return [*weights, *biases, pack(weights=weights, biases=biases, **shared), size]

    check(function, stack.params, expected=[*stack.weights, *stack.biases, stack.params, np.int32([stack.params.size])])


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"dropout": 0.5}, span.UnsupportedOpError, "export the model for inference"),
        ({"input_mode": "skip_input"}, span.UnsupportedOpError, "skip_input"),
        ({"params": sample(7)}, span.ConversionError, "is given 7"),
    ],
)
def test_refusals(options, error, cause):
    with pytest.raises(error, match=cause):
        from_tensorflow(trace(lambda x: Stack("gru").apply(raw.CudnnRNN, x, **options), X))


def test_a_checkpoint_that_holds_the_parameters_in_canonical_form(tmp_path):
    """As tf.contrib.cudnn_rnn saved them: the saver transposes the entries, and packs them into the variable."""
    stack, base = Stack("lstm", 1, 1), importlib.import_module("tensorflow.python.training.saver").BaseSaverBuilder
    entries = {f"cell/part_{index}": part.T for index, part in enumerate([*stack.weights, *stack.biases])}

    class Canonical(base.SaveableObject):
        def restore(self, tensors, shapes):
            parts = list(map(tf.transpose, tensors))
            params = raw.CudnnRNNCanonicalToParams(weights=parts[:8], biases=parts[8:], **stack.sizes)
            return v1.assign(self.op, params, validate_shape=False)

    with v1_graph():
        opaque = v1.Variable(tf.zeros(1), name="opaque_kernel", validate_shape=False, use_resource=False)
        x = v1.placeholder(tf.float32, X.shape, "x")
        tf.identity(stack.apply(raw.CudnnRNN, x, params=opaque)[0], "y")
        specs = [base.SaveSpec(tf.constant(value), "", name) for name, value in entries.items()]
        v1.train.Saver([Canonical(opaque, specs, "canonical")]).export_meta_graph(str(tmp_path / "model.meta"))
    raw.SaveV2(
        prefix=str(tmp_path / "model"), tensor_names=[*entries], shape_and_slices=[""] * 16, tensors=[*entries.values()]
    )
    check_import(lambda **more: span.load(tmp_path / "model.meta", outputs=["y"], **more), [X], stack.expected()[:1])


@pytest.mark.conformance
@pytest.mark.parametrize("name", ["LSTM", "GRU"])
def test_the_cudnn_layers_of_keras_2_equal_its_ordinary_ones(tmp_path, name):
    """Keras converts the weights when it loads those of a cuDNN layer into an ordinary one."""
    keras = importlib.import_module("tf_keras")
    fast = getattr(importlib.import_module(f"tf_keras.src.layers.rnn.cudnn_{name.lower()}"), f"CuDNN{name}")
    saved, ordinary = (
        keras.Sequential([keras.Input(X.shape[1:]), keras.layers.Bidirectional(layer(UNITS, return_sequences=True))])
        for layer in (fast, getattr(keras.layers, name))
    )
    saved.set_weights([sample(*weight.shape, seed=seed) for seed, weight in enumerate(saved.weights)])
    saved.save(path := str(tmp_path / "model.h5"))
    ordinary.load_weights(path)
    check_import(lambda **options: span.load(path, **options), [X], as_arrays(ordinary(X)))
