import numpy as np
import pytest

import span
from importers import from_onnx
from tests.support.onnx_models import (
    check_node,
    integers,
    node_model,
)


def texts(*values):
    return np.array(values, object)


def test_concat_split_and_match():
    check_node("StringConcat", texts(["a", "é"], ["", "c"]), texts("x", "yz"), opset=20)
    check_node("StringSplit", texts("a,b,,c", "d", ",e"), delimiter=",", maxsplit=2, outputs=2, opset=20)
    check_node("StringSplit", texts("  a  b ", "", "c"), outputs=2, opset=20)
    check_node("RegexFullMatch", texts("ab12", "é1", "ab12 "), pattern=r"\w+\d", opset=20)


def test_a_pattern_that_python_would_misread_is_refused():
    with pytest.raises(span.UnsupportedOpError, match="POSIX"):
        from_onnx(node_model("RegexFullMatch", texts("a"), pattern="[[:alpha:]]", opset=20)[0])


@pytest.mark.parametrize(("words", "kept"), [(["The", "Cat", "a"], ["CAT"]), (["A", "the"], [""])])
def test_string_normalizer(words, kept):
    attrs = {"stopwords": ["the", "A"], "case_change_action": "UPPER"}
    check_node("StringNormalizer", texts(words), expected=[texts(kept)], **attrs)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize("as_text", [False, True])
def test_tf_idf(mode, as_text):
    tokens, pool = integers(3, 17, dtype="int64", low=0, high=4), [1, 3, 1, 2, 2, 2, 0, 1, 1, 2, 1, 2, 2, 1]
    pools = {"pool_strings": list(map(str, pool))} if as_text else {"pool_int64s": pool}
    attrs = {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 2, "ngram_counts": [0, 2, 8]}
    attrs |= {"ngram_indexes": [6, 0, 2, 1, 3, 5, 4], "weights": [0.5, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]}
    check_node("TfIdfVectorizer", tokens.astype(str).astype(object) if as_text else tokens, mode=mode, **attrs, **pools)
