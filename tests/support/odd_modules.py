"""Modules that hold every kind of expression, type, dtype and name that text and files must keep.

The version 1 fixtures were saved from these, so add new cases as new functions and leave these as they are.
"""

import ml_dtypes
import numpy as np

import span
from span import ops
from span.ir.op import get_op
from span.ir.spans import Absorption

DTYPES = [
    *("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
    *(ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn),
    *(ml_dtypes.int4, ml_dtypes.uint4),
]
AWKWARD_NAMES = ["a */ b", "x @ y:1", "new\nline", 'say "hi"', "é 名", "", " ", "a + b", "0", "#1", "\\", "\udc80", "}"]


def _origin(number, name, **details):
    frames = (span.Frame("/models/net.py", 7, "forward"), span.Frame("C:\\my code\\block.py", 10 + number, "call"))
    return span.Origin("test", name, "Op", f"net.{name}", frames, number, **details)


def layers():
    """A fused layer, an absorbed node, a recovered origin, state, an alias and quantisation."""
    x = span.set_span(span.var("image", ("batch", 2, "height", 3), "int8"), _origin(0, "image"))
    total = span.set_span(span.var("total", (2,)), _origin(1, "total"))
    real = span.set_span(ops.dequantize(x, span.const(0.5), span.const(-1, "int8")), _origin(2, "real"))
    kernel = span.Constant(np.arange(-9, 9, dtype="float32").reshape(1, 2, 3, 3) / 8, name="conv.weight")
    conv = ops.conv(real, span.set_span(kernel, _origin(3, "conv.weight")), strides=(2, 1), padding=1)
    earlier = span.Span("conv", [_origin(4, "conv"), _origin(5, "dense/BiasAdd", recovered=True)])
    conv.span = span.Span("norm", [_origin(6, "norm"), earlier])
    result = span.set_span(ops.relu(conv + ops.reduce_sum(total)), _origin(7, "act"))
    body = span.set_span(span.Tuple([result, total * 2.0]), _origin(8, "outputs"))
    return span.Module(
        span.Function([x, total], body),
        output_names=["scores"],
        state={"total": span.State(total.type, np.array([0.25, -1], "float32"))},
        aliases={"input_1": "image"},
        quantization={"image": span.Quantization(0.5, -1), "scores": span.Quantization((0.1, 0.2), (1, 2), 1)},
        absorbed=(Absorption(span.Span("drop", [_origin(9, "drop")]), result.span),),
    )


def control_flow():
    """A loop over a sequence with a branch in it, captures with symbolic values, an optional and a region."""
    x = span.set_span(span.var("x", ("n", 3)), _origin(0, "x"))
    doubled = ops.concat([x, x])
    shape = ops.shape_of(ops.slice_axis(doubled, 0, 1, step=3))

    def step(count, items):
        (row,) = ops.cond(ops.less(count, 1), lambda: [ops.broadcast_to(span.const(1.5), shape)], lambda: [-x])
        return [count + 1, get_op("sequence_insert")(items, row)]

    empty = get_op("sequence_reserve")(span.const(0), dtype="float32")
    _, items = ops.while_loop(lambda count, _: ops.less(count, 2), step, [span.const(0), empty])
    inner = span.var("inner", (None, 3))
    region = span.Function([inner], ops.tanh(inner), name="region")
    joined = span.Apply(region, [get_op("sequence_concat")(items, axis=0)])
    absent = get_op("optional_none")(type=x.type)
    return span.Module(span.Function([x], span.set_span(span.Tuple([joined, absent]), _origin(1, "loop"))))


def constants():
    """A scalar, a vector, a matrix and an empty tensor of each dtype, with strings and special floats."""
    numbers = np.array([[0, 1, 2], [3, 1, 4]])
    arrays = [part.astype(dtype) for dtype in DTYPES for part in (numbers[1, 0], numbers[0], numbers.T, numbers[0, :0])]
    arrays += [np.array(AWKWARD_NAMES, object), np.array([np.nan, -np.inf, -0.0, 1e-45, 3.4e38], "float32")]
    arrays += [np.array([2**64 - 1], "uint64"), np.array(-(2**63))]
    body = span.Tuple(span.Constant(array) for array in arrays)
    return span.Module(span.Function([], span.set_span(body, _origin(0, "table"))))


def names():
    """Names that need escaping, as those of inputs, symbols, weights, nodes and files."""
    params, total = [], span.set_span(span.const(0.0), _origin(100, "zero"))
    for number, name in enumerate(AWKWARD_NAMES):
        origin = span.Origin(name, name, name, name, (span.Frame(f"{name}.py", number, name),), number)
        params.append(span.set_span(span.var(name, (name or "min",)), origin))
        factor = span.Constant(np.full((1, 1), number, "float32"), name=name or None)
        total = span.set_span(total + ops.reduce_sum(ops.leaky_relu(params[-1] * factor, alpha=np.inf)), origin)
    return span.Module(span.Function(params, total), output_names=['out "*/'])


ODD_MODULES = [layers, control_flow, constants, names]
