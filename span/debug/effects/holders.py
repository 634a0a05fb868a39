"""The nodes on whose account a quantiser rounds a weight or a tensor."""

from collections.abc import Container, Iterable, Sequence

from span.analysis.nodes import fixed_exprs, node_of
from span.debug.effects.dataflow import moves, passes_on, readers_of
from span.debug.effects.pieces import Piece, Rounding, TwinSite
from span.debug.effects.simulation import Nodes
from span.ir.dtypes import is_float
from span.ir.expr import Call, Expr, Function, Tuple, TupleGetItem, Var
from span.ir.types import TensorType
from span.ir.visit import local_exprs, walk
from span.module import Module

# A quantiser drops these where its range does their work, and then rounds in the name of the layer before.
_FOLDED_INTO_RANGES = frozenset({"relu", "clip"})


class Holders:
    """Which nodes a quantiser has to leave alone for a site to go.

    A layer's weights go with the layer. A tensor is quantised for the sake of any quantised node that writes or reads
    it, so it goes only with all of them, and with the moves between them, which share its encoding.
    """

    def __init__(self, mod: Module, cuts: Container[Expr]) -> None:
        exprs = local_exprs(mod.main)
        self._cuts = cuts
        self._fixed = fixed_exprs(exprs)
        self._readers = readers_of(exprs)
        self._layers: dict[Expr, Nodes] = {}
        self._rounded: set[Expr] = set()

    def assign(self, sites: Sequence[TwinSite]) -> None:
        self._rounded = {site.at for site in sites if isinstance(site, Rounding)}
        for piece in (site for site in sites if isinstance(site, Piece) and site.at not in site.reads):
            piece.stands_for = [*walk(piece.at.operands, self._is_inner), piece.at]
            # A lookup in a rounded table only moves. If tensors are quantised too, its rows stay in their integers.
            if not all(map(passes_on, piece.stands_for)) or (piece.rounds_weights and not self._rounded):
                piece.nodes = _nodes(piece.stands_for)
                self._layers.update(dict.fromkeys(piece.stands_for, piece.nodes))
        for site in sites:
            site.nodes = site.nodes or self._around(site.at) or frozenset([node_of(site.at)])
            if isinstance(site, Piece):
                site.nodes = site.nodes.union(*map(self._around, site.quantised_reads))

    def _is_inner(self, expr: Expr) -> bool:
        is_data = not isinstance(expr, Function) and (not isinstance(expr.type, TensorType) or is_float(expr.dtype))
        return is_data and expr not in self._cuts and expr not in self._fixed

    def _around(self, tensor: Expr) -> Nodes:
        tensors, nodes = [tensor], set[Expr]()
        seen = {tensor}
        for expr in tensors:
            readers = self._readers[expr]
            nodes.update([expr, *readers])
            onward = [reader for reader in readers if _shares_encoding(reader) and _is_data_of(expr, reader)]
            if _shares_encoding(expr) or (expr.label in _FOLDED_INTO_RANGES and expr.operands[0] not in self._rounded):
                onward += [operand for operand in expr.operands if _is_data_of(operand, expr)]
            tensors += (fresh := [one for one in dict.fromkeys(onward) if one not in seen and one not in self._fixed])
            seen.update(fresh)
        return _nodes(nodes).union(*(self._layers.get(expr, ()) for expr in nodes))


def _nodes(exprs: Iterable[Expr]) -> Nodes:
    return frozenset(node_of(x) for x in exprs if not isinstance(x, Var | Tuple) and x.label != "after")


def _shares_encoding(expr: Expr) -> bool:
    if isinstance(expr, TupleGetItem):
        return moves(expr.tuple_value)
    return expr.label == "max_pool" or (isinstance(expr, Call) and expr.op.moves == "first")


def _is_data_of(operand: Expr, reader: Expr) -> bool:
    return operand is reader.operands[0]
