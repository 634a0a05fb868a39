import pytest

import span
from importers import from_tensorflow
from tests.support.importing import import_checked
from tests.support.tensorflow_graphs import (
    as_arrays,
    tf,
    trace,
)


def test_random_ops_have_their_distributions():
    def function():
        classes = tf.random.categorical(tf.math.log([[0.2, 0.8]]), 4000)
        return (
            tf.random.uniform([4000], 2, 4),
            tf.random.normal([4000], 1, 2),
            tf.random.uniform([4000], -1, 2, tf.int32),
            classes,
        )

    mod, _ = import_checked(lambda **options: from_tensorflow(trace(function), **options))
    uniform, normal, integers, classes = outputs = span.run(mod, [])
    assert [(x.shape, x.dtype) for x in outputs] == [(x.shape, x.dtype) for x in as_arrays(function())]
    assert 2 <= uniform.min() < 2.1 and 3.9 < uniform.max() <= 4
    assert abs(normal.mean() - 1) < 0.3 and abs(normal.std() - 2) < 0.3
    assert set(integers) == {-1, 0, 1}
    assert abs(classes.mean() - 0.8) < 0.06


def test_a_seeded_stateless_op_is_refused_rather_than_drawn_afresh():
    with pytest.raises(span.UnsupportedOpError, match="StatelessRandom"):
        from_tensorflow(trace(lambda: tf.random.stateless_uniform([3], [1, 2])))
