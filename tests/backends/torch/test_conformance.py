"""ONNX's node cases and the public models. Each matches or is refused by span; a wrong number fails."""

import pytest

import span
from span.backends.executor import first_dynamic_expr
from tests.support.matching import MODEL, REDUCED_PRECISION, assert_matches
from tests.support.onnx_cases import node_cases
from tests.support.shared_models import load_model, model_inputs, runnable

pytestmark = pytest.mark.conformance


def compiled(backend, mod):
    """None if the target refuses."""
    try:
        return backend.evaluate(mod, "vm" if first_dynamic_expr(mod) else "graph")
    except span.TargetError as error:
        assert error.span is not None
        return None


def passes_on_numpy(case):
    try:
        case.run_on("numpy")
    except (span.SpanError, AssertionError):
        return False
    return True


def test_node_cases(on_torch):
    cases = node_cases().values()
    matched, refused, wrong = [], [], []
    for case in filter(passes_on_numpy, (case for case in cases if not case.random)):
        if (function := compiled(on_torch, case.imported())) is None:
            refused.append(case.name)
            continue
        try:
            case.check(function.outputs_for(case.inputs, {}))
            matched.append(case.name)
        except (span.SpanError, AssertionError) as error:
            wrong.append(f"{case.name}: {error}")
    print(f"{len(matched)} of {len(cases)} cases match, and {len(refused)} are refused: {', '.join(refused)}")
    assert wrong == []
    assert len(matched) >= 0.75 * len(cases)


@pytest.mark.parametrize("file", runnable())
def test_public_models(on_torch, file):
    """The importers' own tests hold the numpy target to each model's framework."""
    if file.startswith("tensorflow"):
        pytest.importorskip("tensorflow")
    mod = load_model(file)
    ours, reference = compiled(on_torch, mod), span.create_executor("vm", mod).evaluate()
    assert ours is not None
    # Where floats are rounded to integers or to 16 bits, a last-place difference can grow to a whole step.
    rounds = any(
        isinstance(expr, span.Call)
        and (expr.op.name in ("quantize", "dynamic_fake_quantize", "round") or "float16" in str(expr.type))
        for expr in mod.exprs()
    )
    for seed in range(2):
        inputs = model_inputs(file, seed)
        actual, expected = ours.outputs_for((), inputs), reference.outputs_for((), inputs)
        assert_matches(actual, expected, *((REDUCED_PRECISION, 8) if rounds else (MODEL, 0)))
