"""Small models, and real runtimes that are wrapped so that they go wrong on them."""

import numpy as np
import onnx

from benchmarks.runtime_faults.files import opened
from benchmarks.runtime_faults.planting import FaultyRuntime, inner_values
from tests.support import tflite_building as tfl
from tests.support.onnx_models import parse, with_weights

INPUTS = {"x": np.random.default_rng(1).normal(size=(4, 8)).astype("f")}


def _weight(block):
    return np.random.default_rng(block).normal(0, 0.1, (8, 8)).astype("f")


def residual_onnx(folder, blocks=6):
    """Block `i` has the nodes `mm{i}`, `act{i}` and `add{i}`."""
    lines = [
        f"[mm{i}] p{i} = MatMul({x}, w{i})\n[act{i}] q{i} = Tanh(p{i})\n[add{i}] r{i} = Add(q{i}, {x})"
        for i, x in enumerate(["x", *(f"r{i}" for i in range(blocks - 1))])
    ]
    model = parse(f"g (float[n, 8] x) => (float[n, 8] r{blocks - 1}) {{ {' '.join(lines)} }}")
    onnx.save(with_weights(model, **{f"w{i}": _weight(i) for i in range(blocks)}), folder / "net.onnx")
    return folder / "net.onnx"


def residual_tflite(folder, blocks=6):
    def result(name):
        return tfl.Tensor(shape=(4, 8), name=name)

    x = tfl.feed(INPUTS["x"], name="x")
    for i in range(blocks):
        product = tfl.apply("FULLY_CONNECTED", x, tfl.constant(_weight(i)), None, out=result(f"p{i}"))
        x = tfl.apply("ADD", tfl.apply("TANH", product, out=result(f"q{i}")), x, out=result(f"r{i}"))
    (folder / "net.tflite").write_bytes(tfl.build([x]))
    return folder / "net.tflite"


def faulty(path, kind, *results):
    """A runtime that goes wrong while the nodes that make these `results` are fused."""
    producers = {node.outputs[0]: node for node in opened(path).nodes}
    return FaultyRuntime([producers[name] for name in results], kind, inner_values(path, INPUTS)[results[-1]])
