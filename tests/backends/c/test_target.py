"""Control flow, state, refusals, the compiler and Ctrl-C."""

import concurrent.futures
import subprocess
import sys

import numpy as np
import pytest

import span
from span import ops
from span.ir.op import get_op
from tests.support.like_numpy import check_like_numpy, module_of
from tests.support.matching import MODEL, assert_matches, sample
from tests.support.random_graphs import random_inputs, random_module

NEGATE = module_of(lambda x: -x, [sample(3)])


@pytest.mark.parametrize("seed", range(10))
def test_random_graphs_with_control_flow_and_state(on_c, seed):
    mod = random_module(seed, state=True)
    ours, reference = on_c.evaluate(mod), span.create_executor("vm", mod).evaluate()
    for call in range(3):
        inputs = random_inputs(mod, call)
        assert_matches(ours.outputs_for((), inputs), reference.outputs_for((), inputs), MODEL)


@pytest.mark.parametrize("rounds", [0, 1, 4])
def test_a_loop_may_swap_and_turn_what_it_carries(on_c, rounds):
    def build(x, y, count):
        kept = ops.exp(x)

        def body(done, a, b, c):
            (step,) = ops.cond(ops.less(done, 2), lambda: [ops.tanh(a @ kept) @ b], lambda: [kept])
            return [done + 1, b + step, a, c.mT]

        return ops.while_loop(lambda done, *_: ops.less(done, count), body, [span.const(0), x, y, x])

    check_like_numpy(on_c, build, sample(3, 3), sample(3, 3, seed=1), np.array(rounds))


def test_only_the_taken_branch_can_fail(on_c):
    def build(x):
        def guarded():
            check = span.set_span(get_op("check")(ops.less(x, 5), message="x is too large"), "guard")
            return [get_op("after")(check, x * 2)]

        return ops.cond(ops.less(x, 9), guarded, lambda: [x])

    function = on_c.evaluate(module_of(build, [sample()]))
    assert (function(np.float32(2)), function(np.float32(10))) == (4, 10)
    with pytest.raises(span.ExecutionError, match="x is too large\n  in guard"):
        function(np.float32(7))


@pytest.mark.parametrize("blank", [[], [span.const(np.ones(3, "float32"))]])
def test_sequences_of_a_fixed_length(on_c, blank):
    def build(x):
        rows = get_op("sequence_split")(x, axis=1)

        def body(done, items):
            return [done + 1, get_op("sequence_set")(items, ops.exp(get_op("sequence_at")(rows, done)), -1 - done)]

        reserved = get_op("sequence_reserve")(get_op("sequence_length")(rows), *blank, dtype="float32")
        _, items = ops.while_loop(lambda done, _: ops.less(done, 4), body, [span.const(0), reserved])
        stacked = get_op("sequence_concat")(items, axis=-1, new_axis=True)
        return ops.cond(ops.less(ops.reduce_sum(x), 99), lambda: [-stacked], lambda: [stacked])

    check_like_numpy(on_c, build, sample(3, 5))


def test_optionals(on_c):
    x = span.Var("x", span.OptionalType(span.TensorType((2,))))
    absent = get_op("optional_none")(type=x.type.element)
    mod = span.Module(span.Function([x], span.Tuple([x, absent, get_op("optional_has_value")(x)])))
    for given in (None, sample(2)):
        assert_matches(on_c.run(mod, [given]), [given, None, np.array(given is not None)])
    with pytest.raises(span.ExecutionError, match="absent"):
        on_c.run(span.Module(span.Function([x], get_op("optional_value")(x))), [None])


def test_a_long_chain(on_c):
    def build(x):
        for step in range(1500):
            x = x * 1.001 if step % 2 else x - 0.002
        return x

    check_like_numpy(on_c, build, sample(5))


def test_strided_inputs_and_threads(on_c):
    function = on_c.evaluate(module_of(lambda x: ops.softmax(x @ x, axis=1), [sample(40, 40)]))
    inputs = [sample(80, 40, seed=seed)[::-2].T for seed in range(32)]
    expected = [function(np.ascontiguousarray(x)) for x in inputs]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert_matches(list(pool.map(function, inputs)), expected, 0)


@pytest.mark.parametrize(
    ("shape", "dtype", "build", "message", "where"),
    [
        (("batch", 3), "float32", ops.exp, r"static shapes.*batch.*--shape", "x"),
        ((3,), "float32", ops.nonzero, "static shapes, but nonzero", "node"),
        ((3,), "float32", get_op("sequence"), "has the type Sequence", "node"),
        ((3,), "string", lambda x: ops.equal(x, x), "no type for string", "x"),
        ((3, 3), "float32", get_op("determinant"), r"C cannot handle determinant\(", "node"),
    ],
)
def test_refusals_name_the_span(shape, dtype, build, message, where, tmp_path):
    mod = span.Module.from_expr(span.set_span(build(span.set_span(span.var("x", shape, dtype), "x")), "node"))
    with pytest.raises(span.TargetError, match=message) as refusal:
        span.to_c(mod, tmp_path / "out")
    assert refusal.value.span.source_name == where
    assert not (tmp_path / "out").exists()


def test_a_missing_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(span.MissingDependencyError, match=r"'no-such-compiler' was not found.*set CC"):
        span.run(NEGATE, [sample(3)], "c")


def test_a_compiler_that_fails(on_c, monkeypatch):
    monkeypatch.setenv("CFLAGS", "--no-such-flag")
    with pytest.raises(span.TargetError, match=r"(?s)failed:.*no-such-flag"):
        on_c.evaluate(NEGATE)


_ENDLESS = """
import os, signal, threading, numpy as np, span
from span import ops
x = span.var("x", ())
endless = ops.while_loop(lambda y: ops.less(y, 2), lambda y: [ops.sin(y)], [x])[0]
function = span.create_executor("vm", span.Module.from_expr(endless), target="c").evaluate()
presses = []

def on_second_press(*_):
    presses.append(1)
    if len(presses) == 2:
        raise KeyboardInterrupt
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()

for handler in (signal.default_int_handler, on_second_press):
    signal.signal(signal.SIGINT, handler)
    try:
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        function(np.float32(1))
    except KeyboardInterrupt:
        print("stopped after", len(presses), function(np.float32(3)))
"""


def test_ctrl_c_stops_a_run_and_reaches_the_programs_own_handler(on_c):
    done = subprocess.run([sys.executable, "-c", _ENDLESS], capture_output=True, text=True, timeout=120)
    assert done.stdout == "stopped after 0 3.0\nstopped after 2 3.0\n", done.stderr
