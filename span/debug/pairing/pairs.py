"""What pairing finds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from span.debug.measures import Errors
from span.debug.pairing.layouts import Layout
from span.debug.tracing.steps import Step

# "affected" is a value that differs only because of a fault before it.
Verdict: TypeAlias = Literal["equal", "rounding", "fault", "affected"]

# Where rounded weights leave some error, a value is right once no more than this share of a gross error is left.
MOSTLY_MENDED = 0.1


@dataclass(slots=True)
class Pair:
    """A step of the follower, and its `partner` in the reference. Tensors of different sizes have no `layout`.

    `errors` compare the two on equal inputs. An `informative` pair could not have agreed by chance, and an `imposed`
    one does not agree at all. The step may add a bias that `corrects` the rounding of the steps before it.
    """

    step: Step
    partner: Step
    layout: Layout | None
    errors: Errors
    informative: bool = False
    imposed: bool = False
    corrects: Sequence[Step] = ()


class Divergence(NamedTuple):
    """A fault. The suspects in each model are the steps since the two last agreed, the likeliest first."""

    pair: Pair
    suspects: Sequence[Step]
    reference_suspects: Sequence[Step]
