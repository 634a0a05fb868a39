"""Holds a target to the numpy target, on hand-built graphs."""

import numpy as np

import span
from span.backends.executor import first_dynamic_expr
from span.ir.dtypes import as_dtype, compute_dtype, integer_range, is_float, kind
from tests.support.matching import Ulps, assert_matches, sample

_NARROW = Ulps(2, summed=True)
_TOLERANCE = {"float16": _NARROW, "bfloat16": _NARROW, "float64": 1e-12, "complex128": 1e-12}


def module_of(build, inputs, symbolic=False):
    """`build` applied to a variable for each input. With `symbolic`, each size above 1 of a float is a symbol."""
    params = [
        span.var(f"x{index}", [f"n{n}" if symbolic and n > 1 and is_float(x.dtype) else n for n in x.shape], x.dtype)
        for index, x in enumerate(inputs)
    ]
    results = build(*params)
    return span.Module(span.Function(params, span.Tuple(results) if isinstance(results, list) else results))


def check_like_numpy(backend, build, *inputs, symbolic=False, tolerance=None):
    mod = module_of(build, inputs, symbolic)
    if tolerance is None:
        tolerance = _TOLERANCE.get(inputs[0].dtype.name, 1e-5)
    function = backend.evaluate(mod, "vm" if first_dynamic_expr(mod) else "graph")
    assert_matches(function.outputs_for(inputs, {}), span.run(mod, inputs), tolerance)


def edge_values(dtype):
    """The values of a dtype at which kernels tend to differ."""
    dtype = as_dtype(dtype)
    if kind(dtype) == "bool":
        return np.array([False, True])
    if kind(dtype) == "complex":
        return (sample(5, low=-2, high=2) + 1j * sample(5, seed=1)).astype(dtype)
    if is_float(dtype):
        return np.array([0, 0.25, -0.5, 1, -1, 1.5, 2.5, -2.75, 3, 7, np.inf, -np.inf, np.nan]).astype(dtype)
    low, high = integer_range(dtype)
    values = {low, low + 1, -7, -2, -1, 0, 1, 2, 3, 7, 8, 16, 31, 32, 63, 64, high - 1, high}
    return np.array(sorted(v for v in values if low <= v <= high), compute_dtype(dtype)).astype(dtype)


def whole_numbers(*shape, dtype="int64", low=None, high=None, seed=0):
    """Seeded integers, by default from the dtype's whole range."""
    least, greatest = integer_range(as_dtype(dtype))
    generator = np.random.default_rng([seed, *shape])
    bounds = (least if low is None else low, greatest if high is None else high)
    return np.asarray(generator.integers(*bounds, shape, dtype, endpoint=True))
