import base64

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import span
from importers import from_onnx
from span import ops
from span.backends.onnx_export import model as exported_model
from span.backends.onnx_export.export import write_onnx
from span.backends.onnx_export.metadata import SPAN_KEY
from span.backends.onnx_export.operators import NEWEST_OPSET
from span.cli.commands.export import command
from span.data.generation import complete_inputs
from span.ir.expr import unpack
from span.ops.control import opaque
from tests.support import odd_modules
from tests.support.matching import assert_matches, sample
from tests.support.random_graphs import random_inputs, random_module, source_origins

pytest.importorskip("onnxruntime")
import onnxruntime

from tests.support.exporting import check_module, checked_export, module_of, op_types, run_at_opset

X = sample(3, 5)


def weight(name, *shape):
    return span.set_span(span.Constant(sample(*shape, seed=len(name)), name=name), name)


def declared_shapes(values):
    return {v.name: [d.dim_param or d.dim_value or None for d in v.type.tensor_type.shape.dim] for v in values}


def dense_layer():
    return module_of(lambda x: ops.linear(x, weight("fc.weight", 300, 5), weight("fc.bias", 300)), [X])


def test_nodes_have_source_names_and_weights_keep_theirs():
    x = span.var("x", (2, 3, 5))
    dense = span.set_span(ops.linear(x, weight("fc.weight", 4, 5), weight("fc.bias", 4)), "fc")
    repeated = span.set_span(ops.relu(span.set_span(ops.trunc(dense), "act")), "act")
    graph = checked_export(span.Module.from_expr(repeated)).graph
    names = ["fc#MatMul", "fc", "act#Less", "act#Ceil", "act#Floor", "act", "act#2"]
    assert [node.name for node in graph.node] == names
    assert [tensor.name for tensor in graph.initializer][:2] == ["fc.weight", "fc.bias"]
    assert all(SPAN_KEY in {entry.key for entry in node.metadata_props} for node in graph.node)


def test_a_module_without_spans_exports():
    model = check_module(span.Module.from_expr(ops.exp(ops.exp(span.var("x", (3, 5))))), [X])
    assert [(node.name, len(node.metadata_props)) for node in model.graph.node] == [("Exp", 0), ("Exp#2", 0)]


@pytest.mark.parametrize("seed", range(10))
def test_every_source_node_is_found_after_a_round_trip(seed):
    mod = random_module(seed, control_flow=False, dynamic=seed % 2 == 1)
    again, _ = from_onnx(checked_export(span.optimize(mod)))
    assert [
        origin.node for origin in source_origins(mod) if origin.op_type != "Output" and not again.find(origin.node)
    ] == []
    assert_matches(span.run(again, random_inputs(mod, seed)), span.run(mod, random_inputs(mod, seed)))


def test_outputs_that_are_inputs_constants_or_each_other():
    x, y = span.var("x", (3, 5)), span.var("y", (3, 5))
    doubled = x + y
    body = span.Tuple([x, doubled, doubled, span.const([1, 2]), y])
    mod = span.Module(span.Function([x, y], body), output_names=["x", "y", "", "pair", "copy"])
    graph = check_module(mod, [X, -X * 2]).graph
    assert [value.name for value in graph.output] == ["x", "y_1", "output", "pair", "copy"]


def test_tuples_cross_as_their_fields_and_complex_numbers_as_pairs():
    pair = span.Var("pair", span.TupleType((span.TensorType((3, 5)), span.TensorType((3, 5)))))
    mod = span.Module(span.Function([pair], span.Tuple([ops.make_complex(*unpack(pair)), pair])), output_names="zp")
    graph = check_module(mod, [(X, X * 2)]).graph
    assert declared_shapes(graph.input) == {"pair.0": [3, 5], "pair.1": [3, 5]}
    assert declared_shapes(graph.output) == {"z": [3, 5, 2], "p.0": [3, 5], "p.1": [3, 5]}


def test_dynamic_dimensions_keep_their_names():
    x, y = span.var("x", ("batch", "time", 6)), span.var("y", ("rows", "columns", 1))
    left, right = ops.split(x, [2, 4], axis=2)
    merged = ops.reshape(right, [-1, 4])
    mod = span.Module(
        span.Function([x, y], span.Tuple([left, merged, left * y])), output_names=["left", "merged", "both"]
    )
    for shapes in [((2, 3, 6), (1, 3, 1)), ((1, 5, 6), (4, 1, 1))]:
        graph = check_module(mod, [sample(*shape) for shape in shapes]).graph
    assert declared_shapes(graph.input) == {"x": ["batch", "time", 6], "y": ["rows", "columns", 1]}
    outputs = {"left": ["batch", "time", 2], "merged": ["batch*time", 4], "both": [None, None, 2]}
    assert declared_shapes(graph.output) == outputs


def test_a_channels_last_network_has_no_transposes_between_its_convolutions():
    def build(x):
        def conv(x, name, **options):
            filters = ops.transpose(weight(name, 3, 3, x.shape[-1], 6), perm=[3, 2, 0, 1])
            return ops.conv(x, filters, channels_last=True, **options) + weight(f"{name}.bias", 6)

        stem = ops.relu(conv(ops.pad(x, [0, 1, 1, 0], [0, 1, 1, 0]), "stem"))
        pooled = ops.max_pool(stem, window=2, strides=2, channels_last=True)
        gate = ops.sigmoid(ops.reduce_mean(pooled, axes=[1, 2], keepdims=True))
        block = conv(pooled * gate, "block", padding="same") + pooled
        grown = ops.resize(ops.concat([block, pooled], -1), [10, 6], axes=[1, 2], mode="linear")
        return conv(grown, "head")

    image = sample(2, 11, 7, 3)
    emitted = op_types(check_module(module_of(build, [image]), [image]))
    convolutions = [index for index, op_type in enumerate(emitted) if op_type == "Conv"]
    assert len(convolutions) == 3
    assert "Transpose" not in emitted[convolutions[0] : convolutions[-1]]


def test_a_plain_session_loads_int8_data_that_is_rearranged_as_floats():
    def build(x):
        real = ops.dequantize(x, span.const(0.05), span.const(3, "int8"))
        return ops.exp(ops.max_pool(ops.reshape(real.mT, [1, 3, 5]), window=2))

    stored = (X * 100).astype("int8")
    mod = module_of(build, [stored])
    session = onnxruntime.InferenceSession(checked_export(mod).SerializeToString())
    assert_matches(session.run(None, {"x0": stored}), span.run(mod, [stored]))


def test_a_tied_weight_is_stored_once():
    table = weight("table", 300, 5)
    tokens = np.array([[3, 1, 4]])
    model = check_module(module_of(lambda ids: ops.linear(ops.gather(table, ids, axis=0), table), [tokens]), [tokens])
    assert [tensor.name for tensor in model.graph.initializer] == ["table"]


def test_state_that_does_not_start_as_zeros_is_kept():
    total = span.var("total", (3, 5))
    mod = span.Module(span.Function([total], span.Tuple([-total, total])), state={"total": span.State(total.type, X)})
    (entry,) = checked_export(mod).graph.input[0].metadata_props
    assert entry.key == "modelspan.initial"
    assert_matches(onnx.numpy_helper.to_array(onnx.load_tensor_from_string(base64.b64decode(entry.value))), X, 0)


@pytest.mark.parametrize("opset", range(13, NEWEST_OPSET + 1))
def test_every_opset(opset):
    def build(x):
        normal = ops.rms_norm(ops.layer_norm(ops.gelu(x), axes=[1], epsilon=0.1), axes=[1], epsilon=0.1)
        wrapped = ops.pad(ops.hard_swish(normal), [1, 0], [0, 2], mode="wrap")
        results = [ops.reduce_max(wrapped, axes=[0]), ops.reduce_sum(wrapped, axes=[1]), ops.cast(x * 9, "int8") % 4]
        return [*results, ops.abs(ops.rfft(x))] if opset >= 17 else results

    mod = module_of(build, [X], symbolic=True)
    assert checked_export(mod, opset=opset).opset_import[0].version == opset
    if opset <= 23:
        assert_matches(run_at_opset(mod, [X], opset), span.run(mod, [X]))


def test_the_opset_rises_only_if_none_was_asked_for():
    mod = module_of(lambda x: ops.cast(x, "float4_e2m1fn"), [X])
    assert checked_export(mod).opset_import[0].version == 23
    with pytest.raises(span.TargetError, match=r"opset 21 has no Cast.*opset 23 has") as refusal:
        span.to_onnx(mod, opset=21)
    assert refusal.value.span.source_name == "node"


@pytest.mark.parametrize("opset", [12, 99, "17", 17.0])
def test_a_bad_opset(opset):
    with pytest.raises(span.UsageError, match="from 13"):
        span.to_onnx(dense_layer(), opset)


def test_what_is_not_a_module():
    with pytest.raises(span.UsageError, match="importer returns"):
        span.to_onnx((dense_layer(), {}))


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda x: opaque(x, op_type="my::Warp", type=x.type), "my::Warp has no converter"),
        (lambda x: ops.tanh(ops.make_complex(x, x)), "no tanh of complex"),
        (lambda x: ops.argmax(ops.cast(x, "uint64"), axis=0), "onnxruntime has no ArgMax for uint64"),
    ],
)
def test_what_cannot_be_exported_is_named(build, reason):
    with pytest.raises(span.TargetError, match=reason) as refusal:
        span.to_onnx(module_of(build, [X]))
    assert refusal.value.span.source_name == "node"


def test_names_from_a_model_stay_text():
    name = "a\ud800\n'*/é"
    x = span.var(name, ("n é",))
    mod = span.Module.from_expr(span.set_span(ops.exp(x), span.Origin("onnx", name, scope=name)))
    again, _ = from_onnx(check_module(mod, [X[0]]))
    assert again.find(name)


def test_weights_that_do_not_fit_go_beside_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(exported_model, "_LARGEST_INLINE_WEIGHTS", 1000)
    mod, path = dense_layer(), tmp_path / "big model.onnx"
    write_onnx(mod, path)
    write_onnx(span.load(path), path)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["big model.onnx", "big model.onnx.data"]
    onnx.checker.check_model(path, full_check=True)
    assert_matches(onnxruntime.InferenceSession(path).run(None, {"x0": X}), span.run(mod, [X]))
    assert_matches(span.run(mod, [X], target="onnxruntime"), span.run(mod, [X]))


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    monkeypatch.setattr(exported_model, "_LARGEST_INLINE_WEIGHTS", 1000)
    path = tmp_path / "model.onnx"
    path.write_bytes(b"old")
    (tmp_path / "model.onnx.data").mkdir()
    with pytest.raises(span.UsageError, match="cannot write"):
        write_onnx(dense_layer(), path)
    assert path.read_bytes() == b"old"
    assert len(list(tmp_path.iterdir())) == 2


def test_a_long_chain():
    value = x = span.var("x", (3, 5))
    for _ in range(3000):
        value = ops.tanh(value)
    assert len(span.to_onnx(span.Module(span.Function([x], value))).graph.node) == 3000


@pytest.mark.parametrize(
    ("name", "options"),
    [("m.onnx", ["--opset", "17", "--paths", "none", "--optimize"]), ("m.span", []), ("m.bin", ["--format", "onnx"])],
)
def test_the_command(tmp_path, name, options):
    write_onnx(dense_layer(), source := tmp_path / "source.onnx")
    result = CliRunner().invoke(command, [str(source), "-o", str(tmp_path / name), *options])
    assert result.exit_code == 0, result.exception
    assert_matches(span.run(span.load(tmp_path / name), [X]), span.run(dense_layer(), [X]))


@pytest.mark.parametrize(
    ("options", "advice"), [(["m.bin"], "--format"), (["m.span", "--opset", "17"], "onnx format only")]
)
def test_the_command_refuses_before_it_imports(options, advice):
    with pytest.raises(span.UsageError, match=advice):
        CliRunner().invoke(command, ["absent.onnx", "-o", *options], catch_exceptions=False)


@pytest.mark.parametrize("build", [odd_modules.layers, odd_modules.control_flow, odd_modules.names])
def test_odd_modules(build):
    check_module(build(), complete_inputs(build()))


def test_constants_of_every_dtype():
    mod = odd_modules.constants()
    again, _ = from_onnx(checked_export(mod))
    for ours, original in zip(span.run(again, []), span.run(mod, []), strict=True):
        if original.dtype.kind == "c":
            assert_matches(ours, np.stack([original.real, original.imag], -1), 0)
        elif original.dtype != object:
            assert_matches(ours, original, 0)
