"""Small .tflite files, written straight from the schema, and their comparison with LiteRT."""

import itertools
import re
from dataclasses import dataclass, field

import flatbuffers
import numpy as np
import pytest

from importers import from_tflite
from tests.support.importing import check_calls, check_import
from tests.support.matching import OPERATOR
from tests.support.tflite_reference import Reference

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")

_age = itertools.count()
_ENUMS = (schema.ActivationFunctionType, schema.Padding, schema.MirrorPadMode, schema.ReduceWindowFunction)
# The tables whose names do not follow from their operators'.
_OPTIONS_OF = {
    "Conv2D": "CONV_2D",
    "Conv3D": "CONV_3D CONV_3D_TRANSPOSE",
    "L2Norm": "L2_NORMALIZATION",
    "Pool2D": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "Random": "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL",
    "Reducer": "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL",
    "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
}


@dataclass(eq=False)
class Tensor:
    """`q` is (scale, zero point) or (scales, zero points, axis). `extra` are fields of the schema's Tensor."""

    dtype: str = "float32"
    q: tuple | None = None
    shape: tuple = ()
    name: str | None = None
    data: bytes | None = None
    fed: np.ndarray | None = None
    producer: "Operator | None" = None
    extra: dict = field(default_factory=dict)
    age: int = field(default_factory=_age.__next__)


@dataclass(eq=False)
class Operator:
    op_type: str
    inputs: list
    outputs: list
    options: dict
    custom: bytes | None
    intermediates: list
    age: int = field(default_factory=_age.__next__)


@dataclass(eq=False)
class Graph:
    """`effects` are operators to run though no output needs them. By default the inputs are what is fed."""

    outputs: list
    inputs: list | None = None
    effects: list = field(default_factory=list)


def feed(value, q=None, name=None, signature=None):
    """An input, with the value that `check` gives it."""
    value = np.asarray(value)
    extra = {} if signature is None else {"shapeSignature": signature}
    return Tensor(_type_name(value), q, value.shape, name, fed=value, extra=extra)


def constant(value, q=None, name=None):
    """Python ints are int32, and floats float32."""
    array = np.asarray(value)
    if not isinstance(value, np.ndarray | np.generic) and array.dtype.kind in "if":
        array = array.astype(f"{array.dtype.kind}4")
    data = array.tobytes()
    if array.dtype.kind in "OU":
        texts = [text.encode() for text in array.flat]
        edges = np.cumsum([4 * (len(texts) + 2), *map(len, texts)])
        data = np.int32([len(texts), *edges]).tobytes() + b"".join(texts)
    return Tensor(_type_name(array), q, array.shape, name, data)


def packed(values, bits, q):
    """An int4 or int2 constant."""
    flat = np.append(values.reshape(-1), np.zeros(-values.size % (8 // bits), int)).astype(int) % 2**bits
    data = (flat.reshape(-1, 8 // bits) << np.arange(0, 8, bits)).sum(1).astype(np.uint8)
    return Tensor(f"int{bits}", q, values.shape, data=data.tobytes())


def state(shape, dtype="float32", q=None):
    return Tensor(dtype, q, shape, extra={"isVariable": True})


def operator(op_type, *inputs, out=None, custom=None, intermediates=(), **options):
    """`out` is a Tensor, a dtype or a list of those; by default, one like the first input."""
    inputs = [x if x is None or isinstance(x, Tensor) else constant(x) for x in inputs]
    out = Tensor(inputs[0].dtype, inputs[0].q) if out is None else out
    outputs = [Tensor(x) if isinstance(x, str) else x for x in (out if isinstance(out, list) else [out])]
    made = Operator(op_type, inputs, outputs, options, custom, list(intermediates))
    for tensor in outputs:
        tensor.producer = made
    return made


def apply(op_type, *inputs, **keywords):
    """The result of `operator`, or the list of them."""
    outputs = operator(op_type, *inputs, **keywords).outputs
    return outputs if isinstance(keywords.get("out"), list) else outputs[0]


def model_object(main, signatures=()):
    """The schema's object for a Graph or its outputs. A signature is (key, Graph, input keys, output keys)."""
    model = schema.ModelT()
    model.version, model.buffers, model.subgraphs, model.operatorCodes = 3, [schema.BufferT()], [], []
    main = _as_graph(main)
    numbers = {main: _add_subgraph(model, main)}
    model.signatureDefs = []
    for key, graph, input_keys, output_keys in signatures:
        number = numbers[graph] if graph in numbers else _add_subgraph(model, graph)
        sides = (input_keys, model.subgraphs[number].inputs), (output_keys, model.subgraphs[number].outputs)
        maps = [[table("TensorMap", name=k, tensorIndex=i) for k, i in zip(*side, strict=True)] for side in sides]
        entry = table("SignatureDef", inputs=maps[0], outputs=maps[1], signatureKey=key, subgraphIndex=number)
        model.signatureDefs.append(entry)
    return model


def serialized(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def build(main, signatures=()):
    return serialized(model_object(main, signatures))


def fed_values(main):
    return [tensor.fed for tensor in _inputs(_as_graph(main))]


def check(main, tolerance=OPERATOR, kernels="reference", **options):
    """Imports a Graph or its outputs, and compares it with LiteRT. Integers must be equal."""
    content, inputs = build(main), fed_values(main)
    expected = Reference(content, kernels)(inputs)
    return check_import(lambda **more: from_tflite(content, **options, **more), inputs, expected, tolerance)


def check_against(result, expected):
    """For an operator that LiteRT has no kernel for. Its declared type is that of `expected`."""
    result.dtype, result.shape = expected.dtype.name, expected.shape
    return check_import(lambda **more: from_tflite(build(result), **more), fed_values(result), [expected])


def check_stateful(main, tolerance=OPERATOR):
    """As `check`, over three calls in a row on different inputs."""
    content, reference = build(main), Reference(build(main))
    calls = [[np.roll(value, shift) for value in fed_values(main)] for shift in range(3)]
    return check_calls(lambda **more: from_tflite(content, **more), [(x, reference(x)) for x in calls], tolerance)


def _type_name(array):
    return "string" if array.dtype.kind in "OU" else array.dtype.name


def table(table_name, **fields):
    made = getattr(schema, f"{table_name}T")()
    assert fields.keys() <= vars(made).keys(), fields
    vars(made).update(fields)
    return made


def _as_graph(main):
    return main if isinstance(main, Graph) else Graph(main if isinstance(main, list) else [main])


def _operators(graph):
    found, pending = set(), [*graph.effects, *(tensor.producer for tensor in graph.outputs)]
    for made in pending:
        if made is not None and made not in found:
            found.add(made)
            pending += [tensor.producer for tensor in made.inputs if tensor]
    return sorted(found, key=lambda made: made.age)


def _tensors(graph):
    used = (x for made in _operators(graph) for x in (*made.inputs, *made.outputs, *made.intermediates) if x)
    return sorted({*used, *graph.outputs, *(graph.inputs or ())}, key=lambda tensor: tensor.age)


def _inputs(graph):
    return [tensor for tensor in _tensors(graph) if tensor.fed is not None] if graph.inputs is None else graph.inputs


def _add_subgraph(model, graph):
    number, subgraph = len(model.subgraphs), schema.SubGraphT()
    model.subgraphs.append(subgraph)
    numbers = {tensor: index for index, tensor in enumerate(_tensors(graph))}
    subgraph.tensors = [_tensor_table(model, tensor, index) for tensor, index in numbers.items()]
    numbers[None] = -1
    subgraph.inputs, subgraph.outputs = [numbers[x] for x in _inputs(graph)], [numbers[x] for x in graph.outputs]
    subgraph.operators = [_operator_table(model, made, numbers) for made in _operators(graph)]
    return number


def _tensor_table(model, tensor, index):
    name = f"t{index}" if tensor.name is None else tensor.name
    written = table("Tensor", name=name, shape=list(tensor.shape), **tensor.extra)
    written.type = getattr(schema.TensorType, tensor.dtype.upper())
    if tensor.data is not None:
        written.buffer = len(model.buffers)
        model.buffers.append(table("Buffer", data=np.frombuffer(tensor.data, np.uint8)))
    if tensor.q is not None:
        scale, zero_point, axis = (*tensor.q, 0)[:3]
        scale, zero_point = np.broadcast_arrays(np.float32(scale).reshape(-1), np.int64(zero_point))
        written.quantization = table(
            "QuantizationParameters", scale=scale, zeroPoint=zero_point, quantizedDimension=axis
        )
    return written


def _operator_table(model, made, numbers):
    code = getattr(schema.BuiltinOperator, made.op_type if made.custom is None else "CUSTOM")
    version = 2 if made.op_type == "BROADCAST_TO" else 1
    entry = table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127), version=version)
    written = table("Operator", opcodeIndex=len(model.operatorCodes))
    model.operatorCodes.append(entry)
    for role in ("inputs", "outputs", "intermediates"):
        setattr(written, role, [numbers[tensor] for tensor in getattr(made, role)])
    if made.custom is not None:
        entry.customCode, written.customOptions = made.op_type, np.frombuffer(made.custom, np.uint8)
        return written
    irregular = [name for name, op_types in _OPTIONS_OF.items() if made.op_type in op_types.split()]
    wanted = (irregular or [made.op_type.replace("_", "")])[0].lower() + "options"
    fields = {re.sub("_(.)", lambda m: m[1].upper(), name): _option(model, v) for name, v in made.options.items()}
    for union in ("BuiltinOptions", "BuiltinOptions2"):
        for name, member in vars(getattr(schema, union)).items():
            if name.lower() == wanted:
                vars(written).update({f"b{union[1:]}Type": member, f"b{union[1:]}": table(name, **fields)})
                return written
    assert not fields, wanted
    return written


def _option(model, value):
    if isinstance(value, list):
        return [_option(model, element) for element in value]
    if isinstance(value, Graph):
        return _add_subgraph(model, value)
    return next((getattr(enum, value) for enum in _ENUMS if isinstance(value, str) and hasattr(enum, value)), value)
