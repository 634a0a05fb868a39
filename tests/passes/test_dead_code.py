import numpy as np
import pytest

import span
from span import ops
from span.ops.control import after, check
from span.passes import remove_dead_code
from tests.support.rewrites import check_pass, module, op_names, tensor


def positive(x):
    return ops.greater(ops.reduce_sum(x), 0.0)


def test_a_branch_whose_condition_became_known_is_inlined():
    x = tensor("x", 3)
    mod = module(*ops.cond(tensor("flag", dtype="bool"), lambda: [ops.exp(x)], lambda: [ops.sin(x)]))
    result = check_pass(remove_dead_code, span.bind_params_by_name(mod, {"flag": np.array(False)}))
    assert (op_names(result), list(result.functions)) == (["sin"], ["main"])


def test_an_unused_result_goes_from_a_whole_chain_of_branches_at_once():
    x = used = tensor("x", 3)
    unused = ops.exp(x)
    for _ in range(30):
        used, unused = ops.cond(
            positive(x), lambda a=used, b=unused: [-a, ops.exp(b)], lambda a=used, b=unused: [a, ops.exp(b)]
        )
    assert "exp" not in op_names(check_pass(remove_dead_code, module(used)))


def test_a_loop_carries_only_what_its_results_and_its_condition_need():
    x = tensor("x", 3)
    results = ops.while_loop(
        lambda count, *_: ops.less(count, 3),
        lambda count, idle, feeds, total: [count + 1, ops.exp(idle), ops.sin(feeds), total + feeds],
        [span.const(0), x, x, x],
    )
    result = check_pass(remove_dead_code, module(results[3]))
    assert result.main.body.tuple_value.carried_count == 3
    assert sorted(op_names(result)) == ["add", "add", "less", "sin"]


def test_a_check_stays_unless_it_always_passes():
    x = tensor("x", 3)
    checks = [check(span.const(True), message="never"), check(positive(x), message="negative")]
    result = span.optimize(module(after(*checks, x)))
    assert op_names(result).count("check") == 1
    with pytest.raises(span.ExecutionError, match="negative"):
        span.run(result, [-np.ones(3, "float32")])
    assert op_names(span.optimize(module(after(checks[0], x)))) == []
