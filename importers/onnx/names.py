"""What only the file knows of its nodes: an expression has its node's name, but not its tensors' or its position."""

from pathlib import Path

from importers.onnx.graph import Graph
from importers.onnx.model import open_model
from importers.onnx.value_types import text
from span.boundary.format import SourceNames


def source_names(path: Path) -> SourceNames:
    source = open_model(path, None, True)
    graphs = [Graph(source, source.proto.graph, source.opsets)]
    for graph in graphs:
        graphs += [inner for node in graph.nodes for inner in node.subgraphs]
    producers = {text(name): node.name for graph in reversed(graphs) for name, node in graph.producers.items()}
    in_order = (producers.get(text(next(filter(None, node.output), "")), "") for node in source.proto.graph.node)
    return SourceNames(dict(enumerate(in_order)), producers)
