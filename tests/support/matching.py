"""What it means for two results to match."""

import numpy as np

from span.ir.dtypes import kind

OPERATOR = 1e-4
MODEL = 1e-3
REDUCED_PRECISION = 3e-2


def assert_matches(actual, expected, tolerance=OPERATOR, steps=0):
    """Equal shapes and dtypes, integers within `steps`, and floats within rtol=10t, atol=t*max|expected|."""
    if expected is None:
        assert actual is None
    elif isinstance(expected, list | tuple):
        assert isinstance(actual, list | tuple) and len(actual) == len(expected)
        for got, wanted in zip(actual, expected, strict=True):
            assert_matches(got, wanted, tolerance, steps)
    else:
        _assert_arrays_match(np.asarray(actual), np.asarray(expected), tolerance, steps)


def _assert_arrays_match(actual, expected, tolerance, steps):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if kind(expected.dtype) in ("float", "complex"):
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        actual, expected = actual.astype(wide), expected.astype(wide)
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(actual, expected, rtol=10 * tolerance, atol=tolerance * largest)
    elif steps:
        assert np.abs(actual.astype(np.int64) - expected.astype(np.int64)).max(initial=0) <= steps
    else:
        np.testing.assert_array_equal(actual, expected)


def sample(*shape, dtype="float32", low=-1.0, high=1.0, seed=0):
    """Seeded values that differ from shape to shape."""
    return np.asarray(np.random.default_rng([seed, *shape]).uniform(low, high, shape)).astype(dtype)
