"""`prompt=` and `steps=` for the tools that look at one call at a time: each step becomes a sample."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from span.data.datasets import Data, DataSet
from span.data.given import Given, Inputs
from span.data.preprocessing import Preprocessing
from span.data.samples import completed, fit_inputs
from span.decoding.calls import Carrier
from span.decoding.decoder import Decoder, chunks_up_to
from span.decoding.graphs import GraphDecoder
from span.decoding.opening import DEFAULT_STEPS, Candidate, check_steps, read_request, with_prompt
from span.decoding.prompts import Prompt, Prompts
from span.decoding.sessions import runtime
from span.errors import UsageError
from span.module import Module


def as_samples(
    model: Any,
    inputs: Inputs,
    data: Data,
    prompt: Prompt,
    steps: int | None,
    preprocessing: Preprocessing | None = None,
    seed: int = 0,
    options: Mapping[str, Any] = {},
) -> tuple[Inputs, Data]:
    """The `inputs` and the `data` that stand for all four. `options` are the importers'."""
    if prompt is None and steps is None:
        return inputs, data
    check_steps(steps)
    candidate, samples = Candidate(model, options), DataSet(inputs, data)
    decoder = candidate.decoder()
    if decoder is not None and (steps is not None or decoder.feeding.keeps_cache):
        prompts, _ = read_request([decoder], samples, prompt, seed)
        return _decoded(decoder, prompts, steps or DEFAULT_STEPS)
    if prompt is not None:
        samples = with_prompt([candidate], samples, prompt)
    if steps is None:
        return (None, samples) if samples.is_many else (samples.first, None)
    if candidate.ports is None or candidate.ports.mod.state:
        raise UsageError("this model keeps any state to itself, and only `run` and `compare` call it in a row")
    mod = candidate.ports.mod
    return None, [inputs for given in samples for inputs in _in_a_row(mod, given, steps, preprocessing, seed)]


def last_sample(inputs: Inputs, data: Data) -> Given:
    """For a tool that takes one. The last step has the longest cache."""
    *_, last = DataSet(inputs, data)
    return last


def _decoded(decoder: Decoder, prompts: Prompts, steps: int) -> tuple[Inputs, Data]:
    if isinstance(decoder, GraphDecoder):
        decoder = decoder.on(runtime(None, {}))
        if decoder.parts[-1].mod.state:
            raise UsageError("this model keeps its cache to itself, and only `run` and `compare` decode with it")
        each = [prompts] if decoder.feeding.takes_batches else [prompts.only(row) for row in range(len(prompts))]
        runs = (decoder.calls(one, chunks_up_to(one, decoder.feeding, decoder.choices(one, steps - 1))) for one in each)
        return None, [dict(call.inputs) for calls in runs for call in calls if call.source is decoder.parts[-1]]
    # A live model is imported from one call, and that is given the whole text.
    whole = prompts.extended(decoder.choices(prompts, steps - 1))
    [chunk] = chunks_up_to(whole, decoder.feeding, np.zeros((0, len(whole)), np.int64))
    if decoder.encoder_input is None:
        return {"input_ids": chunk.tokens, "attention_mask": chunk.mask}, None
    named = {
        decoder.encoder_input: whole.content,
        "attention_mask": whole.content_mask,
        "decoder_input_ids": chunk.tokens,
    }
    return {name: value for name, value in named.items() if value is not None}, None


def _in_a_row(mod: Module, given: Given, steps: int, preprocessing: Preprocessing | None, seed: int) -> list[Any]:
    carrier, sample = Carrier(mod), fit_inputs(mod, given, preprocessing)
    carrier.require_memory()
    return list(carrier.calls([completed(mod, sample, seed + number).values for number in range(steps)]))
