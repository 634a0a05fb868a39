"""Choosing the dynamic sizes of a model's inputs.

A choice is tried by inferring the model's types again at those sizes, which runs nothing.
"""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple, TypeAlias

from span.data.roles import Role, is_of_encoder, role_of
from span.errors import TypeCheckError
from span.ir import visit
from span.ir.dims import UNKNOWN, Dim, Shape, SymbolicDim, as_dim, substitute, symbols_in
from span.ir.dtypes import is_integer
from span.ir.expr import Call, Expr, Function, Var
from span.ir.known import concrete
from span.ir.types import TensorType
from span.module import Module

Sizes: TypeAlias = dict[str, Dim]

# Powers of two, which strided networks divide evenly. The short ones are for a small table of positions.
_FIRST_LENGTHS = [2**power for power in (*range(5, 17), 4, 3, 2)]
_MOST_ELEMENTS = 1 << 26
# Each symbol that is set apart from the others costs a few passes over the model.
_MOST_SET_APART = 8
_TIME = re.compile("seq|len|time", re.IGNORECASE)
# A sliding window's cache keeps its length, however many tokens have passed.
_WINDOW = re.compile("sliding|window", re.IGNORECASE)
_PAST_LENGTH = re.compile(r"past_(?!sliding|window)\w*len(gth)?", re.IGNORECASE)


class Decoder(NamedTuple):
    """How many tokens a decoder's cache holds and how many are new. Each of `totals` is their sum."""

    past: Dim
    new: Dim
    totals: frozenset[str]


class Symbols:
    """The symbols in a model's input shapes, by what they stand for."""

    def __init__(self, mod: Module) -> None:
        self._mod = mod
        self._types = {name: type_ for name, type_ in mod.inputs.items() if isinstance(type_, TensorType)}
        self._roles = {name: role_of(name, type_) for name, type_ in self._types.items()}
        self.all = _symbols(type_.shape for type_ in self._types.values())
        self._implied = implied_sizes(mod) if Role.CACHE in self._roles.values() else {}
        self.batch = self._batch()
        self._named_past = list(filter(_PAST_LENGTH.fullmatch, self.all))
        self.past = self._past()
        self.decoder = self._decoder()
        derived = self.decoder.totals if self.decoder else ()
        self.lengths = [name for name in self.all if name not in (*self.batch, *self.past, *derived, *self._implied)]

    def first(self, known: Mapping[str, Dim]) -> Sizes:
        """A batch of 1, an empty cache, and the least power of two from 32 that fits for every other size."""
        known = self._solved(known)
        if all(name in known for name in self.all):
            return known
        empty = dict.fromkeys(self._named_past, 0)
        choices = [
            self._with_totals({**dict.fromkeys(self.all, length), **batch, **empty}, known)
            for batch in (dict.fromkeys(self.batch, 1), {})
            for length in _FIRST_LENGTHS
        ]
        sizes = next((sizes for sizes in choices if self._fits(sizes, thorough=False)), choices[0])
        # Only a window's cache has to be as long as the window.
        windows = {name: sizes[name] for name in filter(_WINDOW.search, self.lengths)}
        shorter = {**choices[0], **windows}
        return shorter if windows and self._fits(shorter, thorough=True) else sizes

    def others(self, first: Mapping[str, Dim], known: Mapping[str, Dim]) -> Iterator[Sizes]:
        """Other sizes that fit, best first: every symbol changed and unlike the rest, then fewer changes."""
        known = self._solved(known)
        start = sizes = {name: first.get(name, 1) for name in self.all}
        stages = []
        for group in (self.batch, self.past, self.lengths):
            sizes = self._moved([name for name in group if name not in known], start, sizes, known)
            stages.append(sizes)
        lengths = [name for name in self.lengths if name not in known]
        sizes = self._set_apart(lengths[1:_MOST_SET_APART], start, sizes, known)
        # The types do not show every limit, so the caller may need sizes that ask less of the model.
        doubled = {name: 2 * start[name] for name in lengths}
        same_batch = {name: start[name] for name in self.batch}
        modest = [{**stages[1], **doubled}, {**stages[2], **same_batch}, {**start, **doubled}, stages[1], stages[0]]
        seen = [start]
        for at, choice in enumerate([sizes, stages[2], *modest]):
            choice = self._with_totals(choice, known)
            if choice not in seen and (at < 2 or self._fits(choice, thorough=True)):
                seen.append(choice)
                yield choice

    def _set_apart(self, names: list[str], start: Sizes, sizes: Sizes, known: Sizes) -> Sizes:
        for name in names:
            if sum(sizes[other] == sizes[name] for other in self.lengths) > 1:
                sizes = self._moved([name], start, sizes, known)
        return sizes

    def _moved(self, names: list[str], start: Sizes, sizes: Sizes, known: Sizes) -> Sizes:
        """`sizes` with `names` at their next values that fit, and that no other axis has if that is possible."""
        if not names:
            return sizes
        taken = {size for type_ in self._types.values() for size in concrete_shape(type_.shape, sizes)}
        options = zip(*(self._next_values(name, start[name]) for name in names), strict=True)
        for values in sorted(options, key=lambda values: values[0] in taken):
            choice = self._with_totals({**sizes, **dict(zip(names, values, strict=True))}, known)
            if choice != sizes and self._fits(choice, thorough=True):
                return choice
        return sizes

    def _next_values(self, name: str, first: Dim) -> list[int]:
        assert isinstance(first, int)
        if name in self.batch:
            return [first + 1, first + 2, first + 4]
        if name in self.past:
            return [first + 5, first + 7, first + 8]
        # Odd sizes show faults of padding and rounding, but strided networks may only take multiples.
        shorter = first // 2 + 3 if first > 6 else first + 3
        return [shorter, first + 5, first + 11, first + max(first // 2, 1), max(2 * first, 2), max(3 * first, 3)]

    def _shapes(self, role: Role) -> dict[str, Shape]:
        return {name: type_.shape for name, type_ in self._types.items() if self._roles[name] is role}

    def _own_shapes(self, role: Role) -> dict[str, Shape]:
        """Those of a decoder's own sequence."""
        return {name: shape for name, shape in self._shapes(role).items() if shape and not is_of_encoder(name)}

    def _batch(self) -> list[str]:
        shapes = [type_.shape for type_ in self._types.values()]
        leading = set(_symbols(shape[:1] for shape in shapes if shape[1:])) - set(_symbols(s[1:] for s in shapes))
        # A recurrent state that is passed in has its batch on an inner axis, and lengths have no other.
        per_row = _symbols([*self._shapes(Role.STATE).values(), *self._shapes(Role.LENGTH).values()])
        inner = _symbols(shape[1:] for shape in self._shapes(Role.DATA).values())
        rows = set(itertools.filterfalse(_TIME.search, per_row)).difference(inner)
        return [name for name in self.all if name in leading | rows or "batch" in name.lower()]

    def _past(self) -> list[str]:
        taken = {*self.batch, *self._implied, *_symbols(self._shapes(Role.DATA).values())}
        cached = [name for name in _symbols(self._own_shapes(Role.CACHE).values()) if name not in taken]
        return [name for name in dict.fromkeys(self._named_past + cached) if not _WINDOW.search(name)]

    def _new_tokens(self) -> Dim | None:
        own = self._own_shapes(Role.DATA)
        ids = [shape[-1] for name, shape in own.items() if len(shape) <= 2 and is_integer(self._types[name].dtype)]
        embeddings = [shape[1] for shape in own.values() if len(shape) == 3]
        return next(iter(ids + embeddings), None)

    def _decoder(self) -> Decoder | None:
        if not self.past or (new := self._new_tokens()) is None:
            return None
        masks = self._own_shapes(Role.MASK)
        # Beside a decoder's own mask, a plain one is the encoder's.
        masks = {name: shape for name, shape in masks.items() if "decoder" in name} or masks
        ends = {shape[-1].name for shape in masks.values() if isinstance(shape[-1], SymbolicDim) and shape[-1].name}
        encoder = _symbols(type_.shape for name, type_ in self._types.items() if is_of_encoder(name))
        totals = ends.difference(self.batch, self.past, encoder, symbols_in(new))
        return Decoder(as_dim(self.past[0]), new, frozenset(totals))

    def _solved(self, known: Mapping[str, Dim]) -> Sizes:
        """`known`, and what follows from it: one length for all of a cache, and a mask that covers past and new."""
        sizes = {**self._implied, **known}
        past = next((sizes[name] for name in self.past if name in sizes), None)
        total = next((sizes[name] for name in self.decoder.totals if name in sizes), None) if self.decoder else None
        if self.decoder and isinstance(total, int):
            new = substitute(self.decoder.new, sizes)
            if past is None:
                past = max(total - new, 0) if isinstance(new, int) else 0
            if isinstance(new, SymbolicDim) and new.name and isinstance(past, int):
                sizes[new.name] = max(total - past, 1)
        return sizes if past is None else {**dict.fromkeys(self.past, past), **sizes}

    def _with_totals(self, sizes: Sizes, known: Sizes) -> Sizes:
        sizes = {**sizes, **known}
        if self.decoder is None:
            return sizes
        total = substitute(self.decoder.past + self.decoder.new, sizes)
        return {**sizes, **dict.fromkeys(self.decoder.totals, total if isinstance(total, int) else 1), **known}

    def _fits(self, sizes: Sizes, *, thorough: bool) -> bool:
        """Equal sizes fit wherever their symbols did, unless the model has a limit that its types do not show."""
        if any(math.prod(concrete_shape(type_.shape, sizes)) > _MOST_ELEMENTS for type_ in self._types.values()):
            return False
        empty = {name for name, size in sizes.items() if size == 0}
        values = (substitute(dim, sizes) for dim in self._dims if not symbols_in(dim) <= empty)
        if any(isinstance(size, int) and size <= 0 for size in values):
            return False
        return not (thorough or self._has_limits) or self._type_checks(sizes)

    @cached_property
    def _dims(self) -> set[Dim]:
        """The dynamic sizes of every tensor in the model."""
        shapes = {expr.type.shape for expr in self._mod.exprs() if isinstance(expr.type, TensorType)}
        return {dim for shape in shapes for dim in shape if not isinstance(dim, int)}

    @cached_property
    def _has_limits(self) -> bool:
        """Whether a size is unknown, is cut off at some length, or may be checked while the model runs."""
        cut = any(isinstance(dim, SymbolicDim) and "min(" in dim.text for dim in self._dims)
        return cut or UNKNOWN in self._dims or any(map(_is_check, self._mod.exprs()))

    def _type_checks(self, sizes: Sizes) -> bool:
        params = [param for param in self._mod.main.params if param.name in self._types]
        fixed: dict[Expr, Expr] = {p: Var(p.name, TensorType(concrete_shape(p.shape, sizes), p.dtype)) for p in params}
        try:
            body = visit.substitute(self._mod.main.body, fixed)
        except TypeCheckError:
            return False
        return not any(map(_always_fails, visit.walk([body], lambda expr: not isinstance(expr, Function))))


def choose_sizes(mod: Module, known: Mapping[str, Dim]) -> Sizes:
    """A size for each symbol of the inputs, besides those that are `known`."""
    return Symbols(mod).first(known)


def implied_sizes(mod: Module) -> Sizes:
    """The size of a cache's heads, where a file leaves it open though the entries that are written there fix it."""
    found: Sizes = {}
    for write in (expr for expr in mod.exprs() if expr.label in ("scatter_elements", "concat")):
        if not isinstance(write, Call) or write.rank < 4 or write.attrs["axis"] % write.rank == write.rank - 1:
            continue
        held, written = write.args[0].shape[-1], write.args[-1].shape[-1]
        if isinstance(held, SymbolicDim) and held.name and isinstance(written, int):
            found[held.name] = written
    return found


def concrete_shape(shape: Shape, sizes: Mapping[str, Dim]) -> list[int]:
    return [size if isinstance(size := substitute(dim, sizes), int) else 1 for dim in shape]


def _symbols(shapes: Iterable[Shape]) -> list[str]:
    return list(dict.fromkeys(name for shape in shapes for dim in shape for name in sorted(symbols_in(dim))))


def _is_check(expr: Expr) -> bool:
    return isinstance(expr, Call) and expr.op.name == "check"


def _always_fails(expr: Expr) -> bool:
    return _is_check(expr) and (condition := concrete(expr.operands[0])) is not None and not condition.all()
