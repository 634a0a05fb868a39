import pytest

import span
from span import ops
from tests.support.rewrites import check_pass, module, op_names, tensor, weight


def mean(x, axis=-1):
    return ops.reduce_mean(x, axes=[axis], keepdims=True)


def exported_layer_norm(x):
    return (x - mean(x)) / ops.sqrt(mean(ops.power(x - mean(x), 2.0)) + 1e-2) * weight("g", 5) + weight("b", 5)


def keras_layer_norm(x):
    difference = x - mean(x)
    factor = ops.rsqrt(mean(difference * difference) + 1e-2) * weight("g", 5)
    return x * factor + (weight("b", 5) - mean(x) * factor)


def softmax(x):
    weights = ops.exp(x - ops.reduce_max(x, axes=[1], keepdims=True))
    return weights / ops.reduce_sum(weights, axes=[1], keepdims=True)


RECOGNISED = [
    ("gelu", lambda x: x * (ops.erf(x / 1.4142135) + 1.0) * 0.5),
    ("gelu", lambda x: x * (0.5 * (1.0 + ops.erf(0.70710678 * x)))),
    ("gelu", lambda x: 0.5 * x * (1.0 + ops.tanh(0.7978846 * (x + 0.044715 * ops.power(x, 3.0))))),
    ("gelu", lambda x: 0.5 * x * (1.0 + ops.tanh(x * 0.7978846 * (1.0 + 0.044715 * x * x)))),
    ("gelu", lambda x: 0.5 * x * (1.0 - ops.erf(-x * 0.70710678))),
    ("silu", lambda x: ops.sigmoid(x) * x),
    ("hard_swish", lambda x: x * (ops.clip(x + 3.0, 0.0, 6.0) * (1 / 6))),
    ("softmax", softmax),
    ("layer_norm", exported_layer_norm),
    ("layer_norm", keras_layer_norm),
    ("layer_norm", lambda x: (x - mean(x, 1)) * ops.rsqrt(ops.variance(x, axes=[1], keepdims=True) + 1e-2)),
    (
        "layer_norm",
        lambda x: (x - mean(x)) * (ops.rsqrt(ops.variance(x, axes=[2], keepdims=True) + 1e-2) * weight("g", 5)),
    ),
    ("rms_norm", lambda x: weight("g", 5) * (x * (1.0 / ops.sqrt(mean(x * x) + 1e-2)))),
]
NEAR_MISSES = [
    lambda x: x * (ops.erf(x / 1.41) + 1.0) * 0.5,
    lambda x: x * (ops.erf(x / 1.4142135) + 1.0) * 0.6,
    lambda x: 0.5 * x * (1.0 + ops.tanh(0.7978846 * (x + 0.044715 * x * x))),
    lambda x: 0.5 * x * (1.0 - ops.erf(x * 0.70710678)),
    lambda x: x * ops.sigmoid(x * 1.702),
    lambda x: x * ops.clip(x + 3.0, 0.0, 5.0) / 6.0,
    lambda x: (x - mean(x)) / (ops.sqrt(ops.variance(x, axes=[2], keepdims=True)) + 1e-2),
    lambda x: (x - mean(x)) / ops.sqrt(ops.variance(x, axes=[2], keepdims=True, correction=1) + 1e-2),
    lambda x: (x - mean(x, 1)) / ops.sqrt(ops.variance(x, axes=[2], keepdims=True) + 1e-2),
]


@pytest.mark.parametrize(("name", "build"), RECOGNISED)
def test_written_out_arithmetic_becomes_one_op(name, build):
    assert op_names(check_pass(span.optimize, module(build(tensor("x", "batch", 3, 5) * 4.0)))) == ["multiply", name]


@pytest.mark.parametrize("build", NEAR_MISSES)
def test_another_formula_is_left_alone(build):
    mod = module(build(tensor("x", 2, 3, 5)))
    assert span.passes.recognize_composites(mod) is mod
