"""What the user requires of the outputs, such as "logits:top1>=0.99"."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from span.errors import UsageError

METRICS = ("max_abs_error", "cosine", "sqnr_db", "top1", "kl")

_FORM = re.compile(r"\s*(?:(.+):)?\s*(\w+)\s*(<=|>=)\s*(\S+)\s*", re.DOTALL)


class Requirement(NamedTuple):
    """With no `output`, it holds for every output that has the metric."""

    output: str | None
    metric: str
    is_least: bool
    bound: float

    def holds(self, figure: float) -> bool:
        return figure >= self.bound if self.is_least else figure <= self.bound

    def __str__(self) -> str:
        return f"{self.metric}{'>=' if self.is_least else '<='}{self.bound:g}"


def parse_requirements(texts: Iterable[str] | str | None) -> list[Requirement]:
    return [_parsed(text) for text in ([texts] if isinstance(texts, str) else texts or ())]


def _parsed(text: str) -> Requirement:
    if not isinstance(text, str) or not (match := _FORM.fullmatch(text)):
        raise UsageError(f'a requirement is [OUTPUT:]METRIC<=X or >=X, such as "top1>=0.99" in quotes, not {text!r}')
    output, metric, relation, number = match.groups()
    if metric not in METRICS:
        raise UsageError(f"there is no metric {metric!r}; choose from {', '.join(METRICS)}")
    try:
        bound = float(number[:-1]) / 100 if number.endswith("%") else float(number)
    except ValueError:
        bound = math.nan
    if math.isnan(bound):
        raise UsageError(f"the requirement {text!r} must end in a number")
    return Requirement(output and output.strip(), metric, relation == ">=", bound)
