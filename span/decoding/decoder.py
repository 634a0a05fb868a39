"""A language model as something that decodes, whether it is live or a set of files."""

import abc
import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from span.analysis.quantization import Arithmetic
from span.boundary.decoding import Chunk, LiveLanguageModel
from span.boundary.named import NamedModel
from span.decoding.feeding import Feeding, Schedule
from span.decoding.prompts import Prompts
from span.errors import ExecutionError
from span.formats import open_source
from span.ir.dtypes import Array
from span.ir.values import Value
from span.module import Module


class Unrolled(NamedTuple):
    """Calls in a row as one module, through which the cache flows. Its one output is the last call's logits."""

    mod: Module
    inputs: dict[str, Value]


class Decoder(abc.ABC):
    """`settings` are its configuration, and `folders` are where its tokenizer may be. `runner` says what runs it,
    and `arithmetic` is the coarsest that this has chosen for the model's float32.

    `encoder_input` is what its encoder's content is called, if it has one, and `encoder_shape` that input's shape.
    """

    feeding = Feeding()
    logits = "logits"
    gives_every_position = True
    encoder_input: str | None = None
    encoder_shape: Sequence[object] = ()
    arithmetic: Arithmetic = "float32"
    runner: str
    settings: Mapping[str, Any]
    folders: Sequence[NamedModel]

    def decode(self, prompts: Prompts, steps: int, forced: Array | None = None) -> Iterator[Array]:
        """The logits of each row's next token, step by step. It is fed its own choices, or else `forced[step]`."""
        if len(prompts) > 1 and not self.feeding.takes_batches:
            yield from self._row_by_row(prompts, steps, forced)
            return
        schedule = Schedule(prompts.rows, self.feeding, prompts.pad)
        chunks = schedule.prompt()
        call = self.start(prompts, chunks[-1].mask.shape[1] + steps)
        for step in range(steps):
            yield (logits := [call(chunk) for chunk in chunks][-1])
            if step + 1 < steps:
                chunks = schedule.after((logits.argmax(axis=-1) if forced is None else forced[step]).tolist())

    def choices(self, prompts: Prompts, steps: int) -> Array:
        """The likeliest token of each step, as (steps, batch)."""
        chosen = [logits.argmax(axis=-1) for logits in self.decode(prompts, steps)]
        return np.array(chosen, np.int64).reshape(steps, len(prompts))

    def _row_by_row(self, prompts: Prompts, steps: int, forced: Array | None) -> Iterator[Array]:
        """A failure is raised after the steps that all rows got through."""
        runs, failure = [], None
        for row in range(len(prompts)):
            logits, stopped = collected(
                self.decode(prompts.only(row), steps, None if forced is None else forced[:, [row]])
            )
            runs.append(logits)
            steps, failure = len(logits), stopped or failure
        yield from map(np.concatenate, zip(*runs, strict=False))
        if failure is not None:
            raise failure

    def interpreted(self) -> Self:
        """The model as its files mean it, whatever a runtime makes of them."""
        return self

    @abc.abstractmethod
    def rewritten(self, rewrite: Callable[[Module], Module]) -> Self:
        """With each of its modules changed into one that takes and gives the same."""

    @abc.abstractmethod
    def start(self, prompts: Prompts, room: int) -> Callable[[Chunk], Array]:
        """A function from each chunk in turn to the logits of each row's last token. No row gets over `room` tokens."""

    @abc.abstractmethod
    def unrolled(self, prompts: Prompts, chunks: Sequence[Chunk], *, every: bool) -> Unrolled:
        """With the logits of `every` token of the last chunk, or of each row's last."""


class LiveDecoder(Decoder):
    runner = "its own framework"

    def __init__(self, model: LiveLanguageModel, folders: Sequence[NamedModel], options: Mapping[str, Any]) -> None:
        self._model, self._options = model, options
        self.encoder_input, self.settings, self.folders = model.encoder_input, model.settings, folders
        self._rewrite: Callable[[Module], Module] = lambda mod: mod

    def rewritten(self, rewrite: Callable[[Module], Module]) -> Self:
        """Its modules are those that are yet to be recorded. The live model itself stays as it is."""
        other = copy.copy(self)
        other._rewrite = lambda mod: rewrite(self._rewrite(mod))
        return other

    def start(self, prompts: Prompts, room: int) -> Callable[[Chunk], Array]:
        return self._model.start(self._context(prompts))

    def unrolled(self, prompts: Prompts, chunks: Sequence[Chunk], *, every: bool) -> Unrolled:
        model, inputs = self.as_one_call(prompts, chunks, every=every)
        options = {"unsupported": "opaque", **self._options, "capture": "eager", "example_inputs": inputs}
        return Unrolled(self._rewrite(open_source(model, **options).mod), dict(inputs))

    def as_one_call(self, prompts: Prompts, chunks: Sequence[Chunk], *, every: bool) -> tuple[Any, Mapping[str, Array]]:
        """A live model that makes all these calls, and its inputs."""
        return self._model.unrolled(self._context(prompts), chunks, chunks[-1].places(every=every))

    def _context(self, prompts: Prompts) -> dict[str, Array]:
        context = {self.encoder_input or "": prompts.content, "attention_mask": prompts.content_mask}
        return {name: value for name, value in context.items() if value is not None}


def chunks_up_to(prompts: Prompts, feeding: Feeding, tokens: Array) -> list[Chunk]:
    """Those that lead to the logits after `tokens`, which are (steps, batch)."""
    schedule = Schedule(prompts.rows, feeding, prompts.pad)
    steps = [schedule.prompt(), *(schedule.after(column.tolist()) for column in tokens)]
    return [chunk for chunks in steps for chunk in chunks] if feeding.keeps_cache else steps[-1]


def collected(steps: Iterator[Array]) -> tuple[list[Array], ExecutionError | None]:
    """The logits of the steps that ran, and the failure of the next one if the model did not get to the end."""
    found: list[Array] = []
    try:
        found.extend(steps)
    except ExecutionError as failure:
        return found, failure
    return found, None
