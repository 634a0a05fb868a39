"""Activation functions, and the losses that are built on them."""

from collections.abc import Callable

from importers.tensorflow.converters.table import converter
from importers.tensorflow.nodes import Node
from span import ops
from span.ir.expr import Expr

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805

ACTIVATIONS: dict[str, Callable[[Expr], Expr]] = {
    "Elu": ops.elu,
    "LogSoftmax": lambda x: ops.log_softmax(x, axis=-1),
    "Relu": ops.relu,
    "Relu6": lambda x: ops.clip(x, 0, 6),
    "Selu": lambda x: ops.elu(x, alpha=_SELU_ALPHA) * _SELU_SCALE,
    "Sigmoid": ops.sigmoid,
    "Softmax": lambda x: ops.softmax(x, axis=-1),
    "Softplus": ops.softplus,
    "Softsign": lambda x: x / (ops.abs(x) + 1),
    "Tanh": ops.tanh,
}


@converter(*ACTIVATIONS)
def activation(x: Expr, *, node: Node) -> Expr:
    return ACTIVATIONS[node.op_type](x)


@converter("LeakyRelu")
def leaky_relu(x: Expr, *, alpha: float) -> Expr:
    return ops.leaky_relu(x, alpha=alpha)


@converter("SoftmaxCrossEntropyWithLogits")
def cross_entropy(logits: Expr, labels: Expr) -> list[Expr]:
    """The loss, and its gradient."""
    logs = ops.log_softmax(logits, axis=-1)
    return [-ops.reduce_sum(labels * logs, axes=[-1]), ops.exp(logs) - labels]


@converter("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(logits: Expr, labels: Expr) -> list[Expr]:
    logs = ops.log_softmax(logits, axis=-1)
    chosen = ops.one_hot(labels, ops.size(logits, -1))
    return [-ops.reduce_sum(ops.where(chosen, logs, 0), axes=[-1]), ops.exp(logs) - ops.cast(chosen, logits.dtype)]
