"""Describes a small NPU as a table of rules, and shows what it would run of a network."""

import numpy as np

import span
from span import ops
from span.partition import Accelerator, partition_for, require

static = require(lambda call: call.type.static_shape is not None, "shapes must be static")
small_window = require(lambda call: max(call.args[1].shape[2:]) <= 3, "a convolution's window is at most 3 wide")

NPU = Accelerator(
    "npu",
    ops={"conv": [small_window], "add": [], "relu": [], "max_pool": []},
    common=[static],
)


def network():
    generator = np.random.default_rng(0)

    def layer(name, x, window):
        weight = span.const(generator.normal(0, 0.2, (8, x.shape[1], window, window)), "float32")
        return span.set_span(ops.relu(ops.conv(x, weight, padding="same")), name)

    image = span.set_span(span.var("image", (1, 3, 16, 16)), "image")
    stem = layer("stem", image, 3)
    mixed = span.set_span(stem + layer("wide", stem, 7), "skip")
    return span.Module.from_expr(span.set_span(ops.softmax(layer("head", mixed, 1), axis=1), "scores"))


mod = network()
partition = partition_for(mod, NPU)
print(partition.mod)
print(f"\n{partition.offloaded_share:.0%} of the FLOPs run in {len(partition.regions)} regions")
for entry in partition.rejected:
    print(f"{entry.span.source_name}: {entry.reason}")

image = np.random.default_rng(1).uniform(-1, 1, (1, 3, 16, 16)).astype("float32")
np.testing.assert_array_equal(span.run(partition.mod, [image])[0], span.run(mod, [image])[0])
