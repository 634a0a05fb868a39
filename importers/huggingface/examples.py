"""Arguments for a model of `transformers`, made from its configuration and the names that its `forward` takes."""

import inspect
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from span.boundary.named import Hints
from span.errors import InputError
from span.ir.dims import DimLike
from span.ir.dtypes import Array

_LENGTH = 8
_IMAGE_SIDE = 224
_SAMPLES_A_SECOND = 16000
# What a model computes on. The other inputs describe the tokens, and have their shape.
_CONTENTS = ("input_ids", "pixel_values", "input_features", "input_values")
_DESCRIBES = {
    "attention_mask": "input_ids",
    "token_type_ids": "input_ids",
    "position_ids": "input_ids",
    "decoder_attention_mask": "decoder_input_ids",
}


def example_inputs(model: Any, hints: Hints, title: str) -> dict[str, Any]:
    """By name. Those that the user gave by position come first, in that order."""
    parameters = inspect.signature(model.forward).parameters
    names = _beside(_usual_names(parameters, model.config), parameters, hints.beside)
    given = {names[key] if isinstance(key, int) and key < len(names) else key: x for key, x in hints.given.items()}
    names += [name for name in parameters if name not in names and (name in given or name in hints.shapes)]
    if not names:
        raise InputError(f"cannot make up inputs for {title}; give them by name, with --input NAME=FILE")
    maker = _Maker(model.config, hints, given)
    examples: dict[str, Any] = {name: maker.value(name) for name in names}
    # One call has no use for a cache.
    return examples | ({"use_cache": False} if "use_cache" in parameters or model.can_generate() else {})


def _usual_names(parameters: Collection[str], config: Any) -> list[str]:
    names = [name for name in parameters if name in _CONTENTS]
    further = {"attention_mask": "input_ids" in names, "decoder_input_ids": config.is_encoder_decoder}
    return names + [name for name, is_wanted in further.items() if is_wanted and name in parameters]


def _beside(usual: list[str], parameters: Collection[str], others: Collection[str]) -> list[str]:
    """If the model can take all the inputs of another, it takes the same masks and positions as that does."""
    if not others or not all(name in parameters and name in (*usual, *_DESCRIBES) for name in others):
        return usual
    kept = [name for name in usual if name not in _DESCRIBES or name in others]
    return kept + [name for name in others if name not in kept]


class _Maker:
    def __init__(self, config: Any, hints: Hints, given: dict[Any, Any]) -> None:
        self._config, self._hints, self._given = config, hints, given
        self._random = np.random.default_rng(0)
        stated = [*map(np.shape, given.values()), *hints.shapes.values(), *hints.beside.values()]
        self._batch = next((shape[0] for shape in stated if len(shape) > 1 and isinstance(shape[0], int)), 1)

    def value(self, name: str) -> Any:
        if name in self._given and name not in (*_CONTENTS, *_DESCRIBES, "decoder_input_ids"):
            return self._given[name]
        shape = self._shape(name)
        made = self._made_up(name, shape)
        return np.asarray(self._given[name], made.dtype) if np.shape(self._given.get(name, 0)) == shape else made

    def _made_up(self, name: str, shape: tuple[int, ...]) -> Array:
        if name.endswith("input_ids"):
            size = self._setting("text_config", "vocab_size") or 2
            # The first few ids are often special, and mean padding or the end.
            return self._random.integers(min(4, size - 1), size, shape, np.int64)
        if name == "position_ids":
            return np.broadcast_to(np.arange(shape[-1], dtype=np.int64), shape).copy()
        if name in _DESCRIBES:
            return np.full(shape, name != "token_type_ids", np.int64)
        return self._random.uniform(-1, 1, shape).astype(np.float32)

    def _shape(self, name: str) -> tuple[int, ...]:
        """The usual one, with the sizes that were stated. A given picture is later fitted to the fixed ones."""
        usual, fixed = self._usual_shape(name)
        given = np.shape(self._given.get(name, 0))
        sources: list[Sequence[DimLike]] = [self._hints.shapes.get(name, ()), self._hints.beside.get(name, ())]
        sources.append([None if axis in fixed else size for axis, size in enumerate(given)])
        alike = [shape for shape in (*sources, usual) if len(shape) == len(usual)]
        return tuple(next(size for size in sizes if isinstance(size, int)) for sizes in zip(*alike, strict=True))

    def _usual_shape(self, name: str) -> tuple[tuple[int, ...], Sequence[int]]:
        """With the axes that the configuration fixes."""
        batch, bins = self._batch, self._setting("audio_config", "num_mel_bins")
        if name in _DESCRIBES:
            return self._shape(_DESCRIBES[name]), ()
        if name.endswith("input_ids"):
            return (batch, min(_LENGTH, self._setting("text_config", "max_position_embeddings") or _LENGTH)), ()
        if name == "pixel_values":
            side = self._setting("vision_config", "image_size")
            sides = side if isinstance(side, list | tuple) else [side or _IMAGE_SIDE] * 2
            return (batch, self._setting("vision_config", "num_channels") or 3, *sides), (1, 2, 3) if side else (1,)
        if name == "input_features" and bins:
            # Whisper's second convolution halves the frames.
            return (batch, bins, 2 * self._setting("audio_config", "max_source_positions")), (1, 2)
        if name == "input_values":
            return ((batch, self._config.max_length, bins), (1, 2)) if bins else ((batch, _SAMPLES_A_SECOND), ())
        if name in self._given:
            return np.shape(self._given[name]), ()
        raise InputError(f"cannot make up the input {name!r}; give it with --input {name}=FILE")

    def _setting(self, part: str, name: str) -> Any:
        """A model of several parts has a configuration for each."""
        sides = ("decoder", "encoder") if part == "text_config" else ("encoder",)
        configs = [getattr(self._config, inner, None) for inner in (part, *sides)]
        return next(filter(None, (getattr(config, name, None) for config in (*configs, self._config))), None)
