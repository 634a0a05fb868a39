import sys
from types import SimpleNamespace

import numpy as np
import pytest

import span
from span import ops
from span.backends.onnxruntime import session
from span.backends.onnxruntime.target import export_function
from span.ops.control import after, check
from tests.support.matching import assert_matches, sample

pytest.importorskip("onnxruntime")

X = sample(3, 5)
FRAMES = (span.Frame("net.py", 41, "forward"),)


def tagged(expr, name):
    return span.set_span(expr, span.Origin("pytorch", name, scope="decoder", frames=FRAMES))


def compiled(params, body, **options):
    return span.create_executor("vm", target="onnxruntime", **options).evaluate(span.Function(params, body))


def failure(function, *inputs):
    with pytest.raises(span.ExecutionError) as raised:
        function(*inputs)
    return raised.value


def test_an_error_names_its_span_and_the_function_still_runs(capfd):
    x, index = span.var("x", (3, 5)), span.var("index", (), "int64")
    function = compiled([x, index], tagged(-tagged(ops.gather(x, index, axis=0), "it's a lookup"), "negate"))
    error = failure(function, X, 7)
    assert error.span.source_name == "it's a lookup"
    assert "gather failed" in str(error) and "out of data bounds" in str(error) and "net.py:41" in str(error)
    assert capfd.readouterr().err == ""
    assert_matches(function(X, 2), -X[2])


def test_an_error_in_nodes_that_onnxruntime_fuses():
    x = span.var("x", (3, "features"))
    product = tagged(x @ span.const(sample(4, 2)), "product")
    function = compiled([x], tagged(ops.relu(tagged(product + span.const(sample(2)), "bias")), "act"))
    assert failure(function, X).span.source_name == "product"


def test_an_error_in_a_loop_names_the_inner_node():
    x = span.var("x", (3, 5))
    results = ops.while_loop(
        lambda row, _: ops.less(row, 9),
        lambda row, total: [row + 1, total + tagged(ops.gather(x, row, axis=0), "inner")],
        [span.const(0), span.const(X[0])],
    )
    assert failure(compiled([x], tagged(results[1], "loop")), X).span.source_name == "inner"


def test_a_failed_check_gives_its_own_message():
    x, flag = span.var("x", (3, 5)), span.var("flag", (), "bool")
    function = compiled([x, flag], after(tagged(check(flag, message="too short"), "guard"), x))
    error = failure(function, X, False)
    assert (error.message, error.span.source_name) == ("too short", "guard")


def test_a_node_that_onnxruntime_lacks_is_named():
    x = span.var("x", (3, 5))
    narrow = tagged(ops.cast(x, "float4_e2m1fn"), "narrow")
    with pytest.raises(span.TargetError, match="onnxruntime cannot run cast") as raised:
        compiled([x], narrow)
    assert raised.value.span.source_name == "narrow"


def test_node_names_lead_to_expressions():
    x = span.var("x", (3, 5))
    body = tagged(ops.trunc(tagged(ops.exp(x), "first")), "second")
    model = export_function(span.Function([x], body))
    sources = [model.exprs[node.name].span.source_name for node in model.proto().graph.node]
    assert sources == ["first", *["second"] * 4]


def test_results_share_no_memory_and_inputs_may_be_any_view():
    x = span.var("x", (3, 5))
    function = compiled([x], span.Tuple([x, ops.reshape(x, [15]), span.const(X)]), threads=1)
    for given in (X.copy(), sample(5, 3).T, np.broadcast_to(np.float32(2), (3, 5))):
        results = function(given)
        assert_matches(results, (given, given.reshape(15), X), 0)
        for result in results:
            assert not np.shares_memory(result, given)
            result[...] = 0


def test_a_bad_number_of_threads():
    with pytest.raises(span.UsageError, match="threads"):
        compiled([], span.const(1), threads=-1)


def test_without_onnxruntime(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(span.MissingDependencyError, match="pip install"):
        compiled([], span.const(1))


@pytest.mark.parametrize("failing", ["opening", "running"])
def test_a_failure_of_the_optimised_session_alone_is_a_warning(monkeypatch, failing):
    def fail(*_):
        raise RuntimeError("a rewrite went wrong")

    def open_session(model, optimize=True, **options):
        if not optimize:
            return real(model, optimize=False, **options)
        return fail() if failing == "opening" else SimpleNamespace(run=fail)

    real, x = session.open_session, span.var("x", (3, 5))
    monkeypatch.setattr(session, "open_session", open_session)
    with pytest.warns(RuntimeWarning, match="without its optimisations.*a rewrite went wrong") as caught:
        function = compiled([x], -x)
        assert_matches([function(X), function(X)], [-X, -X])
    assert len(caught) == 1
