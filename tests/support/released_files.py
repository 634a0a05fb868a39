"""Modules that passes have rewritten. The first release saved each of them in `tests/storage/fixtures`."""

import span
from span import ops
from tests.support.rewrites import module, node, tensor, weight


def layer_norm():
    operands = tensor("x", 2, 4), weight("scale", 4), weight("bias", 4)
    return module(node("norm", ops.layer_norm(*operands, axes=[1], epsilon=1e-5)))


def legalized():
    return span.legalize(layer_norm(), lambda call: call.op.name != "layer_norm")


def moved():
    """The transposes cancel, so `act` runs in another layout."""
    first = node("first", ops.exp(tensor("x", 2, 3)))
    active = node("act", ops.relu(node("there", first.mT)))
    return span.optimize(module(node("last", ops.tanh(node("back", active.mT)))))


def moved_split():
    halves = node("halves", ops.split(node("there", node("first", ops.exp(tensor("x", 4, 3))).mT), 2, axis=1))
    return span.optimize(module(node("last", ops.tanh(node("back", node("sum", halves[0] + halves[1]).mT)))))


def promoted():
    """The result of `scaled` does nothing, so its first part takes its place."""
    return span.optimize(module(node("last", ops.tanh(node("scaled", ops.exp(tensor("x", 2)) * 1.0)))))


def projected():
    halves = node("halves", ops.split(node("first", ops.exp(tensor("x", 4))), 2))
    return span.optimize(module(node("last", halves[0] + halves[1])))


def looped():
    """The loop loses a result that nothing uses."""
    x = tensor("x", 2)
    carried = ops.while_loop(lambda i, *_: ops.less(i, 2), lambda i, a, b: [i + 1, a * x, b + x], [span.const(0), x, x])
    return span.optimize(module(node("loop", carried[1])))


REWRITTEN = [legalized, moved, moved_split, promoted, projected, looped]
