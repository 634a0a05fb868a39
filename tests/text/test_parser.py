import random
import re

import numpy as np
import pytest

import span
from tests.support.odd_modules import control_flow, layers

HEAD = "def @main(%x: Tensor[(2, 3), float32]) {\n"


def test_text_written_by_hand_needs_no_result_type_and_may_name_its_values():
    mod = span.parse(HEAD + "%sum = add(%x, $b); %y = softmax(%sum, axis=-1); (%y, %x) }", {"b": np.ones(3, "float32")})
    np.testing.assert_allclose(span.run(mod, [np.zeros((2, 3), "float32")])[0], 1 / 3)


def test_an_error_shows_the_line_and_a_caret():
    with pytest.raises(span.ParseError) as caught:
        span.parse(HEAD + "  add(%x, %y)\n}")
    assert str(caught.value).splitlines() == [
        "line 2, column 11: this value is not defined before this line, in this function",
        "    add(%x, %y)",
        "            ^",
    ]
    assert (caught.value.line, caught.value.column) == (2, 11)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "there is no `def @main`"),
        (HEAD + "relu(%x)", "expected '}', got the end of the text"),
        (HEAD + "warp(%x) }", "no op named 'warp'"),
        (HEAD + "add(%x, 1) }", "must have one dtype"),
        (HEAD + "add(%x, $w) }", "params has no array 'w'"),
        (HEAD + "softmax(%x, axis=0, axis=1) }", "axis is given twice"),
        (HEAD + "%x = relu(%x); %x }", "defined twice"),
        (HEAD + "int8(300) }", "300 is not an element of int8"),
        (HEAD + "relu(%x) /* open }", "a comment is"),
        (HEAD + "relu(%x) #4 }", "a #span that is defined"),
        (HEAD + "@main(%x) }", "calls itself"),
        (HEAD + "@other(%x) }", "function is not defined"),
        ("def @main(%x: Tensor[(2,), float]) { %x }", "'float' is not a dtype"),
        ("def @main(%x: Tensor[(2,), bool]) -> Tensor[(3,), bool] { %x }", "the function gives Tensor"),
        ("def @main(%x: " + "(" * 5000, "nested too deeply"),
        ("state %h: () = Tensor[(99999, 99999, 99999), int8](0)", "too large"),
        ('alias(name="a")', "needs the field of"),
    ],
)
def test_bad_text_is_explained(text, message):
    with pytest.raises(span.ParseError, match=re.escape(message)):
        span.parse(text)


@pytest.mark.parametrize("build", [layers, control_flow])
@pytest.mark.parametrize("detail", ["short", "full"])
def test_mutated_text_parses_or_is_refused(build, detail):
    mod, generator, refused = build(), random.Random(0), 0
    words = re.findall(r"\w+|\s+|.", mod.astext(detail=detail))
    for _ in range(100):
        mutated = list(words)
        mutated[generator.randrange(len(words))] = generator.choice([*words, "", "-", "9" * 30])
        try:
            str(span.parse("".join(mutated), mod.params))
        except span.ParseError:
            refused += 1
    assert refused > 40
