"""Collectives and placement, for a program that one process runs. Each process then exchanges only with itself."""

from collections.abc import Sequence

from importers.common.builder import Builder
from importers.common.mlir.converters.table import converter
from importers.common.mlir.nodes import Operation
from importers.common.nodes import Unsupported
from span import ops
from span.ir.expr import Expr, const

_ROUTING = (
    *("all_gather_dim", "channel_handle", "concat_dimension", "scatter_dimension", "split_count", "split_dimension"),
    "use_global_device_ids",
)


def _require_one_process(groups: Sequence[Sequence[int]]) -> None:
    if not isinstance(groups, list) or any(process > 0 for group in groups for process in group):
        raise Unsupported("it exchanges values between processes; export the model for one device")


@converter(
    *("stablehlo.all_gather", "stablehlo.all_reduce", "stablehlo.all_to_all", "stablehlo.collective_broadcast"),
    *("stablehlo.cross-replica-sum", "stablehlo.reduce_scatter"),
    ignored=_ROUTING,
)
def collective(*operands: Expr, replica_groups: Sequence[Sequence[int]], node: Operation) -> list[Expr]:
    _require_one_process(replica_groups)
    return [ops.cast(x, node.tensor(at).dtype) for at, x in enumerate(operands)]


@converter("stablehlo.collective_permute", ignored=_ROUTING)
def collective_permute(operand: Expr, *, source_target_pairs: Sequence[Sequence[int]]) -> Expr:
    """A process that nobody sends to gets zeros."""
    _require_one_process(source_target_pairs)
    return operand if source_target_pairs else ops.full_like(operand, 0)


@converter("stablehlo.partition_id", "stablehlo.replica_id")
def process_id() -> Expr:
    return const(0, "uint32")


@converter("stablehlo.async_start")
def async_start(*operands: Expr, node: Operation, builder: Builder) -> list[Expr]:
    """The work is done at once, so a future is its value."""
    (region,) = node.regions
    return region.convert(builder, operands if region.parameters else [])


@converter("stablehlo.async_done")
@converter("sdy.sharding_constraint", "sdy.reshard", ignored=["sharding"])
@converter("Sharding", "annotate_device_placement")
def unchanged(operand: Expr) -> Expr:
    return operand
