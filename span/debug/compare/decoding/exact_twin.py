"""A model with rounded weights, given back the weights that they were rounded from.

Int4 weights move the logits so far that no fault could be seen in them. Pairing the layers once shows which weight of
the reference each one stands for. With those in their place, a sound model is as good as one in float32 at every step.
"""

from collections.abc import Mapping

import numpy as np

from span.debug.tracing.lockstep import Unrounded
from span.debug.tracing.steps import Step
from span.ir.expr import Call, Constant, Expr
from span.ir.visit import substitute
from span.module import Module


def exact_weights(unrounded: Mapping[Step, Unrounded]) -> dict[Expr, Expr]:
    """For each expression whose rounding was undone, a constant with what it stood for."""
    found: dict[Expr, Expr] = {}
    for step, weight in unrounded.items():
        value = weight.value
        # A layer that was spelled out transposes its weight itself.
        while not step.yields and step.label == "transpose" and isinstance(step.operation, Call):
            value = value.transpose(np.argsort(step.operation.attrs["perm"]))
            step = step.operands[0]
        if step.yields and weight.spread is None and (expr := step.yields[0]).dtype == value.dtype:
            found[expr] = Constant(value, expr.span, name=expr.span.source_name if expr.span else None)
    return found


def with_weights(mod: Module, weights: Mapping[Expr, Expr]) -> Module:
    main = substitute(mod.main, weights)
    return mod if main is mod.main else mod.replace(main=main)
