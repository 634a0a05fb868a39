import numpy as np
import pytest

import span
from span import ops
from span.data.generation import complete_inputs, other_inputs, sizes_of
from span.ops.control import after, check
from tests.support.inputs import taking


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


def decoder(past="past_sequence_length", total="total"):
    return taking(
        input_ids=(["batch", "new"], "int64"),
        attention_mask=(["batch", total], "int64"),
        position_ids=(["batch", "new"], "int64"),
        past_key_0=["batch", 4, past, 8],
        use_cache_branch=([1], "bool"),
    )


@pytest.mark.parametrize("past", ["past_sequence_length", "s7"])
def test_a_decoder_s_mask_and_positions_follow_its_cache(past):
    first = complete_inputs(mod := decoder(past))
    second = next(other_inputs(mod, first))
    assert second["past_key_0"].shape[2] not in (0, first["past_key_0"].shape[2])
    for inputs in (first, second, complete_inputs(mod, {"past_key_0": np.zeros((2, 4, 9, 8), "float32")})):
        cached, new = inputs["past_key_0"].shape[2], inputs["input_ids"].shape[1]
        assert inputs["attention_mask"].shape[1] == cached + new and inputs["attention_mask"].all()
        assert (inputs["position_ids"] == np.arange(cached, cached + new)).all()
        assert inputs["use_cache_branch"] == (cached > 0)


def test_a_given_mask_decides_the_cache_or_the_tokens():
    mask = {"attention_mask": np.ones((1, 10), "int64")}
    assert complete_inputs(decoder(), {**mask, "input_ids": [[1, 2, 3]]})["past_key_0"].shape == (1, 4, 7, 8)
    assert complete_inputs(decoder(), mask)["input_ids"].shape == (1, 10)


def test_other_sizes_are_all_new_and_unlike_each_other():
    first = complete_inputs(mod := taking(image=["n", 3, "h", "w"], text=["n", "length"]))
    sizes = sizes_of(mod, next(other_inputs(mod, first)))
    assert len({*sizes.values(), 3}) == 5 and not sizes.items() & sizes_of(mod, first).items()


def test_other_sizes_are_ones_that_the_model_accepts():
    x, y = span.var("x", ["n", 1, "a"]), span.var("y", ["m", 1, "b"])
    coarse = ops.avg_pool(x, window=16, strides=16)
    mod = span.Module.from_expr(ops.tile(coarse, [1, 1, 16]) + x + y)
    others = list(other_inputs(mod, complete_inputs(mod)))
    assert others[0]["x"].shape == others[0]["y"].shape == (2, 1, 48)
    assert all(span.run(mod, inputs)[0].shape == inputs["x"].shape for inputs in others)


def test_pinned_inputs_keep_their_values_and_sizes():
    first = complete_inputs(mod := taking(a=["n", "p"], b=["n", "q"]))
    second = next(other_inputs(mod, first, ["a"]))
    assert second["a"] is first["a"] and second["b"].shape[0] == 1 and second["b"].shape[1] != 32
    assert not list(other_inputs(mod, first, ["a", "b"]))


def test_masks_and_lengths_agree_on_the_padding():
    mod = taking(audio=["n", "time"], mask=(["n", "time"], "bool"), lengths=(["n"], "int64"))
    first = complete_inputs(mod)
    second = next(other_inputs(mod, first))
    assert first["lengths"].tolist() == [32] and (second["mask"].sum(1) == second["lengths"]).all()
    assert second["mask"][0].all() and not second["mask"][-1, -1]
    assert next(other_inputs(mod, first, padded=False))["mask"].all()


def test_a_tensor_too_large_to_make_up():
    with pytest.raises(span.InputError, match="too large"):
        complete_inputs(taking(x=[10**17, 48]))


def test_a_length_stays_within_a_small_table_of_positions():
    x = span.var("x", [1, "length"])
    positions = ops.slice_axis(span.const(np.ones((1, 20), "float32")), 1, 0, ops.size(x, 1))
    assert complete_inputs(span.Module.from_expr(x + positions))["x"].shape == (1, 16)


def test_a_sliding_window_s_cache_holds_the_window():
    mod = taking(ids=([1, "new"], "int64"), past_0=[1, 2, "past_sliding_length", 4], past_1=[1, 2, "past_seq_len", 4])
    params = mod.main.params
    holds = ops.greater_equal(ops.select(ops.shape_of(params[1]), 0, 2), 100)
    mod = span.Module(span.Function(params, after(check(holds, message="too short"), params[0])))
    assert sizes_of(mod, complete_inputs(mod)) == {"new": 32, "past_sliding_length": 128, "past_seq_len": 0}
