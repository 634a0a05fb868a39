// The selection, which every pane follows, and the address that keeps it.

import { renderDetails } from "./details.js";
import { byId, counted } from "./dom.js";
import { Graph } from "./graph.js";
import { setOpen } from "./layout.js";
import { Marks } from "./marks.js";
import { counterparts, data, locationOf, placeText } from "./model.js";
import { Code, Source, Tree } from "./panes.js";
import { Plot } from "./plot.js";
import { find } from "./search.js";

const NO_MARKS = new Marks();
// A wide selection unfolds only the way to its first few boxes.
const MOST_REVEALED = 6;
const FEWEST_BOXES = 12;
const READABLE_SCALE = 0.7;

/** What each kind of selector stands for in a view. */
const SELECTORS = {
  expr: (view, number) => (view.exprs[number] ? [Number(number)] : []),
  group: (view, number) => view.items[number]?.exprs ?? [],
  node: (view, number) => view.byOrigin.get(Number(number)) ?? [],
  line: (view, place) => [...view.byLine].flatMap(([key, exprs]) => (placeText(key.split(":")) === place ? exprs : [])),
  find,
};

class Page {
  constructor() {
    Object.assign(this, { view: data.views[0], selector: {}, selections: new Map(), firstViewMarks: NO_MARKS });
    this.tree = new Tree(this);
    this.source = new Source(this);
    this.codes = data.views.map((view) => new Code(this, view));
    this.graph = new Graph(this);
    this.plot = new Plot(this);
  }

  selectedIn(view) {
    return this.selections.get(view) ?? new Set();
  }

  get selected() {
    return this.selectedIn(this.view);
  }

  /** Overlays are of the first view: the optimised module, where there are two. */
  get overlay() {
    return this.view === data.views[0] ? data.overlays[byId("overlay").value] : undefined;
  }

  get marks() {
    return this.overlay ? this.firstViewMarks : NO_MARKS;
  }

  /** Lights an element whose expressions are all selected, and gives `partly` to one with only some. */
  light(element, exprs, partly = "holds") {
    const { selected } = this;
    if (!selected.size || !exprs.some((expr) => selected.has(expr))) return;
    element.classList.add(exprs.every((expr) => selected.has(expr)) ? "lit" : partly);
  }

  addressOf(selector) {
    const address = new URLSearchParams(selector);
    if (this.view !== data.views[0]) address.set("view", "before");
    address.set("overlay", data.overlays[byId("overlay").value]?.name ?? "none");
    return `#${address}`;
  }

  selectItem(item, from) {
    this.select(item.expr >= 0 ? { expr: item.expr } : { group: item.number }, from);
  }

  /** `from` is the pane where the choice was made, which stays as it is. */
  select(selector, from, view = this.view) {
    const [[kind, value] = []] = Object.entries(selector);
    const exprs = kind ? SELECTORS[kind](view, value) : [];
    const switched = view !== this.view;
    Object.assign(this, { selector, view });
    this.selections = new Map(data.views.map((v) => [v, new Set(v === view ? exprs : counterparts(view, exprs, v))]));
    history.replaceState(null, "", this.addressOf(selector));
    byId("view").value = data.views.indexOf(view);
    byId("search").value = selector.find ?? "";
    byId("status").value = this.selected.size ? `${counted(this.selected.size, "expression")} selected` : "";
    if (selector.find && !exprs.length) byId("status").value = "No node, module or line has this name";

    const [first, ...rest] = this.selectedItems(view.items[0]);
    for (const item of first ? [first, ...rest.slice(0, MOST_REVEALED - 1)] : []) {
      for (let holder = item.parent; holder; holder = holder.parent) setOpen(holder, true);
    }
    this.render();
    if (switched) this.graph.fit(READABLE_SCALE);
    if (!first) return;
    for (const pane of [this.tree, this.graph, ...this.codes]) if (pane !== from) pane.reveal(first);
    if (from !== this.source) this.source.open(this.frameToShow(first, selector.line ?? selector.find));
  }

  /** The largest items that are selected whole. */
  selectedItems(group) {
    const { selected } = this;
    return group.children.flatMap((item) => {
      const count = item.exprs.filter((expr) => selected.has(expr)).length;
      return count === item.exprs.length ? [item] : count ? this.selectedItems(item) : [];
    });
  }

  /** The line that was asked for, else the deepest frame that all of a group's nodes share. */
  frameToShow(item, place = "") {
    const located = (expr) => this.view.exprs[expr].origins.map((number) => data.origins[number]).filter(locationOf);
    const stacks = item.exprs.flatMap(located).map(({ frames }) => frames.filter(([file]) => data.files[file].lines));
    const [frames = []] = stacks;
    const shared = frames.filter((frame, depth) => stacks.every((stack) => String(stack[depth]) === String(frame)));
    return frames.find((frame) => place && placeText(frame).endsWith(place)) ?? shared.at(-1) ?? frames[0];
  }

  toggle(item) {
    setOpen(item, !item.open);
    this.render();
  }

  /** Folds everything, then unfolds the largest groups until there is something to see. */
  fold() {
    for (const { items } of data.views) {
      for (const item of items.slice(1)) setOpen(item, false);
      let shown = items[0].children;
      while (shown.length < FEWEST_BOXES) {
        const [largest] = shown
          .filter((item) => item.kind === "module")
          .sort((a, b) => b.exprs.length - a.exprs.length);
        if (!largest || largest.exprs.length < items[0].exprs.length / 2) break;
        setOpen(largest, true);
        shown = shown.flatMap((item) => (item === largest ? item.children : [item]));
      }
    }
    this.render();
    this.graph.fit(READABLE_SCALE);
  }

  showOverlay(name) {
    const number = data.overlays.findIndex((overlay) => overlay.name === name);
    byId("overlay").value = number;
    this.firstViewMarks = new Marks(data.overlays[number]);
    byId("overlay-summary").textContent = data.overlays[number]?.summary ?? "";
  }

  /** With nothing in the address, a report's page opens on its overlay and its first finding. */
  followAddress() {
    const address = new URLSearchParams(window.location.hash.slice(1));
    const [leading] = data.overlays;
    this.showOverlay(address.get("overlay") ?? (leading.name === "FLOPs" ? "none" : leading.name));
    const kind = Object.keys(SELECTORS).find((name) => address.has(name));
    const finding = !address.size && leading.first >= 0 ? { expr: leading.first } : {};
    const view = address.get("view") === "before" ? data.views.at(-1) : data.views[0];
    this.select(kind ? { [kind]: address.get(kind) } : finding, null, view);
  }

  render() {
    for (const pane of [this.tree, this.source, ...this.codes, this.plot, this.graph]) pane.render();
    renderDetails(this);
  }
}

function start() {
  document.title = `${data.title} \u00b7 Modelspan`;
  byId("title").textContent = data.title;
  byId("overlay").append(new Option("None", -1), ...data.overlays.map(({ name }, number) => new Option(name, number)));
  byId("view").append(...data.views.map(({ title }, number) => new Option(title, number)));
  byId("view").hidden = data.views.length === 1;
  const page = new Page();

  byId("overlay").addEventListener("change", ({ target }) => {
    page.showOverlay(data.overlays[target.value]?.name);
    page.select(page.selector);
  });
  byId("view").addEventListener("change", ({ target }) => page.select({}, null, data.views[target.value]));
  byId("fold").addEventListener("click", () => page.fold());
  byId("search-form").addEventListener("submit", (event) => {
    event.preventDefault();
    const query = byId("search").value.trim();
    page.select(query ? { find: query } : {});
  });
  byId("theme").addEventListener("click", () => {
    const { style } = document.documentElement;
    const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = dark ? "light" : "dark";
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") page.select({});
    if (event.key === "/" && event.target !== byId("search")) {
      event.preventDefault();
      byId("search").select();
    }
  });
  window.addEventListener("hashchange", () => page.followAddress());

  page.fold();
  page.source.reveal();
  page.followAddress();
  document.body.dataset.ready = "true";
}

start();
