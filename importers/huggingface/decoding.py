"""Decoding with a live model of `transformers`, which keeps its cache in whatever class it likes."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from span.boundary.decoding import Chunk, chunk_inputs
from span.errors import RefusalError
from span.ir.dtypes import Array
from span.support.quoting import printable

# Its name depends on the release and on the family.
_CACHES = ("cache", "past_key_values", "cache_params", "state")


class TransformersModel:
    def __init__(self, model: Any) -> None:
        self._model = model
        self.encoder_input: str | None = model.main_input_name if model.config.is_encoder_decoder else None
        self.folder = Path(model.name_or_path) if os.path.isdir(model.name_or_path) else None
        configs = model.config.get_text_config(decoder=True), model.config, model.generation_config
        self.settings = {key: x for config in configs for key, x in config.to_dict().items() if x is not None}

    def start(self, context: Mapping[str, Array]) -> Callable[[Chunk], Array]:
        device = self._model.device
        calls = _Calls(self._model, {name: torch.tensor(value, device=device) for name, value in context.items()})

        def call(chunk: Chunk) -> Array:
            try:
                with torch.no_grad():
                    logits = calls(*(torch.tensor(field, device=device) for field in chunk))
            except Exception as error:  # the model's own code may raise anything
                raise RefusalError(f"torch cannot run it: {type(error).__name__}: {printable(str(error))}") from error
            last: Array = logits.flatten(0, 1)[chunk.places(every=False)].float().cpu().numpy()
            return last

        return call

    def unrolled(
        self, context: Mapping[str, Array], chunks: Sequence[Chunk], places: Array
    ) -> tuple[Any, Mapping[str, Array]]:
        inputs = dict(context)
        for number, chunk in enumerate(chunks):
            inputs.update(zip(chunk_inputs(number), chunk, strict=True))
        return _Unrolled(self._model, list(context), len(chunks), places), inputs


class _Calls:
    """One call after another, as `generate` makes them."""

    def __init__(self, model: Any, context: Mapping[str, Any]) -> None:
        self._model = model
        self._accepted = inspect.signature(model.forward).parameters
        self._context = {name: x.to(model.dtype) if x.is_floating_point() else x for name, x in context.items()}
        self._carried: dict[str, Any] = {}

    def __call__(self, tokens: Any, mask: Any, positions: Any) -> Any:
        given = {"decoder_input_ids": tokens} if self._model.config.is_encoder_decoder else self._own(tokens, mask)
        if "position_ids" in self._accepted and "input_ids" in given:
            given["position_ids"] = positions
        result = self._model(**self._context, **self._carried, **given, use_cache=True, return_dict=True)
        self._carried |= {name: value for name, value in result.items() if name in _CACHES}
        if not self._carried:
            raise ValueError("the model gives no cache")
        if "encoder_last_hidden_state" in result and "encoder_outputs" not in self._carried:
            self._carried["encoder_outputs"] = (result["encoder_last_hidden_state"],)
            del self._context[self._model.main_input_name]
        return result["logits"]

    def _own(self, tokens: Any, mask: Any) -> dict[str, Any]:
        """A recurrent state has forgotten the earlier tokens, so its mask is for the new ones alone."""
        covers_past = "position_ids" in self._accepted or not getattr(self._model, "_is_stateful", False)
        return {"input_ids": tokens, "attention_mask": mask if covers_past else mask[:, -tokens.shape[1] :]}


class _Unrolled(torch.nn.Module):  # type: ignore[misc]
    """It holds the model's parts as its own, so that they keep their paths."""

    def __init__(self, model: Any, context: Sequence[str], count: int, places: Array) -> None:
        super().__init__()
        self._modules, self._parameters, self._buffers = model._modules, model._parameters, model._buffers
        self.training = model.training
        self._start: Callable[[Any], _Calls] = lambda inputs: _Calls(model, {name: inputs[name] for name in context})
        self._count, self._places = count, places.tolist()

    def forward(self, **inputs: Any) -> dict[str, Any]:
        calls = self._start(inputs)
        for number in range(self._count):
            logits = calls(*(inputs[name] for name in chunk_inputs(number)))
        return {"logits": logits.flatten(0, 1)[self._places]}
