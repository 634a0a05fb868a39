"""Bugs of onnx2tf, onnxsim, and onnxruntime's optimisers and quantisers.

A layer is ONNX's textual syntax for nodes that take `h` and give `y`. Each node is named after its result.
"""

import functools
import re
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.converter_bugs.bug import CHANNELS, INPUT_CHANNELS, SIDE, Bug, convolutions, normal, samples, save_onnx

_NETWORK = """
<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
network (float[1, {channels}, {side}, {side}] image) => (float[1, ?, ?, ?] features) {{
    first = Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(image, w0, b0)
    squashed = Tanh(first)
    h = Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(squashed, w1, b1)
    {layer}
    third = Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(y, w2, b2)
    gated = Sigmoid(third)
    features = Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(gated, w3, b3)
}}
"""
_SQUARE = 48
_WEIGHTS = {
    **{f"{kind}{i}": array for i, pair in enumerate(convolutions()) for kind, array in zip("wb", pair, strict=True)},
    "border": np.array([0, 0, 1, 1, 0, 0, 1, 1]),
    "square": np.array([_SQUARE, _SQUARE]),
    "planes": np.array([1, CHANNELS, SIDE, SIDE]),
    "grid": normal(3, 1, CHANNELS, SIDE, SIDE),
    "widening": normal(4, 4 * CHANNELS, CHANNELS, 1, 1, deviation=0.25),
    "matrix": normal(5, _SQUARE, _SQUARE, deviation=0.15),
    "offset": normal(6, _SQUARE),
    "codes": normal(7, _SQUARE, _SQUARE, deviation=30).astype(np.int8),
    "offset_codes": normal(8, _SQUARE, deviation=3000).astype(np.int32),
    "step": np.float32(0.04),
    "weight_step": np.float32(0.004),
    "offset_step": np.float32(0.04 * 0.004),
    "result_step": np.float32(0.08),
    "zero": np.int8(0),
    "eighth": np.float32(0.125),
    "threshold": np.float32(1.5),
    "epsilon": np.float32(1e-10),
}


def _network(layer):
    import onnx

    model = onnx.parser.parse_model(_NETWORK.format(channels=INPUT_CHANNELS, side=SIDE, layer=layer))
    if "com.microsoft" not in layer:
        del model.opset_import[1]
    for node in model.graph.node:
        node.name = node.output[0]
    used = {*re.findall(r"\w+", _NETWORK + layer)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in _WEIGHTS.items() if n in used)
    return onnx.shape_inference.infer_shapes(model)


def _save_source(layer, folder):
    (path := folder / "source.onnx").write_bytes(_network(layer).SerializeToString())
    return path


def _rewritten(meant, written, folder):
    _save_source(meant, folder)
    save_onnx(_network(written), folder)


def _to_tflite(meant, written, folder):
    import onnx2tf

    _save_source(meant, folder)
    with tempfile.TemporaryDirectory() as scratch:
        path = _save_source(written, Path(scratch))
        onnx2tf.convert(str(path), output_folder_path=scratch, not_use_onnxsim=True, verbosity="error")
        (folder / "converted.tflite").write_bytes(Path(scratch, "source_float32.tflite").read_bytes())


def _relu_dropped(folder):
    import onnx
    from onnxruntime.quantization import quantize_static

    class Calibration(list):
        def get_next(self):
            return {"image": self.pop()[0]} if self else None

    source, path = _save_source("y = Relu(h)", folder), folder / "converted.onnx"
    quantize_static(source, path, Calibration(samples("calibration", 64)), extra_options={"ActivationSymmetric": True})
    model = onnx.load(path)
    nodes = {node.name: node for node in model.graph.node}
    nodes["y_QuantizeLinear"].input[0] = "h"
    for name in ("h_QuantizeLinear", "h_DequantizeLinear", "y"):
        model.graph.node.remove(nodes[name])
    save_onnx(model, folder)


def _epsilon_lost(folder):
    import onnx
    from onnxruntime.transformers.onnx_model import OnnxModel

    layer = """lowered = Sub(h, threshold)  active = Relu(lowered)  length = ReduceL2<axes = [1]>(active)
               guarded = Add(length, epsilon)  y = Div(active, guarded)"""
    model = OnnxModel(onnx.load(_save_source(layer, folder)))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    # Today's converter raises it to the least positive float16.
    model.get_initializer("epsilon").CopyFrom(onnx.numpy_helper.from_array(np.float16(_WEIGHTS["epsilon"]), "epsilon"))
    model.save_model_to_file(str(folder / "converted.onnx"))


def _on_matrix(nodes):
    """Nodes that take `m` and give `p`, both square."""
    return f"m = Reshape(h, square)  {nodes}  y = Reshape(p, planes)"


def _optimiser(report, converter, summary, meant, written, culprits):
    return Bug(report, converter, summary, functools.partial(_rewritten, meant, written), culprits)


def _onnx2tf(number, summary, meant, written, culprits):
    write = functools.partial(_to_tflite, meant, written)
    return Bug(f"PINTO0309/onnx2tf#{number}", "onnx2tf", summary, write, culprits)


_WIDENED = "wide = Conv<kernel_shape = [1, 1]>(h, widening)  y = DepthToSpace<blocksize = 2, mode = {}>(wide)"
_PAD_THEN = "padded = Pad(h, border)  y = {}<kernel_shape = [3, 3], strides = [2, 2]>(padded)"
_PADDING = "y = {}<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(h)"
_QUANTISED = "q = QuantizeLinear(m, step, zero)  {}  p = DequantizeLinear(r, result_step, zero)"

BUGS = [
    _onnx2tf(107, "The operands of a Sub are exchanged", "y = Sub(grid, h)", "y = Sub(h, grid)", "SUB ADD"),
    _onnx2tf(
        124,
        "An average pool's padding is made explicit, and so is counted (inferred)",
        _PADDING.format("AveragePool"),
        _PAD_THEN.format("AveragePool"),
        "PAD PADV2 AVERAGE_POOL_2D",
    ),
    _onnx2tf(
        91,
        "DepthToSpace in CRD mode takes its channels in another order (inferred)",
        _WIDENED.format('"CRD"'),
        _WIDENED.format('"DCR"'),
        "DEPTH_TO_SPACE",
    ),
    _optimiser(
        "onnxsim/onnxsim#290",
        "onnxsim",
        "Padding with zeros is folded into a max pool",
        _PAD_THEN.format("MaxPool"),
        _PADDING.format("MaxPool"),
        "MaxPool",
    ),
    _optimiser(
        "onnxsim/onnxsim#244",
        "onnxsim",
        "Padding is folded into an average pool that does not count it",
        _PAD_THEN.format("AveragePool"),
        _PADDING.format("AveragePool"),
        "AveragePool",
    ),
    _optimiser(
        "microsoft/onnxruntime#32228",
        "onnxruntime's optimiser",
        "A Transpose that does nothing is folded into Gemm as transA",
        _on_matrix("same = Transpose<perm = [0, 1]>(m)  product = MatMul(same, matrix)  p = Add(product, offset)"),
        _on_matrix("p = Gemm<transA = 1>(m, matrix, offset)"),
        "Gemm",
    ),
    _optimiser(
        "microsoft/onnxruntime#4728",
        "onnxruntime's optimiser",
        "Folding a Transpose into a scaled MatMul loses the scale",
        _on_matrix("turned = Transpose<perm = [1, 0]>(m)  product = MatMul(m, turned)  p = Mul(product, eighth)"),
        _on_matrix("p = com.microsoft.FusedMatMul<transB = 1>(m, m)"),
        "FusedMatMul",
    ),
    _optimiser(
        "microsoft/onnxruntime#28130",
        "onnxruntime's optimiser",
        "A quantised Gemm becomes a QGemm, whose alpha scales the bias too (inferred)",
        _on_matrix(
            _QUANTISED.format(
                """a = DequantizeLinear(q, step, zero)  b = DequantizeLinear(codes, weight_step, zero)
                   c = DequantizeLinear(offset_codes, offset_step)  g = Gemm<alpha = 2.0>(a, b, c)
                   r = QuantizeLinear(g, result_step, zero)"""
            )
        ),
        _on_matrix(
            _QUANTISED.format(
                """r = com.microsoft.QGemm<alpha = 2.0>(
                       q, step, zero, codes, weight_step, zero, offset_codes, result_step, zero)"""
            )
        ),
        "QGemm",
    ),
    Bug(
        "microsoft/onnxruntime#11660",
        "onnxruntime's quantiser",
        "A Relu is dropped, though a symmetric range does not clip at zero",
        _relu_dropped,
        "h",
    ),
    Bug(
        "microsoft/onnxconverter-common#153",
        "float16 converter",
        "An epsilon rounds to zero, and a division gives NaN",
        _epsilon_lost,
        "guarded y",
    ),
]
