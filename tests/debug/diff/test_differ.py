import json

import numpy as np
import onnx
import pytest

import span
from benchmarks.planted_edits.growth import blocks
from importers import from_onnx
from span import ops
from tests.support.commands import span_command
from tests.support.onnx_models import parse, with_weights

SHAPES = {"k": (8, 4, 3, 3), "b": (8,), "g": (8,), "beta": (8,), "mean": (8,), "var": (8,), "w": (288, 5), "s": (5,)}
CONSTANTS = "float half = {0.5}, int64[2] flat = {1, -1}"
NET = """
    [conv] c = Conv<pads = [1, 1, 1, 1]>(x, k, b)
    [norm] n = BatchNormalization<epsilon = 0.00001>(c, g, beta, mean, var)
    [act] r = Relu(n)
    [gate] t = Sigmoid(r)
    [skip] a = Add(r, t)
    [flatten] f = Reshape(a, flat)
    [dense] d = MatMul(f, w)
    [scaled] h = Mul(d, half)
    [last] l = LayerNormalization<epsilon = 0.00001>(h, s)
    [soft] y = Softmax<axis = 1>(l)
"""


def weights(seed=0, **shapes):
    random = np.random.default_rng(seed)
    drawn = {name: random.normal(size=shape).astype(np.float32) for name, shape in {**SHAPES, **shapes}.items()}
    return {**drawn, "var": np.abs(drawn["var"]) + 0.5}


def proto(body=NET, values=None, x="float[1,4,6,6] x", constants=CONSTANTS):
    model = parse(f"g ({x}) => (y) <{constants}> {{ {body} }}", 20)
    return with_weights(model, **(weights() if values is None else values))


def net(*arguments, **keywords):
    return from_onnx(proto(*arguments, **keywords))[0]


def edited(*replacements, body=NET):
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert old in body
        body = body.replace(old, new)
    return body


def structure(a, b):
    def name(change):
        return (change.span or change.other_span).node.node

    return [(one.kind, name(one), one.message) for one in span.diff(a, b).changes if one.kind != "weight"]


def test_a_model_is_the_same_as_itself():
    report = span.diff(net(), net())
    assert report.ok and not report.notes and str(report).startswith("same:")
    assert {x.span.source_name for x, y in report.pairs if x.span == y.span} >= {"conv", "flatten", "soft"}


EDITS = [
    (("Relu(n)", "Tanh(n)"), ("op", "act", "relu -> tanh")),
    (("<epsilon = 0.00001>(c", "<epsilon = 0.001>(c"), ("attribute", "norm", "epsilon 1e-05 -> 0.001")),
    (("<epsilon = 0.00001>(h", "<epsilon = 0.000000001>(h"), ("attribute", "last", "epsilon 1e-05 -> 1e-09")),
    (("axis = 1", "axis = 0"), ("attribute", "soft", "axis 1 -> 0")),
    (
        ("pads = [1, 1, 1, 1]", "pads = [0, 0, 2, 2]"),
        ("attribute", "conv", "padding [[1, 1], [1, 1]] -> [[0, 2], [0, 2]]"),
    ),
    (("(x, k, b)", "(x, k)"), ("removed", "conv", "the bias")),
    (("r = Relu(n)", "r = Relu(c)"), ("removed", "norm", "batch_norm")),
    (("Reshape(a,", "Reshape(t,"), ("removed", "skip", "add")),
    (("Mul(d, half)", "Identity(d)"), ("removed", "scaled", "multiply")),
    (("[norm] n =", "[new] e = Exp(c) [norm] n =", "(c, g", "(e, g"), ("added", "new", "exp")),
    (("[gate]", "[new] again = Relu(r) [gate]", "Sigmoid(r)", "Sigmoid(again)"), ("added", "new", "relu")),
    (("Sigmoid(r)", "Sigmoid(n)"), ("op", "gate", "reads norm, not act")),
    (("Add(r, t)", "Sub(r, t)"), ("op", "skip", "add -> subtract")),
    (
        ("[flatten] f = Reshape(a,", "[new] m = Transpose<perm = [0, 2, 3, 1]>(a) [flatten] f = Reshape(m,"),
        ("added", "new", "transpose [0, 2, 3, 1]"),
    ),
]


@pytest.mark.parametrize("seed", [0, 1], ids=["same weights", "retrained"])
@pytest.mark.parametrize(("edit", "expected"), EDITS, ids=[expected[2] for _, expected in EDITS])
def test_an_edit_is_the_only_change_of_structure(edit, expected, seed):
    assert structure(net(), net(edited(*edit), weights(seed))) == [expected]


def test_a_scale_is_an_attribute_among_retrained_weights():
    other = net(values=weights(1), constants=CONSTANTS.replace("0.5", "0.25"))
    assert structure(net(), other) == [("attribute", "scaled", "multiply by 0.5 -> 0.25")]


def test_operands_may_change_places_only_if_the_op_commutes():
    assert span.diff(net(), net(edited("Add(r, t)", "Add(t, r)"))).ok
    a, b = (net(edited("Add(r, t)", f"Sub({operands})")) for operands in ("r, t", "t, r"))
    assert structure(a, b) == [("op", "skip", "the operands of subtract changed places")]


def test_shapes_that_follow_from_a_change_are_not_listed():
    wider = weights(k=(16, 4, 3, 3), w=(576, 5), **dict.fromkeys(("b", "g", "beta", "mean", "var"), (16,)))
    assert structure(net(), net(values=wider)) == [("type", "conv", "channels 8 -> 16")]
    strided = net(edited("Conv<", "Conv<strides = [2, 2], ", "axis = 1", "axis = 0"), weights(w=(72, 5)))
    assert [entry[1:] for entry in structure(net(), strided)] == [
        ("conv", "strides [1, 1] -> [2, 2]"),
        ("soft", "axis 1 -> 0"),
    ]


def test_a_weight_says_how_far_it_moved():
    moved = weights()
    moved["w"] = moved["w"] * np.float32(1.25)
    moved["k"][0, 0, 0, 0] = np.nextafter(moved["k"][0, 0, 0, 0], np.float32(9))
    tiny, large = span.diff(net(), net(values=moved)).changes
    assert (tiny.kind, tiny.span.node.node) == ("weight", "conv") and "in 1 of 288" in tiny.message
    assert large.distance == pytest.approx(0.25) and large.message.startswith("w moved 25%")


def test_a_nan_among_the_weights_is_a_change():
    broken = weights()
    broken["k"][1, 1, 1, 1] = np.nan
    assert [change.distance for change in span.diff(net(), net(values=broken)).changes] == [np.inf]
    assert span.diff(net(values=broken), net(values=broken)).ok


def test_an_input_that_is_no_longer_dynamic():
    dynamic = net(edited("Reshape(a, flat)", "Flatten(a)"), x="float[batch,4,6,6] x")
    assert structure(dynamic, net()) == [
        ("type", "x", "input x: Tensor[(batch, 4, 6, 6), float32] -> Tensor[(1, 4, 6, 6), float32]")
    ]


def test_a_folded_norm_is_summed_up_and_a_wrong_fold_is_not():
    def folded(epsilon):
        values = weights()
        scale = values["g"] / np.sqrt(values["var"] + np.float32(epsilon))
        values |= {
            "k": values["k"] * scale[:, None, None, None],
            "b": (values["b"] - values["mean"]) * scale + values["beta"],
        }
        return net(edited("Relu(n)", "Relu(c)"), values)

    report = span.diff(net(), folded(1e-5))
    assert report.ok and report.notes[0].startswith("folding: 1 op")
    assert {(change.kind, change.span.node.node) for change in span.diff(net(), folded(1e-3)).changes} == {
        ("weight", "conv")
    }


def channels_last(*, reorder=True, axis=3):
    values = weights()
    x = span.var("x", (1, 6, 6, 4))
    y = ops.softmax(ops.conv(x, span.const(values["k"]), padding="same", channels_last=True), axis=axis)
    dense = values["w"].reshape(8, 36, 5).transpose(1, 0, 2) if reorder else values["w"]
    return span.Module.from_expr(ops.linear(ops.reshape(y, [1, 288]), span.const(dense.reshape(288, 5).T)))


def test_a_layout_is_followed_through_the_ops_and_into_the_weights():
    first = net("c = Conv<pads = [1, 1, 1, 1]>(x, k) s1 = Softmax<axis = 1>(c) f = Reshape(s1, flat) y = MatMul(f, w)")
    report = span.diff(first, channels_last())
    assert report.ok and "layout: input x has its axes in another order, [1, 4, 6, 6] -> [1, 6, 6, 4]" in report.notes
    assert structure(first, channels_last(axis=1)) == [("attribute", "Softmax_1", "works along other axes")]
    assert [entry[:2] for entry in structure(first, channels_last(reorder=False))] == [("attribute", "MatMul_3")]


def of(function, shape=(3, 8)):
    return span.Module.from_expr(function(span.var("x", shape)))


def by_moments(x, epsilon):
    mean = ops.reduce_mean(x, axes=[1], keepdims=True)
    return (x - mean) * ops.rsqrt(ops.reduce_mean(x * x, axes=[1], keepdims=True) - mean * mean + epsilon)


def test_a_region_in_other_words_is_the_same_but_for_its_epsilon():
    whole = of(lambda x: ops.layer_norm(x, axes=[1], epsilon=1e-12))
    report = span.diff(whole, of(lambda x: by_moments(x, 1e-12)))
    assert report.ok and "made-up inputs (layer_norm)" in report.notes[0]
    changes = span.diff(whole, of(lambda x: by_moments(x, 1e-10))).changes
    assert [(change.kind, change.message) for change in changes] == [("attribute", "epsilon 1e-12 -> 1e-10")]


@pytest.mark.parametrize(
    "other",
    [
        lambda x: ops.exp(ops.clip(x, -1e4, 1e4)),
        lambda x: ops.exp(x + 1e-9),
        lambda x: ops.exp(x.mT),
        lambda x: ops.exp(ops.cast(ops.cast(x, "float16"), "float32")),
        lambda x: ops.exp(ops.cast(ops.cast(x, "int32"), "float32")),
        lambda x: ops.exp(ops.dequantize(ops.quantize(x, 0.1, np.int8(0)), np.float32(0.2), np.int8(0))),
        lambda x: span.Tuple([ops.exp(x), x]),
    ],
)
def test_what_values_may_not_show_is_a_change(other):
    assert not span.diff(of(ops.exp, (8, 8)), of(other, (8, 8))).ok


def test_quantisation_is_one_change_of_type():
    def quantised(x, scale=0.05):
        def rounded(value, zero_point):
            return ops.dequantize(
                ops.quantize(value, scale, np.int8(zero_point)), np.float32(scale), np.int8(zero_point)
            )

        return ops.exp(rounded(ops.tanh(rounded(x, 0)), -128))

    report = span.diff(of(lambda x: ops.exp(ops.relu(ops.tanh(x)))), of(quantised))
    assert [(change.kind, change.message) for change in report.changes] == [
        ("type", "float32 -> int8, here and in 1 other value")
    ]
    assert "1 activation went into the ranges" in report.notes[0]
    assert {change.kind for change in span.diff(of(quantised), of(lambda x: quantised(x, 0.1))).changes} == {"weight"}


@pytest.mark.filterwarnings("ignore")
def test_onnxruntime_s_integer_layers_are_the_float_ones(tmp_path):
    quantization = pytest.importorskip("onnxruntime.quantization")
    onnx.save(onnx.shape_inference.infer_shapes(proto()), source := tmp_path / "float.onnx")
    quantization.quantize_dynamic(source, tmp_path / "integer.onnx")
    changes = span.diff(source, tmp_path / "integer.onnx").changes
    assert [change.kind for change in changes] == ["type", "weight", "weight"]
    assert all(0 < change.distance < 0.02 for change in changes[1:])


def test_a_change_inside_a_loop():
    def looped(activation):
        def body(count, value):
            return [count + 1, activation(value) * 2.0]

        return of(lambda x: ops.while_loop(lambda count, _: ops.less(count, 3), body, [span.const(0), x])[1])

    assert span.diff(looped(ops.tanh), looped(ops.tanh)).ok
    assert [change.message for change in span.diff(looped(ops.tanh), looped(ops.relu)).changes] == ["tanh -> relu"]


def test_the_weights_say_which_of_many_like_blocks_is_gone():
    def stack(numbers, noise):
        body, values = "", {}
        for at, number in enumerate(numbers):
            body += f"[dense{at}] p{at} = MatMul(x{at}, w{at}) [act{at}] r{at} = Relu(p{at}) "
            body += f"[skip{at}] x{at + 1} = Add(x{at}, r{at}) "
            values[f"w{at}"] = weights(number, w=(16, 16))["w"] + noise * weights(number + 99, w=(16, 16))["w"]
        return net(f"{body} y = Neg(x{len(numbers)})", values, "float[1,16] x0")

    found = structure(stack(range(8), 0), stack([0, 1, 2, 4, 5, 6, 7], 0.3))
    assert [entry[:2] for entry in found] == [("removed", "dense3"), ("removed", "act3"), ("removed", "skip3")]


def test_one_edit_among_many_like_blocks():
    assert structure(blocks(40, 0), blocks(40, 1, edited=17)) == [("op", "Relu_88", "relu -> tanh")]


def test_the_command(tmp_path):
    onnx.save(proto(), first := tmp_path / "a.onnx")
    onnx.save(proto(edited("Relu(n)", "Tanh(n)", "[act]", '["a\x1b[2J"]'), weights(1)), second := tmp_path / "b.onnx")
    assert span_command("diff", first, first).output.startswith("same:")
    text = span_command("diff", second, first, "--html", tmp_path / "diff.html", status=1).stdout
    assert "from b.onnx to a.onnx, 1 op changed, 8 weights moved" in text and "tanh -> relu" in text
    assert "\x1b" not in text and (tmp_path / "diff.html").exists()
    assert text.strip() == str(report := span.diff(second, first)) and "<table>" in report._repr_html_()
    change = json.loads(span_command("diff", first, second, "--json", status=1).output)["changes"][0]
    assert (change["kind"], change["span"]["source_name"], change["distance"]) == ("op", "act", None)
    assert "error:" in span_command("diff", first, tmp_path / "absent.onnx", status=2).output
