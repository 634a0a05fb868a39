"""Import a QONNX model, whose `Quant` operator is no part of ONNX, with a converter of your own.

python examples/custom_converter.py [MODEL.onnx]
span show MODEL.onnx --plugin examples/custom_converter.py
"""

import sys

import onnx.parser

import span
from importers import from_onnx
from span import ops

SMALL_MODEL = """
<ir_version: 8, opset_import: ["": 13, "onnx.brevitas": 1]>
layer (float[batch, 4] x) => (float[batch, 4] y) <float scale = {0.25}, float zero = {0}, float bits = {4}> {
    [act] positive = Relu(x)
    [act_quant] y = onnx.brevitas.Quant <signed = 0, narrow = 0, rounding_mode = "ROUND"> (positive, scale, zero, bits)
}
"""
ROUNDING = {"ROUND": ops.round, "CEIL": ops.ceil, "FLOOR": ops.floor}


def quant(inputs, attrs):
    """Rounds to an integer of `bits` bits, and scales back."""
    x, scale, zero_point, bits = inputs
    levels, narrow = ops.power(2.0, bits), attrs["narrow"]
    low, high = (narrow - levels / 2, levels / 2 - 1) if attrs["signed"] else (0.0, levels - 1 - narrow)
    steps = ROUNDING[attrs.get("rounding_mode", "ROUND")](ops.clip(x / scale + zero_point, low, high))
    return (steps - zero_point) * scale


custom_convert_map = {"onnx.brevitas::Quant": quant}

if __name__ == "__main__":
    model = sys.argv[1] if len(sys.argv) > 1 else onnx.parser.parse_model(SMALL_MODEL)
    try:
        from_onnx(model)
    except span.UnsupportedOpError as error:
        print(error, end="\n\n")
    mod, params = from_onnx(model, custom_convert_map=custom_convert_map)
    print(mod)
