"""Adds an op, a target, a format, a runtime and an exporter to Modelspan, through its public names alone.

pip install ./examples/extension
span run examples/extension/squash.recipe --target tiny --input x=1,-3,0
span compare examples/extension/squash.recipe
span compare examples/extension/squash.recipe --on stove
span profile examples/extension/squash.recipe --on stove --by line
span export examples/extension/squash.recipe -o copy.recipe
"""

import time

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
def steps_of(path):
    for number, line in enumerate(path.read_text().splitlines()[1:], start=2):
        name, _, op = (word.strip() for word in line.partition("="))
        yield number, name, op


def load_recipe(path, shape=None):
    x = value = span.set_span(span.var("x", (shape or {}).get("x", ["length"])), "x")
    for number, name, op in steps_of(path):
        origin = span.Origin("recipe", name, op, frames=(span.Frame(str(path), number),))
        value = span.set_span(span.Call(op, [value]), origin)
    return span.Module(span.Function([x], value))


# What a recipe means, worked out without Modelspan. `span compare` holds the import to it, step by step.
MEANINGS = {"softsign": lambda x: x / (np.abs(x) + 1), "abs": np.abs, "tanh": np.tanh}


def cook(runner, path, x, meanings):
    tensors, kernels = [], []
    for _, name, op in steps_of(path):
        started = time.perf_counter()
        x = meanings[op](x)
        kernels.append(span.KernelTime(op, [name], time.perf_counter() - started))
        tensors.append((name, x))
    return span.Recording(runner, {"output": x}, tensors, kernels)


def reference(source):
    return lambda inputs: cook("the cookbook", source.path, inputs["x"], MEANINGS)


FORMAT = span.Format(
    "recipe", lambda path, head: head.startswith(b"recipe"), load_recipe, options=["shape"], reference=reference
)


# A runtime, which runs the file itself. With `--on-option shortcuts=yes` it is wrong, and compare says where.
def start_stove(source, *, timed, shortcuts=""):
    meanings = {**MEANINGS, "softsign": np.tanh} if shortcuts else MEANINGS
    return lambda inputs: cook("the stove", source.path, inputs["x"], meanings)


span.register_runtime("stove", start_stove, formats=["recipe"])


# An exporter, for modules that are a chain of the ops that a recipe has.
def write_recipe(mod, path):
    lines = ["recipe"]
    for number, call in enumerate(expr for expr in mod.exprs() if isinstance(expr, span.Call)):
        if call.op.name not in MEANINGS:
            raise span.TargetError(f"a recipe has no {call.op.name}", call.span)
        lines.append(f"step{number} = {call.op.name}")
    path.write_text("\n".join(lines) + "\n")


span.register_exporter("recipe", write_recipe, endings=[".recipe"])
