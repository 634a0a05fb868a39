import pytest

import span
from importers import from_tensorflow
from tests.support.importing import check_import, op_names, source_names
from tests.support.matching import sample
from tests.support.tensorflow_graphs import as_arrays, check, check_v1, tf, v1, v1_graph
from tests.support.tensorflow_sample_model import Network, line_of

X = sample(2, 4)


def test_names_of_one_several_and_no_expressions():
    def function(x):
        return tf.identity(tf.nn.softsign(tf.tanh(x, "one"), "several"), "none")

    mod = check(function, X)
    assert source_names(mod) == ["one", "several_PART_0", "several_PART_1", "several"]
    assert source_names(mod.find("none")) == ["several"]
    assert [expr.span.source_name for expr in mod.exprs() if isinstance(expr, span.Constant)] == ["several"]
    origin = mod.find("one")[0].span.origins[0]
    assert (origin.framework, origin.node, origin.op_type) == ("tensorflow", "one", "Tanh")


def test_each_result_of_a_node_carries_its_name():
    mod = check(lambda x: tf.add(*tf.split(x, 2, 1, name="halves"), "sum"), X)
    assert source_names(mod) == ["halves", "halves", "halves", "sum"]


def test_each_merge_and_each_exit_names_its_own_result():
    def function(x):
        pair = tf.cond(x[0, 0] > 0, lambda: (x, -x), lambda: (-x, x))
        return tf.while_loop(lambda a, b: a[0, 0] < 2, lambda a, b: (a + 1, b * a), pair)

    mod = check_v1(function, [X])
    fields = [expr.span.source_name for expr in mod.exprs() if isinstance(expr, span.TupleGetItem)]
    assert sorted(fields) == ["cond/Merge", "cond/Merge_1", "while/Exit", "while/Exit_1"]
    assert op_names(mod.find("while/mul")) == ["multiply"]


@pytest.fixture(scope="module")
def network():
    return Network()


@pytest.fixture(scope="module", params=["live", "saved"])
def mod(request, network, tmp_path_factory):
    source = network.__call__
    if request.param == "saved":
        source = tmp_path_factory.mktemp("saved")
        tf.saved_model.save(network, source, options=tf.saved_model.SaveOptions(save_debug_info=True))
    x = sample(2, 3)
    return check_import(lambda **options: from_tensorflow(source, **options), [x], as_arrays(network(x)))


@pytest.mark.parametrize(
    ("mark", "made"),
    [("product", ["matmul"]), ("squash", ["tanh"] * 2), ("first call", ["tanh"]), ("arm", ["exp"]), ("body", ["sin"])],
)
def test_a_line_gives_what_it_made(mod, mark, made):
    assert op_names(mod.find(line_of(mark))) == made


def test_a_function_that_is_called_twice_has_two_sets_of_origins(mod):
    first, second = (expr.span.origins[0] for expr in mod.find(line_of("squash")))
    assert first.id != second.id and first.node == second.node == "Tanh"
    assert [str(frame) for frame in first.frames] == [line_of("first call"), line_of("squash")]
    assert [str(frame) for frame in second.frames] == [line_of("second call"), line_of("squash")]


def test_scopes_are_functions_and_name_scopes(mod):
    assert op_names(mod.find("squash")) == ["tanh", "tanh"]
    assert op_names(mod.find("dense")) == ["matmul"]
    assert [expr.span.scope for expr in mod.find(line_of("body")) if op_names([expr])] == ["while"]


def test_the_call_that_traced_the_model_is_no_frame(mod):
    files = {frame.basename for expr in mod.exprs() for origin in expr.span.origins for frame in origin.frames}
    assert files == {"tensorflow_sample_model.py"}


def test_lines_that_are_not_known_are_left_out(network, tmp_path):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    tf.saved_model.save(network, tmp_path)
    function = network.__call__.get_concrete_function()
    frozen = convert_variables_to_constants_v2(function)
    with tf.Graph().as_default() as imported:
        tf.import_graph_def(frozen.graph.as_graph_def(), name="")
    for source in (tmp_path, tf.saved_model.load(tmp_path), frozen, imported):
        assert {expr.span.location for expr in from_tensorflow(source)[0].exprs()} == {None}


def test_a_graph_that_was_built_by_hand_has_its_lines():
    with v1_graph() as graph:
        tf.tanh(v1.placeholder(tf.float32, [3]), "y")
    location = from_tensorflow(graph)[0].find("y")[0].span.location
    assert (location.file, location.function) == (__file__, "test_a_graph_that_was_built_by_hand_has_its_lines")
