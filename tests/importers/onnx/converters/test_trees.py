import numpy as np
import pytest

import span
from importers import from_onnx
from tests.support.onnx_models import (
    check_node,
    floats,
    ints,
    node_model,
    run_in_onnxruntime,
)

ML = "ai.onnx.ml::"
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
# Few distinct values, so that samples fall on the thresholds.
X = np.random.default_rng(0).choice(floats(-1, 0, 0.5, 1, np.nan), (61, 3))


def forest(vote, targets, low=-1.0):
    """Six trees of three branches and four leaves, in which every leaf has a weight for each of `targets`."""
    generator = np.random.default_rng(1)
    nodes = [(tree, node) for tree in range(6) for node in range(7)]
    votes = [(tree, node, target) for tree, node in nodes if node > 2 for target in targets]
    return {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [node for _, node in nodes],
        "nodes_modes": [MODES[(tree + node) % 6] if node < 3 else "LEAF" for tree, node in nodes],
        "nodes_featureids": generator.integers(0, 3, len(nodes)).tolist(),
        "nodes_values": generator.choice([0.0, 0.5], len(nodes)).tolist(),
        "nodes_truenodeids": [2 * node + 1 if node < 3 else 0 for _, node in nodes],
        "nodes_falsenodeids": [2 * node + 2 if node < 3 else 0 for _, node in nodes],
        "nodes_missing_value_tracks_true": generator.integers(0, 2, len(nodes)).tolist(),
        **dict(zip([f"{vote}_treeids", f"{vote}_nodeids", f"{vote}_ids"], zip(*votes, strict=True), strict=True)),
        f"{vote}_weights": (generator.uniform(low, 1, len(votes)) / 6).tolist(),
    }


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_regressor(aggregate):
    attrs = {"n_targets": 3, "base_values": [1.0, 2.0, 3.0], "aggregate_function": aggregate}
    check_node(ML + "TreeEnsembleRegressor", X, **attrs, **forest("target", range(3)))


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC"])
@pytest.mark.parametrize("base", [None, [0.1, 0.0, -0.1]])
def test_classifier(transform, base):
    attrs = {"classlabels_strings": ["a", "b", "c"], "post_transform": transform, "base_values": base}
    check_node(ML + "TreeEnsembleClassifier", X, outputs=2, **attrs, **forest("class", range(3)))


@pytest.mark.parametrize(("low", "transform"), [(0.0, "NONE"), (-1.0, "NONE"), (-1.0, "LOGISTIC"), (0.0, "LOGISTIC")])
@pytest.mark.parametrize("base", [None, [0.05]])
def test_two_classes_with_one_score(low, transform, base):
    attrs = {"classlabels_int64s": [3, 8], "post_transform": transform, "base_values": base}
    check_node(ML + "TreeEnsembleClassifier", X, outputs=2, **attrs, **forest("class", [0], low))


def test_two_classes_with_a_score_each_choose_the_larger():
    attrs = {"classlabels_int64s": [3, 8], "outputs": 2, **forest("class", [0, 1])}
    # onnxruntime's label here is 0 or 1 by the sign of one score, whatever the labels are.
    _, scores = run_in_onnxruntime(*node_model(ML + "TreeEnsembleClassifier", X, **attrs))
    check_node(ML + "TreeEnsembleClassifier", X, expected=[ints(3, 8)[scores.argmax(1)], scores], **attrs)


def test_a_tree_with_a_cycle():
    attrs = forest("target", [0])
    attrs["nodes_truenodeids"][1] = 0
    with pytest.raises(span.ConversionError, match="cycle"):
        from_onnx(node_model(ML + "TreeEnsembleRegressor", X, n_targets=1, **attrs)[0])
