"""What crosses between Modelspan and a language model that decodes in its own framework."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from span.ir.dtypes import Array


class Chunk(NamedTuple):
    """The tokens of one call, and their positions. `mask` covers those of the earlier calls too, and is 0 at padding.

    All three are (batch, length), of int64.
    """

    tokens: Array
    mask: Array
    positions: Array

    @property
    def past(self) -> int:
        return int(self.mask.shape[1] - self.tokens.shape[1])

    def places(self, *, every: bool) -> Array:
        """Where in the flattened tokens `every` one that is no padding lies, or else the last of each row."""
        real = self.mask[:, self.past :] == 1
        last = real.shape[1] - 1 - real[:, ::-1].argmax(axis=1)
        return np.flatnonzero(real) if every else np.arange(len(real)) * real.shape[1] + last


class LiveLanguageModel(Protocol):
    """`context` is what an encoder takes, by name. `encoder_input` names its content, if there is an encoder."""

    @property
    def encoder_input(self) -> str | None: ...

    @property
    def settings(self) -> Mapping[str, Any]:
        """Its configuration, with the ids of the special tokens."""

    @property
    def folder(self) -> Path | None:
        """Where it was loaded from, if that is known."""

    def start(self, context: Mapping[str, Array]) -> Callable[[Chunk], Array]:
        """A function from each chunk in turn to the logits of each row's last token. It keeps the cache."""

    def unrolled(
        self, context: Mapping[str, Array], chunks: Sequence[Chunk], places: Array
    ) -> tuple[Any, Mapping[str, Array]]:
        """A model that makes all these calls and gives the last one's logits at `places`, and its inputs by name."""


def chunk_inputs(number: int) -> tuple[str, str, str]:
    """What an unrolled model calls the fields of its chunks."""
    return f"input_ids_{number}", f"attention_mask_{number}", f"position_ids_{number}"
