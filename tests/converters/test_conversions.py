"""Every file that a third-party tool writes from our networks imports, and matches its own runtime."""

import numpy as np
import onnx
import pytest

import span
from importers import from_onnx
from tests.support.conversions import CONVERSIONS, ToolFailed, converted
from tests.support.importing import import_checked, run_checking_types
from tests.support.matching import MODEL, OPERATOR, assert_matches, bound_for
from tests.support.networks import NETWORKS
from tests.support.own_runtimes import fitted, own_runtime, unoptimized_session

pytestmark = pytest.mark.conformance

SEEDS = range(8)

# What the tool says when it fails to convert a network. The conversions that start from that file fail with it.
TOOL_FAILURES = {
    ("llama", "onnx-traced"): "'aten::rms_norm' to ONNX opset version 17 is not supported",
}
# What the runtime says when it refuses the file that the tool wrote.
RUNTIME_FAILURES = {
    ("bert", "tf2onnx"): "No Op registered for Erfc",
    ("vit", "tf2onnx-from-tflite"): "No Op registered for TFL_GELU",
    ("bert", "tf2onnx-from-tflite"): "No Op registered for TFL_EMBEDDING_LOOKUP",
    ("llama", "tf2onnx-from-tflite"): "No Op registered for TFL_EMBEDDING_LOOKUP",
}


def expected_tool_failure(network, conversion):
    if conversion is None:
        return None
    return TOOL_FAILURES.get((network, conversion)) or expected_tool_failure(network, CONVERSIONS[conversion].source)


def matches(actual, expected):
    try:
        assert_matches(actual, expected, OPERATOR)
    except AssertionError:
        return False
    return True


def stacked(runs):
    """One array for each output, over all the seeds."""
    return [np.stack(values) for values in zip(*runs, strict=True)]


def assert_mostly_equal(actual, expected):
    """Two correct implementations differ in the last place, and so round apart a value that lies that close to a tie.

    That touches the odd sample. A wrong scale, rounding mode or zero point touches every one.
    """
    alike = sum(map(matches, actual, expected))
    assert alike >= len(expected) / 2, f"only {alike} of {len(expected)} samples match"


def assert_equal_between_quantisers(path, sample):
    """A QDQ file averages in float what lies on a grid of steps, so every sample has values that are exactly ties.

    Here both sides quantise the runtime's own values instead, and all that lies between two quantisers has to match.
    """
    model = onnx.load(path)
    quantisers = [node for node in model.graph.node if node.op_type == "QuantizeLinear"]
    rounded = sorted({node.input[0] for node in quantisers} - sample.keys() - {x.name for x in model.graph.initializer})
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in rounded)
    expected = unoptimized_session(model.SerializeToString()).run(None, sample)
    fed = {f"{name}/fed": value for name, value in zip(rounded, expected[-len(rounded) :], strict=True)}
    model.graph.input.extend(
        onnx.helper.make_tensor_value_info(k, onnx.TensorProto.FLOAT, v.shape) for k, v in fed.items()
    )
    for node in quantisers:
        node.input[0] += "/fed" if node.input[0] in rounded else ""
    assert_matches(span.run(from_onnx(model)[0], sample | fed), expected, OPERATOR)


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("conversion", CONVERSIONS)
def test_a_converted_network_matches_its_runtime(conversion, network):
    if reason := expected_tool_failure(network, conversion):
        with pytest.raises(ToolFailed, match=reason):
            converted(network, conversion)
        return
    path = converted(network, conversion)
    if reason := RUNTIME_FAILURES.get((network, conversion)):
        with pytest.raises(Exception, match=reason):
            own_runtime(path)
        with pytest.raises(span.UnsupportedOpError, match=reason.split()[-1]):
            span.load(path)
        return
    samples = [NETWORKS[network].sample(seed) for seed in SEEDS]
    expected = list(map(own_runtime(path), samples))
    assert not matches(expected[0], expected[1])

    mod, _ = import_checked(lambda spans: span.load(path, spans=spans))
    actual = [run_checking_types(mod, inputs_of(mod, sample)) for sample in samples]
    if not CONVERSIONS[conversion].rounds:
        assert_matches(actual, expected, OPERATOR)
        return
    assert_matches(stacked(actual), stacked(expected), bound_for(mod))
    if conversion == "ort-qdq":
        assert_equal_between_quantisers(path, samples[0])
    else:
        assert_mostly_equal(actual, expected)


def inputs_of(mod, sample):
    """The sample in the layout and the encoding that the module's inputs declare."""
    encodings = {name: (each.scale, each.zero_point) for name, each in mod.quantization.items()}
    return [fitted(sample, type_.shape, type_.dtype, encodings.get(name)) for name, type_ in mod.inputs.items()]


@pytest.mark.parametrize("network", NETWORKS)
def test_a_networks_outputs_depend_on_its_inputs(network):
    run = own_runtime(converted(network, "pt2"))
    for first, second in zip(*(run(NETWORKS[network].sample(seed)) for seed in (0, 1)), strict=True):
        assert np.abs(first - second).max() > 50 * MODEL * np.abs(first).max()


@pytest.mark.parametrize("network", NETWORKS)
def test_the_bounds_on_rounding_can_fail(network):
    samples = [NETWORKS[network].sample(seed) for seed in SEEDS]
    exact, rounded = (list(map(own_runtime(converted(network, name)), samples)) for name in ("onnx", "ort-qoperator"))
    with pytest.raises(AssertionError, match="only 0 of"):
        assert_mostly_equal(exact, rounded)
    bound = bound_for(span.load(converted(network, "ort-qdq")))
    with pytest.raises(AssertionError):
        assert_matches([output * 1.05 for output in stacked(rounded)], stacked(rounded), bound)
