// The three lists: the module tree, the source and the IR. Each has `render`, and `reveal` for the selection.

import { byId, coloured, html } from "./dom.js";
import { List } from "./list.js";
import { data, lineKey, locationOf, placeText } from "./model.js";

const IR_WORD = new RegExp(data.irWord, "g");
const PYTHON_WORD =
  /(?<comment>#.*)|(?<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')|\b(?<keyword>def|class|return|import|from|as|if|elif|else|for|in|while|with|lambda|not|and|or|is|None|True|False|raise|assert|yield)\b/g;
// In the list of files, the entry that shows the model's own nodes instead.
const NODES = -1;

function fill(row, mark, ...children) {
  row.append(...children);
  if (mark?.badge) row.append(html("span", { class: "badge" }, mark.badge));
}

const longest = (texts) => texts.reduce((most, text) => Math.max(most, text.length), 0);

export class Tree {
  constructor(page) {
    this.page = page;
    this.list = new List(byId("tree"), {
      draw: (item, row) => this.draw(item, row),
      choose: (item, event) => {
        if (event.target.matches(".twisty") || event.detail === 2) page.toggle(item);
        else page.selectItem(item, this);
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
    row.style.paddingLeft = `${(item.depth - 1) * 14}px`;
    row.ariaLevel = item.depth;
    row.title = item.scope ?? item.label;
    if (item.children.length) row.ariaExpanded = item.open;
    this.page.light(row, item.exprs);
    const twisty = item.children.length ? html("span", { class: "twisty" }, item.open ? "\u25be" : "\u25b8") : "";
    const caption = item.caption === item.label ? "" : `  ${item.caption ?? ""}`;
    const text = html("span", { class: "text" }, item.label, html("span", { class: "caption" }, caption));
    if (!twisty) text.style.marginLeft = "16px";
    fill(row, this.page.marks.paintItem(row, item), twisty, text);
  }

  render() {
    const shown = (group) => group.children.flatMap((item) => (item.open ? [item, ...shown(item)] : [item]));
    this.list.setEntries(shown(this.page.view.items[0]));
    this.list.render();
  }

  reveal(item) {
    this.list.reveal(this.list.entries.indexOf(item));
    this.list.render();
  }
}

export class Source {
  constructor(page) {
    this.page = page;
    this.list = new List(byId("source"), {
      draw: (entry, row) => this.draw(entry, row),
      choose: (entry) => entry.exprs.length && page.select(entry.selector, this),
    });
    const embedded = data.files.flatMap((file, number) => (file.lines ? [new Option(file.name, number)] : []));
    byId("file").append(...embedded, new Option("The model's nodes", NODES));
    byId("file").addEventListener("change", () => this.reveal());
  }

  get file() {
    return Number(byId("file").value);
  }

  lineEntries() {
    return data.files[this.file].lines.map((text, index) => ({
      number: index + 1,
      text,
      exprs: this.page.view.byLine.get(lineKey(this.file, index + 1)) ?? [],
      selector: { line: placeText([this.file, index + 1]) },
    }));
  }

  nodeEntries() {
    const nodes = [...this.page.view.byOrigin].filter(([origin]) => !data.origins[origin].recovered);
    const width = Math.min(longest(nodes.map(([origin]) => data.origins[origin].op ?? "")), 32);
    return nodes.map(([origin, exprs], index) => {
      const { op = "", node = "" } = data.origins[origin];
      const location = locationOf(data.origins[origin]);
      const text = `${op.padEnd(width)}  ${node}${location ? `  at ${placeText(location)}` : ""}`;
      return { number: index + 1, text, op, exprs, selector: { node: origin } };
    });
  }

  draw({ number, text, op, exprs }, row) {
    row.classList.toggle("live", exprs.length > 0);
    this.page.light(row, exprs, "lit");
    const words =
      op === undefined ? coloured(text, PYTHON_WORD) : [html("span", { class: "w-op" }, op), text.slice(op.length)];
    const mark = this.page.marks.paint(row, exprs, this.largest);
    fill(row, mark, html("span", { class: "number" }, number), html("span", {}, ...words));
  }

  render() {
    const shown = [this.file, this.page.view, this.page.marks];
    if (!shown.every((part, index) => part === this.shown?.[index])) {
      const entries = this.file === NODES ? this.nodeEntries() : this.lineEntries();
      this.shown = shown;
      this.largest = this.page.marks.largest(entries.map((entry) => entry.exprs));
      this.list.setEntries(entries, longest(entries.map((entry) => entry.text)) + 20);
    }
    this.list.render();
  }

  /** Opens the file of a frame, if the page holds it. */
  open(frame) {
    if (frame && data.files[frame[0]].lines) byId("file").value = frame[0];
    this.reveal(frame?.[0] === this.file ? frame[1] : undefined);
  }

  reveal(line) {
    this.render();
    const { entries } = this.list;
    const lit = entries.findIndex((entry) => entry.exprs.some((expr) => this.page.selected.has(expr)));
    this.list.reveal(line ? line - 1 : lit >= 0 ? lit : entries.findIndex((entry) => entry.exprs.length));
    this.list.render();
  }
}

export class Code {
  constructor(page, view) {
    Object.assign(this, { page, view });
    const id = `ir-${data.views.indexOf(view)}`;
    const element = html("div", { id, class: "list code", role: "listbox", "aria-label": view.title, tabindex: 0 });
    byId("ir-panes").prepend(html("section", {}, html("h2", {}, view.title), element));
    this.list = new List(element, {
      draw: (line, row) => this.draw(line, row),
      choose: ([, expr]) => expr >= 0 && page.select({ expr }, this, view),
    });
    this.list.setEntries(view.lines, longest(view.lines.map(([text]) => text)) + 14);
  }

  draw([text, expr], row) {
    row.classList.toggle("live", expr >= 0);
    row.classList.toggle("lit", this.page.selectedIn(this.view).has(expr));
    const mark = this.view === data.views[0] ? this.page.firstViewMarks.paint(row, [expr]) : null;
    fill(row, mark, html("span", {}, " ", ...coloured(text, IR_WORD)));
  }

  render() {
    this.list.render();
  }

  reveal() {
    const selected = this.page.selectedIn(this.view);
    this.list.reveal(this.view.lines.findIndex(([, expr]) => selected.has(expr)));
    this.list.render();
  }
}
