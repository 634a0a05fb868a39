import random

import pytest

import span
from span import ops
from span.explorer.dataflow import Dataflow
from span.explorer.ordering import acyclic_groups
from span.explorer.outline import outline
from tests.support.explored_model import branching_model
from tests.support.random_graphs import random_module


def tree(mod):
    """A leaf is its label, and a group a dict from its label to its children."""

    def shown(item):
        return {item.label: list(map(shown, item.children))} if item.children else item.label

    listed = outline(Dataflow(mod))
    for item, _ in listed:
        item.children = []
    for item, parent in listed[1:]:
        listed[parent][0].children.append(item)
    return shown(listed[0][0])[""]


def chain(*nodes, frames=()):
    """Of (name, op type, scope), and without its input and its output."""
    value = span.var("x")
    for node in nodes:
        value = span.set_span(-value, span.Origin("toy", *node, frames=frames))
    return tree(span.Module.from_expr(value))[1:-1]


def test_nodes_that_are_all_named_after_one_layer_go_by_their_ops():
    ops_in_order = ["Reshape", "QuantizeLinear", "Conv"]
    nodes = [(f"conv2d/Relu;conv2d/BiasAdd_{op}", op) for op in ops_in_order]
    assert chain(*nodes, ("head/Softmax", "Softmax")) == [{"conv2d": ops_in_order}, "head"]


def test_a_module_called_twice_draws_no_cycle():
    scopes = ["stem", "block.relu", "block.conv", "block.relu"]
    assert chain(*(("n", "Op", scope) for scope in scopes)) == ["stem", {"block": ["relu", "conv", "relu"]}]


@pytest.mark.parametrize("seed", range(20))
def test_groups_of_any_graph_come_after_all_that_they_use(seed):
    draw = random.Random(seed)
    keys = {node: draw.randrange(6) for node in range(40)}
    predecessors = {node: draw.sample(range(node), min(node, draw.randrange(3))) for node in keys}
    groups = acyclic_groups(keys, predecessors)
    places = {node: at for at, group in enumerate(groups) for node in group}
    assert sorted(node for group in groups for node in group) == list(keys)
    assert all(len({keys[node] for node in group}) == 1 for group in groups)
    assert all(places[source] <= places[node] for node in keys for source in predecessors[node])


def test_arms_and_bodies_are_groups_without_tuples_or_what_all_their_names_share(tmp_path):
    *inputs, branch, loop, output, state = tree(branching_model(tmp_path))
    arm = [{"stft": ["Abs", "Sqrt"]}, {"decoder": ["Tanh", "add_6"]}]
    assert branch == {"If_0": [{"then": arm}, {"else": arm}, "result"]}
    [body] = [item["body"] for item in loop["Loop_1"] if isinstance(item, dict) and "body" in item]
    assert {"squared", "mixed"} < set(body)
    assert (inputs, output, state) == (["x", "state", "wide", "turns"], "output", "stateN")


def test_names_without_paths_are_grouped_by_how_they_start():
    names = ["net_block_1_conv", "net_block_1_relu", "net_max_pool_1", "net_max_pool_2", "net_Conv.7"]
    found = chain(*zip(names, ["Conv", "Relu", "MaxPool", "MaxPool", "Conv"], strict=True))
    assert found == [{"block_1": ["conv", "relu"]}, "max_pool_1", "max_pool_2", "Conv.7"]
    assert chain(("Conv_0", "Conv"), ("Relu_1", "Relu"), ("Conv_2", "Conv")) == ["Conv_0", "Relu_1", "Conv_2"]


def test_long_names_lose_the_start_that_they_share():
    start = "a_very_long_generated_name_of_"
    assert chain((f"{start}first", "Op"), (f"{start}second", "Op")) == ["\u2026first", "\u2026second"]


def test_a_converters_own_node_does_not_cut_a_module_in_two_but_the_models_own_line_does():
    nodes = [("a", "Op", "stem"), ("b", "Op", "body.one"), ("Transpose__3", "Transpose"), ("c", "Op", "body.two")]
    assert chain(*nodes) == ["stem", {"body": ["one", "Transpose__3", "two"]}]
    assert chain(*nodes, frames=(span.Frame("net.py", 3),)) == ["stem", "body.one", "Transpose__3", "body.two"]


def test_the_many_inputs_of_a_cache_are_one_box():
    names = [f"past.{layer}.{part}" for layer in range(5) for part in ("key", "value")]
    found = tree(span.Module.from_expr(ops.concat([span.var(name, (1,)) for name in ["ids", *names]], axis=0)))
    assert found == ["ids", {"past": names}, "concat", "output"]


def test_a_function_that_two_calls_share_is_drawn_once():
    x, inner = span.var("x"), span.var("inner")
    function = span.Function([inner], ops.exp(inner), name="shared")
    found = tree(span.Module.from_expr(span.Apply(function, [span.Apply(function, [x])])))
    assert found == ["x", {"Apply": [{"shared": ["exp"]}, "result"]}, "Apply", "output"]


@pytest.mark.parametrize("seed", range(10))
def test_every_op_of_a_random_module_is_drawn_once_and_after_its_operands(seed):
    mod = random_module(seed)
    flow = Dataflow(mod)
    listed = outline(flow)
    paths = [()]
    for number, (_, parent) in enumerate(listed[1:], 1):
        paths.append((*paths[parent], number))
    drawn = [(item.expr, path) for (item, _), path in zip(listed, paths, strict=True) if item.expr]
    places = dict(drawn)
    assert len(drawn) == len(flow.exprs) and places.keys() == set(flow.exprs)
    assert {expr for expr in mod.exprs() if isinstance(expr, span.Call) and expr.op.name != "after"} <= places.keys()
    operands = [(use.source, expr) for expr in places for use in flow.uses[expr]]
    assert all(isinstance(source, span.Constant) or places[source] < places[expr] for source, expr in operands)
