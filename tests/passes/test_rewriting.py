import pytest

import span
from span import ops
from span.ir.spans import Absorption
from span.passes import rewrite
from span.passes.patterns import is_call
from tests.support.rewrites import check_pass, module, node, op_names, tensor, weight


def fuse_dense(expr, _):
    if is_call(expr, "add") and is_call(product := expr.args[0], "matmul"):
        return ops.linear(product.args[0], product.args[1].mT, expr.args[1])
    return None


def dense():
    product = node("product", tensor("x", 2, 3) @ weight("w", 3, 5))
    return product, node("biased", product + weight("b", 5))


def test_what_a_rule_makes_has_the_name_of_its_value_and_the_origins_of_all_it_replaced():
    fused = check_pass(lambda mod: rewrite(mod, fuse_dense), module(dense()[1])).main.body
    assert fused.span.source_name == "biased"
    assert [origin.node for origin in fused.span.origins] == ["biased", "product"]


def test_a_value_that_is_still_used_is_not_among_the_origins():
    product, biased = dense()
    result = rewrite(module(biased, product), fuse_dense)
    assert [origin.node for origin in result.main.body.fields[0].span.origins] == ["biased"]
    assert result.find("product") == [product]


def test_a_node_absorbed_earlier_follows_its_survivor():
    product, biased = dense()
    identity = span.Span("identity", [span.Origin("test", "identity")])
    result = rewrite(module(biased).replace(absorbed=(Absorption(identity, product.span),)), fuse_dense)
    assert result.find("identity") == [result.main.body]


def test_a_replacement_of_another_type_is_ignored():
    mod = module(ops.reduce_sum(tensor("x", 3)))
    assert rewrite(mod, lambda expr, _: expr.args[0] if is_call(expr, "reduce_sum") else None) is mod


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda call: ops.relu(call.args[0]), "never ends"),
        (lambda call: ops.tanh(call), "use an ExprMutator"),
        (lambda call: 3, "returns an expression or None"),
    ],
)
def test_a_faulty_rule_is_reported_with_the_node(rule, message):
    mod = module(node("act", ops.relu(tensor("x", 3))))
    with pytest.raises(span.UsageError, match=f"(?s){message}.*act"):
        rewrite(mod, lambda expr, _: rule(expr) if is_call(expr, "relu") else None)


def test_a_long_chain_folds_into_a_small_table():
    total = weight("start", 2)
    for number in range(3000):
        total = node(f"step{number}", total + 1.0)
    result = span.optimize(module(node("sum", tensor("x", 2) + total)))
    assert op_names(result) == ["add"]
    assert len(result.absorbed) == 0
    assert result.find("step7") == [result.main.body.args[1]]


def test_the_table_does_not_grow_with_the_number_of_passes():
    mod = module(ops.gelu(node("nothing", tensor("x", 3) * 1.0)))
    sizes = []
    for _ in range(4):
        mod = span.optimize(span.legalize(mod, ["add", "multiply", "erf"]))
        sizes.append(len(mod.absorbed))
    assert op_names(mod) == ["gelu"]
    assert sizes[-1] <= sizes[0] + 4
    assert mod.find("nothing") == [mod.main.params[0]]


def test_the_report_names_each_pass_that_changed_something():
    changes = []
    span.optimize(module(ops.relu(tensor("x", 3) + 0.0)), report=changes.append)
    assert [(change.name, change.ops) for change in changes] == [("simplify", {"add": -1})]


def test_the_pair_that_an_importer_returns_is_refused():
    with pytest.raises(span.UsageError, match=r"returns \(mod, params\)"):
        span.optimize((module(tensor("x", 3)), {}))
