"""TorchScript's built-in functions on lists, tuples, dicts, strings and numbers.

Each takes the heap, then the node's inputs as the program's own values.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from importers.common.builder import AlwaysFails
from importers.common.nodes import Unsupported
from importers.pytorch.dtypes import code_of_dtype
from importers.pytorch.evaluation import numbers
from importers.pytorch.evaluation.numbers import calculate
from importers.pytorch.memory.aliasing import derived
from importers.pytorch.values import (
    UNINITIALIZED,
    Dict,
    Heap,
    List,
    Maybe,
    RankIsAsked,
    Symbolic,
    Tensor,
    as_number,
    number_expr,
)
from span import ops
from span.ir.dtypes import is_float
from span.ir.expr import Expr

_F = TypeVar("_F", bound=Callable[..., Any])

BUILTINS: dict[str, Callable[..., Any]] = {}
# These share their names with operators on tensors.
ON_PLAIN_VALUES: dict[str, Callable[..., Any]] = {}

_LONGEST_LIST = 1 << 20


def _builtin(*kinds: str, table: dict[str, Callable[..., Any]] = BUILTINS) -> Callable[[_F], _F]:
    def add(function: _F) -> _F:
        table.update(dict.fromkeys(kinds, function))
        return function

    return add


def _plain(*kinds: str) -> Callable[[_F], _F]:
    return _builtin(*kinds, table=ON_PLAIN_VALUES)


def _known(value: Any) -> Any:
    if isinstance(value, Symbolic | Tensor) or value is UNINITIALIZED:
        raise Unsupported("it needs a value that is only known at run time")
    return value


def _items(container: Any) -> Any:
    return (
        container.items
        if isinstance(container, List)
        else container.value
        if isinstance(container, Dict)
        else container
    )


def _sequence(heap: Heap, items: List) -> Expr:
    return (
        items.value
        if isinstance(items.value, Expr)
        else ops.sequence(*(heap.read(item.pinned()) for item in items.items))
    )


def _on_numbers(name: str) -> Callable[..., Any]:
    return lambda _, *operands: calculate(name, *operands)


_RENAMED = {"div": "truediv", "remainder": "mod", "__not__": "not", "__lshift__": "lshift", "__rshift__": "rshift"}
_RENAMED |= {"__and__": "and", "__or__": "or", "__xor__": "xor"}
ON_PLAIN_VALUES.update({f"aten::{name}": _on_numbers(name) for name in numbers.NAMES})
ON_PLAIN_VALUES.update({f"aten::{kind}": _on_numbers(name) for kind, name in _RENAMED.items()})
ON_PLAIN_VALUES["aten::pow"] = lambda _, base, exponent: calculate("pow", calculate("float", base), exponent)
ON_PLAIN_VALUES["aten::round"] = lambda _, value: calculate("float", calculate("round", value))
ON_PLAIN_VALUES["prim::abs"] = _on_numbers("abs")
for _name in ("lower", "upper", "strip", "startswith", "endswith", "replace", "find"):
    ON_PLAIN_VALUES[f"aten::{_name}"] = lambda _, text, *rest, name=_name: _string_method(name, text, rest)

BUILTINS.update(
    {
        "prim::ListConstruct": lambda _, *items: List(items),
        "prim::TupleConstruct": lambda _, *items: items,
        "prim::DictConstruct": lambda _, *flat: Dict(dict(zip(map(_known, flat[::2]), flat[1::2], strict=True))),
        "prim::TupleUnpack": lambda _, items: list(items),
        "prim::Uninitialized": lambda _: UNINITIALIZED,
        "prim::device": lambda _, tensor: "cpu",
        "aten::device": lambda _, *description: "cpu",
        "prim::type": lambda _, device: "cpu",
        "prim::layout": lambda _, tensor: 0,
        "prim::is_cpu": lambda _, tensor: True,
        "prim::dtype": lambda heap, tensor: code_of_dtype(heap.read(tensor).dtype),
        "aten::is_floating_point": lambda heap, tensor: is_float(heap.read(tensor).dtype),
        "aten::is_complex": lambda heap, tensor: heap.read(tensor).dtype.kind == "c",
        "aten::is_scripting": lambda _: True,
        "aten::dict": lambda _, pairs=(): Dict(dict(_items(pairs))),
        "aten::keys": lambda _, mapping: List(tuple(mapping.value)),
        "aten::values": lambda _, mapping: List(tuple(mapping.value.values())),
        "aten::items": lambda _, mapping: List(tuple(mapping.value.items())),
        "aten::get": lambda _, mapping, key, default=None: mapping.value.get(_known(key), default),
        "aten::extend": lambda heap, items, more: heap.set(items, items.items + more.items),
        "aten::reverse": lambda heap, items: heap.set(items, items.items[::-1]),
        "aten::clear": lambda heap, container: heap.set(container, () if isinstance(container, List) else {}),
        "aten::str": lambda _, value: _text(value),
        "aten::__derive_index": lambda _, index, start, step: calculate("add", start, calculate("mul", index, step)),
    }
)
for _kind in ("is_cuda", "is_nested", "is_sparse", "is_quantized", "is_meta", "is_mps", "is_mkldnn", "requires_grad"):
    BUILTINS[f"prim::{_kind}"] = lambda *_: False
for _kind in ("is_grad_enabled", "is_autocast_enabled", "is_autocast_cpu_enabled", "has_torch_function"):
    BUILTINS[f"aten::{_kind}"] = lambda *_: False
for _kind in ("aten::warn", "prim::Print", "aten::set_grad_enabled"):
    BUILTINS[_kind] = lambda *_: None


def _string_method(name: str, text: str, rest: tuple[Any, ...]) -> Any:
    # TorchScript spells "to the end" as -1.
    return getattr(_known(text), name)(*(rest[:-1] if rest[-1:] == (-1,) else rest))


def _text(value: Any) -> str:
    if isinstance(value, List) and isinstance(value.value, tuple):
        return f"[{', '.join(map(_text, value.items))}]"
    return str(value) if isinstance(value, str | int | float | None) else "?"


@_builtin("aten::format")
def _format(_: Heap, template: Any, *values: Any) -> str:
    pieces = _text(template).split("{}")
    return "".join(piece + filler for piece, filler in zip(pieces, [*map(_text, values), ""], strict=False))


@_builtin("prim::RaiseException")
def _raise(_: Heap, message: Any, kind: Any = None) -> None:
    raise AlwaysFails(f"the model raises {str(kind or 'an error').removeprefix('builtins.')}: {_text(message)}")


@_builtin("prim::unchecked_cast", "prim::unchecked_unwrap_optional", "aten::_unwrap_optional")
def _unwrap(_: Heap, value: Any) -> Any:
    return Tensor.of(ops.optional_value(value.expr)).pinned() if isinstance(value, Maybe) else value


@_builtin("aten::__isnot__")
def _is_not(_: Heap, a: Any, b: Any) -> Any:
    if isinstance(a, Maybe) or isinstance(b, Maybe):
        if a is not None and b is not None:
            raise Unsupported("it compares the identity of a tensor that may be None")
        return as_number(ops.optional_has_value((a or b).expr))
    return calculate("ne", a, b) if isinstance(a, Symbolic) and b is not None else a is not b


BUILTINS["aten::__is__"] = lambda heap, a, b: calculate("not", _is_not(heap, a, b))


class _HollowShape(List):
    """The sizes of a tensor that may be the placeholder `torch.zeros(0)`, and then has only one."""

    __slots__ = ("is_placeholder",)

    def __init__(self, sizes: tuple[Any, ...], is_placeholder: Any) -> None:
        super().__init__(sizes)
        self.is_placeholder = is_placeholder


@_builtin("aten::list")
def _as_list(_: Heap, items: Any) -> List:
    if isinstance(items, _HollowShape):
        return _HollowShape(items.value, items.is_placeholder)
    return List(items.value if isinstance(items, List) else tuple(items))


@_builtin("aten::len")
def _length(heap: Heap, value: Any) -> Any:
    if isinstance(value, Tensor):
        return as_number(ops.size(heap.read(value), 0))
    if isinstance(value, List) and isinstance(value.value, Expr):
        return as_number(ops.sequence_length(value.value))
    length = len(_items(value))
    return calculate("ite", value.is_placeholder, 1, length) if isinstance(value, _HollowShape) else length


def is_hollow(value: Any) -> bool:
    return isinstance(value, Tensor) and value.storage.hollow and value.view is None


def _is_placeholder(heap: Heap, tensor: Tensor) -> Any:
    if not is_hollow(tensor):
        return False
    if not heap.tracks_placeholders:
        raise RankIsAsked
    if tensor.storage.is_placeholder is None:
        raise Unsupported("it asks for the rank of a tensor that starts out empty and has another rank later")
    return as_number(tensor.storage.is_placeholder)


@_builtin("aten::dim")
def _rank(heap: Heap, tensor: Tensor) -> Any:
    return calculate("ite", _is_placeholder(heap, tensor), 1, heap.read(tensor).rank)


@_builtin("prim::shape")
def sizes(heap: Heap, tensor: Tensor, axis: Any = None) -> Any:
    """One size, or all of them. A placeholder's first axis is also its last, and has size 0."""
    found = list(map(as_number, ops.sizes(heap.read(tensor))))
    if is_hollow(tensor) and axis in (None, -1):
        found[-1] = calculate("ite", _is_placeholder(heap, tensor), 0, found[-1])
    if axis is not None:
        return _get_item(heap, tuple(found), axis)
    return _HollowShape(tuple(found), _is_placeholder(heap, tensor)) if is_hollow(tensor) else List(tuple(found))


@_builtin("aten::__getitem__", "prim::TupleIndex")
def _get_item(heap: Heap, container: Any, index: Any) -> Any:
    if isinstance(container, List) and (isinstance(index, Symbolic) or isinstance(container.value, Expr)):
        if isinstance(container.value, Expr) or all(isinstance(item, Tensor) for item in container.value):
            return Tensor.of(ops.sequence_at(_sequence(heap, container), number_expr(index))).pinned()
        return as_number(ops.select(ops.stack(list(map(number_expr, container.items))), 0, index.expr))
    try:
        return _items(container)[_known(index)]
    except LookupError:
        raise AlwaysFails(f"the model looks up {index!r}, which is not there") from None


@_builtin("aten::_set_item")
def _set_item(heap: Heap, container: List | Dict, index: Any, item: Any) -> List | Dict:
    if isinstance(container, List) and (isinstance(index, Symbolic) or isinstance(container.value, Expr)):
        heap.set(container, ops.sequence_set(_sequence(heap, container), heap.read(item.pinned()), number_expr(index)))
        return container
    contents: Any = dict(container.value) if isinstance(container, Dict) else list(container.value)
    contents[_known(index)] = item
    heap.set(container, contents if isinstance(container, Dict) else tuple(contents))
    return container


@_builtin("aten::insert")
def _insert(heap: Heap, items: List, index: Any, item: Any) -> List:
    if isinstance(items.value, Expr) and index is None:
        heap.set(items, ops.sequence_insert(items.value, heap.read(item.pinned())))
    else:
        at = len(items.items) if index is None else _known(index)
        heap.set(items, (*items.items[:at], item, *items.items[at:]))
    return items


BUILTINS["aten::append"] = lambda heap, items, item: _insert(heap, items, None, item)


@_builtin("aten::pop")
def _pop(heap: Heap, container: List | Dict, index: Any, *default: Any) -> Any:
    contents: Any = dict(container.value) if isinstance(container, Dict) else list(container.items)
    item = contents.pop(_known(index), *default)
    heap.set(container, contents if isinstance(container, Dict) else tuple(contents))
    return item


@_builtin("aten::__contains__")
def _contains(heap: Heap, container: Any, item: Any) -> Any:
    if isinstance(container, List):
        return _fold("or", [_equal(heap, candidate, item) for candidate in container.items], False)
    return _known(item) in _items(container)


@_builtin("aten::__range_length")
def _range_length(_: Heap, start: Any, stop: Any, step: Any) -> Any:
    return calculate("max", calculate("neg", calculate("floordiv", calculate("sub", start, stop), step)), 0)


@_builtin("prim::data")
def _data(heap: Heap, tensor: Tensor) -> Tensor:
    value = heap.read(tensor)
    return derived("view", tensor, value, value, lambda source: source, {})


@_builtin("prim::NumToTensor")
def _number_to_tensor(_: Heap, value: Any) -> Tensor:
    return Tensor.of(value.expr if isinstance(value, Symbolic) else np.array(value), True)


def _converter_to(name: str | None) -> Callable[[Heap, Any], Any]:
    def convert(heap: Heap, value: Any) -> Any:
        number = as_number(heap.read(value)) if isinstance(value, Tensor) else value
        return calculate(name, number) if name else number

    return convert


BUILTINS.update({f"aten::{kind}": _converter_to(kind.lower()) for kind in ("Int", "Float", "Bool")})
BUILTINS.update({f"aten::{kind}Implicit": _converter_to(kind.lower()) for kind in ("Int", "Float")})
BUILTINS["aten::ScalarImplicit"] = _converter_to(None)


@_builtin("prim::tolist")
def _to_list(heap: Heap, tensor: Tensor, *_: Any) -> Any:
    def nested(x: Expr) -> Any:
        return (
            List(tuple(nested(ops.select(x, 0, i)) for i in range(_known(as_number(ops.size(x, 0))))))
            if x.rank
            else as_number(x)
        )

    return nested(heap.read(tensor))


def _fold(name: str, values: Any, *start: Any) -> Any:
    return functools.reduce(lambda a, b: calculate(name, a, b), values, *start)


@_plain("aten::eq")
def _equal(heap: Heap, a: Any, b: Any) -> Any:
    if isinstance(a, List | tuple) and isinstance(b, List | tuple):
        pairs = zip(_items(a), _items(b), strict=False)
        same_length = calculate("eq", _length(heap, a), _length(heap, b))
        return same_length and _fold("and", [_equal(heap, *pair) for pair in pairs], same_length)
    return calculate("eq", *(x if isinstance(x, Symbolic) else _known(x) for x in (a, b)))


@_plain("aten::add")
def _add(_: Heap, a: Any, b: Any) -> Any:
    if isinstance(a, str) or isinstance(b, str):
        return _text(a) + _text(b)
    return List(a.items + b.items) if isinstance(a, List) else calculate("add", a, b)


@_plain("aten::add_")
def _extend(heap: Heap, items: List, more: List) -> List:
    heap.set(items, items.items + more.items)
    return items


@_plain("aten::mul")
def _multiply(_: Heap, a: Any, b: Any) -> Any:
    if isinstance(a, str) or isinstance(b, str):
        raise Unsupported("repeating a string is not supported")
    items, count = (a, b) if isinstance(a, List) else (b, a)
    if not isinstance(items, List):
        return calculate("mul", a, b)
    if len(items.items) * _known(count) > _LONGEST_LIST:
        raise Unsupported(f"it makes a list of more than {_LONGEST_LIST} items")
    return List(items.items * count)


@_plain("aten::slice")
def _slice(_: Heap, items: Any, start: Any, stop: Any, step: Any) -> Any:
    part = _items(items)[_known(start) : _known(stop) : _known(step)]
    return List(part) if isinstance(items, List) else part


def _reduction(name: str, *start: Any) -> Callable[..., Any]:
    return lambda _, first, *rest: _fold(name, (first, *rest) if rest else first.items, *start)


ON_PLAIN_VALUES.update(
    {
        "aten::ne": lambda heap, a, b: calculate("not", _equal(heap, a, b)),
        "aten::copy": lambda _, container: type(container)(container.value),
        "aten::index": lambda _, items, item: list(map(_known, items.items)).index(_known(item)),
        "aten::sorted": lambda _, items: List(tuple(sorted(map(_known, items.items)))),
        "aten::join": lambda _, separator, items: _known(separator).join(map(_text, items.items)),
        "prim::min": _reduction("min"),
        "prim::max": _reduction("max"),
        "aten::sum": _reduction("add", 0),
        "aten::any": _reduction("or", False),
        "aten::all": _reduction("and", True),
    }
)
