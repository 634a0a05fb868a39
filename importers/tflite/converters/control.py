"""Control flow, calls, resource variables and hash tables."""

from collections.abc import Callable, Sequence
from typing import Any

from importers.common.builder import Builder
from importers.common.control_flow import branch, loop
from importers.common.nodes import Unsupported
from importers.common.static import try_static
from importers.tflite.converters.indexing import find_keys
from importers.tflite.converters.table import converter
from importers.tflite.nodes import Node
from importers.tflite.resources import HashTable, Variable
from span import ops
from span.ir.dtypes import INT64
from span.ir.expr import Expr
from span.ops.shapes import index_vector

_RANDOM_COMPOSITES: dict[str | None, Callable[..., Expr]] = {
    "odml.random_standard_normal": ops.random_normal,
    "odml.random_uniform": ops.random_uniform,
}


def _tensors(values: Sequence[Any]) -> list[Expr]:
    return [value for value in values if isinstance(value, Expr)]


def _with_handles(tensors: Sequence[Expr], pattern: Sequence[Any]) -> list[Any]:
    """`pattern` with other tensors. Handles of resources are not values, so they pass by."""
    remaining = iter(tensors)
    return [next(remaining) if isinstance(value, Expr) else value for value in pattern]


def _check_same_handles(a: Sequence[Any], b: Sequence[Any]) -> None:
    if any(x is not y and not (isinstance(x, Expr) and isinstance(y, Expr)) for x, y in zip(a, b, strict=True)):
        raise Unsupported("which resource a handle means must be known at import")


def _align(then: Sequence[Any], otherwise: Sequence[Any]) -> Any:
    _check_same_handles(then, otherwise)
    return _tensors(then), _tensors(otherwise), lambda chosen: _with_handles(chosen, then)


@converter("IF")
def if_(
    condition: Expr, *arguments: Any, then_subgraph_index: int, else_subgraph_index: int, node: Node, builder: Builder
) -> list[Any]:
    return branch(
        builder,
        condition,
        lambda: node.graphs.call(then_subgraph_index, arguments),
        lambda: node.graphs.call(else_subgraph_index, arguments),
        _align,
    )


@converter("STABLEHLO_CASE")
def case(index: Expr, *arguments: Any, branch_subgraph_indices: list[int], node: Node, builder: Builder) -> list[Any]:
    """An index out of range means the last branch."""

    def from_branch(number: int) -> list[Any]:
        def taken() -> list[Any]:
            return node.graphs.call(branch_subgraph_indices[number], arguments)

        if number == len(branch_subgraph_indices) - 1:
            return taken()
        return branch(builder, ops.equal(index, number), taken, lambda: from_branch(number + 1), _align)

    return from_branch(0)


@converter("WHILE", "STABLEHLO_WHILE")
def while_(
    *initial: Any, cond_subgraph_index: int, body_subgraph_index: int, node: Node, builder: Builder
) -> list[Any]:
    """TFLite carries everything that a loop reads. What the body hands back untouched is captured instead."""
    graph = node.graphs.model.subgraph(body_subgraph_index)
    unchanged = [taken is given for taken, given in zip(graph.inputs, graph.outputs, strict=True)]
    carried = [at for at, value in enumerate(initial) if isinstance(value, Expr) and not unchanged[at]]

    def arguments(values: Sequence[Expr]) -> list[Any]:
        current = dict(zip(carried, values, strict=True))
        return [current.get(at, value) for at, value in enumerate(initial)]

    def condition(*values: Expr) -> Expr:
        (result,) = _tensors(node.graphs.call(cond_subgraph_index, arguments(values)))
        return result

    def body(*values: Expr) -> list[Expr]:
        results = node.graphs.call(body_subgraph_index, arguments(values))
        _check_same_handles(results, initial)
        return [results[at] for at in carried]

    return arguments(loop(builder, condition, body, [initial[at] for at in carried]))


@converter("STABLEHLO_COMPOSITE", ignored=["version", "composite_attributes", "composite_attributes_format"])
def composite(*arguments: Any, name: str | None = None, decomposition_subgraph_index: int, node: Node) -> list[Any]:
    """The decomposition is the composite's definition. Only that of random numbers is not: it holds one draw."""
    if name in _RANDOM_COMPOSITES:
        return [_RANDOM_COMPOSITES[name](ops.cast(arguments[0], INT64), dtype=node.dtype)]
    return node.graphs.call(decomposition_subgraph_index, arguments)


@converter("CALL_ONCE")
def call_once(*, init_subgraph_index: int, node: Node) -> None:
    with node.graphs.resources.initializing():
        node.graphs.call(init_subgraph_index, [])


@converter("VAR_HANDLE")
def var_handle(
    *, container: str | None = None, shared_name: str | None = None, node: Node, builder: Builder
) -> Variable:
    variable = node.graphs.resources.variable(container or "", shared_name or "")
    builder.also_emitted(*filter(None, [node.graphs.resources.current(variable)]))
    return variable


@converter("READ_VARIABLE")
def read_variable(variable: Variable, *, node: Node) -> Expr:
    return node.graphs.resources.read(variable)


@converter("ASSIGN_VARIABLE")
def assign_variable(variable: Variable, value: Expr, *, node: Node) -> None:
    node.graphs.resources.assign(variable, value)


@converter("HASHTABLE", ignored=["key_dtype", "value_dtype"])
def hashtable(*, table_id: int, node: Node) -> HashTable:
    return node.graphs.resources.tables.setdefault(table_id, HashTable())


@converter("HASHTABLE_IMPORT")
def hashtable_import(table: HashTable, keys: Expr, values: Expr) -> None:
    """A table is filled once, and later imports are ignored."""
    if table.keys is None:
        if try_static(keys) is None or try_static(values) is None:
            raise Unsupported("a hash table's contents must be known at import")
        table.keys, table.values = keys, values


@converter("HASHTABLE_FIND")
def hashtable_find(table: HashTable, keys: Expr, default: Expr) -> Expr:
    if table.keys is None or table.values is None:
        raise Unsupported("it reads a hash table that this signature has not filled")
    return find_keys(keys, table.keys, table.values, ops.reshape(default, []))[0]


@converter("HASHTABLE_SIZE")
def hashtable_size(table: HashTable) -> Expr:
    return index_vector([0 if table.keys is None else ops.size(table.keys, 0)])
