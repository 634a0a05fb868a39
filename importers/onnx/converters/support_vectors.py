"""The support vector machines of `ai.onnx.ml`, which are libsvm's."""

import itertools
from collections.abc import Sequence

import numpy as np

from importers.common.nodes import Unsupported
from importers.onnx.converters.features import as_rows
from importers.onnx.converters.linear_models import labelled, linear_scores, model_weight, transformed
from importers.onnx.graph import Node
from importers.onnx.table import converter
from span import ops
from span.ir.dtypes import FLOAT32, INT64, Array
from span.ir.expr import Expr, const

# The coupling of pairwise probabilities, as libsvm bounds and stops it.
_LEAST_PROBABILITY = 1e-7
_MOST_SWEEPS = 100
_TOLERANCE = 0.005


@converter("ai.onnx.ml::SVMRegressor", since=1)
def svm_regressor(
    x: Expr,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    kernel_params: Sequence[float] = (0.0, 0.0, 0.0),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    support_vectors: Sequence[float] = (),
    node: Node,
) -> Expr:
    if post_transform != "NONE":
        raise Unsupported("a post_transform is not supported")
    x = ops.cast(as_rows(x), FLOAT32)
    if n_supports:
        vectors = model_weight(node, "support_vectors", np.array(support_vectors, FLOAT32).reshape(n_supports, -1))
        x = _kernel(x, vectors, kernel_type, *kernel_params)
    scores = linear_scores(x, coefficients, rho, 1, node)
    return ops.where(ops.greater(scores, 0), const(1.0), -1.0) if one_class else scores


def _kernel(x: Expr, vectors: Expr, kind: str, gamma: float, offset: float, degree: float) -> Expr:
    match kind:
        case "LINEAR":
            return ops.linear(x, vectors)
        case "POLY":
            return ops.power(ops.linear(x, vectors) * gamma + offset, degree)
        case "SIGMOID":
            return ops.tanh(ops.linear(x, vectors) * gamma + offset)
        case "RBF":
            difference = ops.expand_dims(x, axes=[1]) - vectors
            return ops.exp(ops.reduce_sum(difference * difference, axes=[2]) * -gamma)
    raise ValueError(f"{kind!r} is not a kernel_type")


@converter("ai.onnx.ml::SVMClassifier", since=1)
def svm_classifier(
    x: Expr,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    kernel_params: Sequence[float] = (0.0, 0.0, 0.0),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    node: Node,
) -> list[Expr]:
    """Each pair of classes has a classifier, which votes. Without support vectors, each class has a linear one."""
    x, classes = ops.cast(as_rows(x), FLOAT32), len(classlabels_strings or classlabels_ints)
    if not sum(vectors_per_class):
        scores = linear_scores(x, coefficients, [rho[0]] * classes, classes, node)
        winner = ops.argmax(scores, axis=1)
        if classes == 2 and not prob_a:
            best = ops.reduce_max(scores, axes=[1])
            positive = ops.greater_equal(best, 0.5) if min(coefficients) >= 0 else ops.greater(best, 0)
            winner = ops.where(positive, 1, winner)
        return [labelled(winner, classlabels_ints, classlabels_strings), transformed(scores, post_transform)]
    if len(vectors_per_class) != classes or classes < 2:
        raise ValueError(f"it has {classes} labels, but support vectors for {len(vectors_per_class)} classes")
    vectors = np.array(support_vectors, FLOAT32).reshape(sum(vectors_per_class), -1)
    kernels = _kernel(x, model_weight(node, "support_vectors", vectors), kernel_type, *kernel_params)
    weight = model_weight(node, "coefficients", _pairwise(coefficients, vectors_per_class))
    scores = ops.linear(kernels, weight, model_weight(node, "rho", np.array(rho, FLOAT32)))
    firsts, seconds = (const(side, INT64) for side in np.triu_indices(classes, 1))
    ballots = ops.one_hot(ops.where(ops.greater(scores, 0), firsts, seconds), classes)
    winner = ops.argmax(ops.reduce_sum(ops.cast(ballots, INT64), axes=[1]), axis=1)
    if prob_a:
        wins = ops.sigmoid(-(scores * const(prob_a, FLOAT32) + const(prob_b, FLOAT32)))
        scores = transformed(_coupled(wins, classes), post_transform)
    else:
        scores = _for_both_classes(scores, post_transform) if classes == 2 else transformed(scores, post_transform)
    return [labelled(winner, classlabels_ints, classlabels_strings), scores]


def _pairwise(coefficients: Sequence[float], counts: Sequence[int]) -> Array:
    """A row for each pair of classes. A class's vectors are stored with a coefficient against each other class."""
    stored = np.array(coefficients, FLOAT32).reshape(len(counts) - 1, sum(counts))
    owned = [slice(*bounds) for bounds in itertools.pairwise([0, *itertools.accumulate(counts)])]
    pairs = list(itertools.combinations(range(len(counts)), 2))
    rows = np.zeros((len(pairs), sum(counts)), FLOAT32)
    for row, (first, second) in zip(rows, pairs, strict=True):
        row[owned[first]], row[owned[second]] = stored[second - 1, owned[first]], stored[first, owned[second]]
    return rows


def _for_both_classes(score: Expr, post_transform: str) -> Expr:
    """onnxruntime applies no softmax to a single score, but takes it for a probability as it stands."""
    if post_transform == "PROBIT":
        raise Unsupported("onnxruntime leaves the second of two scores undefined under PROBIT")
    if post_transform.startswith("SOFTMAX"):
        return ops.concat([1 - score, score], axis=1)
    return transformed(ops.concat([-score, score], axis=1), post_transform)


def _coupled(wins: Expr, classes: int) -> Expr:
    """Each class's probability, from the chance that the first of each pair beats the second.

    This is the second method of Wu, Lin and Weng (2004): it minimises p'Qp over probabilities p, a class at a
    time. It stops well short of the minimum, so each row must stop at the same sweep as libsvm does.
    """
    wins = ops.clip(wins, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    pairs, upper = classes * (classes - 1) // 2, np.triu_indices(classes, 1)
    places = np.full((classes, classes), 2 * pairs)
    places[upper], places[upper[::-1]] = np.arange(pairs), np.arange(pairs, 2 * pairs)
    beats = ops.gather(ops.pad(ops.concat([wins, 1 - wins], axis=1), [0, 0], [0, 1]), const(places, INT64), axis=1)
    identity = const(np.eye(classes), FLOAT32)
    q = identity * ops.reduce_sum(beats * beats, axes=[1], keepdims=True) - beats * beats.mT

    def residuals(p: Expr) -> Expr:
        qp = ops.reduce_sum(q * ops.expand_dims(p, axes=[1]), axes=[2])
        return ops.reduce_sum(p * qp, axes=[1], keepdims=True) - qp

    def unsettled(p: Expr) -> Expr:
        return ops.greater_equal(ops.reduce_max(ops.abs(residuals(p)), axes=[1], keepdims=True), _TOLERANCE / classes)

    def sweep(p: Expr, count: Expr) -> list[Expr]:
        moved = p
        for index in range(classes):
            diagonal = ops.slice_axis(ops.select(q, 1, index), 1, index, index + 1)
            change = ops.slice_axis(residuals(moved), 1, index, index + 1) / diagonal
            moved = (moved + change * ops.select(identity, 0, index)) / (1 + change)
        return [ops.where(unsettled(p), moved, p), count + 1]

    return ops.while_loop(
        lambda p, count: ops.logical_and(ops.less(count, _MOST_SWEEPS), ops.reduce_any(unsettled(p))),
        sweep,
        [ops.full([ops.size(wins, 0), classes], 1 / classes, FLOAT32), const(0, INT64)],
    )[0]
