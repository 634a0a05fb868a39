// The IR of each model that is shown.

import { byId, coloured, greatest, html } from "./dom.js";
import { fill, List } from "./list.js";
import { data } from "./model.js";

const IR_WORD = new RegExp(data.irWord, "g");

export class Code {
  constructor(page, view) {
    Object.assign(this, { page, view, name: html("h3") });
    const lines = html("div", { id: `ir-${view.number}`, class: "list code", role: "listbox", tabindex: 0 });
    this.element = byId("ir").appendChild(html("div", {}, this.name, lines));
    this.list = new List(lines, {
      draw: (line, row) => this.draw(line, row),
      choose: ([, expr], event) => expr >= 0 && page.select({ expr }, { from: this, view, passing: event.repeat }),
    });
    this.list.setEntries(view.lines, greatest(view.lines.map(([text]) => text.length)) + 14);
  }

  /** A line that only packs or unpacks has the box of another, whose figure it does not repeat. */
  draw([text, expr, isPlumbing], row) {
    row.classList.toggle("live", expr >= 0);
    row.classList.toggle("lit", this.page.selectedIn(this.view).has(expr));
    const mark = isPlumbing ? null : this.page.marksIn(this.view).paint(row, [expr]);
    fill(row, mark?.badge, html("span", {}, " ", ...coloured(text, IR_WORD)));
  }

  render() {
    const { views } = this.page;
    this.element.hidden = !views.includes(this.view);
    this.element.style.order = views.indexOf(this.view);
    this.name.hidden = views.length === 1;
    this.name.replaceChildren(...this.page.named(this.view));
    this.list.element.ariaLabel = `IR of ${this.page.titleOf(this.view)}`;
    this.list.render();
  }

  reveal() {
    const selected = this.page.selectedIn(this.view);
    this.list.reveal(this.view.lines.findIndex(([, expr]) => selected.has(expr)));
    this.list.render();
  }
}
