"""Planting one fault in an ONNX file, and running the file on onnxruntime."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from benchmarks.faults import families, other_window, pick, strip_onnx, swapped
from benchmarks.precision_faults.dataflow import Dataflow, Node
from benchmarks.precision_faults.wrong_values import wrong_scale, wrong_weight, wrong_zero_point

_OPS = families(
    "Add Sub Mul Div",
    "Relu Sigmoid Tanh Erf Neg Abs",
    "Softmax LogSoftmax",
    "GlobalAveragePool GlobalMaxPool",
    "QLinearAdd QLinearMul",
) | {
    "Gelu": ["Relu", "HardSwish"],
    "LeakyRelu": ["Relu", "Elu"],
    "Sqrt": ["Abs"],
    "ReduceMean": ["ReduceMax", "ReduceSum"],
    "MaxPool": ["AveragePool"],
    "AveragePool": ["MaxPool"],
    "QLinearSigmoid": ["QLinearLeakyRelu"],
    "QLinearLeakyRelu": ["QLinearSigmoid"],
}


def _window(random, attrs):
    return other_window(random, {"dilations": [1] * len(attrs["kernel_shape"]), **attrs})


def _one_of(name, *values):
    return lambda random, attrs: {name: pick(random, [value for value in values if value != attrs.get(name)])}


_ATTRIBUTES = {
    **dict.fromkeys(["Conv", "QLinearConv", "ConvInteger", "MaxPool"], _window),
    **dict.fromkeys(["AveragePool", "QLinearAveragePool"], _one_of("count_include_pad", 0, 1)),
    **dict.fromkeys(["LeakyRelu", "QLinearLeakyRelu"], _one_of("alpha", 0.01, 0.3)),
    **dict.fromkeys(["LayerNormalization", "InstanceNormalization"], _one_of("epsilon", 1e-3, 1e-2, 0.1)),
    "Gelu": _one_of("approximate", b"tanh", b"none"),
    "Gemm": _one_of("beta", 0.0, 2.0),
    "Resize": _one_of("coordinate_transformation_mode", b"align_corners", b"asymmetric"),
}
_AXES = {
    **dict.fromkeys(["Softmax", "QLinearSoftmax"], _one_of("axis", -2, 1)),
    "LayerNormalization": _one_of("axis", -2),
    "Transpose": lambda random, attrs: {"perm": swapped(random, attrs["perm"])},
    "Gemm": _one_of("transB", 0, 1),
}
# The positions of two operands that do not commute, and how many inputs each takes up.
_OPERANDS = {
    **dict.fromkeys(["Sub", "Div", "MatMul", "Concat"], (0, 1, 1)),
    "Where": (1, 2, 1),
    "QLinearMatMul": (0, 3, 3),
    "QLinearConcat": (2, 5, 3),
}
# The positions of scales. Each is followed by its zero point.
_SCALES = {
    **dict.fromkeys(["QuantizeLinear", "DequantizeLinear"], (1,)),
    **dict.fromkeys(["QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"], (1, 4, 6)),
    **dict.fromkeys(["QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax"], (1, 3)),
    **dict.fromkeys(["QLinearAveragePool", "QLinearGlobalAveragePool"], (1, 3)),
    "QLinearConcat": (0, 3, 6),
    "QGemm": (1, 4, 7),
    "MatMulNBits": (2,),
}
# The positions of a weight and its zero point.
_INTEGER_WEIGHTS = {"MatMulInteger": (1, 3), **dict.fromkeys(["QLinearMatMul", "QLinearConv", "QGemm"], (3, 5))}
_ACCUMULATING = ("MatMulInteger", "ConvInteger")
_ROLES = {
    "QuantizeLinear": "quantize",
    "DynamicQuantizeLinear": "quantize",
    "DequantizeLinear": "dequantize",
    "Shape": "shape",
}
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)
_CODES = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT4, TensorProto.UINT4, TensorProto.INT32)


def _attributes(node):
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _set_attributes(node, attrs):
    del node.attribute[:]
    node.attribute.extend(helper.make_attribute(name, value) for name, value in attrs.items())


class OnnxFile:
    def __init__(self, data):
        self.model = onnx.ModelProto.FromString(data)
        self.graph = self.model.graph
        self.stored = {tensor.name: tensor for tensor in self.graph.initializer}
        self.rescaling = self._rescaling_nodes()
        self.flow = self._dataflow()

    def _rescaling_nodes(self):
        """Dynamic quantisation spells out the dequantisation of an integer sum, as Cast(sum) * (scale * scale).

        This maps the index of each of those three nodes to that of the integer operator.
        """
        nodes, found = self.graph.node, {}
        producer = {name: index for index, node in enumerate(nodes) for name in node.output}
        for index, node in enumerate(nodes):
            cast = producer.get(node.input[0]) if node.op_type == "Mul" else None
            if cast is not None and nodes[cast].op_type == "Cast":
                summed = producer.get(nodes[cast].input[0])
                if summed is not None and nodes[summed].op_type in _ACCUMULATING:
                    found |= dict.fromkeys([index, cast, producer[node.input[1]]], summed)
        return found

    def _dataflow(self):
        nodes = [
            Node(node.name or f"{node.op_type}_{i}", _ROLES.get(node.op_type, "layer"), [*node.input], [*node.output])
            for i, node in enumerate(self.graph.node)
        ]
        return Dataflow(nodes, [value.name for value in self.graph.input], self.rescaling)

    def names(self):
        return [node.name for node in self._dataflow().nodes]

    def op_types(self):
        return [node.op_type for node in self.graph.node]

    def serialize(self, strip=False):
        if strip:
            strip_onnx(self.model)
        return self.model.SerializeToString()

    def plant(self, kind, random):
        """The indices of the nodes at fault and a description, or None if the file has no place for this kind."""
        sites, edit = {
            "op": (self._layers(_OPS), self._op),
            "attribute": (self._layers(_ATTRIBUTES), lambda *site: self._attribute(_ATTRIBUTES, *site)),
            "axis": (self._layers(_AXES), lambda *site: self._attribute(_AXES, *site)),
            "operands": (self._layers(_OPERANDS), self._operands),
            "weight": (self._inputs(self._weights), self._weight),
            "scale": (self._inputs(self._scales), self._scale),
            "zero-point": (self._inputs(self._zero_points), self._zero_point),
            "quantisation-axis": (self._inputs(self._scales_with_axis), self._quantisation_axis),
        }[kind]
        if not sites:
            return None
        index, *position = pick(random, sites)
        node = self.graph.node[index]
        place = node.op_type + "".join(f", input {at}" for at in position)
        return [index], f"{place}: {edit(random, node, *position)}"

    def _layers(self, table):
        nodes = enumerate(self.graph.node)
        return [(i,) for i, node in nodes if node.op_type in table and self.flow.varies(i) and i not in self.rescaling]

    def _inputs(self, positions):
        return [
            (index, at)
            for index, node in enumerate(self.graph.node)
            if self.flow.varies(index) or node.op_type == "DequantizeLinear"
            for at in positions(index, node)
            if at < len(node.input) and node.input[at] in self.stored
        ]

    def _scales(self, index, node):
        return (1,) if index in self.rescaling else _SCALES.get(node.op_type, ())

    def _zero_points(self, index, node):
        return (3,) if node.op_type in _ACCUMULATING else [at + 1 for at in _SCALES.get(node.op_type, ())]

    def _scales_with_axis(self, index, node):
        if node.op_type == "DequantizeLinear" and node.input[0] in self.stored:
            return (1,) if np.prod(self.stored[node.input[1]].dims) > 1 else ()
        return (2,) if node.op_type == "MatMulNBits" else ()

    def _weights(self, index, node):
        taken = {*self._scales(index, node), *self._zero_points(index, node)}
        types = _FLOATS + _CODES if taken else _FLOATS
        stored = {at: self.stored[name] for at, name in enumerate(node.input) if name in self.stored}
        return [at for at, tensor in stored.items() if at not in taken and tensor.data_type in types]

    def _value(self, node, at):
        return numpy_helper.to_array(self.stored[node.input[at]])

    def _replace(self, node, at, value, description):
        # A copy, since other nodes may share the tensor. Its name gives nothing away.
        node.input[at] = f"val_{len(self.stored)}0"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value, order="C"), node.input[at]))
        return description

    def _op(self, random, node):
        node.op_type = pick(random, _OPS[node.op_type])
        kept = ("kernel_shape", "strides", "pads", "keepdims", "axis", "axes")
        _set_attributes(node, {name: value for name, value in _attributes(node).items() if name in kept})
        return f"becomes {node.op_type}"

    def _attribute(self, table, random, node):
        changed = table[node.op_type](random, attrs := _attributes(node))
        _set_attributes(node, attrs | changed)
        # An inner shape may change, and a converter would not have recorded the old one.
        del self.graph.value_info[:]
        return ", ".join(f"{name} {attrs.get(name)} becomes {value}" for name, value in changed.items())

    def _operands(self, random, node):
        first, second, width = _OPERANDS[node.op_type]
        for offset in range(min(width, len(node.input) - second)):
            a, b = first + offset, second + offset
            node.input[a], node.input[b] = node.input[b], node.input[a]
        return "operands exchanged"

    def _weight(self, random, node, at):
        return self._replace(node, at, *wrong_weight(random, self._value(node, at)))

    def _scale(self, random, node, at):
        return self._replace(node, at, *wrong_scale(random, self._value(node, at)))

    def _zero_point(self, random, node, at):
        old = self._value(node, at)
        if node.op_type == "MatMulNBits" and _attributes(node)["bits"] == 4:
            halves, description = wrong_zero_point(random, np.stack([old & 15, old >> 4]), 0, 15)
            return self._replace(node, at, halves[0] | halves[1] << 4, description)
        limits = ml_dtypes.iinfo(np.int8 if old.dtype == np.int32 else old.dtype)
        return self._replace(node, at, *wrong_zero_point(random, old, int(limits.min), int(limits.max)))

    def _quantisation_axis(self, random, node, at):
        attrs, scale = _attributes(node), self._value(node, at)
        if attrs.get("block_size"):
            blocks = scale.reshape(attrs.get("N", len(scale)), -1)
            return self._replace(node, at, blocks.T.reshape(scale.shape), "the blocks' scales are transposed")
        return self._attribute({node.op_type: lambda *_: {"axis": 1 - attrs.get("axis", 1)}}, random, node)

    def results_of(self, planted):
        """The tensor that shows a node's result: past the rounding that follows it, if there is one."""
        index = self.flow.first_user(planted[0])
        summed = self.rescaling.get(index, index)
        index = max((other for other, owner in self.rescaling.items() if owner == summed), default=index)
        readers = self.flow.readers(index)
        if len(readers) == 1 and self.graph.node[readers[0]].op_type == "QuantizeLinear":
            index = readers[0]
        return [self.graph.node[index].output[0]]

    def reads_integers(self, tensor):
        index = self.flow.producer[tensor]
        node = self.graph.node[index]
        sources = [self.graph.node[self.flow.producer[name]] for name in node.input if name in self.flow.producer]
        return index in self.rescaling or any(other.op_type in _SCALES for other in [node, *sources])

    def _session(self, tensors=()):
        model = onnx.ModelProto.FromString(self.serialize())
        _widen(model.graph)
        _unsign_weights(model.graph)
        outputs = {value.name for value in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensors if name not in outputs)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        return onnxruntime.InferenceSession(model.SerializeToString(), options)

    def _feed(self, sample):
        return {value.name: array for value, array in zip(self.graph.input, sample, strict=True)}

    def outputs(self, samples):
        session = self._session()
        return np.stack([session.run(None, self._feed(sample))[0] for sample in samples])

    def inner(self, tensor, sample):
        """A tensor's values, and the step between them, which is 0 unless they are quantised."""
        [values] = self._session([tensor]).run([tensor], self._feed(sample))
        return values, float(values.dtype in (np.int8, np.uint8))


def _widen(graph):
    """Makes half precision float32, in place: onnxruntime's CPU kernels have little float16 and no bfloat16."""
    attributes = [(node, attribute) for node in graph.node for attribute in node.attribute]
    for tensor in [*graph.initializer, *(attribute.t for _, attribute in attributes)]:
        if tensor.data_type in _FLOATS[1:]:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for node, attribute in attributes:
        if (node.op_type, attribute.name) == ("Cast", "to") and attribute.i in _FLOATS:
            attribute.i = TensorProto.FLOAT
    for value in [*graph.input, *graph.output, *graph.value_info]:
        if value.type.tensor_type.elem_type in _FLOATS:
            value.type.tensor_type.elem_type = TensorProto.FLOAT


def _unsign_weights(graph):
    """Moves int8 weights to uint8, in place: on x86 without VNNI, onnxruntime's uint8 by int8 products saturate."""
    signed = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == TensorProto.INT8}
    for index, node in enumerate(graph.node):
        for at in _INTEGER_WEIGHTS.get(node.op_type, ()):
            if node.input[at] in signed:
                codes = numpy_helper.to_array(signed[node.input[at]]).astype(np.int16) + 128
                node.input[at] = f"unsigned_{index}_{at}"
                graph.initializer.append(numpy_helper.from_array(np.asarray(codes, np.uint8), node.input[at]))
