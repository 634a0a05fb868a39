"""What an op does with each axis of its operands, said so that it holds in any layout.

As in an einsum, each axis of each operand and of the result has a label, and axes with one label run together. A
label's role says what the op does there. Nothing happens along a free axis, so those may be merged, split and moved.
The elements of a summed axis may come in any order. Every other role is an axis that must arrive whole and in order.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from span.debug.diff.orders import Shape
from span.debug.diff.weights import Weight
from span.ir.expr import Call

FREE, SUMMED, OUTPUTS = "", "summed", "outputs"
COMMUTATIVE = frozenset({"add", "multiply", "maximum", "minimum", "equal", "not_equal", "logical_and", "logical_or"})
# The attributes that name axes. They mean something only in a layout, and the labels say the same.
_AXES = ("axis", "axes", "channels_last", "keepdims")


class Label(NamedTuple):
    role: str
    number: int = 0


Labels: TypeAlias = tuple[Label, ...]


class Signature(NamedTuple):
    """`operands` covers the leading operands. The rest are settings, in `attrs`. `axes` is as it was spelled."""

    op: str
    operands: Sequence[Labels]
    result: Labels
    attrs: Mapping[str, Any]
    axes: Mapping[str, Any]


class Site(NamedTuple):
    """A call, the shapes of its operands and its result, and each operand that is a constant."""

    call: Call
    shapes: Sequence[Shape]
    shape: Shape
    weights: Sequence[Weight | None]

    def signature(self, operands: Sequence[Labels], result: Labels, op: str = "", /, **more: Any) -> Signature:
        attrs = {**self.call.attrs, **more}
        axes = {name: attrs.pop(name) for name in _AXES if name in attrs}
        return Signature(op or self.call.op.name, operands, result, attrs, axes)

    def settings(self, start: int, stop: int) -> list[Any] | None:
        weights = self.weights[start:stop]
        return [weight.value().tolist() for weight in weights if weight] if all(weights) else None


def signature_of(site: Site) -> Signature:
    op = site.call.op
    rule = _elementwise if op.elementwise else _RULES.get(op.name)
    return (rule and rule(site)) or opaque(op.name, site.shapes, site.shape, site.call.attrs)


def opaque(op: str, shapes: Sequence[Shape], shape: Shape, attrs: Mapping[str, Any]) -> Signature:
    """For an op of which nothing is known: every axis matters."""

    def whole(role: str, shape: Shape) -> Labels:
        return tuple(
            Label(role, sum(size != 1 for size in shape[:axis]) if size != 1 else -1) for axis, size in enumerate(shape)
        )

    return Signature(
        op, [whole(f"operand {at}", one) for at, one in enumerate(shapes)], whole("result", shape), attrs, {}
    )


def _free(rank: int) -> Labels:
    """Numbered from the last, as broadcasting aligns them."""
    return tuple(Label(FREE, rank - axis) for axis in range(rank))


def _with_role(labels: Labels, axes: Sequence[int], role: str) -> Labels:
    ordered = sorted(axes)
    return tuple(Label(role, ordered.index(axis)) if axis in axes else label for axis, label in enumerate(labels))


def _elementwise(site: Site) -> Signature:
    return site.signature([_free(len(shape)) for shape in site.shapes], _free(len(site.shape)))


def _broadcast(site: Site) -> Signature | None:
    return site.signature([_free(len(site.shapes[0]))], _free(len(site.shape))) if site.settings(1, 2) else None


def _axes(site: Site) -> Sequence[int]:
    attrs = site.call.attrs
    return attrs["axes"] if "axes" in attrs else [attrs["axis"]]


def _normalization(site: Site) -> Signature:
    labels = _with_role(_free(len(site.shape)), _axes(site), SUMMED)
    return site.signature([labels], labels)


def _batch_norm(site: Site) -> Signature:
    labels = _free(len(site.shape))
    return site.signature([labels, *[(labels[site.call.attrs["axis"]],)] * 4], labels)


def _group_norm(site: Site) -> Signature:
    labels = (Label(FREE), Label("grouped"), *(Label(SUMMED, axis) for axis in range(2, len(site.shape))))
    return site.signature([labels, labels[1:2], labels[1:2]], labels)


def _reduction(site: Site) -> Signature:
    axes = _axes(site)
    labels = _with_role(_free(len(site.shapes[0])), axes, "searched" if "arg" in site.call.op.name else SUMMED)
    kept = [Label("reduced", axis) if axis in axes else label for axis, label in enumerate(labels)]
    return site.signature([labels], tuple(one for one in kept if site.call.attrs["keepdims"] or one.role == FREE))


def _along(site: Site, axes: Sequence[int], operands: int = 1, /, **attrs: Any) -> Signature:
    free = _free(len(site.shape))
    parts = [_with_role(free, axes, f"operand {at}") for at in range(operands)]
    return site.signature(parts, _with_role(free, axes, "result"), **attrs)


def _slice(site: Site) -> Signature | None:
    if (settings := site.settings(1, 4)) is None:
        return None
    shape = site.shapes[0]
    ranges = {axis: range(shape[axis])[slice(*bounds)] for axis, *bounds in zip(_axes(site), *settings, strict=True)}
    cut = {axis: kept for axis, kept in sorted(ranges.items()) if kept != range(shape[axis])}
    texts = [f"{kept.start}:{kept.stop}" + f":{kept.step}" * (kept.step != 1) for kept in cut.values()]
    return _along(site, list(cut), axes=tuple(cut), range=", ".join(texts))


def _pad(site: Site) -> Signature | None:
    if (settings := site.settings(1, 4)) is None:
        return None
    before, after, value = settings[0], settings[1], settings[2] if settings[2:] else 0
    widths = {axis: pair for axis, pair in enumerate(zip(before, after, strict=True)) if any(pair)}
    filled = (
        {"value": float(value)}
        if site.call.attrs["mode"] == "constant" and not isinstance(value, str | complex)
        else {}
    )
    return _along(site, list(widths), axes=tuple(widths), padding=tuple(widths.values()), **filled)


def _stretch(site: Site) -> Signature | None:
    """A resize or a tile. A resize's scales matter only where the sizes do not say the same."""
    if (settings := site.settings(1, 3)) is None:
        return None
    factors = {axis: new / max(old, 1) for axis, (old, new) in enumerate(zip(site.shapes[0], site.shape, strict=True))}
    if settings[1:]:
        factors |= dict(zip(_axes(site), settings[1], strict=True))
    changed = {axis: factor for axis, factor in factors.items() if factor != 1}
    signature = _along(site, list(changed), axes=tuple(changed), factor=tuple(changed.values()))
    unused = {"linear": ("rounding", "cubic_coefficient"), "cubic": ("rounding",), "nearest": ("cubic_coefficient",)}
    ignored = unused.get(site.call.attrs.get("mode", ""), ())
    return signature._replace(attrs={name: value for name, value in signature.attrs.items() if name not in ignored})


def _gather(site: Site) -> Signature:
    axis, count, result = site.call.attrs["axis"], len(site.shapes[1]), _free(len(site.shape))
    return site.signature(
        [(*result[:axis], Label("rows"), *result[axis + count :]), result[axis : axis + count]], result
    )


def _laid_out(site: Site, channels: Label, role: str) -> Labels:
    spatial = [Label(role, at) for at in range(len(site.shape) - 2)]
    return (Label(FREE), *([*spatial, channels] if site.call.attrs["channels_last"] else [channels, *spatial]))


def _pool(site: Site) -> Signature:
    attrs = site.call.attrs
    # Where there is no padding, it does not matter whether padding would count.
    unpadded = not isinstance(attrs["padding"], str) and not any(map(any, attrs["padding"]))
    counts = {"count_padding": False} if unpadded and "count_padding" in attrs else {}
    channels = Label(FREE, 1)
    return site.signature([_laid_out(site, channels, "slid over")], _laid_out(site, channels, "result"), **counts)


def _convolution(site: Site) -> Signature:
    groups, outputs = site.call.attrs["groups"], Label(OUTPUTS)
    channels = Label(SUMMED if groups == 1 else "grouped")
    within = channels if groups == 1 else Label("within a group")
    leading = (outputs, within) if site.call.op.name == "conv" else (channels, outputs if groups == 1 else within)
    weight = (*leading, *(Label("window", at) for at in range(len(site.shape) - 2)))
    result = _laid_out(site, outputs, "result")
    sizes = {"window": site.shapes[1][2:], "channels": site.shape[result.index(outputs)]}
    return site.signature([_laid_out(site, channels, "slid over"), weight], result, **sizes)


def _product(site: Site) -> Signature | None:
    """A matrix product with a matrix of weights is a dense layer, however it was written."""
    left, right = map(len, site.shapes)
    summed, outputs = Label(SUMMED), Label(OUTPUTS)
    if site.call.op.name == "linear" or (right == 2 and site.weights[1]):
        rows = _free(left)[:-1]
        weight = (outputs, summed) if site.call.op.name == "linear" else (summed, outputs)
        return site.signature([(*rows, summed), weight], (*rows, outputs), "linear", channels=site.shape[-1])
    if min(left, right) < 2:
        return None
    result = _free(len(site.shape))
    return site.signature([(*result[-left:-1], summed), (*result[-right:-2], summed, result[-1])], result)


def _attention(site: Site) -> Signature:
    result = _free(len(site.shape))
    features, keys = Label(SUMMED), Label(SUMMED, 1)
    tails = [(result[-2], features), (keys, features), (keys, result[-1]), (result[-2], keys)]
    operands = [
        (*result[:-2], *tail)[len(result) - len(shape) :] for tail, shape in zip(tails, site.shapes, strict=False)
    ]
    scale = site.call.attrs["scale"]
    return site.signature(operands, result, scale=max(site.shapes[0][-1], 1) ** -0.5 if scale is None else scale)


_RULES: dict[str, Callable[[Site], Signature | None]] = {
    **dict.fromkeys(("softmax", "log_softmax", "layer_norm", "rms_norm"), _normalization),
    **dict.fromkeys((f"reduce_{how}" for how in ("all", "any", "max", "mean", "min", "prod", "sum")), _reduction),
    **dict.fromkeys(("variance", "argmax", "argmin"), _reduction),
    **dict.fromkeys(("cumsum", "cumprod"), lambda site: _along(site, _axes(site))),
    **dict.fromkeys(("max_pool", "avg_pool"), _pool),
    **dict.fromkeys(("conv", "conv_transpose"), _convolution),
    **dict.fromkeys(("linear", "matmul"), _product),
    **dict.fromkeys(("resize", "tile"), _stretch),
    "attention": _attention,
    "batch_norm": _batch_norm,
    "broadcast_to": _broadcast,
    "concat": lambda site: _along(site, _axes(site), len(site.shapes)),
    "gather": _gather,
    "group_norm": _group_norm,
    "pad": _pad,
    "slice": _slice,
}
