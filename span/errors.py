"""Every error that Modelspan raises."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from span.ir.expr import Expr
    from span.ir.spans import Origin, Span


class SpanError(Exception):
    """The base class. `span` is the part of the model at fault, where there is one."""

    def __init__(self, message: str, span: Span | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.span = span

    def at(self, span: Span | None) -> Self:
        """Name the part of the model at fault, unless a more precise place is already named."""
        if self.span is None:
            self.span = span
        return self

    @property
    def summary(self) -> str:
        """The message and the place, without the source line's text, which is read from this machine."""
        return self.message if self.span is None else f"{self.message}\n  in {self.span.describe()}"

    def __str__(self) -> str:
        text = self.span.location.text if self.span and self.span.location else ""
        return f"{self.summary}\n    {text}" if text else self.summary


class UsageError(SpanError):
    """An argument or option makes no sense."""


class InputError(UsageError):
    """The values, names, shapes or dtypes given for a model's inputs do not fit it."""


class MissingShapeError(InputError):
    """The model does not give the rank of the input called `name`, and perhaps not its dtype either."""

    def __init__(self, message: str, name: str = "", *, has_dtype: bool = True) -> None:
        super().__init__(message)
        self.name = name
        self.has_dtype = has_dtype


class OptionError(InputError):
    """The model has no use for an importer's `option`, or has nothing of the `name` that it holds."""

    def __init__(self, message: str, option: str = "", name: str | None = None) -> None:
        super().__init__(message)
        self.option = option
        self.name = name


class NotRunnableError(UsageError):
    """A runtime cannot be asked to run the model in this way, which says nothing against the file."""


class InvalidModelError(SpanError):
    """A file or object is damaged, or is not a model that can be opened."""


class MissingDependencyError(SpanError):
    """A framework or program that this job needs is not installed."""


class TypeCheckError(SpanError):
    """An op was applied to operands or attributes that it does not accept."""


class ConversionError(SpanError):
    """A converter could not translate its source node."""


class TargetError(SpanError):
    """A target or an export format cannot handle an expression."""


class ExecutionError(SpanError):
    """A model failed while it ran."""


class RefusalError(ExecutionError):
    """A framework or a runtime failed to open or to run the user's own model."""


class MissingSpanError(SpanError):
    """Some expressions have no span; `exprs` lists them."""

    def __init__(self, message: str, exprs: Sequence[Expr] = ()) -> None:
        super().__init__(message)
        self.exprs = list(exprs)


class UnsupportedOpError(SpanError):
    """Some source nodes have no converter; `nodes` lists the origin of each."""

    def __init__(self, message: str, nodes: Sequence[Origin] = (), reasons: Mapping[Origin, str] | None = None) -> None:
        super().__init__(message)
        self.nodes = list(nodes)
        self.reasons = dict(reasons or {})


def counted(count: int, noun: str) -> str:
    """`counted(1, "node")` is "1 node"; `counted(2, "node")` is "2 nodes"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
