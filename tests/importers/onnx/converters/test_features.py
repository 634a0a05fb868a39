import numpy as np
import pytest

import span
from importers import from_onnx
from tests.support.matching import assert_matches, sample
from tests.support.onnx_models import (
    check_node,
    floats,
    integers,
    ints,
    node_model,
    run_in_onnxruntime,
)

ML = "ai.onnx.ml::"
X = floats([1, np.nan, -3], [0, 0, 0], [-2, -5, -1])


def test_numeric_steps():
    check_node(ML + "Imputer", X, imputed_value_floats=[7.0, 8.0, 9.0], replaced_value_float=np.nan)
    check_node(
        ML + "Scaler", integers(5, 3, dtype="int64", low=-9, high=9), offset=[1.0, 2.0, 3.0], scale=[0.5, 2.0, -1.0]
    )
    check_node(ML + "Binarizer", sample(5, 3), threshold=0.2)
    check_node(ML + "FeatureVectorizer", sample(5, 3), sample(5, 2), inputdimensions=[2, 3])
    check_node(ML + "ArrayFeatureExtractor", sample(5), ints(4, 0))


@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
def test_normalizer(norm):
    check_node(ML + "Normalizer", np.nan_to_num(X), norm=norm)


def test_labels():
    by_bits = np.array([["_Unused", "none", "low"], *[["_Unused"] * 3] * 2], object)
    words = np.array([["b", "?"], ["a", "b"]], object)
    check_node(ML + "LabelEncoder", words, keys_strings=["a", "b"], values_floats=[0.5, 2.0], default_float=-1.0)
    check_node(ML + "LabelEncoder", X, keys_floats=[np.nan, -3.0], values_strings=["none", "low"], expected=[by_bits])
    check_node(ML + "CategoryMapper", ints(7, 3, 4), cats_int64s=[3, 7], cats_strings=["three", "seven"])
    check_node(ML + "OneHotEncoder", words, cats_strings=["a", "b", "c"])


def test_an_unknown_category_can_be_an_error():
    mod = check_node(ML + "OneHotEncoder", ints(3, 1), cats_int64s=[1, 3], zeros=0)
    with pytest.raises(span.ExecutionError, match="none of the categories"):
        span.run(mod, [ints(3, 2)])


def test_zip_map_leaves_a_column_for_each_label():
    model, inputs = node_model(ML + "ZipMap", sample(5, 3), classlabels_strings=["c", "a", "b"])
    rows = [[row[label] for label in "cab"] for row in run_in_onnxruntime(model, inputs)[0]]
    assert_matches(span.run(from_onnx(model)[0], inputs), [floats(*rows)])
