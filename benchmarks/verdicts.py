"""What `compare` says of a source and its converted twin, as the fault benchmarks score it."""

import traceback
from pathlib import Path
from typing import NamedTuple

import span


class Verdict(NamedTuple):
    """`status` is the report's, or "crash". `named` is the twin's node at the first divergence, if there is one."""

    status: str
    named: str | None = None
    detail: str = ""

    def __str__(self):
        return "; ".join(filter(None, [self.status, self.named, self.detail]))


def _compare(first, second, data):
    return span.compare(first, second, data=data, on="none")


def _node(place):
    return place.origins[0].node if place and place.origins else "no node"


def judge(load_source, twin, data, twin_first=False):
    try:
        source = load_source()
        report = _compare(twin, source, data) if twin_first else _compare(source, twin, data)
    except Exception as error:  # A refusal counts as a crash too: the twin's own runtime runs it.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return Verdict("crash", detail=f"{error!r:.300} at {Path(frame.filename).name}:{frame.lineno}")
    status = report.status
    if (row := report.first_divergence) is None:
        return Verdict(status)
    own, other = (row.span, row.other_span) if twin_first else (row.other_span, row.span)
    return Verdict(status, _node(own), f"paired with {_node(other)}; {len(report.faults)} in all; {row.note}")
