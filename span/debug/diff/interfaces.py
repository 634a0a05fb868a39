"""Which inputs and outputs of two models correspond, and at what sizes the two are compared."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from span.data.sizes import Symbols
from span.debug.diff.weights import Sizes
from span.debug.pairing.names import by_name
from span.ir.dims import Dim, Shape, SymbolicDim, substitute
from span.ir.dtypes import is_float
from span.ir.types import TensorType, Type
from span.module import Module


class Interface(NamedTuple):
    """The names of the first model's inputs and outputs, with the second's. The state is among both.

    The second model's input is the first's, transposed by its entry in `perms`.
    """

    inputs: dict[str, str]
    outputs: dict[str, str]
    perms: dict[str, tuple[int, ...]]
    sizes: tuple[Sizes, Sizes]


def input_types(mod: Module) -> dict[str, Type]:
    return {param.name: param.type for param in mod.main.params}


def output_types(mod: Module) -> list[tuple[str, Type]]:
    return [*mod.outputs.items(), *((name, state.type) for name, state in mod.state.items())]


def interfaces(a: Module, b: Module, *, is_conversion: bool) -> list[Interface]:
    """There are two where an input's shape does not say whether a converter has moved its channels."""
    ours, theirs = input_types(a), input_types(b)
    inputs = _paired(a, ours, b, theirs, in_order=not is_conversion)
    outputs = _paired(a, a.outputs, b, b.outputs, in_order=not is_conversion)
    choices = {name: _perms(_shape(ours[name]), _shape(theirs[other])) for name, other in inputs.items()}
    is_open = is_conversion and any(len(perms) > 1 for perms in choices.values())
    options = [{name: perms[min(at, len(perms) - 1)] for name, perms in choices.items()} for at in range(1 + is_open)]
    return [Interface(inputs, outputs, perms, _sizes(a, b, inputs, perms)) for perms in options]


def channel_moves(rank: int) -> list[tuple[int, ...]]:
    return [(0, *range(2, rank), 1), (0, rank - 1, *range(1, rank - 1))] if rank > 2 else []


def _shape(type_: Type) -> Shape:
    return type_.shape if isinstance(type_, TensorType) else ()


def _paired(
    a: Module, ours: Mapping[str, Type], b: Module, theirs: Mapping[str, Type], *, in_order: bool
) -> dict[str, str]:
    """By name, then by a type that only one has. Converters shuffle the rest, which are left for the graphs to pair."""
    pairs = by_name(a, ours, b, theirs, {})

    def left() -> tuple[list[str], list[str]]:
        taken = set(pairs.values())
        return [name for name in ours if name not in pairs], [name for name in theirs if name not in taken]

    def pair_in_order(first: Sequence[str], second: Sequence[str]) -> None:
        if len(first) == len(second) and (in_order or len(first) == 1):
            pairs.update(zip(first, second, strict=True))

    def kind(type_: Type) -> object:
        sizes = sorted(dim for dim in _shape(type_) if isinstance(dim, int) and dim != 1)
        return isinstance(type_, TensorType) and is_float(type_.dtype), *sizes

    pair_in_order(*left())
    first, second = left()
    counts = Counter(kind(ours[name]) for name in first), Counter(kind(theirs[name]) for name in second)
    unique = {kind(theirs[name]): name for name in second if counts[1][kind(theirs[name])] == 1}
    pairs.update({name: unique[key] for name in first if (key := kind(ours[name])) in unique and counts[0][key] == 1})
    pair_in_order(*left())
    return pairs


def agrees(dim: Dim, other: Dim) -> bool:
    """Two models name their symbols as they like."""
    return dim == other if isinstance(dim, int) or isinstance(other, int) else True


def _perms(shape: Shape, other: Shape) -> list[tuple[int, ...]]:
    """The likeliest transposes, the identity first. The channels are moved only if all sizes then fit."""
    identity = tuple(range(len(shape)))
    if len(shape) != len(other):
        return [identity]

    def fit(perm: tuple[int, ...]) -> tuple[int, int]:
        dims = [(shape[axis], dim) for axis, dim in zip(perm, other, strict=True)]
        clashes = sum(isinstance(x, int) and isinstance(y, int) and x != y for x, y in dims)
        return -clashes, sum(agrees(x, y) for x, y in dims)

    perms = [identity, *(perm for perm in dict.fromkeys(channel_moves(len(shape))) if not fit(perm)[0])]
    return [perm for perm in perms if fit(perm) == max(map(fit, perms))]


def _sizes(a: Module, b: Module, inputs: Mapping[str, str], perms: Mapping[str, Sequence[int]]) -> tuple[Sizes, Sizes]:
    """A size that only one model fixes is that in both. The others are unlike each other and 1, so that they show."""
    ours, theirs = input_types(a), input_types(b)
    shapes = [
        ([_shape(ours[name])[axis] for axis in perms[name]], _shape(theirs[other])) for name, other in inputs.items()
    ]
    dims = [pair for first, second in shapes if len(first) == len(second) for pair in zip(first, second, strict=True)]
    first = _chosen(a, dims)
    return Sizes(first), Sizes(_chosen(b, [(other, substitute(dim, first)) for dim, other in dims]))


def _chosen(mod: Module, dims: Sequence[tuple[Dim, Dim]]) -> dict[str, Dim]:
    known: dict[str, Dim] = {
        dim.name: size for dim, size in dims if isinstance(dim, SymbolicDim) and dim.name and isinstance(size, int)
    }
    symbols = Symbols(mod)
    first = symbols.first(known)
    return {**first, **next(symbols.others(first, known), {})}
