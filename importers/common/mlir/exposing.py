"""Changing a program's function so that a run of it returns its inner values too."""

from collections.abc import Collection
from typing import Any

from importers.common.mlir.program import Program
from importers.common.mlir.reading import bindings


def expose(program: Program, names: Collection[str]) -> list[str]:
    """Append to the function's results those of the nodes with these names, and return the name for each."""
    ir = bindings("ir")
    found = [
        (node.name, result)
        for node in program.main.operations
        if node.name in names
        for result in node.results
        if isinstance(result.type, ir.RankedTensorType)
    ]
    _return(program, [*program.results, *(result for _, result in found)])
    return [name for name, _ in found]


def _return(program: Program, results: list[Any]) -> None:
    ir, block, attributes = bindings("ir"), program.block, program.function.attributes
    with program.module.context, ir.Location.unknown():
        block.operations[len(block.operations) - 1].operation.erase()
        ir.Operation.create("func.return", operands=results, ip=ir.InsertionPoint(block))
        type_ = ir.FunctionType.get([value.type for value in block.arguments], [value.type for value in results])
        attributes["function_type"] = ir.TypeAttr.get(type_)
        # They are listed for each result, and say where a buffer lies or may be reused.
        for name in ("arg_attrs", "res_attrs"):
            if name in attributes:
                del attributes[name]
