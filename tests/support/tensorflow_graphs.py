"""Building a graph with TensorFlow, running it there, and holding the import to that result."""

import contextlib

import numpy as np
import pytest

from importers import from_tensorflow
from tests.support.importing import check_import
from tests.support.matching import OPERATOR

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1


def as_arrays(results):
    return [np.asarray(result) for result in tf.nest.flatten(results)]


def trace(function, *inputs, dynamic=False):
    """With `dynamic`, no size is known while tracing; a list of axes makes only those unknown."""

    def spec(x):
        unknown = range(x.ndim) if dynamic is True else dynamic or ()
        return tf.TensorSpec([None if axis in unknown else size for axis, size in enumerate(x.shape)], x.dtype)

    return tf.function(function, autograph=False).get_concrete_function(*(spec(np.asarray(x)) for x in inputs))


def check(function, *inputs, dynamic=False, expected=None, tolerance=OPERATOR, **options):
    """Imports the traced function, and compares it with the function itself, run eagerly."""
    inputs = [np.asarray(x) for x in inputs]
    expected = as_arrays(function(*map(tf.constant, inputs)) if expected is None else expected)
    traced = trace(function, *inputs, dynamic=dynamic)
    return check_import(lambda **more: from_tensorflow(traced, **options, **more), inputs, expected, tolerance)


def check_both(function, *inputs, dynamic=True, **options):
    """With static shapes, and then with dynamic ones. Gives the static module."""
    check(function, *inputs, dynamic=dynamic, **options)
    return check(function, *inputs, **options)


@contextlib.contextmanager
def v1_graph():
    """A graph that is built as TensorFlow 1 built it: with Switch and Merge, and TensorArrays."""
    was_v2 = v1.control_flow_v2_enabled()
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            yield graph
    finally:
        if was_v2:
            v1.enable_control_flow_v2()


def check_v1(function, *calls, dynamic=False, **options):
    """Builds `function` on placeholders as TensorFlow 1 did, and compares the GraphDef's import on each call."""
    calls = [[np.asarray(x) for x in inputs] for inputs in calls]
    with v1_graph() as graph, v1.Session() as session:
        fed = [v1.placeholder(x.dtype, [None] * x.ndim if dynamic else x.shape) for x in calls[0]]
        outputs = tf.nest.flatten(function(*fed))
        expected = [as_arrays(session.run(outputs, dict(zip(fed, inputs, strict=True)))) for inputs in calls]
    graph_def, names = graph.as_graph_def(), [output.name for output in outputs]
    for inputs, wanted in zip(calls, expected, strict=True):
        mod = check_import(lambda **more: from_tensorflow(graph_def, outputs=names, **options, **more), inputs, wanted)
    return mod


def graph_def_of(*nodes):
    """A GraphDef from (name, op, inputs) triples. A placeholder is a float32 vector of 3."""
    graph_def = v1.GraphDef()
    for name, op, inputs in nodes:
        node = graph_def.node.add(name=name, op=op, input=inputs)
        node.attr["dtype" if op == "Placeholder" else "T"].type = tf.float32.as_datatype_enum
        if op == "Placeholder":
            node.attr["shape"].shape.dim.add(size=3)
    return graph_def
