"""Special functions."""

from importers.tensorflow.converters.table import converter
from importers.tensorflow.nodes import Node
from span.ir.expr import Expr
from span.ops.special import OfOne, OfTwo, special_function, special_function_of_two

_OF_ONE: dict[str, OfOne] = {
    "BesselI0": "i0",
    "BesselI0e": "i0e",
    "BesselI1": "i1",
    "BesselI1e": "i1e",
    "Digamma": "digamma",
    "Erfc": "erfc",
    "Erfinv": "erfinv",
    "Lgamma": "gammaln",
    "Ndtri": "ndtri",
}
_OF_TWO: dict[str, OfTwo] = {"Igamma": "gammainc", "Igammac": "gammaincc", "Zeta": "zeta"}


@converter(*_OF_ONE)
def of_one(x: Expr, *, node: Node) -> Expr:
    return special_function(x, function=_OF_ONE[node.op_type])


@converter(*_OF_TWO)
def of_two(a: Expr, b: Expr, *, node: Node) -> Expr:
    return special_function_of_two(a, b, function=_OF_TWO[node.op_type])
