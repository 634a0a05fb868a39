"""An accelerator whose own compiler or runtime is asked about a model's file, and what it answers."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from span.boundary.format import Source


class Refusal(NamedTuple):
    """`node` is the name that the node's span has. Without `handovers`, they are counted in the imported module."""

    node: str
    op_type: str
    reason: str
    handovers: int | None = None


@dataclass(frozen=True)
class Answer:
    """Every node that is not among `refusals` is accepted. `notes` end the report, and `details` go in its JSON."""

    refusals: Sequence[Refusal]
    notes: Sequence[str] = ()
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Tool:
    """`ask(source)` judges the file at `source.path`, which is of one of the `formats`."""

    ask: Callable[[Source], Answer]
    formats: Collection[str]
