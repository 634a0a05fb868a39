"""A model that fails where the other one runs, and the size that was baked into it."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

from span.debug.compare.layer_rows import LayerRows
from span.debug.compare.one_model import failure_row
from span.debug.compare.report import Row
from span.debug.pairing.by_values import Pairing
from span.debug.pairing.regrouping import baked_size
from span.ir.dims import format_shape


def failure_rows(
    pairing: Pairing, purpose: str, regrouped: set[object], *, follower_first: bool
) -> Iterator[tuple[Hashable, int, Row]]:
    """One fault: the step whose shape first went astray on the way to the failure, or else the failing step itself."""
    follower, reference = pairing.follower.trace, pairing.reference.trace
    failing = follower if follower.failure is not None else reference
    key, place, row = failure_row(failing, purpose)
    if failing.failed is not None and (found := baked_size(pairing, failing.failed.sources, regrouped)):
        step = found.pair.step if failing is follower else found.pair.partner
        rows = LayerRows(pairing, [], None, "", follower_first=follower_first)
        yield rows.fault_row(found, f"a size is baked into its shape {format_shape(step.shape)}, and {row.note}")
    elif (failing is follower) == follower_first:
        yield key, place, row
    else:
        yield key, place, replace(row, span=None, expr=None, other_span=row.span, other_expr=row.expr)
