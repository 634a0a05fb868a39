"""An exact run and a rounded one, side by side, with every value kept for a pass backwards."""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from span.boundary.store import Store
from span.debug.effects.cotangents import Secant, pulled_back, spread_back
from span.debug.effects.gaps import Gap, added, finite, gap, mended, shifted
from span.debug.effects.simulation import Simulation, Site, operands_of
from span.errors import ExecutionError
from span.ir.dtypes import is_float
from span.ir.expr import Expr, Var
from span.ir.values import Value

# Told of each site as it is applied: what it read, and the value before and after it.
Observer: TypeAlias = Callable[[Site, Sequence[Value], Value, Value], None]


class Tape:
    """`errors` holds what each active site added. The `rounded` run has only the values that some site reached."""

    def __init__(self, simulation: Simulation, active: Collection[Site] = ()) -> None:
        self._simulation = simulation
        self._active = active
        self._exact: Any = Store()
        self._rounded: Any = Store()
        self._before_sites: Any = Store()
        self.errors: Any = Store()

    @property
    def results(self) -> tuple[Value, Value]:
        """The function's result in the exact run, and in the rounded one."""
        exact, rounded = self._read([self._simulation.function.body])
        return exact[0], rounded[0]

    def record(self, exact: Sequence[Value], rounded: Sequence[Value], observer: Observer | None = None) -> None:
        """Run on these arguments. One that is the same object in both has no error."""
        simulation = self._simulation
        arguments = dict(zip(simulation.function.params, zip(exact, rounded, strict=True), strict=True))
        for expr in simulation.exprs:
            right, value = arguments[expr] if isinstance(expr, Var) else self._computed(expr)
            self._exact[expr] = right
            if sites := self._sites(expr):
                self._before_sites[expr] = value
            for site in sites:
                reads = [value if read is expr else self._read([read])[1][0] for read in site.reads]
                before, value = value, mended(self._applied(site, reads, value), right)
                self.errors[site] = gap(value, before)
                if observer is not None:
                    observer(site, reads, before, value)
            if value is not right:
                self._rounded[expr] = value

    def backward(self, seed: Gap) -> Iterator[tuple[Expr, Gap]]:
        """Each expression that an error reached, the last first, with its cotangent. `seed` is that of the result."""
        cotangents = {self._simulation.function.body: seed}
        for expr in reversed(self._simulation.exprs):
            cotangent = cotangents.pop(expr, None)
            if cotangent is None or expr not in self._rounded:
                continue
            cotangent = cotangent if isinstance(cotangent, dict) else finite(np.asarray(cotangent))
            yield expr, cotangent
            operands = operands_of(expr)
            if any(operand in self._rounded for operand in operands):
                for at, part in self._pulled_back(expr, cotangent).items():
                    cotangents[operands[at]] = added(cotangents.get(operands[at]), part)

    def before(self, site: Site) -> Value:
        """The value that a site was given."""
        value = self._before_sites[site.at]
        sites = self._sites(site.at)
        return functools.reduce(shifted, (self.errors[one] for one in sites[: sites.index(site)]), value)

    def without(self, sites: Collection[Site]) -> Value:
        """The rounded result, had these sites added nothing and the others just what they did.

        Rounding again would draw every later error anew, and that would drown the effect of a small one.
        """
        starts = {site.at for site in sites}
        values: dict[Expr, Value] = {}
        for expr in self._simulation.exprs:
            operands = operands_of(expr)
            if any(operand in values for operand in operands):
                given = [values[one] if one in values else self._read([one])[1][0] for one in operands]
                value = self._simulation.compute(expr, given)
            elif expr in starts:
                value = self._before_sites[expr]
            else:
                continue
            errors = (self.errors[site] for site in self._sites(expr) if site not in sites)
            values[expr] = functools.reduce(shifted, errors, value)
        return values.get(self._simulation.function.body, self.results[1])

    def _sites(self, expr: Expr) -> list[Site]:
        return [site for site in self._simulation.sites_at.get(expr, ()) if site in self._active]

    def _read(self, exprs: Sequence[Expr]) -> tuple[list[Value], list[Value]]:
        exact = self._simulation.read(exprs, self._exact)
        rounded = {at: self._rounded[expr] for at, expr in enumerate(exprs) if expr in self._rounded}
        return exact, [rounded.get(at, value) for at, value in enumerate(exact)]

    def _applied(self, site: Site, reads: Sequence[Value], value: Value) -> Value:
        """A twin's piece may have a size baked in that this sample lacks. It then counts as exact."""
        try:
            result = site.apply(reads, self._active)
        except ExecutionError:
            return value
        return result if getattr(result, "shape", None) == getattr(value, "shape", None) else value

    def _computed(self, expr: Expr) -> tuple[Value, Value]:
        operands = operands_of(expr)
        exact, rounded = self._read(operands)
        right = self._simulation.compute(expr, exact)
        if not any(operand in self._rounded for operand in operands):
            return right, right
        try:
            value = self._simulation.compute(expr, rounded)
        except ExecutionError:
            # An error has changed a size or an index so that it no longer fits. It is followed no further.
            return right, right
        is_whole = isinstance(value, np.ndarray) and not is_float(value.dtype)
        return right, right if is_whole and np.array_equal(value, right) else mended(value, right)

    def _pulled_back(self, expr: Expr, cotangent: Gap) -> dict[int, Gap]:
        result = (self._before_sites if expr in self._before_sites else self._rounded)[expr]
        step = Secant(
            expr,
            lambda *values: self._simulation.compute(expr, values),
            *self._read(operands_of(expr)),
            self._exact[expr],
            result,
        )
        if (found := pulled_back(step, cotangent)) is not None:
            return found
        if (parts := self._simulation.parts(expr)) is None:
            return spread_back(step, cotangent)
        inner = Tape(parts)
        inner.record(step.exact, step.rounded)
        positions: dict[Expr, int] = {param: at for at, param in enumerate(parts.function.params)}
        return {positions[part]: its for part, its in inner.backward(cotangent) if part in positions}
