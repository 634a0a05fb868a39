import numpy as np
import pytest

import span
from span import ops
from span.ir.op import get_op
from span.passes import fold_constants
from tests.support.rewrites import check_pass, module, node, op_names, tensor, weight


def test_a_prepared_weight_is_folded_under_a_new_name_with_every_origin():
    prepared = node("squash", ops.sigmoid(node("turn", weight("w", 30, 50).mT)))
    result = check_pass(fold_constants, module(tensor("x", 2, 50) @ prepared))
    constant = result.main.body.args[1]
    assert (op_names(result), list(result.params)) == (["matmul"], ["w.folded"])
    assert constant.span.source_name == "squash"
    assert [origin.node for origin in constant.span.origins] == ["squash", "turn", "w"]


def test_static_shapes_fold_in_integers():
    x = tensor("x", "batch", 7)
    bound = ops.select(ops.shape_of(x), 0, 1) / span.const(2)
    result = check_pass(fold_constants, module(ops.slice_axis(x, 1, 0, bound)))
    assert op_names(result) == ["slice"]
    assert result.main.body.shape == ("batch", 3)


def test_the_parts_of_a_split_weight_fold():
    left, right = ops.split(weight("w", 40, 30), 2)
    assert op_names(check_pass(fold_constants, module(tensor("x", 20, 30) * left + right))) == ["multiply", "add"]


def test_a_size_that_depends_on_constant_data_becomes_known():
    result = fold_constants(module(ops.nonzero(span.const([0, 3, 0, 1]))))
    np.testing.assert_array_equal(result.main.body.data, [[1], [3]])


@pytest.mark.parametrize(
    "build",
    [
        lambda: ops.full([100_000, 100_000], 1.0, "float32"),
        lambda: ops.cast(weight("w", 50, 50, dtype="float16"), "float32"),
        lambda: ops.dequantize(weight("w", 2, 2, dtype="int8", high=99), span.const(0.5), span.const(0, "int8")),
        lambda: weight("a", 100, 1) * weight("b", 1, 100),
        lambda: get_op("random_normal")(span.const([2]), dtype="float32"),
        lambda: ops.gather(weight("w", 3), span.const(7), axis=0),
    ],
    ids=["broadcast", "half weights", "dequantize", "outer product", "random", "fails when run"],
)
def test_what_is_left_to_be_computed(build):
    mod = module(build())
    assert fold_constants(mod) is mod


def test_a_shared_vector_folds_into_each_of_its_users():
    shared, x = weight("variance", 2048), tensor("x", 2048)
    result = check_pass(fold_constants, module(x * ops.exp(shared), x * ops.sin(shared), x * shared))
    assert op_names(result) == ["multiply"] * 3


def test_a_tied_weight_is_not_stored_twice():
    table = weight("table", 60, 20)
    mod = module(ops.gather(table, tensor("ids", 3, dtype="int64"), axis=0) @ table.mT)
    assert list(span.optimize(mod).params) == ["table"]
