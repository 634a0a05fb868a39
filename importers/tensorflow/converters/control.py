"""Ops that only pass a value on, and conditions. Branches, loops and calls are part of the graph's structure."""

from collections.abc import Sequence
from typing import Any

from importers.common.builder import Builder
from importers.tensorflow.converters.table import converter
from importers.tensorflow.nodes import IDENTITIES
from span import ops
from span.ir.dtypes import BOOL, INT32, STRING
from span.ir.expr import Expr, const
from span.ops.shapes import index_scalar, size_product

_REPORTING = ("message", "device_name", "tensor_name", "debug_urls", "gated_grpc", "op_name")
_DEBUGGING = ("tfdbg_context_id", "output_slot", "tensor_debug_mode", "circular_buffer_size", "tfdbg_run_id")


@converter("RefIdentity", *IDENTITIES - {"EnsureShape"}, ignored=(*_REPORTING, *_DEBUGGING, "shape"))
def identity(value: Any) -> Any:
    return value


@converter("EnsureShape")
def ensure_shape(x: Expr, *, shape: Sequence[int | None] | None, builder: Builder) -> Expr:
    """Checks the sizes that are not known already, and then knows them."""
    if shape is None:
        return x
    if len(shape) != x.rank:
        raise ValueError(f"{x.type} does not have the shape {shape}")
    checked = {axis: size for axis, size in enumerate(shape) if size is not None and x.shape[axis] != size}
    for axis, size in checked.items():
        builder.require(ops.equal(index_scalar(ops.size(x, axis)), size), f"axis {axis} must have size {size}")
    return ops.reshape(x, [checked.get(axis, size) for axis, size in enumerate(ops.sizes(x))]) if checked else x


@converter("DeviceIndex")
def device_index(*, device_names: Sequence[str]) -> Expr:
    """Where a graph holds one implementation for each kind of device, that for the CPU is imported."""
    return const([*device_names, "CPU"].index("CPU"), INT32)


@converter("ToBool")
def truth(x: Expr) -> Expr:
    """A scalar is true unless it is zero or empty text, and any other tensor unless it has no elements."""
    if x.rank:
        return ops.greater(index_scalar(size_product(ops.sizes(x))), 0)
    return ops.not_equal(x, const("")) if x.dtype == STRING else ops.cast(x, BOOL)
