"""Adds an op, a target and a format to Modelspan, through its public names alone.

pip install ./examples/extension
span run examples/extension/squash.recipe --target tiny --input x=1,-3,0
"""

import numpy as np

import span
from span import ops

# An op. With a decomposition, every target and exporter can handle it.
softsign = span.register_op("softsign", lambda x: x.type, decomposition=lambda x: x / (ops.abs(x) + 1.0))

# A target that knows three ops. Composites are expanded for it, and anything else is refused by span.
KERNELS = {"abs": np.abs, "add": np.add, "divide": np.divide}


def compile_tiny(function, *, kind, device):
    mod = span.legalize(span.Module(function), KERNELS)

    def run(arguments):
        values = dict(zip(mod["main"].params, arguments, strict=True))
        for expr in mod.exprs():
            if isinstance(expr, span.Constant):
                values[expr] = expr.data
            elif isinstance(expr, span.Call):
                values[expr] = KERNELS[expr.op.name](*(values[arg] for arg in expr.args))
        return values[mod["main"].body]

    return run


span.register_target("tiny", compile_tiny)


# A format: a line that says "recipe", then a line `name = op` for each step.
def load_recipe(path, shape=None):
    x = value = span.set_span(span.var("x", (shape or {}).get("x", ["length"])), "x")
    for number, line in enumerate(path.read_text().splitlines()[1:], start=2):
        name, _, op = (word.strip() for word in line.partition("="))
        origin = span.Origin("recipe", name, op, frames=(span.Frame(str(path), number),))
        value = span.set_span(span.Call(op, [value]), origin)
    return span.Module(span.Function([x], value))


FORMAT = span.Format("recipe", lambda path, head: head.startswith(b"recipe"), load_recipe)
