// The tree of modules, which folds together with the graph.

import { byId, html } from "./dom.js";
import { fill, List } from "./list.js";
import { captionOf, shownItem } from "./model.js";

export class Tree {
  constructor(page) {
    this.page = page;
    this.list = new List(byId("tree"), {
      height: 22,
      draw: (item, row) => this.draw(item, row),
      choose: (item, event) => {
        if (event.target.matches(".twisty") || event.detail === 2) page.toggle(item);
        else page.selectItem(item, { from: this, passing: event.repeat });
      },
      key: (item, event) => this.onKey(item, event),
    });
  }

  onKey(item, event) {
    if (!item || !["ArrowLeft", "ArrowRight", " "].includes(event.key)) return false;
    if (event.key === "ArrowLeft" && !item.open) this.list.moveTo(this.list.entries.indexOf(item.parent), event);
    else if (event.key !== "ArrowRight" || !item.open) this.page.toggle(item);
    return true;
  }

  draw(item, row) {
    row.classList.add("live");
    row.style.paddingLeft = `${(item.depth - 1) * 12}px`;
    row.ariaLevel = item.depth;
    row.title = item.scope ?? item.label;
    if (item.children.length) row.ariaExpanded = item.open;
    this.page.light(row, item.view, item.exprs);
    const mark = this.page.marksIn(item.view).paintItem(row, item);
    const twisty = html("span", { class: item.children.length ? "twisty" : "indent" });
    const caption = html("span", { class: "caption" }, captionOf(item) === item.label ? "" : `  ${captionOf(item)}`);
    fill(
      row,
      mark?.badge,
      twisty,
      html("span", { class: "text" }, html("span", { class: "label" }, item.label), caption),
    );
  }

  render() {
    const { view, views } = this.page;
    const shown = (group) => group.children.flatMap((item) => (item.open ? [item, ...shown(item)] : [item]));
    byId("tree-title").replaceChildren(...(views.length > 1 ? this.page.named(view) : ["Modules"]));
    this.list.setEntries(shown(view.items[0]));
    this.list.render();
  }

  reveal() {
    const item = this.page.focusIn(this.page.view);
    if (item) this.list.reveal(this.list.entries.indexOf(shownItem(item)));
    this.list.render();
  }
}
