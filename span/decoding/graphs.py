"""A language model that is one graph or several: an encoder, one that takes the prompt, and one that decodes."""

import contextlib
import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from span.boundary.decoding import Chunk
from span.boundary.format import Source
from span.boundary.named import NamedModel
from span.boundary.recording import Recording, Session
from span.data.generation import sizes_of
from span.data.roles import Role, is_of_encoder, role_of
from span.data.samples import fit_inputs
from span.decoding.caches import Caches, Splice
from span.decoding.decoder import Decoder, Unrolled
from span.decoding.feedback import feedback
from span.decoding.feeding import Feeding
from span.decoding.ports import Ports, unknown_input
from span.decoding.prompts import Prompts
from span.decoding.sessions import Start, interpreted
from span.decoding.unrolling import GraphCall, Link, unrolled_calls
from span.errors import ExecutionError, InputError, counted
from span.ir.dtypes import Array, convert
from span.ir.types import TensorType
from span.ir.values import Value
from span.module import Module


class GraphDecoder(Decoder):
    """`prompt` and `decode` may be one graph. It runs on the interpreter, until it is put `on` something else."""

    def __init__(
        self,
        encoder: Source | None,
        prompt: Source,
        decode: Source,
        folders: Sequence[NamedModel],
        settings: Mapping[str, Any],
    ) -> None:
        self.sources = {"encoder": encoder, "prompt": prompt, "decode": decode}
        self.folders, self.settings, self.runner = folders, settings, ""
        self._start: Start = interpreted
        self._sessions: dict[int, Session] = {}
        self._origin: GraphDecoder | None = None
        last = Ports(decode.mod)
        first = last if prompt is decode else Ports(prompt.mod)
        self.ports = {"prompt": first, "decode": last}
        self.links = self._links()
        window = settings.get("window_buffer") or settings.get("sliding_window")
        self.caches = {role: Caches(ports, self.links[role], window) for role, ports in self.ports.items()}
        self.logits, self.gives_every_position = last.logits or "", first.gives_every_position
        self.encoder_input = _content_of(encoder) if encoder else first.content
        if self.encoder_input:
            self.encoder_shape = (encoder or prompt).mod.inputs[self.encoder_input].shape  # type: ignore[union-attr]
        self.feeding = self._feeding(first, last)

    @property
    def parts(self) -> list[Source]:
        return list({id(source): source for source in self.sources.values() if source}.values())

    def on(self, start: Start) -> Self:
        other = copy.copy(self)
        other._start, other._sessions = start, {}
        return other

    def interpreted(self) -> Self:
        return self if self._start is interpreted else self.on(interpreted)

    def rewritten(self, rewrite: Callable[[Module], Module]) -> Self:
        """Where anything changes, the result is no file any more and runs on the interpreter."""
        sources = {id(source): replace(source, mod=rewrite(source.mod)) for source in self.parts}
        if all(sources[id(source)].mod is source.mod for source in self.parts):
            return self
        other = self.on(interpreted)
        other._origin = self._origin or self
        other.sources = {role: source and sources[id(source)] for role, source in self.sources.items()}
        return other

    def start(self, prompts: Prompts, room: int, log: list[GraphCall] | None = None) -> Callable[[Chunk], Array]:
        """Each call of a graph is added to `log`, before it is made."""
        # A session holds the state that a graph keeps for itself.
        for source in (source for source in self.parts if source.mod.state):
            self._sessions.pop(id(source), None)
        return _Run(self, prompts, room, log)

    def calls(self, prompts: Prompts, chunks: Sequence[Chunk]) -> list[GraphCall]:
        """What each graph is given on the way through these chunks, up to a call that fails."""
        log: list[GraphCall] = []
        call = self.start(prompts, chunks[-1].mask.shape[1], log)
        # The caller makes the failing call again, and learns more from that.
        with contextlib.suppress(ExecutionError):
            for chunk in chunks:
                call(chunk)
        return log

    def unrolled(self, prompts: Prompts, chunks: Sequence[Chunk], *, every: bool) -> Unrolled:
        # Only the sizes of the caches are wanted of this run, and the files themselves give those soonest.
        origin = self._origin or self
        own = {id(source): self.sources[role] or source for role, source in origin.sources.items() if source}
        calls = [replace(call, source=own[id(call.source)]) for call in origin.calls(prompts, chunks)]
        ports = self.ports["decode" if chunks[-1].past else "prompt"]
        places = chunks[-1].places(every=every) if ports.gives_every_position else np.arange(len(prompts))
        return Unrolled(*unrolled_calls(calls, ports.logits or "", places))

    def run(self, source: Source, inputs: Mapping[str, Value]) -> Recording:
        if id(source) not in self._sessions:
            self._sessions[id(source)] = self._start(source)
        recording = self._sessions[id(source)](inputs)
        self.runner, self.arithmetic = recording.runner, recording.arithmetic
        return recording

    def _links(self) -> dict[str, dict[str, str]]:
        """For each graph, which of its outputs fills which input of the graph that decodes."""
        last, links = self.ports["decode"], {}
        caches = {name: last.types[name] for name in last.caches}
        for role, ports in self.ports.items():
            links[role] = feedback(caches, ports.mod, [name for name in ports.mod.outputs if name != ports.logits])
        if encoder := self.sources["encoder"]:
            links["encoder"] = feedback(caches, encoder.mod, encoder.mod.outputs, guess=False)
            for name in {ports.encoded for ports in self.ports.values() if ports.encoded}:
                links["encoder"][name] = name if name in encoder.mod.outputs else next(iter(encoder.mod.outputs))
        elif encoded := self.ports["prompt"].encoded:
            raise InputError(f"the decoder takes {encoded!r}, but has no encoder beside it; give the folder of both")
        if lost := [name for name in caches if not any(name in filled for filled in links.values())]:
            raise InputError(f"no output of the model fits its input {lost[0]!r}, so it cannot decode step by step")
        return links

    def _feeding(self, first: Ports, last: Ports) -> Feeding:
        keeps_cache = bool(last.caches or last.mod.state)
        width = first.length if isinstance(first.length, int) else None
        if keeps_cache and isinstance(last.length, int) and last.length != 1:
            raise InputError(f"the model takes {counted(last.length, 'token')} in each call, so it cannot add just one")
        is_told_positions = Role.POSITIONS in first.roles.values()
        pads_right = last.counts_tokens or not first.masks or not (keeps_cache or is_told_positions)
        feeding = Feeding(pads_right, width, keeps_cache)
        takes_batches = first.batch != 1 if isinstance(first.batch, int) else self._can_pad(feeding, first, last)
        return replace(feeding, takes_batches=takes_batches)

    def _can_pad(self, feeding: Feeding, first: Ports, last: Ports) -> bool:
        """Padding on the right must be left out by the next call, and must not hide the logits of a short row."""
        has_same_lengths = self.encoder_input is not None and feeding.width is None
        skips_padding = not feeding.keeps_cache or (last.counts_tokens and self.caches["decode"].take_padding)
        return has_same_lengths or not feeding.pads_right or (skips_padding and first.gives_every_position)


class _Run:
    """One run through the graphs. `held` has the value of each input that an earlier call has filled."""

    def __init__(self, decoder: GraphDecoder, prompts: Prompts, room: int, log: list[GraphCall] | None) -> None:
        self._decoder, self._prompts, self._room, self._log = decoder, prompts, room, log
        self._held: dict[str, Array] = {}
        self._links: dict[str, Link] = {}
        self._chunks = 0

    def __call__(self, chunk: Chunk) -> Array:
        decoder = self._decoder
        if decoder.sources["encoder"] is not None and not self._chunks:
            self._encode(decoder.sources["encoder"])
        role = "decode" if chunk.past else "prompt"
        ports, inputs = decoder.ports[role], self._inputs(role, chunk)
        outputs = self._call(role, inputs)
        # What is cached of the encoder never changes, and a merged decoder gives only a placeholder for it.
        links = {x: output for x, output in decoder.links[role].items() if not (is_of_encoder(x) and x in self._held)}
        made = {name: outputs[output] for name, output in links.items()}
        given = {name: inputs[name] if name in inputs else self._fixed(name, chunk) for name in made}
        past = {name: value for name, value in given.items() if value is not None}
        self._keep(links, outputs, past, decoder.caches["decode"].splices(past, made, chunk))
        self._chunks += 1
        logits = convert(outputs[ports.logits or ""], np.dtype(np.float32))
        rows: Array = logits.reshape(-1, logits.shape[-1])
        return rows[chunk.places(every=False)] if len(rows) == chunk.tokens.size else rows

    def _encode(self, encoder: Source) -> None:
        masks = [name for name, type_ in encoder.mod.inputs.items() if role_of(name, type_) is Role.MASK]
        inputs = self._of_encoder(encoder, self._decoder.encoder_input, masks)
        self._keep(self._decoder.links["encoder"], self._call("encoder", self._completed(encoder, inputs)), {}, {})

    def _inputs(self, role: str, chunk: Chunk) -> dict[str, Value]:
        decoder, source = self._decoder, self._decoder.sources[role]
        ports, caches = decoder.ports[role], decoder.caches[role]
        assert source is not None
        if isinstance(ports.batch, int) and ports.batch != len(chunk.tokens):
            raise InputError(f"the model takes a batch of {ports.batch}, so give as many prompts")
        is_packed, window = decoder.feeding.pads_right, decoder.settings.get("sliding_window")
        inputs: dict[str, Value] = {**ports.described(chunk, packed=is_packed, rolling=caches.rolling, window=window)}
        inputs |= self._of_encoder(source, ports.content, ports.encoder_masks)
        inputs |= {name: value for name, value in self._held.items() if name in ports.types}
        if empty := [name for name in ports.caches if name not in inputs]:
            sizes = sizes_of(source.mod, inputs)
            inputs |= {name: caches.empty(name, sizes, len(chunk.tokens), self._room) for name in empty}
        return self._completed(source, inputs)

    def _of_encoder(self, source: Source, content: str | None, masks: Sequence[str]) -> dict[str, Value]:
        prompts = self._prompts
        if prompts.content is None:
            return {}
        mask = np.ones(prompts.content.shape[:2], np.int64) if prompts.content_mask is None else prompts.content_mask
        values = {**({content: prompts.content} if content else {}), **dict.fromkeys(masks, mask)}
        types = source.mod.inputs
        return {
            name: convert(x, type_.dtype) for name, x in values.items() if isinstance(type_ := types[name], TensorType)
        }

    def _completed(self, source: Source, inputs: dict[str, Value]) -> dict[str, Value]:
        """With what the user gave, which holds for every call."""
        given = {name: value for name, value in self._prompts.others.items() if name in source.mod.inputs}
        inputs |= fit_inputs(source.mod, given).values
        if missing := [name for name in source.mod.inputs if name not in inputs]:
            raise unknown_input(missing[0])
        return inputs

    def _fixed(self, name: str, chunk: Chunk) -> Array | None:
        """The empty cache that a prompt's entries go into, if the graph that decodes takes one of a fixed size."""
        shape = self._decoder.ports["decode"].types[name].shape
        is_fixed = all(isinstance(dim, int) for dim in shape[1:])
        return self._decoder.caches["decode"].empty(name, {}, len(chunk.tokens), self._room) if is_fixed else None

    def _call(self, role: str, inputs: dict[str, Value]) -> Mapping[str, Value]:
        source = self._decoder.sources[role]
        assert source is not None
        if self._log is not None:
            links = {name: link for name, link in self._links.items() if name in inputs}
            ports = self._decoder.ports.get(role)
            self._log.append(GraphCall(source, inputs, links, ports.caches if ports else ()))
        return self._decoder.run(source, inputs).outputs

    def _keep(
        self,
        links: Mapping[str, str],
        outputs: Mapping[str, Value],
        past: Mapping[str, Array],
        splices: Mapping[str, Splice],
    ) -> None:
        for name, output in links.items():
            splice = splices.get(name)
            self._held[name] = splice.apply(past[name], outputs[output]) if splice else outputs[output]
            if self._log is not None:
                earlier = (self._links.get(name) or past[name]) if splice else None
                self._links[name] = Link(len(self._log) - 1, output, splice, earlier)


def _content_of(encoder: Source) -> str:
    return next(name for name, type_ in encoder.mod.inputs.items() if role_of(name, type_) is not Role.MASK)
