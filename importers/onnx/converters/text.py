"""Operators on strings and tokens."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from importers.common.nodes import Unsupported
from importers.onnx.converters.operands import choice
from importers.onnx.table import converter
from span import ops
from span.ir.dtypes import FLOAT32, INT64, STRING, Array
from span.ir.expr import Expr, const, unpack
from span.ops import strings
from span.ops.lookup import position_in
from span.ops.slicing import END

_POSIX_CLASS = re.compile(r"\[:\^?[a-z]+:\]")
_LONGEST_REACH = 100
_MOST_COLUMNS = 1 << 26


@converter("StringConcat", since=20)
def string_concat(a: Expr, b: Expr) -> Expr:
    return strings.string_concat(a, b)


@converter("StringSplit", since=20)
def string_split(x: Expr, *, delimiter: str = "", maxsplit: int = -1) -> list[Expr]:
    return unpack(strings.string_split(x, delimiter=delimiter or None, most_splits=maxsplit))


@converter("RegexFullMatch", since=20)
def regex_full_match(x: Expr, *, pattern: str) -> Expr:
    if _POSIX_CLASS.search(pattern):
        raise Unsupported("POSIX classes such as [:alpha:] are not supported in its pattern")
    return strings.regex_full_match(x, pattern=pattern)


@converter("StringNormalizer", since=10)
def string_normalizer(
    x: Expr,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Expr:
    if locale.lower().startswith(("tr", "az", "lt")):
        raise Unsupported(f"the locale {locale} has rules of its own for letter case")
    if stopwords:
        words = ops.reshape(x, [-1])
        compared = words if is_case_sensitive else strings.change_case(words, case="lower")
        stops = const([word if is_case_sensitive else word.lower() for word in stopwords])
        kept = ops.gather_nd(words, ops.nonzero(ops.less(position_in(compared, stops), 0)))
        # Where every word is dropped, one empty string is left.
        x = ops.reshape(ops.pad(kept, [0], [ops.maximum(1 - ops.size(kept, 0), 0)]), [*[1] * (x.rank - 1), -1])
    case: Any = choice("case_change_action", case_change_action, {"NONE": None, "LOWER": "lower", "UPPER": "upper"})
    return x if case is None else strings.change_case(x, case=case)


@converter("TfIdfVectorizer", since=9)
def tf_idf(
    x: Expr,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Expr:
    if max(max_skip_count, max_gram_length) > _LONGEST_REACH or max(ngram_indexes) > _MOST_COLUMNS:
        raise Unsupported(f"lengths and skips above {_LONGEST_REACH}, or over {_MOST_COLUMNS:,} columns, are too many")
    pool = np.array(pool_strings, STRING) if x.dtype == STRING else np.array(pool_int64s, INT64)
    vocabulary, pool = np.unique(pool, return_inverse=True)
    rows = ops.expand_dims(x, axes=[0]) if x.rank == 1 else x
    tokens = position_in(ops.cast(rows, vocabulary.dtype), const(vocabulary))
    width = max(ngram_indexes) + 1
    found, first = [], 0
    for length, flat in enumerate(np.split(pool, ngram_counts[1:]), 1):
        grams = flat.reshape(-1, length)
        # What is not in the pool is counted in an extra column, which is then dropped.
        columns = const([*ngram_indexes[first : first + len(grams)], width])
        first += len(grams)
        if len(grams) and min_gram_length <= length <= max_gram_length:
            gaps = range(1, max_skip_count + 2) if length > 1 else [1]
            found += [ops.gather(columns, _match(tokens, grams, gap, len(vocabulary)), axis=0) for gap in gaps]
    counts = ops.full([ops.size(rows, 0), width + 1], 0, FLOAT32)
    for columns_hit in found:
        counts = ops.scatter_elements(
            counts, columns_hit, ops.full_like(columns_hit, 1, FLOAT32), axis=1, combine="add"
        )
    counts = ops.slice_axis(counts, 1, 0, width)
    if choice("mode", mode, {"TF": False, "IDF": True, "TFIDF": False}):
        counts = ops.minimum(counts, 1)
    if weights and mode != "TF":
        by_column = np.ones(width, FLOAT32)
        by_column[list(ngram_indexes)] = weights
        counts = counts * const(by_column)
    return ops.squeeze(counts, axes=[0]) if x.rank == 1 else counts


def _match(tokens: Expr, grams: Array, gap: int, vocabulary_size: int) -> Expr:
    """Which of `grams` starts at each position, or -1. Numbering prefixes a token at a time avoids overflow."""
    length = grams.shape[1]
    prefix, known_prefix = None, np.zeros(len(grams), INT64)
    for index in range(length):
        token = ops.slice_axis(tokens, 1, index * gap, -(length - 1 - index) * gap or END)
        code = token if prefix is None else ops.where(ops.less(token, 0), -1, prefix * vocabulary_size + token)
        codes = known_prefix * vocabulary_size + grams[:, index]
        if index < length - 1:
            codes, known_prefix = np.unique(codes, return_inverse=True)
        prefix = position_in(code, const(codes))
    assert prefix is not None
    return prefix
