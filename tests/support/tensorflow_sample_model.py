"""A model whose lines the provenance tests look for, by the comment that ends each."""

from pathlib import Path

import tensorflow as tf


def line_of(mark):
    (number,) = [at for at, text in enumerate(Path(__file__).read_text().splitlines(), 1) if text.endswith(f"# {mark}")]
    return f"{Path(__file__).name}:{number}"


@tf.function
def squash(x):
    return tf.tanh(x)  # squash


class Network(tf.Module):
    def __init__(self):
        self.weight = tf.Variable(tf.ones([3, 3]), name="weight")

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def __call__(self, x):
        with tf.name_scope("dense"):
            y = x @ self.weight  # product
        y = squash(y)  # first call
        if tf.reduce_sum(y) > 0:  # condition
            y = tf.exp(y)  # arm
        for _ in tf.range(2):  # loop
            y = tf.sin(y)  # body
        return squash(y)  # second call
