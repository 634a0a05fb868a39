import pytest

import span
from tests.support.matching import assert_matches, bound_for
from tests.support.random_graphs import source_origins
from tests.support.rewrites import assert_same_module
from tests.support.shared_models import load_model, model_inputs, runnable

pytestmark = pytest.mark.conformance


def weight_bytes(mod):
    return sum(array.nbytes for array in mod.params.values())


@pytest.mark.parametrize("file", runnable())
def test_a_real_model_survives_optimising_saving_and_printing(file, tmp_path):
    mod, inputs = load_model(file), model_inputs(file)
    expected = span.run(mod, inputs)
    optimized = span.optimize(mod)
    span.verify_span(optimized)
    tolerance = bound_for(mod)
    assert_matches(span.run(optimized, inputs), expected, tolerance)
    assert set(source_origins(optimized)) >= set(source_origins(mod))
    assert weight_bytes(optimized) <= 1.01 * weight_bytes(mod) + 16_384
    assert span.optimize(optimized).main is optimized.main
    for version in (optimized, mod):
        span.save(version, tmp_path / "m.span")
        loaded = span.load(tmp_path / "m.span")
        span.verify_span(loaded)
        assert_same_module(loaded, version)
        assert_same_module(span.parse(version.astext(detail="full"), version.params), version)
        assert str(span.parse(str(version), version.params)) == str(version)
    assert_matches(span.run(loaded, inputs), expected, tolerance=0)
