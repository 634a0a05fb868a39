import numpy as np
import pytest

import span
from importers import from_onnx
from span import ops
from span.ops.control import after, check
from tests.support.exporting import module_of
from tests.support.matching import assert_matches, sample
from tests.support.random_graphs import random_inputs, random_module

pytest.importorskip("onnxruntime")
from tests.support.exporting import check_export, check_module, checked_export

X = sample(3, 5)


@pytest.mark.parametrize("flag", [True, False])
def test_branches_may_return_outer_values_constants_and_repeats(flag):
    def build(x, flag):
        doubled = x * 2
        return ops.cond(flag, lambda: [x, doubled, doubled], lambda: [span.const(X[:1]), -doubled, x.mT])

    assert "If" in check_export(build, X, np.array(flag))


@pytest.mark.parametrize("count", [0, 1, 4])
def test_a_loop_tests_first_and_may_grow_its_values(count):
    def build(x, count):
        def body(done, rows):
            (row,) = ops.cond(ops.equal(done % 2, 0), lambda: [x], lambda: [x * span.const(X)])
            return [done + 1, ops.concat([rows, row])]

        return ops.while_loop(lambda done, _: ops.less(done, count), body, [span.const(0), x])

    assert "Loop" in check_export(build, X, np.array(count))


def test_an_applied_function_is_inlined():
    inner = span.var("inner", (3, 5))
    function = span.Function([inner], ops.exp(inner))
    assert check_export(lambda x: span.Apply(function, [span.Apply(function, [x])]), X) == ["Exp", "Exp"]


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_sequences(dtype):
    def build(x, lengths):
        rows, parts = ops.sequence_split(x, axis=0), ops.sequence_split(x, lengths, axis=1)
        first = ops.sequence_at(rows, span.const(-3))
        edited = ops.sequence_set(ops.sequence_insert(rows, -first, span.const(1)), first * 2, span.const(-1))
        nothing = ops.sequence_erase(ops.sequence(first), span.const(0))
        return [
            parts,
            edited,
            ops.sequence_length(parts),
            ops.sequence_concat(edited, axis=-1, new_axis=True),
            ops.sequence_concat(nothing, first, axis=0),
            ops.sequence_reserve(ops.sequence_length(rows), first, dtype=dtype),
        ]

    check_export(build, (X * 50).astype(dtype), np.array([2, 0, 3]))


def test_a_slot_that_was_never_set_reads_as_zeros():
    def build(x, length):
        slots = ops.sequence_set(ops.sequence_reserve(length, dtype="float32"), x, span.const(1))
        grown = ops.sequence_set(slots, -x, span.const(5), grow=True)
        return [
            ops.sequence_at(slots, span.const(0)),
            ops.sequence_at(slots, span.const(1)),
            ops.sequence_concat(slots, axis=0),
            ops.sequence_concat(grown, axis=0, new_axis=True),
        ]

    inputs = [X, np.array(3)]
    check_export(build, *inputs)
    mod = module_of(build, inputs, symbolic=True)
    assert_matches(span.run(from_onnx(span.to_onnx(mod))[0], inputs), span.run(mod, inputs))


@pytest.mark.parametrize("given", [None, X])
def test_optionals(given):
    maybe = span.Var("maybe", span.OptionalType(span.TensorType((3, 5))))
    absent = ops.optional_none(type=span.TensorType((3, 5)))
    result = ops.cond(
        ops.optional_has_value(maybe), lambda: [ops.optional_some(-ops.optional_value(maybe))], lambda: [absent]
    )
    check_module(span.Module(span.Function([maybe], span.Tuple([*result, maybe]))), [given])


def test_the_outputs_depend_on_a_check():
    mod = module_of(lambda x, flag: after(check(flag, message="no"), ops.exp(x)), [X, np.array(True)])
    nodes = check_module(mod, [X, np.array(True)]).graph.node
    (gather,) = (node for node in nodes if node.op_type == "Gather")
    assert gather.output[0] in nodes[-1].input


def test_state_trails_the_inputs_and_outputs():
    total, x = span.var("total", (3, 5)), span.var("x", (3, 5))
    mod = span.Module(
        span.Function([total, x], span.Tuple([total * x, total + x])),
        output_names=["y"],
        state={"total": span.State(total.type, np.ones((3, 5), "float32"))},
    )
    graph = checked_export(mod).graph
    assert [[value.name for value in side] for side in (graph.input, graph.output)] == [
        ["x", "total"],
        ["y", "total_next"],
    ]
    function = span.create_executor("graph", mod, target="onnxruntime").evaluate()
    assert_matches([function(X), function(X)], [X, (1 + X) * X])


@pytest.mark.parametrize("seed", range(30))
def test_random_graphs(seed):
    mod = random_module(seed, dynamic=seed % 2 == 1, state=seed % 3 == 0)
    check_module(mod, random_inputs(mod, seed))
