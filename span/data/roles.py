"""What an input is for, as far as its name and type say. Exporters agree on these names closely enough."""

import enum
import re

from span.ir.dtypes import is_integer, kind
from span.ir.types import TensorType, Type


class Role(enum.Enum):
    DATA = enum.auto()
    MASK = enum.auto()
    POSITIONS = enum.auto()
    LENGTH = enum.auto()
    PAST_LENGTH = enum.auto()
    TOTAL_LENGTH = enum.auto()
    LAST_POSITION = enum.auto()
    CACHE = enum.auto()
    USE_CACHE = enum.auto()
    STATE = enum.auto()
    SAMPLE_RATE = enum.auto()
    KEEP_PROBABILITY = enum.auto()


def _whole_word(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])({pattern})(?![a-z])")


# The first that matches holds.
_OF_ANY = (
    (re.compile("mask"), Role.MASK),
    (re.compile("keep_?prob"), Role.KEEP_PROBABILITY),
    (_whole_word("use_cache|use_past"), Role.USE_CACHE),
)
_OF_INTEGERS = (
    (_whole_word("seqlens_k"), Role.LAST_POSITION),
    (_whole_word(r"past_\w*len(gth)?s?|start_pos"), Role.PAST_LENGTH),
    (_whole_word(r"total_\w*len(gth)?s?"), Role.TOTAL_LENGTH),
    (_whole_word("positions?|pos_ids|input_pos"), Role.POSITIONS),
    (_whole_word("(seq|i|x)?(lengths?|lens?)"), Role.LENGTH),
    (_whole_word("sr|sampl(e|ing)_rate"), Role.SAMPLE_RATE),
)
_CACHE = _whole_word("past|(kv_?)?caches?|key_values?")
_STATE = _whole_word(r"state|[hc]\d?")


def role_of(name: str, type_: Type) -> Role:
    if not isinstance(type_, TensorType) or kind(type_.dtype) == "string":
        return Role.DATA
    words = snake_case(name)
    counts = is_integer(type_.dtype) and type_.dtype.itemsize > 2
    for pattern, role in (*_OF_ANY, *(_OF_INTEGERS if counts else ())):
        if pattern.search(words):
            return role
    if len(type_.shape) > 2 and _CACHE.search(words):
        return Role.CACHE
    return Role.STATE if _STATE.search(words) else Role.DATA


def words_of(name: str) -> set[str]:
    return set(re.findall("[a-z]+", snake_case(name)))


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def is_of_encoder(name: str) -> bool:
    """Whether an input of a decoder describes the encoder's sequence, which has no past."""
    return "encoder" in name.lower() or "cross" in name.lower()
