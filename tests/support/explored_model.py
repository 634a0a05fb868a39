"""A small module with a real source file, modules two levels deep, and one hostile name."""

import span
from span import ops
from tests.support.matching import sample

HOSTILE = "</script><b>bold</b><img src=x onerror=alert(1)>"
SOURCE = f"""\
def forward(x):
    x = encoder(x)
    return head(x)  # {HOSTILE}

def encoder(x):
    x = norm(dense(x))
    return act(x)
"""


def explored_model(folder, gain=1.0):
    file = folder / "model.py"
    file.write_text(SOURCE)

    def node(result, name, op_type, scope, *lines):
        frames = tuple(span.Frame(str(file), line, "forward") for line in lines)
        return span.set_span(result, span.Origin("toy", name, op_type, scope, frames))

    x = span.set_span(span.var("x", (2, 12)), "x")
    weight = span.Constant(sample(16, 12) * gain, name="dense.weight")
    y = node(ops.linear(x, weight), "encoder.dense/linear", "Linear", "encoder.dense", 2, 6)
    y = node(y * span.const(sample(16)), "encoder.norm/scale", "Scale", "encoder.norm", 2, 6)
    y = node(ops.tanh(ops.exp(y)), "encoder.act/squash", "Squash", "encoder.act", 2, 7)
    y = node(ops.sin(y) + ops.cos(y), HOSTILE, HOSTILE, "head", 3)
    return span.Module.from_expr(node(ops.cumsum(y * 1e5, axis=1), "total", "Total", "tail.sum", 3))
