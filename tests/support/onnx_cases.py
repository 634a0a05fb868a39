"""The node cases that ship with the onnx package, in Modelspan's run-time form, with the suite's own comparison."""

import functools
import warnings
from dataclasses import dataclass

import numpy as np
import onnx

import span
from importers import from_onnx


@dataclass(frozen=True)
class Case:
    """`inputs` and `expected` are lists in the model's order. `random` cases have no one right answer."""

    name: str
    model: onnx.ModelProto
    inputs: list
    expected: list
    rtol: float
    atol: float

    @property
    def random(self):
        drops = "training_dropout" in self.name and "zero_ratio" not in self.name
        return drops or "bernoulli" in self.name

    def imported(self, **options):
        return from_onnx(self.model, **options)[0]

    def check(self, outputs):
        """Equal shapes and dtypes, and values within the case's own tolerances."""
        assert len(outputs) == len(self.expected)
        for actual, expected in zip(outputs, self.expected, strict=True):
            _assert_similar(actual, expected, self.rtol, self.atol)

    def run_on(self, target):
        self.check(span.run(self.imported(), self.inputs, target=target))


@functools.cache
def node_cases():
    """Every case by name. Building them takes a few seconds."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.loader import load_model_tests

        loaded = load_model_tests(kind="node")
    return {case.name: _as_case(case) for case in loaded}


def _as_case(case):
    if case.model is None:
        raise RuntimeError(f"onnx {onnx.__version__} does not build its node cases in memory")
    [(inputs, expected)] = case.data_sets
    return Case(case.name, case.model, _as_value(list(inputs)), _as_value(list(expected)), case.rtol, case.atol)


def _as_value(value):
    if value is None or isinstance(value, list):
        return value and [_as_value(item) for item in value]
    array = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    if array.dtype.kind not in "OSU":
        return array
    texts = [item.decode() if isinstance(item, bytes) else str(item) for item in array.flat]
    return np.array(texts, object).reshape(array.shape)


def _assert_similar(actual, expected, rtol, atol):
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert isinstance(actual, list) and len(actual) == len(expected)
        for got, wanted in zip(actual, expected, strict=True):
            _assert_similar(got, wanted, rtol, atol)
    else:
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if expected.dtype == object:
            np.testing.assert_array_equal(actual, expected)
        elif expected.dtype.name == "bfloat16":
            np.testing.assert_allclose(actual.astype("float32"), expected.astype("float32"), max(rtol, 2**-6), atol)
        else:
            np.testing.assert_allclose(actual, expected, rtol, atol)
