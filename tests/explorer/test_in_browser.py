"""What every use of the page relies on. `test_navigation.py` has the rest."""

import pytest

import span
from tests.support.explored_model import HOSTILE, branching_model, chain_model, explored_model, residual_model
from tests.support.explorer_page import box, boxes, edges, facts, is_legible, lit_lines, lit_ops, search, texts, unfold


@pytest.fixture
def mod(tmp_path):
    return explored_model(tmp_path)


def test_a_source_line_an_ir_line_and_a_box_light_each_other(explore, mod):
    page = explore(mod)
    page.click("#show-ir-pane")
    page.locator("#source .row", has_text="norm(dense(x))").click()
    assert lit_ops(page) == ["linear", "multiply"]
    assert boxes(page, ".lit") == ["dense", "norm"]
    assert texts(page, "#tree .lit") == ["dense  Linear", "norm  Scale"]
    page.locator("#ir-0 .row", has_text="tanh(").click(position={"x": 40, "y": 8})
    assert (lit_lines(page), boxes(page, ".lit")) == (["2", "7"], ["tanh"])
    page.locator("#tree .row", has_text="dense").click()
    box(page, "norm").click()
    assert (lit_lines(page), lit_ops(page)) == (["2", "6"], ["multiply"])


def test_an_edge_reaches_the_op_that_uses_it_and_the_details_name_both_ends(explore, tmp_path):
    page = explore(residual_model(tmp_path))
    assert {("x", "blocks.0"), ("blocks.0", "blocks.1")} < edges(page)
    unfold(page, "blocks.0", "blocks.1")
    block = {("conv", "relu_0"), ("relu_0", "add_0"), ("conv", "relu_1"), ("relu_1", "add_1")}
    residual = {("x", "conv"), ("x", "add_0"), ("add_0", "conv"), ("add_0", "add_1")}
    assert edges(page) == block | residual | {("add_1", "probabilities"), ("probabilities", "output")}
    search(page, "add_0")
    assert texts(page, "#details .operands .label") == ["x", "relu_0"]
    assert texts(page, "#details .consumers .label") == ["conv", "add_1"]
    page.locator("#details .consumers a").first.click()
    assert boxes(page, ".lit") == ["conv"] and facts(page)["module"] == "blocks.1.conv"


def test_branches_and_loops_unfold_and_search_steps_through_its_results(explore, tmp_path):
    page = explore(branching_model(tmp_path))
    assert texts(page, "#details .outputs .label") == ["output", "stateN"]
    assert sorted(boxes(page)) == sorted(["x", "state", "wide", "turns", "If_0", "Loop_1", "output", "stateN"])
    search(page, "STFT")
    assert texts(page, "#results .label") == ["stft", "stft", "Abs", "Sqrt", "Abs", "Sqrt"]
    assert {("x", "stft"), ("stft", "decoder"), ("decoder", "result"), ("else", "result")} < edges(page)
    page.press("#search", "Enter")
    assert page.text_content("#results-title") == "2 of 6 results" and texts(page, "#details nav a") == ["If_0", "else"]
    search(page, "add_6")
    assert boxes(page, ".lit") == ["add_6"] and is_legible(box(page, "add_6"))
    search(page, "mixed")
    # The loop's body reads an outer value, and its result goes back round.
    [carried] = [source for source, target in edges(page) if target == "squared"]
    assert {("x", "mixed"), ("squared", "mixed"), ("mixed", carried)} < edges(page)


def test_every_overlay_opens_on_its_worst_finding_and_colours_every_pane(explore, mod, tmp_path):
    profile = span.profile(mod)
    reports = [
        span.compare(mod, explored_model(tmp_path, gain=1.5)),
        profile,
        span.check_numerics(mod, dtype="float16"),
        span.partition_for_tensorrt(mod),
    ]
    page = explore(mod, overlays=reports)
    assert lit_ops(page) == ["linear"] and "first divergence" in page.text_content("#plots")
    assert page.text_content("#details .verdict h3") == "Error: at fault"
    for overlay, tone, first in [
        ("Time", "heat", profile.rows[0].span),
        ("Numerics", "bad", reports[2].first.span),
        ("Memory", "heat", profile.memory.tensors[0].span),
    ]:
        page.select_option("#overlay", label=overlay)
        assert page.get_attribute("#findings .lit", "data-index") == "0"
        assert facts(page, ".source-node")["name"] == first.node.node
        assert is_legible(page.locator("#graph-0 .box.lit").first)
        assert all(page.locator(f"{x} [data-tone={tone}]").count() for x in ("#tree", "#source", "#graph", "#ir-0"))
    page.select_option("#overlay", label="None")
    assert page.locator("[data-tone]").count() == 0 and boxes(page, ".lit") and page.is_hidden("#findings")


def test_back_returns_to_the_last_selection_and_a_mistyped_address_is_told(explore, visit, mod, tmp_path):
    page = explore(mod)
    search(page, "dense")
    search(page, "act")
    page.go_back()
    assert lit_ops(page) == ["linear"]
    page.go_forward()
    page.reload()
    assert lit_ops(page) == ["exp", "tanh"]
    for address in ["expr=length", "group=-1", "expr=99999", "finding=3", "line=%", "overlay=Tme", "fnd=act", "node=x"]:
        visit(tmp_path / "page.html", f"#{address}")
        assert "Nothing in this page" in page.text_content("#status") and lit_ops(page) == [], address
    visit(tmp_path / "page.html", "#find=encoder.norm&view=7")
    assert lit_ops(page) == ["multiply"] and page.text_content("#status") == ""


def test_a_hostile_name_stays_text(explore, mod):
    page = explore(mod, title=HOSTILE)
    search(page, "<b>bold")
    assert all(HOSTILE in page.text_content(x) for x in ("#title", "#source", "#ir-0", "#details", "#tree", "#results"))
    assert page.locator("b, img").count() == 0


def test_many_siblings_fold_into_ranges_and_the_end_is_found(explore):
    page = explore(chain_model(1000))
    assert boxes(page)[:2] == ["x \u2026 n48", "n49 \u2026 n98"]
    search(page, "n990")
    assert boxes(page, ".lit") == ["n990"] and is_legible(box(page, "n990"))
    assert ("n899 \u2026 n948", "n949") in edges(page) and page.locator(".row, .box").count() < 400
