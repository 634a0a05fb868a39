"""Planting one fault in a TFLite file, and running the file on LiteRT."""

import copy

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from benchmarks.faults import families, pick, swapped
from benchmarks.precision_faults.dataflow import Dataflow, Node
from benchmarks.precision_faults.wrong_values import wrong_scale, wrong_weight, wrong_zero_point

_OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_OPS = families("ADD SUB MUL", "LOGISTIC TANH RELU", "AVERAGE_POOL_2D MAX_POOL_2D") | {
    "MEAN": ["REDUCE_MAX", "SUM"],
    "SQUARED_DIFFERENCE": ["SUB", "MUL"],
    "RSQRT": ["SQRT", "ABS"],
}
_ATTRIBUTES = {
    "fusedActivationFunction": [0, 1, 3],
    "dilationWFactor": [2, 3],
    "dilationHFactor": [2, 3],
    "filterWidth": [2, 3],
    "beta": [0.5, 1.25],
}
_ORDERED = ("SUB", "DIV", "CONCATENATION", "BATCH_MATMUL")
_ROLES = {"QUANTIZE": "quantize", "DEQUANTIZE": "dequantize", "SHAPE": "shape"}
_TYPES = schema.TensorType
# Four-bit weights are edited as the bytes that hold them.
_DTYPES = {_TYPES.FLOAT32: "f4", _TYPES.FLOAT16: "f2", _TYPES.INT8: "i1", _TYPES.INT32: "i4", _TYPES.INT4: "u1"}


def _is_quantised(tensor):
    return tensor.quantization is not None and tensor.quantization.scale is not None


class TfliteFile:
    def __init__(self, data):
        self.model = schema.ModelT.InitFromPackedBuf(bytearray(data), 0)
        self.graph = self.model.subgraphs[0]
        nodes = [
            Node(name, _ROLES.get(self._op_name(operator), "layer"), list(operator.inputs), list(operator.outputs))
            for name, operator in zip(self.names(), self.graph.operators, strict=True)
        ]
        self.flow = Dataflow(nodes, self.graph.inputs)

    def _op_name(self, operator):
        code = self.model.operatorCodes[operator.opcodeIndex]
        return _OP_NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)]

    def names(self):
        results = (", ".join(self.graph.tensors[i].name.decode() for i in op.outputs) for op in self.graph.operators)
        return [f"location: {index}, output_name: {names}" for index, names in enumerate(results)]

    def op_types(self):
        return [self._op_name(operator) for operator in self.graph.operators]

    def serialize(self, strip=False):
        if strip:
            self.model.metadata = self.model.signatureDefs = self.model.description = None
            for number, tensor in enumerate(self.graph.tensors):
                tensor.name = f"t{number}".encode()
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def plant(self, kind, random):
        """The indices of the nodes at fault and a description, or None if the file has no place for this kind."""
        if kind in ("scale", "zero-point", "quantisation-axis"):
            return self._plant_in_encoding(kind, random)
        fits, edit = {
            "op": (lambda operator: self._op_name(operator) in _OPS, self._op),
            "attribute": (self._attributes, self._attribute),
            "axis": (lambda operator: self._op_name(operator) in ("TRANSPOSE", "MEAN"), self._axis),
            "operands": (lambda operator: self._op_name(operator) in _ORDERED, self._operands),
            "weight": (self._weights, self._weight),
        }[kind]
        sites = [index for index, operator in enumerate(self.graph.operators) if fits(operator)]
        if not sites:
            return None
        operator = self.graph.operators[index := pick(random, sites)]
        return [index], f"{self._op_name(operator)}: {edit(random, operator)}"

    def _value(self, index):
        tensor = self.graph.tensors[index]
        data = self.model.buffers[tensor.buffer].data
        if index < 0 or data is None or not len(data) or tensor.type == _TYPES.BOOL:
            return None
        shape = [] if tensor.shape is None else tensor.shape
        if tensor.type == _TYPES.INT4:
            shape = np.gcd(shape[0], len(data)), -1
        return data.view(_DTYPES[tensor.type]).reshape(shape)

    def _own_copy(self, operator, at):
        """A copy of an operand for this operator alone, since others may share it."""
        tensor = copy.deepcopy(self.graph.tensors[operator.inputs[at]])
        tensor.name = f"const_{len(self.graph.tensors)}".encode()
        operator.inputs = [*operator.inputs[:at], len(self.graph.tensors), *operator.inputs[at + 1 :]]
        self.graph.tensors.append(tensor)
        return tensor

    def _replace(self, operator, at, value):
        self._own_copy(operator, at).buffer = len(self.model.buffers)
        self.model.buffers.append(buffer := schema.BufferT())
        buffer.data = np.frombuffer(value.tobytes(), np.uint8)

    def _op(self, random, operator):
        name, code = pick(random, _OPS[self._op_name(operator)]), schema.OperatorCodeT()
        code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, name)
        operator.opcodeIndex = len(self.model.operatorCodes)
        self.model.operatorCodes.append(code)
        if name in ("ADD", "SUB", "MUL"):
            options = getattr(schema, f"{name.title()}OptionsT")()
            options.fusedActivationFunction = getattr(operator.builtinOptions, "fusedActivationFunction", 0)
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{name.title()}Options")
            operator.builtinOptions = options
        return f"becomes {name}"

    def _attributes(self, operator):
        return [name for name in _ATTRIBUTES if hasattr(operator.builtinOptions, name)]

    def _attribute(self, random, operator):
        name = pick(random, self._attributes(operator))
        old = getattr(operator.builtinOptions, name)
        setattr(operator.builtinOptions, name, new := pick(random, [x for x in _ATTRIBUTES[name] if x != old]))
        return f"{name} {old} becomes {new}"

    def _axis(self, random, operator):
        old = self._value(operator.inputs[1])
        new = np.asarray(swapped(random, old) if self._op_name(operator) == "TRANSPOSE" else old - 1, old.dtype)
        self._replace(operator, 1, new)
        return f"axes {old} become {new}"

    def _operands(self, random, operator):
        operator.inputs = [operator.inputs[1], operator.inputs[0], *operator.inputs[2:]]
        return "operands exchanged"

    def _weights(self, operator):
        stored = {at: self.graph.tensors[i] for at, i in enumerate(operator.inputs) if self._value(i) is not None}
        return [at for at, tensor in stored.items() if tensor.type != _TYPES.INT32 or _is_quantised(tensor)]

    def _weight(self, random, operator):
        at = pick(random, self._weights(operator))
        value, description = wrong_weight(random, self._value(operator.inputs[at]))
        self._replace(operator, at, value)
        return f"input {at}, {description}"

    def _plant_in_encoding(self, kind, random):
        """An activation's encoding is both a quantise and a dequantise, so it belongs to its readers too."""
        sites = [
            (index, at)
            for index, operator in enumerate(self.graph.operators)
            for at, tensor in [*enumerate(operator.inputs), (None, operator.outputs[0])]
            if tensor >= 0 and _is_quantised(self.graph.tensors[tensor])
            if at is None or self._value(tensor) is not None
        ]
        if not sites:
            return None
        index, at = pick(random, sites)
        operator = self.graph.operators[index]
        tensor = self.graph.tensors[operator.outputs[0]] if at is None else self._own_copy(operator, at)
        encoding = tensor.quantization
        if kind == "scale":
            encoding.scale, description = wrong_scale(random, encoding.scale)
        elif kind == "zero-point":
            limits = (-8, 7) if tensor.type == _TYPES.INT4 else (-128, 127)
            encoding.zeroPoint, description = wrong_zero_point(random, encoding.zeroPoint, *limits)
        else:
            encoding.quantizedDimension = 0 if encoding.quantizedDimension else len(tensor.shape) - 1
            description = f"becomes {encoding.quantizedDimension}"
        place = f"{self._op_name(operator)}, {'result' if at is None else f'input {at}'}"
        return [index, *(self.flow.readers(index) if at is None else [])], f"{place}: {description}"

    def results_of(self, planted):
        return [self.graph.operators[self.flow.first_user(index)].outputs[0] for index in planted]

    def reads_integers(self, tensor):
        operands = list(self.flow.nodes[self.flow.producer[tensor]].inputs)
        sources = [self.flow.nodes[self.flow.producer[i]] for i in operands if i in self.flow.producer]
        operands += [node.inputs[0] for node in sources if node.role == "dequantize"]
        return any(_is_quantised(self.graph.tensors[i]) for i in operands if i >= 0)

    def _interpreter(self):
        interpreter = Interpreter(
            model_content=self.serialize(),
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            experimental_preserve_all_tensors=True,
        )
        interpreter.allocate_tensors()
        return interpreter

    def _encoding(self, index):
        encoding = self.graph.tensors[index].quantization
        return (encoding.scale[0], encoding.zeroPoint[0]) if _is_quantised(self.graph.tensors[index]) else (0, 0)

    def _run(self, interpreter, sample, tensor):
        for index, array in zip(self.graph.inputs, sample, strict=True):
            step, zero = self._encoding(index)
            codes = np.clip(np.rint(array / step) + zero, -128, 127).astype(np.int8) if step else array
            interpreter.set_tensor(int(index), codes)
        interpreter.invoke()
        values, (step, zero) = interpreter.get_tensor(int(tensor)), self._encoding(tensor)
        return ((values.astype(np.float32) - zero) * step if step else values), step

    def outputs(self, samples):
        interpreter = self._interpreter()
        return np.stack([self._run(interpreter, sample, self.graph.outputs[0])[0] for sample in samples])

    def inner(self, tensor, sample):
        """A tensor's real values, and the step between them, which is 0 unless they are quantised."""
        return self._run(self._interpreter(), sample, tensor)
