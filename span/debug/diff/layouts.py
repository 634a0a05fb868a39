"""How the layout of one model's value relates to that of the other's, and what an op makes of the relation."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from span.debug.diff.graph import Edge
from span.debug.diff.orders import Mode, Order, Shape, as_order, chained, inverse, overlaps, section, strides_of, walked
from span.debug.diff.signatures import FREE, SUMMED, Label, Labels
from span.ir.dtypes import Array


class Relation(NamedTuple):
    """`order` leads from the first model's value to the second's, and is None if nothing is known.

    `since` holds the last two operands that were moved in different ways. Where an earlier change has `resized` the
    values, the identity says that their axes still correspond. A `guessed` order is no ground for a finding.
    """

    order: Order | None
    since: tuple[Edge, Edge] | None = None
    resized: bool = False
    guessed: bool = False


class Part(NamedTuple):
    """So many elements, at this stride along the other model's axis with this label."""

    size: int
    label: Label
    stride: int


class Tensor(NamedTuple):
    labels: Labels
    shape: Shape

    def axes(self) -> Iterator[tuple[Label, Mode]]:
        modes = map(Mode, self.shape, strides_of(self.shape))
        return ((label, mode) for label, mode in zip(self.labels, modes, strict=True) if mode.size != 1)


# For each axis of the first model's op, where its elements lie among the axes of the second's.
Links: TypeAlias = dict[Label, tuple[Part, ...]]


def spelling(edge: Edge) -> list[tuple[int, tuple[int, ...] | None]]:
    """An operand's moves, without their sizes."""
    return [(len(move.shape), move.perm) for move in edge.moves]


def along(ours: Edge, relation: Relation, theirs: Edge) -> Relation:
    """The relation of two operands, given that of the results which they are taken from."""
    if relation.resized:
        order: Order | None = () if relation.order == () and spelling(ours) == spelling(theirs) else None
        return relation._replace(order=order, resized=ours.shape != theirs.shape)
    moved_alike = [move[1:] for move in ours.moves] == [move[1:] for move in theirs.moves]
    if moved_alike and relation.order == ():
        return relation
    order = chained(ours.order, relation.order, inverse(theirs.order))
    if order == () and ours.shape == theirs.shape:
        return relation._replace(order=order, since=None)
    follows = moved_alike or (relation.since is not None and spelling(ours) == spelling(theirs))
    return relation._replace(order=order, since=relation.since if follows else (ours, theirs))


def link(links: Links, order: Order, ours: Tensor, theirs: Tensor) -> bool:
    """Add what a pair of operands says. False if the two ops would treat some element differently."""
    found: Links = {}
    for label, mode in ours.axes():
        pieces = [overlaps(one, theirs.shape) for one in section(order, mode) or ()]
        if not pieces or None in pieces:
            return False
        parts = tuple(Part(size, theirs.labels[axis], stride) for one in pieces for axis, (size, stride) in one or ())
        in_any_order = label.role in (FREE, SUMMED) and all(part.label.role == label.role for part in parts)
        if links.get(label, parts) != parts or not (in_any_order or parts == whole(label, mode.size)):
            return False
        found[label] = parts
    links.update(found)
    return True


def whole(label: Label, size: int) -> tuple[Part, ...]:
    return (Part(size, label, 1),)


def common_modes(links: Links, ours: Tensor, theirs: Tensor) -> list[tuple[Mode, Mode]] | None:
    """A walk that visits two weights, or two results, in step. It stands still in a tensor that is broadcast."""
    own, other = dict(ours.axes()), dict(theirs.axes())
    unlinked = {label: whole(label, mode.size) for label, mode in own.items() if label not in links}
    modes = []
    for label, parts in (links | unlinked).items():
        for part, inner in zip(parts, strides_of([part.size for part in parts]), strict=True):
            stride = own[label].stride * inner if label in own else 0
            other_stride = other[part.label].stride * part.stride if part.label in other else 0
            if stride or other_stride:
                modes.append((Mode(part.size, stride), Mode(part.size, other_stride)))
    sides = zip(([pair[side] for pair in modes] for side in (0, 1)), (own, other), strict=True)
    return modes if all(_covers(walk, axes.values()) for walk, axes in sides) else None


def _covers(walk: Sequence[Mode], axes: Iterable[Mode]) -> bool:
    """Whether the walk visits each element once."""
    reached = 1
    for size, stride in sorted((mode for mode in walk if mode.stride), key=lambda mode: mode.stride):
        reached = reached * size if stride == reached else 0
    return reached == max((size * stride for size, stride in axes), default=1)


def result_order(links: Links, ours: Tensor, theirs: Tensor) -> Order | None:
    modes = common_modes(links, ours, theirs)
    if modes is None or not all(own.stride and other.stride for own, other in modes):
        return None
    return as_order(other for _, other in sorted(modes, key=lambda pair: -pair[0].stride))


def in_step(modes: Sequence[tuple[Mode, Mode]], ours: Array, theirs: Array) -> tuple[Array, Array]:
    return walked(ours, [own for own, _ in modes]), walked(theirs, [other for _, other in modes])
