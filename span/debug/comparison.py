"""`compare`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from span.debug.against_framework import compare_with_framework
from span.debug.against_model import compare_modules
from span.debug.compare.sources import open_sources
from span.debug.report import Comparison
from span.errors import UsageError


def compare(
    a: Any,
    b: Any = None,
    inputs: Sequence[Any] | Mapping[str, Any] | None = None,
    *,
    pairs: Mapping[str, str] | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    **options: Any,
) -> Comparison:
    """Compare a model's import with its own framework, or two models with each other, tensor by tensor.

    A model is a path, a framework's object or a Module. `inputs` go by the first model's order, or by
    either's names; the rest are made up from `seed`. `pairs` maps inputs and outputs of `a` to those of `b`.
    `tolerance` is the error that one layer may add, as a share of the tensor's largest magnitude.
    `options` are the importers' keywords, and each goes to the models that it makes sense for.
    """
    if tolerance is not None and not (isinstance(tolerance, int | float) and 0 <= tolerance < 1):
        raise UsageError(f"tolerance is a share of a tensor's magnitude, from 0 to below 1, not {tolerance!r}")
    if pairs and b is None:
        raise UsageError("pairs match one model's inputs and outputs with another's, but there is only one model")
    sources = open_sources([a] if b is None else [a, b], options, inputs)
    if inputs is None and "example_inputs" in sources[0].options:
        examples = options["example_inputs"]
        inputs = examples if isinstance(examples, Mapping | list | tuple) else [examples]
    with np.errstate(all="ignore"):
        if b is None:
            return compare_with_framework(sources[0], inputs, tolerance, seed)
        return compare_modules(sources[0].mod, sources[1].mod, inputs, pairs or {}, tolerance, seed)
