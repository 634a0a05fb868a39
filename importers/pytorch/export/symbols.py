"""The sizes of a program's inputs, which export writes as SymPy formulas."""

import ast
import functools
import operator
import re
from collections.abc import Mapping, Sequence

from span.ir.dims import UNKNOWN, Dim, SymbolicDim, symbol, symbols_in

_LONGEST_FORMULA = 1000


def input_shapes(shapes: Sequence[Sequence[int | str]], names: Mapping[str, str]) -> list[list[Dim]]:
    """Dimensions for sizes in SymPy's `srepr` form, with symbols renamed by `names`.

    A run learns a symbol from an axis that is just that symbol. A formula over one that never stands
    alone, such as `2*n`, therefore becomes a symbol itself.
    """
    parsed = [[size if isinstance(size, int) else _parse(size, names) for size in shape] for shape in shapes]
    alone = {dim.name for shape in parsed for dim in shape if isinstance(dim, SymbolicDim)}

    def settled(dim: Dim) -> Dim:
        return dim if symbols_in(dim) <= alone else symbol("dim_" + re.sub(r"\W+", "_", str(dim).replace("-", "less")))

    return [[settled(dim) for dim in shape] for shape in parsed]


def _parse(text: str, names: Mapping[str, str]) -> Dim:
    def value(tree: ast.expr) -> Dim:
        match tree:
            case ast.Call(func=ast.Name(id="Symbol"), args=[ast.Constant(value=str(name))]) | ast.Name(id=name):
                return symbol(names.get(name, name))
            case ast.Call(func=ast.Name(id="Integer"), args=[number]):
                return int(ast.literal_eval(number))
            case ast.Call(func=ast.Name(id="Add" | "Mul" as function), args=[_, *_] as operands):
                return functools.reduce(operator.add if function == "Add" else operator.mul, map(value, operands))
        return UNKNOWN

    try:
        return value(ast.parse(text, mode="eval").body) if len(text) <= _LONGEST_FORMULA else UNKNOWN
    except (SyntaxError, ValueError, TypeError):
        return UNKNOWN
