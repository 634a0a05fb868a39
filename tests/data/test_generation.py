import numpy as np

import span
from span import ops
from span.data.generation import complete_inputs


def test_token_ids_stay_inside_their_table_and_masks_are_ones():
    ids, mask = span.var("ids", ["batch", "length"], "int64"), span.var("attention_mask", ["batch", "length"], "int64")
    embedded = ops.gather(span.const(np.ones((7, 3), "float32")), ops.reshape(ids, [-1]), axis=0)
    inputs = complete_inputs(span.Module(span.Function([ids, mask], embedded)))
    assert inputs["ids"].shape == inputs["attention_mask"].shape == (1, 32)
    assert set(inputs["ids"].flat) == set(range(7)) and inputs["attention_mask"].all()


def test_a_dynamic_length_is_long_enough_for_the_model():
    mod = span.Module.from_expr(ops.conv(span.var("x", [1, 1, "time"]), span.const(np.ones((1, 1, 300), "float32"))))
    assert complete_inputs(mod)["x"].shape == (1, 1, 512)


def test_given_inputs_fix_the_symbols_and_the_seed_fixes_the_rest():
    mod = span.Module.from_expr(span.var("a", ["n", 2]) + span.var("b", ["n", 2]))
    given = {"a": np.zeros((5, 2), "float32")}
    first, again, other = (complete_inputs(mod, given, seed)["b"] for seed in (0, 0, 1))
    assert first.shape == (5, 2) and (first == again).all() and (first != other).all()


def test_a_length_is_long_enough_for_what_follows_an_unknown_size():
    x = span.var("x", [1, 1, "time"])
    residual = ops.conv(x, span.const(np.ones((1, 1, 3), "float32"))) + ops.slice_axis(x, 2, 2)
    mod = span.Module.from_expr(ops.conv(residual, span.const(np.ones((1, 1, 100), "float32"))))
    assert complete_inputs(mod)["x"].shape == (1, 1, 128)


def test_a_passed_in_state_has_the_batch_and_a_cache_starts_empty():
    shapes = {"ids": ["n", "length"], "state": [2, "rows", 8], "past_0": ["n", "past_sequence_length", 4]}
    params = [span.var(name, shape) for name, shape in shapes.items()]
    inputs = complete_inputs(span.Module(span.Function(params, span.Tuple(params))))
    assert [value.shape for value in inputs.values()] == [(1, 32), (2, 1, 8), (1, 0, 4)]
