import tracemalloc

import numpy as np
import pytest

import span
from span import Frame, Origin, ops
from tests.support.matching import assert_matches, sample


def difference(shape=(2, 3)):
    a, b = span.var("a", shape), span.var("b", shape)
    return span.Function([a, b], a - b)


def counter():
    x, total = span.var("x", [2]), span.var("total", [2])
    state = {"total": span.State(total.type, np.zeros(2, "float32"))}
    return span.Module(span.Function([x, total], span.Tuple([total + x, total + x])), state=state)


@pytest.mark.parametrize("kind", ["graph", "vm"])
def test_a_hand_built_function_runs(kind):
    a, b = sample(2, 3), sample(2, 3, seed=1)
    function = span.create_executor(kind).evaluate(difference())
    assert_matches(function(a, b), a - b)
    assert_matches(function(b=b, a=a), a - b)


def test_an_executor_compiles_at_evaluate_and_prefers_the_given_function():
    x = span.set_span(span.var("x", [3]), "x")
    executor = span.create_executor("graph", span.Module.from_expr(span.set_span(ops.nonzero(x), "where")))
    assert executor.evaluate(difference([1]))([3.0], [1.0]).tolist() == [2]
    with pytest.raises(span.TargetError, match=r'nonzero has the type .*"vm" executor\n  in where'):
        executor.evaluate()


def test_several_outputs_are_a_tuple_and_run_gives_a_list():
    mod = span.Module.from_expr(span.Tuple(ops.split(span.var("x", [2]), 2)))
    assert isinstance(span.create_executor("graph", mod).evaluate()([1.0, 2.0]), tuple)
    assert [part.tolist() for part in span.run(mod, {"x": [1.0, 2.0]})] == [[1], [2]]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([sample(2, 3)], r"expected 2 inputs \('a', 'b'\), got 1: nothing for 'b'"),
        ([sample(2, 3)] * 3, r"expected 2 inputs \('a', 'b'\), got 3"),
        ({"a": sample(2, 3), "c": sample(2, 3)}, r"\('a', 'b'\), got one named 'c'"),
        ([sample(2, 3), sample(2, 4)], r"input 'b': expected shape \(n, 3\).*got \(2, 4\)"),
        ([sample(2, 3), sample(5, 3)], r"where n = 2, from an earlier input\), got \(5, 3\)"),
        ([sample(2, 3), sample(2, 3, dtype="float64")], "input 'b': expected dtype float32, got float64"),
        ([sample(2, 3), None], "input 'b': expected Tensor.*got None"),
        (sample(2, 3), "as a list or a dict"),
    ],
)
def test_wrong_inputs_say_what_was_expected_and_what_came(inputs, message):
    with pytest.raises(span.InputError, match=message):
        span.run(span.Module(difference(["n", 3])), inputs)


def test_an_unknown_kind_target_or_device_is_refused():
    for arguments, message in [
        ({"kind": "jit"}, '"graph" or "vm"'),
        ({"kind": "vm", "target": "fpga"}, "no target 'fpga'; choose from .*numpy"),
        ({"kind": "vm", "device": "cuda"}, "runs on cpu, not on 'cuda'"),
        ({"kind": "vm", "threads": 2}, "unexpected keyword argument 'threads'"),
    ]:
        with pytest.raises(span.UsageError, match=message):
            span.create_executor(**arguments)


@pytest.mark.parametrize("kind", ["graph", "vm"])
def test_state_is_carried_until_reset(kind, backend):
    mod = counter()
    assert (list(mod.inputs), len(mod.outputs)) == (["x"], 1)
    function = backend.evaluate(mod, kind)
    first = function([1.0, 2.0])
    first[:] = 100
    assert function([1.0, 2.0]).tolist() == [2, 4]
    function.reset()
    assert function([1.0, 2.0]).tolist() == span.run(mod, [[1.0, 2.0]])[0].tolist() == [1, 2]


def test_results_share_no_memory_with_inputs(backend):
    x = sample(2, 3)
    [result] = backend.run(span.Module.from_expr(ops.reshape(span.var("x", [2, 3]), [6])), [x])
    assert not np.shares_memory(result, x)


def test_a_frozen_module_accepts_only_its_own_params():
    mod = span.Module.from_expr(span.var("x", [2]) * span.Constant(np.array([2, 3], "float32"), name="w"))
    function = span.create_executor("graph", mod).evaluate()
    assert function([1.0, 1.0], **mod.params).tolist() == [2, 3]
    with pytest.raises(span.InputError, match="'w' is frozen"):
        function([1.0, 1.0], w=np.zeros(2, "float32"))


def test_only_the_taken_branch_runs_and_a_failure_names_its_line():
    flag, table = span.var("flag", [], "bool"), span.const([1.0, 2.0])
    lookup = Origin("pytorch", "embed", "aten::embedding", "encoder", (Frame("model.py", 7),))
    [result] = ops.cond(flag, lambda: [span.set_span(ops.select(table, 0, 9), lookup)], lambda: [span.const(5.0)])
    function = span.create_executor("vm", span.Module.from_expr(result)).evaluate()
    assert function(False) == 5
    with pytest.raises(span.ExecutionError, match=r"out of bounds.*\n  in embed \(.*module encoder\) at model.py:7"):
        function(True)


def test_a_loop_tests_first_and_widens_what_it_changes():
    x, count = span.var("x", [2]), span.var("count", [], "int64")
    _, grown = ops.while_loop(
        lambda i, _: ops.less(i, count), lambda i, v: [i + 1, ops.concat([v, x])], [span.const(0), x]
    )
    function = span.create_executor("vm").evaluate(span.Function([x, count], grown))
    assert str(grown.type) == "Tensor[(?,), float32]"
    assert [len(function([1.0, 2.0], n)) for n in (0, 3)] == [2, 8]


@pytest.mark.parametrize("kind", ["graph", "vm"])
def test_a_value_is_freed_after_its_last_use(kind):
    x = sample(250_000)
    value = span.var("x", x.shape)
    for _ in range(40):
        value = -value
    function = span.create_executor(kind).evaluate(value)
    tracemalloc.start()
    function(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * x.nbytes


def test_a_free_variable_is_refused():
    a, stray = span.var("a"), span.var("stray")
    with pytest.raises(span.UsageError, match="%stray"):
        span.create_executor("vm").evaluate(span.Function([a], a + stray))


def test_a_kernel_that_crashes_on_constants_is_reported_at_once_and_a_bad_value_only_if_reached(monkeypatch):
    flag = span.var("flag", (), "bool")
    outside = lambda: [span.set_span(ops.gather(span.const(np.ones(99, "float32")), span.const(100), axis=0), "far")]  # noqa: E731
    mod = span.Module.from_expr(ops.cond(flag, outside, lambda: [span.const(0.0)])[0])
    assert span.run(mod, [False])[0] == 0
    with pytest.raises(span.ExecutionError, match="far"):
        span.run(mod, [True])
    monkeypatch.setattr(ops.gather, "kernel", lambda x, *_, **__: x.misspelled)
    with pytest.raises(span.ExecutionError, match=r"(?s)misspelled.*far"):
        span.create_executor("vm", mod).evaluate()
