"""The script that shows a reduced model's failure without Modelspan."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from span.debug.compare.trials import Run
from span.debug.measures import errors, is_numeric, widened
from span.runtimes.scripts import starting_source
from span.runtimes.table import On

_HEAD = '''"""Runs the model beside this file. It exits with a status other than 0 while the failure is there."""

import sys
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
'''

_TAIL = """

run, status = start(str(HERE / MODEL)), 0
for inputs, expected in zip(CALLS, EXPECTED):
    outputs = run(inputs)
    for name, allowed in ALLOWED.items():
        actual, wanted = np.asarray(outputs[name]), expected[name]
        if actual.shape != wanted.shape:
            sys.exit(f"{name}: WRONG, its shape is {actual.shape} and should be {wanted.shape}")
        differs = (actual != wanted) & ((actual == actual) | (wanted == wanted))
        error = np.abs(actual[differs] * 1.0 - wanted[differs] * 1.0).max(initial=0)
        print(f"{name}: {'right' if error <= allowed else 'WRONG'}, off by {error:.3g} where {allowed:.3g} is allowed")
        status |= not error <= allowed
print("the failure is there" if status else "the model ran without the failure")
sys.exit(status)
"""


def reproducing_script(model: str, calls: Sequence[tuple[str, str]], run: Run, on: On, options: Any) -> str:
    """`calls` names the file of inputs and the file of expected outputs for each call."""
    constants = [
        f"MODEL = {model!r}",
        f"CALLS = [dict(np.load(HERE / name)) for name in {[inputs for inputs, _ in calls]!r}]",
        f"EXPECTED = [dict(np.load(HERE / name)) for name in {[expected for _, expected in calls]!r}]",
        f"ALLOWED = {_allowed(run)!r}",
    ]
    return _HEAD + "\n".join([*constants, starting_source(on, options)]) + _TAIL


def _allowed(run: Run) -> Mapping[str, float]:
    """The worst output may be off by half as much as it was, which is well above its rounding."""
    found = [
        (*_error(np.asarray(actual[name]), wanted), name)
        for expected, actual in zip(run.expected, run.actual, strict=False)
        for name, wanted in expected.items()
        if name in actual and is_numeric(wanted)
    ]
    return {name: float(f"{error / 2:.3g}") for _, error, name in sorted(found)[-1:]}


def _error(actual: Any, wanted: Any) -> tuple[float, float]:
    """Relative and absolute. A NaN or another shape fails whatever is allowed, so a tenth of the range stands in."""
    if actual.shape == wanted.shape and math.isfinite((found := errors(actual, wanted)).max_abs):
        return found.relative, found.max_abs
    sizes = np.abs(widened(wanted))
    return math.inf, float(sizes.max(where=np.isfinite(sizes), initial=0)) / 10
