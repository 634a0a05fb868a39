"""Import a small TensorFlow network, and print its IR with the node and the line of each expression."""

import numpy as np
import tensorflow as tf

import span
from importers import from_tensorflow


class Classifier(tf.Module):
    def __init__(self) -> None:
        self.filters = tf.Variable(tf.random.normal([3, 3, 1, 4]), name="filters")
        self.weight = tf.Variable(tf.random.normal([4, 3]), name="weight")
        self.bias = tf.Variable(tf.random.normal([3]), name="bias")

    @tf.function(input_signature=[tf.TensorSpec([None, 8, 8, 1])], autograph=False)
    def __call__(self, image):
        with tf.name_scope("features"):
            features = tf.nn.relu(tf.nn.conv2d(image, self.filters, 2, "SAME"))
            pooled = tf.reduce_mean(features, [1, 2])
        with tf.name_scope("head"):
            return {"scores": tf.nn.softmax(pooled @ self.weight + self.bias)}


model = Classifier()
mod, params = from_tensorflow(model.__call__, shape={"image": ("batch", 8, 8, 1)})
print(mod)

image = np.random.default_rng(0).standard_normal((2, 8, 8, 1), np.float32)
(scores,) = span.run(mod, [image])
print("the head is", [expr.op.name for expr in mod.find("head") if isinstance(expr, span.Call)])
print("matches TensorFlow:", np.allclose(scores, model(image)["scores"], atol=1e-5))
