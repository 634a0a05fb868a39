import pytest

import span
from span import ops
from span.backends import targets
from tests.support.debugging import conv_net, given, module, node, weight
from tests.support.matching import sample


@pytest.fixture(params=["numpy", "onnxruntime", "torch"])
def target(request):
    pytest.importorskip(request.param)
    return request.param


def test_rows_are_source_nodes_with_their_costs(target):
    report = span.profile(conv_net(), target=target, runs=1)
    rows = {row.span.source_name: row for row in report.rows}
    assert sorted(rows) == ["act1", "act2", "conv1", "conv2", "dense", "flatten", "norm", "pool", "skip"]
    conv = rows["conv2"]
    assert (conv.flops, conv.parameter_bytes, conv.activation_bytes) == (315 * (2 * 45 + 1), 4 * 230, 4 * 315)
    assert conv.seconds > 0
    assert [row.seconds for row in report.rows] == sorted((row.seconds for row in report.rows), reverse=True)
    assert sum(row.seconds for row in report.rows) == pytest.approx(report.seconds * report.attributed)
    # Only onnxruntime adds kernels of its own, to change layouts.
    assert all(kernel.expr or kernel.kernel.startswith("Reorder") for kernel in report.kernels)


def test_a_loop_counts_each_iteration_and_its_weight_once(target):
    w = weight("w", sample(6, 6))
    first = [span.const(0), given("x", ("n", 6))]
    _, last = ops.while_loop(lambda i, h: ops.less(i, 5), lambda i, h: [i + 1, node("mix", h @ w)], first)
    report = span.profile(module(node("loop", last)), [sample(2, 6)], target, runs=1)
    [mix] = [row for row in report.rows if row.name == "mix"]
    assert (mix.flops, mix.parameter_bytes) == (5 * 2 * 2 * 6 * 6, 144)
    assert sum(kernel.expr.span.source_name == "mix" for kernel in report.kernels if kernel.expr) == 5


def test_work_on_weights_alone_is_not_timed():
    turned = node("turn", weight("w", sample(3, 6)).mT)
    [row] = span.profile(module(node("mix", given("x", (2, 6)) @ turned))).rows
    assert (row.name, row.parameter_bytes) == ("mix", 72)


def test_sums_by_module_line_and_op():
    x = node("a", ops.exp(given("x", (10,))), line=1, scope="block.0.first")
    x = node("b", ops.cos(x), line=2, scope="block.0.second")
    report = span.profile(module(node("c", ops.cos(x), line=2, scope="block.1")))

    def flops(*arguments):
        return {row.name: row.flops for row in report.by(*arguments)}

    assert flops("module", 2) == {"block.0": 20, "block.1": 10}
    assert flops("line") == {"net.py:1": 10, "net.py:2": 20}
    assert flops("op") == {"exp": 10, "cos": 20}
    with pytest.raises(span.UsageError, match="by node, module, line or op"):
        report.by("layer")


def test_the_chrome_trace_has_each_kernel_in_order():
    events = span.profile(conv_net()).chrome_trace()["traceEvents"]
    assert (events[0]["name"], events[0]["ph"], events[0]["args"]["line"]) == ("conv1", "X", "net.py:10")
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)


def test_a_failure_names_its_node(target):
    lookup = node("lookup", ops.gather(weight("table", sample(4, 3)), given("ids", (2,), "int64"), axis=0))
    with pytest.raises(span.ExecutionError, match=r"lookup.*net\.py:1"):
        span.profile(module(lookup), [[1, 9]], target)


def test_bad_arguments(monkeypatch):
    monkeypatch.setitem(targets._registered, "opaque", targets.Target(lambda function, kind, device: None))
    with pytest.raises(span.UsageError, match="cannot time its kernels"):
        span.profile(conv_net(), target="opaque")
    with pytest.raises(span.UsageError, match="runs"):
        span.profile(conv_net(), runs=0)
    with pytest.raises(span.UsageError, match="expected a Module"):
        span.profile((conv_net(), {}))
