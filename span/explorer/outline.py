"""The tree by which a graph folds: modules, then source nodes, then their expressions."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from span.analysis.nodes import node_of
from span.ir.expr import Expr, TupleGetItem, Var

# The page lays out one group at a time, so this bounds its work whatever the size of the model.
MOST_CHILDREN = 250


@dataclass(eq=False)
class Item:
    """`caption` is a node's op type. A "range" stands for a stretch of its parent's many children."""

    kind: Literal["module", "node", "range", "expr"]
    label: str
    caption: str = ""
    scope: str = ""
    expr: Expr | None = None
    children: list[Item] = field(default_factory=list)


def outline(exprs: Sequence[Expr]) -> list[tuple[Item, int]]:
    """Each item with the position of its parent, parents first. Children are in the order of `exprs`."""
    grouping = _Grouping()
    for expr in exprs:
        grouping.add(expr)
    listed = [(grouping.root, -1)]
    for position, (item, _) in enumerate(listed):
        listed += [(_joined(child), position) for child in _in_ranges(item.children)]
    return listed


class _Grouping:
    """A module that is called again on what came of its own result gets a second group, or it would draw a cycle."""

    def __init__(self) -> None:
        self.root = Item("module", "")
        self._groups: dict[tuple[Item, Hashable], Item] = {}
        self._paths: dict[Expr, list[Item]] = {}
        # Sets of modules, a bit each: an item's own, and those of its siblings that it depends on.
        self._bit: dict[Item, int] = {}
        self._upstream: dict[Item, int] = defaultdict(int)

    def add(self, expr: Expr) -> None:
        path = self._paths[expr] = [self.root]
        for key, blank in _steps(expr):
            depth, parent = len(path), path[-1]
            sources = (self._paths.get(operand, []) for operand in expr.operands)
            item = self._groups.get((parent, key))
            siblings = {other[depth] for other in sources if other[depth:] and other[depth - 1] is parent}
            if item is None or any(self._upstream[other] & self._bit.get(item, 0) for other in siblings - {item}):
                item = self._groups[parent, key] = blank
                parent.children.append(item)
                if item.kind == "module":
                    self._bit[item] = 1 << len(self._bit)
            for other in siblings - {item}:
                self._upstream[item] |= self._upstream[other] | self._bit.get(other, 0)
            path.append(item)


def _steps(expr: Expr) -> Iterator[tuple[Hashable, Item]]:
    """The way down to an expression: a key for each level, and the item to make if there is none yet."""
    if isinstance(expr, Var):
        yield expr, Item("expr", expr.name, "input", expr=expr)
        return
    if expr.span is not None and expr.span.origins:
        names = list(filter(None, re.split(r"[./]", expr.span.scope)))
        for depth, name in enumerate(names, 1):
            yield name, Item("module", name, scope=".".join(names[:depth]))
        origin, *others = expr.span.origins
        fused = any(not other.recovered for other in others)
        caption = f"{expr.label}, fused" if fused else origin.op_type
        yield node_of(expr), Item("node", _short_name(origin.node, expr.span.scope), caption)
    label = f"result {expr.index}" if isinstance(expr, TupleGetItem) else expr.label
    yield expr, Item("expr", label, label, expr=expr)


def _short_name(node: str, scope: str) -> str:
    """A node's name without what its place in the tree, or its caption, already says."""
    if script := re.match(r"C\.graph: \w+::(\w+),", node):
        return script[1]
    name = re.sub(r"^location: \d+, output_name: ([^;]*).*", r"\1", node, flags=re.DOTALL)
    return (name.rpartition("/")[2] if scope else name) or node


def _joined(item: Item) -> Item:
    """A group of one is that one, under the most telling name: the module's, else the node's."""
    while len(item.children) == 1:
        [only] = item.children
        label = f"{item.label}.{only.label}" if only.kind == "module" else item.label
        item = Item(only.kind, label, item.caption or only.caption, only.scope or item.scope, only.expr, only.children)
    return item


def _in_ranges(items: list[Item]) -> list[Item]:
    size = 1
    while len(items) > size * MOST_CHILDREN:
        size *= 50 if size == 1 else 10
    if size == 1:
        return items
    stretches = [items[start : start + size] for start in range(0, len(items), size)]
    return [
        Item("range", f"{part[0].label} \u2026 {part[-1].label}", children=part) if part[1:] else part[0]
        for part in stretches
    ]
