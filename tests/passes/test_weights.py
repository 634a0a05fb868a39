import pytest

import span
from span.passes.weights import lift_params
from tests.support.matching import assert_matches
from tests.support.random_graphs import random_inputs, random_module


@pytest.mark.parametrize("seed", range(6))
def test_lifting_weights_and_binding_them_again_gives_the_same_graph(seed):
    mod = random_module(seed, steps=16)
    lifted, params = lift_params(mod)
    inputs = random_inputs(mod)
    assert list(lifted.inputs) == [*mod.inputs, *params]
    assert_matches(span.run(lifted, inputs | params), span.run(mod, inputs))
    bound = span.bind_params_by_name(lifted, params)
    span.verify_span(bound)
    assert span.structural_equal(bound, mod)


def test_an_unknown_name_is_refused():
    with pytest.raises(span.InputError, match="no tensor parameter 'z'; it has 'x', 'y'"):
        span.bind_params_by_name(random_module(0, steps=3), {"z": 1.0})


def test_binding_needs_a_module_and_a_dict():
    mod, params = lift_params(random_module(0, 5))
    with pytest.raises(span.UsageError, match="expected a Module, got Function"):
        span.bind_params_by_name(mod["main"], params)
    with pytest.raises(span.UsageError, match="dict of arrays by name, not list"):
        span.bind_params_by_name(mod, list(params.values()))
