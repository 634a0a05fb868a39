"""Giving each operation a name of its own, a scope and frames, from the places that the module has for them."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator

from importers.common.jax_names import scope_of
from importers.common.mlir.locations import Place, frames_of
from importers.common.mlir.nodes import Operation, Region

# A function that is jitted already is traced inside another of its name.
_JITTED_TWICE = re.compile(r"^(jit\([^/]*\)/)\1")


def describe(main: Region, places: dict[Operation, Place]) -> None:
    nodes = list(main.all_operations())
    # Constants are gathered at the top of a function, and mostly lose their places there.
    first_users = _first_users(nodes)
    for node in filter(_is_constant, nodes):
        places[node] = places[first_users.get(node.results[0], node)]
    frames, uses = frames_of(places[node].stack for node in nodes), Counter[str]()
    helpers = set(_helpers(main, places))
    for node in nodes:
        given, own = _JITTED_TWICE.sub(r"\1", places[node].name), node.op_type.rpartition(".")[2]
        name = f"{given}/{own}" if given and node in helpers else given or own
        while uses[name]:
            uses[name] += 1
            name = f"{name}_{uses[name] - 1}"
        uses[name] += 1
        node.name, node.scope, node.frames = name, scope_of(given.rpartition("/")[0]), frames[places[node].stack]


def _is_constant(node: Operation) -> bool:
    return node.op_type.endswith(".constant") and len(node.results) == 1


def _first_users(nodes: list[Operation]) -> dict[Hashable, Operation]:
    """A loop only passes a weight on, to whatever reads it in the body."""
    users: dict[Hashable, Operation] = {}
    for node in reversed(nodes):
        is_loop = node.op_type == "stablehlo.while" and not node.refusal
        inside = node.regions[1].parameters if is_loop else [None] * len(node.operands)
        users |= {operand: users.get(inner, node) for operand, inner in zip(node.operands, inside, strict=True)}
    return users


def _helpers(region: Region, places: dict[Operation, Place]) -> Iterator[Operation]:
    """A primitive may become a run of operations, all with its name. The last keeps that, and others add their own."""
    last = None
    for node in reversed(region.operations):
        if _is_constant(node) or (last and places[node] == places[last] and node.op_type != last.op_type):
            yield node
        else:
            last = node
        for inner in node.regions:
            yield from _helpers(inner, places) if node.has_control_flow else inner.all_operations()
