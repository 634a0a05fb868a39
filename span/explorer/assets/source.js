// The model's Python source, or else a list of its own nodes.

import { byId, coloured, greatest, html } from "./dom.js";
import { fill, List } from "./list.js";
import { data, lineKey, locationOf, placeText } from "./model.js";

const PYTHON_WORD =
  /(?<comment>#.*)|(?<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')|\b(?<keyword>def|class|return|import|from|as|if|elif|else|for|in|while|with|lambda|not|and|or|is|None|True|False|raise|assert|yield)\b/g;
// In the list of files, the entry that shows the model's own nodes instead.
const NODES = -1;

const longest = (texts) => greatest(texts.map((text) => text.length));
const originsOf = (view, exprs) => exprs.flatMap((number) => view.exprs[number].origins.map((at) => data.origins[at]));

export class Source {
  constructor(page) {
    this.page = page;
    this.list = new List(byId("source"), {
      draw: (entry, row) => this.draw(entry, row),
      choose: ({ exprs, selector }, event) =>
        exprs.length && page.select(selector, { from: this, view: this.view, passing: event.repeat }),
    });
    const embedded = data.files.flatMap((file, number) => (file.lines ? [new Option(file.name, number)] : []));
    byId("file").append(...embedded, new Option("The model's nodes", NODES));
    byId("file").addEventListener("change", () => this.scrollTo());
  }

  get file() {
    return Number(byId("file").value);
  }

  /** Of two models, only one may know its lines. */
  get view() {
    const { view, views } = this.page;
    return this.file === NODES || view.byLine.size ? view : (views.find((other) => other.byLine.size) ?? view);
  }

  lineEntries() {
    return data.files[this.file].lines.map((text, index) => ({
      number: index + 1,
      text,
      exprs: this.view.byLine.get(lineKey(this.file, index + 1)) ?? [],
      selector: { line: placeText([this.file, index + 1]) },
    }));
  }

  nodeEntries() {
    const nodes = [...this.view.byOrigin].filter(([origin]) => !data.origins[origin].recovered);
    const width = Math.min(longest(nodes.map(([origin]) => data.origins[origin].op ?? "")), 32);
    return nodes.map(([origin, exprs], index) => {
      const { op = "", node = "" } = data.origins[origin];
      const location = locationOf(data.origins[origin]);
      const text = `${op.padEnd(width)}  ${node}${location ? `  at ${placeText(location)}` : ""}`;
      return { number: index + 1, text, op, exprs, selector: { node: origin } };
    });
  }

  /** A line that calls other lines of the model has their cost too, and says so. */
  badgeOf({ number, op, exprs }, marks, mark) {
    if (op !== undefined || mark?.tone !== "heat" || !marks.overlay.unit) return mark?.badge;
    const own = ownExprs(this.view, exprs, [this.file, number]);
    return `${mark.badge} ${marks.amount(own) < mark.amount ? "with callees" : "own"}`;
  }

  /** The part of a line that the selection came from, where its frames have columns. */
  underline({ number, exprs }) {
    const chosen = exprs.filter((expr) => this.page.selectedIn(this.view).has(expr));
    const frames = originsOf(this.view, chosen).flatMap((origin) => origin.frames);
    const here = frames.filter(([file, line, , start]) => file === this.file && line === number && start !== undefined);
    const [, , , start, end] = here[0] ?? [];
    return here.length && here.every((frame) => frame[3] === start && frame[4] === end) ? [start, end] : null;
  }

  draw(entry, row) {
    const { number, text, op, exprs } = entry;
    row.classList.toggle("live", exprs.length > 0);
    this.page.light(row, this.view, exprs, "lit");
    const words =
      op === undefined ? coloured(text, PYTHON_WORD) : [html("span", { class: "w-op" }, op), text.slice(op.length)];
    const line = html("span", { class: "line" }, ...words);
    const [start, end] = (op === undefined && this.underline(entry)) || [];
    if (end > start) line.append(html("u", { style: `left: ${start}ch; width: ${end - start}ch` }));
    const marks = this.page.marksIn(this.view);
    const badge = this.badgeOf(entry, marks, marks.paint(row, exprs, this.largest));
    fill(row, badge, html("span", { class: "number" }, number), line);
  }

  render() {
    if (byId("source-pane").hidden) return;
    const marks = this.page.marksIn(this.view);
    if (this.file !== this.shown?.file || marks !== this.shown.marks) {
      const entries = this.file === NODES ? this.nodeEntries() : this.lineEntries();
      this.shown = { file: this.file, marks };
      this.largest = marks.largest(entries.map((entry) => entry.exprs));
      this.list.setEntries(entries, longest(entries.map((entry) => entry.text)) + 30);
    }
    this.list.render();
  }

  /** The line that was asked for, else the deepest frame that all of a group's nodes share. */
  frameToShow(view) {
    const { line, find } = this.page.selector;
    const located = originsOf(view, this.page.focusIn(view)?.exprs ?? []).filter(locationOf);
    const stacks = located.map(({ frames }) => frames.filter(([file]) => data.files[file].lines));
    const [frames = []] = stacks;
    const isSame = (a, b) => a?.[0] === b[0] && a[1] === b[1];
    const shared = frames.filter((frame, depth) => stacks.every((stack) => isSame(stack[depth], frame)));
    const asked = frames.find((frame) => (line ?? find) && placeText(frame).endsWith(line ?? find));
    return asked ?? shared.at(-1) ?? frames[0];
  }

  reveal() {
    const frame = [this.page.view, ...this.page.views].map((view) => this.frameToShow(view)).find(Boolean);
    if (frame) byId("file").value = frame[0];
    this.scrollTo(frame?.[1]);
  }

  scrollTo(line) {
    this.render();
    const { entries } = this.list;
    const selected = this.page.selectedIn(this.view);
    const lit = entries.findIndex((entry) => entry.exprs.some((expr) => selected.has(expr)));
    this.list.reveal(line ? line - 1 : lit >= 0 ? lit : entries.findIndex((entry) => entry.exprs.length));
    this.list.render();
  }
}

/** Those of a line's expressions that it computes itself, rather than through a call to another of the model's lines. */
export function ownExprs(view, exprs, [file, line]) {
  return exprs.filter((number) => {
    const { origins, absorbed } = view.exprs[number];
    const locations = [...origins, ...absorbed].map((origin) => locationOf(data.origins[origin]));
    return locations.some((frame) => frame?.[0] === file && frame[1] === line);
  });
}
