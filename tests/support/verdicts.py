"""Small ONNX models for tests of `compare`'s verdicts, in which each node is named after its result."""

import numpy as np

from tests.support.onnx_models import parse, with_weights

ROWS = "(float[24,6] x) => (float[24,6] y)"


def normal(*shape, seed=0):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) / 2).astype("float32")


def graph(signature, body, **weights):
    model = parse(f"g {signature} {{ {body} }}", opset=21)
    for node in model.graph.node:
        node.name = node.output[0]
    return with_weights(model, **{name: np.asarray(_float32(value)) for name, value in weights.items()})


def first_fault(report):
    """The name of the node at fault in each model."""
    assert report.status == "mismatch", str(report)
    row = report.first_divergence
    return row.span.source_name, row.other_span.source_name


def _float32(value):
    return np.float32(value) if isinstance(value, float) else value
