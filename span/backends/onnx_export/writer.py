"""Turns a module's expressions into the nodes of a `Graph`."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from span.backends.onnx_export.emitters.complex_numbers import emit_complex, equal_parts, is_complex
from span.backends.onnx_export.emitters.sequences import leaves_slots_unset
from span.backends.onnx_export.emitters.table import all_emitters
from span.backends.onnx_export.graph import Graph, Node, Wire
from span.backends.onnx_export.operators import Operator, Site, Unavailable
from span.backends.onnx_export.values import Value, folded, initializer, new_value, wires_of
from span.errors import SpanError, TargetError, UsageError
from span.ir.dtypes import BOOL, INT64
from span.ir.expr import Apply, Call, Constant, Expr, Function, If, Tuple, TupleGetItem, Var, While
from span.ir.spans import Span
from span.ir.types import TensorType, Type
from span.ir.visit import walk
from span.module import Module
from span.provenance.search import absorbed_spans
from span.support.quoting import printable


class NeedsOpset(TargetError):
    """A later opset could say this expression."""

    def __init__(self, message: str, span: Span | None, opset: int) -> None:
        super().__init__(f"{message}; opset {opset} has", span)
        self.opset = opset


class Writer:
    """Writes each of a module's expressions through its emitter, and whatever that builds in turn.

    Every node belongs to the module's expression in progress, the owner, and takes its span.
    """

    def __init__(self, mod: Module, opset: int, keeps_halves: bool = False) -> None:
        exprs = mod.exprs()
        self._mod = mod
        self._opset = opset
        self._keeps_halves = keeps_halves
        self._unset_slots = any(isinstance(expr, Call) and leaves_slots_unset(expr) for expr in exprs)
        self._uses = Counter(operand for expr in exprs for operand in expr.operands)
        self._owners = set(exprs)
        self._absorbed = absorbed_spans(exprs, mod.absorbed)
        self._owner = mod.main.body
        self._graph = Graph()
        self._values: dict[Expr, Value] = {}
        self._constants: dict[Expr, Value] = {}
        self._shared: set[Wire] = set()

    def main(self) -> Graph:
        function, names = self._mod.main, self._mod.output_names
        inputs = [Wire(param.type, param.name, spans=[param.span] if param.span else []) for param in function.params]
        self._graph.inputs = inputs
        results = wires_of(self._inline(function, inputs))
        for name, wire, expr in zip(names, results, function.body.operands, strict=True):
            with self._owned_by(expr):
                output = wire if wire.name == name and wire in inputs else self._own_output(wire, self._graph.outputs)
            output.name, output.type = name, expr.type
            self._graph.outputs.append(output)
        return self._graph

    def _inline(self, function: Function, arguments: Sequence[Value]) -> Value:
        outer, self._values = self._values, dict(zip(function.params, arguments, strict=True))
        for param, argument in self._values.items():
            for wire in wires_of(argument)[:1]:
                wire.spans += self._absorbed.get(param, ())
        result = self._value(function.body)
        self._values = outer
        return result

    def _value(self, root: Expr) -> Value:
        values = self._values
        for expr in walk([root], lambda expr: expr not in values and not isinstance(expr, Function)):
            if isinstance(expr, Constant):
                values[expr] = self._constant(expr)
            else:
                values[expr] = self._write_owner(expr) if expr in self._owners else self._write(expr)
        return values[root]

    def _write_owner(self, expr: Expr) -> Value:
        with self._owned_by(expr):
            value = self._write(expr)
        self._record_spans(expr, wires_of(value))
        return value

    @contextlib.contextmanager
    def _owned_by(self, expr: Expr) -> Iterator[None]:
        outer, self._owner = self._owner, expr
        try:
            yield
        except Unavailable as reason:
            operands = ", ".join(str(operand.type) for operand in expr.operands if not isinstance(operand, Function))
            message = f"cannot export {expr.label}({operands}) to ONNX: {reason}"
            if reason.opset is not None:
                raise NeedsOpset(message, expr.span, reason.opset) from None
            raise TargetError(message, expr.span) from None
        except SpanError as error:
            raise error.at(expr.span) from error.__cause__
        self._owner = outer

    def _record_spans(self, expr: Expr, wires: Sequence[Wire]) -> None:
        """Leaves on the value the spans that no node of its own carries."""
        spans = list(self._absorbed.get(expr, ()))
        result = next((w.producer for w in wires if w.producer is not None and w.producer.expr is expr), None)
        if result is not None:
            result.is_result = True
        elif expr.span is not None and not isinstance(expr, Tuple):
            spans.insert(0, expr.span)
        if wires:
            wires[0].spans += spans + self._spans_of_unwritten_operands(expr, wires)
        if self._uses[expr] > 1:
            self._shared.update(wires)

    def _spans_of_unwritten_operands(self, expr: Expr, wires: Sequence[Wire]) -> list[Span]:
        """A constant that was folded, or became an attribute, has no initializer to carry its spans."""
        if isinstance(expr, Tuple | TupleGetItem):
            return []
        operands = (wire for x in expr.operands if x in self._values for wire in wires_of(self._values[x]))
        return [Span("", w.spans) for w in operands if w.data is not None and not w.used and w.spans and w not in wires]

    def _write(self, expr: Expr) -> Value:
        operands = [self._values[operand] for operand in expr.operands if not isinstance(operand, Function)]
        match expr:
            case Operator():
                inputs = [wires_of(self._values[given])[0] if given else None for given in expr.inputs]
                return self._node(expr.op_type, inputs, expr.attrs, expr.type)
            case Call():
                return folded(expr, operands, self._shared) or self._call(expr, operands)
            case Tuple():
                return tuple(operands)
            case TupleGetItem():
                assert isinstance(operands[0], tuple)
                return operands[0][expr.index]
            case Apply():
                return self._inline(expr.function, operands)
            case If():
                return self._branch(expr, operands[0], operands[1:])
            case While():
                return self._loop(expr, operands)
        assert isinstance(expr, Var)
        raise UsageError(f"the function uses %{expr.name}, which is not one of its parameters")

    def _call(self, call: Call, operands: Sequence[Value]) -> Value:
        name = call.op.name
        if name in ("real", "imag"):
            assert isinstance(operands[0], tuple)
            return operands[0][name == "imag"]
        if name == "make_complex":
            return tuple(map(self._value, equal_parts(call)))
        return self._value(self._lowered(call))

    def _lowered(self, call: Call) -> Expr:
        site = Site(call.type, self._opset, self._unset_slots, self._keeps_halves)
        lowered, refusal = None, Unavailable(f"it has no operator for {call.op.name}")
        try:
            if call.op.pure and any(is_complex(expr.type) for expr in (call, *call.args)):
                refusal = Unavailable(f"it has no {call.op.name} of complex numbers")
                lowered = emit_complex(site, call)
            elif call.op.name in all_emitters() and not call.attrs.get("channels_last"):
                attrs = {name: value for name, value in call.attrs.items() if name != "channels_last"}
                lowered = all_emitters()[call.op.name](site, *call.args, **attrs)
        except Unavailable as reason:
            refusal = reason
        if lowered is None and call.op.decomposition is not None:
            lowered = call.op.decomposition(*call.args, **call.attrs)
        if lowered is not None:
            return lowered
        if call.op.name == "opaque":
            raise TargetError(f"{printable(call.attrs['op_type'])} has no converter, so it can only be shown")
        raise refusal

    def _node(self, op_type: str, inputs: Sequence[Wire | None], attrs: Mapping[str, Any], type_: Type) -> Value:
        value = new_value(type_)
        node = Node(op_type, inputs, attrs, self._graph, self._owner, wires_of(value))
        for wire in filter(None, inputs):
            wire.used = True
        for wire in node.outputs:
            wire.producer = node
        self._graph.nodes.append(node)
        return value

    def _constant(self, constant: Constant) -> Value:
        if constant not in self._constants:
            spans = [*filter(None, [constant.span]), *self._absorbed.get(constant, ())]
            value = self._constants[constant] = initializer(constant.data, constant.name or "")
            wires_of(value)[0].spans += spans
            if self._uses[constant] > 1:
                self._shared.update(wires_of(value))
        return self._constants[constant]

    @contextlib.contextmanager
    def _subgraph(self) -> Iterator[Graph]:
        outer, self._graph = self._graph, Graph()
        yield self._graph
        results, self._graph.outputs = self._graph.outputs, []
        for wire in results:
            self._graph.outputs.append(self._own_output(wire, self._graph.outputs))
        self._graph = outer

    def _own_output(self, wire: Wire, earlier: Sequence[Wire]) -> Wire:
        """Each output of a graph must be a value of its own, made by one of that graph's nodes."""
        if wire.producer is not None and wire.producer.graph is self._graph and wire not in earlier:
            return wire
        variable = Var("output", wire.type)
        copy = Site(wire.type, self._opset, self._unset_slots).node("Identity", variable)
        return wires_of(self._inline(Function([variable], copy), [wire]))[0]

    def _branch(self, branch: If, condition: Value, arguments: Sequence[Value]) -> Value:
        """An If must have an output, even one that is only there for its checks."""
        arms = {}
        for name, function in zip(("then_branch", "else_branch"), branch.functions, strict=True):
            with self._subgraph() as arms[name]:
                arms[name].outputs = wires_of(self._inline(function, arguments)) or wires_of(condition)
        if not wires_of(new_value(branch.type)):
            self._node("If", wires_of(condition), arms, branch.cond.type)
            return new_value(branch.type)
        return self._node("If", wires_of(condition), arms, branch.type)

    def _loop(self, loop: While, arguments: Sequence[Value]) -> Value:
        """Loop tests after its body, so the condition is written twice."""
        count, carried = loop.carried_count, new_value(loop.type)
        assert isinstance(carried, tuple)
        for param, value in zip(loop.body.params, carried, strict=False):
            for wire in wires_of(value)[:1]:
                wire.spans += filter(None, [param.span])
        first = self._inline(loop.cond, arguments)
        with self._subgraph() as body:
            body.inputs = [
                Wire(TensorType((), INT64), "trip"),
                Wire(TensorType((), BOOL), "running"),
                *wires_of(carried),
            ]
            results = self._inline(loop.body, [*carried, *arguments[count:]])
            assert isinstance(results, tuple)
            body.outputs = wires_of((self._inline(loop.cond, [*results, *arguments[count:]]), results))
        if not wires_of(carried):
            raise Unavailable("a Loop must carry a value")
        return self._node("Loop", [None, *wires_of((first, *arguments[:count]))], {"body": body}, loop.type)
