"""The long tail: an operator with no converter is rewritten by torch into ones that have.

torch traces its own definition on tensors that have types but no values. Unknown sizes are symbols
about which it may assume nothing, so a definition that would have to is refused.
"""

import contextlib
import importlib.util
import logging
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from importers.common.nodes import Unsupported
from importers.pytorch.dtypes import dtype_of_code
from importers.pytorch.evaluation.evaluator import Evaluator
from importers.pytorch.export.graph import Graph
from importers.pytorch.export.interpreter import Interpreter
from importers.pytorch.memory.layouts import keeps_layout
from importers.pytorch.nodes import TorchNode
from importers.pytorch.values import List, Symbolic, Tensor, as_number, tensors_in
from span import ops
from span.ir.dims import UNKNOWN
from span.ir.dtypes import INT64, dtype_name

# torch's tracer keeps its modes in globals.
TRACING = threading.RLock()
# What `reshape` and `contiguous` are traced as.
_CHOSEN_BY_LAYOUT = ("aten::view", "aten::_unsafe_view", "aten::clone")
_in_progress: list[tuple[str, str]] = []


def find_decomposition(node: TorchNode) -> tuple[Any, Any]:
    """The functional operator and the function that defines it, or `Unsupported`."""
    operator = node.operator(node.functional_type) or node.operator()
    if operator is None:
        if node.op_type.startswith("aten::") and importlib.util.find_spec("torch") is None:
            raise Unsupported(
                'torch may be able to decompose it; in the Modelspan checkout, run pip install ".[torch]"'
            )
        raise Unsupported(node.why_unsupported())
    import torch._refs.linalg
    import torch._refs.nn.functional
    import torch._refs.special
    from torch._decomp import decomposition_table

    # TorchScript's own operators are not in the dispatcher.
    is_dispatched = torch._C._dispatch_has_kernel(operator.name())
    if is_dispatched and operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
        return operator, operator
    if operator.namespace == "aten" and operator in decomposition_table:
        return operator, decomposition_table[operator]
    raise Unsupported(node.why_unsupported())


def decompose(evaluator: Evaluator, node: TorchNode, arguments: dict[str, Any]) -> Any:
    operator, definition = find_decomposition(node)
    with TRACING:
        if (node.op_type, node.overload) in _in_progress:
            raise Unsupported(node.why_unsupported())
        _in_progress.append((node.op_type, node.overload))
        try:
            graph, inputs, returns_list = _trace(evaluator, operator, definition, arguments)
            results = Interpreter(evaluator, inline=True).run(graph, inputs)
        finally:
            _in_progress.pop()
    operands = list(tensors_in(arguments))
    is_composite, promises_view = definition is operator, any(x.alias_info for x in operator._schema.returns)

    def placed(result: Tensor) -> Tensor:
        if not is_composite and not promises_view:
            # The definition may hand back an operand where the kernel makes a new tensor, in a layout of its own.
            return Tensor.of(evaluator.heap.read(result))
        if all(operand.contiguous for operand in operands) and keeps_layout(arguments):
            return result
        return _for_any_layout(evaluator, result, operands, graph, promises_view)

    results = [placed(result) if isinstance(result, Tensor) else result for result in results]
    return results if returns_list else results[0]


def _for_any_layout(
    evaluator: Evaluator, result: Tensor, operands: list[Tensor], graph: Graph, promises_view: bool
) -> Tensor:
    """The definition was traced on contiguous stand-ins. For other operands it may copy where it made a view."""
    viewed = [operand for operand in operands if operand.storage in (result.storage, *result.storage.all_peers())]
    chooses = any(node.op_type in _CHOSEN_BY_LAYOUT for node in graph.nodes)
    if result in operands or (viewed and promises_view and not chooses):
        return result
    peers = operands if promises_view else viewed
    if not peers:
        result.contiguous = None
        return result
    tensor = Tensor.of(evaluator.heap.read(result))
    for operand in peers:
        tensor.may_be(operand, itself=False)
    return tensor


class _StandIns:
    """Tensors and sizes with no values, in `fakes`, for the program's values in `inputs`."""

    def __init__(self, evaluator: Evaluator) -> None:
        import torch
        from torch._subclasses.fake_tensor import FakeTensorMode
        from torch.fx.experimental.symbolic_shapes import ShapeEnv

        self._torch = torch
        self._heap = evaluator.heap
        self._environment = ShapeEnv()
        self._symbols: dict[Any, Any] = {}
        self.mode = FakeTensorMode(shape_env=self._environment, allow_non_fake_inputs=True)
        self.inputs: list[Any] = []
        self.fakes: list[Any] = []

    def argument(self, value: Any, type_name: str) -> Any:
        """The argument as torch takes it, with a `_Position` for what only the run provides."""
        if isinstance(value, List | list | tuple):
            return [self.argument(item, type_name) for item in (value.items if isinstance(value, List) else value)]
        if isinstance(value, Tensor):
            x = self._heap.read(value)
            shape = [self._size(x, axis) for axis in range(x.rank)]
            with self.mode:
                self.fakes.append(self._torch.empty(shape, dtype=getattr(self._torch, dtype_name(x.dtype))))
            self.inputs.append(value)
        elif isinstance(value, Symbolic) and value.expr.dtype == INT64:
            self._new_symbol(value)
        elif isinstance(value, Symbolic):
            raise Unsupported("torch cannot decompose it for a number that is only known at run time")
        elif value is not None and "ScalarType" in type_name:
            return getattr(self._torch, dtype_name(value if isinstance(value, np.dtype) else dtype_of_code(value)))
        else:
            return value
        return _Position(len(self.fakes) - 1)

    def _new_symbol(self, value: Any) -> Any:
        with self._environment.ignore_fresh_unbacked_symbols():
            self.fakes.append(self._environment.create_unbacked_symint())
        self.inputs.append(value)
        return self.fakes[-1]

    def _size(self, x: Any, axis: int) -> Any:
        from torch.fx.experimental.symbolic_shapes import _constrain_range_for_size

        dim = x.shape[axis]
        if not isinstance(dim, int) and (dim is UNKNOWN or dim not in self._symbols):
            self._symbols[dim] = self._new_symbol(as_number(ops.size(x, axis)))
            _constrain_range_for_size(self._symbols[dim])
        return self._symbols.get(dim, dim)


def _trace(
    evaluator: Evaluator, operator: Any, definition: Any, given: dict[str, Any]
) -> tuple[Graph, list[Any], bool]:
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    from importers.pytorch.export.live import read_graph

    stand_ins = _StandIns(evaluator)
    positional, keywords = [], {}
    for argument in operator._schema.arguments:
        type_name = str(argument.real_type)
        about_storage = any(word in type_name for word in ("Device", "Layout", "MemoryFormat", "Generator"))
        if argument.name in given and not about_storage:
            value = stand_ins.argument(given[argument.name], type_name)
        elif argument.kwarg_only:
            continue
        else:
            value = stand_ins.argument(argument.default_value, type_name)
        if argument.kwarg_only:
            keywords[argument.name] = value
        else:
            positional.append(value)
    returns_list = False

    def call(*values: Any) -> Any:
        nonlocal returns_list
        args, kwargs = torch.utils._pytree.tree_map_only(_Position, lambda at: values[at], (positional, keywords))
        results = definition(*args, **kwargs)
        if results is NotImplemented:
            raise NotImplementedError("its definition does not cover these arguments")
        returns_list = isinstance(results, list | tuple)
        return torch.utils._pytree.tree_leaves(results)

    try:
        with _quietly(), torch.no_grad(), stand_ins.mode:
            traced = make_fx(call, tracing_mode="real", _allow_non_fake_inputs=True)(*stand_ins.fakes)
    except Exception as error:  # a definition refuses its arguments with errors of every class
        cause = (
            "it depends on sizes or values that are only known at run time" if "DataDep" in type(error).__name__ else ""
        )
        raise Unsupported(f"torch cannot decompose it: {cause or str(error).strip().partition(chr(10))[0]}") from error
    return read_graph(traced), stand_ins.inputs, returns_list


class _Position(int):
    """Where among the traced function's inputs an argument is."""


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """torch logs a traceback for a failure that is reported here in one line."""
    earlier = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(earlier)
