"""One pair of nodes, given how their operands relate: what differs between them, and how their results relate."""

import math
from collections.abc import Sequence

import numpy as np

from span.debug.diff import differences
from span.debug.diff.differences import Finding, change, finding
from span.debug.diff.graph import Edge, Node
from span.debug.diff.layouts import Links, Relation, Tensor, common_modes, in_step, link, result_order, whole
from span.debug.diff.signatures import FREE, SUMMED, Label
from span.debug.diff.weights import Weight, distance

# Weights that are nearer than this are the same ones, rounded or trained a little further.
_RELATED = 0.7


class PairCheck:
    """`relations` has one entry for each operand of `x` that varies. With `swapped`, those of `y` are in reverse."""

    def __init__(
        self, x: Node, y: Node, relations: Sequence[Relation], *, swapped: bool, is_conversion: bool, exactly: bool
    ) -> None:
        self._x, self._y = x, y
        self._relations = relations
        self._is_conversion, self._exactly = is_conversion, exactly
        self._resized = any(relation.resized for relation in relations)
        self._since = next((relation.since for relation in relations if relation.since), None)
        self._links: Links = {}
        self.findings: list[Finding] = []
        ours, theirs = (list(zip(node.operands, node.signature.operands, strict=True)) for node in (x, y))
        operands = [
            (one, other, Tensor(labels, one.shape), Tensor(other_labels, other.shape))
            for (one, labels), (other, other_labels) in zip(ours, theirs[:: -1 if swapped else 1], strict=False)
        ]
        fits = self._link([(ours, theirs) for one, _, ours, theirs in operands if isinstance(one, Edge)])
        if x.op != y.op:
            self.findings.append(finding("op", x, y, f"{x.op} -> {y.op}"))
        else:
            self.findings += differences.attributes(x, y, resized=self._resized)
            if not fits:
                self._misfit()
            for one, other, *tensors in operands:
                if isinstance(one, Weight) and isinstance(other, Weight) and differences.is_tensor(one):
                    self._weights(one, other, *tensors)
        self.relation = self._result(fits)
        self._shifts()

    @property
    def _same_layout(self) -> bool:
        """Whether the operands are laid out alike, so that the attributes which name axes can be compared."""
        edges = zip(self._x.edges, self._y.edges, self._relations, strict=False)
        return all(one.order == () and (x.shape == y.shape or one.resized) for x, y, one in edges)

    @property
    def _is_changed(self) -> bool:
        """Whether something that is listed already would account for other shapes."""
        return self._resized or any(found.kind != "weight" for found in self.findings)

    @property
    def _is_known(self) -> bool:
        return all(relation.order is not None and not relation.guessed for relation in self._relations)

    @property
    def _fixes_its_axes(self) -> bool:
        """A layer that has a role for all of its axes but one leaves nothing to guess."""
        x = self._x
        free = sum(label.role == FREE for label, _ in Tensor(x.signature.result, x.shape).axes())
        return free <= 1 and bool(x.weights) and not x.is_affine

    def _link(self, operands: Sequence[tuple[Tensor, Tensor]]) -> bool:
        fits = True
        for relation, tensors in sorted(zip(self._relations, operands, strict=False), key=lambda one: one[0].guessed):
            if relation.order is not None and not relation.resized:
                fits &= link(self._links, relation.order, *tensors) or relation.guessed
        axes = [{**node.signature.axes, "keepdims": None} for node in (self._x, self._y)]
        is_unsure = any(relation.resized or relation.guessed for relation in self._relations)
        return fits and not (is_unsure and self._same_layout and not self._is_conversion and axes[0] != axes[1])

    def _misfit(self) -> None:
        x, y = self._x, self._y
        ours, theirs = x.signature.axes, y.signature.axes
        names = differences.changed(ours, theirs)
        if names and self._same_layout:
            self.findings += [
                finding("attribute", x, y, change(name, ours.get(name), theirs.get(name))) for name in names
            ]
        else:
            culprit = self._since and not self._is_conversion and not names and differences.moves(*self._since)
            message = "works along other axes" if ours.keys() & {"axis", "axes"} else differences.OTHER_ORDER
            self.findings.append(culprit or finding("attribute", x, y, message))
        self._links = {}

    def _weights(self, one: Weight, other: Weight, ours: Tensor, theirs: Tensor) -> None:
        x, y = self._x, self._y
        modes = common_modes(self._links, ours, theirs)
        if modes is None:
            self.findings.append(differences.reshaped(x, y, one, other, follows=self._is_changed))
            return
        stored = one.value(), other.value()
        values = in_step(modes, *stored)
        size = dict(ours.axes()).get(summed := Label(SUMMED))
        if size and self._links.get(summed, natural := whole(summed, size.size)) != natural:
            # The inputs come in another order. That is right only if the weights were reordered to match.
            unmoved = in_step(common_modes({}, ours, theirs) or modes, *stored)
            gap, other_gap = distance(*values).relative, distance(*unmoved).relative
            if gap >= _RELATED and (other_gap < _RELATED or not self._is_conversion):
                links, values = self._links, unmoved
                self._misfit()
                self._links = links
        if found := differences.constants(x, y, one, other, values, exactly=self._exactly):
            self.findings.append(found)

    def _shifts(self) -> None:
        x, y = self._x, self._y
        if x.shift is not None and y.shift is not None:
            found = distance(x.shift.reshape(-1), y.shift.reshape(-1))
            # A shift is a difference of larger numbers, whose rounding it keeps.
            if not found.is_noise and found.largest > 4 * np.finfo(np.float32).eps:
                self.findings.append(differences.moved(x, y, None, None, found))

    def _result(self, fits: bool) -> Relation:
        x, y = self._x, self._y
        ours, theirs = Tensor(x.signature.result, x.shape), Tensor(y.signature.result, y.shape)
        guessed = not fits or not (self._is_known or self._fixes_its_axes)
        is_changed = self._is_changed
        if is_changed and len(x.shape) == len(y.shape) and (self._same_layout or not (fits or self._is_conversion)):
            return Relation((), resized=x.shape != y.shape, guessed=guessed)
        order = result_order(self._links, ours, theirs)
        if order is not None:
            is_plain = order == () and x.shape == y.shape
            return Relation(order, None if is_plain else self._since, guessed=guessed or self._resized)
        if self._is_known and not is_changed:
            self.findings.append(finding("type", x, y, change("shape", x.shape, y.shape)))
        return Relation(None, resized=math.prod(x.shape) != math.prod(y.shape), guessed=True)
