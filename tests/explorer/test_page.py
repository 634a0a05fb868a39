import html
import json
import re

import numpy as np
import pytest

import span
from span import ops
from tests.support.commands import span_command
from tests.support.explored_model import HOSTILE, SOURCE, explored_model, onnx_model
from tests.support.explorer_page import data_in


def test_only_python_files_under_the_root_are_embedded(tmp_path):
    root = tmp_path / "project"
    root.mkdir()
    for path in (root / "net.py", root / "notes.txt", tmp_path / "outside.py"):
        path.write_text(f"text of {path.name}")
    (root / "link.py").symlink_to(tmp_path / "outside.py")
    (root / "alias.py").symlink_to(root / "notes.txt")
    names = [
        root / "net.py",
        root / "notes.txt",
        tmp_path / "outside.py",
        "../outside.py",
        "link.py",
        "alias.py",
        "nul\0.py",
    ]
    origin = span.Origin("toy", "n", frames=tuple(span.Frame(str(name), 1) for name in names))
    span.explore(span.Module.from_expr(span.set_span(-span.var("x"), origin)), tmp_path / "page.html", source_root=root)
    page = (tmp_path / "page.html").read_text()
    assert re.findall(r"text of \w+", page) == ["text of net"]
    assert str(tmp_path) not in page


def test_the_page_holds_no_weights_and_no_initial_state(tmp_path):
    secret = np.linspace(0.123, 0.987, 300, dtype="float32")
    x, kept = span.var("x", (300,)), span.var("kept", (300,))
    main = span.Function([x, kept], span.Tuple([x * span.const(secret), kept + x]))
    span.explore(span.Module(main, state={"kept": span.State(kept.type, secret)}), tmp_path / "page.html")
    assert str(secret[7])[:7] not in (tmp_path / "page.html").read_text()


def test_a_notebook_shows_highlighted_text(tmp_path):
    mod = explored_model(tmp_path)
    shown = mod._repr_html_()
    assert "<span" in shown and HOSTILE not in shown
    assert html.unescape(re.sub("<[^>]+>", "", shown)) == str(mod)


def test_what_is_no_report_is_refused_and_nothing_is_written(tmp_path):
    with pytest.raises(span.UsageError, match="not a str"):
        span.explore(span.Module.from_expr(ops.exp(span.var("x"))), tmp_path / "page.html", overlays=["time"])
    assert not list(tmp_path.iterdir())


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    span.save(explored_model(tmp_path), "net.span")
    return "net.span"


def test_the_command_embeds_source_from_the_current_folder_unless_told_not_to(saved, tmp_path):
    span_command("explore", saved, "--profile", "--numerics", "--tensorrt", "--optimize")
    data = data_in(tmp_path / "net.html")
    assert [overlay["name"] for overlay in data["overlays"]] == ["Time", "FLOPs", "Memory", "Numerics", "TensorRT"]
    assert data["files"][0]["lines"] == SOURCE.splitlines() and len(data["views"]) == 2
    span_command("explore", saved, "--no-source", "-o", "bare.html")
    assert "norm(dense(x))" not in (tmp_path / "bare.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "overlay"),
    [
        (["compare", "net.span"], "Error"),
        (["profile"], "Time"),
        (["profile", "net.span"], "Change in time"),
        (["numerics"], "Numerics"),
        (["partition"], "TensorRT"),
        (["optimize"], "FLOPs"),
    ],
)
def test_reports_take_html(saved, tmp_path, arguments, overlay):
    json.loads(span_command(*arguments, saved, "--html", "report.html", "--json").stdout)
    assert data_in(tmp_path / "report.html")["overlays"][0]["name"] == overlay


def test_a_report_on_two_models_brings_the_other_one_whichever_the_page_is_of(tmp_path):
    first, second = explored_model(tmp_path), explored_model(tmp_path, gain=1.5)
    report = span.compare(first, second)
    for mod, sides in [(report.mod, [0, 1]), (report.other_mod, [1, 0])]:
        span.explore(mod, tmp_path / "page.html", overlays=report)
        data = data_in(tmp_path / "page.html")
        [errors, _] = data["overlays"]
        assert errors["views"] == data["pair"] == sides and errors["sides"] == list(report.titles)
        places = [data["views"][side]["exprs"][at]["op"] for side, at in zip(sides, errors["marks"][0], strict=False)]
        assert places == ["linear", "linear"] and errors["marks"][0][2] == "bad"


def test_a_run_elsewhere_is_named_beside_the_one_model(tmp_path):
    model = onnx_model(tmp_path / "net.onnx", "net (float[9] x) => (float[9] y) { a = Abs(x)  y = Sqrt(a) }")
    x = np.linspace(-4, 4, 9, dtype="float32")
    np.savez(tmp_path / "dump.npz", a=np.abs(x), y=np.abs(x))
    report = span.compare(model, inputs={"x": x}, recorded=tmp_path / "dump.npz")
    span.explore(report.mod, tmp_path / "page.html", overlays=[report])
    data = data_in(tmp_path / "page.html")
    [view], errors = data["views"], data["overlays"][0]
    assert "dump.npz" in errors["sides"][1] and view["exprs"][errors["marks"][0][0]]["op"] == "sqrt"


def test_two_runs_of_one_model_are_marked_on_one_graph_and_no_path_is_kept(tmp_path):
    mod = explored_model(tmp_path)
    span.explore(mod, tmp_path / "page.html", overlays=[span.profile(mod).beside(span.profile(mod))])
    data = data_in(tmp_path / "page.html")
    assert len(data["views"]) == 1 and str(tmp_path) not in json.dumps(data)
    assert [one["name"] for one in data["overlays"][1:3]] == ["Time, first on numpy", "Time, second on numpy"]
    assert all(max(mark[:2]) >= 0 for one in data["overlays"] for mark in one["marks"])
