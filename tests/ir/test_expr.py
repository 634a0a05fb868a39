import numpy as np
import pytest

import span
from span import ops
from span.ir.dims import symbol
from span.ir.known import known_dims


def test_types_are_inferred_at_construction():
    x = span.var("x", ["batch", 8])
    assert (x @ span.const(np.ones((8, 4), "float32"))).type == span.TensorType(["batch", 4], "float32")


def test_a_type_error_names_the_op_and_its_operands():
    with pytest.raises(span.TypeCheckError, match=r"add\(Tensor\[\(2, 3\), float32\].*do not broadcast"):
        span.var("a", [2, 3]) + span.var("b", [4])
    with pytest.raises(span.TypeCheckError, match="one dtype"):
        span.var("a", [2]) + span.var("b", [2], "int32")
    with pytest.raises(span.TypeCheckError, match="attributes are"):
        span.Call("softmax", [span.var("a", [2])], {"dim": 0})


def test_python_numbers_take_their_peers_dtype_but_are_never_truncated():
    assert (span.var("x", [2], "float16") * 2).dtype == "float16"
    assert (3 - span.var("x", [2], "int8")).dtype == "int8"
    with pytest.raises(span.TypeCheckError, match="cast it first"):
        span.var("x", [2], "int32") * 0.5
    with pytest.raises(span.TypeCheckError, match="300"):
        span.var("x", [2], "int8") + 300


def test_a_constant_is_a_read_only_copy():
    source = np.ones(3, "float32")
    constant = span.const(source)
    source[0] = 5
    assert constant.data.tolist() == [1, 1, 1] and not constant.data.flags.writeable
    assert [span.const(value).dtype for value in (1.5, 2, True, [1.0])] == ["float32", "int64", "bool", "float32"]


def test_shape_arithmetic_keeps_its_symbols():
    x = span.var("x", ["batch", "length", 6])
    shape = ops.shape_of(x)
    rows = ops.expand_dims(ops.select(shape, 0, 0) * ops.select(shape, 0, 1), axes=[0])
    target = ops.concat([rows, span.const([-1, 2])])
    assert known_dims(target) == [symbol("batch") * symbol("length"), -1, 2]
    assert ops.reshape(x, target).shape == (symbol("batch") * symbol("length"), 3, 2)


def test_integer_shape_arithmetic_stays_integer():
    assert known_dims(ops.shape_of(span.var("x", [7, 5])) / span.const([2, -2])) == [3, -2]


def test_what_is_known_of_a_vector_survives_unknown_neighbours():
    assert str(ops.full([span.var("n", [], "int64"), 4], 0.0, "float32").type) == "Tensor[(?, 4), float32]"


def test_a_heavily_shared_graph_hashes_and_prints_quickly():
    x = span.var("x", [2])
    for _ in range(200):
        x = x + x
    assert len({x, x}) == 1 and len(repr(x)) < 100
    assert span.structural_equal(x, x)


def test_every_constructor_takes_a_span():
    mark = span.Span("mark")
    x, flag = span.var("x", [2], span=mark), span.const(True, span=mark)
    pair = span.Tuple([x], span=mark)
    body = span.Function([x], pair, span=mark)
    made = [
        x,
        flag,
        pair,
        body,
        span.Call("exp", [x], span=mark),
        span.TupleGetItem(pair, 0, span=mark),
        span.If(flag, body, body, [x], span=mark),
        span.While(span.Function([x], flag), body, [x], span=mark),
        span.Apply(body, [x], span=mark),
    ]
    assert all(expr.span is mark for expr in made)


def test_control_flow_checks_what_it_passes():
    x = span.var("x", [2])
    identity = span.Function([x], x)
    with pytest.raises(span.TypeCheckError, match="bool scalar"):
        span.If(x, identity, identity, [x])
    with pytest.raises(span.TypeCheckError, match="passes"):
        span.If(span.const(True), identity, identity, [span.var("y", [3])])


def test_a_registered_op_runs_through_its_kernel_or_its_decomposition():
    def same_type(x, *, times: int = 2):
        return x.type

    by_kernel = span.register_op("test.by_kernel", same_type, kernel=lambda x, *, times: x * times)
    by_parts = span.register_op("test.by_parts", same_type, decomposition=lambda x, *, times: x * times)
    mod = span.Module.from_expr(by_parts(by_kernel(span.var("x", [2])), times=5))
    assert span.run(mod, [[1.0, -2.0]])[0].tolist() == [10, -20]
    with pytest.raises(span.UsageError, match="already registered"):
        span.register_op("add", same_type)


@pytest.mark.parametrize("source", ["fc", span.Origin("onnx", "fc"), span.Span("fc", [span.Origin("onnx", "fc")])])
def test_a_constructor_takes_its_span_as_a_name_an_origin_or_a_span(source):
    x = span.var("x", (2,), span=source)
    total = span.Call("add", [x, span.const(1.0, span=source)], span=source)
    mod = span.Module.from_expr(span.TupleGetItem(span.Tuple([total], span=source), 0, span=source))
    assert mod.find("fc") == mod.exprs()
    assert str(mod).count("/* fc */") == 3


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: span.Tuple([x], span=3), "a name, an Origin or a Span"),
        (lambda x: span.Tuple(x), "go in a list"),
        (lambda x: span.Tuple([3]), "class Expr, not int"),
        (lambda x: span.TupleGetItem(3, 0), "no field 0"),
        (lambda x: span.Call("add", [x, 1.0]), "class Expr, not float"),
        (lambda x: span.Function(x, x), "go in a list"),
        (lambda x: span.Function([x, x], x), "twice"),
        (lambda x: span.Function([x], [x]), "go in a Tuple"),
        (lambda x: span.If(span.const(True), x, x), "class Function, not Var"),
        (lambda x: span.If(True, span.Function([x], x), span.Function([x], x), [x]), "the Python value True"),
        (lambda x: span.While(x, x, [x]), "class Function, not Var"),
        (lambda x: span.Apply(x, [x]), "class Function, not Var"),
        (lambda x: span.Module.from_expr([x]), "expected an expression"),
        (lambda x: span.var(3, (2,)), "name is a string"),
        (lambda x: span.var("y", 3), "a list of dimensions"),
        (lambda x: span.var("y", "batch"), "a list of dimensions"),
        (lambda x: span.var("y", (2**63,)), "fit in int64"),
    ],
)
def test_a_misused_constructor_says_what_it_takes(build, message):
    with pytest.raises(span.SpanError, match=message):
        build(span.var("x", (2,)))
