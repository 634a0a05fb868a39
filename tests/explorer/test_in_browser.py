import pytest

import span
from tests.support.browser import chromium, chromium_path
from tests.support.explored_model import HOSTILE, explored_model

pytest.importorskip("playwright")
pytestmark = pytest.mark.skipif(chromium_path() is None, reason="needs chromium on PATH, or named by CHROMIUM")


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def mod(tmp_path):
    return explored_model(tmp_path)


@pytest.fixture
def explore(browser, tmp_path):
    """Opens a module's page. The test then fails on any error in the console, dialog or request."""
    page, complaints = browser.new_page(viewport={"width": 1400, "height": 900}), []
    page.set_default_timeout(20_000)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("dialog", complaints.append)
    page.on("request", lambda request: request.is_navigation_request() or complaints.append(request.url))

    def opened(mod, **options):
        span.explore(mod, tmp_path / "page.html", **{"source_root": tmp_path, **options})
        page.goto((tmp_path / "page.html").as_uri())
        page.wait_for_selector("body[data-ready]")
        return page

    yield opened
    page.close()
    assert complaints == []


def lit_ops(page, pane="#ir-0"):
    return page.locator(f"{pane} .lit .w-op").all_text_contents()


def lit_lines(page):
    return page.locator("#source .lit .number").all_text_contents()


def boxes(page, kind=""):
    return [box.get_attribute("aria-label") for box in page.locator(f"#graph .box{kind}").all()]


def search(page, query):
    page.fill("#search", query)
    page.press("#search", "Enter")


def test_a_source_line_lights_its_ir_and_its_boxes(explore, mod):
    page = explore(mod)
    page.locator("#source .row", has_text="norm(dense(x))").click()
    assert lit_ops(page) == ["linear", "multiply"]
    assert boxes(page, ".lit") == ["dense", "norm"]
    assert page.locator("#tree .lit").all_text_contents() == ["dense  Linear", "norm  Scale"]


def test_an_ir_line_or_a_box_lights_its_source(explore, mod):
    page = explore(mod)
    page.locator("#ir-0 .row", has_text="tanh(").click(position={"x": 40, "y": 8})
    assert (lit_lines(page), boxes(page, ".lit")) == (["2", "7"], ["tanh"])
    page.locator("#graph .box[aria-label=dense]").click()
    assert (lit_lines(page), lit_ops(page)) == (["2", "6"], ["linear"])
    details = page.inner_text("#details")
    for fact in (
        "Tensor[(2, 16), float32]",
        "model.py:6 in forward",
        "dense.weight",
        f"{mod.params['dense.weight'].std():.3g}",
    ):
        assert fact in details


def test_search_finds_what_the_module_does(explore, mod, tmp_path):
    page = explore(mod)
    for query in [
        "encoder",
        "encoder/act",
        "enc",
        "sum",
        "total_PART_0",
        "model.py:7",
        f"{tmp_path}/model.py:3",
        "del.py:7",
        HOSTILE,
    ]:
        search(page, query)
        assert lit_ops(page) == [expr.op.name for expr in mod.find(query) if isinstance(expr, span.Call)], query


def test_a_module_unfolds_and_folds(explore, mod):
    page = explore(mod)
    assert boxes(page) == ["x", "encoder", "head", "tail.sum"]
    page.locator("#graph .box[aria-label=encoder]").dblclick()
    assert boxes(page) == ["x", "encoder", "dense", "norm", "act", "head", "tail.sum"]
    page.locator("#tree .twisty").first.click()
    assert boxes(page) == ["x", "encoder", "head", "tail.sum"]


def test_it_can_be_used_by_keyboard_and_the_address_keeps_the_selection(explore, mod):
    page = explore(mod)
    page.focus("#tree")
    for key in ["ArrowDown", "ArrowDown", "ArrowRight", "ArrowDown"]:
        page.keyboard.press(key)
    assert lit_ops(page) == ["linear"]
    page.reload()
    assert lit_ops(page) == ["linear"]
    page.keyboard.press("/")
    page.keyboard.type("act\n")
    assert lit_ops(page) == ["exp", "tanh"] and "#find=act" in page.url
    page.keyboard.press("Escape")
    assert lit_ops(page) == []


def test_light_and_dark(explore, mod):
    page = explore(mod)
    backgrounds = []
    for _ in range(2):
        backgrounds.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        page.click("#theme")
    assert backgrounds == ["rgb(255, 255, 255)", "rgb(20, 23, 28)"]


def test_overlays_colour_every_pane(explore, mod, tmp_path):
    reports = [
        span.compare(mod, explored_model(tmp_path, gain=1.5)),
        span.profile(mod),
        span.check_numerics(mod, dtype="float16"),
        span.partition_for_tensorrt(mod),
    ]
    page = explore(mod, overlays=reports)
    assert lit_ops(page) == ["linear"] and "first divergence" in page.text_content("#plot")
    for overlay, tone, op in [
        ("Error", "bad", "linear"),
        ("Time", "heat", "linear"),
        ("Numerics", "bad", "multiply"),
        ("TensorRT", "good", "linear"),
    ]:
        page.select_option("#overlay", label=overlay)
        assert op in page.locator(f"#ir-0 [data-tone={tone}] .w-op").all_text_contents(), overlay
        assert all(page.locator(f"{pane} [data-tone={tone}]").count() for pane in ("#tree", "#source", "#graph")), (
            overlay
        )
    page.select_option("#overlay", label="None")
    assert page.locator("[data-tone]").count() == 0


def test_before_and_after_are_linked_by_origins(explore, mod):
    page = explore(span.optimize(mod), before=mod)
    page.locator("#ir-0 .row", has_text="linear(").click(position={"x": 40, "y": 8})
    assert lit_ops(page, "#ir-1") == ["linear", "multiply"]
    assert all(node in page.inner_text("#details") for node in ("encoder.dense/linear", "encoder.norm/scale"))
    page.locator("#ir-1 .row", has_text="encoder.norm/scale").click(position={"x": 40, "y": 8})
    assert lit_ops(page) == ["linear"]


def test_a_hostile_name_stays_text(explore, mod):
    page = explore(mod, title=HOSTILE)
    search(page, "head")
    assert all(HOSTILE in page.text_content(pane) for pane in ("#title", "#source", "#ir-0", "#details", "#tree"))
    assert page.locator("b, img").count() == 0


def test_without_source_the_models_nodes_take_its_place(explore, mod):
    page = explore(mod, source_root=None)
    page.locator("#source .row", has_text="encoder.act/squash").click(position={"x": 80, "y": 8})
    assert lit_ops(page) == ["exp", "tanh"]


def test_a_long_graph_is_drawn_in_part_and_its_end_is_found(explore):
    value = span.set_span(span.var("x", (2,)), "x")
    for index in range(5000):
        value = span.set_span(-value, f"n{index}")
    page = explore(span.Module.from_expr(value))
    search(page, "n4990")
    assert boxes(page, ".lit") == ["n4990"] and lit_ops(page) == ["negative"]
    assert page.locator(".row, .box").count() < 800
