"""Turning rows of tokens into the calls that a model takes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from span.boundary.decoding import Chunk
from span.errors import InputError, counted
from span.ir.dtypes import Array


@dataclass(frozen=True)
class Feeding:
    """How a model wants its tokens.

    Prompts are padded on the left, unless the model `pads_right`: it then puts each row's new token after that row's
    own last one. `width` is the fixed length of the prompt's call, and a width of 1 takes a prompt token by token.
    A model that `keeps_cache` is given only the new tokens, and any other the whole text again.
    """

    pads_right: bool = False
    width: int | None = None
    keeps_cache: bool = True
    takes_batches: bool = True

    def beside(self, other: "Feeding") -> "Feeding":
        """As like `other` as this allows, so that the two models have inner tensors of the same shapes."""
        if self.width is not None:
            return self
        return Feeding(self.pads_right or other.pads_right, other.width, self.keeps_cache and other.keeps_cache)


class Schedule:
    """The chunks of one run, step by step. `pad` is the token that fills a row."""

    def __init__(self, rows: Sequence[Sequence[int]], feeding: Feeding, pad: int) -> None:
        self._rows, self._feeding, self._pad = [list(row) for row in rows], feeding, pad
        self._mask = np.zeros((len(rows), 0), np.int64)

    def prompt(self) -> list[Chunk]:
        longest, width = max(map(len, self._rows)), self._feeding.width
        if width == 1 and self._feeding.keeps_cache:
            tokens, real = self._padded(longest)
            return [self._chunk(tokens[:, [at]], real[:, [at]]) for at in range(longest)]
        if width is not None and longest > width:
            raise InputError(f"the model takes {counted(width, 'token')}, and the text has {longest}")
        return [self._chunk(*self._padded(width or longest))]

    def after(self, tokens: Sequence[int]) -> list[Chunk]:
        """The next step's, which adds a token to each row."""
        if self._feeding.keeps_cache:
            column = np.array(tokens, np.int64)[:, None]
            return [self._chunk(column, np.ones_like(column))]
        self._rows = [[*row, token] for row, token in zip(self._rows, tokens, strict=True)]
        self._mask = self._mask[:, :0]
        return self.prompt()

    def _padded(self, width: int) -> tuple[Array, Array]:
        tokens = np.full((len(self._rows), width), self._pad, np.int64)
        real = np.zeros_like(tokens)
        for at, row in enumerate(self._rows):
            place = slice(len(row)) if self._feeding.pads_right else slice(width - len(row), width)
            tokens[at, place], real[at, place] = row, 1
        return tokens, real

    def _chunk(self, tokens: Array, real: Array) -> Chunk:
        held = self._mask.sum(axis=1, keepdims=True)
        self._mask = np.concatenate([self._mask, real], axis=1)
        # Padding on the right counts on, as it does in a model that is given no positions.
        counts = np.ones_like(real) if self._feeding.pads_right else real
        return Chunk(tokens, self._mask, np.maximum(held + counts.cumsum(axis=1) - 1, 0))
