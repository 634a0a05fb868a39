"""The driver's view of an import in progress: it runs each node's converter, then fills the spans."""

from __future__ import annotations

import dis
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from importers.common.converters import ConverterTable
from importers.common.inputs import Inputs
from importers.common.nodes import DeferredSpan, SourceNode, Unsupported, numbered
from importers.common.options import ImportOptions
from span.errors import ConversionError, SpanError, counted
from span.ir.dims import DimLike
from span.ir.dtypes import Array, DTypeLike
from span.ir.expr import Constant, Expr, Var, next_serial, pack, unpack
from span.ir.known import concrete
from span.ir.spans import Absorption, Origin, Span
from span.ir.types import TensorType, TupleType, Type, join
from span.ir.visit import walk
from span.module import State
from span.ops.control import after, as_condition, check, opaque
from span.provenance.filler import SpanFiller, exprs_in

_T = TypeVar("_T")


class Refusal(Exception):
    """Carries an unsupported node out to `import_model`, past any enclosing branch."""

    def __init__(self, node: SourceNode, reason: str) -> None:
        self.node = node
        self.reason = reason


class Restart(Exception):
    """The import learned something that changes its earlier steps, and must begin again."""


class AlwaysFails(ConversionError):
    """The model raises an error here. In a branch, that becomes a run-time check of the condition."""


class InvalidOperands(ConversionError):
    """A built-in converter refused the node's operands at these shapes. Raising `ValueError` in one gives this."""


@dataclass
class Effects:
    """What the function, branch or loop body in progress has done besides computing values."""

    state: dict[str, Expr] = field(default_factory=dict)
    checks: list[Expr] = field(default_factory=list)
    depth: int = 0

    def guard(self, result: Expr) -> Expr:
        return after(*self.checks, result) if self.checks else result


@dataclass
class RestartState:
    """What outlives a restart of the import: widened types, the search among arms, and the work done so far."""

    state_types: dict[str, Type] = field(default_factory=dict)
    # For each branch whose arms disagree in rank, in the order met: whether its else arm is kept.
    choices: list[bool] = field(default_factory=list)
    retries: int = 0
    bodies_converted: int = 0


class Builder:
    """Makes a model's inputs, weights and state, and converts its nodes."""

    def __init__(
        self,
        framework: str,
        converters: ConverterTable,
        options: ImportOptions,
        restart_state: RestartState,
        defer_origins: bool = False,
    ) -> None:
        self.framework = framework
        self.converters = converters
        self.options = options
        self.restart_state = restart_state
        self.choices_made = 0
        self.inputs = Inputs(options)
        self.state: dict[str, tuple[Var, State]] = {}
        self.effects = Effects()
        self.next_id = itertools.count().__next__
        self._defer_origins = defer_origins
        self._side_results: list[Expr] = []
        self._stand_ins: list[tuple[Span, Expr]] = []

    def input(
        self,
        name: str,
        shape: Sequence[DimLike] | None,
        dtype: DTypeLike | None,
        aliases: Sequence[str] = (),
        recovered: Sequence[Origin] = (),
    ) -> Expr:
        """The next tensor input, or the constant that the caller fixed it to.

        `shape` and `dtype` are what the file declares, or None. Each None in a shape becomes a symbol.
        """
        return self.tag(self.inputs.tensor(name, shape, dtype, aliases), name, "Input", recovered)

    def typed_input(
        self, name: str, type_: Type, aliases: Sequence[str] = (), recovered: Sequence[Origin] = ()
    ) -> Expr:
        """The next input, where it is a sequence or an optional."""
        return self.tag(self.inputs.typed(name, type_, aliases), name, "Input", recovered)

    def weight(self, name: str, data: Array, recovered: Sequence[Origin] = ()) -> Constant:
        """A named constant that is a view of `data`; copy a live object's array first."""
        return self.tag(Constant(data, name=name), name, "Weight", recovered)

    def tag(self, made: _T, name: str, op_type: str, recovered: Sequence[Origin] = ()) -> _T:
        """Give a span to what belongs to the model as a whole, rather than to one of its nodes."""
        if self.options.spans:
            own = Origin(self.framework, name, op_type, id=self.next_id())
            span = Span(name, (own, *numbered(recovered, self.next_id)))
            if isinstance(made, Expr) and not made.operands and made.span is None:
                made.span = span
            else:
                SpanFiller(span).fill(made)
        return made

    def convert(self, node: SourceNode, inputs: Sequence[Any]) -> Any:
        """Run the node's converter and tag what it emitted. A tuple-typed result comes back as a list."""
        return self.emit(node, lambda: self.apply(node, inputs))

    def apply(self, node: SourceNode, inputs: Sequence[Any]) -> Any:
        """Run the node's converter, custom or built in. What it emits belongs to the enclosing `emit`."""
        if node.op_type in self.options.custom_convert_map:
            return self._apply_custom(node, inputs)
        try:
            return _unpacked(self.converters.lookup(node)(node, inputs, self))
        except Unsupported:
            types = node.declared_types() if self.options.unsupported == "opaque" else None
            if types is None:
                raise
        type_ = types[0] if len(types) == 1 else TupleType(tuple(types))
        return _unpacked(opaque(*exprs_in(inputs), op_type=node.op_type, type=type_))

    def emit(self, node: SourceNode, convert: Callable[[], _T]) -> _T:
        """Run `convert` on behalf of `node`: errors name the node, and what is made gets its span.

        Calls may nest. What an inner node made keeps the inner node's span.
        """
        since = next_serial()
        outer, self._side_results = self._side_results, []
        try:
            results = convert()
            side_results = self._side_results
        except Unsupported as reason:
            raise Refusal(node, str(reason)) from None
        except SpanError as error:
            raise error.at(self.span_of(node)) from error.__cause__
        except (Refusal, Restart, RecursionError):
            raise
        except Exception as error:
            text = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
            kind = InvalidOperands if _is_deliberate(error) else ConversionError
            raise kind(f"cannot convert this node: {text}", self.span_of(node)) from error
        finally:
            self._side_results = outer
        if not self.options.spans:
            return results
        if isinstance(results, Expr) and results.serial == since + 1 and results.span is None and not side_results:
            # Most nodes make just one expression, and then there is nothing to walk or number.
            results.span = self.span_of(node)
        else:
            self._fill(node, exprs_in(results), side_results, since)
        return results

    def also_emitted(self, *exprs: Expr) -> None:
        """Count `exprs` as made by the node in progress, though its results do not reach them."""
        self._side_results.extend(exprs)

    def span_of(self, node: SourceNode) -> Span:
        if self._defer_origins:
            return DeferredSpan(node.name, node, self.next_id())
        origins = node.origins(self.next_id)
        assert isinstance(origins[0], Origin)
        return Span(origins[0].node, origins)

    def declare_state(self, name: str, initial: Array | None, type_: Type | None = None) -> None:
        """Add a value that the model updates, once. Without an initial value, `type_` is an optional."""
        if name not in self.state:
            data = None if initial is None else Constant(initial).data
            declared = type_ if type_ is not None or data is None else TensorType(data.shape, data.dtype)
            assert declared is not None
            learned = self.restart_state.state_types.get(name, declared)
            self.state[name] = self.tag(Var(name, learned), name, "State"), State(learned, data)

    def read_state(self, name: str) -> Expr:
        return self.effects.state.get(name) or self.state[name][0]

    def write_state(self, name: str, value: Expr) -> None:
        self.effects.state[name] = value
        self.also_emitted(value)

    def require(self, condition: Expr, message: str, omitted_arm: str = "") -> None:
        """Make the model fail with `message` wherever the condition is false."""
        condition = as_condition(condition)
        known = concrete(condition)
        if known is None:
            self.effects.checks.append(check(condition, message=message, omitted_arm=omitted_arm))
            self.also_emitted(self.effects.checks[-1])
        elif not known:
            raise AlwaysFails(message)

    def main_body(self, outputs: Sequence[Expr]) -> Expr:
        """The outputs, then the next state. Restarts if some state takes a shape that its type lacks."""
        updated = [self.read_state(name) for name in self.state]
        declared = {name: state.type for name, (_, state) in self.state.items()}
        needed = {name: join(type_, value.type) for (name, type_), value in zip(declared.items(), updated, strict=True)}
        if needed != declared:
            self.restart_state.state_types.update(needed)
            raise Restart
        return self.tag(self.effects.guard(pack([*outputs, *updated])), "outputs", "Output")

    def absorptions(self, body: Expr) -> list[Absorption]:
        """Each node that emitted nothing, with the span of the expression that stands for it."""
        copies: dict[int, Expr] = {}
        if any(expr.span is None for _, expr in self._stand_ins):
            # It was moved into a branch or a loop before it was tagged; the copy has its serial.
            copies = {expr.serial: expr for expr in walk([body])}
        survivors = ((span, expr.span or copies.get(expr.serial, expr).span) for span, expr in self._stand_ins)
        return [Absorption(span, survivor) for span, survivor in survivors if survivor is not None]

    def _apply_custom(self, node: SourceNode, inputs: Sequence[Any]) -> Any:
        results = self.options.custom_convert_map[node.op_type](*node.custom_arguments(inputs))
        several = isinstance(results, list | tuple)
        if (
            not all(isinstance(result, Expr | list | None) for result in results)
            if several
            else not isinstance(results, Expr)
        ):
            raise ConversionError(f"a custom converter must return an expression or a list of them, not {results!r}")
        results = list(results) if several else _unpacked(results)
        if (most := node.max_results()) is not None and (count := len(as_list(results))) > most:
            raise ConversionError(f"the node has {counted(most, 'result')}, but its custom converter returned {count}")
        return results

    def _fill(self, node: SourceNode, results: list[Expr], side_results: list[Expr], since: int) -> None:
        named = results or side_results
        if not named:
            return
        span = self.span_of(node)
        passed_on = [expr for expr in named if expr.serial < since or expr.span is not None]
        self._stand_ins += [(span.named(span.source_name), expr) for expr in dict.fromkeys(passed_on)]
        # By age rather than by tag: a loop's own expressions lie under those of its body's nodes,
        # and those nodes must not claim them.
        emitted = walk(results + side_results, lambda expr: expr.serial > since)
        SpanFiller(span).stamp(named, emitted)


def as_list(results: Any) -> list[Any]:
    """A converter's results as a list, whether it gave none, one or several."""
    return [] if results is None else list(results) if isinstance(results, list | tuple) else [results]


def _is_deliberate(error: Exception) -> bool:
    """Whether this is a `ValueError` from one of our own `raise` statements, and so no crash.

    Python and NumPy raise that class too, as for `a, b = shape`, and so may a custom converter.
    """
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    if type(error) is not ValueError or trace is None:
        return False
    package = trace.tb_frame.f_globals.get("__name__", "").partition(".")[0]
    instruction = dis.opname[trace.tb_frame.f_code.co_code[trace.tb_lasti]]
    return package in ("span", "importers") and instruction == "RAISE_VARARGS"


def _unpacked(results: Any) -> Any:
    return unpack(results) if isinstance(results, Expr) and isinstance(results.type, TupleType) else results
