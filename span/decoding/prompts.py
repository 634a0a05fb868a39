"""What a language model is asked: rows of tokens, and the text or the sound that its encoder reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np

from span.boundary.named import NamedModel
from span.data.given import Given
from span.data.pictures import Picture
from span.data.preprocessing import Preprocessing
from span.data.sounds import Sound
from span.errors import InputError, InvalidModelError, UsageError, counted
from span.ir.dtypes import Array, is_integer

# What `prompt=` takes: a text, a list of token ids, or a list of either.
Prompt: TypeAlias = str | Sequence[int] | Sequence[str | Sequence[int]] | Array | None

_MADE_UP_LENGTH = 8
# The first few ids are often special, and mean padding or the end.
_FIRST_PLAIN_ID = 4


@dataclass(frozen=True)
class Prompts:
    """The decoder starts from `rows`. An encoder reads `content`, with a `content_mask` if that is text.

    `labels` are the prompts as a report shows them, and `others` are further inputs that the user gave by name.
    """

    rows: Sequence[Sequence[int]]
    labels: Sequence[str]
    pad: int = 0
    content: Array | None = None
    content_mask: Array | None = None
    others: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.rows)

    def only(self, row: int) -> Self:
        content, mask = (None if x is None else x[[row]] for x in (self.content, self.content_mask))
        return replace(self, rows=[self.rows[row]], labels=[self.labels[row]], content=content, content_mask=mask)

    def extended(self, tokens: Array) -> Self:
        """With these tokens, which are (steps, batch), as a part of the prompt."""
        return replace(self, rows=[[*row, *more] for row, more in zip(self.rows, tokens.T.tolist(), strict=True)])


class Vocabulary:
    """Between text and tokens, by the first tokenizer in these folders. `settings` are the model's configuration."""

    def __init__(self, folders: Sequence[NamedModel], settings: Mapping[str, Any]) -> None:
        self._folders, self.settings = folders, settings

    def encode(self, text: str) -> list[int]:
        if (tokenizer := self.find("tokenizer")) is None:
            raise UsageError(
                "a prompt in words needs a tokenizer, and no model here has one in its folder. "
                "Save it there with save_pretrained, or give the prompt as token ids, as in --input input_ids=1,15,7"
            )
        return list(tokenizer(text)["input_ids"])

    def decode(self, tokens: Sequence[int]) -> str:
        """Without a tokenizer, the ids themselves."""
        tokenizer = self.find("tokenizer")
        if tokenizer is None:
            return " ".join(map(str, tokens))
        return str(tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))

    def written(self, tokens: Sequence[int]) -> str:
        """The text up to its end."""
        ends = self.special("eos")
        return self.decode(tokens[: next((at + 1 for at, token in enumerate(tokens) if token in ends), None)])

    def special(self, name: str) -> list[int]:
        ids = np.ravel(self.settings.get(f"{name}_token_id", ()))
        return [int(id_) for id_ in ids if is_integer(ids.dtype) and id_ >= 0]

    def find(self, what: str) -> Any:
        """The "tokenizer" or the "processor", or None."""
        for folder in self._folders:
            if folder.has(what):
                return getattr(folder, what)()
        return None


def read_prompts(
    prompt: Prompt,
    samples: Sequence[Given],
    vocabulary: Vocabulary,
    encoder: tuple[str, Sequence[object]] | None,
    seed: int,
) -> Prompts:
    """Tokens may also come among the `samples`, and are made up from `seed` if nothing gives them.

    `encoder` is the name of the input that the model's encoder reads and its shape, as far as that is known.
    """
    main, shape = encoder or ("input_ids", ())
    others = {name: value for name, value in samples[0].named.items() if name not in (main, "attention_mask")}
    pad = next(iter(vocabulary.special("pad")), 0)
    if "ids" not in main and len(shape) != 2:
        features, labels, notes = _encoder_features(samples, main, vocabulary, shape, seed)
        return Prompts(_beginnings(prompt, vocabulary, len(features)), labels, pad, features, None, others, notes)
    asked, notes = _asked(prompt, samples, main, vocabulary, seed)
    rows = [_tokens(one, vocabulary) for one in asked]
    labels = [one if isinstance(one, str) else vocabulary.decode(one) for one in asked]
    if encoder is None:
        return Prompts(rows, labels, pad, others=others, notes=notes)
    content, mask = _padded(rows, pad, shape)
    return Prompts([[_start(vocabulary)]] * len(rows), labels, pad, content, mask, others, notes)


def _asked(
    prompt: Prompt, samples: Sequence[Given], main: str, vocabulary: Vocabulary, seed: int
) -> tuple[list[str | list[int]], list[str]]:
    """The prompts, with a note if they were made up."""
    given = [row for sample in samples for row in _token_rows(sample, main)]
    if prompt is not None and given:
        raise UsageError("the prompt and the inputs both give the tokens, so give only one of the two")
    if prompt is not None or given:
        return given or _listed(prompt), []
    size = vocabulary.settings.get("vocab_size") or 2 * _FIRST_PLAIN_ID
    tokens = np.random.default_rng(seed).integers(min(_FIRST_PLAIN_ID, size - 1), size, _MADE_UP_LENGTH)
    return [tokens.tolist()], [f"the prompt was made up from seed {seed}"]


def tokenized(prompt: Prompt, vocabulary: Vocabulary, shape: Sequence[object] = ()) -> tuple[Array, Array]:
    """For a model that reads a text in one call, the tokens and their mask. `shape` is that of its tokens."""
    rows = [_tokens(one, vocabulary) for one in _listed(prompt)]
    return _padded(rows, next(iter(vocabulary.special("pad")), 0), shape)


def _listed(prompt: Any) -> list[str | list[int]]:
    prompt = prompt.tolist() if hasattr(prompt, "tolist") else prompt
    is_one = isinstance(prompt, str) or _is_ids(prompt)
    rows = [prompt] if is_one else list(prompt) if isinstance(prompt, list | tuple) else []
    rows = [row.tolist() if hasattr(row, "tolist") else row for row in rows]
    if not rows or not all(isinstance(row, str) or _is_ids(row) for row in rows):
        raise UsageError("a prompt is a text or a list of token ids, and several are a list of those")
    return [row if isinstance(row, str) else list(map(int, row)) for row in rows]


def _is_ids(row: object) -> bool:
    is_list = isinstance(row, list | tuple) and bool(row)
    return is_list and all(isinstance(x, int | np.integer) and not isinstance(x, bool) for x in row)  # type: ignore[attr-defined]


def _tokens(prompt: str | list[int], vocabulary: Vocabulary) -> list[int]:
    tokens = (vocabulary.encode(prompt) or vocabulary.special("bos")[:1]) if isinstance(prompt, str) else prompt
    if not tokens:
        raise InputError(f"the prompt {prompt!r} has no tokens, and the model has none to begin a text with")
    size = vocabulary.settings.get("vocab_size")
    if outside := [token for token in tokens if token < 0 or (isinstance(size, int) and token >= size)]:
        raise InputError(f"the prompt has the token {outside[0]}, which the model's vocabulary of {size} does not")
    return tokens


def _main_value(sample: Given, name: str) -> Any:
    if len(sample.positional) > 1:
        raise InputError(f"while decoding, only {name} goes by position; give the other inputs by name")
    return sample.positional[0] if sample.positional else sample.named.get(name)


def _token_rows(sample: Given, name: str) -> list[str | list[int]]:
    """Without the padding that a mask beside them marks."""
    if (value := _main_value(sample, name)) is None:
        return []
    if isinstance(value, Sound) or not is_integer((tokens := np.atleast_2d(np.asarray(value))).dtype):
        raise InputError(f"the model reads text, so {name} must be token ids; or give a prompt")
    mask = np.atleast_2d(np.asarray(sample.named.get("attention_mask", np.ones_like(tokens))))
    if mask.shape != tokens.shape:
        raise InputError(f"attention_mask has the shape {mask.shape}, and {name} has {tokens.shape}")
    return _listed([row[keeps != 0] for row, keeps in zip(tokens, mask, strict=True)])


def _padded(rows: Sequence[Sequence[int]], pad: int, shape: Sequence[object]) -> tuple[Array, Array]:
    longest = max(map(len, rows))
    width = shape[1] if shape[1:] and isinstance(shape[1], int) else longest
    if longest > width:
        raise InputError(f"the model takes {counted(width, 'token')}, and the prompt has {longest}")
    tokens = np.array([[*row, *[pad] * (width - len(row))] for row in rows], np.int64)
    return tokens, (np.arange(width) < np.array([[len(row)] for row in rows])).astype(np.int64)


def _start(vocabulary: Vocabulary) -> int:
    if starts := vocabulary.special("decoder_start") or vocabulary.special("bos"):
        return starts[0]
    raise InvalidModelError("no config.json beside the model says which token its decoder starts from")


def _encoder_features(
    samples: Sequence[Given], main: str, vocabulary: Vocabulary, shape: Sequence[object], seed: int
) -> tuple[Array, list[str], list[str]]:
    """For an encoder of sounds or pictures: a batch, a label for each of its rows, and notes on how it was made."""
    notes: list[str] = []
    given = [(sample, value) for sample in samples if (value := _main_value(sample, main)) is not None]
    if batches := [(sample, _features(value, vocabulary, len(shape), notes)) for sample, value in given]:
        if len({batch.shape[1:] for _, batch in batches}) > 1:
            raise InputError("the encoder's inputs have different shapes, so they cannot be one batch")
        labels = [sample.label or "the input" for sample, batch in batches for _ in batch]
        return np.concatenate([batch for _, batch in batches]), labels, notes
    sizes = [dim for dim in shape[1:] if isinstance(dim, int)]
    if len(sizes) + 1 != len(shape):
        raise InputError("the model's encoder reads no text, so give it a sound, a picture or an array with --input")
    made_up = np.random.default_rng(seed).uniform(-1, 1, [1, *sizes]).astype(np.float32)
    return made_up, ["made-up features"], [f"the encoder's input was made up from seed {seed}"]


def _beginnings(prompt: Prompt, vocabulary: Vocabulary, count: int) -> list[list[int]]:
    """Beside a sound or a picture, a prompt is the beginning of the decoder's text."""
    if prompt is None:
        return [[_start(vocabulary)]] * count
    ends = vocabulary.special("eos")
    rows = [[token for token in _tokens(one, vocabulary) if token not in ends] for one in _listed(prompt)]
    if len(rows) not in (1, count) or len(set(map(len, rows))) > 1:
        raise InputError("beside a sound or a picture, give one prompt, or one of the same length for each")
    return rows * (count // len(rows))


def _features(value: Any, vocabulary: Vocabulary, rank: int, notes: list[str]) -> Array:
    """A batch of them. A sound or a picture goes through the model's own processor."""
    if not isinstance(value, Sound | Picture):
        array = np.asarray(value, np.float32)
        return array[None] if array.ndim < rank else array
    if (processor := vocabulary.find("processor")) is None:
        raise InputError("no model here has a preprocessor_config.json, so give the encoder's features as an array")
    if isinstance(value, Picture):
        made = getattr(processor, "image_processor", processor)(value.image.convert("RGB"), return_tensors="np")
    else:
        extractor = getattr(processor, "feature_extractor", processor)
        rate = extractor.sampling_rate
        waves, steps = value.as_array(value.usual_type, Preprocessing(sample_rate=rate))
        made = extractor(waves[0], sampling_rate=rate, return_tensors="np")
        notes.append(f"{', '.join(steps[:-1])}, then through the model's own feature extractor")
    return np.asarray(next(iter(made.values())), np.float32)
