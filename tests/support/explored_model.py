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


def residual_model(folder, dilation=1):
    """Two residual blocks, whose code is in a second file. Each block's input goes to its first op and to its last."""
    net, layers = folder / "net.py", folder / "layers.py"
    net.write_text("def forward(x):\n    for block in blocks:\n        x = block(x)\n    return softmax(x)\n")
    layers.write_text("def block(x):\n\ty = relu(conv(x))\n\treturn x + y\n")

    def node(result, name, op_type, scope, line, columns=None):
        frames = (span.Frame(str(net), 3, "forward"), span.Frame(str(layers), line, "block", columns=columns))
        return span.set_span(result, span.Origin("toy", name, op_type, scope, frames))

    value = span.set_span(span.var("x", (1, 4, 8, 8)), "x")
    for at in range(2):
        weight = span.Constant(sample(4, 4, 3, 3), name=f"blocks.{at}.conv.weight")
        spacing = dilation if at else 1
        y = ops.conv(value, weight, padding=spacing, dilations=spacing)
        y = node(y, f"conv_{at}", "Conv", f"blocks.{at}.conv", 2, (10, 17))
        y = node(ops.relu(y), f"relu_{at}", "Relu", f"blocks.{at}", 2)
        value = node(value + y, f"add_{at}", "Add", f"blocks.{at}", 3)
    last = span.Origin("toy", "probabilities", "Softmax", frames=(span.Frame(str(net), 4, "forward"),))
    return span.Module.from_expr(span.set_span(ops.softmax(value, axis=1), last))


def onnx_model(path, text, names=None):
    """From ONNX's own text form. Each node is named after its first result, or else by `names` for that."""
    import onnx

    def name_nodes(graph):
        for node in graph.node:
            node.name = (names or {}).get(node.output[0], node.output[0])
            for attribute in node.attribute:
                name_nodes(attribute.g)

    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17, "my": 1]> {text}')
    name_nodes(model.graph)
    path.write_bytes(model.SerializeToString())
    return path


def branching_model(folder):
    """As silero_vad.onnx is: all in two arms with two results, and no scopes but in the names. Then a loop."""

    def arm(side):
        return f"""{side}_branch = {side} () => (float[2] {side}_y, float[2] {side}_s) {{
            {side}_a = Abs(x)  {side}_b = Sqrt({side}_a)
            {side}_y = Tanh({side}_b)  {side}_s = Add({side}_y, state) }}"""

    text = f"""net (float[2] x, float[2] state, bool wide, int64 turns) => (float[2] output, float[2] stateN) {{
        y, stateN = If(wide) <{arm("then")}, {arm("else")}>
        output = Loop(turns, wide, y) <body = step (int64 i, bool go, float[2] h) => (bool more, float[2] mixed) {{
            more = Identity(go)  squared = Mul(h, h)  mixed = Sub(squared, x) }}> }}"""
    paths = {"a": "stft/Abs", "b": "stft/Sqrt", "y": "decoder/Tanh", "s": "decoder/add_6"}
    names = {
        f"{side}_{x}": f"If_0_{side}_branch__Inline_0__/{path}"
        for side in ("then", "else")
        for x, path in paths.items()
    }
    return span.load(onnx_model(folder / "branching.onnx", text, {**names, "y": "If_0", "output": "Loop_1"}))


def chain_model(length):
    value = span.set_span(span.var("x", (2,)), "x")
    for index in range(length):
        value = span.set_span(-value, f"n{index}")
    return span.Module.from_expr(value)
