"""A whole model: its main function, and what names its inputs, outputs, weights and state."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NoReturn

from span.errors import MissingSpanError, UsageError, counted
from span.ir.dtypes import Array
from span.ir.equal import arrays_identical, exprs_equal
from span.ir.expr import Constant, Expr, Function
from span.ir.naming import prints_inline as prints_inline
from span.ir.naming import unique_names as unique_names
from span.ir.spans import Absorption
from span.ir.types import TupleType, Type
from span.ir.visit import free_vars, walk
from span.provenance import search
from span.provenance.lineage import absorption_table
from span.provenance.mutator import ExprMutator

_MOST_LISTED = 10


@dataclass(frozen=True, eq=False)
class State:
    """A value that the model updates. `initial` is None where the model makes it on its first call."""

    type: Type
    initial: Array | None = None


@dataclass(frozen=True)
class Quantization:
    """How an integer input or output stands for real numbers: `scale * (value - zero_point)`."""

    scale: float | tuple[float, ...]
    zero_point: int | tuple[int, ...]
    axis: int | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Module:
    """A model. It never changes: a pass returns a new one.

    `main` is pure. Each entry of `state` is a parameter of that name, and its next value follows
    the outputs in the result. `aliases` maps other names of inputs and outputs to the real ones.
    """

    main: Function
    _: dataclasses.KW_ONLY
    output_names: Sequence[str] = ()
    state: Mapping[str, State] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)
    quantization: Mapping[str, Quantization] = field(default_factory=dict)
    absorbed: Sequence[Absorption] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.main, Function):
            raise UsageError("a Module is made from a Function; for any other expression, use Module.from_expr")
        names = Counter(param.name for param in self.main.params)
        if repeated := [name for name, count in names.items() if count > 1]:
            raise UsageError(f"the main function has several parameters named {repeated[0]!r}")
        if missing := [name for name in self.state if name not in names]:
            raise UsageError(f"the main function has no parameter for the state {missing[0]!r}")
        count = len(self._result_types) - len(self.state)
        default = ["output"] if count == 1 else [f"output_{index}" for index in range(count)]
        object.__setattr__(self, "output_names", tuple(unique_names(self.output_names or default)))
        if len(self.output_names) != count:
            raise UsageError(f"{counted(len(self.output_names), 'name')} given for {counted(count, 'output')}")

    @staticmethod
    def from_expr(expr: Expr) -> Module:
        """A module whose main function is `expr`, or computes it from its free variables."""
        return Module(expr if isinstance(expr, Function) else Function(free_vars(expr), expr))

    def replace(self, **changes: Any) -> Module:
        """A module like this one, with some of the constructor's arguments changed."""
        return dataclasses.replace(self, **changes)

    def transform(self, mutator: ExprMutator) -> Module:
        """This module after `mutator`. `find` still answers for what the mutator removed."""
        main = mutator.visit(self.main)
        if main is self.main:
            return self
        return self.replace(main=main, absorbed=absorption_table(walk([main]), self.absorbed, mutator.absorbed))

    @property
    def inputs(self) -> dict[str, Type]:
        return {param.name: param.type for param in self.main.params if param.name not in self.state}

    @property
    def outputs(self) -> dict[str, Type]:
        return dict(zip(self.output_names, self._result_types, strict=False))

    @property
    def params(self) -> dict[str, Array]:
        """The weights, and every other constant that prints by name."""
        return {name: constant.data for constant, name in self.constant_names.items()}

    @cached_property
    def functions(self) -> Mapping[str, Function]:
        """`main`, then the branches, loop bodies and regions under it, by the names they print with."""
        inner = [expr for expr in self._everything[:-1] if isinstance(expr, Function)]
        names = unique_names(["main", *(function.name or "function" for function in inner)])
        return dict(zip(names, [self.main, *inner], strict=True))

    @cached_property
    def constant_names(self) -> Mapping[Constant, str]:
        """The key in `params` of each constant that has one."""
        constants = [e for e in self._everything if isinstance(e, Constant) and (e.name or not prints_inline(e))]
        constants.sort(key=lambda constant: not constant.name)
        distinct = {(constant.name or "const", id(constant.data)): None for constant in constants}
        names = dict(zip(distinct, unique_names(name for name, _ in distinct), strict=True))
        return {constant: names[constant.name or "const", id(constant.data)] for constant in constants}

    def __getitem__(self, name: str) -> Function:
        if name == "main":
            return self.main
        if name not in self.functions:
            raise UsageError(f"the module has no function {name!r}; it has {', '.join(self.functions)}")
        return self.functions[name]

    def exprs(self) -> list[Expr]:
        """Every expression of every function once, operands first."""
        return [expr for expr in self._everything if not isinstance(expr, Function)]

    def find(self, query: str) -> list[Expr]:
        """The expressions for a node's name, a module's path, or a line such as "model.py:42"."""
        return search.find(self.exprs(), self.absorbed, query)

    def astext(self, include_spans: bool = True, detail: Literal["short", "full"] = "short") -> str:
        """The module as text. With `detail="full"` the text also keeps every origin and frame."""
        from span.text.printer import print_module

        return print_module(self, include_spans=include_spans, detail=detail)

    def __str__(self) -> str:
        return self.astext()

    def __copy__(self) -> Module:
        return self

    def __deepcopy__(self, memo: object) -> Module:
        return self

    def __reduce__(self) -> NoReturn:
        raise UsageError("a Module is not pickled; write it with span.save, and read it back with span.load")

    def _repr_html_(self) -> str:
        from span.text.highlight import as_html

        return as_html(self.astext())

    def __repr__(self) -> str:
        return f"<Module {self.inputs} -> {self.outputs}>"

    @cached_property
    def _everything(self) -> list[Expr]:
        return walk([self.main])

    @property
    def _result_types(self) -> tuple[Type, ...]:
        result = self.main.body.type
        return result.fields if isinstance(result, TupleType) else (result,)


def require_module(mod: object) -> None:
    if not isinstance(mod, Module):
        hint = "; an importer returns (mod, params)" if isinstance(mod, tuple) else ""
        raise UsageError(f"expected a Module, got {type(mod).__name__}{hint}")


def verify_span(mod: Module | Expr) -> None:
    """Raise `MissingSpanError` unless every expression has a span."""
    if not isinstance(mod, Expr):
        require_module(mod)
    exprs = walk([mod]) if isinstance(mod, Expr) else mod.exprs()
    untagged = [expr for expr in exprs if expr.span is None and not isinstance(expr, Function)]
    if untagged:
        lines = [f"  {expr!r}" for expr in untagged[:_MOST_LISTED]]
        if len(untagged) > _MOST_LISTED:
            lines.append(f"  and {len(untagged) - _MOST_LISTED} more")
        raise MissingSpanError("\n".join([f"no span on {counted(len(untagged), 'expression')}:", *lines]), untagged)


def structural_equal(a: Module | Expr, b: Module | Expr) -> bool:
    """Whether two modules or expressions are the same graph. Spans are ignored; sharing is not."""
    if isinstance(a, Module) and isinstance(b, Module):
        same_state = len(a.state) == len(b.state) and all(map(_same_state, a.state.values(), b.state.values()))
        return same_state and exprs_equal(a.main, b.main)
    return exprs_equal(a.main if isinstance(a, Module) else a, b.main if isinstance(b, Module) else b)


def _same_state(a: State, b: State) -> bool:
    if a.initial is None or b.initial is None:
        return a.initial is b.initial
    return arrays_identical(a.initial, b.initial)
