"""Graphs that other converters optimised wrongly, and the forms in which TensorFlow writes composites."""

import pytest

import span
from importers import from_tensorflow
from tests.support.matching import assert_matches, sample
from tests.support.rewrites import check_pass, op_names

tf = pytest.importorskip("tensorflow")


def optimized(function, x):
    concrete = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(x.shape, name="x"))
    result = check_pass(span.optimize, from_tensorflow(concrete)[0], [x])
    assert_matches(span.run(result, [x]), [output.numpy() for output in tf.nest.flatten(concrete(x))])
    return result


def test_a_convolution_that_feeds_a_constant_product_and_a_second_consumer():
    def network(x):
        features = tf.nn.conv2d(x, sample(3, 2, 3, 5), 1, "SAME")
        return features * sample(5), tf.nn.relu(features)

    assert sorted(op_names(optimized(network, sample(2, 7, 9, 3)))) == ["conv", "multiply", "relu"]


def test_a_dense_layer_that_is_scaled_and_shifted_by_one_shared_constant():
    def network(x):
        shared = tf.constant(sample(5, seed=1))
        return tf.nn.bias_add(tf.matmul(x, sample(7, 5)), sample(5)) * shared + shared

    assert op_names(optimized(network, sample(3, 7))) == ["matmul", "add"]


def test_layer_norm_from_moments_and_gelu():
    def network(x):
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        normal = tf.nn.batch_normalization(x, mean, variance, sample(7, seed=1), sample(7, seed=2), 1e-3)
        return tf.nn.gelu(tf.nn.gelu(normal), approximate=True)

    assert op_names(optimized(network, sample(3, 5, 7))) == ["layer_norm", "gelu", "gelu"]
