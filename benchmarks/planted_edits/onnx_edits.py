"""Edits to an ONNX file, made on its protobuf, so that they owe nothing to Modelspan's own view of the model.

Each edit takes a `File` and a generator. It changes one place, and returns the names of the nodes that a correct report
may point at, or None if the model has no such place.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "Gelu", "LeakyRelu", "Elu", "Softplus", "HardSwish")
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "LayerNormalization")


class File:
    def __init__(self, path):
        self.model = onnx.shape_inference.infer_shapes(onnx.load(path))
        self.graph = graph = self.model.graph
        self.weights = {tensor.name: tensor for tensor in graph.initializer}
        self.producers = {name: node for node in graph.node for name in node.output}
        typed = (*graph.input, *graph.value_info, *graph.output)
        floats = [
            (one.name, one.type.tensor_type)
            for one in typed
            if one.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
        ]
        # The shapes of the float tensors that depend on the inputs.
        varying = {one.name for one in graph.input}
        for node in graph.node:
            varying.update(node.output if node.op_type != "Shape" and not varying.isdisjoint(node.input) else ())
        self.shapes = {name: [dim.dim_value for dim in type_.shape.dim] for name, type_ in floats if name in varying}

    def pick(self, random, op_types, where=lambda node: True):
        nodes = [n for n in self.graph.node if n.op_type in op_types and n.output[0] in self.shapes and where(n)]
        return nodes[random.integers(len(nodes))] if nodes else None

    def users(self, tensor):
        return [node for node in self.graph.node if tensor in node.input]

    def is_inner(self, node):
        return all(node.output[0] != output.name for output in self.graph.output)

    def constant(self, value):
        self.graph.initializer.append(numpy_helper.from_array(value, name := f"planted_{len(self.graph.initializer)}"))
        return name

    def bypass(self, node, source):
        for user in self.users(node.output[0]):
            user.input[:] = [source if name == node.output[0] else name for name in user.input]
        self.graph.node.remove(node)

    def insert_after(self, node, op_type, *operands):
        result, node.output[0] = node.output[0], "before_planted"
        added = helper.make_node(op_type, [node.output[0], *operands], [result], "planted")
        self.graph.node.insert(list(self.graph.node).index(node) + 1, added)

    def descendants(self, tensor):
        found = {tensor}
        for node in self.graph.node:
            found.update(() if found.isdisjoint(node.input) else node.output)
        return found

    def retrain(self, random, noise):
        """Moves every weight by `noise` times its spread. With None, the new weights owe nothing to the old ones."""
        for tensor in self.graph.initializer:
            old = numpy_helper.to_array(tensor)
            # Masks, and the ones and zeros that exporters make up, are not learned.
            if old.dtype == np.float32 and len(np.unique(old)) > 2 and np.abs(old).max() < 1e4:
                fresh = random.permutation(old.ravel()).reshape(old.shape)
                new = fresh if noise is None else old + noise * (fresh - old.mean())
                tensor.raw_data = new.astype(np.float32).tobytes()

    def forget_names(self, random):
        """Strips all metadata, and renames and reschedules everything. Returns the nodes' new names by their old."""
        graph, kept = self.graph, {one.name for one in (*self.graph.input, *self.graph.output)} | {""}
        tensors = {name: f"t{at}" for at, name in enumerate({**self.weights, **self.producers, "before_planted": 0})}
        waiting, ready, order = list(graph.node), kept - {one.name for one in graph.output}, []
        ready |= {tensor.name for tensor in graph.initializer}
        while waiting:
            free = [at for at, node in enumerate(waiting) if ready.issuperset(node.input)]
            order.append(waiting.pop(free[random.integers(len(free))]))
            ready.update(order[-1].output)

        def renamed(name):
            return name if name in kept else tensors.get(name, name)

        nodes = [
            onnx.NodeProto(
                op_type=node.op_type, name=f"n{at}", domain=node.domain, attribute=node.attribute,
                input=map(renamed, node.input), output=map(renamed, node.output),
            )
            for at, node in enumerate(order)
        ]  # fmt: skip
        names = {old.name: new.name for old, new in zip(order, nodes, strict=True)}
        del graph.node[:]
        graph.node.extend(nodes)
        for tensor in graph.initializer:
            tensor.name = renamed(tensor.name)
        return names

    def saved(self, path):
        del self.graph.value_info[:]
        for output in self.graph.output:
            output.type.tensor_type.ClearField("shape")
        onnx.save(self.model, path)
        return path


def attribute(node, name, default=None):
    return next((helper.get_attribute_value(one) for one in node.attribute if one.name == name), default)


def set_attributes(node, **values):
    kept = [one for one in node.attribute if one.name not in values]
    del node.attribute[:]
    node.attribute.extend([*kept, *(helper.make_attribute(*entry) for entry in values.items())])
    return [node.name]


def _retyped(node, op_type):
    node.op_type = str(op_type)
    del node.attribute[:]
    return [node.name]


def swap_activation(file, random):
    node = file.pick(random, ACTIVATIONS)
    return node and _retyped(node, random.choice([name for name in ACTIVATIONS if name != node.op_type]))


def add_activation(file, random):
    node = file.pick(random, (*_LAYERS, "Add", "Mul"))
    file.insert_after(node, str(random.choice(ACTIVATIONS)))
    return ["planted"]


def add_scale(file, random):
    node = file.pick(random, (*_LAYERS, *ACTIVATIONS))
    file.insert_after(node, "Mul", file.constant(np.float32(random.choice([0.1, 0.5, 2]))))
    return ["planted"]


def remove_layer(file, random):
    """An activation or a normalisation. Its name is one in the first model."""
    if node := file.pick(random, (*ACTIVATIONS, "LayerNormalization", "Softmax"), file.is_inner):
        name = node.name
        file.bypass(node, node.input[0])
        return [name]
    return None


def remove_skip_connection(file, random):
    def branch(node):
        pairs = (node.input, node.input[::-1]) if all(name in file.shapes for name in node.input) else ()
        return next((late for early, late in pairs if late != early and late in file.descendants(early)), None)

    if node := file.pick(random, ["Add"], lambda node: file.is_inner(node) and branch(node)):
        name = node.name
        file.bypass(node, branch(node))
        return [name]
    return None


def change_epsilon(file, random):
    node = file.pick(random, ("LayerNormalization", "InstanceNormalization", "BatchNormalization"))
    return node and set_attributes(node, epsilon=attribute(node, "epsilon", 1e-5) * float(random.choice([0.1, 10])))


def change_constant(file, random):
    """A scale, an exponent or an epsilon that is written out."""

    def scalars(node):
        return [
            at for at, name in enumerate(node.input) if name in file.weights and np.prod(file.weights[name].dims) == 1
        ]

    if node := file.pick(random, ("Add", "Mul", "Div", "Pow"), scalars):
        at = scalars(node)[0]
        old = numpy_helper.to_array(file.weights[node.input[at]])
        node.input[at] = file.constant(np.asarray(old * 2 if old else old + 1, old.dtype))
        return [node.name]
    return None


def change_axis(file, random):
    node = file.pick(random, ["Softmax"])
    return node and set_attributes(node, axis=-2)


def change_dilation(file, random):
    def window(node):
        return list(file.weights[node.input[1]].dims[2:]) if node.input[1] in file.weights else [1]

    if node := file.pick(random, ["Conv"], lambda node: min(window(node)) > 1 and window(node)[0] % 2):
        dilations = attribute(node, "dilations", [1] * len(window(node)))
        pads = [pad + size // 2 for pad, size in zip(attribute(node, "pads"), window(node) * 2, strict=True)]
        return set_attributes(node, dilations=[step + 1 for step in dilations], pads=pads)
    return None


def change_arithmetic(file, random):
    node = file.pick(random, ("Add", "Mul"), lambda node: all(name in file.shapes for name in node.input))
    return node and _retyped(
        node, random.choice([name for name in ("Add", "Mul", "Sub", "Max") if name != node.op_type])
    )


def swap_operands(file, random):
    def is_even(node):
        return len(set(node.input)) == 2 and file.shapes.get(node.input[0], 0) == file.shapes.get(node.input[1])

    if node := file.pick(random, ("Concat", "Sub", "Div"), is_even):
        node.input[:] = node.input[::-1]
        return [node.name]
    return None


def rewire(file, random):
    """A layer reads an earlier tensor of the same shape, and what it read before is still needed."""

    def earlier(node):
        if node.input[0] not in file.shapes or len(file.users(node.input[0])) < 2:
            return []
        same = [name for name, shape in file.shapes.items() if shape == file.shapes[node.input[0]]]
        kinds = (*_LAYERS, *ACTIVATIONS, "Add")
        computed = [name for name in same if name in file.producers and file.producers[name].op_type in kinds]
        return [name for name in computed if name != node.input[0] and node.input[0] in file.descendants(name)]

    if node := file.pick(random, _LAYERS, earlier):
        node.input[0] = earlier(node)[-1]
        return [node.name]
    return None


EDITS = [
    swap_activation, add_activation, add_scale, remove_layer, remove_skip_connection, change_epsilon, change_constant,
    change_axis, change_dilation, change_arithmetic, swap_operands, rewire,
]  # fmt: skip
