import numpy as np
import pytest

import span
from importers import from_tflite
from tests.support.importing import check_import, op_names
from tests.support.matching import sample
from tests.support.tflite_building import Graph, Tensor, apply, build, check, check_stateful, feed, operator
from tests.support.tflite_reference import Reference

X = sample(2, 3)


def subgraph(function, *dtypes):
    inputs = [Tensor(dtype) for dtype in dtypes]
    made = function(*inputs)
    return Graph(made.outputs, inputs, made.effects) if isinstance(made, Graph) else Graph(made, inputs)


def handle(name):
    return apply("VAR_HANDLE", out="resource", shared_name=name, container="")


def read(variable):
    return apply("READ_VARIABLE", variable, out="float32")


def assign(variable, value):
    return operator("ASSIGN_VARIABLE", variable, value, out=[])


def initializer(**values):
    effects = [assign(handle(name), value) for name, value in values.items()]
    return operator("CALL_ONCE", out=[], init_subgraph_index=Graph([], [], effects))


def counted_loop(step, *initial):
    """Three turns of `step`, which gets and returns what is carried besides the counter."""
    dtypes = ["int32", *(x.dtype for x in initial)]

    def body(i, *rest):
        made = step(*rest)
        graph = made if isinstance(made, Graph) else Graph(made)
        return Graph([apply("ADD", i, 1), *graph.outputs], effects=graph.effects)

    condition = subgraph(lambda i, *_: [apply("LESS", i, 3, out="bool")], *dtypes)
    return apply(
        "WHILE", 0, *initial, out=dtypes, cond_subgraph_index=condition, body_subgraph_index=subgraph(body, *dtypes)
    )[1:]


@pytest.mark.parametrize("condition", [True, False])
def test_if(condition):
    arms = {
        "then_subgraph_index": subgraph(lambda x: [apply("NEG", x), apply("EXP", x)], "float32"),
        "else_subgraph_index": subgraph(lambda x: [apply("ABS", x), apply("CONCATENATION", x, x)], "float32"),
    }
    mod = check(apply("IF", feed([condition]), feed(X), out=["float32"] * 2, **arms))
    assert set(mod.functions) == {"main", "then", "else"}


@pytest.mark.parametrize(("index", "sign"), [(0, -1), (1, 2), (2, 3), (7, 3), (-1, 3)])
def test_case_takes_the_last_branch_for_any_other_index(index, sign):
    arms = [subgraph(lambda x, factor=factor: [apply("MUL", x, factor)], "float32") for factor in (-1.0, 2.0, 3.0)]
    content = build(apply("STABLEHLO_CASE", feed(np.int32(0)), feed(X), out="float32", branch_subgraph_indices=arms))
    check_import(lambda **options: from_tflite(content, **options), [np.int32(index), X], [X * sign])


def test_while_carries_only_what_changes():
    mod = check(counted_loop(lambda x, factor: [apply("MUL", x, factor), factor], feed(X), feed(X + 2)))
    (loop,) = [expr for expr in mod.exprs() if isinstance(expr, span.While)]
    assert loop.carried_count == 2


def test_nested_loops_that_grow_a_tensor():
    mod = check(counted_loop(lambda x: counted_loop(lambda y: [apply("CONCATENATION", y, X)], x), feed(X)))
    assert str(mod.main.body.type) == "Tensor[(?, 3), float32]"


def test_a_composite_is_its_decomposition():
    body = subgraph(lambda x: [apply("TANH", apply("NEG", x, out=Tensor(name="inner")))], "float32")
    call = apply(
        "STABLEHLO_COMPOSITE",
        feed(X),
        out=Tensor(name="y", shape=X.shape),
        name="my.op",
        composite_attributes=np.uint8([0, 0, 1, 0, 0, 36, 1]),
        decomposition_subgraph_index=body,
    )
    mod = check(call)
    assert op_names(mod) == ["negative", "tanh"]
    assert op_names(mod.find("location: 0, output_name: inner")) == ["negative"]
    assert op_names(mod.find("location: 0, output_name: y")) == ["tanh"]


def test_variables_start_from_call_once():
    start, total = initializer(total=X * 3, unused=X), handle("total")
    updated = apply("ADD", read(total), feed(X))
    mod = check_stateful(Graph([apply("NEG", updated)], effects=[start, assign(total, updated)]))
    assert list(mod.state) == ["total"] and np.array_equal(mod.state["total"].initial, X * 3)


def test_a_variable_that_is_written_before_it_is_read():
    variable = handle("scratch")
    written = assign(variable, feed(X))
    check_stateful(Graph([read(variable)], effects=[written]))


@pytest.mark.parametrize("passed", [False, True], ids=["named in the body", "passed to the body"])
def test_a_loop_updates_a_variable(passed):
    def step(x, *given):
        variable = given[0] if passed else handle("total")
        return Graph([x, *given], effects=[assign(variable, apply("ADD", read(variable), x))])

    start = initializer(total=X)
    loop = counted_loop(step, feed(X), *([handle("total")] if passed else []))[0].producer
    check_stateful(Graph([read(handle("total"))], effects=[start, loop]))


def test_reading_a_variable_that_has_no_value_is_refused():
    with pytest.raises(span.UnsupportedOpError, match="reads the variable 'lost'"):
        from_tflite(build(read(handle("lost"))))


def test_inner_outputs_leave_out_state_that_they_do_not_need():
    start, total = initializer(total=X), handle("total")
    doubled = apply("MUL", feed(X), 2.0, out=Tensor(name="doubled"))
    updated = apply("ADD", read(total), doubled, out=Tensor(name="updated"))
    content = build(Graph([apply("NEG", updated)], effects=[start, assign(total, updated)]))
    assert not from_tflite(content, outputs=["doubled"])[0].state
    function = span.create_executor("vm", from_tflite(content, outputs=["updated"])[0]).evaluate()
    np.testing.assert_allclose([function(X), function(X)], [X * 3, X * 5], rtol=1e-6)


def test_hash_tables():
    def table():
        return apply("HASHTABLE", out=Tensor("resource", shape=(1,)), table_id=1, key_dtype=4, value_dtype=5)

    fill = operator("HASHTABLE_IMPORT", table(), np.int64([7, -2, 5]), np.array(["seven", "minus two", "five"]), out=[])
    start = operator("CALL_ONCE", out=[], init_subgraph_index=Graph([], [], [fill]))
    keys = np.int64([[5, 0], [7, -2]])
    found = apply("HASHTABLE_FIND", table(), feed(keys), np.array(["none"]), out="string")
    content = build(Graph([found, apply("HASHTABLE_SIZE", table(), out="int64")], effects=[start]))
    check_import(lambda **options: from_tflite(content, **options), [keys], Reference(content, "optimized")([keys]))


def test_unsupported_operators_in_subgraphs_are_listed_too():
    body = lambda x: [apply("Inner", x, custom=b"")]  # noqa: E731
    with pytest.raises(span.UnsupportedOpError) as raised:
        from_tflite(build(counted_loop(body, apply("Outer", feed(X), custom=b""))))
    assert [origin.op_type for origin in raised.value.nodes] == ["Outer", "Inner"]
