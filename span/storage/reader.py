"""Loading a module. Types are inferred again, so a file cannot claim one that is wrong."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import numpy as np

from span.errors import InvalidModelError, SpanError
from span.ir.dtypes import STRING, Array
from span.ir.expr import Apply, Call, Constant, Expr, Function, If, Tuple, TupleGetItem, Var, While
from span.ir.known import is_small, known_array
from span.ir.op import all_ops
from span.ir.spans import Absorption, Frame, Origin, Relation, Span
from span.ir.types import TensorType
from span.module import Module, Quantization, State
from span.provenance.implied import implied_results
from span.storage.container import damaged, read_container
from span.storage.migrations import Manifest
from span.storage.terms import decode_dim, decode_type, decode_value
from span.support.collector import collector_paused
from span.support.quoting import printable
from span.text.syntax import dtype_named

_T = TypeVar("_T")
_MALFORMED = (SpanError, ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


class _UnknownOp(Exception):
    pass


@collector_paused()
def read_module(path: Path, *, mapped: bool, spans: bool) -> Module:
    try:
        return _Decoder(*read_container(path, mapped=mapped), spans).module()
    except _UnknownOp as unknown:
        raise InvalidModelError(
            f"{path} uses the op {unknown.args[0]!r}, which is not registered; "
            "import the package that adds it (or give it as --plugin), or upgrade Modelspan",
            unknown.args[1],
        ) from None
    except InvalidModelError:
        raise
    except _MALFORMED as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else printable(str(error))
        raise damaged(path, reason) from error


class _Decoder:
    def __init__(self, manifest: Manifest, data: memoryview, with_spans: bool) -> None:
        self._manifest = manifest
        self._with_spans = with_spans
        self._tensors = [_tensor(record, data) for record in manifest["tensors"]]
        self._spans = _spans(manifest) if with_spans else []
        self._exprs: list[Expr] = []

    def module(self) -> Module:
        manifest = self._manifest
        for record in manifest["exprs"]:
            self._exprs.append(self._expr(record))
        absorbed = manifest["absorbed"] if self._with_spans else ()
        mod = Module(
            _checked(self._exprs[-1], Function),
            output_names=[_checked(name, str) for name in manifest["outputs"]],
            state={name: self._state(record) for name, record in manifest["state"].items()},
            aliases={alias: _checked(name, str) for alias, name in manifest["aliases"].items()},
            quantization={
                name: Quantization(*(decode_value(record[field]) for field in ("scale", "zero_point", "axis")))
                for name, record in manifest["quantization"].items()
            },
            absorbed=tuple(self._absorption(*record) for record in absorbed),
        )
        if self._with_spans:
            results = self._results(mod)
            for span in self._spans:
                span.is_result = span.id in results
        return mod

    def _results(self, mod: Module) -> set[int]:
        if self._manifest["results"] is None:
            return implied_results(mod.main, self._spans, mod.absorbed, self._span_ids("intermediates"))
        return self._span_ids("results")

    def _span_ids(self, key: str) -> set[int]:
        return {_entry(self._spans, number).id for number in self._manifest[key]}

    def _absorption(self, gone: int, kept: int, relation: Relation = "equal") -> Absorption:
        if relation not in get_args(Relation):
            raise ValueError(f"{relation!r} is not a relation between spans")
        return Absorption(_entry(self._spans, gone), _entry(self._spans, kept), relation)

    def _state(self, record: Any) -> State:
        initial = record["initial"]
        return State(decode_type(record["type"]), None if initial is None else _entry(self._tensors, initial))

    def _expr(self, record: Any) -> Expr:
        span = _entry(self._spans, record["span"]) if self._with_spans and "span" in record else None
        name = _checked(record["name"], str) if "name" in record else None
        operands: list[Any] = [_entry(self._exprs, number) for number in record.get("operands", ())]
        match record["kind"], operands:
            case "call", _:
                return _call(record, operands, span)
            case "constant", []:
                return Constant(_entry(self._tensors, record["tensor"]), span, name=name)
            case "var", []:
                return self._var(record, span)
            case "tuple", _:
                return Tuple(operands, span)
            case "field", [value]:
                return TupleGetItem(value, _checked(record["index"], int), span)
            case "function", [*params, body]:
                return Function(params, body, span, name=name)
            case "if", [condition, *args, Function() as then, Function() as otherwise]:
                return If(condition, then, otherwise, args, span)
            case "while", [*args, Function() as test, Function() as step]:
                return While(test, step, args, span)
            case "apply", [*args, Function() as function]:
                return Apply(function, args, span)
        raise ValueError(f"expression {len(self._exprs)} is malformed")

    def _var(self, record: Any, span: Span | None) -> Var:
        name, type_, known = _checked(record["name"], str), decode_type(record["type"]), None
        if "dims" in record:
            known = known_array([decode_dim(dim) for dim in record["dims"]], _checked(type_, TensorType))
        elif "tensor" in record:
            known = _entry(self._tensors, record["tensor"])
        if known is not None and not (is_small(type_) and _checked(type_, TensorType).shape == known.shape):
            raise ValueError(f"the known value of {name!r} does not have its type")
        return Var(name, type_, span, known=known)


def _call(record: Any, operands: Sequence[Expr], span: Span | None) -> Call:
    if record["op"] not in all_ops():
        raise _UnknownOp(record["op"], span)
    attrs = {key: decode_value(value) for key, value in record.get("attrs", {}).items()}
    return Call(record["op"], operands, attrs, span)


def _tensor(record: Any, data: memoryview) -> Array:
    dtype, shape = dtype_named(record["dtype"]), [_count(size) for size in record["shape"]]
    if dtype == STRING:
        array = np.array([_checked(text, str) for text in record["strings"]], STRING).reshape(shape)
        array.flags.writeable = False
        return array
    start, size = _count(record["offset"]), math.prod(shape) * dtype.itemsize
    if start + size > len(data):
        raise ValueError("a tensor lies outside the file")
    return np.frombuffer(data[start : start + size], np.uint8).view(dtype).reshape(shape)


def _spans(manifest: Manifest) -> list[Span]:
    frames = [
        Frame(_checked(file, str), _checked(line, int), _checked(function, str))
        for file, line, function in manifest["frames"]
    ]
    for number, *columns in manifest.get("columns", ()):
        frames[number] = _entry(frames, number)._replace(columns=columns)
    origins = []
    for id_, *names, stack, recovered in manifest["origins"]:
        framework, node, op_type, scope = (_checked(name, str) for name in names)
        calls = tuple([_entry(frames, number) for number in stack])
        origins.append(Origin(framework, node, op_type, scope, calls, _checked(id_, int), bool(recovered)))
    spans: list[Span] = []
    for name, *parts in manifest["spans"]:
        held = [_entry(spans, part["span"]) if isinstance(part, dict) else _entry(origins, part) for part in parts]
        spans.append(Span(_checked(name, str), held))
    return spans


def _checked(value: object, expected: type[_T]) -> _T:
    if not isinstance(value, expected):
        raise ValueError(f"it holds a {type(value).__name__} in place of a {expected.__name__}")
    return value


def _count(value: object) -> int:
    if type(value) is not int or value < 0:
        raise ValueError("a size or a position is not a whole number")
    return value


def _entry(table: Sequence[_T], number: object) -> _T:
    if (index := _count(number)) >= len(table):
        raise ValueError("it refers to an entry that it does not have")
    return table[index]
