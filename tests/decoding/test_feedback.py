import numpy as np
import pytest

import span
from span import ops
from span.decoding.calls import Carrier
from span.decoding.feedback import feedback


def with_two_caches(inputs, outputs, *, moves=True):
    """The first output follows the second cache."""
    new, (first, second) = span.var("new", (1, 1, 4)), (span.var(name, (1, "past", 4)) for name in inputs)
    results = [ops.concat([cache if moves else -cache, new], axis=1) for cache in (second, first)]
    return span.Module(span.Function([new, first, second], span.Tuple(results)), output_names=outputs)


def links(mod):
    return feedback(dict(list(mod.inputs.items())[1:]), mod, mod.outputs)


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        (["past_key_values.0.key", "past_key_values.0.value"], ["present.0.key", "present.0.value"]),
        (["past_0", "past_1"], ["present_0", "present_1"]),
        (["kCacheIn", "vCacheIn"], ["kCacheOut", "vCacheOut"]),
    ],
)
def test_names_count_before_data_flow_so_that_swapped_outputs_stay_a_fault(inputs, outputs):
    assert links(with_two_caches(inputs, outputs)) == dict(zip(inputs, outputs, strict=True))


def test_numbered_names_say_nothing_and_data_flow_decides():
    mod = with_two_caches(["input_1", "input_2"], ["output_1", "output_2"])
    assert links(mod) == {"input_1": "output_2", "input_2": "output_1"}


def test_order_decides_last():
    assert links(with_two_caches(["a", "b"], ["y", "z"], moves=False)) == {"a": "y", "b": "z"}


def accumulator(name, decay=0.5):
    x, state = span.var("x", (1, 3)), span.var(name, (1, 4))
    following = state * decay + ops.reduce_sum(x, axes=[1], keepdims=True)
    return span.Module(span.Function([x, state], span.Tuple([ops.tanh(following), following])), output_names=["y", "z"])


@pytest.mark.parametrize("name", ["state", "input_3"])
def test_a_state_is_carried_from_call_to_call(name):
    sample = {"x": np.ones((1, 3), "float32"), name: np.zeros((1, 4), "float32")}
    assert [call[name][0, 0] for call in Carrier(accumulator(name)).calls([sample] * 3)] == [0, 3, 4.5]


def test_steps_show_a_fault_that_an_empty_state_hides():
    inputs = {"state": np.zeros((1, 4), "float32")}
    models = accumulator("state"), accumulator("state", decay=0.6)
    assert span.compare(*models, inputs).ok
    report = span.compare(*models, inputs, steps=3)
    assert (report.first_divergence.step, report.first_divergence.expr.label) == (1, "multiply")
    assert "fed from each call to the next: z to state" in report.notes


@pytest.mark.parametrize(
    ("steps", "message"), [(2, "keeps no state"), (0, "from 1"), (True, "from 1"), ("2", "from 1")]
)
def test_steps_that_make_no_sense(steps, message):
    mod = span.Module.from_expr(ops.tanh(span.var("x", (2, 3))))
    with pytest.raises(span.UsageError, match=message):
        span.compare(mod, mod, steps=steps)
