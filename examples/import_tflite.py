"""Converts a small Keras model to TFLite, imports it, and prints the IR with each operator's line."""

import keras
import numpy as np
import tensorflow as tf

import span
from importers import from_tflite


class Net(keras.Model):
    def __init__(self):
        super().__init__(name="net")
        self.stem = keras.layers.Conv2D(4, 3, activation="relu", name="stem")
        self.head = keras.layers.Dense(3, name="head")

    def call(self, images):
        features = self.stem(images)
        pooled = tf.reduce_mean(features, [1, 2])
        return tf.nn.softmax(self.head(pooled))


keras.utils.set_random_seed(0)
images = np.random.default_rng(0).random((1, 8, 8, 3), np.float32)
model = Net()
model(images)

# This way of converting keeps the Python lines; `from_keras_model` keeps only the layers' names.
function = tf.function(model).get_concrete_function(tf.TensorSpec((1, 8, 8, 3), name="images"))
converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
converter.serialize_debug_metadata = True

mod, params = from_tflite(converter.convert())
print(mod)
print("the layer 'head' became:", [expr.label for expr in mod.find("head")])
print("probabilities:", span.run(mod, [images])[0])
