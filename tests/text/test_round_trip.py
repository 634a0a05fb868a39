import numpy as np
import pytest

import span
from span import ops
from tests.support.odd_modules import DTYPES, ODD_MODULES, layers
from tests.support.random_graphs import random_module
from tests.support.rewrites import assert_same_module

BUILDERS = [
    *ODD_MODULES,
    *(lambda seed=seed: random_module(seed, 16, dynamic=True, state=True) for seed in range(4)),
    *(lambda seed=seed: span.optimize(random_module(seed, 16)) for seed in range(4, 8)),
]


@pytest.mark.parametrize("build", BUILDERS)
@pytest.mark.parametrize("detail", ["short", "full"])
@pytest.mark.parametrize("include_spans", [True, False])
def test_print_parse_print_is_a_fixed_point(build, detail, include_spans):
    mod = build()
    text = mod.astext(include_spans, detail)
    parsed = span.parse(text, mod.params)
    assert parsed.astext(include_spans, detail) == text
    assert span.structural_equal(parsed, mod)
    if include_spans:
        span.verify_span(parsed)
    else:
        assert "/*" not in text


@pytest.mark.parametrize("build", BUILDERS)
def test_the_full_text_keeps_everything(build):
    mod = build()
    assert_same_module(span.parse(mod.astext(detail="full"), mod.params), mod)


def test_the_short_text_keeps_names_lines_and_fused_nodes():
    parsed = span.parse(str(layers()), layers().params)
    assert [expr.label for expr in parsed.find("conv")] == ["conv"]
    assert parsed.find("act") == parsed.find("block.py:17")
    assert [expr.label for expr in parsed.find("act")] == ["reduce_sum", "add", "relu"]


@pytest.mark.parametrize("dtype", [*DTYPES, object])
@pytest.mark.parametrize("values", [[[1, 1]], [[0, 1], [1, 0]], [], 1])
def test_the_initial_state_is_in_the_text(dtype, values):
    initial = np.array(values).astype(str if dtype is object else dtype).astype(dtype)
    state = span.var("h", initial.shape, dtype)
    main = span.Function([state], span.Tuple([ops.shape_of(state), state]))
    mod = span.Module(main, state={"h": span.State(state.type, initial)})
    assert span.structural_equal(span.parse(str(mod)), mod)
