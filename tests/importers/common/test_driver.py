"""The shared driver, through a toy format whose graphs are Python functions."""

import numpy as np
import pytest

import span
from importers.common.builder import AlwaysFails
from importers.common.control_flow import branch, loop
from importers.common.converters import ConverterTable
from importers.common.driver import Outputs, import_model
from importers.common.nodes import SourceNode
from importers.common.options import ImportOptions
from importers.common.static import static
from span import ops
from tests.support.importing import check_calls, check_import, import_checked, op_names, source_names

converter = ConverterTable(ignored=["note"])
converter("Identity")(lambda x: x)
converter("Scale")(lambda x, weight, *, shift=0.0: x * weight + shift)
converter("Round", since=3)(lambda x: ops.floor(x))
converter("Round", since=7)(lambda x: ops.ceil(x))


class Node(SourceNode):
    framework = "toy"

    def declared_types(self):
        return None if self.op_type == "Untyped" else [span.TensorType([2])]


def floats(*values):
    return np.array(values, "float32")


def importer(graph, declared=(2,), nodes=(), **fixed):
    def convert(builder):
        return Outputs([("y", graph(builder, builder.input("x", declared, "float32", aliases=["x:0"])))])

    return lambda **options: import_model(
        "toy", converter, ImportOptions.of(**fixed, **options), convert, nodes=lambda: nodes
    )


def chain(*nodes, **options):
    def graph(builder, x):
        for node in nodes:
            x = builder.convert(node, [x, builder.weight("w", floats(2, 3))] if node.op_type == "Scale" else [x])
        return x

    return importer(graph, nodes=nodes, **options)


def positive(x):
    return ops.greater(ops.reduce_sum(x), 0)


def test_a_node_that_emits_nothing_is_found_and_ids_are_unique_where_names_repeat():
    graph = chain(Node("same", "Scale"), Node("skip", "Identity"), Node("same", "Round", version=3))
    mod = check_import(graph, {"x:0": floats(0.3, 0.4)}, [floats(0, 1)])
    assert source_names(mod) == ["same_PART_0", "same", "same"]
    assert op_names(mod.find("skip")) == ["add"]
    assert len({origin.id for expr in mod.find("same") for origin in expr.span.origins}) == 2


def test_the_version_chooses_the_converter():
    assert [op_names(chain(Node("n", "Round", version=v))()[0]) for v in (6, 7)] == [["floor"], ["ceil"]]
    with pytest.raises(span.UnsupportedOpError, match="older than the first supported, 3"):
        chain(Node("n", "Round", version=2))()


def test_an_attribute_that_no_converter_reads_is_refused():
    assert op_names(chain(Node("n", "Scale", {"note": "fine"}))()[0]) == ["multiply", "add"]
    with pytest.raises(span.UnsupportedOpError, match="attribute 'tilt'"):
        chain(Node("n", "Scale", {"tilt": 1}))()


def test_every_unsupported_node_is_reported_at_once():
    frames = (span.Frame("/src/net.py", 88),)
    nodes = [Node("up/warp", "my::Warp", frames=frames), Node("corr", "my::Corr"), Node("warp2", "my::Warp")]
    with pytest.raises(span.UnsupportedOpError) as raised:
        chain(*nodes)(spans=False)
    assert sorted(origin.node for origin in raised.value.nodes) == ["corr", "up/warp", "warp2"]
    assert str(raised.value).split("\n")[:3] == [
        "2 operators in the model are not supported",
        "  my::Warp   2 nodes   up/warp   at net.py:88",
        "  my::Corr   1 node    corr",
    ]


def test_an_opaque_node_prints_and_refuses_to_run():
    mod, _ = import_checked(chain(Node("warp", "my::Warp"), unsupported="opaque"))
    assert 'opaque(%x, op_type="my::Warp"' in str(mod)
    with pytest.raises(span.TargetError, match=r"my::Warp has no converter.*\n  in warp"):
        span.run(mod, [floats(1, 2)])
    with pytest.raises(span.UnsupportedOpError, match="cannot stay opaque") as raised:
        chain(Node("warp", "my::Warp"), Node("other", "Untyped"), unsupported="opaque")()
    assert [origin.node for origin in raised.value.nodes] == ["other"]


def test_a_custom_converter_overrides_and_gets_spans():
    custom = {"Scale": lambda inputs, attrs: ops.exp(inputs[0] * attrs["rate"])}
    mod = check_import(
        chain(Node("n", "Scale", {"rate": 0.0}), custom_convert_map=custom), [floats(1, 2)], [floats(1, 1)]
    )
    assert source_names(mod) == ["n_PART_0", "n"]


@pytest.mark.parametrize(
    ("function", "message"), [(lambda i, a: 3, "must return an expression"), (lambda i, a: a["k"], "KeyError")]
)
def test_a_faulty_custom_converter_is_reported_with_its_node(function, message):
    with pytest.raises(span.ConversionError, match=rf"{message}.*\n  in n \(Foo\)"):
        chain(Node("n", "Foo"), custom_convert_map={"Foo": function})()


def test_each_none_is_a_symbol_of_its_own():
    mod, _ = importer(lambda _, x: x, declared=None)(shape={"x:0": [None, "width", None, 3]})
    first, width, third, last = mod.inputs["x"].shape
    assert (width, last) == ("width", 3) and first != third and first.name and third.name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": {"z": [2]}}, "shape names 'z', but the inputs are 'x'"),
        ({"shape": {"x": [2, 2]}}, r"expected a shape of rank 1, like \(2,\), got \(2, 2\)"),
        ({"shape": {"x": [2.5]}}, "not 2.5"),
        ({"dtype": {"x": "floot"}}, "'floot' is not a dtype"),
        ({"constants": {"x": [1.0, 2.0, 3.0]}}, r"expected shape \(2,\), got \(3,\)"),
        ({"shapes": {"x": [2]}}, "no option 'shapes'"),
        ({"unsupported": "skip"}, '"raise" or "opaque"'),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(span.UsageError, match=message):
        chain()(**options)


def test_an_input_without_a_rank_asks_for_a_shape():
    with pytest.raises(span.InputError, match="--shape x="):
        importer(lambda _, x: x, declared=None)()


def test_a_constant_input_is_no_longer_an_input():
    assert check_import(chain(Node("n", "Scale"), constants={"x": 2}), [], [floats(4, 6)]).inputs == {}


def test_weights_can_be_parameters_even_inside_a_branch_and_bind_again():
    def graph(builder, x):
        weight = builder.weight("w", floats(2, 3))
        arm = lambda: [builder.convert(Node("scale", "Scale"), [x, weight])]  # noqa: E731
        return builder.emit(Node("if", "If"), lambda: branch(builder, positive(x), arm, lambda: [x]))[0]

    frozen, frozen_params = importer(graph)()
    mod, params = importer(graph)(freeze_params=False)
    assert frozen_params["w"] is frozen.params["w"] and not frozen_params["w"].flags.writeable
    assert [param.name for param in mod["main"].params] == ["x", "w"]
    assert span.run(mod, {"x": floats(1, 1), "w": floats(5, 6)})[0].tolist() == [5, 6]
    bound = span.bind_params_by_name(mod, params)
    assert span.structural_equal(bound, frozen)
    for module in (mod, bound):
        span.verify_span(module)


def test_a_known_condition_converts_only_its_arm():
    def graph(builder, x):
        dead = lambda: [builder.convert(Node("dead", "my::Warp"), [x])]  # noqa: E731
        return builder.emit(
            Node("if", "If"), lambda: branch(builder, ops.equal(ops.shape_of(x), 2), lambda: [-x], dead)
        )[0]

    assert op_names(check_import(importer(graph), [floats(1, 2)], [floats(-1, -2)])) == ["negative"]


def raises():
    raise AlwaysFails("x must be positive")


@pytest.mark.parametrize(
    ("arm", "message"), [(raises, "x must be positive"), (lambda: [span.var("a", [2]).mT], "axis -2")]
)
def test_an_arm_that_raises_or_cannot_be_typed_fails_only_if_taken(arm, message):
    def graph(builder, x):
        failing = lambda: builder.emit(Node("guard", "Raise"), arm)  # noqa: E731
        return builder.emit(Node("if", "If"), lambda: branch(builder, positive(x), lambda: [-x], failing))[0]

    mod = check_import(importer(graph), [floats(1, 2)], [floats(-1, -2)])
    with pytest.raises(span.ExecutionError, match=rf"{message}.*\n  in guard"):
        span.run(mod, [floats(-1, -2)])


def test_of_arms_that_differ_in_rank_the_usable_one_is_kept_behind_a_check():
    def graph(builder, x):
        as_matrix = lambda: [ops.expand_dims(x, axes=[0])]  # noqa: E731
        [y] = builder.emit(Node("if", "If"), lambda: branch(builder, positive(x), lambda: [x], as_matrix))
        return builder.emit(Node("swap", "Transpose"), lambda: y.mT)

    mod = check_import(importer(graph), [floats(-1, -2)], [floats([-1], [-2])])
    with pytest.raises(span.ExecutionError, match=r"only the other branch.*\n  in if"):
        span.run(mod, [floats(1, 2)])


def test_a_body_node_does_not_claim_the_loops_own_expressions():
    def graph(builder, x):
        def body(count, value):
            halved = builder.convert(Node("pass", "Identity"), [value * 0.5 + x])
            return [count + 1, builder.convert(Node("inner", "Round", version=3), [halved])]

        return builder.emit(
            Node("loop", "Loop"), lambda: loop(builder, lambda i, _: ops.less(i, 2), body, [span.const(0), x])
        )[1]

    mod = check_import(importer(graph), [floats(4, 9)], [floats(7, 15)])
    assert op_names(mod.find("inner")) == ["floor"] and len(mod.find("inner")) == 1
    assert op_names(mod.find("pass")) == ["add"]
    assert {param.span.source_name for param in mod["body"].params} == {"loop"}


def test_state_is_threaded_through_a_branch_in_a_loop_and_may_grow():
    def graph(builder, x):
        builder.declare_state("seen", floats())

        def remember():
            builder.write_state("seen", ops.concat([builder.read_state("seen"), x]))
            return []

        def body(count):
            builder.emit(Node("if", "If"), lambda: branch(builder, positive(x), remember, list))
            return [count + 1]

        builder.emit(Node("loop", "Loop"), lambda: loop(builder, lambda i: ops.less(i, 2), body, [span.const(0)]))
        return builder.read_state("seen")

    twice = floats(1, 2, 1, 2)
    calls = [([floats(1, 2)], [twice]), ([floats(-1, -1)], [twice]), ([floats(5, 6)], [floats(*twice, 5, 6, 5, 6)])]
    mod = check_calls(importer(graph), calls)
    assert (list(mod.inputs), list(mod.outputs), str(mod.state["seen"].type)) == (["x"], ["y"], "Tensor[(?,), float32]")


def test_nesting_that_would_take_for_ever_is_refused():
    def nest(builder, x, levels):
        def body(value):
            return [ops.concat([value, nest(builder, x, levels - 1)])]

        return builder.emit(Node("loop", "Loop"), lambda: loop(builder, positive, body, [x]))[0] if levels else x

    with pytest.raises(span.InvalidModelError, match="nests branches and loops too deeply"):
        importer(lambda builder, x: nest(builder, x, 70))()


def test_importing_computes_nothing_huge():
    def graph(builder, x):
        total = lambda: static(ops.reduce_sum(ops.iota(2**40)), "the total")  # noqa: E731
        return builder.emit(Node("n", "Sum"), total)

    with pytest.raises(span.UnsupportedOpError, match="the total must be known at import"):
        importer(graph)()
