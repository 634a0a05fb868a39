"""What the search needs to know of a way to make a model coarser."""

import abc
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from span.debug.effects.simulation import Simulation
from span.ir.values import Value
from span.module import Module


class Reason(NamedTuple):
    """Why a node is kept. `text` follows "because". Of several reasons for one module, the weightiest is told."""

    cause: str
    text: str
    weight: float


class Coarsening(abc.ABC):
    """`simulation` runs `source` with any of the roundings. `doubts` are reasons not to trust it.

    It `is_calibrated` if it holds activations within ranges that were fitted to some samples.
    """

    source: Module
    simulation: Simulation
    precision: str
    twin: Module | None = None
    is_calibrated = False
    notes: Sequence[str] = ()
    doubts: Sequence[str] = ()

    def hazards(self, samples: Iterable[Mapping[str, Value]]) -> dict[Hashable, Reason]:
        """The nodes that the samples show to be unsafe, whatever the outputs of a run here are."""
        return {}

    @abc.abstractmethod
    def mixed(self, kept: Collection[Hashable]) -> Module: ...
