"""Imports a small JAX network with a symbolic batch, and prints the IR with each operation's line."""

import functools

import jax
import numpy as np

import span
from importers import from_jax


def net(params, images):
    with jax.named_scope("stem"):
        features = jax.lax.conv_general_dilated(images, params["stem"], (1, 1), "SAME")
        pooled = jax.nn.relu(features).max((2, 3))
    with jax.named_scope("head"):
        return jax.numpy.tanh(pooled @ params["head"])


rng = np.random.default_rng(0)
weights = {"stem": rng.standard_normal((4, 3, 3, 3), np.float32) / 9, "head": rng.standard_normal((4, 3), np.float32)}
images = rng.random((1, 3, 8, 8), np.float32)

mod, params = from_jax(functools.partial(net, weights), example_inputs=(images,), shape={"images": ("batch", 3, 8, 8)})
print(mod)
product = mod.find("head")[0].span.location
print("the scope 'head' starts at:", product.text, product.underline, sep="\n  ")
print("scores:", span.run(mod, [images])[0])
