import span
from span import ops
from span.ir.op import get_op
from span.passes import merge_common_subexpressions
from tests.support.matching import sample
from tests.support.rewrites import check_pass, module, node, op_names, tensor


def test_a_duplicate_is_found_as_the_expression_that_stays():
    x = tensor("x", 3)
    result = check_pass(merge_common_subexpressions, module(node("a", ops.exp(x * 2.0)) - node("b", ops.exp(2.0 * x))))
    assert op_names(result) == ["multiply", "exp", "subtract"]
    assert result.main.body.args[0] in result.find("b")


def test_large_constants_are_compared_in_full():
    x, data = tensor("x", 100), sample(100)
    changed = data.copy()
    changed[-1] += 1
    mod = module(*(x + span.const(array) for array in (data, data, changed)))
    assert op_names(check_pass(merge_common_subexpressions, mod)) == ["add", "add"]


def test_what_only_looks_alike_stays_apart():
    x, y = tensor("x", 3, 3), tensor("y", 3, 3)
    draws = [get_op("random_normal")(span.const([2]), dtype="float32") for _ in range(2)]
    mod = module(x - y, y - x, x / 0.0, x / -0.0, ops.softmax(x, axis=0), ops.softmax(x, axis=1), *draws)
    assert merge_common_subexpressions(mod) is mod


def test_functions_share_no_value():
    def ones():
        return [ops.full([50, 50], 1.0, "float32")]

    mod = module(*ops.cond(tensor("flag", dtype="bool"), ones, ones), *ones())
    assert merge_common_subexpressions(mod) is mod


def test_equal_symbolic_sizes_are_read_once_but_unknown_ones_are_not_equal():
    x = tensor("x", "batch", 3)
    twice = [ops.size(x, 0) * 2, ops.size(ops.concat([x, x]), 0)]
    unknown = [ops.shape_of(ops.nonzero(ops.relu(side))) for side in (x, -x)]
    fields = check_pass(merge_common_subexpressions, module(*twice, *unknown)).main.body.fields
    assert fields[0] is fields[1]
    assert fields[2] is not fields[3]
