"""Where each node of a converted file came from, by the names that its converter kept; and the file without them.

A place is a module and a line. Each function gives the stripped file, and the places of its nodes by their new names.
"""

import functools
import json
import re
from collections import Counter
from dataclasses import replace

import span
from benchmarks.faults import strip_onnx
from benchmarks.source_maps.conversions import labels_of, plain_dynamo, slimmed
from span.analysis.nodes import all_origins

_QUANTISERS_SUFFIX = re.compile(r"_(quantized|(De)?[Qq]uantizeLinear_(In|Out)put)$")
_CALL_PREFIX = re.compile(r"((Stateful)?PartitionedCall(_\d+)?/)+")


def place_of(origin):
    return origin.scope, str(origin.location or "")


def places_by_node(path, keeps=lambda frame: True):
    origins = all_origins(span.load(path, unsupported="opaque"))
    return {one.node: place_of(replace(one, frames=tuple(filter(keeps, one.frames)))) for one in origins}


def _places_of_onnx_nodes(model, plain):
    """Tools keep a tensor's name. So a node holds the `plain` export's nodes between its operands and its result."""
    import onnx

    # The legacy exporter keeps whole stacks, and torch.export only the frames of `forward`.
    places, source = places_by_node(plain, lambda frame: frame.function == "forward"), onnx.load(plain).graph
    producers = {name: node for node in source.node for name in node.output}
    varying = {value.name for value in source.input}
    for node in source.node:
        varying.update(node.output if varying.intersection(node.input) and node.op_type != "Shape" else ())

    def plain_name(name):
        return _QUANTISERS_SUFFIX.sub("", name)

    made = {plain_name(name) for node in model.graph.node for name in node.output}

    def between(name):
        names = [name]
        for one in names:
            operands = (x for x in producers[one].input if x in producers and x not in made and x not in names)
            names += [x for x in operands if x in varying or name not in varying]
        return {places[node] for one in names if (node := producers[one].name) in places}

    @functools.cache
    def of_tensor(name):
        if plain_name(name) in producers:
            return between(plain_name(name))
        later = (result for node in model.graph.node if name in node.input for result in node.output)
        return set().union(*map(of_tensor, later))

    return [set().union(*map(of_tensor, filter(None, node.output))) for node in model.graph.node]


def of_onnx(path, plain):
    import onnx

    model = onnx.load(path)
    places = _places_of_onnx_nodes(model, plain)
    strip_onnx(model)
    for index, node in enumerate(model.graph.node):
        node.name = f"n{index}"
    return model.SerializeToString(), {f"n{index}": found for index, found in enumerate(places)}


def _own_weights(model, graph, operator):
    """A product with a reshape fused into it is named after the reshape alone, but its weights keep its own name."""
    readers = Counter(at for one in graph.operators for at in one.inputs)
    weights = (at for at in operator.inputs if at >= 0 and model.buffers[graph.tensors[at].buffer].data is not None)
    return [at for at in weights if readers[at] == 1 and len(graph.tensors[at].shape) > 1]


def _of_tflite(path, places_in, *, with_weights=False):
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    model, truth = schema.ModelT.InitFromPackedBuf(bytearray(path.read_bytes()), 0), {}
    model.metadata = model.signatureDefs = model.description = None
    for number, graph in enumerate(model.subgraphs):
        names = [(tensor.name or b"").decode() for tensor in graph.tensors]
        for index, operator in enumerate(graph.operators or ()):
            results = ", ".join(f"g{number}t{at}" for at in operator.outputs)
            tensors = [*operator.outputs, *(_own_weights(model, graph, operator) if with_weights else ())]
            found = [place for at in tensors for part in names[at].split(";") for place in places_in(part)]
            truth[f"location: {index}, output_name: {results}"] = set(found)
        graph.name = None
        for at, tensor in enumerate(graph.tensors):
            tensor.name = f"g{number}t{at}".encode()
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output()), truth


def of_litert_torch(path, name):
    labels = json.loads(labels_of("litert_torch", name).read_text())
    return _of_tflite(
        path, lambda part: [tuple(labels[label]) for label in re.findall(r"place\d+x", part)], with_weights=True
    )


def of_onnx2tf(path, name):
    import onnx

    model, tensors = onnx.load(slimmed(name)), json.loads(labels_of("onnx2tf", name).read_text())
    of_nodes = zip(model.graph.node, _places_of_onnx_nodes(model, plain_dynamo(name)), strict=True)
    places = {node.output[0]: found for node, found in of_nodes}
    return _of_tflite(
        path,
        lambda part: [x for layer in part.split("/") for x in places.get(tensors.get(layer), ())],
        with_weights=True,
    )


def of_keras(path, saved_model):
    places = {_CALL_PREFIX.sub("", node): place for node, place in places_by_node(saved_model).items()}

    def places_in(part):
        # The converter numbers a name that is taken.
        names = (_CALL_PREFIX.sub("", part)[: -digits or None] for digits in range(3))
        return [places[name] for name in names if name in places and "ReadVariableOp" not in name][:1]

    return _of_tflite(path, places_in)
