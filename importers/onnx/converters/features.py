"""The preprocessing operators of `ai.onnx.ml`. Their samples are rows, and a vector is one sample."""

from collections.abc import Sequence

import numpy as np

from importers.common.builder import Builder
from importers.onnx.table import converter
from span import ops
from span.ir.dtypes import FLOAT32, INT64, STRING, Array, DType, is_float
from span.ir.expr import Expr, const
from span.ops.fourier import fit_length
from span.ops.lookup import position_in


def as_rows(x: Expr) -> Expr:
    return x if x.rank == 2 else ops.reshape(x, [1, -1] if x.rank < 2 else [ops.size(x, 0), -1])


def _mapped(x: Expr, keys: Array, values: Array, default: object) -> Expr:
    if len(keys) != len(values):
        raise ValueError(f"it has {len(keys)} keys for {len(values)} values")
    # A key that is not found has position -1, where the default stands.
    table = np.append(values, np.array(default, values.dtype))
    return ops.gather(const(table), position_in(x, const(keys, x.dtype)), axis=0)


def _one_of(tensor: Array | None, *lists: tuple[Sequence[object], DType]) -> Array:
    given = [np.array(values, dtype) for values, dtype in lists if values]
    if len(given) + (tensor is not None) != 1:
        raise ValueError("it must have exactly one list of keys, and one of values")
    return given[0] if tensor is None else tensor


@converter("ai.onnx.ml::LabelEncoder", since=1)
def label_encoder_by_position(
    x: Expr, *, classes_strings: Sequence[str], default_int64: int = -1, default_string: str = "_Unused"
) -> Expr:
    positions = range(len(classes_strings))
    return category_mapper(
        x,
        cats_int64s=positions,
        cats_strings=classes_strings,
        default_int64=default_int64,
        default_string=default_string,
    )


@converter("ai.onnx.ml::CategoryMapper", since=1)
def category_mapper(
    x: Expr,
    *,
    cats_int64s: Sequence[int],
    cats_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Expr:
    numbers, names = np.array(cats_int64s, INT64), np.array(cats_strings, STRING)
    return (
        _mapped(x, names, numbers, default_int64) if x.dtype == STRING else _mapped(x, numbers, names, default_string)
    )


@converter("ai.onnx.ml::LabelEncoder", since=2)
def label_encoder(
    x: Expr,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Array | None = None,
    keys_floats: Sequence[float] = (),
    keys_int64s: Sequence[int] = (),
    keys_strings: Sequence[str] = (),
    keys_tensor: Array | None = None,
    values_floats: Sequence[float] = (),
    values_int64s: Sequence[int] = (),
    values_strings: Sequence[str] = (),
    values_tensor: Array | None = None,
) -> Expr:
    keys = _one_of(keys_tensor, (keys_floats, FLOAT32), (keys_int64s, INT64), (keys_strings, STRING))
    values = _one_of(values_tensor, (values_floats, FLOAT32), (values_int64s, INT64), (values_strings, STRING))
    default = default_string if values.dtype == STRING else default_float if is_float(values.dtype) else default_int64
    return _mapped(x, keys, values, default if default_tensor is None else default_tensor.item())


@converter("ai.onnx.ml::OneHotEncoder", since=1)
def one_hot_encoder(
    x: Expr, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1, builder: Builder
) -> Expr:
    categories = _one_of(None, (cats_int64s, INT64), (cats_strings, STRING))
    positions = position_in(ops.cast(x, categories.dtype), const(categories))
    if not zeros:
        builder.require(ops.reduce_all(ops.greater_equal(positions, 0)), "a value is in none of the categories")
    return ops.cast(ops.one_hot(positions, len(categories)), FLOAT32)


@converter("ai.onnx.ml::ArrayFeatureExtractor", since=1)
def array_feature_extractor(x: Expr, indices: Expr) -> Expr:
    return ops.gather(as_rows(x) if x.rank == 1 else x, ops.reshape(indices, [-1]), axis=-1)


@converter("ai.onnx.ml::FeatureVectorizer", since=1)
def feature_vectorizer(*parts: Expr, inputdimensions: Sequence[int]) -> Expr:
    widths = zip(parts, inputdimensions, strict=True)
    return ops.concat([fit_length(ops.cast(as_rows(part), FLOAT32), 1, width) for part, width in widths], axis=1)


@converter("ai.onnx.ml::Binarizer", since=1)
def binarizer(x: Expr, *, threshold: float = 0.0) -> Expr:
    return ops.cast(ops.greater(x if is_float(x.dtype) else ops.cast(x, FLOAT32), threshold), x.dtype)


@converter("ai.onnx.ml::Imputer", since=1)
def imputer(
    x: Expr,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Expr:
    replaced = replaced_value_float if is_float(x.dtype) else replaced_value_int64
    missing = ops.is_nan(x) if np.isnan(replaced) else ops.equal(x, replaced)
    return ops.where(missing, const(imputed_value_floats or imputed_value_int64s, x.dtype), x)


@converter("ai.onnx.ml::Scaler", since=1)
def scaler(x: Expr, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Expr:
    real = x if is_float(x.dtype) else ops.cast(x, FLOAT32)
    return ops.cast((real - const(offset, real.dtype)) * const(scale, real.dtype), FLOAT32)


@converter("ai.onnx.ml::Normalizer", since=1)
def normalizer(x: Expr, *, norm: str = "MAX") -> Expr:
    x = ops.cast(x, FLOAT32)
    if norm == "MAX":
        divisor: Expr = ops.reduce_max(x, axes=[-1], keepdims=True)
    elif norm == "L1":
        divisor = ops.reduce_sum(ops.abs(x), axes=[-1], keepdims=True)
    elif norm == "L2":
        divisor = ops.sqrt(ops.reduce_sum(x * x, axes=[-1], keepdims=True))
    else:
        raise ValueError(f"{norm!r} is not a norm")
    return ops.where(ops.equal(divisor, 0), x, x / divisor)


# The IR has no maps: the scores stay a matrix, with a column for each label in the order listed.
@converter("ai.onnx.ml::ZipMap", since=1, ignored=["classlabels_int64s", "classlabels_strings"])
def zip_map(scores: Expr) -> Expr:
    return scores
