"""Originals with a line for each node, and conversions of them with nothing but numbered nodes."""

import numpy as np

import span


def weight(seed, *shape):
    return np.random.default_rng(seed).normal(0, shape[0] ** -0.5, shape).astype(np.float32)


def at(line, expr):
    """The node `node{line}` of the module `layer{line}`, at that line of net.py."""
    frames = (span.Frame("/src/net.py", line, "forward"),)
    return span.set_span(expr, span.Origin("pytorch", f"node{line}", expr.label, f"layer{line}", frames))


def named(name, expr):
    return span.set_span(expr, span.Origin("onnx", name, expr.label))


def placeholder(*shape, name="x", dtype="float32"):
    return named(name, span.var(name, shape, dtype))


def module(*results):
    return span.Module.from_expr(results[0] if len(results) == 1 else named("outputs", span.Tuple(results)))


def lines(converted, original):
    """For each converted node that has a source, the lines of those, the principal first."""
    found = span.map_sources(converted, original)
    return {
        node.node: [origin.location.line for origin in origins]
        for node, origins in {**found.sources, **found.helpers}.items()
    }
