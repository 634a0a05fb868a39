"""Planting one fault in a model's file: a changed op, attribute or weight.

Each `plant_in_*` takes the file's bytes, and returns the faulty bytes with the name that the node then has.
"""

import numpy as np

KINDS = ("op", "attribute", "weight")


def families(*families):
    return {op: [other for other in family.split() if other != op] for family in families for op in family.split()}


def pick(random, choices):
    return choices[random.integers(len(choices))]


def spoiled(random, weight):
    """One element, one slice or the whole tensor changed, by a little or by a lot."""
    weight = weight.copy()
    size = float(np.abs(weight).max()) or 0.1
    match random.integers(5) if weight.size > 1 else 0:
        case 0:
            weight.flat[random.integers(weight.size)] += size * pick(random, [0.05, 0.5, -1.0])
        case 1:
            weight[random.integers(len(weight))] = 0 if weight.any() else size
        case 2:
            weight *= pick(random, [1.01, 1.1, -1.0])
        case 3:
            weight += (random.standard_normal(weight.shape) * size * 0.01).astype(weight.dtype)
        case _:
            weight = random.permutation(weight.ravel()).reshape(weight.shape)
    return weight


def swapped(random, order):
    """Two entries of a permutation exchanged."""
    order = list(order)
    first, second = random.choice(len(order), 2, replace=False)
    order[first], order[second] = order[second], order[first]
    return order


_ONNX_OPS = families(
    "Add Sub Mul Div", "Relu Sigmoid Tanh Abs Neg Sqrt Log Erf", "ReduceMax ReduceMin", "Softmax LogSoftmax"
) | {"Gelu": ["Relu"], "PRelu": ["Mul", "Max"]}


def plant_in_onnx(data, kind, random, strip):
    import onnx
    from onnx import numpy_helper

    model = onnx.ModelProto.FromString(data)
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT}
    fits = {
        "op": lambda node: node.op_type in _ONNX_OPS,
        "attribute": lambda node: node.op_type in _ONNX_ATTRIBUTES,
        "weight": lambda node: not weights.keys().isdisjoint(node.input),
    }[kind]
    index = pick(random, [index for index, node in enumerate(graph.node) if fits(node)])
    node = graph.node[index]
    if kind == "op":
        if node.op_type == "Gelu":
            del node.attribute[:]
        node.op_type = pick(random, _ONNX_OPS[node.op_type])
    elif kind == "weight":
        at = pick(random, [at for at, name in enumerate(node.input) if name in weights])
        # A copy, since other nodes may share the weight.
        weight = spoiled(random, numpy_helper.to_array(weights[node.input[at]]))
        node.input[at] += "_"
        graph.initializer.append(numpy_helper.from_array(weight, node.input[at]))
    else:
        attrs = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        attrs |= _ONNX_ATTRIBUTES[node.op_type](random, attrs)
        del node.attribute[:]
        node.attribute.extend(onnx.helper.make_attribute(name, value) for name, value in attrs.items())
    if strip:
        strip_onnx(model)
    return model.SerializeToString(), node.name or f"{node.op_type}_{index}"


def other_window(random, attrs):
    """The window moved by a place, or spread out with the padding to match."""
    window, dilations = attrs["kernel_shape"], list(attrs["dilations"])
    pads, axis = list(attrs.get("pads", [0] * 2 * len(window))), int(random.integers(len(window)))
    if pads[axis] and random.integers(2):
        pads[axis], pads[axis + len(window)] = pads[axis] - 1, pads[axis + len(window)] + 1
    else:
        pads[axis] += window[axis] - 1
        dilations[axis] += 1
    return {"pads": pads, "dilations": dilations}


_ONNX_ATTRIBUTES = {
    "Conv": other_window,
    "Pad": lambda random, attrs: {"mode": pick(random, ["constant", "edge", "reflect"])},
    "Transpose": lambda random, attrs: {"perm": swapped(random, attrs["perm"])},
    "Softmax": lambda random, attrs: {"axis": pick(random, [-2, 1])},
    "LayerNormalization": lambda random, attrs: {"epsilon": pick(random, [1e-3, 1e-2, 0.1])},
    "Gelu": lambda random, attrs: {"approximate": "tanh"},
}


def strip_onnx(model):
    graph, names = model.graph, {"": ""}

    def renamed(name):
        return names.setdefault(name, f"t{len(names)}")

    for field in ("producer_name", "doc_string", "metadata_props"):
        model.ClearField(field)
    del graph.value_info[:], graph.metadata_props[:]
    for item in (*graph.input, *graph.output, *graph.initializer):
        item.name = renamed(item.name)
        del item.metadata_props[:]
    for node in graph.node:
        node.input[:], node.output[:] = map(renamed, list(node.input)), map(renamed, list(node.output))
        for field in ("name", "doc_string", "metadata_props"):
            node.ClearField(field)


_TFLITE_OPS = families("ADD SUB MUL DIV", "LOGISTIC NEG SQRT LOG SQUARE", "REDUCE_MAX REDUCE_MIN SUM") | {
    "AVERAGE_POOL_2D": ["MAX_POOL_2D"],
    "SOFTMAX": ["LOG_SOFTMAX"],
}
_TFLITE_ATTRIBUTES = {
    "fusedActivationFunction": [0, 1, 2, 3],
    "dilationWFactor": [2, 3],
    "dilationHFactor": [2, 3],
    "beta": [0.5, 1.1],
    "mode": [0, 1],
}


def plant_in_tflite(data, kind, random, strip):
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    model = schema.ModelT.InitFromPackedBuf(data, 0)
    graph = model.subgraphs[0]
    op_names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}

    def op_name(operator):
        code = model.operatorCodes[operator.opcodeIndex]
        return op_names[max(code.builtinCode, code.deprecatedBuiltinCode)]

    def weights(operator):
        tensors = {at: graph.tensors[index] for at, index in enumerate(operator.inputs) if index >= 0}
        floats = {at: tensor for at, tensor in tensors.items() if tensor.type == schema.TensorType.FLOAT32}
        return [at for at, tensor in floats.items() if model.buffers[tensor.buffer].data is not None]

    def attributes(operator):
        return [name for name in _TFLITE_ATTRIBUTES if hasattr(operator.builtinOptions, name)]

    fits = {"op": lambda operator: op_name(operator) in _TFLITE_OPS, "attribute": attributes, "weight": weights}[kind]
    index = pick(random, [index for index, operator in enumerate(graph.operators) if fits(operator)])
    operator = graph.operators[index]
    if kind == "op":
        name = pick(random, _TFLITE_OPS[op_name(operator)])
        code = schema.OperatorCodeT()
        code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, name)
        operator.opcodeIndex = len(model.operatorCodes)
        model.operatorCodes.append(code)
        if name in ("ADD", "SUB", "MUL", "DIV"):
            options = getattr(schema, f"{name.title()}OptionsT")()
            options.fusedActivationFunction = getattr(operator.builtinOptions, "fusedActivationFunction", 0)
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{name.title()}Options")
            operator.builtinOptions = options
        elif name not in ("MAX_POOL_2D", "REDUCE_MAX", "REDUCE_MIN", "SUM"):
            operator.builtinOptionsType, operator.builtinOptions = 0, None
    elif kind == "weight":
        at = pick(random, weights(operator))
        old, tensor, buffer = graph.tensors[operator.inputs[at]], schema.TensorT(), schema.BufferT()
        weight = model.buffers[old.buffer].data.view(np.float32).reshape([] if old.shape is None else old.shape)
        buffer.data = np.frombuffer(spoiled(random, weight).tobytes(), np.uint8)
        vars(tensor).update(vars(old), buffer=len(model.buffers))
        operator.inputs = [*operator.inputs[:at], len(graph.tensors), *operator.inputs[at + 1 :]]
        graph.tensors.append(tensor)
        model.buffers.append(buffer)
    else:
        name = pick(random, attributes(operator))
        others = [value for value in _TFLITE_ATTRIBUTES[name] if value != getattr(operator.builtinOptions, name)]
        setattr(operator.builtinOptions, name, pick(random, others))
    if strip:
        model.metadata = model.signatureDefs = model.description = None
        for number, tensor in enumerate(graph.tensors):
            tensor.name = f"t{number}".encode()
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    results = ", ".join(graph.tensors[result].name.decode() for result in operator.outputs)
    return bytes(builder.Output()), f"location: {index}, output_name: {results}"


_TENSORFLOW_OPS = families("Add Sub Mul Maximum", "Relu Abs Tanh Sigmoid")


def plant_in_graphdef(data, kind, random, strip):
    import tensorflow as tf

    graph = tf.compat.v1.GraphDef.FromString(data)
    nodes = {node.name: node for node in graph.node}

    def stored(name):
        node = nodes[name]
        return stored(node.input[0]) if node.op == "Identity" else node if node.op == "Const" else None

    def weights(node):
        sources = [] if node.op == "Identity" else enumerate(map(stored, node.input))
        return [at for at, source in sources if source and source.attr["dtype"].type == tf.float32.as_datatype_enum]

    fits = {"op": lambda node: node.op in _TENSORFLOW_OPS, "attribute": lambda n: n.op == "Conv2D", "weight": weights}
    node = pick(random, list(filter(fits[kind], graph.node)))
    if kind == "op":
        node.op = pick(random, _TENSORFLOW_OPS[node.op])
    elif kind == "weight":
        at = pick(random, weights(node))
        source, copy = stored(node.input[at]), graph.node.add()
        copy.CopyFrom(source)
        copy.name = node.input[at] = f"{source.name}_"
        weight = spoiled(random, tf.make_ndarray(source.attr["value"].tensor))
        copy.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(weight))
    else:
        node.attr["dilations"].list.i[:] = [1, *pick(random, [(1, 2), (2, 1), (2, 2), (3, 1)]), 1]
    if strip:
        names = {other.name: f"n{number}" for number, other in enumerate(graph.node)}
        for other in graph.node:
            other.name, other.input[:] = names[other.name], [names[name] for name in other.input]
            other.attr.pop("_class", None)
    return graph.SerializeToString(), node.name
