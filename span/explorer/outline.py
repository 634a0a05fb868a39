"""The tree by which a graph folds: modules, source nodes, the functions of branches and loops, and expressions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from span.analysis.nodes import node_of
from span.errors import counted
from span.explorer.dataflow import Dataflow, Role, titled_functions
from span.explorer.names import Place, own_label, places, shared_start, stem, told_apart
from span.explorer.ordering import acyclic_groups
from span.ir.expr import Call, Constant, Control, Expr, Function, Var
from span.ir.spans import Origin

# The page lays out one group at a time, so this bounds its work whatever the size of the model.
MOST_CHILDREN = 250
_MOST_APART = 8

Kind: TypeAlias = Literal["module", "prefix", "node", "control", "function", "result", "range", "expr"]


@dataclass(eq=False)
class Item:
    """`caption` is a node's op type. A "prefix" is how names start, and a "range" a stretch of many siblings."""

    kind: Kind
    label: str
    caption: str = ""
    scope: str = ""
    expr: Expr | None = None
    children: list[Item] = field(default_factory=list)


class _Level(NamedTuple):
    """One step on the way down to an expression. Siblings with the same `key` share an item."""

    key: Hashable
    kind: Kind
    label: str
    caption: str = ""
    scope: str = ""


def outline(flow: Dataflow) -> list[tuple[Item, int]]:
    """Each item with the position of its parent, parents first. No edge leads from an item to an earlier sibling."""
    main, *inner = flow.bodies
    root = Item("module", "")
    holders = {main: root} | {function: Item("function", "") for function in inner}
    for function, holder in holders.items():
        holder.children = _Body(flow, function, holders).items(flow.bodies[function], 0)
    listed = [(root, -1)]
    for position, (item, _) in enumerate(listed):
        children = [_joined(child) for child in item.children if child.expr or child.children]
        for child, label in zip(children, told_apart(_labels(children)), strict=True):
            child.label = label
        listed += [(child, position) for child in _in_ranges(children)]
    return listed


class _Body:
    """The items of one function. Those of the functions inside it go into their `holders`."""

    def __init__(self, flow: Dataflow, function: Function, holders: dict[Function, Item]) -> None:
        self._flow, self._holders = flow, holders
        exprs = flow.bodies[function]
        self._predecessors = {expr: flow.predecessors(expr) for expr in exprs}
        # What a loop's own node computes in its body needs no second box with that name.
        owner = _origin(flow.owners[function]) if function in flow.owners else None
        origins = {expr: origin for expr in exprs if (origin := _origin(expr)) and origin != owner}
        hosts = _hosts(exprs, self._predecessors)
        guests = {expr: origins.pop(expr) for expr in hosts if expr in origins and hosts[expr] in origins}
        self._levels = self._by_names(origins) | _gathered_ends(exprs, flow.roles)
        for expr, origin in guests.items():
            own = [] if origin == origins[hosts[expr]] else _levels(expr, Place((), own_label(origin)), 0)
            self._levels[expr] = [*self._levels[hosts[expr]], *own]

    def _by_names(self, origins: Mapping[Expr, Origin]) -> dict[Expr, list[_Level]]:
        edges = [
            (origins[source], origin)
            for expr, origin in origins.items()
            for source in self._predecessors[expr]
            if source in origins and origins[source] != origin
        ]
        placed = places({origin: expr.span.scope for expr, origin in origins.items() if expr.span}, edges)
        shared = len(shared_start(place.modules for place in placed.values()))
        return {expr: _levels(expr, placed[origin], shared) for expr, origin in origins.items()}

    def items(self, exprs: Sequence[Expr], depth: int) -> list[Item]:
        if len(exprs) == 1:
            return [self._item(exprs, depth)]
        keys = {expr: level.key if (level := self._level(expr, depth)) else expr for expr in exprs}
        return [self._item(group, depth) for group in acyclic_groups(keys, self._predecessors)]

    def _level(self, expr: Expr, depth: int) -> _Level | None:
        levels = self._levels.get(expr, ())
        return levels[depth] if depth < len(levels) else None

    def _item(self, exprs: Sequence[Expr], depth: int) -> Item:
        level = self._level(exprs[0], depth)
        if level is None:
            return self._control(exprs[0]) if isinstance(exprs[0], Control) else self._leaf(exprs[0])
        item = Item(level.kind, level.label, level.caption, level.scope, children=self.items(exprs, depth + 1))
        if item.kind == "node" and [child.kind for child in item.children].count("control") == 1:
            item.kind = "control"
            item.children = [
                x for child in item.children for x in (child.children if child.kind == "control" else [child])
            ]
        return item

    def _leaf(self, expr: Expr) -> Item:
        if isinstance(expr, Var):
            return Item("expr", expr.name, self._flow.roles[expr], expr=expr)
        return Item("expr", expr.label, expr=expr)

    def _control(self, control: Control) -> Item:
        if self._flow.owners.get(control.functions[0]) is not control:
            return self._leaf(control)
        functions = {function: title for title, function in titled_functions(control)}
        for function, title in functions.items():
            self._holders[function].label = title
        carried = map(self._leaf, self._flow.carried.get(control, ()))
        result = Item("result", "result", control.label, expr=control)
        return Item("control", control.label, children=[*carried, *map(self._holders.__getitem__, functions), result])


def _gathered_ends(exprs: Sequence[Expr], roles: Mapping[Expr, Role]) -> dict[Expr, list[_Level]]:
    """Many inputs or outputs that are numbered after one name, as those of a cache are, make one box."""
    families: dict[tuple[str, Role], list[Expr]] = defaultdict(list)
    for expr in exprs:
        if isinstance(expr, Var):
            families[stem(expr.name), roles[expr]].append(expr)
    return {
        expr: [_Level((name, role), "prefix", name, counted(len(members), role))]
        for (name, role), members in families.items()
        if name and len(members) > _MOST_APART
        for expr in members
    }


def _hosts(exprs: Sequence[Expr], predecessors: Mapping[Expr, Sequence[Expr]]) -> dict[Expr, Expr]:
    """What only prepares a weight, such as by dequantising it, is drawn inside the one layer that it is for."""
    fixed: set[Expr] = set()
    for expr in exprs:
        sources = predecessors[expr]
        if isinstance(expr, Call) and sources and all(isinstance(x, Constant) or x in fixed for x in sources):
            fixed.add(expr)
    served: dict[Expr, set[Expr]] = defaultdict(set)
    hosts = {}
    for expr in reversed(exprs):
        if expr in fixed and len(set(map(node_of, served[expr]))) == 1:
            hosts[expr] = min(served[expr], key=lambda host: host.serial)
        for source in filter(fixed.__contains__, predecessors[expr]):
            served[source].add(hosts.get(expr, expr))
    return hosts


def _origin(expr: Expr) -> Origin | None:
    return expr.span.origins[0] if expr.span and expr.span.origins and not isinstance(expr, Var) else None


def _levels(expr: Expr, place: Place, shared: int) -> list[_Level]:
    """The first `shared` modules hold the whole function, and so tell nothing apart."""
    assert expr.span is not None
    origin, *others = expr.span.origins
    caption = f"{expr.label}, fused" if any(not other.recovered for other in others) else origin.op_type
    modules = [
        _Level(name, "prefix", name)
        if place.words
        else _Level(name, "module", name, "", ".".join(place.modules[:depth]))
        for depth, name in enumerate(place.modules, 1)
    ]
    return [*modules[shared:], _Level(origin, "node", place.label, caption)]


def _joined(item: Item) -> Item:
    """A group of one is that one, under the most telling name: the module's, else the node's."""
    while len(item.children) == 1 and item.kind not in ("function", "control"):
        [only] = item.children
        label = f"{item.label}_{only.label}" if item.kind == "prefix" else item.label
        label += f".{only.label}" if only.kind == "module" else ""
        item = Item(only.kind, label, item.caption or only.caption, only.scope or item.scope, only.expr, only.children)
    return item


def _labels(siblings: Sequence[Item]) -> list[str]:
    """Nodes that a converter has all named after one layer, as a Conv and its Reshape may be, go by their ops."""
    labels = list(map(_label, siblings))
    ops: dict[str, set[str]] = defaultdict(set)
    for item, label in zip(siblings, labels, strict=True):
        if item.caption and not item.scope.endswith(label):
            ops[label].add(item.caption)
    return [
        item.caption if item.caption in ops[label] and len(ops[label]) > 2 else label
        for item, label in zip(siblings, labels, strict=True)
    ]


def _label(item: Item) -> str:
    """A number alone says little, so an entry of a list of modules goes by `layers.3`."""
    own, whole = item.label.split("."), item.scope.split(".")
    return ".".join(whole[-len(own) - 1 :]) if own[0].isdigit() and whole[-len(own) :] == own else item.label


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
