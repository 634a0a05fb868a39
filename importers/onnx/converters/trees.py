"""Tree ensembles, as a loop that takes every sample one level down every tree at each turn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from importers.common.nodes import Unsupported
from importers.onnx.converters.features import as_rows
from importers.onnx.converters.linear_models import labelled, model_weight, transformed
from importers.onnx.converters.operands import choice
from importers.onnx.graph import Node
from importers.onnx.table import converter
from span import ops
from span.ir.dtypes import FLOAT32, FLOAT64, INT64, Array, DType
from span.ir.expr import Expr, const

# Whether each test holds where the feature is below, equal to or above the threshold, or is NaN.
_TESTS = {
    "BRANCH_LEQ": (1, 1, 0, 0),
    "BRANCH_LT": (1, 0, 0, 0),
    "BRANCH_GTE": (0, 1, 1, 0),
    "BRANCH_GT": (0, 0, 1, 0),
    "BRANCH_EQ": (0, 1, 0, 0),
    "BRANCH_NEQ": (1, 0, 1, 1),
    "BRANCH_MEMBER": (0, 1, 0, 0),
    "LEAF": (0, 0, 0, 0),
}
_MODES = list(_TESTS)
# How a leaf's weights for one target combine, how the trees' do, and what stands for no weight.
_AGGREGATES = {
    "AVERAGE": (np.add, ops.reduce_mean, 0.0),
    "SUM": (np.add, ops.reduce_sum, 0.0),
    "MIN": (np.minimum, ops.reduce_min, np.inf),
    "MAX": (np.maximum, ops.reduce_max, -np.inf),
}
_AGGREGATE_CODES = dict(enumerate(_AGGREGATES))
_TRANSFORM_CODES = dict(enumerate(["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]))
_HIT_RATES = ["nodes_hitrates", "nodes_hitrates_as_tensor"]
_MOST_LEAF_SCORES = 1 << 28


@dataclass(frozen=True)
class _Forest:
    """Arrays with an entry for each node. `votes` are a leaf, a target and a weight each."""

    roots: Array
    modes: Array
    features: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    missing_is_true: Array
    votes: tuple[Array, Array, Array]

    def successors(self) -> Array:
        """The next node for each of the four outcomes. A leaf leads to itself."""
        holds = np.array(list(_TESTS.values()), bool)[self.modes]
        holds[:, 3] |= self.missing_is_true.astype(bool)
        leaves, own = self.modes == _MODES.index("LEAF"), np.arange(len(self.modes))
        _check_acyclic(own[~leaves], self.if_true[~leaves], self.if_false[~leaves], len(own))
        return np.where(leaves[:, None], own[:, None], np.where(holds, self.if_true[:, None], self.if_false[:, None]))

    def scores(self, x: Expr, targets: int, aggregate: str, node: Node) -> Expr:
        leaves, columns, weights = self.votes
        if len(self.modes) * targets > _MOST_LEAF_SCORES:
            raise Unsupported(f"{len(self.modes):,} nodes with {targets:,} targets are more than it can hold")
        combine, reduce, blank = choice("aggregate_function", aggregate, _AGGREGATES)
        table = np.full((len(self.modes), targets), blank, x.dtype)
        combine.at(table, (leaves, columns), weights)
        total = reduce(ops.gather(model_weight(node, "leaves", table), self._leaves_for(x, node), axis=0), axes=[1])
        return ops.where(ops.equal(total, blank), 0, total) if blank else total

    def _leaves_for(self, x: Expr, node: Node) -> Expr:
        branching = self.modes != _MODES.index("LEAF")
        successors, features = const(self.successors().reshape(-1)), const(np.where(branching, self.features, 0))
        thresholds, goes_on = model_weight(node, "thresholds", self.thresholds.astype(x.dtype)), const(branching)

        def descend(at: Expr) -> list[Expr]:
            value, limit = (
                ops.gather_elements(x, ops.gather(features, at, axis=0), axis=1),
                ops.gather(thresholds, at, axis=0),
            )
            outcome = ops.cast(ops.greater_equal(value, limit), INT64) + ops.cast(ops.greater(value, limit), INT64)
            return [ops.gather(successors, at * 4 + ops.where(ops.is_nan(value), 3, outcome), axis=0)]

        start = ops.broadcast_to(const(self.roots), [ops.size(x, 0), len(self.roots)])
        return ops.while_loop(lambda at: ops.reduce_any(ops.gather(goes_on, at, axis=0)), descend, [start])[0]


def _check_acyclic(branches: Array, if_true: Array, if_false: Array, count: int) -> None:
    from scipy.sparse import coo_array, csgraph

    parents, children = np.tile(branches, 2), np.concatenate([if_true, if_false])
    edges = coo_array((np.ones(len(parents)), (parents, children)), shape=(count, count))
    if (parents == children).any() or csgraph.connected_components(edges, connection="strong")[0] != count:
        raise ValueError("its trees have a cycle")


def _real_rows(x: Expr) -> Expr:
    return as_rows(x if x.dtype == FLOAT64 else ops.cast(x, FLOAT32))


def _numbers(attrs: dict[str, Any], name: str, dtype: DType = INT64) -> Array:
    """Takes an attribute out of `attrs`; floats may come as a tensor instead of a list."""
    listed = attrs.pop(name, ())
    return np.asarray(attrs.pop(f"{name}_as_tensor", listed), dtype).reshape(-1)


def _forest_by_ids(attrs: dict[str, Any], vote: str) -> _Forest:
    """Before version 5, a node is named by its tree's id and its own. A tree's first node is its root."""
    trees = _numbers(attrs, "nodes_treeids")
    modes = np.array([_MODES.index(mode) for mode in attrs.pop("nodes_modes")])
    index = {key: at for at, key in enumerate(zip(trees.tolist(), attrs.pop("nodes_nodeids"), strict=True))}

    def found(trees: Array, name: str) -> Array:
        return np.array([index.get(key, -1) for key in zip(trees.tolist(), attrs.pop(name), strict=True)], INT64)

    voters = found(_numbers(attrs, f"{vote}_treeids"), f"{vote}_nodeids")
    if (voters < 0).any():
        raise ValueError("it has a weight for a node that is not there")
    missing = _numbers(attrs, "nodes_missing_value_tracks_true")
    forest = _Forest(
        roots=np.unique(trees, return_index=True)[1],
        modes=modes,
        features=_numbers(attrs, "nodes_featureids"),
        thresholds=_numbers(attrs, "nodes_values", FLOAT64),
        if_true=found(trees, "nodes_truenodeids"),
        if_false=found(trees, "nodes_falsenodeids"),
        missing_is_true=missing if missing.size else np.zeros_like(modes),
        votes=(voters, _numbers(attrs, f"{vote}_ids"), _numbers(attrs, f"{vote}_weights", FLOAT64)),
    )
    if attrs:
        raise Unsupported(f"its attribute {min(attrs)!r} is not supported")
    return forest


@converter("ai.onnx.ml::TreeEnsembleRegressor", since=1, ignored=_HIT_RATES)
def tree_regressor(
    x: Expr, *, n_targets: int, aggregate_function: str = "SUM", post_transform: str = "NONE", node: Node, **attrs: Any
) -> Expr:
    base = _numbers(attrs, "base_values", FLOAT64)
    scores = _forest_by_ids(attrs, "target").scores(_real_rows(x), n_targets, aggregate_function, node)
    return transformed(ops.cast(scores + const(base, scores.dtype) if base.size else scores, FLOAT32), post_transform)


@converter("ai.onnx.ml::TreeEnsembleClassifier", since=1, ignored=_HIT_RATES)
def tree_classifier(
    x: Expr,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    node: Node,
    **attrs: Any,
) -> list[Expr]:
    base = _numbers(attrs, "base_values", FLOAT64)
    forest, classes = _forest_by_ids(attrs, "class"), len(classlabels_int64s or classlabels_strings)
    _, voted, weights = forest.votes
    scores = forest.scores(_real_rows(x), classes, "SUM", node)
    if classes != 2 or len(np.unique(voted)) != 1:
        scores = ops.cast(scores + const(base, scores.dtype) if base.size else scores, FLOAT32)
        choices: Expr = ops.argmax(scores, axis=1)
    else:
        # Two classes share one score: a probability where no weight is negative, and otherwise a margin.
        if base.size > 1 or voted[0] != 0 or post_transform not in ("NONE", "LOGISTIC"):
            raise Unsupported("the standard does not say what two classes with one score give with these attributes")
        score = ops.cast(ops.select(scores, 1, 0) + float(base.sum()), FLOAT32)
        is_probability = bool((weights >= 0).all())
        choices = ops.greater(score, 0.5 if is_probability else 0.0)
        scores = ops.stack([1 - score if is_probability and post_transform == "NONE" else -score, score], axis=1)
    return [labelled(choices, classlabels_int64s, classlabels_strings), transformed(scores, post_transform)]


@converter("ai.onnx.ml::TreeEnsemble", since=5, ignored=_HIT_RATES)
def tree_ensemble(
    x: Expr,
    *,
    leaf_targetids: Sequence[int],
    leaf_weights: Array,
    n_targets: int,
    nodes_falseleafs: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_featureids: Sequence[int],
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_trueleafs: Sequence[int],
    nodes_truenodeids: Sequence[int],
    tree_roots: Sequence[int],
    aggregate_function: int = 1,
    membership_values: Array | None = None,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    post_transform: int = 0,
    node: Node,
) -> Expr:
    count = len(nodes_featureids)
    # A row is a mode, a feature, a threshold, the two successors, and where NaN goes. Leaves follow the branches.
    columns = (
        nodes_modes.tolist(),
        nodes_featureids,
        nodes_splits.astype(FLOAT64).tolist(),
        [at + count * leaf for at, leaf in zip(nodes_truenodeids, nodes_trueleafs, strict=True)],
        [at + count * leaf for at, leaf in zip(nodes_falsenodeids, nodes_falseleafs, strict=True)],
        nodes_missing_value_tracks_true or [0] * count,
    )
    rows = [list(row) for row in zip(*columns, strict=True)]
    rows += [[_MODES.index("LEAF"), 0, 0.0, 0, 0, 0] for _ in leaf_targetids]
    if membership_values is not None:
        _chain_members(rows, membership_values.astype(FLOAT64))
    votes = count + np.arange(len(leaf_targetids)), np.array(leaf_targetids), leaf_weights.astype(FLOAT64)
    modes, features, thresholds, if_true, if_false, missing = map(np.array, zip(*rows, strict=True))
    forest = _Forest(np.array(tree_roots), modes, features, thresholds, if_true, if_false, missing, votes)
    scores = forest.scores(
        _real_rows(x), n_targets, choice("aggregate_function", aggregate_function, _AGGREGATE_CODES), node
    )
    return ops.cast(transformed(scores, choice("post_transform", post_transform, _TRANSFORM_CODES)), x.dtype)


def _chain_members(rows: list[list[Any]], values: Array) -> None:
    """Turns each test for membership into a chain of tests for equality. NaN ends each set in `values`."""
    sets = (part[~np.isnan(part)] for part in np.split(values, np.flatnonzero(np.isnan(values))))
    for row in [row for row in rows if row[0] == _MODES.index("BRANCH_MEMBER")]:
        row[2], *others = next(sets).tolist() or [np.nan]
        for member in others:
            rows.append([*row[:2], member, *row[3:]])
            row[4] = len(rows) - 1
