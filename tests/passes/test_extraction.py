import numpy as np
import pytest

import span
from importers import from_onnx
from span import ops
from span.ir.spans import Absorption
from tests.support.matching import assert_matches, sample
from tests.support.odd_modules import layers
from tests.support.rewrites import module, node, op_names, tensor, weight


@pytest.fixture
def mod():
    hidden = node("fc1", tensor("x", "batch", 3) @ weight("w1", 3, 4) + weight("b1", 4))
    active = node("act", ops.relu(hidden))
    scaled = node("scale", node("fc2", ops.linear(active, weight("w2", 6, 4))) * 2.0)
    left, right = node("halves", ops.split(scaled, [2, 4], 1))
    built = module(node("joined", ops.concat([right, left, hidden], 1)))
    return built.replace(absorbed=(Absorption(span.Span("drop", [span.Origin("test", "drop")]), active.span),))


def test_the_part_has_only_its_own_ops_and_weights_and_keeps_their_spans(mod):
    part = span.extract(mod, ["fc1"], ["scale"])
    assert (op_names(part), list(part.params)) == (["relu", "linear", "multiply"], ["w2"])
    assert (part.inputs, list(part.outputs)) == ({"fc1": span.TensorType(("batch", 4))}, ["scale"])
    span.verify_span(part)
    assert part.find("drop") == part.find("model.act") != []


def test_the_parts_compose_to_the_whole(mod):
    x = sample(5, 3)
    middle = span.run(span.extract(mod, [], ["drop", "model.fc1"]), [x])
    assert_matches(span.run(span.extract(mod, ["act", "fc1"], []), middle), span.run(mod, [x]))


def test_an_input_that_is_still_needed_follows_the_named_ones(mod):
    assert list(span.extract(mod, ["scale"], ["joined"]).inputs) == ["scale", "x"]


def test_a_node_with_several_results_gives_each_in_order(mod):
    expected = {"halves:0": span.TensorType(("batch", 2)), "halves:1": span.TensorType(("batch", 4))}
    assert span.extract(mod, ["scale"], ["halves"]).outputs == expected
    assert span.extract(mod, ["scale"], ["halves:1"]).outputs == {"halves:1": expected["halves:1"]}
    assert list(span.extract(mod, ["halves", "fc1"], None).inputs.items())[:2] == list(expected.items())


def test_a_size_that_is_a_formula_or_unknown_becomes_a_symbol():
    x = tensor("x", "n")
    whole = module(node("twice", ops.concat([x, x])) * 2.0, -node("found", ops.nonzero(x)))
    assert [type_.shape for type_ in span.extract(whole, ["twice", "found"]).inputs.values()] == [
        ("size0",),
        ("size1", 1),
    ]


def test_a_part_of_a_loop_body():
    results = ops.while_loop(
        lambda x: ops.less(ops.reduce_sum(x), 9.0), lambda x: [node("grow", ops.exp(x)) + 1.0], [tensor("x", 3)]
    )
    whole = module(*results)
    assert op_names(span.extract(whole, [], ["grow"])) == ["exp"]
    with pytest.raises(span.UsageError, match="inside a branch or a loop"):
        span.extract(whole, ["grow"], [])


def test_a_weight_that_a_branch_uses_can_become_an_input():
    shared = weight("w", 3)
    whole = module(
        *ops.cond(ops.less(ops.reduce_sum(shared * tensor("x", 3)), 9.0), lambda: [-shared], lambda: [shared])
    )
    assert_matches(span.run(span.extract(whole, ["w"]), [sample(3), sample(3)]), [-sample(3)])


def test_state_stays_state_unless_an_input_is_named():
    run = span.create_executor("vm", span.extract(layers(), [], ["act"])).evaluate()
    whole = span.create_executor("vm", layers()).evaluate()
    for _ in range(2):
        image = np.ones((1, 2, 3, 3), "int8")
        assert_matches(run(image), whole(image))
    assert list(span.extract(layers(), ["norm"], ["act"]).inputs) == ["norm", "total"]


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [([], ["scales"], "no node 'scales'; did you mean 'scale'"), (["scale"], ["act"], "no output depends on 'scale'")],
)
def test_bad_names_are_explained(mod, inputs, outputs, message):
    with pytest.raises(span.UsageError, match=message):
        span.extract(mod, inputs, outputs)


@pytest.mark.parametrize("name", ["fc2", "model.fc2"])
def test_a_value_that_was_fused_away_is_refused(mod, name):
    with pytest.raises(span.UsageError, match="was fused into another node"):
        span.extract(span.optimize(mod), [], [name])


def _moved_through_transposes(x):
    turned = node("turn", ops.transpose(x, perm=(1, 0)))
    kept = node("kept", ops.tanh(node("same", ops.negative(ops.negative(node("scale", ops.exp(turned)))))))
    return node("back", ops.transpose(kept, perm=(1, 0)))


def _result_cancelled(x):
    turned = node("turned_product", ops.transpose(ops.matmul(x, x), perm=(1, 0)))
    return node("back", ops.transpose(turned, perm=(1, 0)))


def _constant_left_behind(x):
    scaled = node("scale", node("turn", ops.transpose(x, perm=(1, 0))) * span.const(sample(3)))
    return node("back", ops.transpose(scaled, perm=(1, 0)))


def _shape_folded(x):
    return node(
        "flat",
        ops.reshape(
            node("grown", ops.exp(x)), node("sizes", ops.shape_of(x) * span.const([3, 0]) + 1) - span.const([1, 0])
        ),
    )


def _one_of_two_results_simplified(x):
    total = ops.exp(x) + 0.0
    total, squashed = node("both", [total, ops.tanh(total)])
    return node("product", total * squashed)


@pytest.mark.parametrize(
    "build",
    [
        _one_of_two_results_simplified,
        _moved_through_transposes,
        _result_cancelled,
        _constant_left_behind,
        _shape_folded,
    ],
)
def test_an_optimised_module_gives_a_nodes_own_value_or_refuses(build, tmp_path):
    mod = module(build(tensor("x", 3, 3)))
    optimized = span.optimize(mod)
    span.save(optimized, tmp_path / "m.span")
    names = {expr.span.origins[0].node for expr in mod.exprs() if isinstance(expr, span.Call)}
    for copy in (
        optimized,
        span.load(tmp_path / "m.span"),
        span.parse(optimized.astext(detail="full"), optimized.params),
    ):
        refused = 0
        for query in [*names, *(f"model.{name}" for name in names)]:
            try:
                part = span.extract(copy, [], [query])
            except span.UsageError as error:
                refused += "its own value is gone" in str(error)
            else:
                expected = span.run(span.extract(mod, [], [query]), [sample(3, 3)])
                assert_matches(span.run(part, [sample(3, 3)] * len(part.inputs)), expected)
        assert refused < 2 * len(names)


def test_a_node_that_was_fused_before_an_export_is_still_refused():
    x = span.set_span(span.var("x", (1, 3)), "x")
    dense = span.set_span(ops.linear(x, span.const(np.ones((2, 3), "float32"))), "fc")
    scaled = span.set_span(dense * 0.5, span.Origin("toy", "half", scope="scale"))
    mod, _ = from_onnx(span.to_onnx(span.optimize(span.Module.from_expr(span.set_span(ops.tanh(scaled), "act")))))
    assert span.run(span.extract(mod, outputs=["scale"]), [[[1.0, 1.0, 1.0]]])[0].tolist() == [[1.5, 1.5]]
    with pytest.raises(span.UsageError, match="'fc' was fused"):
        span.extract(mod, outputs=["fc"])
