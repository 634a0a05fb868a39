"""Small networks with spans, in variants that compute the same, for the tests of `span.debug`."""

import numpy as np

import span
from span import ops
from tests.support.matching import sample

IMAGE = (1, 3, 9, 7)


def node(name, expr, line=1, scope=""):
    """Tags what `expr` adds to the graph as one source node of net.py."""
    origin = span.Origin("test", name, expr.label, scope or name, (span.Frame("net.py", line, "forward"),))
    return span.set_span(expr, origin)


def given(name, shape, dtype="float32"):
    return span.set_span(span.var(name, shape, dtype), name)


def weight(name, array):
    return span.set_span(span.Constant(np.asarray(array, np.float32), name=name), name)


def module(*outputs, names=()):
    body = outputs[0] if len(outputs) == 1 else span.set_span(span.Tuple(outputs), "outputs")
    return span.Module.from_expr(body).replace(output_names=names)


def conv_net(*, channels_last=False, folded=False, prefix="", **changes):
    """conv1, norm, act1, conv2, skip, act2, pool, flatten, dense. A keyword replaces that node's function."""
    kernel1, kernel2 = sample(5, 3, 3, 3), sample(5, 5, 3, 3) / 3
    scale, shift, mean, variance = (sample(5, low=0.5, high=2, seed=seed) for seed in range(4))
    layout = {"channels_last": channels_last}
    lines = iter(range(10, 100))

    def layer(name, function, *operands):
        return node(prefix + name, changes.get(name, function)(*operands), next(lines))

    x = given(f"{prefix}image", (1, 9, 7, 3) if channels_last else IMAGE)
    if folded:
        factor = scale / np.sqrt(variance + 1e-3)
        weights = weight("w1", kernel1 * factor[:, None, None, None]), weight("b1", shift - mean * factor)
        x = layer("conv1", lambda *operands: ops.conv(*operands, padding=1, **layout), x, *weights)
    else:
        x = layer("conv1", lambda *operands: ops.conv(*operands, padding=1, **layout), x, weight("w1", kernel1))
        statistics = [weight(f"norm{at}", array) for at, array in enumerate([scale, shift, mean, variance])]
        axis = -1 if channels_last else 1
        x = layer("norm", lambda *operands: ops.batch_norm(*operands, axis=axis, epsilon=1e-3), x, *statistics)
    x = layer("act1", ops.relu, x)
    weights = weight("w2", kernel2), weight("b2", sample(5))
    y = layer("conv2", lambda *operands: ops.conv(*operands, padding=1, **layout), x, *weights)
    y = layer("act2", ops.gelu, layer("skip", ops.add, x, y))
    y = layer("pool", lambda y: ops.avg_pool(y, window=3, strides=2, **layout), y)
    y = layer("flatten", lambda y: ops.reshape(ops.move_axis(y, 3, 1) if channels_last else y, [1, -1]), y)
    return module(layer("dense", ops.linear, y, weight("w3", sample(11, 60)), weight("b3", sample(11))))


def names(row):
    return row.span.source_name, row.other_span.source_name
