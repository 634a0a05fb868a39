"""Reads a module from the text that the printer writes."""

import graphlib
from collections.abc import Mapping
from typing import Any, TypeVar, cast

import numpy as np

from span.errors import UsageError
from span.ir.dtypes import Array
from span.ir.equal import arrays_identical
from span.ir.expr import Apply, Call, Constant, Expr, Function, If, Tuple, TupleGetItem, Var, While
from span.ir.known import SYMBOLIC_DTYPES, is_small, known_array
from span.ir.op import all_ops
from span.ir.spans import Absorption, Columns, Frame, Origin, Span
from span.ir.types import TensorType, may_match
from span.module import Module, Quantization, State
from span.provenance.implied import implied_results
from span.support.collector import collector_paused
from span.text.comments import CommentReader, results_by_comments
from span.text.syntax import is_dtype_name
from span.text.terms import read_dim, read_literal, read_tensor, read_type, read_value
from span.text.tokens import END, Tokens

_T = TypeVar("_T")

# The fields of each record, with the types that they may have.
_RECORDS: Mapping[str, Mapping[str, Any]] = {
    "outputs": {"names": tuple},
    "alias": {"name": str, "of": str},
    "quantization": {"of": str, "scale": float | int | tuple, "zero_point": int | tuple, "axis": int | None},
    "origin": {
        "id": int,
        "framework": str,
        "node": str,
        "op_type": str,
        "scope": str,
        "frames": tuple,
        "recovered": bool,
    },
}
_OPTIONAL_FIELDS = frozenset({"axis", "op_type", "scope", "frames", "recovered"})


@collector_paused()
def parse(text: str, params: Mapping[str, Array] | None = None) -> Module:
    """The module that `text` describes, in either detail. `params` holds the array for each `$name`.

    Raises `ParseError`, which shows the line at fault.
    """
    if not isinstance(text, str):
        raise UsageError(f"expected the text of a module, got {type(text).__name__}")
    if not isinstance(params, Mapping | None):
        raise UsageError(f"params must be a dict of arrays by name, such as mod.params, not {type(params).__name__}")
    return _ModuleReader(Tokens(text), params or {}).read()


class _ModuleReader:
    """Reads the records first, since functions refer to them, and then each function before its callers."""

    def __init__(self, tokens: Tokens, params: Mapping[str, Array]) -> None:
        self.tokens = tokens
        self.params = params
        self.functions: dict[str, Function] = {}
        self.spans: dict[str, Span] = {}
        self.constants: dict[tuple[str, int | None], Constant] = {}
        self.arrays: dict[str, Array] = {}
        self.comments = CommentReader()
        # By a span's id: whether it is a result, where the text says so.
        self.roles: dict[int, bool] = {}
        self._intermediates: set[int] = set()
        self._origins: dict[str, Origin] = {}
        self._starts: dict[str, int] = {}
        self._callees: dict[str, list[str]] = {}
        self._state: dict[str, State] = {}
        self._output_names: tuple[str, ...] = ()
        self._aliases: dict[str, str] = {}
        self._quantization: dict[str, Quantization] = {}
        self._absorbed: list[Absorption] = []

    def read(self) -> Module:
        tokens = self.tokens
        while tokens.peek() != END:
            with tokens.blamed():
                self._statement()
        if "main" not in self._starts:
            raise tokens.error("there is no `def @main`")
        try:
            order = list(graphlib.TopologicalSorter(self._callees).static_order())
        except graphlib.CycleError as error:
            raise tokens.error("this function calls itself", self._starts[error.args[1][0]]) from None
        for name in filter(self._starts.__contains__, order):
            tokens.position = self._starts[name]
            with tokens.blamed():
                self.functions[name] = _FunctionReader(self).read()
        main = self.functions["main"]
        with tokens.blamed(self._starts["main"]):
            mod = Module(
                main,
                output_names=self._output_names,
                state=self._state,
                aliases=self._aliases,
                quantization=self._quantization,
                absorbed=tuple(self._absorbed),
            )
        self._complete_spans(mod)
        return mod

    def role(self) -> bool | None:
        """Whether the next word is `result` or `part`; None if it is neither."""
        return True if self.tokens.accept("result") else False if self.tokens.accept("part") else None

    def _complete_spans(self, mod: Module) -> None:
        """Add what the text leaves to its reader."""
        if self.spans:
            spans = list(self.spans.values())
            results = implied_results(mod.main, spans, mod.absorbed, self._intermediates)
        else:
            spans = [expr.span for expr in mod.exprs() if expr.span]
            results = {expr.span.id for expr in results_by_comments(mod.main) if expr.span}
        for span in spans:
            span.is_result = self.roles.get(span.id, span.id in results)
        if spans and not self.spans:
            for user in (*mod.exprs(), *mod.functions.values()):
                self.comments.name_operands(user)

    def defined(self, table: Mapping[str, _T], what: str) -> _T:
        if self.tokens.peek() not in table:
            raise self.tokens.expected(f"{what} that is defined")
        return table[self.tokens.take()]

    def _statement(self) -> None:
        tokens = self.tokens
        if tokens.accept("def"):
            self._skim_function()
        elif tokens.accept("state"):
            name = tokens.name("%")
            tokens.expect(":")
            self._state[name] = State(
                read_type(tokens), Constant(read_tensor(tokens)).data if tokens.accept("=") else None
            )
        elif tokens.peek().startswith(("!", "#")):
            self._definition()
        elif tokens.accept("absorbed"):
            self._absorption()
        elif tokens.peek() == "outputs":
            self._output_names = tuple(map(_text, self._record("outputs")["names"]))
        elif tokens.peek() == "alias":
            fields = self._record("alias")
            self._aliases[fields["name"]] = fields["of"]
        elif tokens.peek() == "quantization":
            fields = self._record("quantization")
            name = fields.pop("of")
            self._quantization[name] = Quantization(**fields)
        else:
            raise tokens.expected("`def`, `state` or a record")

    def _absorption(self) -> None:
        absorbed = self.defined(self.spans, "a #span")
        self.tokens.expect("by")
        word = next(filter(self.tokens.accept, ("equal", "related", "intermediate")), "equal")
        survivor = self.defined(self.spans, "a #span")
        if word == "intermediate":
            # The first release wrote this for a span that is not a result.
            self._intermediates.add(survivor.id)
        else:
            self._absorbed.append(Absorption(absorbed, survivor, "related" if word == "related" else "equal"))

    def _skim_function(self) -> None:
        tokens = self.tokens
        start, name = tokens.position, tokens.name("@")
        if name in self._starts:
            raise tokens.error("this function is defined twice", start)
        self._starts[name], self._callees[name] = start, []
        while tokens.peek() != END and not tokens.accept("}"):
            if tokens.peek().startswith("@"):
                self._callees[name].append(tokens.name("@"))
            elif tokens.peek() == "def" and tokens.peek(1).startswith("@"):
                break
            else:
                tokens.take()

    def _definition(self) -> None:
        tokens = self.tokens
        if tokens.peek() in self._origins or tokens.peek() in self.spans:
            raise tokens.error("this is defined twice")
        label = tokens.take()
        tokens.expect("=")
        if label.startswith("!"):
            fields = self._record("origin")
            self._origins[label] = Origin(**{**fields, "frames": tuple(map(_frame, fields.get("frames", ())))})
            return
        tokens.expect("span")
        tokens.expect("(")
        name = tokens.name()
        tokens.accept(",")
        span = self.spans[label] = Span(name, tokens.separated(self._span_part, ")"))
        if (role := self.role()) is not None:
            self.roles[span.id] = role

    def _span_part(self) -> Origin | Span:
        if self.tokens.peek().startswith("!"):
            return self.defined(self._origins, "an !origin")
        return self.defined(self.spans, "a #span")

    def _record(self, kind: str) -> dict[str, Any]:
        tokens, schema = self.tokens, _RECORDS[kind]
        fields: dict[str, Any] = {}

        def field() -> None:
            start = tokens.position
            name = _read_field(tokens, fields)
            if name not in schema or not isinstance(fields[name], schema[name]):
                raise tokens.error(f"{kind} takes no such {name}; its fields are {', '.join(schema)}", start)

        tokens.expect(kind)
        tokens.expect("(")
        tokens.separated(field, ")")
        if missing := schema.keys() - fields.keys() - _OPTIONAL_FIELDS:
            raise ValueError(f"{kind} needs the field {min(missing)}")
        return fields


class _FunctionReader:
    def __init__(self, module: _ModuleReader) -> None:
        self._module = module
        self._tokens = module.tokens
        self._values: dict[str | int, Expr] = {}

    def read(self) -> Function:
        tokens = self._tokens
        name = tokens.name("@")
        tokens.expect("(")
        params = tokens.separated(self._parameter, ")")
        declared_at = tokens.position + 1
        declared = read_type(tokens) if tokens.accept("->") else None
        span = self._span_reference()
        tokens.expect("{")
        while tokens.peek().startswith("%") and tokens.peek(1) == "=":
            key = self._new_key()
            tokens.expect("=")
            self._values[key] = self._line()
            tokens.expect(";")
        body = self._line()
        tokens.expect("}")
        if declared is not None and not may_match(declared, body.type):
            raise tokens.error(f"the function gives {body.type}", declared_at)
        return Function(params, body, span, name=None if name == "main" else name)

    def _key(self) -> str | int:
        """%1 is a number, and %"1" a name."""
        tokens = self._tokens
        return int(tokens.take()[1:]) if tokens.peek()[1:].isdigit() and tokens.peek()[0] == "%" else tokens.name("%")

    def _new_key(self) -> str | int:
        key = self._key()
        if key in self._values:
            raise self._tokens.error("this value is defined twice", self._tokens.position - 1)
        return key

    def _parameter(self) -> Var:
        tokens = self._tokens
        key = self._new_key()
        tokens.expect(":")
        type_, known = read_type(tokens), None
        if tokens.accept("="):
            with tokens.blamed():
                if not isinstance(type_, TensorType) or not is_small(type_):
                    raise ValueError(f"the value of a {type_} cannot be known ahead")
                tokens.expect("[")
                element = read_dim if type_.dtype in SYMBOLIC_DTYPES else read_value
                known = known_array(tokens.separated(lambda: element(tokens), "]"), type_)
        param = self._values[key] = Var(str(key), type_, self._span_reference(), known=known)
        return param

    def _line(self) -> Expr:
        tokens = self._tokens
        with tokens.blamed():
            expr = self._computation()
        span = self._span_reference()
        role = self._module.role() if tokens.peek(1).startswith("/*") else None
        if tokens.peek().startswith("/*"):
            with tokens.blamed():
                comment = tokens.take()
                # In the full text a comment only repeats the records.
                if span is None and expr.span is None:
                    span = self._module.comments.span(comment)
                    if role is not None:
                        self._module.roles[span.id] = role
        if span is not None and expr.span is None:
            if isinstance(expr, Constant):
                return expr.with_operands((), span)
            expr.span = span
        return expr

    def _computation(self) -> Expr:
        tokens = self._tokens
        token, called = tokens.peek(), tokens.peek(1) == "("
        if token.startswith("@"):
            return Apply(self._function(), self._arguments())
        if tokens.accept("("):
            fields = tokens.separated(self._operand, ")")
            return self._projection(fields[0]) if len(fields) == 1 and tokens.peek() == "." else Tuple(fields)
        if called and (token in all_ops() or not is_dtype_name(token)):
            return self._call()
        if tokens.accept("if"):
            return self._branch()
        if tokens.accept("while"):
            condition = self._function()
            tokens.expect("do")
            return While(condition, self._function(), self._arguments())
        value = self._operand()
        return self._projection(value) if tokens.peek() == "." else value

    def _call(self) -> Call:
        tokens = self._tokens
        name = tokens.name()
        operands: list[Expr] = []
        attrs: dict[str, Any] = {}

        def argument() -> None:
            if attrs or tokens.peek(1) == "=":
                _read_field(tokens, attrs)
            else:
                operands.append(self._operand())

        tokens.expect("(")
        tokens.separated(argument, ")")
        return Call(name, operands, attrs)

    def _branch(self) -> If:
        tokens = self._tokens
        condition = self._operand()
        tokens.expect("then")
        then, args = self._function(), self._arguments()
        tokens.expect("else")
        otherwise, start = self._function(), tokens.position
        repeated = self._arguments()
        if len(args) != len(repeated) or not all(map(_same_argument, args, repeated)):
            raise tokens.error("both branches take the same arguments", start)
        return If(condition, then, otherwise, args)

    def _projection(self, value: Expr) -> TupleGetItem:
        self._tokens.expect(".")
        if not self._tokens.peek().isdigit():
            raise self._tokens.expected("the number of a field")
        return TupleGetItem(value, int(self._tokens.take()))

    def _function(self) -> Function:
        name = self._tokens.name("@")
        if name not in self._module.functions:
            raise self._tokens.error("this function is not defined", self._tokens.position - 1)
        return self._module.functions[name]

    def _arguments(self) -> list[Expr]:
        self._tokens.expect("(")
        return self._tokens.separated(self._operand, ")")

    def _operand(self) -> Expr:
        tokens, start = self._tokens, self._tokens.position
        if tokens.peek().startswith("%"):
            if (value := self._values.get(self._key())) is None:
                raise tokens.error("this value is not defined before this line, in this function", start)
            return value
        name = tokens.name("$") if tokens.peek().startswith("$") else None
        data = read_literal(tokens) if name is None else self._weight(name, start)
        spelled = "".join(tokens.all[start : tokens.position])
        span = self._span_reference()
        if name is None and span is None:
            return Constant(data)
        return self._module.constants.setdefault(
            (spelled, None if span is None else span.id), Constant(data, span, name=name)
        )

    def _weight(self, name: str, position: int) -> Array:
        arrays, params = self._module.arrays, self._module.params
        if name not in arrays:
            if not isinstance(params.get(name), np.ndarray | np.generic):
                raise self._tokens.error(f"params has no array {name!r}; pass the printed module's params", position)
            data = params[name]
            arrays[name] = Constant(data.copy() if data.flags.writeable else data).data
        return arrays[name]

    def _span_reference(self) -> Span | None:
        return self._module.defined(self._module.spans, "a #span") if self._tokens.peek().startswith("#") else None


def _read_field(tokens: Tokens, fields: dict[str, Any]) -> str:
    """Reads `name=value` into `fields`, and returns the name."""
    name = tokens.name()
    if name in fields:
        raise tokens.error(f"{name} is given twice", tokens.position - 1)
    tokens.expect("=")
    fields[name] = read_value(tokens)
    return name


def _same_argument(a: Expr, b: Expr) -> bool:
    return a is b or (isinstance(a, Constant) and isinstance(b, Constant) and arrays_identical(a.data, b.data))


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"expected a string, got {value!r}")
    return value


def _frame(value: object) -> Frame:
    match value:
        case (str(place), str(function), *columns) if ":" in place:
            file, _, line = place.rpartition(":")
            return Frame(file, int(line), function, columns=cast(Columns, tuple(columns)) or None)
    raise ValueError(f'a frame is ["file:line", "function"], then perhaps two columns, not {value!r}')
