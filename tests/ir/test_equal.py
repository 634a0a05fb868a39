import span
from span import ops


def build(body, names="ab"):
    params = [span.var(name, [2, 3]) for name in names]
    return span.Function(params, body(*params))


def test_spans_and_parameter_names_are_ignored():
    assert span.structural_equal(build(lambda a, b: span.set_span(a - b, "node")), build(lambda a, b: a - b, "xy"))


def test_operand_order_attributes_and_constants_matter():
    assert not span.structural_equal(build(lambda a, b: a - b), build(lambda a, b: b - a))
    assert not span.structural_equal(*(build(lambda a, b, axis=axis: ops.softmax(a, axis=axis)) for axis in (0, 1)))
    assert span.structural_equal(*(build(lambda a, b, axis=axis: ops.softmax(a, axis=axis)) for axis in (1, -1)))
    assert not span.structural_equal(build(lambda a, b: a * 0.0), build(lambda a, b: a * -0.0))
    assert span.structural_equal(build(lambda a, b: a * float("nan")), build(lambda a, b: a * float("nan")))


def test_sharing_matters_in_both_directions():
    shared = build(lambda a, b: (once := ops.exp(a)) + once)
    repeated = build(lambda a, b: ops.exp(a) + ops.exp(a))
    assert not span.structural_equal(shared, repeated)
    assert not span.structural_equal(repeated, shared)


def test_free_variables_compare_by_name():
    assert span.structural_equal(ops.exp(span.var("x")), ops.exp(span.var("x")))
    assert not span.structural_equal(ops.exp(span.var("x")), ops.exp(span.var("y")))
