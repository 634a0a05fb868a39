import pytest

import span
from tests.support.browser import chromium, chromium_path

SCREEN = {"width": 1280, "height": 720}


@pytest.fixture(scope="module")
def tab():
    """One tab for a file's tests, with a list of the errors, dialogs and requests in it."""
    pytest.importorskip("playwright")
    if chromium_path() is None:
        pytest.skip("needs chromium on PATH, or named by CHROMIUM")
    with chromium() as browser:
        page, complaints = browser.new_page(viewport=SCREEN), []
        page.set_default_timeout(60_000)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("dialog", complaints.append)
        page.on("request", lambda request: request.is_navigation_request() or complaints.append(request.url))
        yield page, complaints


@pytest.fixture
def visit(tab):
    """Opens a page's file. The test then fails on any error in the console, dialog or request."""
    page, complaints = tab
    complaints.clear()

    def opened(path, address=""):
        page.goto(path.as_uri() + address)
        page.wait_for_selector("body[data-ready]", state="attached")
        return page

    yield opened
    page.evaluate("localStorage.clear()")
    page.set_viewport_size(SCREEN)
    assert complaints == []


@pytest.fixture
def explore(visit, tmp_path):
    def opened(mod, **options):
        span.explore(mod, tmp_path / "page.html", **{"source_root": tmp_path, **options})
        return visit(tmp_path / "page.html")

    return opened
