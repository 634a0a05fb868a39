import numpy as np
import pytest

from importers import from_tensorflow
from tests.support.importing import check_import
from tests.support.matching import sample
from tests.support.tensorflow_graphs import (
    as_arrays,
    check,
    check_both,
    tf,
    v1,
    v1_graph,
)

raw = tf.raw_ops
X, W = sample(2, 9, 11, 6), sample(3, 2, 6, 4)
VOLUME = sample(2, 5, 7, 6, 3)
EXPLICIT = [[0, 0], [1, 2], [0, 1], [0, 0]]


def channels_first(x):
    return np.moveaxis(x, -1, 1)


@pytest.mark.parametrize("padding", ["SAME", "VALID", EXPLICIT])
@pytest.mark.parametrize(("strides", "dilations"), [(1, 1), ([2, 3], 1), (1, [2, 3])])
def test_conv_2d_in_both_layouts(padding, strides, dilations):
    check_both(lambda x: tf.nn.conv2d(x, W, strides, padding, dilations=dilations), X, dynamic=[0, 1, 2])
    expected = channels_first(tf.nn.conv2d(X, W, strides, padding, dilations=dilations))
    padding = padding if isinstance(padding, str) else [padding[axis] for axis in (0, 3, 1, 2)]
    check(lambda x: tf.nn.conv2d(x, W, strides, padding, "NCHW", dilations), channels_first(X), expected=expected)


def test_grouped_and_depthwise():
    expected = np.concatenate(
        [tf.nn.conv2d(X[..., 3 * g : 3 * g + 3], W[:, :, :3, 2 * g : 2 * g + 2], 1, "SAME") for g in (0, 1)], -1
    )
    check(lambda x: tf.nn.conv2d(x, W[:, :, :3], 1, "SAME"), X, expected=expected)
    check_both(lambda x: tf.nn.depthwise_conv2d(x, W, [1, 2, 2, 1], "SAME"), X)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_dilation_through_space_to_batch(padding):
    mod = check_both(lambda x: tf.nn.atrous_conv2d(x, W, 2, padding), X, dynamic=[0, 1, 2])
    assert "SpaceToBatchND" in {origin.op_type for expr in mod.exprs() for origin in expr.span.origins}


def test_other_ranks_and_fused_forms():
    check(lambda x: tf.nn.conv1d(x, W[0], 2, "SAME"), X[0])
    check(lambda x: tf.nn.conv3d(x, sample(2, 3, 2, 3, 5), [1, 1, 2, 3, 1], "SAME"), VOLUME)
    check(lambda x: raw.Conv(input=x, filter=W, strides=[1, 2, 1, 1], padding="SAME"), X)
    check(
        lambda x: raw.FusedPadConv2D(
            input=x, paddings=EXPLICIT, filter=W, mode="REFLECT", strides=[1] * 4, padding="VALID"
        ),
        X[:1],
    )


@pytest.mark.parametrize("padding", ["SAME", "VALID", EXPLICIT])
@pytest.mark.parametrize("strides", [1, [2, 3], 4])
def test_transposed_convolution(padding, strides):
    y = tf.nn.conv2d(X, W, strides, padding)
    check_both(lambda y, x: tf.nn.conv2d_transpose(y, W, tf.shape(x), strides, padding), y, X, dynamic=[0, 1, 2])


def test_other_transposed_convolutions():
    filters, strides = sample(2, 3, 2, 3, 5), [1, 1, 2, 3, 1]
    check(
        lambda y: tf.nn.conv3d_transpose(y, filters, VOLUME.shape, strides, "SAME"),
        tf.nn.conv3d(VOLUME, filters, strides, "SAME"),
    )
    check(lambda y: tf.nn.depthwise_conv2d_backprop_input(X.shape, W, y, [1, 2, 2, 1], "SAME"), sample(2, 5, 6, 24))
    y = sample(2, 5, 6, 4)
    expected = channels_first(tf.nn.conv2d_transpose(y, W, X.shape, 2, "SAME"))
    check(
        lambda y: tf.nn.conv2d_transpose(y, W, expected.shape, 2, "SAME", "NCHW"), channels_first(y), expected=expected
    )


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_patches_and_morphology(padding):
    check_both(lambda x: tf.image.extract_patches(x, [1, 3, 2, 1], [1, 2, 3, 1], [1, 1, 2, 1], padding), X)
    check(lambda x: tf.extract_volume_patches(x, [1, 2, 1, 3, 1], [1, 2, 3, 1, 1], padding), VOLUME)
    check(lambda x: tf.nn.dilation2d(x, W[..., 0], [1, 2, 1, 1], padding, "NHWC", [1, 1, 2, 1]), X)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("pool", [tf.nn.max_pool, tf.nn.avg_pool])
def test_pooling(pool, padding):
    check_both(lambda x: pool(x, [3, 2], [2, 3], padding), X - 1)
    check(lambda x: pool(x, [2, 3, 2], [1, 2, 3], padding), VOLUME)
    expected = channels_first(pool(X, [3, 2], [2, 3], padding))
    check(lambda x: pool(x, [3, 2], [2, 3], padding, "NCHW"), channels_first(X), expected=expected)


def test_other_max_pools():
    check(
        lambda x: [tf.nn.max_pool2d(x, 3, 2, EXPLICIT), tf.nn.max_pool2d(x, [1, 1, 1, 3], [1, 1, 1, 3], "VALID")], X - 1
    )
    check(lambda x: raw.MaxPoolV2(input=x, ksize=[1, 3, 2, 1], strides=[1, 2, 2, 1], padding="SAME"), X)
    check_both(
        lambda x: [tf.nn.max_pool_with_argmax(x, 3, 2, "SAME", include_batch_in_index=b) for b in (False, True)], X
    )


@pytest.mark.parametrize(("training", "factor"), [(False, 1.0), (True, 1.0), (True, 0.3)])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_batch_norm(layout, training, factor):
    scale, offset, mean, variance = sample(4, X.shape[layout.index("C")]) + np.float32([[0], [0], [0], [1.5]])

    def function(x):
        options = {"is_training": training, "data_format": layout, "exponential_avg_factor": factor}
        return raw.FusedBatchNormV3(x=x, scale=scale, offset=offset, mean=mean, variance=variance, **options)[:3]

    check_both(function, X)


def test_batch_norm_of_the_first_releases():
    mean, variance, beta, gamma = statistics = sample(4, 6) + 1.5
    with tf.Graph().as_default() as graph:
        operands = [v1.placeholder(tf.float32, X.shape, "x"), *map(tf.constant, statistics)]
    graph_def = graph.as_graph_def()
    node = graph_def.node.add(name="y", op="BatchNormWithGlobalNormalization", input=[x.name for x in operands])
    node.attr["variance_epsilon"].f, node.attr["scale_after_normalization"].b = 0.01, True
    expected = tf.nn.batch_normalization(X, mean, variance, beta, gamma, 0.01)
    check_import(lambda **options: from_tensorflow(graph_def, outputs=["y"], **options), [X], as_arrays(expected))


def test_local_response_norm():
    check_both(lambda x: [tf.nn.lrn(x), tf.nn.lrn(x, 2, 2.0, 0.3, 0.75)], X)


def test_what_tensorflows_optimiser_fused():
    from tensorflow.python.grappler import tf_optimizer

    def function(x):
        scale, offset, mean, variance = sample(4, 4) + 1.5
        biased = tf.nn.relu6(tf.nn.bias_add(tf.nn.conv2d(x, W, 1, "SAME"), offset))
        normal = v1.nn.fused_batch_norm(
            tf.nn.conv2d(x, -W, 1, "SAME"), scale, offset, mean, variance, is_training=False
        )[0]
        return tf.nn.leaky_relu(
            tf.nn.bias_add(tf.reshape(biased + tf.nn.elu(normal), [-1, 4]) @ sample(4, 4), scale), 0.3
        )

    with v1_graph() as graph, tf.device("/CPU:0"):
        graph.add_to_collection("train_op", tf.identity(function(v1.placeholder(tf.float32, X.shape)), "y"))
        meta_graph = v1.train.export_meta_graph()
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.optimizers.append("remap")
    graph_def = tf_optimizer.OptimizeGraph(config, meta_graph)
    assert {"_FusedConv2D", "_FusedMatMul"} <= {node.op for node in graph_def.node}
    check_import(lambda **options: from_tensorflow(graph_def, outputs=["y"], **options), [X], as_arrays(function(X)))
