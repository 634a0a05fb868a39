import tracemalloc

import numpy as np

import span
from span import ops
from span.debug.tracing.tracer import ExactTracer

PACKED = np.random.default_rng(0).integers(0, 256, (512, 256), dtype="uint8")
X = np.random.default_rng(1).normal(size=(2, 512)).astype("float32")


def traced(function):
    trace = ExactTracer(span.Module.from_expr(function(span.var("x", X.shape))), ()).trace([{"x": X}])
    return trace, *trace.outputs[0].values()


def int4_layer(x):
    fields = ops.shift_right(span.const(PACKED.reshape(512, 256, 1, 1)), span.const([[0], [4]], np.uint8))
    codes = ops.reshape(ops.bitwise_and(fields, 15), [512, 512])
    return ops.matmul(x, ops.dequantize(codes, span.const(0.5), span.const(8, np.uint8)))


def test_an_unpacked_weight_is_not_kept_and_still_has_its_value():
    weight = (np.stack([PACKED & 15, PACKED >> 4], -1).reshape(512, 512).astype("float32") - 8) / 2
    traced(int4_layer)  # whatever it imports is not to be counted
    tracemalloc.start()
    trace, output = traced(int4_layer)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < weight.size  # the module has the packed bytes, which are half as many
    np.testing.assert_array_equal(trace.value(output.operands[1]), weight)


def test_the_end_of_a_long_chain_of_views_has_its_value():
    def turned(x):
        for _ in range(1501):
            x = ops.transpose(x, perm=[1, 0])
        return x

    trace, output = traced(turned)
    np.testing.assert_array_equal(trace.value(output), X.T)
