"""Einstein summation, as a composite of transposes and matrix products."""

import string
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, TypeAlias

from span.ir.dims import Dim
from span.ir.expr import Expr
from span.ir.op import op
from span.ir.types import TensorType
from span.ops.checks import NUMBERS, broadcast_shapes, common_dtype
from span.ops.indexing import gather
from span.ops.reductions import reduce_sum
from span.ops.shapes import expand_dims, iota, reshape, size, size_product, sizes, transpose

# An operand, with a letter for each of its axes.
_Term: TypeAlias = tuple[Expr, str]


def _explicit(equation: str, operands: Sequence[Expr]) -> str:
    """The equation with its output written out, and fresh letters in place of an ellipsis."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(operands):
        raise ValueError(f"{equation!r} names {len(terms)} operands")
    hidden = [x.rank - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)]
    batch = "".join(letter for letter in string.ascii_letters if letter not in equation)[: max(*hidden, 0)]
    if not arrow:
        output = "..." + "".join(sorted(c for c, count in Counter(left).items() if count == 1 and c.isalpha()))
    terms = [term.replace("...", batch[len(batch) - count :]) for term, count in zip(terms, hidden, strict=True)]
    output = output.replace("...", batch)
    used = set("".join(terms))
    fits = all(len(term) == x.rank for term, x in zip(terms, operands, strict=True))
    if not fits or not set(output) <= used <= set(string.ascii_letters) or len(set(output)) != len(output):
        raise ValueError(f"{equation!r} does not fit these operands")
    return f"{','.join(terms)}->{output}"


def _terms(equation: str, operands: Sequence[Expr]) -> tuple[list[_Term], str]:
    left, _, output = equation.partition("->")
    return list(zip(operands, left.split(","), strict=True)), output


@op()
def einsum(first: Expr, *rest: Expr, equation: Annotated[str, _explicit]) -> TensorType:
    terms, output = _terms(equation, (first, *rest))
    extent: dict[str, Dim] = {}
    for x, letters in terms:
        for letter, dim in zip(letters, x.shape, strict=True):
            (extent[letter],) = broadcast_shapes((extent.get(letter, 1),), (dim,))
    return TensorType([extent[letter] for letter in output], common_dtype(first, *rest, kinds=NUMBERS))


@einsum.def_decomposition
def _expand_einsum(*operands: Expr, equation: str) -> Expr:
    terms, output = _terms(equation, operands)
    terms = [_without_repeats(*term) for term in terms]
    result = terms[0]
    for index in range(1, len(terms)):
        result = _contract(result, terms[index], output + "".join(letters for _, letters in terms[index + 1 :]))
    return _arranged(_summed(result, output), output)


def _without_repeats(x: Expr, letters: str) -> _Term:
    """Takes the diagonal for each letter that stands twice."""
    while repeated := next((letter for letter in letters if letters.count(letter) > 1), None):
        pair = [axis for axis, letter in enumerate(letters) if letter == repeated][:2]
        others = [axis for axis in range(x.rank) if axis not in pair]
        side = size(x, pair[0])
        flat = reshape(transpose(x, perm=others + pair), [*(size(x, axis) for axis in others), side * side])
        x, letters = gather(flat, iota(side) * (side + 1), axis=-1), "".join(letters[a] for a in others) + repeated
    return x, letters


def _summed(term: _Term, needed: str) -> _Term:
    x, letters = term
    axes = [axis for axis, letter in enumerate(letters) if letter not in needed]
    return (reduce_sum(x, axes=axes) if axes else x), "".join(letter for letter in letters if letter in needed)


def _arranged(term: _Term, order: str) -> Expr:
    """The term's axes in this order, with size 1 for the letters that it lacks."""
    x, letters = term
    perm = [letters.index(letter) for letter in order if letter in letters]
    x = x if perm == sorted(perm) else transpose(x, perm=perm)
    missing = [axis for axis, letter in enumerate(order) if letter not in letters]
    return expand_dims(x, axes=missing) if missing else x


def _contract(left: _Term, right: _Term, needed: str) -> _Term:
    (a, a_letters), (b, b_letters) = left, right = _summed(left, needed + right[1]), _summed(right, needed + left[1])
    batch = "".join(c for c in a_letters if c in b_letters and c in needed)
    inner = "".join(c for c in a_letters if c in b_letters and c not in needed)
    rows = "".join(c for c in a_letters if c not in b_letters)
    columns = "".join(c for c in b_letters if c not in a_letters)
    broadcasts = any((a.shape[a_letters.index(c)] == 1) != (b.shape[b_letters.index(c)] == 1) for c in inner)
    if broadcasts or not inner:
        order = batch + rows + columns + inner
        return _summed((_arranged(left, order) * _arranged(right, order), order), needed)
    a, b = _arranged(left, batch + rows + inner), _arranged(right, batch + inner + columns)
    if len(rows) == len(inner) == len(columns) == 1:
        return a @ b, batch + rows + columns
    a_sizes, b_sizes, lead = sizes(a), sizes(b), len(batch)
    row_sizes, column_sizes = a_sizes[lead : lead + len(rows)], b_sizes[lead + len(inner) :]
    depth = size_product(a_sizes[lead + len(rows) :])
    a = reshape(a, [*a_sizes[:lead], size_product(row_sizes), depth])
    product = a @ reshape(b, [*b_sizes[:lead], depth, size_product(column_sizes)])
    return reshape(product, [*sizes(product)[:lead], *row_sizes, *column_sizes]), batch + rows + columns
