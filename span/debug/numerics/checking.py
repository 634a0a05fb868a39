"""`check_numerics`."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from span.data.datasets import Data, DataSet, naming
from span.data.given import Inputs
from span.data.preprocessing import Preprocessing
from span.data.samples import completed, fit_inputs
from span.debug.numerics.narrowing import NarrowFloat
from span.debug.numerics.on_runtime import RuntimeWatcher
from span.debug.numerics.report import Finding, Numerics
from span.debug.numerics.watching import Watcher
from span.debug.sourcemap.originals import mapped_module
from span.decoding.prompts import Prompt
from span.decoding.samples import as_samples
from span.ir.dtypes import DTypeLike
from span.module import Module, require_module
from span.runtimes.table import On, check_runtime

_MADE_UP = "the inputs were made up from seed {}; real ones may reach other ranges"


def check_numerics(
    mod: Module,
    inputs: Inputs = None,
    dtype: DTypeLike | None = None,
    *,
    data: Data = None,
    preprocessing: Preprocessing | None = None,
    seed: int = 0,
    on: On | None = None,
    on_options: Mapping[str, Any] | None = None,
    prompt: Prompt = None,
    steps: int | None = None,
    original: Any = None,
) -> Numerics:
    """Run a module, and find where each NaN or Inf that reaches an output or the state is made.

    With a `dtype` such as "float16", also find the values that would overflow or underflow in it.
    With `data`, it runs on each sample from its initial state. Each of `steps`, after a `prompt` or not, is a sample.
    With `on`, its own file also runs on that runtime, and a NaN or an Inf that only the runtime makes is found too.
    With `original`, the findings have the modules and lines of the model that this one was converted from.
    """
    require_module(mod)
    check_runtime(on, on_options)
    mod = mapped_module(mod, original)
    inputs, data = as_samples(mod, inputs, data, prompt, steps, preprocessing, seed)
    runtime = None if on is None or on == "none" else RuntimeWatcher(mod, on, on_options or {})
    narrow = None if dtype is None else NarrowFloat(dtype)
    watcher = Watcher(mod, narrow)
    findings: dict[Hashable, Finding] = {}
    computed: dict[Hashable, Finding] = {}
    notes: dict[str, None] = {}
    count = 0
    for given in DataSet(inputs, data):
        sample = completed(mod, fit_inputs(mod, given, preprocessing), seed)
        notes |= dict.fromkeys(sample.notes if given or not mod.inputs else [_MADE_UP.format(seed)])
        with naming(sample.label):
            found = watcher.run(sample.values)
            found[0].update(runtime.run(sample.values, watcher.outputs) if runtime else {})
        for kept, new in zip((findings, computed), found, strict=True):
            _add_new(kept, new, count, sample.label)
        count += 1
    discarded = [finding for key, finding in computed.items() if key not in findings]
    more, failure = (runtime.notes, runtime.failure) if runtime else ({}, "")
    return Numerics(
        list(findings.values()),
        watcher.checked,
        narrow.name if narrow else None,
        count,
        discarded,
        [*notes, *more],
        failure,
    )


def _add_new(kept: dict[Hashable, Finding], found: Mapping[Hashable, Finding], sample: int, label: str) -> None:
    kept |= {key: replace(one, sample=sample, label=label) for key, one in found.items() if key not in kept}
