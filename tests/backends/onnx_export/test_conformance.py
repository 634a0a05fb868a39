"""Real models and the ONNX node cases, imported, exported and run on onnxruntime. `-s` shows the figures."""

import numpy as np
import pytest

import span
from span.backends.executor import name_inputs
from tests.support.matching import assert_matches, bound_for
from tests.support.onnx_cases import node_cases
from tests.support.shared_models import load_model, model_inputs, model_path, runnable

pytest.importorskip("onnxruntime")
import onnxruntime

from tests.support.exporting import checked_export

pytestmark = pytest.mark.conformance


def failures_among(items, check):
    """The reason for each item that is refused or does not match. Any other error is a fault of ours."""
    failures = {}
    for item in items:
        try:
            check(item)
        except (span.SpanError, AssertionError) as error:
            failures[item] = " ".join(str(error).split())[:200]
    print(f"\n{len(items) - len(failures)} of {len(items)} match", *map(": ".join, failures.items()), sep="\n  ")
    return failures


def check_model(file):
    """Runs the export in a plain session, against the source file if that is ONNX too, and else against the
    NumPy target, which the importers' tests hold to the source framework."""
    mod, inputs = load_model(file), model_inputs(file)
    session = onnxruntime.InferenceSession(checked_export(mod).SerializeToString())
    named = name_inputs(mod, (), inputs)
    values = [*(named[name] for name in mod.inputs), *(state.initial for state in mod.state.values())]
    outputs = session.run(None, dict(zip((given.name for given in session.get_inputs()), values, strict=True)))
    expected = span.run(mod, inputs)
    if file.endswith(".onnx"):
        source = onnxruntime.InferenceSession(model_path(file)).run(None, inputs)
        # A ZipMap gives dictionaries, which are imported as a tensor.
        expected = [
            theirs if isinstance(theirs, np.ndarray) else ours for theirs, ours in zip(source, expected, strict=True)
        ]
    assert_matches(outputs[: len(mod.outputs)], expected, bound_for(mod, in_qdq_form=True))


def check_case(name):
    case = node_cases()[name]
    mod = case.imported()
    checked_export(mod)
    outputs = span.run(mod, case.inputs, target="onnxruntime")
    if case.random:
        assert [(x.shape, x.dtype) for x in outputs] == [(x.shape, x.dtype) for x in case.expected]
    else:
        case.check(outputs)


def test_real_models():
    files = runnable()
    failures = failures_among(files, check_model)
    assert len(failures) <= 0.1 * len(files), failures


def test_node_cases():
    assert len(failures_among(node_cases(), check_case)) <= 0.1 * len(node_cases())
