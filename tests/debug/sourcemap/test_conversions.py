"""Source maps of what real converters write. The lines that are expected are found in the networks' own source."""

import inspect
import json

import pytest

import span
from tests.support.commands import span_command
from tests.support.conversions import converted

pytestmark = pytest.mark.conformance


def line_of(class_name, text):
    from tests.support import networks

    source, first = inspect.getsourcelines(getattr(networks, class_name).forward)
    [line] = [first + at for at, code in enumerate(source) if text in code]
    return line


@pytest.mark.parametrize("name", ["onnx-traced", "ort-all", "ort-qdq", "litert-torch", "aeq-int8", "onnx2tf"])
def test_each_convolution_gets_its_module_and_line_and_its_norm(name):
    found = span.map_sources(converted("resnet", name), converted("resnet", "pt2"))
    assert found.coverage == 1
    convolutions = [sources for node, sources in found.sources.items() if "conv" in node.op_type.lower()]
    inner = {
        f"blocks.{block}.{conv}": line_of("Residual", "self.first") for block in "01" for conv in ("first", "second")
    }
    expected = {"stem.0": line_of("ResNet", "self.stem"), "blocks.1.shortcut": line_of("Residual", "shortcut"), **inner}
    assert {first.scope.removesuffix(".0"): first.location.line for first, *_ in convolutions} == expected
    for first, *rest in convolutions:
        assert f"{first.scope[:-1]}1" in [origin.scope for origin in rest]


@pytest.mark.parametrize("name", ["ort-transformers", "ort-dynamic-fused", "ort-int4", "ort-qoperator"])
def test_each_layer_of_a_transformer_is_found_once(name):
    found = span.map_sources(converted("bert", name), converted("bert", "pt2"))
    assert found.coverage == 1
    scopes = {origin.scope for sources in found.sources.values() for origin in sources}
    parts = ("query", "key", "value", "output", "mlp.0", "mlp.1", "mlp.2", "first_norm", "second_norm")
    assert scopes >= {f"layers.{layer}.{part}" for layer in "01" for part in parts}


@pytest.mark.parametrize("name", ["litert-torch", "onnx2tf"])
def test_a_live_module_takes_its_example_inputs_from_the_file(name):
    """onnx2tf's file has its channels last."""
    from tests.support.networks import NETWORKS

    mod = span.load(converted("resnet", name), original=NETWORKS["resnet"].build())
    assert mod.find("classifier")[-1].span.location.line == line_of("ResNet", "self.classifier")


def test_another_network_with_the_same_inputs_is_refused():
    with pytest.raises(span.UsageError, match="not the same network"):
        span.load(converted("resnet", "litert-torch"), original=converted("mobilenet", "pt2"))


def test_a_profile_on_litert_is_by_pytorchs_lines():
    files = converted("resnet", "onnx2tf"), "--original", converted("resnet", "pt2")
    report = json.loads(span_command("profile", *files, "--on", "litert", "--by", "line", "--json").stdout)
    lines = {int(row["name"].rpartition("networks.py:")[2]) for row in report["rows"]}
    assert lines >= {line_of("ResNet", "self.stem"), line_of("Residual", "self.first"), line_of("ResNet", "classifier")}


def test_litert_s_own_error_is_blamed_on_pytorchs_line():
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    model = converted("resnet", "onnx2tf")
    interpreter = Interpreter(
        str(model), experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    )
    interpreter.resize_tensor_input(0, [1, 16, 16, 4])
    with pytest.raises(RuntimeError, match="CONV_2D") as raised:
        interpreter.allocate_tensors()
    result = span_command("blame", model, "--original", converted("resnet", "pt2"), raised.value)
    assert f"module stem.0.0) at networks.py:{line_of('ResNet', 'self.stem')}" in result.stdout
