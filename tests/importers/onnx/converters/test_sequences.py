import numpy as np
import pytest

from tests.support.importing import op_names
from tests.support.matching import sample
from tests.support.onnx_models import (
    both_ways,
    check_model,
    check_node,
    floats,
    ints,
    parse,
)


def test_editing_a_sequence():
    model = parse(
        """g (float[2, 3] a, float[5, 3] b, int64 at) => (s4, n, item, all) {
            s0 = SequenceEmpty()  s1 = SequenceInsert(s0, a)  s2 = SequenceInsert(s1, b, at)  s3 = SequenceInsert(s2, a)
            s4 = SequenceErase(s3)  n = SequenceLength(s4)  item = SequenceAt(s4, at)
            all = ConcatFromSequence <axis = 0> (s3)
        }"""
    )
    check_model(model, {"a": sample(2, 3), "b": sample(5, 3), "at": np.array(-1)})


@both_ways
@pytest.mark.parametrize("split", [np.int64(3), ints(2, 5)])
def test_split_to_sequence(given, split):
    check_node("SplitToSequence", sample(3, 7), given(split), axis=1)


@pytest.mark.parametrize("keepdims", [0, 1])
def test_split_into_single_positions(keepdims):
    check_node("SplitToSequence", sample(3, 7), axis=-1, keepdims=keepdims)


def test_an_element_of_a_known_split_has_a_static_shape():
    model = parse(
        """g (float[7] x) => (y) <int64 three = {3}, int64 last = {-1}> {
            parts = SplitToSequence(x, three)  y = SequenceAt(parts, last)
        }"""
    )
    mod = check_model(model, {"x": sample(7)})
    assert (op_names(mod)[-1], mod.outputs["y"].shape) == ("split", (1,))


@pytest.mark.parametrize("value", [None, floats(1, -2)])
def test_an_optional_input(value):
    model = parse(
        """g (optional(float[2]) maybe, float[2] other) => (float[2] y) {
            has = OptionalHasElement(maybe)
            y = If(has) <
                then_branch = t () => (float[2] p) { p = OptionalGetElement(maybe) },
                else_branch = e () => (float[2] q) { q = Neg(other) }
            >
        }"""
    )
    check_model(model, {"maybe": value, "other": sample(2)})
