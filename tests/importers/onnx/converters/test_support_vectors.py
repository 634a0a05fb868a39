import math

import pytest

from tests.support.matching import sample
from tests.support.onnx_models import (
    check_node,
)

ML = "ai.onnx.ml::"
X = sample(40, 4)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_svm_regressor(kernel):
    attrs = {"support_vectors": sample(15).tolist(), "n_supports": 3, "coefficients": [0.5, -1.0, 2.0], "rho": [0.3]}
    check_node(ML + "SVMRegressor", sample(7, 5), kernel_type=kernel, kernel_params=[0.4, 0.2, 3.0], **attrs)


def classifier(classes, probabilities):
    counts, pairs = [2, 3, 1, 2][:classes], math.comb(classes, 2)
    platt = {"prob_a": (sample(pairs, seed=1) * 4).tolist(), "prob_b": sample(pairs, seed=2).tolist()}
    return {
        "classlabels_ints": [7, 3, 9, 1][:classes],
        "coefficients": sample((classes - 1) * sum(counts)).tolist(),
        "kernel_params": [0.5, 0.3, 3.0],
        "rho": (sample(pairs) * 0.2).tolist(),
        "support_vectors": sample(sum(counts) * 4).tolist(),
        "vectors_per_class": counts,
        **(platt if probabilities else {}),
    }


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("probabilities", [False, True])
@pytest.mark.parametrize(("kernel", "transform"), [("RBF", "NONE"), ("POLY", "LOGISTIC"), ("LINEAR", "SOFTMAX")])
def test_svm_classifier(classes, probabilities, kernel, transform):
    attrs = classifier(classes, probabilities)
    check_node(ML + "SVMClassifier", X, outputs=2, kernel_type=kernel, post_transform=transform, **attrs)


@pytest.mark.parametrize(("classes", "least"), [(2, -1), (2, 0), (3, -1)])
def test_a_classifier_without_support_vectors(classes, least):
    attrs = {"coefficients": sample(classes * 4, low=least).tolist(), "rho": [0.1, 0.2, 0.3][:classes]}
    labels = list("abc")[:classes]
    check_node(ML + "SVMClassifier", X, outputs=2, classlabels_strings=labels, kernel_params=[0.0] * 3, **attrs)
