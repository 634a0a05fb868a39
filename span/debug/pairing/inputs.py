"""Pairing two models' inputs, and giving both the same values."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from span.analysis.quantization import Encoding, boundary_encodings
from span.data.generation import complete_inputs
from span.data.given import Given, input_name
from span.data.preprocessing import Preprocessing
from span.data.samples import fit_inputs
from span.debug.pairing.layouts import reshaped, transpositions
from span.debug.pairing.names import by_name
from span.errors import InputError
from span.ir.dims import Shape, provably_different
from span.ir.dtypes import FLOAT32, convert, is_integer, kind
from span.ir.types import TensorType, is_static
from span.ir.values import Value
from span.module import Module
from span.support.quoting import printable

# All the orders of four inputs that nothing tells apart.
_MOST_ARRANGEMENTS = 24


class Feeds(NamedTuple):
    """The inputs of one call, for each model, and what was done to them."""

    a: dict[str, Value]
    b: dict[str, Value]
    notes: tuple[str, ...] = ()

    @property
    def both(self) -> tuple[dict[str, Value], dict[str, Value]]:
        return self.a, self.b


@dataclass(frozen=True)
class Arrangement:
    """Which input of `b` each of `a` is. Where sizes allow several orders of the axes, `order` chooses among them."""

    a: Module
    b: Module
    pairs: Mapping[str, str]
    order: int = 0
    note: str = ""

    @property
    def moves_channels(self) -> bool:
        types = ((self.a.inputs[name], self.b.inputs[other]) for name, other in self.pairs.items())
        tensors = [(x.shape, y.shape) for x, y in types if isinstance(x, TensorType) and isinstance(y, TensorType)]
        return any(
            (orders := _axis_orders(*shapes)) and self._chosen(orders) != tuple(range(len(shapes[0])))
            for shapes in tensors
        )

    def feeds(self, given: Given, preprocessing: Preprocessing | None, seed: int) -> Feeds:
        """An input that was not given is made up for the model that asks more of it, and converted for the other."""
        a, b = self.a, self.b
        for_a, for_b = given.split(a, b)
        ours, theirs = self._fitted(for_a, preprocessing), fit_inputs(b, for_b, preprocessing)
        values_a, values_b = {**ours.a, **self.for_a(theirs.values)}, {**ours.b, **theirs.values}
        missing = [name for name in self.pairs if name not in values_a]
        if stricter := [
            self.pairs[name] for name in missing if _strictness(b, self.pairs[name]) > _strictness(a, name)
        ]:
            made = complete_inputs(b, values_b, seed)
            values_b |= {other: made[other] for other in stricter}
            values_a |= self.for_a({other: made[other] for other in stricter})
        values_a = complete_inputs(a, values_a, seed)
        notes = [f"made up from seed {seed}: {', '.join(map(printable, missing))}"] if missing and given else []
        return self.checked(values_a, {**self.for_b(values_a), **values_b}, (*ours.notes, *theirs.notes, *notes))

    def checked(self, a: Mapping[str, Value], b: Mapping[str, Value], notes: tuple[str, ...] = ()) -> Feeds:
        try:
            return Feeds(complete_inputs(self.a, a), complete_inputs(self.b, b), notes)
        except InputError as error:
            raise _different_inputs(self.a, self.b) from error

    def for_b(self, values: Mapping[str, Value]) -> dict[str, Value]:
        return {self.pairs[name]: self._converted(name, value, forward=True) for name, value in values.items()}

    def for_a(self, values: Mapping[str, Value]) -> dict[str, Value]:
        names = [name for name, other in self.pairs.items() if other in values]
        return {name: self._converted(name, values[self.pairs[name]], forward=False) for name in names}

    def _fitted(self, given: Given, preprocessing: Preprocessing | None) -> Feeds:
        """Where the first model takes a coarser type, the second gets the real numbers as they were given."""
        sample = fit_inputs(self.a, given, preprocessing)
        named = {input_name(self.a, key): value for key, value in given.named.items()}
        raw = named | dict(zip((name for name in self.a.inputs if name not in named), given.positional, strict=False))
        values = dict(sample.values)
        for name, value in sample.values.items():
            exact = raw.get(name)
            if _is_coarse(self.a, name) and isinstance(exact, np.ndarray) and exact.dtype.kind == "f":
                values[name] = exact.reshape(value.shape) if exact.size == value.size else value
        return Feeds(sample.values, self.for_b(values), sample.notes)

    def _chosen(self, orders: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
        return orders[min(self.order, len(orders) - 1)]

    def _converted(self, name: str, value: Value, *, forward: bool) -> Value:
        ends = [(self.a, name), (self.b, self.pairs[name])]
        (source, own_name), (target, other) = ends if forward else ends[::-1]
        wanted, ours, theirs = target.inputs[other], source.quantization.get(own_name), target.quantization.get(other)
        if not isinstance(wanted, TensorType) or not isinstance(value, np.ndarray):
            return value
        if ours is not None and ours != theirs and is_integer(value.dtype):
            value = Encoding.declared(ours, value.dtype).real(value)
        if orders := _axis_orders(*((value.shape, wanted.shape) if forward else (wanted.shape, value.shape))):
            value = value.transpose(self._chosen(orders) if forward else np.argsort(self._chosen(orders)))
        elif (shape := _filled(value.shape, wanted.shape)) is not None:
            value = next(iter(transpositions(value.shape, shape)), reshaped(shape)).apply(value)
        else:
            raise _different_inputs(self.a, self.b)
        if is_integer(wanted.dtype) and kind(value.dtype) == "float":
            encoding = Encoding.declared(theirs, wanted.dtype) if theirs else Encoding.of(1, 0, wanted.dtype)
            value = encoding.stored(convert(value, FLOAT32))
        return convert(value, wanted.dtype).copy(order="C")


def comparable(mod: Module, other: Module) -> Module:
    """`mod` with what the `other` model shows of its interface.

    An export turns state into trailing inputs and outputs, which are turned back. ONNX declares no encodings, but its
    graph shows them; failing that, a namesake in the other model does.
    """
    count = len(other.state)
    if count and not mod.state and list(mod.inputs)[-count:] == list(other.state) and len(mod.outputs) > count:
        mod = mod.replace(state=other.state, output_names=mod.output_names[:-count])
    types, other_types = {**mod.inputs, **mod.outputs}, {**other.inputs, **other.outputs}
    borrowed = {
        name: encoding
        for name, encoding in other.quantization.items()
        if name in types and getattr(types[name], "dtype", None) == getattr(other_types.get(name), "dtype", "")
    }
    found = {**borrowed, **boundary_encodings(mod)}
    return mod if found.keys() <= mod.quantization.keys() else mod.replace(quantization=found)


def arrangements(a: Module, b: Module, by_hand: Mapping[str, str], *, across_layouts: bool) -> Iterator[Arrangement]:
    """Each way of pairing the inputs that their names and types leave open, the plainest first.

    Where sizes are equal, a missing transpose looks like another layout. So channels are taken to have moved only
    `across_layouts`: between a format that keeps them last and one that does not.
    """
    settled = by_name(a, a.inputs, b, b.inputs, by_hand)
    open_a = [name for name in a.inputs if name not in settled]
    open_b = [name for name in b.inputs if name not in settled.values()]
    fitting = _orders(a, open_a, b, open_b) if len(open_a) == len(open_b) else iter(())
    orders = list(itertools.islice(fitting, _MOST_ARRANGEMENTS))
    if not orders or len(set(settled.values())) < len(settled) or not all(_fit(a, x, b, y) for x, y in settled.items()):
        raise _different_inputs(a, b)
    for order in orders:
        pairs = {**settled, **dict(zip(open_a, order, strict=True))}
        listed = ", ".join(f"{printable(name)} = {printable(pairs[name])}" for name in open_a)
        notes = [f"inputs were paired as {listed}"] if orders[1:] else []
        yield Arrangement(a, b, pairs, 0, "".join(notes))
        for number in range(1, _count_axis_orders(a, b, pairs) if across_layouts else 1):
            yield Arrangement(
                a, b, pairs, number, "; ".join([*notes, "an input's channels were moved to the other end"])
            )


def _count_axis_orders(a: Module, b: Module, pairs: Mapping[str, str]) -> int:
    """More than one only where fixed sizes are equal, so that channels first and channels last look alike."""
    types = [(a.inputs[name], b.inputs[other]) for name, other in pairs.items()]
    shapes = [(x.shape, y.shape) for x, y in types if isinstance(x, TensorType) and isinstance(y, TensorType)]
    fixed = [both for both in shapes if all(isinstance(dim, int) and dim > 1 for shape in both for dim in shape[1:])]
    return max((len(_axis_orders(*both)) for both in fixed), default=1)


def _is_coarse(mod: Module, name: str) -> bool:
    type_ = mod.inputs[name]
    is_narrow = isinstance(type_, TensorType) and kind(type_.dtype) == "float" and type_.dtype.itemsize < 4
    return is_narrow or name in mod.quantization


def _orders(a: Module, names: Sequence[str], b: Module, others: Sequence[str]) -> Iterator[list[str]]:
    """The orders of `others` in which each fits the input of `names` beside it, their own order first."""
    fits = {name: [other for other in others if _fit(a, name, b, other)] for name in names}
    pending: list[list[str]] = [[]]
    for _ in range(1000 * (len(names) + 1)):
        if not pending:
            return
        order = pending.pop()
        if len(order) == len(names):
            yield order
        else:
            pending += [[*order, other] for other in reversed(fits[names[len(order)]]) if other not in order]


def _fit(a: Module, name: str, b: Module, other: str) -> bool:
    ours, theirs = a.inputs[name], b.inputs[other]
    if not isinstance(ours, TensorType) or not isinstance(theirs, TensorType):
        return type(ours) is type(theirs)
    families = {_family(ours, name in a.quantization), _family(theirs, other in b.quantization)}
    if len(families) > 1 and families != {"float", "bytes"} and families != {"bytes", "whole"}:
        return False
    if ours.static_shape is not None and theirs.static_shape is not None:
        return bool(np.prod(ours.static_shape) == np.prod(theirs.static_shape))
    return bool(_axis_orders(ours.shape, theirs.shape)) or _may_fill(ours, theirs) or _may_fill(theirs, ours)


def _family(type_: TensorType, encoded: bool) -> str:
    if kind(type_.dtype) in ("bool", "int", "uint"):
        return "float" if encoded else "bytes" if type_.dtype.itemsize == 1 else "whole"
    return kind(type_.dtype)


def _axis_orders(source: Shape, target: Shape) -> list[tuple[int, ...]]:
    """Those that fit, of: as it is, and with the channels moved to the other end."""
    rank = len(source)
    orders = [tuple(range(rank)), *([(0, *range(2, rank), 1), (0, rank - 1, *range(1, rank - 1))] if rank > 2 else [])]
    return [
        order
        for order in dict.fromkeys(orders if rank == len(target) else [])
        if not any(provably_different(source[at], dim) for at, dim in zip(order, target, strict=True))
    ]


def _may_fill(source: TensorType, target: TensorType) -> bool:
    return source.static_shape is not None and _filled(source.static_shape, target.shape) is not None


def _filled(source: tuple[int, ...], target: Shape) -> tuple[int, ...] | None:
    """`target` with the last of its open sizes chosen to hold `source`, and any other 1."""
    sizes = [dim if isinstance(dim, int) else 1 for dim in target]
    count, left = divmod(int(np.prod(source)), max(int(np.prod(sizes)), 1))
    if open_axes := [axis for axis, dim in enumerate(target) if not isinstance(dim, int)]:
        sizes[open_axes[-1]] = count
    return tuple(sizes) if not left and np.prod(sizes) == np.prod(source) else None


def _strictness(mod: Module, name: str) -> tuple[bool, bool, int]:
    type_ = mod.inputs[name]
    coarse = isinstance(type_, TensorType) and type_.dtype.itemsize <= 2
    fixed = sum(isinstance(dim, int) for dim in type_.shape) if isinstance(type_, TensorType) else 0
    return is_static(type_), coarse, fixed


def listed_inputs(mod: Module) -> str:
    inputs = ", ".join(f"{printable(name)}: {type_}" for name, type_ in mod.inputs.items()) or "nothing"
    return inputs + (", and keeps state of its own" if mod.state else "")


def _different_inputs(a: Module, b: Module) -> InputError:
    return InputError(
        f"the two models take different inputs, so they cannot be compared\n"
        f"  one takes {listed_inputs(a)}\n  the other takes {listed_inputs(b)}\n"
        "Fix an extra input with --constant, set sizes with --shape, or pair inputs by hand with --pair."
    )
