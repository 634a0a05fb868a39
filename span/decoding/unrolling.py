"""Calls of a decoder's graphs as one module, so that a cache is a value inside it like any other."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from span import ops
from span.boundary.format import Source
from span.decoding.caches import Splice
from span.errors import InputError
from span.ir.dtypes import Array
from span.ir.expr import Constant, Expr, Function, Tuple, TupleGetItem, Var, const
from span.ir.types import TensorType, TupleType
from span.ir.values import Value
from span.ir.visit import inline, walk
from span.module import Module


@dataclass(frozen=True, eq=False)
class Link:
    """An input that is the `output` of an earlier `call`. A `splice` joins that to the `earlier` cache."""

    call: int
    output: str
    splice: Splice | None = None
    earlier: "Link | Array | None" = None


@dataclass(frozen=True)
class GraphCall:
    """`links` say where some of the `inputs` came from. Those of the `caches` that have none are still empty."""

    source: Source
    inputs: Mapping[str, Value]
    links: Mapping[str, Link]
    caches: Collection[str]


def unrolled_calls(calls: Sequence[GraphCall], logits: str, places: Array) -> tuple[Module, dict[str, Value]]:
    """A module that gives these rows of the last call's flattened logits, and its inputs.

    What the graphs compute from constants alone is shared with them.
    """
    unrolling, since = _Unrolling(), const(0).serial
    for call in calls:
        unrolling.add(call)
    output = unrolling.results[-1].get(logits) or next(iter(unrolling.results[-1].values()))
    picked = ops.gather(ops.reshape(output, [-1, ops.size(output, output.rank - 1)]), const(places), axis=0)
    # What was added here belongs to no node, and is counted to the one before it.
    latest = None
    for expr in walk([picked], lambda expr: not isinstance(expr, Function)):
        if expr.span is None and latest is not None and expr.serial > since:
            expr.span = latest.step()
        latest = expr.span if expr.operands and expr.span else latest
    main = Function(list(unrolling.inputs), picked)
    return Module(main, output_names=[logits]), {param.name: value for param, value in unrolling.inputs.items()}


class _Unrolling:
    def __init__(self) -> None:
        self.inputs: dict[Var, Value] = {}
        self.results: list[dict[str, Expr]] = []
        self._state: dict[tuple[Module, str], Expr] = {}
        self._linked: dict[Link, Expr] = {}

    def add(self, call: GraphCall) -> None:
        mod = call.source.mod
        result = inline(mod.main, [self._argument(call, param) for param in mod.main.params])
        fields = result.fields if isinstance(result, Tuple) else [result]
        if isinstance(result.type, TupleType) and not isinstance(result, Tuple):
            fields = [TupleGetItem(result, at) for at in range(len(result.type.fields))]
        self.results.append(dict(zip(mod.outputs, fields, strict=False)))
        self._state.update(zip([(mod, name) for name in mod.state], fields[len(mod.outputs) :], strict=True))

    def _argument(self, call: GraphCall, param: Var) -> Expr:
        mod, name = call.source.mod, param.name
        if name in mod.state:
            return self._state.get((mod, name)) or Constant(_initial(mod, name), param.span, name=name)
        if name in call.links:
            return self._follow(call.links[name])
        value = call.inputs[name]
        if name in call.caches:
            return Constant(value, param.span)
        own = Var(f"{name}_{len(self.results)}", TensorType(value.shape, value.dtype), param.span)
        self.inputs[own] = value
        return own

    def _follow(self, link: Link) -> Expr:
        if link not in self._linked:
            value = self.results[link.call][link.output]
            if link.splice is not None:
                earlier = self._follow(link.earlier) if isinstance(link.earlier, Link) else const(link.earlier)
                joined = ops.concat([earlier, value], axis=link.splice.axis)
                value = ops.gather(joined, const(link.splice.entries), axis=link.splice.axis)
            self._linked[link] = value
        return self._linked[link]


def _initial(mod: Module, name: str) -> Array:
    if (initial := mod.state[name].initial) is None:
        raise InputError(f"the model makes its state {name!r} in its first call, so its steps cannot be compared")
    return initial
