"""Loops whose length is known ahead, though their results grow."""

import numpy as np
import pytest

import span
from span import ops
from span.ir.op import get_op
from tests.support.like_numpy import check_like_numpy, module_of
from tests.support.matching import sample


def counted(body, initial, start=0, stop=7, step=1):
    """`body(index, *values)` gives the next values."""

    def advance(index, *values):
        return [index + step, *body(index, *values)]

    return ops.while_loop(lambda index, *_: ops.less(index, stop), advance, [span.const(start), *initial])[1:]


def no_items():
    return get_op("sequence_reserve")(span.const(0), dtype="float32")


def stacked(items, *if_empty):
    return get_op("sequence_concat")(items, *if_empty, axis=0, new_axis=True)


def scan(x, **counting):
    def body(index, state, items):
        state = ops.tanh(state + ops.select(x, 0, index))
        return [state, ops.sequence_insert(items, state)]

    state, items = counted(body, [ops.select(x, 0, 0), no_items()], **counting)
    return [state, stacked(items, ops.full([0, 3], 0, "float32"))]


def appending(x):
    def body(index, wide, items):
        row = ops.reshape(ops.select(x, 0, index), [3, 1])
        return [ops.concat([wide, ops.concat([row, -row], 1)], 1), ops.sequence_insert(items, row)]

    wide, items = counted(body, [x.mT, get_op("sequence")(ops.slice_axis(x.mT, 1, 0, 1))])
    return [wide, get_op("sequence_concat")(items, axis=1)]


def splicing(x, gap=1):
    """As TFLite's converter writes the results of a Keras layer, here from the last to the first."""

    def body(index, rows):
        at, row = 6 - index, ops.expand_dims(ops.exp(ops.select(x, 0, index)), axes=[0])
        return [ops.concat([ops.slice_axis(rows, 0, 0, at), row, ops.slice_axis(rows, 0, at + gap)])]

    return counted(body, [-x], start=2)


def nested(x):
    def body(index, items):
        return [ops.sequence_insert(items, scan(x * ops.cast(index, "float32"), stop=4)[1])]

    return stacked(*counted(body, [no_items()], stop=3))


def reading_what_grows(x):
    def body(index, past):
        return [ops.concat([past, ops.reduce_sum(past, axes=[0], keepdims=True) * ops.select(x, 0, index)])]

    return counted(body, [x], stop=4)


def changing_slices(x):
    return counted(lambda index, total: [total + ops.reduce_max(ops.slice_axis(x, 0, index))], [span.const(0.0)])


@pytest.mark.parametrize(
    ("build", "loops"),
    [
        (scan, 1),
        (lambda x: scan(x, start=1, step=4), 1),
        (lambda x: scan(x, stop=0), 1),
        (appending, 1),
        (splicing, 1),
        (nested, 2),
        (lambda x: splicing(x, gap=2), 0),
        (reading_what_grows, 0),
        (changing_slices, 0),
    ],
)
def test_a_loop_stays_one_unless_its_shapes_change(on_c, build, loops, tmp_path):
    check_like_numpy(on_c, build, sample(7, 3))
    span.to_c(module_of(build, [sample(7, 3)]), tmp_path)
    assert (tmp_path / "model.c").read_text().count("for (;;)") == loops


def test_the_results_of_a_long_scan_are_not_copied_in_each_round(tmp_path):
    found = span.to_c(module_of(lambda x: scan(x, stop=5000), [sample(5000, 3)]), tmp_path)
    assert found.arena < 1.1 * 5000 * 3 * 4


@pytest.mark.parametrize("build", [scan, lambda x, stop: counted(lambda _, y: [ops.concat([y, y])], [x], stop=stop)])
def test_a_length_that_an_input_decides_is_refused(build, tmp_path):
    def tagged(x, stop):
        return [span.set_span(result, "loop") for result in build(x, stop=stop)]

    with pytest.raises(span.TargetError, match="static shapes"):
        span.to_c(module_of(tagged, [sample(7, 3), np.array(3)]), tmp_path)
