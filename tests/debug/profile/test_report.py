"""Reports on profiles whose times are known."""

import json

import pytest

import span
from span import ops
from tests.support.commands import span_command
from tests.support.debugging import given, module, node


@pytest.fixture
def path(tmp_path):
    x = node("b", ops.cos(node("<a>", ops.exp(given("x", (10,))), line=1)), line=2)
    span.save(module(node("c", ops.sin(x), line=2)), tmp_path / "m.span")
    return tmp_path / "m.span"


def recorded(path, name, *runs):
    """onnxruntime's events for a run to warm up, and then for `runs` of milliseconds by node."""
    events = []
    for run in [dict.fromkeys(runs[0], 99), *runs]:
        events += [
            {"cat": "Node", "name": f"{node}_kernel_time", "dur": ms * 1000, "ts": 0, "args": {"op_name": "Op"}}
            for node, ms in run.items()
        ]
        events.append({"cat": "Session", "name": "model_run", "ts": 0})
    path.with_name(name).write_text(json.dumps(events))
    return path.with_name(name)


def test_times_come_with_their_spread_and_a_warning_where_it_swamps_them(path):
    steady = span.profile(path, recorded=recorded(path, "p", *({"<a>": ms, "b": 5, "c": 1} for ms in (11, 10, 12))))
    assert (steady.seconds, steady.spread, steady.rows[0].spread) == pytest.approx((0.016, 0.001, 0.001))
    assert "16.000 ms (+/- 1.000)" in str(steady)
    assert "noise" not in str(steady)
    noisy = span.profile(path, recorded=recorded(path, "p", *({"<a>": ms, "b": 5, "c": 1} for ms in (30, 10, 12))))
    assert "warning: noise swamps the times" in str(noisy)


def test_the_report_is_what_the_command_prints(path):
    report = span.profile(path, recorded=(file := recorded(path, "p", {"<a>": 3, "b": 2, "c": 1, "stray": 2})))
    assert span_command("profile", path, "--recorded", file).output == f"{report}\n"
    assert "&lt;a&gt;" in report._repr_html_()
    shown = json.loads(span_command("profile", path, "--recorded", file, "--json").output)
    assert (shown["attributed"], shown["unattributed"]) == (pytest.approx(0.75), {"Op": 0.002})


def test_two_profiles_side_by_side(path):
    first = recorded(path, "first", *({"<a>": ms, "b": 5, "c": 1} for ms in (10, 14)))
    second = recorded(path, "second", *({"<a>": ms, "b": 1, "c": 1} for ms in (11, 15)))
    both = span.profile(path, recorded=first).beside(span.profile(path, recorded=second))
    changes = [(row.name, round(row.change * 1e3), row.is_within_noise) for row in both.rows]
    assert changes == [("net.py:2", -4, False), ("net.py:1", 1, True)]
    arguments = ["profile", path, "--recorded", first, "--recorded", second]
    assert span_command(*arguments).output == f"{both}\n"
    assert json.loads(span_command(*arguments, "--json").output)["changes"][0]["name"] == "net.py:2"
    assert "side by side" in span_command(*arguments, "--recorded", first, status=2).output
    assert "only one" in span_command("profile", path, "--recorded", first, "--on", "litert", status=2).output
