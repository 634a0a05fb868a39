"""Converting the wanted nodes of a block, in order."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from importers.common.builder import Builder, Restart, as_list
from importers.common.control_flow import branch, loop, switch
from importers.common.nodes import Unsupported
from importers.tensorflow.converters.control import truth
from importers.tensorflow.dataflow import DATAFLOW_OPS
from importers.tensorflow.model import Model
from importers.tensorflow.nodes import CONTROL, PLACEHOLDERS, VARIABLES, Block, Branch, Loop, Node, Tensor
from importers.tensorflow.values import TensorList, Variable, covering, dereferenced, expr_of, plain, with_expr
from span.errors import ConversionError, InvalidModelError
from span.ir.expr import Constant, Expr, TupleGetItem


class _LengthChanges(Exception):
    """A loop's body changes the length of a list that was taken to keep it."""


class Translation:
    """One try at converting a graph. `values` holds each node's results, starting with the inputs'."""

    def __init__(self, builder: Builder, model: Model, inputs: dict[Node, Expr], written: set[str]) -> None:
        self._builder = builder
        self._model = model
        self._inputs = inputs
        self._written = written
        self._values: dict[Node, Sequence[Any]] = {node: [value] for node, value in inputs.items()}
        self._variables: dict[str, Variable] = {}

    def outputs(self, block: Block) -> list[Expr]:
        outputs = [plain(value) for value in self._run(block, range(len(block.results)))]
        if any(variable.was_misread for variable in self._variables.values()):
            raise Restart
        for tensor, output in zip(block.results, outputs, strict=True):
            if output is None:
                raise ConversionError(f"{tensor.name!r} has no value to give", self._builder.span_of(tensor.node))
        return outputs

    def _run(self, block: Block, ports: Collection[int]) -> list[Any]:
        """The block's results at these ports."""
        for node in block.steps:
            if node.wanted and (node not in self._inputs or max(node.wanted) > 0):
                self._builder.emit(node, partial(self._step, node))
        return [dereferenced(self._value(block.results[port])) for port in ports]

    def _value(self, tensor: Tensor) -> Any:
        return self._values[tensor.node][tensor.port]

    def _step(self, node: Node) -> list[Expr]:
        """Converts a node, and gives the expressions that stand for it."""
        results = self._values[node] = [self._inputs[node]] if node in self._inputs else self._convert(node)
        if (port := max(node.wanted)) >= len(results):
            if port < len(node.schema.result_dtypes(node.proto)):
                raise Unsupported(f"its result {port} is not supported")
            raise InvalidModelError(f"the graph reads {Tensor(node, port).name!r}, but that node has no such result")
        if len(results) == 1 and isinstance(results[0], Expr):
            return results
        lengths = (result.length for result in results if isinstance(result, TensorList))
        self._builder.also_emitted(*(length for length in lengths if isinstance(length, Expr) and not length.span))
        exprs = enumerate(map(expr_of, results))
        return [expr for port, expr in exprs if expr and (port in node.wanted or expr.span is None)]

    def _convert(self, node: Node) -> list[Any]:
        if node.refusal:
            raise Unsupported(node.refusal)
        if node.forwards:
            return self._forward(node)
        if isinstance(node, Branch):
            return self._branch(node)
        if isinstance(node, Loop):
            return self._loop(node)
        if node.op_type in VARIABLES or node.op_type in PLACEHOLDERS:
            return [self._stored(node)]
        inputs = [self._value(tensor) for tensor in node.inputs]
        if self._variables:
            written = int(node.schema.takes_reference)
            inputs[written:] = map(dereferenced, inputs[written:])
        node.attrs = node.schema.attributes(node.proto, self._model.contents)
        return as_list(self._builder.apply(node, node.schema.grouped(node.proto, inputs)))

    def _forward(self, node: Node) -> list[Any]:
        values = [self._value(tensor) if port in node.wanted else None for port, tensor in enumerate(node.inputs)]
        joins = node.op_type in DATAFLOW_OPS and len(values) == 1 and node.inputs[0].node.blocks
        if joins and isinstance(field := expr_of(values[0]), TupleGetItem):
            # A Merge or an Exit takes its field anew, so that each result carries its own node's name.
            return [with_expr(values[0], TupleGetItem(field.tuple_value, field.index))]
        return values

    def _stored(self, node: Node) -> Any:
        """A variable's handle, or a tensor that a function captured."""
        if node.op_type in PLACEHOLDERS and node.name in self._model.captured:
            return Constant(self._model.captured[node.name], name=node.name)
        key = node.variable_key
        if key not in self._variables:
            if node.op_type in PLACEHOLDERS and key not in self._model.variables:
                raise Unsupported("it stands for a resource that is no variable, or for a value that nothing feeds")
            if key not in self._model.variables:
                raise InvalidModelError(
                    f"{self._model.title} holds no value for the variable {node.name!r}. Give a frozen graph, "
                    "a SavedModel, the .meta file of a checkpoint, or a session"
                )
            reference = node.op_type in ("Variable", "VariableV2")
            self._variables[key] = Variable(
                self._builder, self._model.variables[key], self._written, reference=reference
            )
        return self._variables[key]

    def _branch(self, node: Branch) -> list[Any]:
        ports = sorted(node.wanted - {CONTROL})
        selector = dereferenced(self._value(node.inputs[0]))
        arms = [partial(self._run, arm, ports) for arm in node.arms]
        if node.by_index:
            return _at_ports(ports, switch(self._builder, selector, arms, _align))
        return _at_ports(ports, branch(self._builder, truth(selector), arms[0], arms[1], _align))

    def _loop(self, node: Loop) -> list[Any]:
        ports = sorted(node.wanted - {CONTROL})
        first = _at_ports(ports, [self._value(node.inputs[port]) for port in ports])
        if CONTROL not in node.wanted:
            return first
        changing = [port for port in ports if port not in node.invariant]
        for port in changing:
            first[port] = dereferenced(first[port])
        carried = [port for port in changing if expr_of(first[port])]

        def current(exprs: Sequence[Expr]) -> list[Any]:
            values = list(first)
            for port, expr in zip(carried, exprs, strict=True):
                values[port] = with_expr(first[port], expr)
            return values

        def test(*exprs: Expr) -> Expr:
            self._values[node.current] = current(exprs)
            return truth(*self._run(node.test, [0]))

        def body(*exprs: Expr) -> list[Any]:
            self._values[node.current] = current(exprs)
            results = dict(zip(changing, self._run(node.body, changing), strict=True))
            covered = [covering(value, results[port]) if port in results else value for port, value in enumerate(first)]
            if covered != first:
                first[:] = covered
                raise _LengthChanges
            return [expr_of(results[port]) for port in carried]

        while True:
            try:
                return current(loop(self._builder, test, body, _exprs([first[port] for port in carried])))
            except _LengthChanges:
                continue


def _at_ports(ports: list[int], values: list[Any]) -> list[Any]:
    by_port = dict(zip(ports, values, strict=True))
    return [by_port.get(port) for port in range(max(ports, default=-1) + 1)]


def _exprs(values: list[Any]) -> list[Expr]:
    return [expr for expr in map(expr_of, values) if expr]


def _align(then: list[Any], otherwise: list[Any]) -> tuple[list[Expr], list[Expr], Callable[[list[Expr]], list[Any]]]:
    both = list(map(covering, then, otherwise))

    def rebuild(chosen: list[Expr]) -> list[Any]:
        remaining = iter(chosen)
        return [with_expr(value, next(remaining)) if expr_of(value) else value for value in both]

    return _exprs(then), _exprs(otherwise), rebuild
