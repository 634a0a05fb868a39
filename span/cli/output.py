"""How commands write: colour on a terminal and plain text in a pipe, tables, JSON and progress."""

import contextlib
import json
import logging
import math
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import click

from span.ir.spans import Origin, Span
from span.support.progress import progress as progress
from span.support.rendering import Block, Table, as_text

FINDING = 1
BAD_INPUT = 2

json_option = click.option("--json", "as_json", is_flag=True, help="Write the report as JSON.")


def wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(record.getMessage(), err=True)


@contextlib.contextmanager
def echoed_log() -> Iterator[None]:
    """What the library tells along the way, such as a source map's coverage, goes to standard error, and only there."""
    logger, handler = logging.getLogger("span"), _ToStandardError()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


def echo_blocks(blocks: Iterable[Block]) -> None:
    click.echo(as_text(blocks, click.style) if wants_colour() else as_text(blocks))


def echo_table(header: Sequence[str], rows: Sequence[Sequence[object]], right: Collection[int] = ()) -> None:
    echo_blocks([Table(header, rows, right)])


def echo_json(report: object) -> None:
    """Strict JSON. Spans and origins become objects, and numbers that JSON lacks become strings."""
    click.echo(json.dumps(_plain(report), indent=2))


def _plain(value: Any) -> Any:
    match value:
        case Span():
            return {"source_name": value.source_name, "origins": _plain(value.origins)}
        case Origin():
            names = {"framework": value.framework, "node": value.node, "op_type": value.op_type, "scope": value.scope}
            return {**names, "location": value.location._asdict() if value.location else None}
        case dict():
            return {key: _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
        case float() if not math.isfinite(value):
            return str(value)
    return _plain(value.tolist()) if hasattr(value, "tolist") else value
