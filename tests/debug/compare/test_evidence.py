"""No "ok" without evidence, and no alarm without a fault."""

import numpy as np
import pytest

import span
from span import ops
from tests.support.verdicts import ROWS, first_fault, graph, normal

W = normal(6, 6)
ANY_ROWS = "(float[n,6] x) => (float[n,6] y)"


def test_outputs_that_are_all_nan_are_inconclusive():
    model = graph(ROWS, "y = Sqrt(x)")
    assert span.compare(model, model, [-np.ones((24, 6), "float32")]).status == "inconclusive"


def test_constant_outputs_with_nothing_behind_them_are_inconclusive():
    model = graph(ROWS, "y = Mul(x, zero)", zero=0.0)
    assert span.compare(model, model).status == "inconclusive"


def test_made_up_inputs_keep_to_the_domain_of_the_first_op():
    a, b = (graph(ROWS, f"l = Log(x)  h = MatMul(l, w)  y = {op}(h)", w=W) for op in ("Tanh", "Softsign"))
    assert first_fault(span.compare(a, b)) == ("y", "y")


def test_a_lost_output_is_a_mismatch_unless_it_is_left_out():
    body = "y = Tanh(x)  extra = Exp(x)"
    both, one = graph("(float[24,6] x) => (float[24,6] y, float[24,6] extra)", body), graph(ROWS, body)
    report = span.compare(both, one)
    assert report.status == "mismatch" and "extra" in report.summary
    assert span.compare(both, one, outputs=["y"]).ok


def test_a_size_that_was_baked_in_is_named_where_it_was():
    body = "h = Tanh(x)  flat = Reshape(h, shape)  y = Exp(flat)"
    report = span.compare(*(graph(ANY_ROWS, body, shape=np.array(shape)) for shape in ([-1, 6], [1, 6])))
    assert report.status == "mismatch" and report.first_divergence.other_span.source_name == "flat"


def test_given_inputs_leave_other_sizes_untried_and_the_report_says_so():
    model = graph(ANY_ROWS, "y = Tanh(x)")
    assert "not exercised: sizes other than n = 5" in span.compare(model, model, [normal(5, 6)]).notes
    assert "not exercised" not in str(span.compare(model, model))


def branching(otherwise):
    arms = f"then_branch = a () => (float[24,6] t) {{ t = Tanh(x) }}, else_branch = b () => (float[24,6] e) {{ e = {otherwise}(x) }}"  # noqa: E501
    return graph("(float[24,6] x, bool flag) => (float[24,6] y)", f"y = If<{arms}>(flag)")


def test_both_arms_of_a_branch_are_tried():
    assert span.compare(branching("Exp"), branching("Exp")).ok
    assert span.compare(branching("Exp"), branching("Abs")).status == "mismatch"


def test_an_arm_that_given_inputs_do_not_take_is_listed():
    report = span.compare(branching("Exp"), branching("Abs"), [normal(24, 6), np.array(True)])
    assert report.ok and any(note.startswith("not exercised: the else arm") for note in report.notes)


def test_a_fault_in_how_state_is_kept_shows_in_a_later_call():
    def accumulating(decay):
        x, total = span.var("x", (4, 6)), span.var("total", (4, 6))
        function = span.Function([x, total], span.Tuple([ops.tanh(x + total), (total + x) * decay]))
        return span.Module(function, state={"total": span.State(total.type, np.zeros((4, 6), "float32"))})

    assert span.compare(accumulating(0.5), accumulating(0.5)).ok
    assert span.compare(accumulating(0.5), accumulating(0.6)).status == "mismatch"


def test_a_file_that_its_runtime_refuses_is_a_mismatch():
    pytest.importorskip("onnxruntime")
    signature, w = "(float[1,2,7,7] x) => (float[1,3,3,3] y)", normal(3, 2, 3, 3)
    source = graph(signature, "p = Pad(x, crop)  y = Conv(p, w)", w=w, crop=np.array([0, 0, -1, -1] * 2))
    shipped = graph(signature, "y = Conv<pads=[-1,-1,-1,-1]>(x, w)", w=w)
    report = span.compare(source, shipped)
    assert report.status == "mismatch" and "onnxruntime" in report.summary
    assert span.compare(source, shipped, on="none").ok


def test_random_numbers_are_no_fault_and_hide_none():
    def noisy(op):
        return graph(ROWS, f"r = RandomNormalLike(x)  s = Add(x, r)  y = {op}(s)")

    assert span.compare(noisy("Tanh"), noisy("Tanh")).ok
    assert first_fault(span.compare(noisy("Tanh"), noisy("Softsign"))) == ("y", "y")


def test_ties_in_top_k_may_fall_either_way():
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(normal(3, 20))
    assert span.compare(torch.jit.trace(lambda x: tuple(x.clamp(min=0).topk(17)), x), inputs=[x]).ok


def test_a_fault_s_error_is_that_of_the_node_s_own_result():
    x = normal(24, 6)
    a, b = (graph(ROWS, f"y = LayerNormalization<epsilon={e}>(x, g)", g=np.ones(6, "float32")) for e in (0.001, 9.0))
    first, second = ((x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + e) for e in (0.001, 9.0))
    assert span.compare(a, b, [x]).first_divergence.max_abs_error == pytest.approx(abs(first - second).max(), rel=1e-4)
