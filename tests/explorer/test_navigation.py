"""Moving about the page, its panes, and what it says of each kind of model."""

import numpy as np
import pytest

import span
from span import ops
from tests.support.commands import span_command
from tests.support.explored_model import HOSTILE, chain_model, explored_model, residual_model
from tests.support.explorer_page import box, boxes, facts, is_legible, lit_lines, lit_ops, search, texts, unfold

pytestmark = pytest.mark.conformance


@pytest.fixture
def mod(tmp_path):
    return explored_model(tmp_path)


def width(page, selector):
    return page.locator(selector).bounding_box()["width"]


def test_the_address_finds_what_the_module_does(explore, visit, mod, tmp_path):
    page = explore(mod)
    for query in ["encoder", "encoder/act", "sum", "total_PART_0", "model.py:7", f"{tmp_path}/model.py:3", HOSTILE]:
        page.evaluate("(find) => { location.hash = new URLSearchParams({ find }); }", query)
        assert lit_ops(page) == [expr.op.name for expr in mod.find(query) if isinstance(expr, span.Call)] != [], query
    for query, labels in [
        ("QUAS", ["act"]),
        ("cumsum", ["tail.sum"]),
        ("model.py:6", ["model.py:6"]),
        ("del.py:7", []),
    ]:
        page.fill("#search", query)
        assert texts(page, "#results .label") == labels
    assert "No name" in page.text_content("#results-title")


def test_a_double_click_unfolds_in_the_graph_and_in_the_tree_and_selects_no_text(explore, mod):
    page = explore(mod)
    folded = boxes(page)
    box(page, "encoder").dblclick()
    assert {"dense", "norm", "act"} < set(boxes(page))
    page.locator("#tree .row", has_text="encoder").locator(".label").dblclick()
    assert boxes(page) == folded and page.evaluate("getSelection().toString()") == ""
    box(page, "encoder").locator(".toggle").click()
    assert "dense" in boxes(page)
    page.click("#graph .heading .toggle")
    assert boxes(page) == folded


def test_the_graph_is_one_stop_for_tab_and_arrows_follow_its_edges(explore, mod):
    page = explore(mod)
    page.focus(".surface")
    for key in ["ArrowDown", "ArrowDown", "Space", "ArrowDown", "ArrowDown"]:
        page.keyboard.press(key)
    assert boxes(page, ".lit") == ["norm"]
    page.keyboard.press("Tab")
    assert page.locator("#graph :focus").count() == 0
    page.focus("#tree")
    page.keyboard.press("ArrowUp")
    assert lit_ops(page) == ["linear"]
    page.keyboard.press("/")
    page.keyboard.type("act\n")
    assert lit_ops(page) == ["exp", "tanh"]
    page.keyboard.press("Escape")
    assert page.is_hidden("#results") and lit_ops(page) == ["exp", "tanh"]


def test_the_selection_stays_in_view_and_readable(explore):
    mod = chain_model(60)
    page = explore(mod, overlays=[span.profile(mod)])
    search(page, "n50")
    for _ in range(6):
        page.click("#zoom-out")
    assert not is_legible(box(page, "n50"))
    page.click("#fit")
    assert is_legible(box(page, "n50"))
    for action in [
        lambda: page.click("#fold"),
        lambda: page.select_option("#overlay", label="FLOPs"),
        lambda: page.set_viewport_size({"width": 900, "height": 400}),
        lambda: page.click("#show-ir-pane"),
    ]:
        page.locator(".surface").hover()
        page.mouse.wheel(0, -900)
        page.wait_for_function("document.querySelector('#graph .lit').getBoundingClientRect().top > innerHeight")
        action()
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        assert boxes(page, ".lit") == ["n50"] and is_legible(box(page, "n50"))


@pytest.mark.parametrize("count", [7, 8])
def test_a_graph_that_is_wider_than_its_pane_opens_on_whole_boxes(explore, count):
    inputs = [span.var(f"{'long' * (at % 3)}_{'abcdefgh'[at]}", (2,)) for at in range(count)]
    branches = [span.set_span(ops.tanh(span.set_span(x, x.name)), f"act{at}") for at, x in enumerate(inputs)]
    page = explore(span.Module.from_expr(span.set_span(ops.concat(branches, axis=0), "joined")))
    pane = page.locator("#graph-0 .surface").bounding_box()
    frames = [one.bounding_box() for one in page.locator("#graph-0 .box").all()]
    sides = pane["x"], pane["x"] + pane["width"]
    assert any(frame["x"] > sides[1] or frame["x"] + frame["width"] < sides[0] for frame in frames)
    assert not [frame for frame in frames for side in sides if frame["x"] + 1 < side < frame["x"] + frame["width"] - 1]
    assert boxes(page, ".cut") == []
    page.locator(".surface").hover()
    page.mouse.wheel(50, 0)
    page.wait_for_selector("#graph .box.cut")


def test_unfolding_and_folding_keep_the_selection_in_view(explore, tmp_path):
    page = explore(residual_model(tmp_path))
    search(page, "probabilities")
    for label in ("blocks.0", "blocks.1"):
        page.locator("#tree .row", has_text=label).locator(".twisty").click()
        assert is_legible(box(page, "probabilities"))
    search(page, "relu_1")
    page.click("#fold")
    assert boxes(page, ".holds") == ["blocks"] and is_legible(box(page, "blocks"))


def test_panes_are_resized_and_closed_and_all_is_remembered(explore, mod):
    page = explore(mod)
    graph, details = width(page, "#graph"), width(page, "#details-pane")
    handle = page.locator("[data-for=details-pane]").bounding_box()
    page.mouse.move(handle["x"], 300)
    page.mouse.down()
    page.mouse.move(handle["x"] - 100, 300)
    page.mouse.up()
    page.get_by_label("Close Modules").click()
    page.click("#theme")
    page.reload()
    assert width(page, "#details-pane") == pytest.approx(details + 100, abs=2)
    assert page.is_hidden("#tree") and width(page, "#graph") > graph + 100
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 23, 28)"
    sizes = page.locator("button:visible").evaluate_all("(all) => all.flatMap((x) => [x.offsetWidth, x.offsetHeight])")
    assert min(sizes) >= 24


def test_without_source_the_graph_has_the_room_and_the_nodes_can_be_listed(visit, mod, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    span.save(mod, "net.span")
    span_command("explore", "net.span", "--no-source")
    page = visit(tmp_path / "net.html")
    frame = page.locator("#graph").bounding_box()
    assert page.is_hidden("#source") and frame["width"] > 640 and frame["height"] > 600
    page.click("#show-source-pane")
    page.locator("#source .row", has_text="encoder.act/squash").click(position={"x": 80, "y": 8})
    assert boxes(page, ".lit") == ["act"] and "model.py:7" in page.text_content("#details")


def test_the_source_follows_the_selection_from_file_to_file_and_says_whose_time_a_line_has(explore, tmp_path):
    mod = residual_model(tmp_path)
    page = explore(mod, overlays=[span.profile(mod)])
    search(page, "conv_1")
    assert page.locator("#file option:checked").text_content().endswith("layers.py") and lit_lines(page) == ["2"]
    line = page.text_content("#source .lit .line")
    start, length = page.locator("#source u").evaluate("(u) => [parseInt(u.style.left), parseInt(u.style.width)]")
    assert line[start : start + length] == "conv(x)"
    page.locator("#details a", has_text="net.py:3").click()
    assert page.locator("#file option:checked").text_content().endswith("net.py") and lit_lines(page) == ["3"]
    calling, own = texts(page, "#source .badge")
    assert calling.endswith("s with callees") and own.endswith("s own")
    assert facts(page, ".verdict") == {"own": "0 s", "with callees": calling.removesuffix(" with callees")}


def test_before_and_after_keep_the_selection_from_one_to_the_other(explore, mod):
    page = explore(span.optimize(mod), before=mod)
    assert texts(page, ".graph h3") == ["ABefore", "BAfter"]
    page.locator("#ir-0 .row", has_text="linear(").click(position={"x": 40, "y": 8})
    assert lit_ops(page, "#ir-1") == ["linear", "multiply"]
    for button, lit in [(1, ["dense", "norm"]), (2, ["norm"]), (0, ["dense", "norm", "norm"])]:
        page.locator("#sides button").nth(button).click()
        assert boxes(page, ".lit") == lit and is_legible(page.locator("#graph .box.lit").first)
    page.locator("#ir-1 .row", has_text="encoder.norm/scale").click(position={"x": 40, "y": 8})
    assert lit_ops(page) == ["linear"]


@pytest.mark.parametrize("command", ["compare", "diff"])
def test_two_models_are_named_move_together_and_show_which_has_which_value(visit, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    span.save(residual_model(tmp_path), "old.span")
    span.save(residual_model(tmp_path, dilation=2), "new.span")
    span_command(command, "old.span", "new.span", "--html", "page.html", status=1)
    page = visit(tmp_path / "page.html")
    assert texts(page, ".graph h3") == ["Aold.span", "Bnew.span"]
    lit = [page.locator(f"#graph-{side} .box.lit") for side in range(2)]
    assert boxes(page, ".lit") == ["conv", "conv"] and all(map(is_legible, lit))
    assert texts(page, "#details .both-models tr:first-child th") == ["Aold.span", "Bnew.span"]
    assert page.locator("#details .differs", has_text="dilations").locator("td").all_text_contents() == [
        "[1, 1]",
        "[2, 2]",
    ]
    assert texts(page, "#details .weight .side") == ["A", "B"]
    before = [one.bounding_box()["y"] for one in lit]
    lit[1].hover()
    page.mouse.down()
    page.mouse.move(700, lit[1].bounding_box()["y"] + 70)
    page.mouse.up()
    after = [one.bounding_box()["y"] for one in lit]
    assert before[0] == pytest.approx(before[1]) and after[0] == pytest.approx(after[1]) and after[0] > before[0] + 30
    search(page, "relu_0")
    assert boxes(page, ".lit") == ["relu_0", "relu_0"] and all(map(is_legible, lit))


def test_a_new_selection_scrolls_the_details_back_to_the_verdict(explore, tmp_path):
    mod = residual_model(tmp_path)
    page = explore(mod, overlays=[span.profile(mod)])
    search(page, "conv_0")
    assert page.locator("#details").evaluate("(x) => { x.scrollTop = 999; return x.scrollTop; }") > 0
    search(page, "conv_1")
    assert page.locator("#details").evaluate("(x) => x.scrollTop") == 0
    assert page.locator("#details > :first-child").text_content().startswith("Time: ")


def test_scales_and_zero_points_are_labelled_and_a_weight_has_a_histogram(explore):
    x = span.set_span(span.var("x", (1, 4), "int8"), "x")
    real = span.set_span(ops.dequantize(x, span.const(0.5), span.const(-3, "int8")), "real")
    stored = span.Constant(np.array([[0, 0, 0, 3]] * 4, "int8"), name="w")
    weight = span.set_span(ops.dequantize(stored, span.const(0.25), span.const(1, "int8")), "widened")
    page = explore(span.Module.from_expr(span.set_span(ops.linear(real, weight), "dense")))
    assert "scale 0.5, zero point -3" in page.text_content("#details .inputs")
    assert boxes(page) == ["x", "real", "dense", "output"]
    box(page, "dense").click()
    assert facts(page, ".weight") == {"scale": "0.25", "zero point": "1"}
    assert texts(page, ".histogram .ends span") == ["0", "3"] and page.locator(".histogram path").is_visible()
    unfold(page, "dense")
    assert "widened" in boxes(page)
