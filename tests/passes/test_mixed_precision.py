import numpy as np
import pytest

import span
from span import ops
from span.analysis.nodes import node_of
from span.ir.dtypes import as_dtype
from span.passes.mixed_precision import narrow_floats
from tests.support.debugging import given, module, node, weight
from tests.support.verdicts import normal

HALF = as_dtype("float16")
X, W = normal(4, 6), normal(6, 6)


def narrowed(mod, *kept, dtype=HALF):
    mixed = narrow_floats(mod, dtype, {node_of(mod.find(name)[0]) for name in kept})
    span.verify_span(mixed)
    assert (mixed.inputs, mixed.outputs) == (mod.inputs, mod.outputs)
    return mixed


def casts(mod):
    return sum(expr.label == "cast" for expr in mod.exprs())


def rounded(array, dtype=HALF):
    return array.astype(dtype).astype("float32")


@pytest.mark.parametrize("dtype", [HALF, as_dtype("bfloat16")], ids=str)
def test_weights_are_stored_narrow_and_a_kept_node_is_not_rounded(dtype):
    h = node("dense", given("x", (4, 6)) @ node("turn", weight("w", W).mT))
    mixed = narrowed(module(node("exp", ops.exp(h))), "exp", dtype=dtype)
    assert mixed.params["w"].dtype == dtype and casts(mixed) == 2
    expected = np.exp(rounded(rounded(X, dtype) @ rounded(W, dtype).T, dtype))
    np.testing.assert_allclose(span.run(mixed, [X])[0], expected, rtol=1e-6)


def test_a_move_between_kept_nodes_stays_wide():
    moved = node("move", node("a", ops.exp(given("x", (4, 6)))).mT)
    assert casts(narrowed(module(node("b", ops.log(moved))), "a", "b")) == 0


@pytest.mark.parametrize("kept", [["a", "b", "c"], ["last"]], ids=["before", "after"])
def test_a_join_takes_the_type_that_needs_fewest_casts(kept):
    x = given("x", (4, 6))
    parts = [node(name, op(x)) for name, op in {"a": ops.exp, "b": ops.sin, "c": ops.tanh}.items()]
    assert casts(narrowed(module(node("last", ops.erf(node("join", ops.concat(parts, axis=0))))), *kept)) == 2


def test_the_parts_of_a_split_share_one_cast():
    a, b = node("split", span.Tuple(ops.split(node("first", ops.exp(given("x", (4, 6)))), [3, 3], axis=1))).fields
    assert casts(narrowed(module(node("product", a * b)), "product")) == 2


def test_a_mask_stays_finite_and_an_epsilon_above_zero():
    x = given("x", (4, 6))
    mod = module(node("mask", x * float(np.finfo("float32").min)), node("norm", x / (x * x + 1e-12)))
    assert not np.any(span.run(narrowed(mod), [0 * X]))


def test_arithmetic_on_shapes_stays_exact():
    x = given("x", ("n",))
    count = node("count", ops.cast(ops.cast(ops.shape_of(x), "float32") * 1.0, "int64"))
    assert span.run(narrowed(module(count, node("y", ops.tanh(x)))), [np.zeros(2049, "float32")])[0] == [2049]


def test_a_loop_is_narrowed_inside_unless_it_is_kept():
    def body(i, h):
        return [i + 1, node("step", ops.tanh(h))]

    mod = module(
        node("loop", ops.while_loop(lambda i, h: ops.less(i, 2), body, [span.const(0), given("x", (4, 6))])[1])
    )
    np.testing.assert_array_equal(span.run(narrowed(mod), [X])[0], rounded(np.tanh(rounded(np.tanh(rounded(X))))))
    assert casts(narrow_floats(mod, HALF, {node_of(mod.main.body)})) == 0
