"""What names and metadata tell of the model that a file was converted from."""

import numpy as np

from importers import from_tflite
from tests.support.importing import op_names
from tests.support.matching import sample
from tests.support.tflite_building import Tensor, apply, build, constant, feed, model_object, serialized, table

X = sample(1, 4)


def dense(x, name, weight_name=None):
    return apply("FULLY_CONNECTED", x, constant(sample(4, 4), name=weight_name), None, out=Tensor(name=name))


def recovered(expr):
    return [(origin.framework, origin.node, origin.scope) for origin in expr.span.origins if origin.recovered]


def test_fused_nodes_become_origins_without_the_weights_or_the_counter():
    name = "m/act/Relu;StatefulPartitionedCall/m/act/Relu;m/fc/BiasAdd/ReadVariableOp/resource;unknown_0;m/fc/MatMul1"
    mod, _ = from_tflite(build(dense(feed(X), name)))
    assert recovered(mod.main.body) == [("tensorflow", "m/act/Relu", "m/act"), ("tensorflow", "m/fc/MatMul", "m/fc")]
    assert mod.main.body.span.scope == "m/fc"
    assert mod.find("act") == mod.find("m/fc") == mod.find("m/fc/MatMul") == [mod.main.body]


def test_a_shared_constant_does_not_lend_its_layer_to_others():
    first = dense(feed(X), "m/a/Relu;m/b/MatMul;m/a/MatMul")
    mod, _ = from_tflite(build(dense(first, "m/bn/FusedBatchNormV3;m/b/MatMul", "m/b/MatMul")))
    assert mod.find("b") == [mod.main.body] and mod.find("a") == [mod.main.body.args[0]]


def test_an_output_is_known_by_its_weights():
    mod, _ = from_tflite(build(dense(feed(X), "StatefulPartitionedCall:0", "m/head/MatMul")))
    assert op_names(mod.find("head")) == ["linear"]


def test_a_number_that_is_part_of_a_name_stays():
    first = apply("NEG", feed(X), out=Tensor(name="m/neg_1"))
    mod, _ = from_tflite(build(apply("NEG", first, out=Tensor(name="m/neg_12"))))
    assert recovered(mod.main.body) == [("tensorflow", "m/neg_12", "m")]


def test_modules_of_pytorch_and_scopes_of_jax():
    first = dense(feed(X), "my.models.Net/my.models.Block_encoder/torch.nn.modules.linear.Linear_q_proj;1")
    mod, _ = from_tflite(build(apply("NEG", first, out=Tensor(name="jit(f)/jit(main)/Net/embed/neg"))))
    assert op_names(mod.find("encoder.q_proj")) == ["linear"]
    assert recovered(mod.main.body) == [("jax", "jit(f)/jit(main)/Net/embed/neg", "Net/embed")]


def test_damaged_debug_metadata_is_passed_over():
    model = model_object(dense(feed(X), "m/fc/MatMul"))
    model.metadata = [table("Metadata", name="debug_metadata", buffer=len(model.buffers))]
    model.buffers.append(table("Buffer", data=np.arange(40, dtype=np.uint8)))
    model.subgraphs[0].debugMetadataIndex = model.subgraphs[0].operators[0].debugMetadataIndex = 0
    assert op_names(from_tflite(serialized(model))[0].find("fc")) == ["linear"]
