"""The records that say where an expression came from."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from span.errors import UsageError
from span.support.quoting import printable

# Paths may come from another machine, so a framework is known by the shape of its paths. A user's
# own folder may well be called "torch", so the package's name alone is not enough.
_LIBRARY_PATH = re.compile(
    r"""
      -packages/(torch|tensorflow\w*|(tf_)?keras|onnxscript|jax|jaxlib|flax|span|importers)/
    | (^|/)torch/((nn|fx|jit|export|onnx|autograd|amp|ao|utils|_[a-z]\w*)/|(functional|overrides|_\w+)\.py$)
    | (^|/)tensorflow(_core|_estimator)?/(python|lite/python)/
    | (^|/)(tf_)?keras/(src|engine|layers|saving|utils|backend)(/|\.py$)
    | (^|/)(jax/_src|flax/(core|linen|nnx))/
    | /lib/python3\.\d+/(?!site-packages|dist-packages)
    | ^<(eval_with_key|frozen\ )
    """,
    re.VERBOSE,
)
_OWN_FOLDERS = tuple(f"{Path(__file__).parents[2].as_posix()}/{name}/" for name in ("span", "importers"))

Columns: TypeAlias = tuple[int, int | None]

_LARGEST_SOURCE = 1 << 24
_LONGEST_SHOWN = 200

# Importers number their origins from zero; these stay clear of them.
_loose_ids = itertools.count(1 << 52)
next_span_id = itertools.count().__next__


@functools.lru_cache(maxsize=4096)
def is_library_file(file: str) -> bool:
    """Whether `file` belongs to a framework, Python or Modelspan, rather than to the model."""
    return is_own_file(file) or _LIBRARY_PATH.search(file.replace("\\", "/")) is not None


def is_own_file(file: str) -> bool:
    """Whether `file` belongs to the Modelspan that is running."""
    return file.replace("\\", "/").startswith(_OWN_FOLDERS)


class _Line(NamedTuple):
    file: str
    line: int
    function: str = ""


class Frame(_Line):
    """One line of a Python call stack, and the `columns` of the expression on it, if the framework kept them.

    They are its start and its end as Python counts them: in bytes of UTF-8, from 0. The end is None if the expression
    goes on to later lines. A frame unpacks and compares as its first three fields, so two calls on one line are equal.
    """

    columns: Columns | None = None

    def __new__(cls, file: str, line: int, function: str = "", *, columns: Columns | None = None) -> Frame:
        frame = tuple.__new__(cls, (file, line, function))
        if columns is not None:
            frame.columns = _checked_columns(columns)
        return frame

    def _replace(self, **changes: Any) -> Frame:
        return Frame(**{**self._asdict(), "columns": self.columns, **changes})

    @property
    def basename(self) -> str:
        return self.file.replace("\\", "/").rpartition("/")[2]

    @property
    def text(self) -> str:
        """The line itself, if its file is here. A model names the file, so only Python source is read."""
        return printable(_shown(self._source_line()))

    @property
    def underline(self) -> str:
        """Carets to print below `text`, under the expression. Empty if its columns are not known."""
        line = self._source_line() if self.columns else ""
        shown, marked = _shown(line), self.characters(line)
        if marked is None or not shown.isprintable():
            return ""
        start, end = (len(line[:at].lstrip().expandtabs(4)) for at in marked)
        return (" " * start + "^" * (end - start))[: len(shown)].rstrip()

    def characters(self, line: str) -> tuple[int, int] | None:
        """The expression's start and end in the text of its whole line. None if its columns do not fit that text."""
        if self.columns is None:
            return None
        encoded, (start, end) = line.rstrip().encode(errors="replace"), self.columns
        end = len(encoded) if end is None else end
        if not start < end <= len(encoded):
            return None
        return len(encoded[:start].decode(errors="ignore")), len(encoded[:end].decode(errors="ignore"))

    def _source_line(self) -> str:
        path = Path(self.file)
        try:
            if path.suffix != ".py" or not path.is_file() or path.stat().st_size > _LARGEST_SOURCE:
                return ""
            with path.open(encoding="utf-8", errors="replace") as file:
                return next(itertools.islice(file, self.line - 1, None), "")
        except (OSError, ValueError):
            return ""

    def __repr__(self) -> str:
        return super().__repr__() if self.columns is None else f"{super().__repr__()[:-1]}, columns={self.columns})"

    def __str__(self) -> str:
        return f"{printable(self.basename)}:{self.line}"


def _shown(line: str) -> str:
    return line.strip().expandtabs(4)[:_LONGEST_SHOWN]


def _checked_columns(columns: object) -> Columns:
    match columns:
        case [int(start), int() | None as end] if start >= 0 and (end is None or end >= start):
            return start, end
    raise UsageError(f"a frame's columns are a start from 0, and an end or None, not {columns!r}")


@dataclass(frozen=True, slots=True)
class Origin:
    """A node of a source model.

    `frames` run from the outermost call inside the model inwards. A `recovered` origin is a node
    of an earlier model, which the file remembers in a tensor's name or in metadata.
    """

    framework: str
    node: str
    op_type: str = ""
    scope: str = ""
    frames: tuple[Frame, ...] = ()
    id: int = field(default_factory=_loose_ids.__next__)
    recovered: bool = False

    @property
    def location(self) -> Frame | None:
        """The innermost frame in the model's own code."""
        return next((frame for frame in reversed(self.frames) if not is_library_file(frame.file)), None)

    def __hash__(self) -> int:
        return self.id


class Span:
    """The name of an expression in the source model's terms, and the nodes that it stands for.

    `origins` may hold other spans, whose origins are then shared rather than copied: fusing a long
    chain one link at a time stays linear.

    `is_result` says that the expression has the value of a result of its `node`, rather than of a
    part on the way to one. `id` tells a span from an equal one; a rebuilt expression keeps it.
    """

    __slots__ = ("_flat", "id", "is_result", "parts", "source_name")

    def __init__(self, source_name: str, origins: Iterable[Origin | Span] = (), *, is_result: bool = True) -> None:
        self.source_name = source_name
        self.parts = tuple(origins)
        self.is_result = is_result
        self.id = next_span_id()
        self._flat: tuple[Origin, ...] | None = None

    @property
    def origins(self) -> tuple[Origin, ...]:
        if self._flat is None:
            found: dict[Origin, None] = {}
            seen: set[int] = set()
            pending = list(reversed(self.parts))
            while pending:
                part = pending.pop()
                if isinstance(part, Origin):
                    found[part] = None
                elif part.id not in seen:
                    seen.add(part.id)
                    pending.extend(reversed(part.parts if part._flat is None else part._flat))
            self._flat = tuple(found)
        return self._flat

    @property
    def node(self) -> Origin | None:
        """The first origin: the node that the expression computes, or is a part of."""
        parts = self._own_parts()
        return parts[0] if parts and isinstance(parts[0], Origin) else next(iter(self.origins), None)

    @property
    def result_of(self) -> tuple[Origin, ...]:
        """The nodes whose result the expression is: its `node`, and the earlier model's node that it stands for.

        A node that is known to be only a part of the earlier one holds that in a span which is not a result.
        """
        if not self.is_result or self.node is None:
            return ()
        earlier = self._own_parts()[1:2]
        return self.node, *(origin for origin in earlier if isinstance(origin, Origin) and origin.recovered)

    @property
    def location(self) -> Frame | None:
        """The location of the first origin that has one."""
        return next(filter(None, (origin.location for origin in self.origins)), None)

    @property
    def scope(self) -> str:
        """The scope of the first origin that has one."""
        return next(filter(None, (origin.scope for origin in self.origins)), "")

    def named(self, source_name: str, *, is_result: bool = True) -> Span:
        """A new span with the same origins."""
        return Span(source_name, self.parts, is_result=is_result)

    def step(self) -> Span:
        """A new span with the same name and origins, for what is made on the way to this one's value."""
        return Span(self.source_name, (self,), is_result=False)

    def describe(self) -> str:
        """One line for an error message: the name, then op type, module and line where known."""
        op_type = self.origins[0].op_type if self.origins else ""
        details = ", ".join(filter(None, [op_type, self.scope and f"module {self.scope}"]))
        text = printable(self.source_name) + (f" ({printable(details)})" if details else "")
        return f"{text} at {self.location}" if self.location else text

    def _own_parts(self) -> tuple[Origin | Span, ...]:
        """What the span held before anything was fused into it."""
        parts = self.parts
        while parts and isinstance(parts[0], Span):
            parts = parts[0].parts
        return parts

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Span) and (self.source_name, self.origins) == (other.source_name, other.origins)

    def __hash__(self) -> int:
        return hash(self.source_name)

    def __repr__(self) -> str:
        return f"Span({self.source_name!r})"


SpanLike: TypeAlias = Span | Origin | str


def as_span(source: SpanLike) -> Span:
    """A span as it is; for an origin or a name, the span of that node."""
    if isinstance(source, Span):
        return source
    if not isinstance(source, Origin | str):
        raise UsageError(f"a span is made from a name, an Origin or a Span, not from {source!r}")
    origin = Origin("", source) if isinstance(source, str) else source
    return Span(origin.node, (origin,))


Relation: TypeAlias = Literal["equal", "related"]


class Absorption(NamedTuple):
    """A value with no expression of its own, and the span of the expression that stands for it.

    The survivor is matched by its `id`. Rebuilding an expression keeps its span, so an
    entry outlives every rewrite that does not remove the survivor too.

    By `relation`, the survivor is "equal" to the absorbed value, or only "related": the value is
    gone, and this is the nearest.
    """

    absorbed: Span
    survivor: Span
    relation: Relation = "equal"
