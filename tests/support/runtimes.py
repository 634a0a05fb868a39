"""Small files for the runtimes, and a device that runs them."""

import numpy as np
import onnx

from tests.support.matching import sample
from tests.support.onnx_models import parse, with_weights
from tests.support.tflite_building import Tensor, apply, build, constant, feed

IMAGE = {"x": sample(1, 8, 6, 6)}
ROWS = {"x": sample(2, 6)}


def conv_file(folder):
    """Tensors have other names than their nodes. Every runtime fuses `conv` with `act`."""
    text = """g (float[1, 8, 6, 6] x) => (float[1, 8, 6, 6] y) {
        [conv] c = Conv<pads = [1, 1, 1, 1]>(x, w)  [act] r = Relu(c)  [wave] s = Sin(r)
        [second] d = Conv(s, v)  [soft] y = Softmax(d)
    }"""
    onnx.save(with_weights(parse(text), w=sample(8, 8, 3, 3) / 4, v=sample(8, 8, 1, 1)), folder / "conv.onnx")
    return folder / "conv.onnx"


def dense_file(folder):
    x = feed(ROWS["x"], name="x")

    def result(name, width):
        return {"out": Tensor("float32", shape=(2, width), name=name)}

    hidden = apply("FULLY_CONNECTED", x, constant(sample(5, 6)), constant(sample(5)), **result("hidden", 5))
    gates = apply("LOGISTIC", hidden, **result("gates", 5))
    scores = apply("FULLY_CONNECTED", gates, constant(sample(4, 5)), constant(sample(4)), **result("scores", 4))
    (folder / "dense.tflite").write_bytes(build(apply("SOFTMAX", scores, beta=1.0, **result("y", 4))))
    return folder / "dense.tflite"


def device(path, inputs):
    """What a user would write around a runtime."""
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))


def all_tensors(path, inputs):
    """Every tensor of an ONNX file by name, from onnxruntime."""
    model = onnx.load(path)
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for node in model.graph.node for name in node.output)
    return {name: np.asarray(value) for name, value in device(model.SerializeToString(), inputs).items()}
