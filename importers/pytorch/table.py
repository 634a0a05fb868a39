"""The one table of ATen converters, which TorchScript and torch.export share.

A converter's first parameter takes the schema's first argument. The others have the schema's names
and defaults, and their annotations say what they can take: an `Expr` gets numbers as constants, a
`DType` gets TorchScript's codes as dtypes, and a plain `int` or `float` must be known at import.
The keyword-only names `node` and `builder` get the source node and the driver. `aliasing`
declares the memory that the results share; `importers.pytorch.memory.aliasing` lists the choices.
"""

import functools
import inspect
import keyword
import typing
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from importers.common.converters import Converter, ConverterTable
from importers.common.nodes import SourceNode, Unsupported
from importers.common.static import static
from importers.pytorch.dtypes import dtype_of_code
from importers.pytorch.memory.aliasing import Aliasing
from importers.pytorch.nodes import TorchNode
from importers.pytorch.values import Number, Symbolic, without_symbolic
from span.errors import ConversionError
from span.ir.expr import Expr, const

_F = TypeVar("_F", bound=Callable[..., Any])
_Coercion = Callable[[Any], Any]
# A function is given the arguments by name, for an operator that is a view only for some.
_Declaration = Aliasing | Callable[[Mapping[str, Any]], Aliasing | None] | None

# These say where and how a tensor is stored, and nothing of its values.
_ABOUT_STORAGE = frozenset(
    {"device", "layout", "pin_memory", "memory_format", "non_blocking", "copy", "requires_grad", "generator"}
)


@dataclass(frozen=True)
class Updating:
    """A converter's results, with new values for the arguments that its operator changes besides."""

    results: Any
    updates: Mapping[str, Expr]


class AtenConverter(Converter):
    def __init__(self, function: Callable[..., Any], aliasing: _Declaration, ignored: Collection[str]) -> None:
        super().__init__(function, 0, {*_ABOUT_STORAGE, *ignored})
        self.aliasing = aliasing

    def aliasing_of(self, arguments: Mapping[str, Any]) -> Aliasing | None:
        return self.aliasing(arguments) if callable(self.aliasing) else self.aliasing

    @functools.cached_property
    def _coercions(self) -> dict[str, _Coercion]:
        parameters = inspect.signature(self.function).parameters
        return {name: _coercion(name, parameter.annotation) for name, parameter in parameters.items()}

    def arguments(self, node: SourceNode) -> dict[str, Any]:
        return {}

    def __call__(self, node: SourceNode, inputs: Sequence[Any], builder: object) -> Any:
        coercions = self._coercions
        bound = {name: value for name, value in (("node", node), ("builder", builder)) if name in coercions}
        for position, (name, value) in enumerate(inputs[0].items()):
            name = next(iter(coercions)) if position == 0 else f"{name}_" if keyword.iskeyword(name) else name
            if name in coercions:
                bound[name] = coercions[name](value)
            elif name not in self._ignored and value is not None:
                raise Unsupported(f"its argument {name!r} is not supported")
        try:
            return self.function(**bound)
        except TypeError:
            try:
                inspect.signature(self.function).bind(**bound)
            except TypeError as mismatch:
                raise ConversionError(f"the node does not fit its operator's definition: {mismatch}") from None
            raise


class AtenTable(ConverterTable):
    """Converters by operator, as in "max", or by one overload of it, as in "max.dim". "aten::" is understood."""

    def __init__(self) -> None:
        super().__init__()
        self._converters: dict[str, AtenConverter] = {}

    def __call__(  # type: ignore[override]
        self, *names: str, aliasing: _Declaration = None, ignored: Collection[str] = ()
    ) -> Callable[[_F], _F]:
        def add(function: _F) -> _F:
            for name in names:
                qualified = name if "::" in name else f"aten::{name}"
                assert qualified not in self._converters, f"{name} has two converters"
                self._converters[qualified] = AtenConverter(function, aliasing, ignored)
            return function

        return add

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._converters))

    def find(self, node: TorchNode) -> AtenConverter | None:
        """An in-place operator uses its functional twin's converter, and `view_copy` that of `view`."""
        name = node.functional_type
        found = self._converters.get(f"{name}.{node.overload or 'default'}") or self._converters.get(name)
        if found is None and name.endswith("_copy"):
            view = self.find(TorchNode("", name.removesuffix("_copy"), overload=node.overload))
            copying: Aliasing | None = "strided copy" if view and view.aliasing == "strided" else None
            return AtenConverter(view.function, copying, view._ignored) if view and view.aliasing else None
        return found

    def lookup(self, node: SourceNode) -> Converter:
        assert isinstance(node, TorchNode)
        if converter := self.find(node):
            return converter
        raise Unsupported(node.why_unsupported())


aten = AtenTable()


def _leaves(annotation: Any) -> set[Any]:
    if typing.get_origin(annotation) is np.dtype:
        return {np.dtype}
    return set().union(*map(_leaves, typing.get_args(annotation))) or {annotation}


def _coercion(name: str, annotation: Any) -> _Coercion:
    accepted = _leaves(annotation)

    def as_tensor(value: Any) -> Any:
        return const(value) if isinstance(value, Number) else without_symbolic(value)

    def as_known(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(as_known, value))
        value = without_symbolic(value)
        return static(value, f"its argument {name!r}").tolist() if isinstance(value, Expr) else value

    if accepted & {Symbolic, Any, inspect.Parameter.empty}:
        return lambda value: value
    if np.dtype in accepted:
        return lambda value: dtype_of_code(value) if isinstance(value, int) else value
    if Expr in accepted:
        return without_symbolic if accepted & {int, float} else as_tensor
    return as_known
