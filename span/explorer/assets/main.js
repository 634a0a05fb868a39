// The selection, which every pane follows, and the address that keeps it.

import { READABLE } from "./camera.js";
import { Code } from "./code.js";
import { Details } from "./details.js";
import { byId, html } from "./dom.js";
import { sideName } from "./facts.js";
import { Findings, Results } from "./findings.js";
import { GraphPane } from "./graph.js";
import { Marks } from "./marks.js";
import { data, selectorOf, setOpen } from "./model.js";
import { twinOf } from "./pairing.js";
import { sceneOf } from "./scene.js";
import { entryOf, findingOf, selectedItems, selectionsOf, selectorIn } from "./selectors.js";
import { Source } from "./source.js";
import { Tree } from "./tree.js";
import { Workspace } from "./workspace.js";

// A wide selection unfolds only the way to its first few boxes.
const MOST_REVEALED = 6;
const FEWEST_BOXES = 9;

class Page {
  constructor() {
    Object.assign(this, { selector: {}, selectorView: data.views[0], only: null, selections: new Map() });
    this.workspace = new Workspace(() => this.show());
    this.graph = new GraphPane(this);
    this.results = new Results(this);
    const codes = data.views.map((view) => new Code(this, view));
    this.panes = [new Findings(this), new Tree(this), new Source(this), ...codes, new Details(this)];
  }

  /** The model that the tree, the source and the details are about. */
  get view() {
    const preferred = [this.selectorView, ...this.views].filter((view) => this.drawnViews.includes(view));
    return preferred.find((view) => this.selectedIn(view).size) ?? preferred[0];
  }

  get drawnViews() {
    return this.views.includes(this.only) ? [this.only] : this.views;
  }

  titleOf(view) {
    const { sides, views } = this.overlay ?? {};
    return (views?.[0] !== views?.[1] && sides[views.indexOf(view.number)]) || view.title;
  }

  /** A model's letter and its name, where there are two. */
  named(view) {
    return this.views.length > 1 ? sideName(Math.max(this.views.indexOf(view), 0), this.titleOf(view)) : [];
  }

  selectedIn(view) {
    return this.selections.get(view) ?? new Set();
  }

  /** The first item that is selected whole. */
  focusIn(view) {
    return this.items?.get(view)?.[0];
  }

  /** Whether a mark is the finding that was picked, or else lies on what is selected. */
  isChosen(mark) {
    return this.finding ? mark === this.finding : this.selectedMarks.has(mark);
  }

  marksIn(view) {
    if (!this.marks.has(view)) this.marks.set(view, new Marks(this.overlay, view));
    return this.marks.get(view);
  }

  /** Lights an element whose expressions are all selected, and gives `partly` to one with only some. */
  light(element, view, exprs, partly = "holds") {
    const selected = this.selectedIn(view);
    if (!selected.size || !exprs.some((expr) => selected.has(expr))) return;
    element.classList.add(exprs.every((expr) => selected.has(expr)) ? "lit" : partly);
  }

  addressOf(selector, view) {
    const address = new URLSearchParams(selector);
    if (view.number) address.set("view", view.number);
    address.set("overlay", this.overlay?.name ?? "none");
    return `#${address}`;
  }

  selectItem(item, options) {
    this.select(selectorOf(item), { ...options, view: item.view });
  }

  /** `from` is the pane where the choice was made, which stays as it is. Back skips what was selected in `passing`. */
  select(selector, { from, view = this.view, passing = false } = {}) {
    const address = this.addressOf(selector, view);
    if (address !== location.hash) history[passing ? "replaceState" : "pushState"](null, "", address);
    this.take(selector, view);
    this.show(from);
  }

  take(selector, view) {
    Object.assign(this, { selector, selectorView: view, finding: findingOf(selector, this.overlay) });
    this.selections = selectionsOf(selector, view, this.overlay);
    this.selectedMarks = new Set(this.views.flatMap((one) => this.marksIn(one).on([...this.selectedIn(one)])));
    this.items = new Map(this.views.map((one) => [one, selectedItems(one.items[0], this.selectedIn(one))]));
    // A group of one selects the same expressions as what is in it, and the address says which was meant.
    const meant = entryOf(view.items, selector.group) ?? entryOf(view.exprs, selector.expr)?.item;
    if (meant?.parent) this.items.set(view, [meant]);
    for (const item of [...this.items.values()].flatMap((items) => items.slice(0, MOST_REVEALED))) {
      for (let holder = item.parent; holder; holder = holder.parent) setOpen(holder, true);
    }
    byId("status").value = "";
  }

  /** Draws every pane, and brings the selection into view in all but `from`. */
  show(from) {
    const needsFitting = this.render();
    for (const pane of this.panes) if (pane !== from) pane.reveal();
    if (needsFitting) this.graph.fit();
    else this.graph.reveal(from);
  }

  render() {
    for (const pane of this.panes) pane.render();
    for (const button of byId("sides").children)
      button.ariaPressed = button.view === (this.drawnViews[1] ? null : this.only);
    return this.graph.render();
  }

  toggle(item) {
    if (!item.children.length) return;
    const twins = this.drawnViews.map((view) => (view === item.view ? item : twinOf(item, view)));
    const shown = twins.filter((twin) => twin && sceneOf(twin.view).boxes.includes(twin));
    const open = !item.open;
    this.graph.refold(shown, () => {
      for (const twin of shown) setOpen(twin, open);
      this.render();
    });
  }

  foldAll() {
    for (const view of data.views) for (const item of view.items.slice(1)) setOpen(item, false);
    this.render();
    for (const pane of this.panes) pane.reveal();
    this.graph.fit();
  }

  /** Unfolds the group that holds most of a model until there is something to see, as long as it fits across. */
  unfoldLargest(view) {
    const room = byId("graph").clientWidth / this.views.length / READABLE;
    for (;;) {
      const folded = sceneOf(view).boxes.filter((item) => !item.open && !view.exprs[item.expr]?.end);
      const [largest] = folded.filter((item) => item.children.length).sort((a, b) => b.exprs.length - a.exprs.length);
      if (!largest || largest.kind === "node" || largest.kind === "range") return;
      const share = largest.exprs.length / view.exprs.length;
      if (share < (folded.length < FEWEST_BOXES ? 0.5 : 0.8)) return;
      const { width } = sceneOf(view).root;
      setOpen(largest, true);
      if (folded.length >= FEWEST_BOXES / 2 && sceneOf(view).root.width > Math.max(room, width * 1.2))
        return setOpen(largest, false);
    }
  }

  /** The second model is the overlay's if it has one, and else the page's. */
  setOverlay(overlay) {
    if (this.marks && overlay === this.overlay) return;
    const pair = overlay && overlay.views[0] !== overlay.views[1] ? overlay.views : data.pair;
    Object.assign(this, { overlay, marks: new Map(), views: pair.map((number) => data.views[number]) });
    byId("overlay").value = data.overlays.indexOf(overlay);
    this.workspace.arrange(overlay ?? null);
    const choices = this.views.length > 1 ? [null, ...this.views] : [];
    byId("sides").replaceChildren(...choices.map((view) => this.sideButton(view)));
  }

  sideButton(view) {
    const button = html("button", { type: "button" }, ...(view ? this.named(view) : ["Both"]));
    button.view = view;
    button.addEventListener("click", () => {
      this.only = view;
      this.show();
    });
    return button;
  }

  /** What the user selected stays selected. A finding, or nothing, gives way to the new overlay's first finding. */
  changeOverlay(overlay) {
    const { view } = this;
    const stays = this.selectedIn(view).size && !(this.finding && overlay?.findings);
    const own = this.finding || view !== this.selectorView ? this.focusIn(view) : null;
    const selector = stays ? (own ? selectorOf(own) : this.selector) : overlay?.findings ? { finding: 0 } : {};
    this.setOverlay(overlay);
    this.select(selector, { view });
  }

  /** With no selection in the address, a report's page opens on its overlay and its first finding. */
  followAddress() {
    const address = new URLSearchParams(location.hash.slice(1));
    const name = address.get("overlay") ?? data.opensOn;
    const named = data.overlays.find((overlay) => overlay.name === name);
    this.setOverlay(named ?? (name === "none" ? undefined : data.overlays.find((one) => one.name === data.opensOn)));
    const asked = selectorIn(address);
    const side = address.get("view") === "before" ? 1 : (address.get("view") ?? 0);
    const opens = !Object.keys(asked).length && !address.has("overlay") && this.overlay?.findings;
    for (const view of this.items ? [] : this.views) this.unfoldLargest(view);
    this.take(opens ? { finding: 0 } : asked, entryOf(data.views, side) ?? data.views[0]);
    const isEmpty = !this.finding && this.views.every((view) => !this.selectedIn(view).size);
    const isLost = Object.keys(asked).length ? isEmpty : address.size > address.has("overlay") + address.has("view");
    if (isLost || (!named && name !== "none")) byId("status").value = "Nothing in this page has that address";
    this.show();
  }
}

function start() {
  document.title = `${data.title} \u00b7 Modelspan`;
  byId("title").textContent = data.title;
  byId("title").title = data.title;
  byId("overlay").append(new Option("None", -1), ...data.overlays.map(({ name }, number) => new Option(name, number)));
  const page = new Page();

  byId("overlay").addEventListener("change", ({ target }) => page.changeOverlay(data.overlays[target.value]));
  byId("fold").addEventListener("click", () => page.foldAll());
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") {
      page.results.search("");
      if (event.target !== byId("search")) page.select({});
    } else if (event.key === "/" && event.target !== byId("search")) {
      event.preventDefault();
      byId("search").select();
      byId("search").focus();
    }
  });
  window.addEventListener("popstate", () => page.followAddress());
  page.followAddress();
  document.body.dataset.ready = "true";
}

start();
