import pytest

import span
from span import ops
from span.passes import cancel_transposes
from tests.support.rewrites import check_pass, module, node, op_names, tensor, weight

TO_FIRST, TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def conv(name, x):
    return node(name, ops.conv(x, weight(f"{name}.w", 4, x.shape[3], 3, 3), padding=1, channels_last=True))


def channels_first(mod):
    return cancel_transposes(span.legalize(mod, lambda call: not call.attrs.get("channels_last")))


def fake_quantized(x):
    scale, zero_point = weight("scale", 4, low=0.05, high=0.1), span.const([0, 1, 2, 3], "int8")
    return ops.dequantize(ops.quantize(x, scale, zero_point, axis=-1), scale, zero_point, axis=3)


def excited(x):
    pooled = ops.reduce_mean(x, axes=[1, 2])
    return x * ops.reshape(ops.sigmoid(pooled @ weight("gate", 4, 4)), [-1, 1, 1, 4])


BETWEEN = {
    "bias and activation": lambda x: ops.clip(x + weight("b", 4), 0.0, 6.0),
    "bias as an input": lambda x: x + tensor("b", 4),
    "residual": lambda x: ops.relu(conv("inner", ops.relu(x)) + x),
    "pad": lambda x: ops.pad(x, [0, 1, 2, 0], [0, 0, 1, 3], mode="edge"),
    "concat": lambda x: ops.concat([x, ops.max_pool(x, window=3, padding=1, channels_last=True)], -1),
    "split": lambda x: ops.concat(ops.split(x, [1, 3], 3)[::-1], 3),
    "slice": lambda x: ops.slice(x, [1, 0], [5, 3], [2, 1], axes=[1, 3]),
    "reduction": lambda x: x - ops.reduce_max(x, axes=[2, 3], keepdims=True),
    "squeeze and excitation": excited,
    "batch norm": lambda x: ops.batch_norm(x, *(weight(n, 4, low=0.5) for n in "abcd"), axis=3, epsilon=1e-3),
    "quantisation": fake_quantized,
    "resize": lambda x: ops.resize(x, [ops.size(x, 1) * 2, 9], axes=[1, 2], mode="linear"),
    "softmax and gather": lambda x: ops.gather(ops.softmax(x, axis=-1), span.const([2, 0, 1]), axis=3),
    "padding by a computed width": lambda x: ops.pad(x, [0, ops.size(x, 0), 0, 0], [0] * 4),
}


@pytest.mark.parametrize("case", BETWEEN)
@pytest.mark.parametrize("batch", [2, "batch"])
def test_no_transpose_is_left_between_convolutions(case, batch):
    mod = module(conv("last", BETWEEN[case](conv("first", tensor("x", batch, 5, 7, 3)))))
    names = op_names(check_pass(channels_first, mod))
    assert names.count("transpose") == 2
    assert names[0] == names[-1] == "transpose"


def test_a_value_between_convolutions_may_also_be_an_input_or_an_output():
    x = tensor("x", 2, 5, 7, 4)
    middle = ops.relu(conv("first", x) + tensor("skip", 2, 5, 7, 4))
    last = check_pass(channels_first, module(conv("last", middle), middle)).main.body.fields[0].args[0]
    assert [last.args[0].op.name, last.args[0].args[0].args[0].op.name] == ["relu", "conv"]


def test_a_moved_op_keeps_its_own_span_and_takes_no_other():
    result = channels_first(module(conv("last", node("act", ops.relu(conv("first", tensor("x", 2, 5, 7, 3)))))))
    assert [expr.op.name for expr in result.find("act")] == ["relu"]
    assert [expr.op.name for expr in result.find("first")] == ["transpose", "conv"]
    assert [expr.op.name for expr in result.find("last")] == ["conv", "transpose"]


def test_transposes_compose():
    x = tensor("x", 2, 3, 4, 5)
    result = check_pass(cancel_transposes, module(ops.transpose(ops.transpose(x, perm=TO_FIRST), perm=TO_FIRST)))
    assert (op_names(result), result.main.body.attrs["perm"]) == (["transpose"], TO_LAST)


def test_one_transpose_is_not_moved_to_become_several():
    x = ops.transpose(tensor("x", 2, 3, 4, 5), perm=TO_FIRST)
    mod = module(ops.relu(x), ops.exp(x))
    assert cancel_transposes(mod) is mod


@pytest.mark.parametrize(("shape", "expected"), [((2, 1, 1, 5), 1), (("n", 1, 1, "c"), 2)])
def test_a_transpose_that_moves_no_element_is_a_reshape(shape, expected):
    names = op_names(check_pass(cancel_transposes, module(ops.transpose(tensor("x", *shape), perm=TO_FIRST))))
    assert "transpose" not in names
    assert len(names) == expected


def test_quantised_weights_are_transposed_as_integers():
    stored = weight("w", 3, 5, 7, 4, dtype="int8", low=-99, high=99)
    real = ops.dequantize(stored, weight("scale", 4), span.const([0] * 4, "int8"), axis=3)
    result = check_pass(cancel_transposes, module(ops.transpose(real, perm=TO_FIRST)))
    assert (op_names(result), result.params["w.folded"].dtype) == (["dequantize"], "int8")
