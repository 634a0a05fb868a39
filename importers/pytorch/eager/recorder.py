"""Recording a call: each ATen operator becomes a node, and each value that reaches Python becomes a check."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch

from importers.common.nodes import Unsupported
from importers.pytorch.dtypes import to_array
from importers.pytorch.eager.journal import Journal
from importers.pytorch.eager.nesting import leaves
from importers.pytorch.eager.reads import PythonReads
from importers.pytorch.eager.stacks import CallStack
from importers.pytorch.eager.tensors import Tensors
from importers.pytorch.eager.watching import Schema, Watcher, schema_of, tensors_in
from importers.pytorch.export.expectations import EXPECT
from importers.pytorch.export.graph import ExportNode, Recorded, Ref
from importers.pytorch.export.live import declared_type, plain_argument
from span.ir.dtypes import Array
from span.ir.spans import is_library_file
from span.support.collector import collector_paused

_GIVE_ELEMENT = ("aten::item", "aten::_local_scalar_dense")
# torch's other operators that give no tensor tell only of sizes and layouts.
_GIVE_VERDICT = ("aten::is_nonzero", "aten::equal", "aten::allclose")
_NO_COMPUTATION = ("profiler::", "prim::")


class Recorder(Watcher):
    """Of a node for which `stays_opaque` holds, the values are kept. `observe` is shown each node's results."""

    def __init__(
        self,
        journal: Journal,
        tensors: Tensors,
        stack: CallStack,
        stays_opaque: Callable[[ExportNode], bool] = lambda node: False,
        observe: Callable[[ExportNode, Any], None] = lambda node, result: None,
    ) -> None:
        super().__init__(journal)
        self.nodes: list[ExportNode] = []
        self.reads = 0
        self.has_drawn = False
        # The model may catch an exception, so what stops the recording is kept.
        self.refusal: Unsupported | None = None
        self._tensors = tensors
        self._stack = stack
        self._stays_opaque = stays_opaque
        self._observe = observe
        self._counts: Counter[str] = Counter()
        self._lent: list[Any] = []

    def run(self, module: Any, args: Any, kwargs: Any) -> Any:
        self._stack.start_here()
        try:
            # Below autograd, an operator such as `linear` arrives whole, as it does in an exported program.
            with collector_paused(), torch._C._AutoDispatchBelowAutograd(), PythonReads(self):
                return super().run(module, args, kwargs)
        finally:
            self._stack.end()

    def expect(self, tensor: Any, *, lends: bool = False) -> None:
        with torch._C.DisableTorchFunction(), torch.utils._python_dispatch._disable_current_modes():
            try:
                for _, plain in leaves(tensor):
                    self._expect(self._tensors.argument(plain), copied(plain))
                    self._lent += [plain] * lends
            except Unsupported as reason:
                self._refuse(reason)

    def _on_functions(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """A branch or a loop is taken as Python would take it."""
        with self:
            match operator.name(), *args:
                case "cond", condition, then, otherwise, operands:
                    return (then if condition else otherwise)(*operands)
                case "while_loop", test, body, carried, fixed:
                    while test(*carried, *fixed):
                        carried = body(*carried, *fixed)
                    return tuple(carried)
        self._refuse(f"the operators inside {operator.name()} cannot be seen")

    def _on_tensors(self, operator: Any, args: Any, kwargs: Any) -> Any:
        schema = schema_of(operator)
        if schema.name.startswith(_NO_COMPUTATION) or schema.name == "aten::set_":
            return operator(*args, **kwargs)
        try:
            return self._record(operator, schema, args, kwargs)
        except Unsupported as reason:
            self._refuse(reason)

    def _record(self, operator: Any, schema: Schema, args: Any, kwargs: Any) -> Any:
        given = schema.named(args, kwargs)
        if schema.name == "aten::lift_fresh" and not self._tensors.is_known(args[0]):
            arguments = {"self": copied(args[0])}
        else:
            arguments = {name: self._argument(value) for name, value in given.items()}
        written = self._before_writes(schema, given)
        self.has_drawn |= schema.draws(given)
        # Tensors are known by their place in memory, so one that changes its shape in place becomes a new view.
        node = self._node(
            schema.name.removesuffix("_") if schema.restrides else schema.name, arguments, schema.overload
        )
        is_opaque = not schema.makes_views and self._stays_opaque(node)
        operands = list(map(copied, tensors_in(*given.values()))) if is_opaque else []
        result = self._call(operator, args, kwargs)
        if schema.name in _GIVE_ELEMENT:
            self._expect(arguments["self"], copied(args[0]))
        elif tensors_in(result) or result is None or schema.name in _GIVE_VERDICT or operator.namespace != "aten":
            node.recorded = _recorded(operands, result, schema, given) if is_opaque else None
            self._add(node, result)
        self._expect_lent(written)
        return result

    def _expect_lent(self, written: list[Any]) -> None:
        for lent in self._lent:
            if any(lent.untyped_storage() is tensor.untyped_storage() for tensor in written):
                self._expect(self._tensors.argument(lent), copied(lent))

    def _add(self, node: ExportNode, result: Any) -> None:
        self.nodes.append(node)
        node.declared, node.has_exact_sizes = declared_type(result), True
        node.results = self._name(result, node.name.rpartition("/")[2])
        self._observe(node, result)

    def _name(self, result: Any, name: str) -> Any:
        if isinstance(result, list | tuple):
            return [self._name(item, f"{name}.{index}") for index, item in enumerate(result)]
        if isinstance(result, torch.Tensor):
            self._tensors.define(result, name)
        elif isinstance(result, int | float):
            self._expect(Ref(name), np.array(result))
        return None if result is None else name

    def _expect(self, value: Any, expected: Any) -> None:
        self.reads += 1
        self.nodes.append(self._node(EXPECT, {"value": value, "expected": expected}))

    def _argument(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self._tensors.argument(value)
        if isinstance(value, torch._C.ScriptObject):
            return self._tensors.parts_of(value, self._stack.now()[0])
        return list(map(self._argument, value)) if isinstance(value, list | tuple) else plain_argument(value)

    def _node(self, op_type: str, arguments: dict[str, Any], overload: str = "") -> ExportNode:
        stem = op_type.partition("::")[2]
        name = f"{stem}_{self._counts[stem]}" if self._counts[stem] else stem
        self._counts[stem] += 1
        scope, frames = self._stack.now()
        return ExportNode(name, op_type, scope=scope, frames=frames, overload=overload, arguments=arguments)

    def _refuse(self, reason: object) -> NoReturn:
        frames = self._stack.now()[1]
        place = next((frame for frame in frames[::-1] if not is_library_file(frame.file)), None)
        self.refusal = self.refusal or Unsupported(f"{reason}, at {place}" if place else str(reason))
        raise self.refusal from None


def copied(tensor: Any) -> Array:
    """A storage that NumPy has seen can no longer be resized, so NumPy sees only the copy."""
    return to_array(tensor.clone(), copy=False)


def _recorded(operands: list[Array], result: Any, schema: Schema, given: dict[str, Any]) -> Recorded:
    updates = {name: list(map(copied, tensors_in(given.get(name)))) for name in schema.writes}
    return Recorded(operands, _kept(result, {id(given.get(name)): name for name in updates}), updates)


def _kept(result: Any, written: dict[int, str]) -> Any:
    """A result that is one of the `written` arguments is kept as that one's name."""
    if isinstance(result, list | tuple):
        return [_kept(item, written) for item in result]
    return (written.get(id(result)) or copied(result)) if isinstance(result, torch.Tensor) else result
