import numpy as np
import pytest

import span
from importers import from_onnx
from span.analysis.quantization import Encoding, encodings, output_arithmetic
from tests.support.onnx_models import run_in_onnxruntime
from tests.support.verdicts import ROWS, graph, normal


@pytest.mark.parametrize(("shape", "axis", "block"), [((), 0, 0), ((24,), 0, 0), ((6,), 1, 0), ((24, 2), 1, 3)])
def test_an_encoding_rounds_as_onnxruntime_does(shape, axis, block):
    scale, zero = np.asarray(abs(normal(*shape)) / 50 + np.float32(0.004)), np.full(shape, 7, "int8")
    attributes = f"<axis={axis}, block_size={block}>"
    body = f"q = QuantizeLinear{attributes}(x, s, z)  y = DequantizeLinear{attributes}(q, s, z)"
    x, encoding = normal(24, 6), Encoding.of(scale, zero, np.dtype("int8"), axis, block)
    [expected] = run_in_onnxruntime(graph(ROWS, body, s=scale, z=zero), {"x": x})
    np.testing.assert_array_equal(encoding.real(encoding.stored(x)), expected)


def test_an_encoding_follows_the_integers_through_moves():
    body = "q = QuantizeLinear(x, s, z)  t = Transpose(q)  y = DequantizeLinear(t, s, z)"
    mod, _ = from_onnx(graph("(float[24,6] x) => (float[6,24] y)", body, s=0.5, z=np.uint8(3)))
    found = {expr.span.source_name: str(one) for expr, one in encodings(mod).items() if isinstance(expr, span.Call)}
    assert found == dict.fromkeys("qt", "scale 0.5 and zero point 3")


def test_each_output_has_the_coarsest_arithmetic_on_its_own_way():
    body = """a = Tanh(x)  h = Cast<to=10>(x)  b = Cast<to=1>(h)
              q = QuantizeLinear(x, s)  c = DequantizeLinear(q, s)"""
    mod, _ = from_onnx(graph("(float[4] x) => (float[4] a, float[4] b, float[4] c)", body, s=0.5))
    assert output_arithmetic(mod) == {"a": "float32", "b": "float16", "c": "quantised"}
