"""Keeping quantised weights and activations as small as they are stored, up to the loop that reads them."""

from typing import TypeGuard

import numpy as np

from span import ops
from span.backends.c.formulas import widening
from span.backends.c.views import RESHAPES, static_shape
from span.ir.dtypes import INT32, is_integer
from span.ir.expr import Call, Constant, Expr
from span.ir.types import is_static
from span.ir.visit import walk
from span.module import Module
from span.ops.elementwise import widen
from span.ops.quantized.activations import gate_without_table
from span.passes.constant_folding import derived_constant, fold
from span.passes.dead_code import project
from span.passes.patterns import is_call, scalar_value
from span.passes.rewriting import Rewriter, first_of, rewrite

# These compute each element of a weight where they read it.
_READERS = ("conv", "conv_transpose", "gather", "linear", "matmul")


def dequantize_late(mod: Module) -> Module:
    """Before legalising, gives the forms of a few composites that need no expanded copy of a weight or a table."""
    return rewrite(rewrite(mod, _transposed_blocks), first_of(_by_blocks, _gate))


def keep_packed(mod: Module) -> Module:
    """Folds constants. Values of under 8 bits become bytes, which the lowering packs again in the order it reads."""
    return rewrite(mod, first_of(project, _unpacked, _as_bytes, fold, _cast_last))


def unshare_conversions(mod: Module) -> Module:
    """Gives each user its own copy of what only widens a tensor or dequantises a weight, so that none is stored."""
    weights: set[Expr] = set()

    def rule(expr: Expr, rewriter: Rewriter) -> Expr | None:
        if not isinstance(expr, Call):
            return None
        is_step = expr.op.elementwise or expr.op.name in RESHAPES
        if is_step and all(isinstance(arg, Constant) or arg in weights for arg in expr.args):
            weights.add(expr)
            return None
        args = [own(arg, expr) if rewriter.uses(arg) > 1 else arg for arg in expr.args]
        return None if tuple(args) == expr.args else expr.with_operands(args, expr.span)

    def own(arg: Expr, user: Call) -> Expr:
        if arg in weights and user.op.name in _READERS:
            return _copied(walk([arg], weights.__contains__))
        if widened := widening(arg):
            return _copied([step for step in (arg.operands[0], arg) if step is not widened[0]])
        return arg

    return rewrite(mod, rule)


def _copied(steps: list[Expr]) -> Expr:
    copies: dict[Expr, Expr] = {}
    for step in steps:
        copies[step] = step.with_operands([copies.get(operand, operand) for operand in step.operands], step.span)
    return copies[steps[-1]]


def _gate(expr: Expr, _: Rewriter) -> Expr | None:
    """Its table would take 128 kB."""
    return gate_without_table(expr) if is_call(expr, "quantized_activation") else None


def _transposed_blocks(expr: Expr, rewriter: Rewriter) -> Expr | None:
    """Weights that are quantised by blocks are transposed as integers."""
    if not is_call(expr, "transpose") or not _has_blocks(weight := expr.args[0]) or rewriter.uses(weight) > 1:
        return None
    perm = expr.attrs["perm"]
    operands = [ops.transpose(arg, perm=perm) if arg.rank else arg for arg in weight.args]
    return Call(weight.op, operands, {**weight.attrs, "axis": perm.index(weight.attrs["axis"] % len(perm))})


def _by_blocks(expr: Expr, _: Rewriter) -> Expr | None:
    """With an axis for the blocks, each scale is broadcast along its own. The decomposition would gather them."""
    if not _has_blocks(expr):
        return None
    (stored, *parameters), shape = expr.args, static_shape(expr)
    axis, size = expr.attrs["axis"] % len(shape), expr.attrs["block_size"]
    if shape[axis] % size or not is_integer(stored.dtype) or stored.dtype.itemsize > 2:
        return None
    stored = ops.reshape(stored, [*shape[:axis], shape[axis] // size, size, *shape[axis + 1 :]])
    scale, zero_point = (ops.expand_dims(each, axes=[axis + 1]) if each.rank else each for each in parameters)
    factor, steps = widen(scale), ops.cast(stored, INT32) - ops.cast(zero_point, INT32)
    return ops.reshape(ops.cast(ops.cast(steps, factor.dtype) * factor, scale.dtype), shape)


def _has_blocks(expr: Expr) -> TypeGuard[Call]:
    return is_call(expr, "dequantize") and bool(expr.attrs["block_size"] and expr.rank) and is_static(expr.type)


def _unpacked(expr: Expr, _: Rewriter) -> Expr | None:
    """The fields of constant bytes. Folding leaves them alone, since as bytes they are larger."""
    if not is_call(expr, "bitwise_and") or expr.dtype != np.uint8 or scalar_value(expr.args[1]) not in (3, 15):
        return None
    shifted, mask = expr.args
    if not is_call(shifted, "shift_right"):
        return None
    packed, counts = shifted.args
    if not (isinstance(packed, Constant) and isinstance(counts, Constant) and isinstance(mask, Constant)):
        return None
    return derived_constant(packed.data >> counts.data & mask.data, [packed]) if counts.data.size <= 4 else None


def _as_bytes(expr: Expr, _: Rewriter) -> Expr | None:
    """C has no dtype of 2 or 4 bits, but needs none for a constant that is only cast, or gathered from and cast."""
    if not is_call(expr, "cast") or not is_integer(expr.args[0].dtype) or expr.args[0].dtype.kind != "V":
        return None
    chain = [expr]
    while is_call(chain[0].args[0], "gather", *RESHAPES):
        chain.insert(0, chain[0].args[0])
    if not isinstance(narrow := chain[0].args[0], Constant):
        return None
    result: Expr = Constant(narrow.data.astype(np.int8), name=narrow.name)
    for call in chain:
        result = call.with_operands([result, *call.args[1:]], call.span)
    return result


def _cast_last(expr: Expr, _: Rewriter) -> Expr | None:
    """A constant is reshaped before it is widened, as float16 scales are, so that the cast joins the steps after it."""
    if is_call(expr, *RESHAPES) and is_call(cast := expr.args[0], "cast") and isinstance(cast.args[0], Constant):
        return ops.cast(expr.with_operands([cast.args[0], *expr.args[1:]], None), cast.dtype)
    return None
