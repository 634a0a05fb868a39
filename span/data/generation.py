"""Seeded inputs that a model accepts, for when the user has none at hand."""

import math
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from span.backends.executor import name_inputs
from span.data.domains import Domain, input_domains
from span.data.roles import Role, is_of_encoder, role_of, words_of
from span.data.sizes import Sizes, Symbols, concrete_shape
from span.errors import InputError, UsageError
from span.ir.dims import format_shape, symbols_in
from span.ir.dtypes import STRING, Array, DType, integer_range, is_integer, kind
from span.ir.types import OptionalType, SequenceType, TensorType, TupleType, Type
from span.ir.values import Value, as_value
from span.module import Module

# The share of an interval that is left free at an end where an op stops being defined.
_MARGIN = 0.05
_LEAST_DIVISOR = 0.25
_SAMPLE_RATE = 16000
_MOST_ELEMENTS = 1 << 33
_ANYTHING = Domain()


def complete_inputs(
    mod: Module, given: Sequence[Any] | Mapping[str, Any] | None = None, seed: int = 0
) -> dict[str, Value]:
    """A value for every input, by name: those given, which must fit exactly, and seeded ones for the rest.

    Floats lie in [-1, 1) unless the first ops need others, masks hide nothing, and an index stays inside its table.
    A dynamic batch is 1, and any other dynamic size is the least power of two from 32 that fits.
    """
    positional, named = ((), given) if isinstance(given, Mapping) else (given or (), {})
    values, sizes = _checked(mod, name_inputs(mod, positional, named, partial=True))
    if len(values) == len(mod.inputs):
        return values
    symbols = Symbols(mod)
    return _Maker(mod, symbols, symbols.first(sizes), values, seed).inputs()


def other_inputs(
    mod: Module, first: Mapping[str, Value], pinned: Collection[str] = (), seed: int = 0, *, padded: bool = True
) -> Iterator[dict[str, Value]]:
    """Inputs at other dynamic sizes than `first`, whose `pinned` values are kept. None come if no size can change.

    The best come first: each symbol at a new value, and unlike the others where the types allow it. Those that follow
    change less, for a model with limits that only running it shows. With `padded`, the last row of a batch is
    shorter than the others, as its mask or its length says.
    """
    values, known = _checked(mod, {name: first[name] for name in pinned})
    symbols = Symbols(mod)
    for sizes in symbols.others(sizes_of(mod, first), known):
        yield _Maker(mod, symbols, sizes, values, seed, padded=padded).inputs()


def sizes_of(mod: Module, inputs: Mapping[str, Value]) -> Sizes:
    """The size that each symbol has in these inputs."""
    return _checked(mod, inputs)[1]


def _checked(mod: Module, given: Mapping[str, Any]) -> tuple[dict[str, Value], Sizes]:
    sizes: Sizes = {}
    types = {name: type_ for name, type_ in mod.inputs.items() if name in given}
    return {name: as_value(given[name], type_, f"input {name!r}", sizes) for name, type_ in types.items()}, sizes


class _Maker:
    """Makes the inputs that are not `given`, at `sizes`."""

    def __init__(
        self,
        mod: Module,
        symbols: Symbols,
        sizes: Sizes,
        given: Mapping[str, Value],
        seed: int,
        *,
        padded: bool = False,
    ) -> None:
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise UsageError(f"a seed is a whole number from 0, not {seed!r}")
        self._types, self._sizes, self._given, self._seed = mod.inputs, sizes, given, seed
        self._domains = input_domains(mod, sizes)
        if decoder := symbols.decoder:
            self._past, self._new = concrete_shape((decoder.past, decoder.new), sizes)
        else:
            self._past, self._new = 0, self._sequence_length(symbols, "")
        self._symbols = symbols
        # Runtimes disagree on where the new tokens of a padded row go in a cache.
        self._padded = padded and not symbols.past

    def inputs(self) -> dict[str, Value]:
        return {name: self._given[name] if name in self._given else self._made_up(name) for name in self._types}

    def _made_up(self, name: str) -> Value:
        generator = np.random.default_rng([self._seed, zlib.crc32(name.encode(errors="replace"))])
        return self._value(name, self._types[name], generator)

    def _value(self, name: str, type_: Type, generator: np.random.Generator) -> Value:
        match type_:
            case OptionalType():
                return self._value(name, type_.element, generator)
            case TupleType():
                return tuple(self._value(name, field, generator) for field in type_.fields)
            case SequenceType():
                element = TensorType((1,) if isinstance(type_.shape, str) else type_.shape, type_.dtype)
                return [self._value(name, element, generator) for _ in range(2)]
        assert isinstance(type_, TensorType)
        shape, domain = concrete_shape(type_.shape, self._sizes), self._domains.get(name, _ANYTHING)
        if math.prod(size or 1 for size in shape) > _MOST_ELEMENTS:
            raise InputError(f"input {name!r}: a tensor of shape {format_shape(shape)} is too large to make up")
        if type_.dtype == STRING:
            return np.full(shape, "text", STRING)
        meant = self._by_role(name, role_of(name, type_), shape, domain)
        if meant is None:
            return np.asarray(_random(shape, type_.dtype, domain, generator)).astype(type_.dtype)
        inside = np.clip(meant, math.ceil(domain.low), math.floor(domain.high)) if _is_table(domain) else meant
        return np.broadcast_to(inside, shape).astype(type_.dtype, order="C")

    def _by_role(self, name: str, role: Role, shape: list[int], domain: Domain) -> Array | int | None:
        """What an input must hold to agree with the others. None if any values will do."""
        if role is Role.MASK:
            keeps = self._kept(shape)
            return ~keeps if domain.high == 0 else keeps
        if role is Role.POSITIONS:
            return self._past + np.arange(shape[-1]) if shape else self._past
        if role is Role.LENGTH:
            length = self._sequence_length(self._symbols, name)
            return self._kept([shape[0], length]).sum(axis=1) if len(shape) == 1 else length
        total = self._past + self._new
        fixed = {
            Role.KEEP_PROBABILITY: 1,
            Role.SAMPLE_RATE: _SAMPLE_RATE,
            Role.USE_CACHE: int(self._past > 0),
            Role.PAST_LENGTH: self._past,
            Role.TOTAL_LENGTH: total,
            Role.LAST_POSITION: total - 1,
        }
        return fixed.get(role)

    def _kept(self, shape: list[int]) -> Array:
        """True where a (batch, length) has a token. Padding is at the end, where a causal mask leaves no row empty."""
        keeps = np.ones(shape, bool)
        if self._padded and len(shape) == 2 and shape[0] > 1:
            keeps[-1, shape[1] - shape[1] // 4 :] = False
        return keeps

    def _sequence_length(self, symbols: Symbols, name: str) -> int:
        """The length of the data that the input `name` counts: that whose name is most like it, or else the first."""
        shapes = {
            other: type_.shape
            for other, type_ in self._types.items()
            if isinstance(type_, TensorType) and type_.shape and role_of(other, type_) is Role.DATA
        }
        ranked = sorted(shapes, key=lambda other: (-len(words_of(other) & words_of(name)), is_of_encoder(other)))
        for shape in map(shapes.__getitem__, ranked):
            dynamic = [dim for dim in shape if not symbols_in(dim).issubset(symbols.batch)]
            # Of fixed sizes, the least cannot reach past the end of whichever is the time.
            if lengths := concrete_shape(tuple(dynamic[:1]), self._sizes) or [
                dim for dim in shape[len(shape) > 1 :] if isinstance(dim, int) and dim > 1
            ]:
                return min(lengths)
        return 1


def _is_table(domain: Domain) -> bool:
    return domain.indexes and math.isfinite(domain.high - domain.low)


def _random(shape: list[int], dtype: DType, domain: Domain, generator: np.random.Generator) -> Array:
    if kind(dtype) in ("float", "complex"):
        low, high = _float_bounds(domain if shape else domain.interval)
        values = generator.uniform(low, high, shape)
        if domain.nonzero and low < 0 < high:
            values = values + (np.where(values < 0, low, high) - values) * _LEAST_DIVISOR
        return np.floor(values) if _is_table(domain) and low >= 0 and high >= 2 else values
    if is_integer(dtype) and not shape and not domain.indexes and domain.low <= 1 <= domain.high:
        return np.ones(shape)
    return generator.integers(*_integer_bounds(dtype, domain.interval), shape, endpoint=True)


def _float_bounds(domain: Domain) -> tuple[float, float]:
    """As much of [-1, 1) as the domain holds, or else the nearest stretch of it."""
    if _is_table(domain):
        return domain.low, domain.high
    low, high = max(domain.low, min(-1, domain.high - 1)), min(domain.high, max(1, domain.low + 1))
    margin = _MARGIN * (high - low)
    return max(low, domain.low + margin), min(high, domain.high - margin)


def _integer_bounds(dtype: DType, domain: Domain) -> tuple[int, int]:
    """Narrow integers are quantised data, and take any value. Wide ones count or index something."""
    least, most = integer_range(dtype) if is_integer(dtype) else (0, 1)
    # An open end, such as 0 for a logarithm or a divisor, is itself outside.
    is_closed = domain.indexes or domain.low == domain.high
    low = least if domain.low < least else min(math.ceil(domain.low) if is_closed else math.floor(domain.low) + 1, most)
    high = most if domain.high > most else max(math.floor(domain.high), low)
    if dtype.itemsize <= 2 and not domain.indexes:
        return low, high
    low = max(low, min(0, high))
    return low, high if _is_table(domain) else min(high, low + (1 if domain == _ANYTHING else 8))
