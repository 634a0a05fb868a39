"""How the time of a diff grows with the model: residual blocks that are all alike, retrained, with one edit."""

import time

import numpy as np
import onnx
from onnx import helper, numpy_helper

import span
from importers import from_onnx

WIDTH, NODES_IN_A_BLOCK = 16, 5


def blocks(count, seed, edited=None):
    random, nodes, weights = np.random.default_rng(seed), [], {}
    for at in range(count):
        x, names = f"x{at}", [f"{name}{at}" for name in ("normed", "product", "biased", "active")]
        weights |= {f"g{at}": random.normal(1, 0.1, WIDTH), f"b{at}": random.normal(0, 0.1, WIDTH)}
        weights[f"w{at}"] = random.normal(0, 0.2, (WIDTH, WIDTH))
        nodes += [
            helper.make_node("LayerNormalization", [x, f"g{at}"], names[:1]),
            helper.make_node("MatMul", [names[0], f"w{at}"], names[1:2]),
            helper.make_node("Add", [names[1], f"b{at}"], names[2:3]),
            helper.make_node("Tanh" if at == edited else "Relu", names[2:3], names[3:]),
            helper.make_node("Add", [x, names[3]], [f"x{at + 1}"]),
        ]
    x, y = (helper.make_tensor_value_info(f"x{at}", onnx.TensorProto.FLOAT, [1, WIDTH]) for at in (0, count))
    tensors = [numpy_helper.from_array(value.astype(np.float32), name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "blocks", [x], [y], tensors)
    return from_onnx(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9))[0]


def seconds(nodes, runs):
    """The least CPU time of some runs, without the import."""
    count, times = nodes // NODES_IN_A_BLOCK, []
    a, b = blocks(count, 0), blocks(count, 1, edited=count // 3)
    for _ in range(runs):
        started = time.process_time()
        changes = span.diff(a, b).changes
        times.append(time.process_time() - started)
        assert [change.message for change in changes if change.kind != "weight"] == ["relu -> tanh"]
    return min(times)


def report():
    small, large = seconds(1000, 3), seconds(10_000, 2)
    print(f"\n1,000 nodes take {small:.2f} s, and 10,000 take {large:.2f} s: {large / small:.1f} times as long")
