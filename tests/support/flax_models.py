"""Small Flax models of three kinds, each as a function of its inputs alone."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from tests.support.matching import sample

VOCABULARY, WIDTH, HEADS, LENGTH = 19, 12, 3, 6


class Residual(nn.Module):
    features: int
    stride: int

    @nn.compact
    def __call__(self, x):
        y = nn.Conv(self.features, (3, 3), self.stride, use_bias=False, name="first")(x)
        y = nn.relu(nn.BatchNorm(use_running_average=True)(y))
        y = nn.BatchNorm(use_running_average=True)(nn.Conv(self.features, (3, 3), name="second")(y))
        if x.shape[-1] != self.features:
            x = nn.Conv(self.features, (1, 1), self.stride, name="shortcut")(x)
        return nn.relu(x + y)


class ResNet(nn.Module):
    @nn.compact
    def __call__(self, images):
        x = nn.relu(nn.Conv(6, (7, 7), 2, padding=3, name="stem")(images))
        x = nn.max_pool(x, (3, 3), (2, 2), "SAME")
        x = Residual(10, 2, name="block1")(Residual(6, 1, name="block0")(x))
        return nn.Dense(5, name="head")(jnp.mean(x, (1, 2)))


class Block(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = x + nn.MultiHeadDotProductAttention(HEADS, decode=True, name="attention")(nn.LayerNorm()(x))
        hidden = nn.gelu(nn.Dense(2 * WIDTH, name="up")(nn.RMSNorm()(x)))
        return x + nn.Dense(WIDTH, name="down")(hidden)


class Transformer(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        x = nn.Embed(VOCABULARY, WIDTH, name="embed")(tokens)
        x = Block(name="block1")(Block(name="block0")(x))
        return nn.Dense(VOCABULARY, name="head")(x)


class Tagger(nn.Module):
    @nn.compact
    def __call__(self, x):
        hidden = nn.RNN(nn.OptimizedLSTMCell(7, name="lstm"))(x)
        hidden = nn.RNN(nn.GRUCell(5, name="gru"), reverse=True, keep_order=True)(hidden)
        return nn.log_softmax(nn.Dense(3, name="head")(hidden))


def variables_of(module, *inputs):
    """Random ones, so that no bias is zero and no variance is negative."""
    specs, structure = jax.tree.flatten_with_path(jax.eval_shape(module.init, jax.random.key(0), *inputs))
    lows = [0.5 if "'var'" in jax.tree_util.keystr(path) else -0.5 for path, _ in specs]
    arrays = [
        sample(*spec.shape, dtype=spec.dtype, low=low, high=low + 1, seed=seed)
        for seed, ((_, spec), low) in enumerate(zip(specs, lows, strict=True))
    ]
    return jax.tree.unflatten(structure, arrays)


def resnet():
    """Each model comes as its function, and a function that gives its arguments for a size of the batch."""
    variables = variables_of(ResNet(), sample(1, 21, 19, 3))
    return lambda images: ResNet().apply(variables, images), lambda batch: (sample(batch, 21, 19, 3),)


def transformer():
    """One step of decoding, two tokens into the text."""
    params = variables_of(Transformer(), np.zeros((1, LENGTH), np.int32))["params"]

    def step(tokens, cache):
        logits, updated = Transformer().apply({"params": params, "cache": cache}, tokens, mutable=["cache"])
        return logits, updated["cache"]

    def arguments(batch):
        cache = variables_of(Transformer(), np.zeros((batch, LENGTH), np.int32))["cache"]
        tokens = sample(batch, 1, dtype="int32", low=0, high=VOCABULARY)
        return tokens, jax.tree.map(lambda x: x if x.ndim else np.array(2, x.dtype), cache)

    return step, arguments


def rnn():
    variables = variables_of(Tagger(), sample(1, 4, 6))
    return lambda x: Tagger().apply(variables, x), lambda batch: (sample(batch, 4, 6),)
