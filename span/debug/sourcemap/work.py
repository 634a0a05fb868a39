"""What a step does, in terms that a conversion keeps, and where in its source it does that."""

from collections.abc import Hashable, Iterable
from typing import TypeAlias

from span.analysis.nodes import node_of
from span.debug.tracing.steps import PERMUTATIONS, Step
from span.debug.tracing.widening import PRODUCTS

Kind: TypeAlias = str

PRODUCT, LOOKUP, SCALE, SHIFT, CLAMP, OPAQUE = "product", "lookup", "scale", "shift", "clamp", "opaque"
# Converters move these about, and fold them into weights.
AFFINE = frozenset({SCALE, SHIFT})

_FAMILIES = {
    PRODUCT: PRODUCTS,
    CLAMP: ("relu", "clip", "maximum", "minimum", "hard_sigmoid"),
    SCALE: ("negative",),
    "sum": ("add", "subtract"),
    "multiply": ("multiply", "divide"),
    "mean": ("reduce_mean", "reduce_sum", "avg_pool"),
    "largest": ("reduce_max", "max_pool"),
    "select": ("slice", "split", "gather", "gather_nd", "gather_elements"),
    "join": ("concat", "stack"),
    "repeat": ("broadcast_to", "tile"),
    "reshape": ("reshape", "squeeze", "expand_dims"),
}
_KINDS = {label: kind for kind, labels in _FAMILIES.items() for label in labels}
_LAYERS = frozenset({PRODUCT, LOOKUP, "lstm", "gru"})


def kind_of(step: Step) -> Kind:
    kind = _KINDS.get(step.label, step.label)
    if step.is_affine:
        return SHIFT if kind == "sum" else SCALE
    return LOOKUP if kind == "select" and step.varies and not step.operands[0].varies else kind


def is_field(step: Step) -> bool:
    """Whether it only takes one result of a call that has several."""
    return len(step.operands) == 1 and step.operands[0].operation is step.operation and not step.operands[0].size


def is_work(step: Step) -> bool:
    """Whether it does more than hand all of its operand's elements on, in another order or type."""
    return bool(step.operands) and not (
        step.converts or step.rearranges or step.label in PERMUTATIONS or is_field(step)
    )


def is_arithmetic(step: Step) -> bool:
    return is_work(step) and (not step.moves or kind_of(step) == LOOKUP)


def is_layer(step: Step) -> bool:
    """Whether it applies weights, which no other network has."""
    return step.varies and kind_of(step) in _LAYERS and len(step.sources) < len(step.operands)


def place_of(step: Step) -> Hashable:
    """Its module and line. Where its model has neither, each node is a place of its own."""
    span = step.expr.span
    return (span.scope, span.location) if span and (span.scope or span.location) else node_of(step.expr)


def in_one_place(steps: Iterable[Step]) -> bool:
    return len(set(map(place_of, steps))) == 1


def in_one_node(steps: Iterable[Step]) -> bool:
    return len({node_of(step.expr) for step in steps}) == 1
