import pytest

import span
from span.cli.typed_values import parse_numbers, parse_shape, parse_value, split_assignment


@pytest.mark.parametrize(
    "text",
    [
        "1,3,224,224",
        "1x3x224x224",
        "1X3X224X224",
        "[1, 3, 224, 224]",
        "(1,3,224,224,)",
        "1 3 224 224",
        "1 x 3 x 224 x 224",
        "1\u00d73\u00d7224\u00d7224",
        "'1,3,224,224'",
    ],
)
def test_a_shape_as_people_type_it(text):
    assert parse_shape(text) == [1, 3, 224, 224]


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("batch,max_len", ["batch", "max_len"]),
        ("x1,idx2,3", ["x1", "idx2", 3]),
        ("Nx3xHxW", ["N", 3, "H", "W"]),
        ("?x3x-1", [None, 3, None]),
        ("[None, 'seq', -1]", [None, "seq", None]),
        ("max_len", ["max_len"]),
        ("7", [7]),
        ("", []),
        ("()", []),
    ],
)
def test_names_unknowns_and_scalars(text, shape):
    assert parse_shape(text) == shape


@pytest.mark.parametrize("text", ["1,,3", "1.5,3", "-2", "1;3", "3x"])
def test_what_is_no_shape(text):
    with pytest.raises(span.UsageError, match="is not a shape"):
        parse_shape(text)


def test_a_name_may_hold_colons_and_slashes():
    assert split_assignment("net/input:0 = 1,3", "--shape", "") == ("net/input:0", "1,3")


def test_values():
    assert [parse_value(text) for text in ("1", "1e-3", "TRUE", "[1, 2]", "inf", "'true'")] == [
        1,
        1e-3,
        True,
        [1, 2],
        float("inf"),
        "true",
    ]


def test_values_as_they_are_pasted():
    assert parse_value("[\u22121, -inf, True]") == [-1, -float("inf"), True]
    assert parse_value("\u201cyes\u201d") == "yes"


@pytest.mark.parametrize("text", ["{[1]:2}", "{1}", "", "1+", "[" * 300, "-'a'", "...", "x", "1/0"])
def test_what_is_no_value(text):
    with pytest.raises(span.UsageError, match="is not a number"):
        parse_value(text)


@pytest.mark.parametrize("text", ["0.5,0.25", "[0.5, 0.25]", "(.5 .25)", "1/2, 1 / 4", "5e-1;0.25"])
def test_numbers_for_each_channel(text):
    assert parse_numbers(text, "--mean") == [0.5, 0.25]
