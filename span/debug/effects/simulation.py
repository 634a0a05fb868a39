"""A float model, run with any choice of the roundings that a coarser form of it has."""

import abc
import operator
from collections import defaultdict
from collections.abc import Collection, Container, Hashable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from span.analysis.nodes import fixed_exprs
from span.backends.numpy.target import compile_function
from span.debug.calls import isolated, whole_kernel
from span.debug.ranges import Range
from span.debug.tracing.steps import aligned
from span.errors import ExecutionError, SpanError
from span.ir.expr import Call, Constant, Expr, Function, Tuple, TupleGetItem, Var
from span.ir.op import Kernel
from span.ir.values import Value
from span.ir.visit import local_exprs, walk
from span.module import Module

Cause: TypeAlias = Literal["weights", "activations", "clipping"]
Nodes: TypeAlias = frozenset[Hashable]


class Site(abc.ABC):
    """A place where error enters. It gives another value for the expression `at`, from the values of what it `reads`.

    Those come before `at`, or are `at` itself. Keeping all of its `nodes` in float32 takes the site away, and its
    `neighbours` would then round the same value unless they are kept too. Values beyond its `limits` are clipped.
    """

    at: Expr
    reads: Sequence[Expr]
    nodes: Nodes = frozenset()
    neighbours: Nodes = frozenset()
    limits: tuple[float, float] | None = None

    @abc.abstractmethod
    def apply(self, values: Sequence[Value], active: Container["Site"]) -> Value: ...

    def causes(self, values: Sequence[Value], exact: Value, result: Value) -> Mapping[Cause, float]:
        """The parts of the error that it made of these values, which add up to one."""
        return {"activations": 1.0}

    def ranges(self, cause: Cause, values: Range | None) -> str:
        """The figures behind a cause. `values` are those that reached it."""
        return f"values from {values.low:.3g} to {values.high:.3g}" if values else ""


class _Instruction(NamedTuple):
    """`computes` is false where a site gives the value without reading it."""

    expr: Expr
    computes: bool
    sites: Sequence[Site]
    frees: Sequence[Expr]


class Simulation:
    """Runs a function's own expressions, each as one step. A branch or a loop is one step too.

    What constants alone decide is computed once if the simulation `holds` it, and else for each use, which saves a
    second copy of large weights. Of the sites at one expression, the earlier is applied first.
    """

    def __init__(self, function: Function, sites: Iterable[Site] = (), *, holds: bool = True) -> None:
        self.function = function
        self.sites = list(sites)
        exprs = local_exprs(function)
        self.fixed = fixed_exprs(exprs)
        self.exprs = [expr for expr in exprs if expr not in self.fixed]
        self.sites_at: dict[Expr, list[Site]] = defaultdict(list)
        for site in self.sites:
            self.sites_at[site.at].append(site)
        self._holds = holds
        self._held: dict[Expr, Value] = {}
        self._kernels: dict[Expr, Kernel] = {}
        self._parts: dict[Expr, Simulation | None] = {}
        self._planned: tuple[Collection[Site], list[_Instruction]] | None = None

    def active(self, kept: Collection[Hashable]) -> frozenset[Site]:
        """The sites that are left when these nodes stay in float32."""
        return frozenset(site for site in self.sites if not site.nodes.issubset(kept))

    def run(self, arguments: Sequence[Value], active: frozenset[Site] = frozenset()) -> Value:
        if self._planned is None or self._planned[0] != active:
            self._planned = active, self._plan(active)
        values: dict[Expr, Value] = dict(zip(self.function.params, arguments, strict=True))
        for expr, computes, sites, frees in self._planned[1]:
            if computes:
                values[expr] = self.compute(expr, self.read(operands_of(expr), values))
            for site in sites:
                values[expr] = site.apply(self.read(site.reads, values), active)
            for spent in frees:
                del values[spent]
        return self.read([self.function.body], values)[0]

    def read(self, exprs: Iterable[Expr], values: Mapping[Expr, Value]) -> list[Value]:
        return [self.constant(expr) if expr in self.fixed else values[expr] for expr in exprs]

    def constant(self, expr: Expr) -> Value:
        if expr in self._held:
            return self._held[expr]
        values: dict[Expr, Value] = {}
        for one in walk([expr]):
            operands = [values[operand] for operand in one.operands]
            values[one] = aligned(one.data) if isinstance(one, Constant) else self.compute(one, operands)
        if self._holds:
            self._held[expr] = values[expr]
        return values[expr]

    def compute(self, expr: Expr, operands: Sequence[Value]) -> Value:
        if expr not in self._kernels:
            self._kernels[expr] = kernel_of(expr)
        try:
            return self._kernels[expr](*operands)
        except SpanError as error:
            raise error.at(expr.span) from error.__cause__
        except (ArithmeticError, LookupError, ValueError) as error:
            raise ExecutionError(f"{expr.label} failed: {error}", expr.span) from error

    def parts(self, expr: Expr) -> "Simulation | None":
        """A composite spelled out, as a function of its operands."""
        if expr not in self._parts and isinstance(expr, Call) and expr.op.decomposition is not None:
            params, call = isolated(expr)
            body = expr.op.decomposition(*call.args, **call.attrs)
            self._parts[expr] = None if body is None else Simulation(Function(params, body), holds=False)
        return self._parts.get(expr)

    def _plan(self, active: Container[Site]) -> list[_Instruction]:
        """Backwards from the result, so that nothing is computed that only a replaced value needs."""
        needed, plan = {self.function.body}, []
        for expr in reversed(self.exprs):
            if expr not in needed:
                continue
            sites = [site for site in self.sites_at.get(expr, ()) if site in active]
            replacing = [at for at, site in enumerate(sites) if expr not in site.reads]
            sites = sites[max(replacing, default=0) :]
            computes = not replacing and not isinstance(expr, Var)
            reads = {*(operands_of(expr) if computes else ()), *(read for site in sites for read in site.reads)}
            plan.append(_Instruction(expr, computes, sites, list(reads - needed - self.fixed)))
            needed |= reads
        return plan[::-1]


def operands_of(expr: Expr) -> list[Expr]:
    """Those that have values, which a branch's or a loop's functions do not."""
    return [operand for operand in expr.operands if not isinstance(operand, Function)]


def alone(expr: Expr) -> Function:
    """A branch, a loop or a call as a function of its operands."""
    params = [Var(f"operand{at}", operand.type, known=operand.known) for at, operand in enumerate(operands_of(expr))]
    return Function(params, expr.with_operands([*params, *expr.operands[len(params) :]], expr.span))


def kernel_of(expr: Expr) -> Kernel:
    match expr:
        case Call():
            return whole_kernel(expr)
        case Tuple():
            return lambda *fields: fields
        case TupleGetItem():
            return operator.itemgetter(expr.index)
    program = compile_function(alone(expr))
    return lambda *values: program(values)


def named_outputs(mod: Module, result: Value) -> dict[str, Value]:
    """What the main function gave, without the state."""
    return dict(zip(mod.output_names, result if isinstance(result, tuple) else [result], strict=False))


def weight_bytes(mod: Module) -> int:
    return sum(expr.data.nbytes for expr in mod.exprs() if isinstance(expr, Constant))
