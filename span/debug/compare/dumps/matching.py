"""Finding which value of a model each tensor of a dump is.

Names decide where they can. The other tensors are found by their values, in a run that carries on from each tensor
that is found, so that those after a fault are still recognised. The first wrong one is equal to nothing, so the
earliest value that a leftover tensor resembles is taken to be it. Where the outputs are right, the tensor may as well
be one of the runtime's own, and the guess stands only if it explains another leftover.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from span.analysis.nodes import is_result
from span.analysis.quantization import Encoding, encodings
from span.boundary.format import Source
from span.debug.compare.dumps.fitting import Fitted, fitted, unlikeness
from span.debug.compare.recorded import SLACK
from span.debug.measures import is_informative, is_numeric
from span.debug.tracing.lockstep import Lockstep
from span.debug.tracing.steps import Step
from span.debug.tracing.trace import Trace
from span.ir.dtypes import Array, convert, is_integer
from span.ir.visit import local_exprs
from span.module import Module
from span.ops.quantization import dequantize, quantize

# What dumping tools put around a tensor's name: a running number, or TensorFlow's port.
_DECORATION = re.compile(r"^\d+_(?=.)|:0$")
_MOST_GUESSES = 4
# A tensor with a correlation below this is not even a wrong copy of a value.
_LEAST_RESEMBLANCE = 0.5
_WITHIN_ROUNDING = {"float32": SLACK["float32"], "float16": 2e-3, "bfloat16": 1.6e-2, "quantised": 2e-2}


class Match(NamedTuple):
    name: str
    fit: Fitted
    how: str


class Names:
    """The source node, or the output, that a dump means by a name."""

    def __init__(self, source: Source, mod: Module) -> None:
        known = source.format.spelling.names(source.mod, source.path).producers if source.format else {}
        nodes = {
            expr.span.source_name: expr.span.origins[0].node for expr in mod.exprs() if expr.span and expr.span.origins
        }
        ends = {**{name: name for name in (*mod.inputs, *mod.outputs)}, **mod.aliases}
        self._exact = {name: ("node", node) for name, node in {**nodes, **known}.items()}
        self._exact |= {alias: ("input" if name in mod.inputs else "output", name) for alias, name in ends.items()}
        self._plain: dict[str, set[tuple[str, str]]] = defaultdict(set)
        for name, meaning in self._exact.items():
            self._plain[_plain(name)].add(meaning)

    def meaning(self, name: str) -> tuple[str, str]:
        """Its role, "input", "output" or "node", and that one's name. Both are empty if it does not tell."""
        if name in self._exact:
            return self._exact[name]
        found = self._plain.get(_plain(name)) or self._plain.get(_plain(_DECORATION.sub("", name)), set())
        return next(iter(found)) if len(found) == 1 else ("", "")


def _plain(name: str) -> str:
    """A file's name cannot hold every character, and each tool replaces them in its own way."""
    return re.sub(r"[\W_]+", "_", name.removesuffix(":0").replace("%2F", "/")).strip("_").lower()


class Matcher:
    """`matches` are the steps of a trace's one call that `tensors` hold, and `left` the tensors that are none."""

    def __init__(self, trace: Trace, names: Names, tensors: Mapping[str, Array]) -> None:
        self.matches: dict[Step, Match] = {}
        self.left = {name: value for name, value in tensors.items() if names.meaning(name)[0] != "input"}
        self._trace = trace
        self._outputs = trace.outputs[0] if trace.outputs else {}
        self._encodings = encodings(trace.mod)
        local = set(local_exprs(trace.mod.main))
        self.steps = {step: node for step in trace.steps if step.expr in local and (node := _node_of(step))}
        self._candidates = dict.fromkeys([*self.steps, *(s for s in self._outputs.values() if s.is_comparable)])
        self._named: dict[Step, tuple[str, str]] = {}
        self._unmatched: dict[Step, Lockstep] = {}
        self._tensors = dict(self.left)
        self._by_names(names)
        self._sweep()
        for _ in range(_MOST_GUESSES):
            found, has_outputs = len(self.matches), all(step in self.matches for step in self._outputs.values())
            if (guessed := self._guess()) is None:
                break
            self._sweep()
            if has_outputs and len(self.matches) <= found + 1:
                del self._named[guessed]
                self._sweep()
                break

    def _by_names(self, names: Names) -> None:
        results: dict[tuple[str, str], list[Step]] = defaultdict(list)
        for step, node in self.steps.items():
            results["node", node].append(step)
        results |= {("output", name): [step] for name, step in self._outputs.items()}
        for name, tensor in list(self.left.items()):
            free = [step for step in results.get(names.meaning(name), ()) if step not in self._named]
            if (free := [step for step in free if is_numeric(self._trace.value(step))]) and is_numeric(tensor):
                step = min(free, key=lambda one: self._fit(one, tensor, self._trace.value(one)).errors.rms)
                self._named[step] = name, "name"

    def _sweep(self) -> None:
        """Run the model from the tensors that have a place, and give one to each that equals a value on the way."""
        self.matches, self._unmatched = {}, {}
        placed = {name for name, _ in self._named.values()}
        self.left = {name: tensor for name, tensor in self._tensors.items() if name not in placed}
        run = Lockstep(self._trace)
        for step in self._trace.steps:
            run.advance(step)
            if (step not in self._candidates and step not in self._named) or not is_numeric(ours := run.value(step)):
                continue
            if step in self._named:
                name, how = self._named[step]
                match: Match | None = Match(name, self._fit(step, self._tensors[name], ours), how)
            else:
                match = next(self._equals(step, ours), None)
            if match is None:
                self._unmatched[step] = run
                continue
            self.matches[step] = match
            self.left.pop(match.name, None)
            run.anchor(step, convert(match.fit.value, ours.dtype) if match.fit.value.shape == ours.shape else None)

    def _equals(self, step: Step, ours: Array) -> Iterator[Match]:
        for name, tensor in self._of_size(ours.size):
            fit = self._fit(step, tensor, ours)
            one_step = is_integer(ours.dtype) and self._encoding(step) is not None and fit.errors.max_abs <= 1
            # A move of the elements leaves them equal in some layout, so the shapes must tell such values apart.
            is_early = fit.value.shape != tensor.shape and any(
                user.rearranges and user.shape == tensor.shape for user in step.users
            )
            is_telling = is_informative(ours) or step in self._outputs.values()
            if (one_step or fit.errors.relative <= _WITHIN_ROUNDING[fit.arithmetic]) and is_telling and not is_early:
                yield Match(name, fit, "values")

    def _guess(self) -> Step | None:
        best: dict[str, tuple[float, Step]] = {}
        for step, run in self._unmatched.items():
            ours = run.value(step)
            for name, tensor in self._of_size(ours.size):
                # To the nearest thousandth, so that of values that differ by a scale the earliest is taken.
                gap = round(unlikeness(self._fit(step, tensor, ours).value, ours), 3)
                if gap < best.get(name, (1 - _LEAST_RESEMBLANCE, None))[0]:
                    best[name] = gap, step
        guesses = [(step, name) for name, (_, step) in best.items()] or list(self._outputs_by_shape())
        if not guesses:
            return None
        step, name = min(guesses, key=lambda guess: guess[0].index)
        self._named[step] = name, "resemblance"
        return step

    def _outputs_by_shape(self) -> Iterator[tuple[Step, str]]:
        for step in (step for step in self._outputs.values() if step in self._unmatched):
            if len(names := [name for name, tensor in self._of_size(step.size) if tensor.shape == step.shape]) == 1:
                yield step, names[0]

    def _of_size(self, size: int) -> list[tuple[str, Array]]:
        return [(name, tensor) for name, tensor in self.left.items() if tensor.size == size and is_numeric(tensor)]

    def _fit(self, step: Step, tensor: Array, ours: Array) -> Fitted:
        return fitted(tensor, np.asarray(ours), self._encoding(step))

    def _encoding(self, step: Step) -> Encoding | None:
        """The step's own, or that of the integers that it comes from or goes to."""
        sources = step.operands[:1] if step.label == dequantize.name else ()
        for one in (step, *sources, *(user for user in step.users if user.label == quantize.name)):
            for expr in one.yields:
                if expr in self._encodings:
                    return self._encodings[expr]
        return None


def _node_of(step: Step) -> str | None:
    """The source node of which a step is a result."""
    results = (expr for expr in step.yields if expr.span and expr.span.origins and is_result(expr))
    found = next(results, None) if step.is_comparable and not step.is_input else None
    return found.span.origins[0].node if found and found.span else None
