"""ONNX and TFLite files on their real runtimes, with one result spoilt on request. Modelspan has no part in this."""

from typing import NamedTuple

import flatbuffers
import numpy as np
import onnx
import onnxruntime
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter


class Node(NamedTuple):
    name: str
    inputs: list
    outputs: list


class Spoiling(NamedTuple):
    """`tensor` becomes `op(tensor, operand)`, where `op` is "Mul", "Add" or "Min"."""

    tensor: str
    op: str
    operand: np.ndarray


def opened(path):
    return (OnnxFile if str(path).endswith(".onnx") else TfliteFile)(path)


class OnnxFile:
    def __init__(self, path):
        self._model = onnx.load(path)
        graph = self._model.graph
        self.nodes = [Node(x.name or f"{x.op_type}_{at}", x.input[:], x.output[:]) for at, x in enumerate(graph.node)]
        self.outputs = [value.name for value in graph.output]

    def run(self, inputs, spoiling=None, exposed=()):
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        graph = model.graph
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in exposed if name not in self.outputs)
        if spoiling is not None:
            at = next(at for at, node in enumerate(self.nodes) if spoiling.tensor in node.outputs)
            graph.node[at].output[self.nodes[at].outputs.index(spoiling.tensor)] = "sound"
            graph.node.insert(at + 1, onnx.helper.make_node(spoiling.op, ["sound", "operand"], [spoiling.tensor]))
            graph.node.insert(0, onnx.helper.make_node("Constant", [], ["operand"], value=_proto(spoiling.operand)))
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        feeds = {value.name: inputs[value.name] for value in session.get_inputs()}
        return dict(zip((value.name for value in graph.output), session.run(None, feeds), strict=True))


def _proto(array):
    return onnx.numpy_helper.from_array(array)


class TfliteFile:
    def __init__(self, path):
        with open(path, "rb") as file:
            self._content = file.read()
        graph = schema.ModelT.InitFromPackedBuf(self._content, 0).subgraphs[0]
        self._names = names = [tensor.name.decode() for tensor in graph.tensors]
        sides = [[[names[x] for x in side if x >= 0] for side in (op.inputs, op.outputs)] for op in graph.operators]
        self.nodes = [Node(f"location: {at}, output_name: {', '.join(x[1])}", *x) for at, x in enumerate(sides)]
        self.outputs = [names[index] for index in graph.outputs]

    def run(self, inputs, spoiling=None, exposed=()):
        interpreter = Interpreter(model_content=self._changed(spoiling, exposed))
        interpreter.allocate_tensors()
        for port in interpreter.get_input_details():
            interpreter.set_tensor(port["index"], inputs[port["name"]])
        interpreter.invoke()
        return {port["name"]: interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()}

    def _changed(self, spoiling, exposed):
        model = schema.ModelT.InitFromPackedBuf(self._content, 0)
        graph = model.subgraphs[0]
        graph.outputs = [self._names.index(name) for name in dict.fromkeys([*self.outputs, *exposed])]
        if spoiling is not None:
            self._spoil(model, spoiling)
        builder = flatbuffers.Builder(len(self._content))
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def _spoil(self, model, spoiling):
        graph, index = model.subgraphs[0], self._names.index(spoiling.tensor)
        at = next(at for at, node in enumerate(self.nodes) if spoiling.tensor in node.outputs)
        sound, operand = len(graph.tensors), len(graph.tensors) + 1
        graph.tensors += [
            _table("Tensor", name="sound", shape=graph.tensors[index].shape),
            _table("Tensor", name="operand", shape=list(spoiling.operand.shape), buffer=len(model.buffers)),
        ]
        model.buffers.append(_table("Buffer", data=np.frombuffer(spoiling.operand.tobytes(), np.uint8)))
        code = getattr(schema.BuiltinOperator, {"Min": "MINIMUM"}.get(spoiling.op, spoiling.op.upper()))
        model.operatorCodes.append(_table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code))
        spoiler = _table("Operator", opcodeIndex=len(model.operatorCodes) - 1, inputs=[sound, operand], outputs=[index])
        if spoiling.op != "Min":
            spoiler.builtinOptionsType = getattr(schema.BuiltinOptions, f"{spoiling.op}Options")
            spoiler.builtinOptions = _table(f"{spoiling.op}Options")
        graph.operators[at].outputs = [sound if one == index else one for one in graph.operators[at].outputs]
        graph.operators.insert(at + 1, spoiler)


def _table(kind, **fields):
    table = getattr(schema, f"{kind}T")()
    vars(table).update(fields)
    return table
