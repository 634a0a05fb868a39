import span
from tests.support.matching import sample
from tests.support.onnx_models import check_model, integers, parse


def test_integer_inputs_and_outputs_keep_their_scales():
    model = parse(
        """g (uint8[2, 3] x, float[3] shift) => (y, real)
            <float a = {0.5}, uint8 zero = {7}, float[2] b = {0.25, 2}, int8[2] zeros = {-1, 3}> {
            real = DequantizeLinear(x, a, zero)  sum = Add(real, shift)  y = QuantizeLinear <axis = 0> (sum, b, zeros)
        }"""
    )
    mod = check_model(model, {"x": integers(2, 3), "shift": sample(3)})
    assert mod.quantization == {"x": span.Quantization(0.5, 7), "y": span.Quantization((0.25, 2.0), (-1, 3), axis=0)}
