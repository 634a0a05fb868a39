"""Bugs of tf2onnx and the TFLite converter. Each function gives a layer, and what the converter made of it."""

import functools

from benchmarks.converter_bugs.bug import CHANNELS, SIDE, Bug, convolutions, normal, samples, save_onnx

_SHAPE = (1, SIDE, SIDE, CHANNELS)


def _network(layer):
    import tensorflow as tf

    def conv(x, index):
        weight, bias = convolutions()[index]
        return tf.nn.bias_add(tf.nn.conv2d(x, weight.transpose(2, 3, 1, 0), 1, "SAME"), bias)

    def network(image):
        return conv(tf.nn.relu(conv(layer(conv(tf.tanh(conv(image, 0)), 1)), 2)), 3)

    [[example]] = samples("example", 1, channels_last=True)
    return tf.function(network, input_signature=[tf.TensorSpec(example.shape, name="image")], autograph=False)


def _save_source(layers, folder):
    """Gives the network that the converter took the source for."""
    import tensorflow as tf

    meant, written = layers(tf)
    module = tf.Module()
    module.network = _network(meant)
    tf.saved_model.save(module, str(folder / "source"), module.network)
    return _network(written)


def _to_onnx(layers, edit, opset, folder):
    import tf2onnx

    network = _save_source(layers, folder)
    save_onnx(tf2onnx.convert.from_function(network, network.input_signature, opset=opset)[0], folder, *edit)


def _to_tflite(layers, folder):
    import tensorflow as tf

    network = _save_source(layers, folder)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([network.get_concrete_function()], network)
    (folder / "converted.tflite").write_bytes(converter.convert())


def _tf2onnx(number, summary, layers, culprits, attributes=None, opset=15):
    write = functools.partial(_to_onnx, layers, (culprits, attributes), opset)
    return Bug(f"onnx/tensorflow-onnx#{number}", "tf2onnx", summary, write, culprits, channels_last=True)


def _tflite(number, summary, layers, culprits):
    write = functools.partial(_to_tflite, layers)
    return Bug(f"tensorflow/tensorflow#{number}", "TFLite converter", summary, write, culprits, channels_last=True)


def _bilinear(tf):
    return [lambda x: tf.image.resize(x, (20, 20))] * 2


def _nearest(tf):
    return [lambda x: tf.compat.v1.image.resize_nearest_neighbor(x, (20, 20), align_corners=True)] * 2


def _local_response(tf):
    def written(x):
        # ONNX normalises along axis 1, over `size` elements, and divides alpha by that size.
        return tf.transpose(tf.nn.lrn(tf.transpose(x, (0, 2, 3, 1)), 1, alpha=0.3 / 3), (0, 3, 1, 2))

    return lambda x: tf.nn.lrn(x, 3, alpha=0.3), written


def _integer_division(tf):
    def layer(divide):
        return lambda x: tf.cast(divide(tf.cast(8 * x, tf.int32), 3), tf.float32)

    return layer(tf.math.floordiv), layer(tf.truncatediv)


def _softmax(tf):
    return [lambda x: tf.reshape(tf.nn.softmax(tf.reshape(x, (1, -1, CHANNELS))), _SHAPE)] * 2


def _dense_and_scale(tf):
    weight, bias, scale = normal(4, CHANNELS, CHANNELS, deviation=0.25), normal(5, CHANNELS), normal(6, CHANNELS)

    def dense(x, weight, bias):
        return tf.nn.bias_add(tf.reshape(x, (-1, CHANNELS)) @ weight, bias)

    return (
        lambda x: tf.reshape(dense(x, weight, bias) * scale, _SHAPE),
        lambda x: tf.reshape(dense(x, weight * scale[:, None], bias * scale), _SHAPE),
    )


def _column_bias(tf):
    column, bias = normal(7, CHANNELS, 1, deviation=0.25), normal(8, SIDE * SIDE, 1)

    def layer(bias):
        return lambda x: x * tf.reshape(tf.reshape(x, (-1, CHANNELS)) @ column + bias, (1, SIDE, SIDE, 1))

    return layer(bias), layer(bias[0])


def _l2_normalize(tf):
    return tf.math.l2_normalize, lambda x: tf.math.l2_normalize(x, -1)


BUGS = [
    _tf2onnx(
        932,
        "A bilinear resize loses half_pixel_centers",
        _bilinear,
        "Resize",
        {"coordinate_transformation_mode": "asymmetric"},
    ),
    _tf2onnx(2130, "A nearest resize with align_corners rounds down", _nearest, "Resize", {"nearest_mode": "floor"}),
    _tf2onnx(602, "A local response norm has the wrong size, alpha and axis", _local_response, "LRN"),
    _tf2onnx(2174, "An integer floor division truncates", _integer_division, "Div"),
    _tf2onnx(727, "A softmax gets ONNX's default axis (inferred)", _softmax, "Softmax", {"axis": 1}, opset=11),
    _tflite(
        39572,
        "A scale is folded into a square dense layer along the wrong axis (inferred)",
        _dense_and_scale,
        "FULLY_CONNECTED",
    ),
    _tflite(30232, "A column of biases shrinks to one element", _column_bias, "FULLY_CONNECTED"),
    _tflite(116150, "An L2 norm of a whole tensor becomes one of its last axis", _l2_normalize, "L2_NORMALIZATION"),
]
