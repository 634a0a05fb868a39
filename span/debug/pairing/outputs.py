"""Pairing two models' outputs."""

import bisect
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from span.analysis.quantization import Encoding
from span.debug.measures import errors, is_numeric, norm
from span.debug.pairing.layouts import Layout, Probe, reshaped, squeezed, transpositions
from span.debug.pairing.names import by_name
from span.ir.dtypes import Array, is_integer
from span.ir.types import is_static
from span.ir.values import Value
from span.module import Module

# An output is compared with this many on each side of it in norm, and in position.
_NEIGHBOURS = 4


def real_outputs(mod: Module, values: Mapping[str, Value]) -> dict[str, Array]:
    """Each output as one array, of real numbers where it is quantised."""
    arrays = {name: joined(value) for name, value in values.items()}
    for name in arrays.keys() & mod.quantization.keys():
        if is_integer(arrays[name].dtype):
            arrays[name] = Encoding.declared(mod.quantization[name], arrays[name].dtype).real(arrays[name])
    return arrays


def joined(value: Value) -> Array:
    if isinstance(value, Mapping):
        value = [np.asarray(item) for item in value.values()]
    if isinstance(value, list | tuple):
        return np.concatenate([joined(item).ravel() for item in value]) if value else np.zeros(0)
    return np.zeros(0) if value is None else np.asarray(value)


def pair_outputs(
    a: Module, values_a: Mapping[str, Array], b: Module, values_b: Mapping[str, Array], by_hand: Mapping[str, str]
) -> dict[str, str]:
    """By hand, then by name, then the nearest in value, and what is left by its order."""
    pairs = by_name(a, values_a, b, values_b, by_hand)
    taken = set(pairs.values())
    left_a, left_b = [x for x in values_a if x not in pairs], [x for x in values_b if x not in taken]
    for name, other in _nearest_first(left_a, values_a, left_b, values_b):
        if name not in pairs and other not in taken:
            pairs[name] = other
            taken.add(other)
    left_a, left_b = [x for x in left_a if x not in pairs], [x for x in left_b if x not in taken]
    if len(left_a) == len(left_b):
        pairs.update(zip(left_a, left_b, strict=True))
    return {name: pairs[name] for name in values_a if name in pairs}


def output_layout(source: Array, target: Array, *, any_order: bool = False, regroups: bool = True) -> Layout | None:
    """How to arrange `source` as `target`, or None if a user could not read the one as the other.

    Outputs of one shape are compared as they are, unless `any_order` says that the axes may have been moved. Without
    `regroups`, the two must have the same axes or the same batch.
    """
    if source.size != target.size:
        return None
    as_it_is = squeezed(source.shape) == squeezed(target.shape) and not any_order
    if as_it_is or not (is_numeric(source) and is_numeric(target)):
        return reshaped(target.shape)
    if not (regroups or source.shape[:1] == target.shape[:1] or transpositions(source.shape, target.shape)):
        return None
    return Probe(target).best(source, 0)[1]


def may_regroup(a: Module, name: str, b: Module, other: str) -> bool:
    """Two files that declare other fixed shapes mean to. Shapes that differ only when run may hold a baked-in size."""
    return is_static(a.outputs[name]) and is_static(b.outputs[other])


def _nearest_first(
    ours: Sequence[str], values_a: Mapping[str, Array], theirs: Sequence[str], values_b: Mapping[str, Array]
) -> list[tuple[str, str]]:
    by_size: dict[int, list[tuple[float, int]]] = defaultdict(list)
    for at, other in enumerate(theirs):
        by_size[values_b[other].size].append((_norm(values_b[other]), at))
    for entries in by_size.values():
        entries.sort()
    nearness = []
    for at, name in enumerate(ours):
        value = values_a[name]
        entries = by_size.get(value.size, [])
        middle = bisect.bisect_left(entries, (_norm(value), 0))
        by_norm = (position for _, position in entries[max(middle - _NEIGHBOURS, 0) : middle + _NEIGHBOURS])
        by_position = range(max(at - _NEIGHBOURS, 0), min(at + _NEIGHBOURS, len(theirs)))
        for position in {*by_norm, *by_position}:
            if (candidate := values_b[theirs[position]]).size == value.size:
                nearness.append((_distance(value, candidate), abs(at - position), name, theirs[position]))
    return [(name, other) for *_, name, other in sorted(nearness)]


def _norm(value: Array) -> float:
    return norm(value) if is_numeric(value) else 0.0


def _distance(a: Array, b: Array) -> float:
    """Past the point where the values have nothing in common, all are equally far."""
    layout = output_layout(b, a)
    return 1.0 if layout is None else min(errors(layout.apply(b), a).rms, 1.0)
