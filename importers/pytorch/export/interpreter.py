"""Evaluating an exported program's graph, node by node."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from importers.common.driver import Outputs
from importers.common.nodes import Unsupported
from importers.pytorch.evaluation import control, numbers
from importers.pytorch.evaluation.evaluator import Evaluator
from importers.pytorch.export import expectations
from importers.pytorch.export.graph import Declared, ExportNode, Graph, Program, Ref, UserInput, Weight
from importers.pytorch.export.guards import guard_inputs
from importers.pytorch.values import List, Symbolic, Tensor, as_number
from span import ops
from span.errors import ConversionError, InvalidModelError
from span.ir.dims import UNKNOWN, format_shape, provably_different
from span.ir.expr import Expr


def convert_program(evaluator: Evaluator, program: Program) -> Outputs:
    inputs: dict[str, tuple[UserInput, Expr]] = {}

    def weight(given: Weight) -> Any:
        load = functools.partial(evaluator.attributes.weights.get, given.name, given.placement, given.read)
        return evaluator.attributes.slot(given.name, load).value

    def read_input(name: str, given: Any) -> Any:
        if not isinstance(given, UserInput):
            return weight(given) if isinstance(given, Weight) else given
        expr = evaluator.builder.input(given.name, given.shape, given.dtype)
        inputs[name] = given, expr
        return as_number(expr) if given.is_number else Tensor.of(expr, True)

    arguments = list(map(read_input, program.graph.inputs, program.inputs))
    guard_inputs(evaluator, program, inputs)
    results = Interpreter(evaluator, inputs.values()).run(program.graph, arguments)
    named = [ref.name if isinstance(ref, Ref) else "output" for ref in program.graph.outputs]
    returned = [(name, results[index]) for index, name in enumerate(named) if index not in program.mutates]
    keys = program.output_keys if len(program.output_keys) == len(returned) else [None] * len(returned)

    def finish() -> list[tuple[str, Expr]]:
        outputs = [
            (key or name, expr)
            for key, (name, value) in zip(keys, returned, strict=True)
            for _, expr in evaluator.flat_outputs(value)
        ]
        weights = {given.name: given for given in program.inputs if isinstance(given, Weight)}
        updates = [(name, evaluator.heap.read(results[index])) for index, name in program.mutates.items() if name]
        for name, value in updates:
            evaluator.write(weight(weights[name]), value)
        return outputs

    return Outputs(evaluator.finish(finish))


class Interpreter:
    """With `inline`, the nodes are parts of the one being converted, and have no spans of their own."""

    def __init__(
        self, evaluator: Evaluator, inputs: Collection[tuple[UserInput, Expr]] = (), *, inline: bool = False
    ) -> None:
        self.evaluator = evaluator
        self._expectations = expectations.Expectations(evaluator, inputs)
        self._inline = inline

    def run(self, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
        if len(inputs) != len(graph.inputs):
            raise InvalidModelError(f"a graph of {len(graph.inputs)} inputs is given {len(inputs)}")
        values = dict(zip(graph.inputs, inputs, strict=True))

        def resolve(argument: Any) -> Any:
            if isinstance(argument, Ref):
                if argument.name not in values:
                    raise InvalidModelError(f"the graph uses {argument.name!r} before anything defines it")
                return values[argument.name]
            if isinstance(argument, np.ndarray):
                return Tensor.of(argument, True)
            return list(map(resolve, argument)) if isinstance(argument, list) else argument

        def evaluate(node: ExportNode) -> Any:
            result = self._apply(node, {name: resolve(argument) for name, argument in node.arguments.items()})
            if node.has_exact_sizes:
                self._fix_sizes(result, node.declared)
            self._bind(values, node.results, result, node.declared)
            return result

        for node in graph.nodes:
            if self._inline:
                try:
                    evaluate(node)
                except Unsupported as reason:
                    raise Unsupported(str(reason) or f"torch decomposes it into {node.op_type}") from None
            else:
                self.evaluator.emit(node, functools.partial(evaluate, node), computes=node.op_type not in _WRAPPERS)
        return list(map(resolve, graph.outputs))

    def _apply(self, node: ExportNode, arguments: dict[str, Any]) -> Any:
        namespace, _, name = node.op_type.partition("::")
        if node.op_type not in self.evaluator.builder.options.custom_convert_map:
            if namespace == "python" and name in numbers.NAMES:
                return numbers.calculate(name, *arguments.values())
            if node.op_type in _HIGHER_ORDER:
                return _HIGHER_ORDER[node.op_type](self, *arguments.values())
            if node.op_type == expectations.EXPECT:
                return self._expectations.expect(*arguments.values())
            if node.recorded:
                return self._expectations.stand_in(node, node.recorded, arguments)
        return self.evaluator.call(node, arguments)

    def _fix_sizes(self, result: Any, declared: Any) -> None:
        if isinstance(declared, list) and isinstance(result, list | tuple):
            for pair in zip(result, declared, strict=False):
                self._fix_sizes(*pair)
        elif isinstance(declared, Declared) and isinstance(result, Tensor) and result.view is None:
            expr = self.evaluator.heap.read(result)
            if expr.rank == len(declared.shape) and expr.tensor_type.static_shape is None:
                result.storage.value = expectations.with_exact_sizes(self.evaluator.builder, expr, declared)

    def _bind(self, values: dict[str, Any], names: Any, result: Any, declared: Any) -> None:
        """Name a node's results, and hold each to the type that export recorded."""
        if isinstance(names, list):
            results = result if isinstance(result, list | tuple) else [result]
            if len(results) != len(names) and (len(results) < len(names) or len(names) > 1):
                raise ConversionError(f"the node has {len(names)} results, but its converter gave {len(results)}")
            for index, name in enumerate(names):
                self._bind(values, name, results[index], declared[index] if isinstance(declared, list) else None)
        elif names is not None:
            if isinstance(result, list) and len(result) == 1:
                (result,) = result
            values[names] = result
            if isinstance(declared, Declared) and isinstance(result, Tensor):
                _check_type(self.evaluator.heap.read(result), declared)
                # A decomposition is traced on contiguous stand-ins, whose layout may not be the operands'.
                if not self._inline:
                    result.contiguous = declared.contiguous


def _check_type(expr: Expr, declared: Declared) -> None:
    same_rank = expr.dtype == declared.dtype and expr.rank == len(declared.shape)
    if not same_rank or any(
        b is not None and provably_different(a, b) for a, b in zip(expr.shape, declared.shape, strict=True)
    ):
        shape = format_shape(UNKNOWN if dim is None else dim for dim in declared.shape)
        raise ConversionError(f"its converter gives {expr.type}, but the program says {shape} of {declared.dtype}")


def needs_converter(node: ExportNode) -> bool:
    is_built_in = node.op_type in _HIGHER_ORDER or node.op_type == expectations.EXPECT
    return not is_built_in and not node.recorded and node.op_type.removeprefix("python::") not in numbers.NAMES


def _cond(interpreter: Interpreter, condition: Any, then: Graph, otherwise: Graph, operands: list[Any]) -> Any:
    arms = [lambda arm=arm: tuple(interpreter.run(arm, operands)) for arm in (then, otherwise)]
    return control.branch(interpreter.evaluator, condition, *arms)


def _while_loop(interpreter: Interpreter, test: Graph, body: Graph, carried: list[Any], fixed: list[Any]) -> Any:
    return control.loop(
        interpreter.evaluator,
        lambda *values: interpreter.run(test, [*values, *fixed])[0],
        lambda *values: interpreter.run(body, [*values, *fixed]),
        carried,
    )


def _scan(interpreter: Interpreter, body: Graph, carried: list[Any], xs: list[Tensor], fixed: list[Any]) -> Any:
    """The body takes what is carried and a row of each of `xs`, and gives the same with rows to stack."""
    heap = interpreter.evaluator.heap
    sources, count = [heap.read(x) for x in xs], len(carried)
    length = ops.size(sources[0], 0)

    def step(index: Any, *values: Any) -> list[Any]:
        position = index.expr if isinstance(index, Symbolic) else index
        rows = [Tensor.of(ops.select(source, 0, position)) for source in sources]
        results = interpreter.run(body, [*values[:count], *rows, *fixed])
        stacks = [
            List(
                ops.sequence_insert(stack.value, heap.read(row))
                if isinstance(stack.value, Expr)
                else (*stack.value, row)
            )
            for stack, row in zip(values[count:], results[count:], strict=True)
        ]
        return [numbers.calculate("add", index, 1), *results[:count], *stacks]

    def stacked(rows: List) -> Tensor:
        joined = ops.sequence_concat(rows.value, axis=0, new_axis=True)
        return Tensor.of(ops.reshape(joined, [length, *ops.sizes(joined)[1:]]))

    initial = [0, *carried, *(List(()) for _ in body.outputs[count:])]
    _, *results = control.loop(
        interpreter.evaluator, lambda index, *_: numbers.calculate("lt", index, as_number(length)), step, initial
    )
    return [*results[:count], *map(stacked, results[count:])]


def _autocast(
    interpreter: Interpreter, device: str, dtype: Any, enabled: bool, cache: Any, body: Graph, *operands: Any
) -> Any:
    if enabled:
        raise Unsupported("autocast chooses dtypes at run time; call run_decompositions() on the program to fix them")
    return interpreter.run(body, operands)


_WRAPPERS: dict[str, Callable[..., Any]] = {
    "higher_order::wrap_with_set_grad_enabled": lambda interpreter, _, body, *operands: interpreter.run(body, operands),
    "higher_order::wrap_with_autocast": _autocast,
}
_HIGHER_ORDER: dict[str, Callable[..., Any]] = {
    **_WRAPPERS,
    "higher_order::cond": _cond,
    "higher_order::while_loop": _while_loop,
    "higher_order::scan": _scan,
    "higher_order::map_impl": lambda interpreter, body, xs, fixed: _scan(interpreter, body, [], xs, fixed),
}
