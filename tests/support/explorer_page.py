"""The explorer's page, as a test reads and drives it."""

import json
import re

# Whether the box, or an open group's heading, lies inside its graph; and the height of the smallest text there.
_SIGHT = """(box) => {
  const surface = box.closest("svg"), frame = surface.getBoundingClientRect(), own = box.getBoundingClientRect();
  const [bottom, slack] = box.matches(".open") ? [own.top + 20, own.width] : [own.bottom, 2];
  const sizeOf = (text) => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a;
  const sizes = [...surface.querySelectorAll("text")].map(sizeOf);
  const across = own.left >= frame.left - slack && own.right <= frame.right + slack;
  return [across && own.top >= frame.top - 2 && bottom <= frame.bottom + 2, Math.min(...sizes)];
}"""
# Each edge by the labels of the folded boxes that its line really starts and ends on, and those that it runs through.
_EDGES = """(graph) => {
  const boxes = [...graph.querySelectorAll(".box:not(.open)")].map((box) => {
    const { e, f } = box.transform.baseVal[0].matrix, { width, height } = box.querySelector("rect").getBBox();
    return { label: box.ariaLabel, x: e, y: f, width, height };
  });
  const at = ({ x, y }, reach) => boxes.find((box) =>
    x > box.x - reach && x < box.x + box.width + reach && y > box.y - reach && y < box.y + box.height + reach)?.label;
  return [...graph.querySelectorAll(".edge")].map((edge) => {
    const length = edge.getTotalLength();
    const ends = [0, length].map((along) => at(edge.getPointAtLength(along), 1));
    const crossed = Array.from({ length: 24 }, (_, step) => at(edge.getPointAtLength((length * step) / 24), -2));
    return [...(edge.matches(".back") ? ends.reverse() : ends), crossed.find(Boolean) ?? null];
  });
}"""


def data_in(path):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', path.read_text())[1])


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def lit_ops(page, pane="#ir-0"):
    return texts(page, f"{pane} .lit .w-op")


def lit_lines(page):
    return texts(page, "#source .lit .number")


def boxes(page, kind="", graph="#graph"):
    """Their labels: the open groups, and then the others."""
    return page.locator(f"{graph} .box{kind}").evaluate_all("(all) => all.map((box) => box.ariaLabel)")


def box(page, label, graph="#graph"):
    return page.locator(f'{graph} .box[aria-label="{label}"]').first


def edges(page, graph="#graph-0"):
    """The ends of each. None runs through a box."""
    found = page.locator(graph).evaluate(_EDGES)
    assert [edge for edge in found if edge[2] or None in edge[:2]] == []
    return {(source, target) for source, target, _ in found}


def is_legible(locator):
    in_sight, smallest = locator.evaluate(_SIGHT)
    return in_sight and smallest >= 10


def search(page, query):
    page.fill("#search", query)
    page.press("#search", "Enter")


def unfold(page, *labels):
    for label in labels:
        page.locator("#tree .row[aria-expanded=false]", has=page.get_by_text(label, exact=True)).first.dblclick()


def facts(page, part=""):
    return dict(zip(texts(page, f"#details {part} dt"), texts(page, f"#details {part} dd"), strict=True))
