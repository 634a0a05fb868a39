"""Reading and writing variables. A TensorFlow 1 write gives the variable back."""

from importers.common.batched_indexing import batched_gather
from importers.tensorflow.converters.indexing import scattered
from importers.tensorflow.converters.shapes import shape
from importers.tensorflow.converters.slicing import strided_slice_update
from importers.tensorflow.converters.table import converter
from importers.tensorflow.nodes import Node
from importers.tensorflow.values import Variable
from span import ops
from span.ir.dtypes import DType
from span.ir.expr import Expr, const

_BY_ROWS = ("Update", "Add", "Sub", "Mul", "Max", "Min")
_BY_COORDINATES = ("Update", "Add", "Sub", "Max", "Min")


@converter("ReadVariableOp", ignored=["dtype"])
def read(variable: Variable) -> Expr:
    return variable.read()


@converter("VariableShape")
def variable_shape(variable: Variable, *, out_type: DType) -> Expr:
    return shape(variable.read(), out_type=out_type)


@converter("VarIsInitializedOp", "IsVariableInitialized")
def is_initialized(variable: Variable) -> Expr:
    return const(True)


@converter("ResourceGather", ignored=["dtype", "validate_indices"])
def gather(variable: Variable, indices: Expr, *, batch_dims: int) -> Expr:
    batch_dims += indices.rank if batch_dims < 0 else 0
    return batched_gather(variable.read(), indices, batch_dims, batch_dims)


@converter("ResourceGatherNd", ignored=["dtype"])
def gather_nd(variable: Variable, indices: Expr) -> Expr:
    return ops.gather_nd(variable.read(), indices)


@converter("Assign", "AssignVariableOp", ignored=["validate_shape"])
def assign(variable: Variable, value: Expr) -> Variable:
    variable.write(value)
    return variable


@converter("AssignAdd", "AssignAddVariableOp")
def assign_add(variable: Variable, value: Expr) -> Variable:
    return assign(variable, variable.read() + value)


@converter("AssignSub", "AssignSubVariableOp")
def assign_sub(variable: Variable, value: Expr) -> Variable:
    return assign(variable, variable.read() - value)


@converter("StridedSliceAssign", "ResourceStridedSliceAssign")
def assign_slice(variable: Variable, begin: Expr, end: Expr, strides: Expr, value: Expr, **masks: int) -> Variable:
    return assign(variable, strided_slice_update(variable.read(), begin, end, strides, value, **masks))


@converter(*(f"{prefix}Scatter{how}" for prefix in ("", "Resource") for how in _BY_ROWS))
def scatter_rows(variable: Variable, rows: Expr, updates: Expr, *, node: Node) -> Variable:
    x = variable.read()
    updates = updates if updates.rank else ops.broadcast_to(updates, [*ops.sizes(rows), *ops.sizes(x)[1:]])
    return assign(variable, scattered(x, ops.expand_dims(rows, axes=[-1]), updates, node.op_type))


@converter(*(f"{prefix}ScatterNd{how}" for prefix in ("", "Resource") for how in _BY_COORDINATES))
def scatter(variable: Variable, indices: Expr, updates: Expr, *, node: Node, bad_indices_policy: str = "") -> Variable:
    return assign(variable, scattered(variable.read(), indices, updates, node.op_type, bad_indices_policy))
