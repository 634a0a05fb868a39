"""The linear models of `ai.onnx.ml`, and what its models do with their scores."""

import math
from collections.abc import Sequence

import numpy as np

from importers.common.nodes import Unsupported
from importers.onnx.converters.features import as_rows
from importers.onnx.graph import Node
from importers.onnx.table import converter
from span import ops
from span.ir.dtypes import FLOAT32, INT64, Array
from span.ir.expr import Constant, Expr, const
from span.ops.dot_attention import masked_softmax


def model_weight(node: Node, role: str, data: Array) -> Expr:
    """These operators keep their weights in attributes."""
    return Constant(data, name=f"{node.name}.{role}")


def transformed(scores: Expr, post_transform: str) -> Expr:
    match post_transform:
        case "NONE":
            return scores
        case "LOGISTIC":
            return ops.sigmoid(scores)
        case "SOFTMAX":
            return ops.softmax(scores, axis=1)
        case "SOFTMAX_ZERO":
            return masked_softmax(ops.where(ops.greater(ops.abs(scores), 1e-7), scores, -math.inf))
        case "PROBIT":
            return _inverse_erf(scores * 2 - 1) * math.sqrt(2)
    raise ValueError(f"{post_transform!r} is not a post_transform")


def _inverse_erf(x: Expr) -> Expr:
    """Winitzki's approximation, which onnxruntime and the standard's reference both use."""
    a = 0.147
    log = ops.log((1 - x) * (1 + x))
    middle = 2 / (math.pi * a) + log / 2
    return ops.sign(x) * ops.sqrt(ops.sqrt(middle * middle - log / a) - middle)


def labelled(choices: Expr, numbers: Sequence[int], names: Sequence[str]) -> Expr:
    return ops.gather(const(list(names)) if names else const(numbers, INT64), ops.cast(choices, INT64), axis=0)


def linear_scores(x: Expr, coefficients: Sequence[float], intercepts: Sequence[float], rows: int, node: Node) -> Expr:
    weight = model_weight(node, "coefficients", np.array(coefficients, FLOAT32).reshape(rows, -1))
    bias = model_weight(node, "intercepts", np.array(intercepts, FLOAT32)) if intercepts else None
    return ops.linear(ops.cast(as_rows(x), FLOAT32), weight, bias)


@converter("ai.onnx.ml::LinearRegressor", since=1)
def linear_regressor(
    x: Expr,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
    node: Node,
) -> Expr:
    return transformed(linear_scores(x, coefficients, intercepts, targets, node), post_transform)


# `multi_class` records how the model was trained; `post_transform` says all that follows from it.
@converter("ai.onnx.ml::LinearClassifier", since=1, ignored=["multi_class"])
def linear_classifier(
    x: Expr,
    *,
    coefficients: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    node: Node,
) -> list[Expr]:
    classes = len(classlabels_ints or classlabels_strings)
    if intercepts and len(intercepts) != classes:
        raise Unsupported("it does not have a row of coefficients for each class")
    scores = linear_scores(x, coefficients, intercepts, classes, node)
    return [
        labelled(ops.argmax(scores, axis=1), classlabels_ints, classlabels_strings),
        transformed(scores, post_transform),
    ]
