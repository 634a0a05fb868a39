"""ONNX's node cases and the public models. Each matches or is refused by span; a wrong number fails."""

import collections

import pytest

import span
from span.backends.executor import first_dynamic_expr
from tests.support.matching import assert_matches, bound_for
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


def outcome(backend, case):
    if (function := compiled(backend, case.imported())) is None:
        return "refused"
    outputs = function.outputs_for(case.inputs, {})
    try:
        case.check(outputs)
    except AssertionError:
        # The suite's tolerance is below one rounding step of float16, and near 0 below one of float32.
        halves = any(array.dtype.itemsize == 2 for array in case.expected)
        assert_matches(outputs, case.expected, 2e-3 if halves else 1e-6)
        return "off in the last place"
    return "match"


def test_node_cases(on_torch):
    cases = node_cases()
    names = collections.defaultdict(list)
    for name, case in cases.items():
        try:
            names[outcome(on_torch, case) if not case.random and passes_on_numpy(case) else "not tried"].append(name)
        except (span.SpanError, AssertionError) as error:
            names["wrong"].append(f"{name}: {error}")
    print(f"of {len(cases)} cases:", {result: len(found) for result, found in names.items()})
    assert not names["wrong"], "\n".join(names["wrong"])
    assert len(names["match"]) >= 0.75 * len(cases)


@pytest.mark.parametrize("file", runnable())
def test_public_models(on_torch, file):
    """The importers' own tests hold the numpy target to each model's framework."""
    if file.startswith("tensorflow"):
        pytest.importorskip("tensorflow")
    mod = load_model(file)
    ours, reference = compiled(on_torch, mod), span.create_executor("vm", mod).evaluate()
    assert ours is not None
    for seed in range(2):
        inputs = model_inputs(file, seed)
        actual, expected = ours.outputs_for((), inputs), reference.outputs_for((), inputs)
        assert_matches(actual, expected, bound_for(mod))
