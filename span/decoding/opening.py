"""Telling whether a model is one that decodes, and opening it as that."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from span.boundary.decoding import LiveLanguageModel
from span.boundary.format import Source
from span.boundary.named import NamedModel
from span.data.datasets import DataSet
from span.data.given import Given
from span.data.roles import words_of
from span.decoding.decoder import Decoder, LiveDecoder
from span.decoding.graphs import GraphDecoder
from span.decoding.ports import Ports
from span.decoding.prompts import Prompt, Prompts, Vocabulary, read_prompts, tokenized
from span.errors import InputError, MissingShapeError, OptionError, UsageError
from span.formats import folder_beside, format_of, language_model, open_named, open_source, source_of
from span.module import Module

# The parts of a folder that may take a prompt, and those that may decode, the best first. Optimum itself runs a merged
# decoder where there is one.
_FOR_PROMPT = ("decoder_merged", "decoder", "model", "decoder_with_past")
_FOR_STEPS = ("decoder_merged", "decoder_with_past", "decoder", "model")
DEFAULT_STEPS = 8

_BY_INPUT = ("shape", "dtype", "constants")


class Candidate:
    """A model as it was given. Each of its files is imported once, when it is first needed."""

    def __init__(self, model: Any, options: Mapping[str, Any]) -> None:
        self._options = {name: value for name, value in options.items() if value is not None}
        self._trust = bool(options.get("trust"))
        self.named = open_named(model, trust=self._trust)
        self.model = self.named or model
        self._sources: dict[object, Source] = {}

    @property
    def name(self) -> Path | None:
        """What the user called it."""
        if isinstance(self.model, Module):
            return source_of(self.model).name
        return (
            self.named.name if self.named else Path(self.model) if isinstance(self.model, str | os.PathLike) else None
        )

    @property
    def has_parts(self) -> bool:
        return self.named is not None and len(self.named.parts) > 1

    @cached_property
    def folders(self) -> list[NamedModel]:
        """Where its tokenizer and its configuration may be."""
        named = source_of(self.model).named if isinstance(self.model, Module) else self.named
        if named is not None:
            return [named]
        path = self.name or (self.live.folder if self.live else None)
        return [folder_beside(path, trust=self._trust)] if path else []

    @cached_property
    def live(self) -> LiveLanguageModel | None:
        """The live language model, if that is what it is."""
        is_files = isinstance(self.model, Module) or (self.named is not None and bool(self.named.parts))
        return None if is_files else language_model(self.named.model if self.named else self.model)

    @property
    def has_examples(self) -> bool:
        return "example_inputs" in self._options or (self.named is not None and self.named.folder is None)

    @property
    def is_graph(self) -> bool:
        """Whether it can be imported with no more inputs than it comes with."""
        if isinstance(self.model, Module) or (self.named is not None and self.named.parts):
            return True
        return self.has_examples or (self.named is None and not format_of(self.model).needs_examples(self.model))

    @cached_property
    def ports(self) -> Ports | None:
        """Those of the graph that would decode."""
        try:
            return Ports(self._part(_FOR_STEPS).mod) if self.is_graph else None
        except MissingShapeError:
            # Its caller gives it shapes from a sample, as it would if it had not been looked at here.
            return None

    def decoder(self) -> Decoder | None:
        """None unless it takes tokens and gives logits."""
        if self.live is not None:
            kept = {name: x for name, x in self._options.items() if name in ("custom_convert_map", "unsupported")}
            return LiveDecoder(self.live, self.folders, kept)
        if self.ports is None or self.ports.logits is None:
            return None
        encoder = self._encoder() if self.ports.encoded or self.has_parts else None
        return GraphDecoder(encoder, self._part(_FOR_PROMPT), self._part(_FOR_STEPS), self.folders, self._settings())

    def _part(self, roles: tuple[str, ...]) -> Source:
        parts = self.named.parts if self.named else {}
        if parts and not any(role in parts for role in roles):
            raise InputError(f"{self.named and self.named.title} holds no decoder, only {', '.join(parts)}")
        return self._opened(next((parts[role] for role in roles if role in parts), self.model))

    def _encoder(self) -> Source | None:
        path = next((folder.parts["encoder"] for folder in self.folders if "encoder" in folder.parts), None)
        return None if path is None else self._opened(path)

    def _opened(self, model: Any) -> Source:
        key = model if isinstance(model, Path) else id(model)
        if key not in self._sources:
            self._sources[key] = source_of(model) if isinstance(model, Module) else self._imported(model)
        return self._sources[key]

    def _imported(self, model: Any) -> Source:
        """An option may be meant for another part, or for the model that this one is compared with."""
        accepted = None if isinstance(model, NamedModel) else format_of(model).options
        options = {name: x for name, x in self._options.items() if accepted is None or name in accepted}
        while True:
            try:
                return open_source(model, **options)
            except OptionError as error:
                if not (holders := [option for option in _BY_INPUT if error.name in options.get(option, ())]):
                    raise
                options |= {x: {k: v for k, v in options[x].items() if k != error.name} for x in holders}

    def _settings(self) -> dict[str, Any]:
        """What the folder's files say, by the names that a configuration of transformers has."""
        found: dict[str, Any] = {}
        for folder in self.folders:
            model = _section(folder.settings("genai_config"), "model")
            decoder = _section(model, "decoder")
            found = dict(model)
            if isinstance(size := (window := _section(decoder, "sliding_window")).get("window_size"), int):
                found |= {"sliding_window": size, "window_buffer": size + window.get("cache_slack", 0)}
            found |= folder.settings("config") | folder.settings("generation_config")
        return {name: value for name, value in found.items() if value is not None}


def _section(settings: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    section = settings.get(name)
    return section if isinstance(section, dict) else {}


def read_request(
    decoders: Sequence[Decoder], samples: DataSet, prompt: Prompt, seed: int
) -> tuple[Prompts, Vocabulary]:
    """What these models are to start from. The first one's tokenizer and configuration count before the next one's."""
    if len({decoder.encoder_input is None for decoder in decoders}) > 1:
        raise UsageError("only one of the two models has an encoder, so they cannot decode the same prompt")
    settings = {name: value for decoder in reversed(decoders) for name, value in decoder.settings.items()}
    vocabulary = Vocabulary([folder for decoder in decoders for folder in decoder.folders], settings)
    shape = max((decoder.encoder_shape for decoder in decoders), key=len)
    names = [decoder.encoder_input for decoder in decoders if decoder.encoder_input]
    given = list(samples)
    name = next((name for name in names if name in given[0].named), next(iter(names), None))
    return read_prompts(prompt, given, vocabulary, (name, shape) if name else None, seed), vocabulary


def with_prompt(candidates: Sequence[Candidate], samples: DataSet, prompt: Prompt) -> DataSet:
    """For models that read a text in one call: the samples with the prompt's tokens, by the first graph's own names."""
    folders = [folder for candidate in candidates for folder in candidate.folders]
    settings = {name: value for folder in reversed(folders) for name, value in folder.settings("config").items()}
    graphs = [candidate.ports for candidate in candidates if candidate.ports is not None]
    if any(ports.tokens is None for ports in graphs):
        raise UsageError("a prompt is for a model that takes token ids, and this one takes none")
    tokens, mask = tokenized(prompt, Vocabulary(folders, settings), (None, graphs[0].length) if graphs else ())
    named = {"input_ids": tokens, "attention_mask": mask}
    for ports in graphs[:1]:
        named = {ports.tokens or "": tokens, **dict.fromkeys(ports.masks, mask)}
        named |= {name: np.zeros_like(tokens) for name in ports.types if words_of(name) & {"type", "segment"}}
    text = Given(named=named)
    return DataSet(text, samples) if samples.is_many else DataSet(samples.first | text)


def check_steps(steps: object) -> None:
    if steps is not None and (isinstance(steps, bool) or not isinstance(steps, Integral) or steps < 1):
        raise UsageError(f"steps is a number of calls in a row, from 1, not {steps!r}")
