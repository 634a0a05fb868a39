"""Runs tests on every target and device. `pytest -m gpu` selects those on CUDA.

A test that takes the `backend` fixture runs once for each. A test under tests/importers is run again for each
besides numpy, as a conformance test, in which `check_on_backend` holds that back end to the expected values.
"""

import functools
from pathlib import Path
from typing import NamedTuple

import pytest

import span
from span.backends.executor import first_dynamic_expr
from span.backends.targets import get_target, target_names
from span.ops.quantized import qdq_form
from tests.support.matching import assert_matches
from tests.support.refusals import assert_known_refusal

_IMPORTER_TESTS = Path(__file__).parents[1] / "importers"
_under_test = []


class Backend(NamedTuple):
    target: str
    device: str

    def evaluate(self, mod, kind="vm", **options):
        return span.create_executor(kind, mod, self.device, self.target, **options).evaluate()

    def run(self, mod, inputs):
        return span.run(mod, inputs, self.target, self.device)


NUMPY = Backend("numpy", "cpu")


def backend_params(target=None, marks=()):
    """A parameter for each device of `target`, or of every target. Use them through `available`."""
    names = target_names() if target is None else [target]
    backends = [Backend(name, device) for name in names for device in get_target(name, "cpu").devices]
    return [
        pytest.param(b, id="-".join(b), marks=[*marks, *[pytest.mark.gpu] * (b.device == "cuda")]) for b in backends
    ]


def available(backend):
    """`backend`, or the test skips with the reason why this machine lacks it."""
    if reason := _why_absent(backend):
        pytest.skip(reason)
    return backend


@functools.cache
def _why_absent(backend):
    try:
        backend.evaluate(span.Module.from_expr(-span.var("x", (2,))), "graph")
    except (span.MissingDependencyError, span.TargetError) as error:
        return str(error)
    return None


@pytest.fixture(params=backend_params())
def backend(request):
    return available(request.param)


@pytest.fixture(autouse=True)
def importer_backend(request):
    if getattr(request, "param", NUMPY) != NUMPY:
        _under_test.append(available(request.param))
    yield
    _under_test.clear()


def pytest_generate_tests(metafunc):
    if _IMPORTER_TESTS not in metafunc.definition.path.parents or "backend" in metafunc.fixturenames:
        return
    others = [param for param in backend_params(marks=[pytest.mark.conformance]) if param.values != (NUMPY,)]
    if metafunc.definition.get_closest_marker("conformance"):
        # Each target runs the long suites on the CPU in its own tests.
        others = [param for param in others if pytest.mark.gpu in param.marks]
    metafunc.parametrize("importer_backend", [pytest.param(NUMPY, id=pytest.HIDDEN_PARAM), *others], indirect=True)


def check_on_backend(mod, calls, tolerance, steps):
    """Makes `calls`, pairs of inputs and expected outputs, on the back end under test. Its refusals must be listed."""
    for backend in _under_test:
        try:
            function = backend.evaluate(mod, "vm" if first_dynamic_expr(mod) else "graph")
        except span.TargetError as error:
            assert_known_refusal(backend.target, error)
            return
        if backend.target == "onnxruntime":
            # ONNX gets each quantised op in its QDQ form, which is within one step.
            steps += sum(isinstance(expr, span.Call) and qdq_form(expr) is not None for expr in mod.exprs())
        for inputs, expected in calls:
            outputs = function.outputs_for(*(((), inputs) if isinstance(inputs, dict) else (inputs, {})))
            assert_matches(outputs, expected, tolerance, steps)
