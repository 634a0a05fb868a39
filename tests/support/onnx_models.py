"""Building small ONNX models, and holding their import to onnxruntime."""

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper, numpy_helper

import span
from importers import from_onnx
from tests.support.importing import check_import
from tests.support.matching import OPERATOR

_IR_VERSION = 10
_OTHER_DOMAINS = {"com.microsoft": 1, "com.microsoft.nchwc": 1, "ai.onnx.ml": 3}


class Fixed:
    """An operand that the model holds as an initializer, rather than taking as an input."""

    def __init__(self, value, dtype=None):
        self.value = np.array(value, dtype)


def parse(text, opset=18, **other_opsets):
    """A model from ONNX's own text syntax. `local` is a domain for functions and custom operators."""
    opsets = {"": opset, "local": 1, **other_opsets}
    imports = ", ".join(f'"{domain}": {version}' for domain, version in opsets.items())
    return onnx.parser.parse_model(f"<ir_version: {_IR_VERSION}, opset_import: [{imports}]>\n{text}")


def node_model(op_type, *operands, opset=18, outputs=1, **attrs):
    """A model of one node, and its inputs by name. An operand is an array, a `Fixed`, or None to leave it out."""
    domain, _, op_type = op_type.rpartition("::")
    named = {f"in{index}": operand for index, operand in enumerate(operands)}
    inputs = {name: np.asarray(x) for name, x in named.items() if x is not None and not isinstance(x, Fixed)}
    results = [f"out{index}" for index in range(outputs)] if isinstance(outputs, int) else outputs
    operand_names = ["" if x is None else name for name, x in named.items()]
    graph = helper.make_graph(
        [helper.make_node(op_type, operand_names, results, name="node", domain=domain, **attrs)],
        "graph",
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for n, x in inputs.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results if name],
        [numpy_helper.from_array(x.value, name) for name, x in named.items() if isinstance(x, Fixed)],
    )
    opsets = [helper.make_opsetid(*entry) for entry in {"": opset, **_OTHER_DOMAINS}.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION), inputs


def run_in_onnxruntime(model, inputs, optimize=False):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"]).run(None, inputs)


def saved_by_onnxruntime(model, path):
    """The model as onnxruntime saves it with all its optimisations. The path's ending chooses the format."""
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.optimized_model_filepath = 3, str(path)
    onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return path


def with_weights(model, **weights):
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def check_model(model, inputs, expected=None, tolerance=OPERATOR, steps=0, **options):
    """Compare with onnxruntime, unless `expected` is given."""
    expected = run_in_onnxruntime(model, inputs) if expected is None else expected
    return check_import(lambda **spans: from_onnx(model, **options, **spans), inputs, expected, tolerance, steps)


def check_node(op_type, *operands, expected=None, tolerance=OPERATOR, steps=0, static=(), **attrs):
    """Check one node with static shapes, and again with the first input's sizes unknown, but for the `static` axes."""
    model, inputs = node_model(op_type, *operands, **attrs)
    expected = run_in_onnxruntime(model, inputs) if expected is None else expected
    for name, first in list(inputs.items())[:1]:
        loose = [
            size if axis in static or axis - first.ndim in static else None for axis, size in enumerate(first.shape)
        ]
        check_model(model, inputs, expected, tolerance, steps, shape={name: loose})
    return check_model(model, inputs, expected, tolerance, steps)


def check_refused(reason, op_type, *operands, **attrs):
    with pytest.raises(span.SpanError, match=reason):
        from_onnx(node_model(op_type, *operands, **attrs)[0])


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def integers(*shape, dtype="uint8", low=None, high=None, seed=0):
    """Seeded integers in [low, high), by default over the dtype's whole range."""
    limits = np.iinfo(dtype)
    low, high = limits.min if low is None else low, limits.max + 1 if high is None else high
    return np.asarray(np.random.default_rng([seed, *shape]).integers(low, high, shape, dtype))


both_ways = pytest.mark.parametrize("given", [Fixed, np.asarray], ids=["initializer", "input"])
