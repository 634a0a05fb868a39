import pytest

import span
from span.passes import PASSES, cancel_transposes
from tests.support.random_graphs import random_module, source_origins
from tests.support.rewrites import check_pass


def seeded(seed):
    return random_module(seed, steps=16, dynamic=seed % 2 == 1, state=seed % 3 == 0)


def to_primitives(mod):
    return span.legalize(mod, lambda call: call.op.kernel is not None and not call.attrs.get("channels_last"))


def export_like(mod):
    return cancel_transposes(to_primitives(mod))


@pytest.mark.parametrize("apply", [*PASSES, to_primitives, export_like])
def test_a_pass_keeps_values_types_and_spans(apply):
    changed = [check_pass(apply, mod) is not mod for mod in map(seeded, range(12))]
    assert any(changed)


@pytest.mark.parametrize("seed", range(20, 40))
def test_optimising_keeps_everything_and_reaches_a_fixed_point(seed):
    optimized = check_pass(span.optimize, seeded(seed))
    again = span.optimize(optimized)
    assert again.main is optimized.main
    assert again.absorbed == optimized.absorbed


@pytest.mark.parametrize("seed", range(4))
def test_find_answers_for_every_node_by_name_scope_and_line(seed, tmp_path):
    mod = seeded(seed)
    result = span.optimize(to_primitives(span.optimize(mod)))
    span.save(result, tmp_path / "m.span")
    copies = [result, span.load(tmp_path / "m.span"), span.parse(result.astext(detail="full"), result.params)]
    for number, origin in enumerate(source_origins(mod)):
        query = [origin.node, origin.scope, str(origin.location)][number % 3]
        found = [[expr.span for expr in copy.find(query)] for copy in copies]
        assert found[0], query
        assert found[0] == found[1] == found[2]


@pytest.mark.parametrize("seed", range(4))
def test_a_module_without_spans_is_optimised_alike(seed):
    mod = seeded(seed)
    bare = span.parse(mod.astext(include_spans=False, detail="full"), mod.params)
    optimized = span.optimize(bare)
    assert all(expr.span is None for expr in optimized.exprs())
    assert span.structural_equal(optimized, span.optimize(mod))
