import pytest

import span
from span import Frame, Origin, ops
from tests.support.importing import source_names


@pytest.fixture(scope="module")
def mod():
    value = span.set_span(span.var("x", [2]), "x")
    for name, scope, frames in [
        ("stem", "conv1", [Frame("/src/net/model.py", 40)]),
        ("a", "layer1.0.conv1", [Frame("/src/net/model.py", 42), Frame("C:\\src\\blocks.py", 7)]),
        ("b", "layer1.1.relu", [Frame("/src/net/model.py", 42)]),
        ("c", "layer10.0.conv1", [Frame("/src/net/my_model.py", 42)]),
    ]:
        value = span.set_span(ops.exp(-value), Origin("pytorch", name, "op", scope, tuple(frames)))
    return span.Module.from_expr(value)


@pytest.mark.parametrize(
    ("query", "nodes"),
    [
        ("a", "a"),
        ("layer1", "a b"),
        ("layer1.0", "a"),
        ("layer1/0/conv1", "a"),
        ("layer", ""),
        ("conv1", "stem"),
        ("relu", "b"),
        ("model.py:42", "a b"),
        ("net/model.py:40", "stem"),
        ("/src/net/model.py:40", "stem"),
        ("src/blocks.py:7", "a"),
        ("odel.py:42", ""),
        ("model.py:4", ""),
        ("", ""),
    ],
)
def test_find(mod, query, nodes):
    assert source_names(mod.find(query)) == [name for node in nodes.split() for name in (f"{node}_PART_0", node)]


def test_a_source_name_finds_just_that_part(mod):
    assert source_names(mod.find("b_PART_0")) == ["b_PART_0"]


def test_a_query_is_text():
    with pytest.raises(span.UsageError, match="not 42"):
        span.Module.from_expr(span.var("x")).find(42)
