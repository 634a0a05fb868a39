"""Pairing two models' inputs and outputs, and giving both the same inputs."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from span.backends.executor import name_inputs
from span.data.generation import complete_inputs
from span.debug.encodings import dequantized, quantized
from span.debug.layouts import Layout, Probe, reshaped, squeezed, transpositions
from span.debug.measures import errors, is_numeric
from span.errors import InputError, UsageError
from span.ir.dims import Shape, provably_different
from span.ir.dtypes import Array, convert, is_integer, kind
from span.ir.types import TensorType, Type, is_static
from span.ir.values import Value, as_value
from span.module import Module
from span.support.quoting import printable

_MOST_ARRANGEMENTS = 24
_DECORATION = re.compile(r"^serving_default_|:0$")
# Names that tools hand out by position, and so say nothing of what a tensor holds.
_NUMBERED = re.compile(r"(output|Identity|(Stateful)?PartitionedCall)?[_:.]?\d*")


class Feeds(NamedTuple):
    a: dict[str, Value]
    b: dict[str, Value]
    note: str = ""


class PairedOutput(NamedTuple):
    """`layout` arranges the second model's value as the first's. There is none if their sizes differ."""

    name: str
    other_name: str
    layout: Layout | None


def with_state_of(mod: Module, other: Module) -> Module:
    """An export turns state into trailing inputs and outputs. If they are the other model's, turn them back."""
    count = len(other.state)
    exported = count and not mod.state and list(mod.inputs)[-count:] == list(other.state) and len(mod.outputs) > count
    return mod.replace(state=other.state, output_names=mod.output_names[:-count]) if exported else mod


def split_pairs(a: Module, b: Module, pairs: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """The pairs of inputs and the pairs of outputs among those given by hand."""
    inputs, outputs = {}, {}
    for given, other_given in pairs.items():
        name, other = a.aliases.get(given, given), b.aliases.get(other_given, other_given)
        if name in a.inputs and other in b.inputs:
            inputs[name] = other
        elif name in a.outputs and other in b.outputs:
            outputs[name] = other
        else:
            known = [f"  {side}: {', '.join(map(repr, [*m.inputs, *m.outputs]))}" for side, m in (("A", a), ("B", b))]
            raise UsageError("\n".join([f"{given!r} and {other_given!r} are not two inputs or two outputs", *known]))
    return inputs, outputs


def arrangements(
    a: Module, b: Module, by_hand: Mapping[str, str], given: Sequence[Any] | Mapping[str, Any] | None, seed: int
) -> Iterator[Feeds]:
    """Equal inputs for both models, for each way of pairing inputs that their names and types leave open."""
    settled = {**_by_name(a, a.inputs, b, b.inputs, by_hand), **by_hand}
    open_a = [name for name in a.inputs if name not in settled]
    open_b = [name for name in b.inputs if name not in settled.values()]
    fitting = _orders(a, open_a, b, open_b) if len(open_a) == len(open_b) else iter(())
    orders = list(itertools.islice(fitting, _MOST_ARRANGEMENTS))
    if not orders or len(set(settled.values())) < len(settled) or not all(_fit(a, x, b, y) for x, y in settled.items()):
        raise _different_inputs(a, b)
    for order in orders:
        pairs = {**settled, **dict(zip(open_a, order, strict=True))}
        listed = ", ".join(f"{printable(name)} = {printable(pairs[name])}" for name in open_a)
        yield _feeds(a, b, pairs, given, seed)._replace(note=f"inputs were paired as {listed}" if orders[1:] else "")


def real_outputs(mod: Module, values: Sequence[Value]) -> dict[str, Array]:
    """Each output as one array, of real numbers where it is quantised."""
    named = zip(mod.outputs, values, strict=True)
    return {name: dequantized(joined(value), mod.quantization.get(name)) for name, value in named}


def pair_outputs(
    a: Module, values_a: Mapping[str, Array], b: Module, values_b: Mapping[str, Array], by_hand: Mapping[str, str]
) -> list[PairedOutput]:
    """By hand, then by name, then the nearest in value, and what is left by its order."""
    telling = [name for name in a.outputs if not _NUMBERED.fullmatch(name) or name in a.aliases.values()]
    pairs = {**_by_name(a, telling, b, b.outputs, by_hand), **by_hand}
    nearness = [
        (_distance(values_a[name], values_b[other]), abs(at - other_at), name, other)
        for at, name in enumerate(a.outputs)
        for other_at, other in enumerate(b.outputs)
        if name not in pairs and other not in pairs.values() and values_a[name].size == values_b[other].size
    ]
    for *_, name, other in sorted(nearness):
        if name not in pairs and other not in pairs.values():
            pairs[name] = other
    left_a = [name for name in a.outputs if name not in pairs]
    left_b = [name for name in b.outputs if name not in pairs.values()]
    if len(left_a) == len(left_b):
        pairs.update(zip(left_a, left_b, strict=True))
    return [PairedOutput(n, pairs[n], output_layout(values_b[pairs[n]], values_a[n])) for n in a.outputs if n in pairs]


def output_layout(source: Array, target: Array) -> Layout | None:
    """Outputs of one shape are compared as they are, since a user would read them so."""
    if source.size != target.size:
        return None
    if squeezed(source.shape) == squeezed(target.shape) or not (is_numeric(source) and is_numeric(target)):
        return reshaped(target.shape)
    return Probe(target).best(source, 0)[1]


def _by_name(
    a: Module,
    names_a: Sequence[str] | Mapping[str, Type],
    b: Module,
    names_b: Mapping[str, Type],
    taken: Mapping[str, str],
) -> dict[str, str]:
    def spellings(mod: Module, name: str) -> set[str]:
        aliases = [alias for alias, real in mod.aliases.items() if real == name]
        plain = {_DECORATION.sub("", spelling) for spelling in (name, *aliases)}
        return {spelling for spelling in plain if not _NUMBERED.fullmatch(spelling)}

    others = {spelling: name for name in names_b if name not in taken.values() for spelling in spellings(b, name)}
    pairs: dict[str, str] = {}
    for name in names_a:
        found = {others[spelling] for spelling in spellings(a, name) if spelling in others} - set(pairs.values())
        if len(found) == 1 and name not in taken:
            pairs[name] = found.pop()
    return pairs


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
    return _axis_order(ours.shape, theirs.shape) is not None or _may_fill(ours, theirs) or _may_fill(theirs, ours)


def _family(type_: TensorType, encoded: bool) -> str:
    if kind(type_.dtype) in ("bool", "int", "uint"):
        return "float" if encoded else "bytes" if type_.dtype.itemsize == 1 else "whole"
    return kind(type_.dtype)


def _axis_order(source: Shape, target: Shape) -> tuple[int, ...] | None:
    """As it is, or with the channels moved to the other end."""
    rank = len(source)
    orders = [tuple(range(rank)), *([(0, *range(2, rank), 1), (0, rank - 1, *range(1, rank - 1))] if rank > 2 else [])]
    same_rank = orders if rank == len(target) else []
    fitting = (
        o for o in same_rank if not any(provably_different(source[at], dim) for at, dim in zip(o, target, strict=True))
    )
    return next(fitting, None)


def _may_fill(source: TensorType, target: TensorType) -> bool:
    return source.static_shape is not None and _filled(source.static_shape, target.shape) is not None


def _filled(source: tuple[int, ...], target: Shape) -> tuple[int, ...] | None:
    """`target` with the last of its open sizes chosen to hold `source`, and any other 1."""
    sizes = [dim if isinstance(dim, int) else 1 for dim in target]
    count, left = divmod(int(np.prod(source)), max(int(np.prod(sizes)), 1))
    if open_axes := [axis for axis, dim in enumerate(target) if not isinstance(dim, int)]:
        sizes[open_axes[-1]] = count
    return tuple(sizes) if not left and np.prod(sizes) == np.prod(source) else None


def _feeds(
    a: Module, b: Module, pairs: Mapping[str, str], given: Sequence[Any] | Mapping[str, Any] | None, seed: int
) -> Feeds:
    """An input that was not given is made up for the model that asks more of it, and converted for the other."""
    positional, named = ((), given) if isinstance(given, Mapping) else (given or (), {})
    for_b = {key: value for key, value in named.items() if a.aliases.get(key, key) not in a.inputs}
    for_b = {key: value for key, value in for_b.items() if b.aliases.get(key, key) in b.inputs}
    values_a = name_inputs(a, positional, {key: named[key] for key in named if key not in for_b}, partial=True)
    values_b = name_inputs(b, (), for_b, partial=True)
    stricter = [
        pairs[name] for name in pairs if name not in values_a and _strictness(b, pairs[name]) > _strictness(a, name)
    ]
    if stricter or values_b:
        from_a = {pairs[name]: _converted(a, name, value, b, pairs[name]) for name, value in values_a.items()}
        completed = complete_inputs(b, {**from_a, **values_b}, seed)
        values_b = {other: completed[other] for other in (*values_b, *stricter)}
        from_b = {
            name: _converted(b, other, values_b[other], a, name) for name, other in pairs.items() if other in values_b
        }
        values_a = {**from_b, **values_a}
    values_a = complete_inputs(a, values_a, seed)
    from_a = {
        other: _converted(a, name, values_a[name], b, other) for name, other in pairs.items() if other not in values_b
    }
    try:
        return Feeds(values_a, complete_inputs(b, {**from_a, **values_b}))
    except InputError as error:
        raise _different_inputs(a, b) from error


def _strictness(mod: Module, name: str) -> tuple[bool, bool, int]:
    type_ = mod.inputs[name]
    coarse = isinstance(type_, TensorType) and type_.dtype.itemsize <= 2
    fixed = sum(isinstance(dim, int) for dim in type_.shape) if isinstance(type_, TensorType) else 0
    return is_static(type_), coarse, fixed


def _converted(source: Module, name: str, given: Any, target: Module, other: str) -> Value:
    value = as_value(given, source.inputs[name], f"input {name!r}", {})
    wanted = target.inputs[other]
    if not isinstance(wanted, TensorType) or not isinstance(value, np.ndarray):
        return value
    if source.quantization.get(name) != target.quantization.get(other):
        value = dequantized(value, source.quantization.get(name))
    if (order := _axis_order(value.shape, wanted.shape)) is not None:
        value = value.transpose(order)
    elif (shape := _filled(value.shape, wanted.shape)) is not None:
        value = next(iter(transpositions(value.shape, shape)), reshaped(shape)).apply(value)
    else:
        raise _different_inputs(source, target)
    if is_integer(wanted.dtype) and kind(value.dtype) == "float":
        value = quantized(value, target.quantization.get(other), wanted.dtype)
    return convert(value, wanted.dtype).copy(order="C")


def joined(value: Value) -> Array:
    if isinstance(value, list | tuple):
        return np.concatenate([joined(item).ravel() for item in value]) if value else np.zeros(0)
    return np.zeros(0) if value is None else np.asarray(value)


def _distance(a: Array, b: Array) -> float:
    """Past the point where the values have nothing in common, all are equally far."""
    layout = output_layout(b, a)
    return 1.0 if layout is None else min(errors(layout.apply(b), a).rms, 1.0)


def _different_inputs(a: Module, b: Module) -> InputError:
    def listed(mod: Module) -> str:
        inputs = ", ".join(f"{printable(name)}: {type_}" for name, type_ in mod.inputs.items()) or "nothing"
        return inputs + (", and keeps state of its own" if mod.state else "")

    return InputError(
        f"the two models take different inputs, so they cannot be compared\n"
        f"  one takes {listed(a)}\n  the other takes {listed(b)}\n"
        "Fix an extra input with --constant, set sizes with --shape, or pair inputs by hand with --pair."
    )
