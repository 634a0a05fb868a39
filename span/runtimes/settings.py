"""Reading a runtime's options, which are text when they come from the command line."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from span.errors import UsageError

DEFAULT_TIMEOUT = 300.0
# What the operating systems' timers can hold.
_LONGEST_TIMEOUT = 1e6


def count(name: str, value: Any) -> int | None:
    """A whole number of at least 1, if one was given."""
    if value is None:
        return None
    if not str(value).isdecimal() or not 1 <= int(value) < 2**31:
        raise UsageError(f"the option {name} is a whole number of at least 1, not {value!r}")
    return int(value)


def seconds(value: Any) -> float:
    try:
        limit = float(value)
    except (TypeError, ValueError):
        limit = math.nan
    if not limit > 0:
        raise UsageError(f"the option timeout is a number of seconds above 0, not {value!r}")
    return min(limit, _LONGEST_TIMEOUT)


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    if (word := str(value).lower()) not in choices:
        raise UsageError(f"the option {name} is one of {', '.join(choices)}, not {value!r}")
    return word


def texts(options: Mapping[str, Any], true: str = "1", false: str = "0") -> dict[str, str]:
    return {key: true if value is True else false if value is False else str(value) for key, value in options.items()}


def refuse_unknown(runtime: str, unknown: Collection[str], known: str) -> None:
    if unknown:
        raise UsageError(f"the {runtime} runtime has no option {min(unknown)!r}; it takes {known}")
