"""Views, padding and indexing."""

import numpy as np
import pytest

import span
from span import ops
from tests.support.c_target import run_exported
from tests.support.like_numpy import check_like_numpy, module_of
from tests.support.matching import sample


def test_views_of_views(on_c):
    def build(x):
        turned, flipped = ops.transpose(x, perm=[2, 0, 1]), ops.flip(x, [0, 2])
        stepped = ops.slice(turned, [5, 1], [0, 9], [-2, 2], axes=[0, 2])
        wide = ops.broadcast_to(ops.select(stepped, 1, -1), [4, 3, 2])
        reshaped = [ops.reshape(view, [-1, 2]) for view in (turned, flipped, stepped, wide, -turned)]
        joined = ops.concat([flipped, ops.exp(x), ops.slice_axis(x, 1, 2, 2), x], 1)
        return [x, x, *reshaped, joined, ops.tile(stepped, [2, 1, 3]), *ops.split(x, [1, 4], 1), ops.iota(300) * 2]

    check_like_numpy(on_c, build, sample(3, 5, 6))


@pytest.mark.parametrize("mode", ["constant", "reflect", "symmetric", "edge", "wrap"])
def test_padding(on_c, mode):
    def build(x, value):
        widths = [([0, 1, 2], [1, 0, 9]), ([-1, 2, -2], [2, -3, -1]), ([0, -6, 0], [0, 3, 0])]
        return [ops.pad(y, *pair, value, mode=mode) for pair in widths for y in (x, ops.flip(x, [1]) * 2)]

    check_like_numpy(on_c, build, sample(3, 5, 4), sample())


@pytest.mark.parametrize("combine", ["replace", "add", "multiply", "max", "min"])
def test_gathers_and_scatters(on_c, combine):
    def build(x, at):
        cube, unsigned = ops.reshape(at, [2, 2, 1]), ops.cast(ops.abs(at), "uint8")
        elements, rows = ops.gather_elements(x, cube, axis=1), ops.gather_nd(x, at)
        return [
            ops.gather(x, at, axis=1),
            ops.gather(x, unsigned, axis=2),
            ops.gather_nd(x, ops.reshape(ops.concat([at, at]), [4, 2]), batch_dims=1),
            ops.scatter_elements(x, cube, elements + 1, axis=1, combine=combine),
            ops.scatter_nd(-x, at, rows * 2, combine=combine),
        ]

    check_like_numpy(on_c, build, sample(4, 5, 3), np.int32([[2, 2], [-1, 0]]))


@pytest.mark.parametrize("index", [5, -6, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize(
    "build",
    [
        lambda x, at: ops.gather(x, at, axis=0),
        lambda x, at: ops.gather_elements(x, at, axis=0),
        lambda x, at: ops.gather_nd(x, at),
        lambda x, at: ops.scatter_nd(x, at, span.const(1.0)),
        lambda x, at: ops.scatter_elements(x, at, span.const([1.0]), axis=0),
    ],
)
def test_an_index_out_of_range_is_an_error_with_its_span(on_c, build, index):
    inputs = [sample(5), np.array([index])]
    mod = module_of(lambda x, at: span.set_span(build(x, at), "lookup"), inputs)
    with pytest.raises(span.ExecutionError, match="index out of range for axis 0, of size 5") as failure:
        on_c.run(mod, inputs)
    assert failure.value.span.source_name == "lookup"


def test_the_exported_code_names_a_failure(on_c, tmp_path):
    origin = span.Origin("test", "embed", "Gather", frames=(span.Frame("net.py", 12),))
    mod = module_of(lambda x: span.set_span(ops.gather(x, span.const(7), axis=0), origin), [sample(5)])
    with pytest.raises(span.ExecutionError, match=r"out of range.*\n  in embed \(Gather\) at net.py:12"):
        run_exported(mod, tmp_path, [[sample(5)]])
