"""Small networks of randomly chosen blocks, with branches and residual connections. Every tensor is tiny."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.support import tflite_building as tfl

_IMAGE = (1, 8, 8, 8)
_TOKENS = (1, 8, 8)


class _OnnxBuilder:
    def __init__(self, generator):
        self.generator, self.nodes, self.weights = generator, [], []

    def __call__(self, op_type, *inputs, **attributes):
        name = f"{op_type.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def weight(self, *shape, mean=0.0):
        values = self.generator.normal(mean, 0.3 if len(shape) < 3 else np.prod(shape[1:]) ** -0.5, shape)
        self.weights.append(numpy_helper.from_array(values.astype("f"), f"weight{len(self.weights)}"))
        return self.weights[-1].name

    def conv(self, x, size, channels=8):
        return self("Conv", x, self.weight(channels, 8, size, size), self.weight(channels), pads=[size // 2] * 4)

    def dense(self, x):
        return self("Add", self("MatMul", x, self.weight(8, 8)), self.weight(8))

    def norm(self, x):
        return self("LayerNormalization", x, self.weight(8, mean=1), self.weight(8))


def _residual(op, x):
    return op("Relu", op("Add", op.conv(op("Relu", op.conv(x, 3)), 1), x))


def _excitation(op, x):
    return op("Mul", x, op("HardSigmoid", op.conv(op("GlobalAveragePool", x), 1), beta=0.8))


def _inception(op, x):
    pooled = op.conv(op("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4), 1, 4)
    return op("Concat", op("LeakyRelu", op.conv(x, 3, 4)), pooled, axis=1)


def _attention(op, x):
    normed = op.norm(x)
    scores = op("MatMul", op.dense(normed), op("Transpose", op.dense(normed), perm=[0, 2, 1]))
    return op("Add", x, op("MatMul", op("Softmax", scores), op.dense(normed)))


def _feed_forward(op, x):
    hidden = op.dense(op.norm(x))
    return op("Add", x, op.dense(op("Mul", hidden, op("Sigmoid", hidden))))


def _onnx(path, generator, shape, blocks, count):
    op, x = _OnnxBuilder(generator), "x"
    for _ in range(count):
        x = blocks[generator.integers(len(blocks))](op, x)
    ports = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)] for name in ("x", x)]
    graph = helper.make_graph(op.nodes, path.stem, *ports, op.weights)
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)]), path)
    return {"x": generator.normal(size=shape).astype("f")}


def convolutional(path, generator):
    return _onnx(path, generator, _IMAGE, [_residual, _excitation, _inception], 12)


def transformer(path, generator):
    return _onnx(path, generator, _TOKENS, [_attention, _feed_forward], 6)


def mobile(path, generator):
    names = (f"layer{number}" for number in range(1000))

    def op(op_type, *inputs, **options):
        return tfl.apply(op_type, *inputs, out=tfl.Tensor(shape=_IMAGE, name=next(names)), **options)

    def conv(x, size):
        filters, bias = (generator.normal(0, 0.3 / size, shape).astype("f") for shape in [(8, size, size, 8), 8])
        return op("CONV_2D", x, filters, bias, stride_w=1, stride_h=1)

    x = given = tfl.feed(generator.normal(size=_IMAGE).astype("f"), name="x")
    for _ in range(12):
        activation = str(generator.choice(["TANH", "RELU", "HARD_SWISH", "LOGISTIC"]))
        x = op("ADD", conv(op(activation, conv(x, 3)), 1), x)
    path.write_bytes(tfl.build([x]))
    return {"x": given.fed}
