"""Watching a call: each ATen operator becomes a node, and each value that reaches Python becomes a check."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from importers.common.nodes import Unsupported
from importers.common.stacks import without_forwarders
from importers.pytorch.dtypes import is_wrapper, to_array
from importers.pytorch.eager.nesting import leaves
from importers.pytorch.eager.tensors import Tensors
from importers.pytorch.export.expectations import EXPECT
from importers.pytorch.export.graph import ExportNode, Recorded, Ref
from importers.pytorch.export.live import declared_type, named_arguments, plain_argument
from span.ir.spans import Frame

_aten = torch.ops.aten
# What stands between the model's own frames, and between them and the recorder.
_PLUMBING = re.compile(
    r"/(torch/(nn/modules/module|_compile|_ops|overrides|_dynamo/eval_frame|utils/_(python_dispatch|device))"
    r"|importers/pytorch/eager/\w+)\.py$"
)
_GIVE_ELEMENT = ("aten::item", "aten::_local_scalar_dense")
# torch's other operators that give no tensor tell only of sizes and layouts.
_GIVE_VERDICT = ("aten::is_nonzero", "aten::equal", "aten::allclose")
# These read a tensor's memory, with or without an operator.
_READERS = {
    getattr(torch.Tensor, name)
    for name in (
        "tolist",
        "numpy",
        "__array__",
        "__dlpack__",
        "item",
        "__float__",
        "__int__",
        "__index__",
        "__complex__",
    )
}
_CONSTRUCTORS = {
    torch.tensor,
    torch.as_tensor,
    torch.asarray,
    torch.Tensor.new_tensor,
    torch.Tensor.__getitem__,
    torch.Tensor.__setitem__,
}


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    """`paths` names the modules by their ids. Of a node for which `stays_opaque` holds, the values are kept."""

    def __init__(self, tensors: Tensors, paths: Mapping[int, str], stays_opaque: Callable[[ExportNode], bool]) -> None:
        super().__init__()
        self.nodes: list[ExportNode] = []
        # The model may catch an exception, so what stops the recording is kept.
        self.refusal: Unsupported | None = None
        self._tensors = tensors
        self._paths = paths
        self._stays_opaque = stays_opaque
        self._counts: Counter[str] = Counter()
        self._lent: list[Any] = []
        self._boundary: Any = None

    def run(self, model: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self._boundary = sys._getframe()
        # Below autograd, an operator such as `linear` arrives whole, as it does in an exported program.
        with torch.no_grad(), torch._C._AutoDispatchBelowAutograd(), self, _PythonReads(self):
            return model(*args, **kwargs)

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(is_wrapper(x) for x in torch.utils._pytree.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)):
            return self._on_subclass(operator, args, kwargs)
        if operator.namespace in ("profiler", "prim") or operator.overloadpacket is _aten.set_:
            return operator(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            try:
                return self._record(operator, args, kwargs)
            except Unsupported as reason:
                self.refusal = self.refusal or Unsupported(f"{reason}, at {self._location()}")
                raise

    def expect(self, tensor: Any, *, lends: bool = False) -> None:
        """Python has read this tensor's elements. If it `lends` them, it sees later writes too."""
        with torch._C.DisableTorchFunction(), torch.utils._python_dispatch._disable_current_modes():
            for _, plain in leaves(tensor):
                self._expect(self._tensors.argument(plain), to_array(plain, copy=True))
                self._lent += [plain] * lends

    def _on_subclass(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """The subclass turns the operator into others on its inner tensors, and those are recorded."""
        if operator.namespace != "aten" or not operator.has_kernel_for_dispatch_key(
            torch._C.DispatchKey.CompositeImplicitAutograd
        ):
            return NotImplemented
        with self:
            return operator.decompose(*args, **kwargs)

    def _record(self, operator: Any, args: Any, kwargs: Any) -> Any:
        schema, given = operator._schema, named_arguments(operator, args, kwargs)
        if operator is _aten.lift_fresh.default and not self._tensors.is_known(args[0]):
            arguments = {"self": to_array(args[0], copy=True)}
        else:
            arguments = {name: self._argument(value) for name, value in given.items()}
        # Tensors are known by their place in memory, so one that changes its shape in place becomes a new view.
        restrides = torch.Tag.inplace_view in operator.tags and not schema.name.startswith("aten::resize")
        written = [] if restrides else _written(schema, given)
        for tensor in written:
            self._tensors.before_write(tensor)
        node = self._node(schema.name.removesuffix("_") if restrides else schema.name, arguments, schema.overload_name)
        result = operator(*args, **kwargs)
        if schema.name in _GIVE_ELEMENT:
            self._expect(arguments["self"], to_array(args[0], copy=True))
        elif operator.namespace != "aten" or schema.name in _GIVE_VERDICT or not schema.returns or any(leaves(result)):
            self._add(node, operator, given, result)
        self._expect_lent(written)
        return result

    def _expect_lent(self, written: list[Any]) -> None:
        for lent in self._lent:
            if any(lent.untyped_storage() is tensor.untyped_storage() for tensor in written):
                self._expect(self._tensors.argument(lent), _copied(lent))

    def _add(self, node: ExportNode, operator: Any, given: dict[str, Any], result: Any) -> None:
        self.nodes.append(node)
        shares_memory = any(argument.alias_info for argument in operator._schema.arguments)
        if not shares_memory and self._stays_opaque(node):
            operands = [to_array(tensor, copy=True) for _, tensor in leaves(given)]
            node.recorded = Recorded(operands, torch.utils._pytree.tree_map_only(torch.Tensor, _copied, result))
        node.declared, node.has_exact_sizes = declared_type(result), True
        node.results = self._name(result, node.name.rpartition("/")[2])

    def _name(self, result: Any, name: str) -> Any:
        if isinstance(result, list | tuple):
            return [self._name(item, f"{name}.{index}") for index, item in enumerate(result)]
        if isinstance(result, torch.Tensor):
            self._tensors.define(result, name)
        elif isinstance(result, int | float):
            self._expect(Ref(name), np.array(result))
        return None if result is None else name

    def _expect(self, value: Any, expected: Any) -> None:
        self.nodes.append(self._node(EXPECT, {"value": value, "expected": expected}))

    def _argument(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(self._argument, value))
        return self._tensors.argument(value) if isinstance(value, torch.Tensor) else plain_argument(value)

    def _node(self, op_type: str, arguments: dict[str, Any], overload: str = "") -> ExportNode:
        stem = op_type.partition("::")[2]
        name = f"{stem}_{self._counts[stem]}" if self._counts[stem] else stem
        self._counts[stem] += 1
        scope, frames = self._stack()
        return ExportNode(name, op_type, scope=scope, frames=frames, overload=overload, arguments=arguments)

    def _stack(self) -> tuple[str, tuple[Frame, ...]]:
        """The innermost module that is being called, and the model's frames, outermost first."""
        scope, frames, frame = None, [], sys._getframe().f_back
        while frame is not None and frame is not self._boundary:
            code = frame.f_code
            if scope is None and code.co_name == "_call_impl":
                scope = self._paths.get(id(frame.f_locals.get("self")))
            if not _PLUMBING.search(code.co_filename.replace("\\", "/")):
                frames.append(Frame(code.co_filename, frame.f_lineno, code.co_name))
            frame = frame.f_back
        return scope or "", tuple(without_forwarders(frames[::-1]))

    def _location(self) -> str:
        frames = self._stack()[1]
        return f"{frames[-1].basename}:{frames[-1].line}" if frames else "the start of the call"


class _PythonReads(TorchFunctionMode):  # type: ignore[misc]
    """Sees the ways in which a tensor's elements reach Python without passing through an operator."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        nodes, kwargs = self._recorder.nodes, kwargs or {}
        before = len(nodes)
        if function in _CONSTRUCTORS:
            for tensor in _copied_as_numbers(function, args, kwargs):
                self._recorder.expect(tensor)
        result = function(*args, **kwargs)
        if function in _READERS and not any(node.op_type == EXPECT for node in nodes[before:]):
            self._recorder.expect(args[0], lends=isinstance(result, np.ndarray))
            if isinstance(result, np.ndarray) and not result.flags.owndata:
                # A write through the array could not be recorded.
                result.flags.writeable = False
        return result


def _copied_as_numbers(function: Any, args: Any, kwargs: Any) -> list[Any]:
    """The tensors in a list that becomes a tensor, as in `torch.tensor([a, b])` and `x[[a, b]]`."""
    if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
        lists = [
            item for item in (args[1] if isinstance(args[1], tuple) else args[1:2]) if isinstance(item, list | tuple)
        ]
    else:
        lists = [item for item in (*args, *kwargs.values()) if isinstance(item, list | tuple)]
    return [tensor for _, tensor in leaves(lists)]


def _written(schema: Any, given: dict[str, Any]) -> list[Any]:
    """A norm in training updates its statistics, though its schema does not say so."""
    names = [
        x.name for x in schema.arguments if (x.alias_info and x.alias_info.is_write) or x.name.startswith("running_")
    ]
    return [tensor for _, tensor in leaves([given.get(name) for name in names])]


def _copied(tensor: Any) -> Any:
    return to_array(tensor, copy=True)
