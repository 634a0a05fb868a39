"""A module as the graph of what it computes.

Whatever constants decide is an operand, not a node. Reshapes, transposes and casts lie on the edges. Branches and loop
bodies are part of the one graph, and feed the node that runs them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from span.debug.diff.dequantizing import MOVES, Rounding
from span.debug.diff.forms import Forms
from span.debug.diff.orders import Order, Shape, chained, transposition
from span.debug.diff.signatures import COMMUTATIVE, Signature, Site, opaque, signature_of
from span.debug.diff.weights import Sizes, Weight, is_known
from span.ir.dtypes import Array, is_float, is_integer
from span.ir.expr import Apply, Call, Constant, Control, Expr, Function, If, Tuple, TupleGetItem, Var
from span.ir.types import TensorType
from span.ir.visit import walk
from span.module import Module

INPUT, OUTPUT = "input", "output"
AFFINE = frozenset({"add", "subtract", "multiply", "divide", "batch_norm"})


class Edge(NamedTuple):
    """An operand: the result of `source` after `moves`. `order` leads from the operand to that result."""

    source: Node
    shape: Shape
    moves: tuple[Move, ...] = ()
    order: Order = ()


class Move(NamedTuple):
    """A reshape or a transpose, as the model's expressions, with the shape that it gives."""

    exprs: Sequence[Expr]
    shape: Shape
    perm: tuple[int, ...] | None


Operand: TypeAlias = Edge | Weight


@dataclass(eq=False, repr=False)
class Node:
    """`expr` is of the working copy, and `exprs` are the model's own.

    `args` has every operand of `expr`, and `operands` those that the signature covers. An input or an output has a
    `name`. A `shift` has been folded into the result.
    """

    expr: Expr
    exprs: list[Expr]
    signature: Signature
    args: list[Operand]
    shape: Shape
    name: str = ""
    rounding: Rounding | None = None
    shift: Array | None = None
    index: int = 0
    users: list[Node] = field(default_factory=list)

    @property
    def op(self) -> str:
        return self.signature.op

    @property
    def operands(self) -> list[Operand]:
        return self.args[: len(self.signature.operands)]

    @property
    def edges(self) -> list[Edge]:
        return [arg for arg in self.args if isinstance(arg, Edge)]

    @property
    def weights(self) -> list[Weight]:
        return [operand for operand in self.operands if isinstance(operand, Weight)]

    @property
    def is_affine(self) -> bool:
        """Whether it scales or shifts one tensor by constants."""
        edges = self.edges
        if self.op not in AFFINE or len(edges) != 1 or edges[0].shape != self.shape or not self.weights[0].is_real:
            return False
        return self.op in COMMUTATIVE or edges[0] is self.args[0]


class Graph:
    """`nodes` has operands before their users. The state is among both the `inputs` and the `outputs`."""

    def __init__(self, forms: Forms, form: Module, sizes: Sizes) -> None:
        self.forms, self.sizes = forms, sizes
        self.nodes: list[Node] = []
        self._last_of: dict[Expr, Node] = {}
        mod, main = forms.mod, form.main
        self.inputs = [self._input(param, param.name) for param in main.params]
        results = self._function(main, [Edge(node, node.shape) for node in self.inputs])
        assert isinstance(main.body, Tuple)
        named = zip([*mod.outputs, *mod.state], main.body.fields, results, strict=True)
        self.outputs = [self._node(expr, OUTPUT, [result], name=name) for name, expr, result in named]
        for expr, rounding in forms.roundings.items():
            if expr in self._last_of:
                self._last_of[expr].rounding = rounding
        self.reorder(self.nodes)

    def reorder(self, nodes: Sequence[Node]) -> None:
        """Keep those of `nodes` that an output needs, in that order, and the inputs."""
        needed = {*self.inputs, *self.outputs}
        for node in reversed(nodes):
            node.users = []
            if node in needed:
                needed.update(edge.source for edge in node.edges)
        self.nodes = [node for node in nodes if node in needed]
        for at, node in enumerate(self.nodes):
            node.index = at
            for source in dict.fromkeys(edge.source for edge in node.edges):
                source.users.append(node)

    def in_order_of_use(self, outputs: Sequence[Node]) -> list[Node]:
        """Depth first from these outputs, which does not depend on how a converter scheduled the nodes."""
        done = dict.fromkeys(self.inputs)
        pending = [(node, False) for node in reversed(outputs)]
        while pending:
            node, is_ready = pending.pop()
            if is_ready:
                done[node] = None
            elif node not in done:
                pending += [(node, True), *((edge.source, False) for edge in reversed(node.edges))]
        return list(done)

    def in_order_of_source(self) -> list[Node]:
        """As the model wrote them, which an edit elsewhere does not change."""
        ranks: dict[Node, int] = {}
        for node in self.nodes:
            own = node.exprs[0].serial if node.exprs and node.op != INPUT else -1
            ranks[node] = max([own, *(ranks[edge.source] for edge in node.edges)])
        return sorted(self.nodes, key=lambda node: math.inf if node.op == OUTPUT else ranks[node])

    def _input(self, param: Var, name: str) -> Node:
        state = self.forms.mod.state.get(name)
        initial = (
            [] if state is None or state.initial is None else [Weight(Constant(state.initial, name=name), self.sizes)]
        )
        return self._node(param, INPUT, initial, name=name)

    def _function(self, function: Function, args: Sequence[Operand]) -> list[Operand]:
        """The function's results. This recurses only as deep as branches and loops nest."""
        values: dict[Expr, Operand] = dict(zip(function.params, args, strict=True))
        results = function.body.fields if isinstance(function.body, Tuple) else [function.body]
        regions: dict[Expr, list[Operand]] = {}
        for expr in walk(results, lambda expr: not isinstance(expr, Function)):
            if expr in values:
                continue
            operands = [values[operand] for operand in expr.operands if not isinstance(operand, Function)]
            if isinstance(expr, Apply) and isinstance(expr.function.body, Tuple):
                regions[expr] = self._function(expr.function, operands)
            if isinstance(expr, TupleGetItem) and expr.tuple_value in regions:
                values[expr] = regions[expr.tuple_value][expr.index]
            else:
                values[expr] = self._value(expr, operands, regions.get(expr))
        return [values[result] for result in results]

    def _value(self, expr: Expr, args: list[Operand], region: list[Operand] | None) -> Operand:
        if isinstance(expr, Apply) and region is None:
            return self._function(expr.function, args)[0]
        if isinstance(expr, Control):
            node = self._node(expr, expr.label.lower(), region or self._control(expr, args))
        elif expr.label == "after":
            return args[-1]
        elif is_known(expr):
            return Weight(expr, self.sizes)
        elif _is_pure(expr) and len(fixed := tuple(arg.expr for arg in args if isinstance(arg, Weight))) == len(args):
            return Weight(expr if fixed == expr.operands else expr.with_operands(fixed, expr.span), self.sizes)
        elif moved := self._moved(expr, args):
            return moved
        else:
            node = self._computation(expr, args)
        return Edge(node, node.shape)

    def _control(self, control: Control, args: list[Operand]) -> list[Operand]:
        """What a loop carries is a node, whose operand is its first value. What is captured is read where it is."""
        condition, args = (args[:1], args[1:]) if isinstance(control, If) else ([], args)
        count = control.carried_count
        carried = [
            self._node(p, "carried", [x]) for p, x in zip(control.functions[-1].params, args[:count], strict=False)
        ]
        passed = [*(Edge(node, node.shape) for node in carried), *args[count:]]
        return [*condition, *(result for one in control.functions for result in self._function(one, passed))]

    def _moved(self, call: Expr, args: Sequence[Operand]) -> Edge | None:
        if not isinstance(call, Call) or not args or not isinstance(edge := args[0], Edge):
            return None
        shape, name = self.sizes.shape(call), call.op.name
        if name == "cast" and any(kind(call.dtype) and kind(call.args[0].dtype) for kind in (is_float, is_integer)):
            return self._cast(call, edge)
        if name not in MOVES or math.prod(shape) != math.prod(edge.shape):
            return None
        perm = call.attrs.get("perm")
        order = edge.order if perm is None else chained(transposition(edge.shape, perm), edge.order)
        move = Move(self.forms.sources(call), shape, perm)
        return None if order is None else Edge(edge.source, shape, (*edge.moves, move), order)

    @staticmethod
    def _cast(call: Call, edge: Edge) -> Edge | None:
        """A narrower float rounds its source. Integers may wrap, so only a cast to an index type is passed over."""
        if not is_float(call.dtype):
            return edge if call.dtype.kind == "i" and call.dtype.itemsize >= 4 else None
        source = edge.source
        held = source.rounding.dtype if source.rounding else source.expr.dtype
        if call.dtype.itemsize < held.itemsize or (call.dtype.itemsize == held.itemsize and call.dtype != held):
            source.rounding = Rounding(call.dtype)
        return edge

    def _computation(self, expr: Expr, args: list[Operand]) -> Node:
        if not isinstance(expr, Call):
            index = {"index": expr.index} if isinstance(expr, TupleGetItem) else {}
            return self._node(expr, "item" if index else "tuple", args, attrs=index)
        if expr.op.name in COMMUTATIVE and isinstance(args[0], Weight):
            args = args[::-1]
        weights = [arg if isinstance(arg, Weight) else None for arg in args]
        site = Site(expr, [arg.shape for arg in args], self.sizes.shape(expr), weights)
        return self._added(Node(expr, self.forms.sources(expr), signature_of(site), args, site.shape))

    def _node(
        self, expr: Expr, op: str, args: Sequence[Operand], *, name: str = "", attrs: dict[str, int] | None = None
    ) -> Node:
        shape = self.sizes.shape(expr)
        signature = opaque(op, [arg.shape for arg in args], shape, attrs or {})
        return self._added(Node(expr, self.forms.sources(expr), signature, list(args), shape, name))

    def _added(self, node: Node) -> Node:
        self.nodes.append(node)
        if node.exprs and node.op != OUTPUT and isinstance(node.expr.type, TensorType):
            self._last_of[node.exprs[0]] = node
        return node


def _is_pure(expr: Expr) -> bool:
    return expr.op.pure if isinstance(expr, Call) else not isinstance(expr, Var)
