"""Which calls torch takes, and where each runs.

A value is a torch tensor on the device, or a NumPy array on the host. Shapes and small constants start on
the host, and a small result computed from them alone stays there. So the sizes that a reshape or a slice
needs, and the condition of a counted loop, never have to be read back from the device.
"""

import functools
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

import span.backends.torch.kernels  # noqa: F401
from span.backends.torch.integer_products import IntegerProducts
from span.backends.torch.table import Entry, Role, entry_for
from span.backends.torch.tensors import UINT64, can_round_to, carrier, from_array, narrowing, torch_dtype
from span.ir.dtypes import DType, is_float, kind
from span.ir.expr import Apply, Call, Constant, Control, Expr, Function
from span.ir.known import concrete, is_small
from span.ir.op import Kernel
from span.ir.types import OptionalType, SequenceType, TensorType, TupleType, Type
from span.ir.values import Value
from span.ir.visit import inline, local_exprs
from span.passes.legalization import legalize_function
from span.provenance.mutator import ExprMutator

_SIGNLESS = """
    add subtract multiply negative bitwise_and bitwise_or bitwise_xor bitwise_not shift_left equal not_equal
    reduce_sum reduce_prod cumsum cumprod nonzero matmul conv conv_transpose unique
""".split()  # noqa: SIM905


class _Inliner(ExprMutator):
    def visit_apply(self, apply: Apply) -> Expr:
        return inline(apply.function, apply.args)


def lower(function: Function) -> Function:
    """`function` with only calls that `TorchKernels` runs, or a `TargetError` that names the first that it cannot."""
    return IntegerProducts().visit(legalize_function(_Inliner().visit(function), _is_supported, "the torch target"))


def _is_supported(call: Call) -> bool:
    if concrete(call) is not None:
        return True
    dtypes = {dtype for expr in (*call.args, call) for dtype in _dtypes_in(expr.type)}
    if any(carrier(dtype) is None for dtype in dtypes):
        return False
    if _computes(call) and not all(map(can_round_to, _dtypes_in(call.type))):
        return False
    return (UINT64 not in dtypes or _ignores_sign(call)) and entry_for(call) is not None


def _ignores_sign(call: Call) -> bool:
    """uint64 is carried as int64's bits, which is right only for such calls."""
    if call.op.name == "cast":
        return not {kind(call.args[0].dtype), kind(call.dtype)} & {"float", "complex"}
    return not call.op.widens or call.op.name in _SIGNLESS or call.attrs.get("combine") == "replace"


def _computes(call: Call) -> bool:
    return call.op.widens or call.op.name in ("cast", "bitcast")


def _dtypes_in(type_: Type) -> Iterator[DType]:
    match type_:
        case TensorType() | SequenceType():
            yield type_.dtype
        case OptionalType():
            yield from _dtypes_in(type_.element)
        case TupleType():
            for field in type_.fields:
                yield from _dtypes_in(field)


def wanted_on_host(function: Function) -> set[Expr]:
    """The small values from which a size or a position is computed, or perhaps a branch or a loop's count."""
    wanted: set[Expr] = set()
    for expr in reversed(local_exprs(function)):
        if expr in wanted:
            operands = expr.operands
        elif isinstance(expr, Control):
            operands = tuple(x for x in expr.operands if isinstance(x.type, TensorType) and not is_float(x.dtype))
        elif isinstance(expr, Call) and (entry := entry_for(expr)):
            operands = tuple(arg for position, arg in enumerate(expr.args) if entry.role(position) is Role.NUMBERS)
        else:
            continue
        if not (isinstance(expr, Call) and expr.op.shape_value):
            wanted.update(operand for operand in operands if is_small(operand.type))
    return wanted


class TorchKernels:
    """`crossings` counts the operands that were sent to the device, or read from it, while running."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._uploaded: dict[Expr, Tensor] = {}
        self.crossings = 0

    def constant(self, constant: Constant) -> Value:
        stays = constant.known is not None or carrier(constant.dtype) is None
        return constant.data if stays else from_array(constant.data, self._device)

    def kernel(self, call: Call) -> Kernel:
        if (known := concrete(call)) is not None:
            return lambda *_: known
        entry = entry_for(call)
        assert entry is not None
        on_device = self._device_kernel(call, entry)
        if not (call.op.kernel and call.op.pure and all(is_small(expr.type) for expr in (call, *call.args))):
            return on_device
        on_host = call.op.evaluator(call)
        return lambda *values: (on_host if all(type(v) is np.ndarray for v in values) else on_device)(*values)

    def _device_kernel(self, call: Call, entry: Entry) -> Kernel:
        extras = {name: value for name, value in (("call", call), ("device", self._device)) if name in entry.keywords}
        function = functools.partial(entry.function, **call.attrs, **extras)
        readers = [self._reader(arg, entry.role(position)) for position, arg in enumerate(call.args)]
        if not isinstance(call.type, TensorType) or not _computes(call):
            return lambda *values: function(*[read(value) for read, value in zip(readers, values, strict=True)])
        # torch promotes some results, such as integer sums, and a carrier has room for more than its dtype.
        narrow = narrowing(call.dtype)
        settled = torch_dtype(call.dtype) if carrier(call.dtype) == call.dtype else None

        def run(*values: Value) -> Value:
            result = function(*[read(value) for read, value in zip(readers, values, strict=True)])
            return result if result.dtype is settled or type(result) is np.ndarray else narrow(result)

        return run

    def _reader(self, operand: Expr, role: Role) -> Callable[[Value], Value]:
        """A function from an operand's value to the form in which the kernel takes it."""
        if role is Role.AS_IT_IS:
            return lambda value: value
        # A number cannot stand for a carried value: it might not fit the carrier.
        may_be_number = role is Role.TENSOR_OR_NUMBER and operand.rank == 0 and carrier(operand.dtype) == operand.dtype
        if (known := concrete(operand)) is not None:
            if role is Role.NUMBERS or may_be_number:
                numbers = known.tolist()
                return lambda _: numbers
            if operand not in self._uploaded:
                self._uploaded[operand] = from_array(known, self._device)
            tensor = self._uploaded[operand]
            return lambda _: tensor
        if may_be_number:
            return lambda value: value.item() if type(value) is np.ndarray else value
        return self._numbers if role is Role.NUMBERS else self._tensor

    def _numbers(self, value: Value) -> Value:
        self.crossings += type(value) is not np.ndarray
        return value.tolist()

    def _tensor(self, value: Value) -> Tensor:
        if type(value) is not np.ndarray:
            return value
        self.crossings += 1
        return from_array(value, self._device)
