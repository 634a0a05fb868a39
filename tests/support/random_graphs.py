"""Seeded random modules with spans, branches and loops, and inputs for them.

Values stay moderate and no step rounds, so results can be compared across rewrites and targets.
"""

import math
import random

import numpy as np

import span
from span import ops
from span.ir.expr import pack
from span.ir.spans import Absorption

BATCH = 3


def random_module(seed, steps=25, *, control_flow=True, dynamic=False, state=False):
    """A module of about `steps` source nodes on float32 images. With `dynamic`, the batch is a symbol."""
    return _Generator(seed, control_flow).module(steps, "batch" if dynamic else BATCH, state)


def random_inputs(mod, seed=0, batch=BATCH):
    generator = np.random.default_rng(seed)
    return {
        name: generator.uniform(-1, 1, [n if isinstance(n, int) else batch for n in type_.shape]).astype(type_.dtype)
        for name, type_ in mod.inputs.items()
    }


def source_origins(mod):
    """The origin of every source node that an output or the state is computed from."""
    spans = [expr.span for expr in mod.exprs()]
    live = {each.id for each in spans}
    spans += [entry.absorbed for entry in mod.absorbed if entry.survivor.id in live]
    return list(dict.fromkeys(origin for each in spans for origin in each.origins))


class _Generator:
    """Every value has rank 4, with the batch first and the other sizes static."""

    def __init__(self, seed, control_flow):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.nodes = 0
        self.depth = 0 if control_flow else 2
        self.absorbed = []

    def module(self, steps, batch, state):
        params = [self.tag(span.var(name, (batch, 4, 5, 3)), "Input", name) for name in ("x", "y")]
        self.selector = params[0]
        values = self.grow(list(params), steps)
        outputs = list(dict.fromkeys([values[-1], *self.random.sample(values[2:], 2)]))
        names = [f"out{index}" for index in range(len(outputs))]
        states = {}
        if state:
            total = self.tag(span.var("total", (2,)), "State", "total")
            states["total"] = span.State(total.type, np.array([0.5, -1], "float32"))
            updated = self.tag(total * 0.5 + ops.reduce_mean(outputs[0]), "Update")
            outputs = [self.tag(outputs[0] + ops.reduce_sum(total), "Read"), *outputs[1:], updated]
            params.append(total)
        main = span.Function(params, self.tag(pack(outputs), "Output"))
        return span.Module(main, output_names=names, state=states, absorbed=tuple(self.absorbed))

    def origin(self, op_type, name=None):
        self.nodes += 1
        name = name or f"{op_type}_{self.nodes}"
        frames = (span.Frame("/models/net.py", 1, "forward"), span.Frame("/models/blocks.py", self.nodes, op_type))
        return span.Origin("random", name, op_type, f"block{self.nodes // 4}.{name}", frames, self.nodes)

    def tag(self, made, op_type, name=None):
        return span.set_span(made, self.origin(op_type, name))

    def weight(self, *shape, low=-1.0, high=1.0):
        name = f"w{self.nodes}"
        data = self.numbers.uniform(low, high, shape).astype("float32")
        return self.tag(span.Constant(data, name=name), "Weight", name)

    def grow(self, values, steps):
        kinds = [self.activation, self.scale, self.combine, self.permute, self.sandwich, self.convolve, self.dense]
        kinds += [self.batch_norm, self.no_op, self.identity, self.constants, self.twice, self.reshape, self.gelu]
        kinds += [self.layer_norm, self.pad_and_crop, self.split_and_join, self.centre, self.softmax, self.pool]
        kinds += [self.branch, self.loop] * (self.depth < 2)
        for _ in range(steps):
            kind = self.random.choice(kinds)
            x = values[-1] if self.random.random() < 0.7 else self.random.choice(values)
            result = kind(x, values)
            values.append(result if result.span else self.tag(result, kind.__name__))
        return values

    def inner(self, x, values):
        """A few steps from `x` to a value of its shape, for a branch or a loop's body."""
        self.depth += 1
        grown = self.grow([*self.random.sample(values, 2), x], 4)
        self.depth -= 1
        return self.tag(ops.tanh([value for value in grown if value.shape == x.shape][-1]), "bound")

    def axis(self):
        return self.random.randrange(1, 4)

    def activation(self, x, _):
        return self.random.choice([ops.relu, ops.tanh, ops.sigmoid, ops.negative, ops.abs, ops.sin])(x)

    def scale(self, x, _):
        shape = self.random.choice([(), x.shape[3:], (x.shape[1], 1, 1), x.shape[1:]])
        op = self.random.choice([ops.add, ops.subtract, ops.multiply, ops.divide])
        constant = self.weight(*shape, low=0.5, high=1.5)
        return op(constant, x) if op is not ops.divide and self.random.random() < 0.3 else op(x, constant)

    def combine(self, x, values):
        other = self.random.choice([value for value in values if value.shape == x.shape])
        return self.random.choice([ops.add, ops.maximum, lambda a, b: a * ops.tanh(b)])(x, other)

    def permute(self, x, _):
        return ops.transpose(x, perm=[0, *self.random.sample([1, 2, 3], 3)])

    def sandwich(self, x, values):
        perm = [0, *self.random.sample([1, 2, 3], 3)]
        x = self.tag(ops.transpose(x, perm=perm), "there")
        for kind in self.random.sample([self.activation, self.scale, self.centre, self.split_and_join], 2):
            x = self.tag(kind(x, values), kind.__name__)
        return ops.transpose(x, perm=np.argsort(perm))

    def convolve(self, x, values):
        last, transposed = self.random.random() < 0.5, self.random.random() < 0.3
        channels = x.shape[3 if last else 1]
        groups = self.random.choice([1, channels])
        weight = self.weight(channels, channels // groups, 3, 3, low=-0.3, high=0.3)
        bias = self.random.choice([None, self.weight(channels)])
        op = ops.conv_transpose if transposed else ops.conv
        result = self.tag(op(x, weight, bias, padding=1, groups=groups, channels_last=last), "conv")
        values.append(result)
        return self.random.choice([self.scale, self.batch_norm, self.activation])(result, values)

    def dense(self, x, values):
        width = x.shape[3]
        weight = self.weight(width, width, low=-0.5, high=0.5)
        result = self.random.choice([ops.linear, lambda x, w, b: x @ w + b])(x, weight, self.weight(width))
        return self.scale(self.tag(result, "dense"), values)

    def batch_norm(self, x, _):
        axis = self.random.choice([1, 3])
        scale, bias, mean = (self.weight(x.shape[axis]) for _ in range(3))
        variance = self.weight(x.shape[axis], low=0.5, high=2)
        return ops.batch_norm(x, scale, bias, mean, variance, axis=axis, epsilon=1e-3)

    def no_op(self, x, _):
        forms = [
            lambda: x + 0.0,
            lambda: 1.0 * x,
            lambda: ops.negative(-x),
            lambda: ops.reshape(x, ops.shape_of(x)),
            lambda: ops.cast(ops.cast(x, "float64"), "float32"),
            lambda: ops.slice_axis(x, 2),
            lambda: span.TupleGetItem(span.Tuple([x, x]), 1),
        ]
        return self.random.choice(forms)()

    def identity(self, x, _):
        if x.span is None:
            return ops.tanh(x)
        origin = self.origin("identity")
        self.absorbed.append(Absorption(span.Span(origin.node, [origin]), x.span))
        return x

    def constants(self, x, _):
        table = self.tag(ops.transpose(self.weight(x.shape[3], x.shape[2]), perm=[1, 0]), "table")
        return x + self.tag(ops.sigmoid(table) * 0.5, "squash")

    def twice(self, x, _):
        return self.tag(ops.sin(x * 2.0), "first") + self.tag(ops.sin(x * 2.0), "second")

    def reshape(self, x, _):
        flat = self.tag(ops.reshape(x, [ops.size(x, 0), math.prod(x.shape[1:])]), "flatten")
        return ops.reshape(flat, [ops.size(x, 0), *self.random.sample(x.shape[1:], 3)])

    def gelu(self, x, _):
        if self.random.random() < 0.5:
            return x * self.tag(ops.erf(x / math.sqrt(2)) + 1.0, "erf") * 0.5
        return 0.5 * x * (1.0 + self.tag(ops.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * ops.power(x, 3.0))), "tanh"))

    def layer_norm(self, x, _):
        centred = self.tag(x - ops.reduce_mean(x, axes=[3], keepdims=True), "centre")
        spread = self.tag(ops.sqrt(ops.reduce_mean(centred * centred, axes=[3], keepdims=True) + 0.1), "spread")
        return centred / spread * self.weight(x.shape[3]) + self.weight(x.shape[3])

    def pad_and_crop(self, x, _):
        axis = self.axis()
        padded = self.tag(ops.pad(x, [int(a == axis) for a in range(4)], [0] * 4, 0.25), "pad")
        return ops.slice_axis(padded, axis, 0, -1)

    def split_and_join(self, x, _):
        axis = self.axis()
        head, tail = self.tag(ops.split(x, [1, x.shape[axis] - 1], axis), "split")
        return ops.concat([tail, ops.tanh(head)], axis)

    def centre(self, x, _):
        reduce = self.random.choice([ops.reduce_mean, ops.reduce_max])
        return x - reduce(x, axes=self.random.sample([1, 2, 3], 2), keepdims=True)

    def softmax(self, x, _):
        return ops.softmax(x, axis=self.axis())

    def pool(self, x, _):
        pool = self.random.choice([ops.max_pool, ops.avg_pool])
        return pool(x, window=3, padding=1, channels_last=self.random.random() < 0.5)

    def branch(self, x, values):
        # The condition reads one input element, so no rounding can change which arm runs.
        element = ops.select(ops.reshape(self.selector, [-1]), 0, self.random.randrange(60))
        condition = self.tag(ops.greater(element, 0.0), "condition")

        def arm():
            return [self.inner(x, values), self.inner(x, values)]

        return self.random.choice(self.tag(ops.cond(condition, arm, arm), "branch"))

    def loop(self, x, values):
        def body(count, a, b):
            return [count + 1, self.inner(a, values), self.inner(b, [a, b])]

        results = ops.while_loop(lambda count, *_: ops.less(count, 2), body, [span.const(0), x, x])
        return self.random.choice(self.tag(results, "loop")[1:])
