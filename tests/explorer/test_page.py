import html
import json
import re

import numpy as np
import pytest

import span
from span import ops
from span.explorer.outline import outline
from tests.support.commands import span_command
from tests.support.explored_model import HOSTILE, SOURCE, explored_model
from tests.support.random_graphs import random_module


def data_in(path):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', path.read_text())[1])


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


def test_a_module_called_twice_draws_no_cycle():
    value = span.var("x")
    for scope in ["block.relu", "block.conv", "block.relu"]:
        value = span.set_span(-value, span.Origin("toy", "n", scope=scope))
    items = outline(span.Module.from_expr(value).exprs())
    assert [item.label for item, _ in items[1:]] == ["x", "block", "relu", "conv", "relu"]


@pytest.mark.parametrize("seed", range(5))
def test_every_computed_line_of_a_random_module_is_drawn_once(seed, tmp_path):
    span.explore(random_module(seed), tmp_path / "page.html")
    [view] = data_in(tmp_path / "page.html")["views"]
    assert sorted(item["expr"] for item in view["items"] if item["expr"] >= 0) == list(range(len(view["exprs"])))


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
    assert [overlay["name"] for overlay in data["overlays"]] == ["Time", "FLOPs", "Numerics", "TensorRT"]
    assert data["files"][0]["lines"] == SOURCE.splitlines() and len(data["views"]) == 2
    span_command("explore", saved, "--no-source", "-o", "bare.html")
    assert "norm(dense(x))" not in (tmp_path / "bare.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "overlay"),
    [
        (["compare", "net.span"], "Error"),
        (["profile"], "Time"),
        (["numerics"], "Numerics"),
        (["partition"], "TensorRT"),
        (["optimize"], "FLOPs"),
    ],
)
def test_reports_take_html(saved, tmp_path, arguments, overlay):
    json.loads(span_command(*arguments, saved, "--html", "report.html", "--json").stdout)
    assert data_in(tmp_path / "report.html")["overlays"][0]["name"] == overlay


def test_unsupported_ops_are_an_overlay(tmp_path):
    import onnx

    text = '<ir_version: 9, opset_import: ["": 17, "my": 1]> net (float[2] x) => (float[2] y) { y = my.Warp(x) }'
    (tmp_path / "net.onnx").write_bytes(onnx.parser.parse_model(text).SerializeToString())
    span_command("explore", tmp_path / "net.onnx", "-o", tmp_path / "page.html")
    assert data_in(tmp_path / "page.html")["overlays"][0]["marks"] == [
        [1, "bad", 0, "unsupported", "my::Warp has no converter"]
    ]
