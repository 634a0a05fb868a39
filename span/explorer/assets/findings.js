// The two lists that lead somewhere: an overlay's findings, and the results of a search.

import { byId, counted, html } from "./dom.js";
import { List } from "./list.js";
import { marksOf } from "./marks.js";
import { captionOf, data, namedItem, pathOf } from "./model.js";
import { plotted } from "./plot.js";
import { results } from "./search.js";

const ENTRY_HEIGHT = 40;

/** A name with a badge, over a line of smaller print. */
function drawEntry(row, name, badge, note) {
  row.classList.add("live");
  row.title = [name.textContent, note].filter(Boolean).join("\n");
  row.append(name, html("span", { class: "badge" }, badge), html("span", { class: "caption note" }, note));
}

/** When there is too little room, the path gives way before the label does. */
export function pathLabel(path, label) {
  const text = path.map((part) => `${part}\u00a0\u203a\u00a0`).join("");
  const before = html("span", { class: "caption" }, html("bdi", {}, text));
  return html("span", { class: "name" }, before, html("span", { class: "label" }, label));
}

export class Findings {
  constructor(page) {
    this.page = page;
    this.list = new List(byId("findings"), {
      height: ENTRY_HEIGHT,
      draw: (mark, row) => this.draw(mark, row),
      choose: (_, event) => page.select({ finding: this.list.cursor }, { from: this, passing: event.repeat }),
    });
  }

  draw(mark, row) {
    const { overlay } = this.page;
    const side = mark.at.findIndex((expr) => expr >= 0);
    const item = side >= 0 && namedItem(data.views[overlay.views[side]].exprs[mark.at[side]]);
    const name = mark.title || !item ? pathLabel([], mark.title || "The model") : pathLabel(pathOf(item), item.label);
    row.dataset.finding = mark.tone;
    row.classList.toggle("lit", this.page.isChosen(mark));
    drawEntry(row, name, mark.badge, mark.note || (item ? captionOf(item) : ""));
  }

  render() {
    const { overlay } = this.page;
    if (overlay !== this.shown) {
      this.shown = overlay;
      this.list.setEntries(overlay ? marksOf(overlay).slice(0, overlay.findings) : []);
      this.list.cursor = -1;
      byId("findings").scrollTop = 0;
      byId("findings-title").textContent = overlay?.findings
        ? `${counted(overlay.findings, "finding")}, worst first`
        : "No findings";
      byId("overlay-summary").textContent = overlay?.summary ?? "";
      byId("overlay-summary").title = overlay?.summary ?? "";
      byId("overlay-summary").dataset.finding = overlay?.tone ?? "";
    }
    byId("plots").replaceChildren(...(overlay?.plots ?? []).map((plot) => plotted(this.page, plot)));
    this.list.render();
  }

  reveal() {
    this.list.reveal(this.list.entries.findIndex((mark) => this.page.isChosen(mark)));
    this.list.render();
  }
}

export class Results {
  constructor(page) {
    this.page = page;
    this.list = new List(byId("results"), {
      height: ENTRY_HEIGHT,
      draw: (entry, row, index) => this.draw(entry, row, index),
      choose: ({ selector, view }, event) => {
        page.select(selector, { view, passing: event.repeat });
        this.count();
      },
    });
    byId("search").addEventListener("input", () => this.search());
    byId("search").addEventListener("keydown", (event) => {
      const step = { Enter: event.shiftKey ? -1 : 1, ArrowDown: 1, ArrowUp: -1 }[event.key];
      const { cursor, entries } = this.list;
      if (!step || !entries.length) return;
      event.preventDefault();
      this.list.moveTo((Math.max(cursor, -step) + step + entries.length) % entries.length, event);
    });
  }

  search(text = byId("search").value) {
    byId("search").value = text;
    const query = text.trim();
    this.list.setEntries(query ? this.page.drawnViews.flatMap((view) => results(view, query)) : []);
    this.list.cursor = -1;
    byId("results").scrollTop = 0;
    this.page.workspace.showResults(query !== "");
    this.count();
    this.list.render();
  }

  count() {
    const { cursor, entries } = this.list;
    const all = entries.length ? counted(entries.length, "result") : "No name, op or line matches";
    byId("results-title").textContent = cursor < 0 ? all : `${cursor + 1} of ${all}`;
  }

  draw({ view, path, label, caption }, row, index) {
    row.classList.toggle("lit", index === this.list.cursor);
    const side = this.page.views.length > 1 ? this.page.named(view)[0] : "";
    drawEntry(row, pathLabel(path, label), side, caption);
  }
}
