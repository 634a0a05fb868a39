"""How soon the explorer's page can be used: `python -m benchmarks.explorer`. It needs chromium.

The time runs from opening the file, in a new tab, until a search has been answered and painted. Median of five.
"""

import statistics
import time

import span
from benchmarks import models
from benchmarks.fresh import RUNS
from tests.support.browser import chromium


def seconds_until_usable(browser, path, query):
    page = browser.new_page(viewport={"width": 1500, "height": 900})
    started = time.perf_counter()
    page.goto(path.as_uri())
    page.fill("#search", query)
    page.press("#search", "Enter")
    page.wait_for_selector("#graph .lit")
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    seconds = time.perf_counter() - started
    page.close()
    return seconds


if __name__ == "__main__":
    print("| Page | Size | Usable after |\n|---|---|---|")
    cases = [
        ("BERT-base", models.exported("bert"), "layer.11.attention"),
        ("20,000 nodes", models.chain(20_000), "n19000"),
    ]
    with chromium() as browser:
        for name, model, query in cases:
            path = model.with_suffix(".html")
            span.explore(span.load(model), path)
            seconds = statistics.median(seconds_until_usable(browser, path, query) for _ in range(RUNS))
            print(f"| {name} | {path.stat().st_size / 1e6:.1f} MB | {seconds:.2f} s |")
