import numpy as np
import pytest

import span
from span import ops
from span.data.generation import complete_inputs
from span.partition import Accelerator, partition_for, require
from tests.support.importing import assert_every_line_has_a_span, op_names, source_names
from tests.support.matching import assert_matches, sample
from tests.support.partitioning import check_partition
from tests.support.random_graphs import random_inputs, random_module, source_origins

tag = span.set_span


def dense(x, name):
    return tag(x @ span.const(sample(x.shape[-1], 5, seed=len(name))), name)


def image(*shape):
    return tag(span.var("x", shape or (3, 5)), "x")


def partitioned(body, rules="conservative"):
    mod = span.Module.from_expr(body)
    partition = span.partition_for_tensorrt(mod, rules)
    check_partition(mod, partition, complete_inputs(mod))
    return partition


def test_a_refused_op_splits_the_regions_around_it():
    first = dense(image(), "first")
    partition = partitioned(dense(tag(first + tag(ops.cumprod(first, axis=1), "odd"), "skip"), "last"))
    assert str(partition.mod) == "\n".join(
        [
            "def @main(%x: Tensor[(3, 5), float32]) -> Tensor[(3, 5), float32] {",
            "  %0 = @tensorrt_0(%x) /* first */;",
            "  %1 = cumprod(%0, axis=1) /* odd */;",
            "  @tensorrt_1(%0, %1) /* last */",
            "}\n",
            "def @tensorrt_0(%x: Tensor[(3, 5), float32]) -> Tensor[(3, 5), float32] {",
            "  matmul(%x, $const) /* first */",
            "}\n",
            "def @tensorrt_1(%input0: Tensor[(3, 5), float32], %input1: Tensor[(3, 5), float32])"
            " -> Tensor[(3, 5), float32] {",
            "  %0 = add(%input0, %input1) /* skip */;",
            "  matmul(%0, $const_1) /* last */",
            "}",
        ]
    )
    assert partition.regions == [partition.mod["tensorrt_0"], partition.mod["tensorrt_1"]]
    assert partition.region_flops == [150, 165] and partition.flops == 330
    assert partition.offloaded_share == 315 / 330


def test_regions_without_real_arithmetic_are_dropped():
    odd = tag(ops.cumprod(dense(image(), "layer"), axis=1), "odd")
    partition = partitioned(tag(ops.relu(ops.reshape(odd, [15])), "tail"))
    assert [op_names(span.Module(region)) for region in partition.regions] == [["matmul"]]
    assert [entry.span.source_name for entry in partition.rejected] == ["odd"]
    assert [entry.span.source_name for entry in partition.dropped] == ["tail_PART_0", "tail"]


def test_refusals_are_grouped_with_the_costliest_reason_first():
    x, weight = image(), tag(span.var("weight", (5, 5)), "weight")
    partition = partitioned(tag(ops.cumprod(ops.cumprod(x, axis=0), axis=1) @ weight, "node"))
    assert [[entry.expr.label for entry in group] for group in partition.by_reason().values()] == [
        ["matmul"],
        ["cumprod", "cumprod"],
    ]


def test_only_tensors_leave_a_region():
    parts = tag(ops.split(dense(image(), "layer"), [2, 3], 1), "split")
    [region] = partitioned(parts[0].tuple_value).regions
    assert [str(type_) for type_ in span.Module(region).outputs.values()] == [
        "Tensor[(3, 2), float32]",
        "Tensor[(3, 3), float32]",
    ]


def test_weights_computed_from_constants_are_constants():
    stored = span.Constant(sample(40, 50, dtype="float16"), name="half")
    packed = span.Constant(sample(50, 30, low=-99, high=99, dtype="int8"), name="packed")
    unpacked = ops.dequantize(packed, span.const(0.01), span.const(0, "int8"))
    body = tag(ops.linear(image(3, 40), ops.cast(stored, "float32").mT) @ unpacked, "layers")
    assert op_names(span.Module(*partitioned(body).regions)) == ["linear", "matmul"]
    assert op_names(span.Module(*partitioned(body, "permissive").regions)) == ["linear", "dequantize", "matmul"]


def test_a_constant_table_has_no_batch_to_spare():
    rows = ops.gather(span.const(sample(2, 50)), span.const([0, 1] * 30), axis=0)
    partition = partitioned(dense(tag(image(60, 50) + rows, "embed"), "layer"))
    assert op_names(span.Module(*partition.regions)) == ["gather", "add", "matmul"]


def test_flattening_a_dynamic_batch_needs_no_shape_arithmetic():
    x = image("batch", 2, 3)
    partition = partitioned(dense(tag(ops.reshape(x, [ops.size(x, 0), 6]), "flatten"), "layer"))
    assert partition.rejected == [] and partition.sizes == {"batch": 1}
    assert op_names(partition.mod) == ["reshape", "matmul"]


def test_a_shape_that_leaves_a_region_stays_known():
    y = dense(image("batch", "length", 3), "layer")
    body = tag(ops.reshape(ops.cumprod(y, axis=1), [ops.size(y, 1), ops.size(y, 0), 5]), "reshape")
    assert partitioned(body, "permissive").mod.outputs["output"].shape == ("length", "batch", 5)


def test_a_loop_stays_and_its_body_is_partitioned():
    start = [span.const(0), image()]
    weight = tag(span.const(sample(5, 5)).mT, "weight")
    _, result = ops.while_loop(lambda i, _: ops.less(i, 3), lambda i, x: [i + 1, tag(x @ weight, "step")], start)
    partition = partitioned(tag(result, "loop"))
    assert [source_names(span.Module(region)) for region in partition.regions] == [["step"]]
    assert "a branch or a loop" in next(e.reason for e in partition.rejected if isinstance(e.expr, span.While))


@pytest.mark.parametrize("rules", ["conservative", "permissive", "fussy"])
@pytest.mark.parametrize("seed", range(12))
def test_random_graphs(seed, rules):
    mod = random_module(seed, dynamic=seed % 2, state=seed % 3 == 0)
    if rules == "fussy":
        coin = require(lambda call: hash((seed, call.span.origins[0].id)) % 4, "bad luck")
        fussy = Accelerator("fussy", {name: [] for name in op_names(mod)}, [coin], arithmetic=op_names(mod))
        partition = partition_for(mod, fussy)
    else:
        partition = span.partition_for_tensorrt(mod, rules)
    assert partition.regions
    check_partition(mod, partition, random_inputs(mod, seed))
    assert_every_line_has_a_span(partition.mod)
    assert all(partition.mod.find(origin.node) for origin in source_origins(mod))


def test_a_partitioned_module_runs_everywhere_and_survives_its_text(backend):
    mod = random_module(3, control_flow=False)
    result, inputs = span.partition_for_tensorrt(mod).mod, random_inputs(mod)
    assert_matches(list(backend.evaluate(result, "graph")(**inputs)), span.run(mod, inputs))
    assert span.structural_equal(span.parse(str(result), result.params), result)


def test_partitioning_again_changes_nothing():
    once = span.partition_for_tensorrt(random_module(5))
    twice = span.partition_for_tensorrt(once.mod)
    assert span.structural_equal(once.mod, twice.mod) and twice.region_flops == once.region_flops


def test_a_module_without_spans():
    partition = span.partition_for_tensorrt(
        span.Module.from_expr(ops.cumprod(span.var("x", (3, 5)) @ span.const(sample(5, 2)), axis=0))
    )
    assert len(partition.regions) == 1 and partition.rejected[0].span is None
    assert all(expr.span is None for expr in partition.mod.exprs())


def test_a_long_chain():
    x = value = span.var("x", (1, 3))
    for index in range(3000):
        value = ops.softmax(value, axis=1) if index % 3 else ops.cumprod(value, axis=1) + x
    partition = span.partition_for_tensorrt(span.Module.from_expr(value))
    assert len(partition.regions) == 1000
    assert np.isfinite(span.run(partition.mod, [sample(1, 3)])[0]).all()


def test_bad_usage():
    mod = span.Module.from_expr(ops.relu(image()))
    with pytest.raises(span.UsageError, match="an importer returns"):
        span.partition_for_tensorrt((mod, {}))
    with pytest.raises(span.UsageError, match="expected an Accelerator"):
        partition_for(mod, {"relu": []})
    with pytest.raises(span.UsageError, match="'conv2d', which is not an op"):
        Accelerator("npu", {"conv2d": []})
