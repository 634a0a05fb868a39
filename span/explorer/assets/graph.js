// The graph pane: one graph, or two side by side that move together.

import { edgeLine, foldedBox, heading, openBox, shapeLabel } from "./boxes.js";
import { Camera } from "./camera.js";
import { byId, clamp, html, onDrag, svg } from "./dom.js";
import { Minimap } from "./minimap.js";
import { shownItem } from "./model.js";
import { sceneOf } from "./scene.js";

const DRAG_THRESHOLD = 4;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const PAN_STEP = 60;

class Graph {
  constructor(pane, view) {
    Object.assign(this, { pane, page: pane.page, view, headings: [], folded: [], canvas: svg("g"), name: html("h3") });
    this.surface = svg("svg", { class: "surface", role: "application", tabindex: 0 }, this.canvas);
    this.camera = new Camera(
      this.surface,
      () => sceneOf(view),
      () => this.follow(),
    );
    this.minimap = new Minimap(this.camera, (right, down) => pane.pan(right, down));
    this.element = html(
      "div",
      { class: "graph", id: `graph-${view.number}` },
      this.name,
      this.surface,
      this.minimap.element,
    );
    this.listenToPointer();
    this.surface.addEventListener("keydown", (event) => this.onKey(event));
  }

  /** The box that is selected, or that holds what is. */
  get focus() {
    const item = this.page.focusIn(this.view);
    return item && shownItem(item);
  }

  listenToPointer() {
    let travelled = 0;
    this.surface.addEventListener("pointerdown", () => {
      travelled = 0;
    });
    onDrag(this.surface, (_, right, down) => {
      travelled += Math.hypot(right, down);
      this.pane.pan(right, down);
    });
    // The first click of two redraws the boxes, so the second is told by its count rather than by dblclick.
    this.surface.addEventListener("click", (event) => {
      const item = this.view.items[event.target.closest("[data-item]")?.dataset.item];
      if (!item || travelled > DRAG_THRESHOLD) return;
      if (event.target.closest(".toggle") || event.detail === 2) this.page.toggle(item);
      else this.page.selectItem(item, { from: this });
    });
    const wheel = (event) => {
      event.preventDefault();
      const { left, top } = this.surface.getBoundingClientRect();
      const factor = 1.01 ** -clamp(event.deltaY, -25, 25);
      if (event.ctrlKey || event.metaKey) this.pane.zoom(factor, event.clientX - left, event.clientY - top);
      else if (event.shiftKey) this.pane.pan(-event.deltaX - event.deltaY, 0);
      else this.pane.pan(-event.deltaX, -event.deltaY);
    };
    this.surface.addEventListener("wheel", wheel, { passive: false });
  }

  onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const arrow = ARROWS[event.key];
    if (arrow && event.shiftKey) this.pane.pan(-arrow[0] * PAN_STEP, -arrow[1] * PAN_STEP);
    else if (arrow) this.page.selectItem(this.neighbour(...arrow), { passing: event.repeat });
    else if (["+", "=", "-"].includes(event.key)) this.pane.zoom(event.key === "-" ? 0.8 : 1.25);
    else if ([" ", "Enter"].includes(event.key) && this.focus) this.page.toggle(this.focus);
    else return;
    event.preventDefault();
  }

  /** Up and down follow the edges, or enter an open group. Left and right go to the nearest box on that side. */
  neighbour(right, down) {
    const { boxes, edges } = sceneOf(this.view);
    const { focus } = this;
    if (!focus) return boxes[0];
    if (focus.open && down > 0) return focus.children[0];
    const middle = (box) => box.x + box.width / 2;
    const [near, far] = down > 0 ? ["from", "to"] : ["to", "from"];
    const isHere = (box) => focus.exprs.includes(box.exprs[0]);
    const choices = down
      ? edges.filter((edge) => !edge.back && isHere(edge[near]) && !isHere(edge[far])).map((edge) => edge[far])
      : boxes.filter((box) => !box.open && (middle(box) - middle(focus)) * right > focus.width / 2);
    const distance = (box) => Math.abs(middle(box) - middle(focus)) + 4 * Math.abs(box.y - focus.y);
    return choices.sort((a, b) => distance(a) - distance(b))[0] ?? focus;
  }

  follow() {
    const { x, y, scale } = this.camera;
    this.canvas.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
    for (const { item, width, sliding } of this.headings) {
      sliding.setAttribute("transform", `translate(${clamp(-x / scale - item.x, 0, item.width - width - 6)} 0)`);
    }
    for (const [item, element] of this.folded) element.classList.toggle("cut", this.camera.cuts(item));
    this.minimap.follow();
  }

  render() {
    const { page, view, focus } = this;
    const { root, boxes, edges, shapes } = sceneOf(view);
    const marks = page.marksIn(view);
    const drawn = new Map(boxes.map((item) => [item, item.open ? openBox(item) : foldedBox(item, marks)]));
    for (const [item, element] of drawn) page.light(element, view, item.exprs);
    const [open, folded] = [true, false].map((state) => [...drawn].filter(([item]) => item.open === state));
    const isLit = (item) => drawn.get(item).classList.contains("lit");
    for (const [item, element] of drawn)
      element.classList.toggle("within", drawn.has(item.parent) && isLit(item.parent));
    // The edges of a selection are those that cross its border.
    const isNear = ({ from, to }) => isLit(from) !== isLit(to);
    this.headings = open.map(([item]) => heading(item, marks));
    this.folded = folded;
    this.canvas.replaceChildren(
      svg("g", {}, ...open.map(([, element]) => element)),
      svg("g", {}, ...edges.filter((edge) => !isNear(edge)).map((edge) => edgeLine(edge, false))),
      svg("g", {}, ...edges.filter(isNear).map((edge) => edgeLine(edge, true))),
      svg("g", {}, ...shapes.map(shapeLabel), ...this.headings.map(({ element }) => element)),
      svg("g", {}, ...folded.map(([, element]) => element)),
    );
    this.name.replaceChildren(...page.named(view));
    this.surface.ariaLabel = `Graph of ${page.titleOf(view)}`;
    this.surface.setAttribute("aria-activedescendant", drawn.get(focus)?.id ?? "");
    this.camera.measure();
    this.minimap.render(root, folded);
    this.follow();
  }
}

export class GraphPane {
  constructor(page) {
    Object.assign(this, { page, all: new Map(), graphs: [] });
    byId("fit").addEventListener("click", () => this.fit());
    byId("zoom-in").addEventListener("click", () => this.zoom(1.25));
    byId("zoom-out").addEventListener("click", () => this.zoom(0.8));
    new ResizeObserver(() => this.onResize()).observe(byId("graph"));
  }

  /** That of the model which the other panes show. */
  get leader() {
    return this.graphs.find((graph) => graph.view === this.page.view) ?? this.graphs[0];
  }

  pan(right, down) {
    for (const { camera } of this.graphs) camera.pan(right, down);
  }

  /** The buttons zoom about the selection, which so stays where it is. */
  zoom(factor, ...point) {
    for (const { camera, focus } of this.graphs) {
      const { x, y, width } = focus ? camera.frameOf(focus) : {};
      const about = y >= 0 && y < camera.height ? [clamp(x + width / 2, 0, camera.width), y] : [];
      camera.zoom(factor, ...(point.length ? point : about));
    }
  }

  fit() {
    for (const { camera, focus } of this.graphs) camera.fit(focus);
    this.align(this.leader);
  }

  reveal(from) {
    const leader = this.graphs.includes(from) ? from : this.leader;
    if (leader.focus && leader !== from) leader.camera.reveal(leader.focus);
    this.align(leader);
  }

  /** Gives the other graph the same scale, and brings its selection level with this one's. */
  align(leader) {
    for (const { camera, focus } of this.graphs.filter((graph) => graph !== leader)) {
      const isSame = camera.scale === leader.camera.scale;
      if (!isSame) camera.zoom(leader.camera.scale / camera.scale, camera.width / 2, 0);
      if (focus) camera.reveal(focus, leader.focus && leader.camera.frameOf(leader.focus).y);
    }
  }

  /** Folds or unfolds by `change`. Each item's top stays where it is, unless the selection would then be out of sight. */
  refold(items, change) {
    const anchors = this.graphs.map((graph) => {
      const item = items.find(({ view }) => view === graph.view);
      const { camera, focus } = graph;
      const wasShown = focus && camera.shows(focus);
      return { graph, item, wasShown, before: item && camera.frameOf(item) };
    });
    change();
    for (const { graph, item, wasShown, before } of anchors.filter((anchor) => anchor.item)) {
      const { camera, focus } = graph;
      const after = camera.frameOf(item);
      camera.pan(before.x + before.width / 2 - after.x - after.width / 2, before.y - after.y);
      camera.reveal(item, item.open && after.height > camera.height - before.y ? 0 : undefined);
      if (wasShown && !camera.shows(focus)) camera.reveal(focus);
    }
  }

  onResize() {
    const { camera } = this.graphs[0] ?? {};
    const { width, height } = camera?.element.getBoundingClientRect() ?? {};
    if (width === camera?.width && height === camera?.height) return;
    if (this.render()) this.fit();
    else this.reveal();
  }

  /** Says whether a graph has come into sight, which then needs fitting. */
  render() {
    const graphs = this.page.drawnViews.map((view) => {
      if (!this.all.has(view)) this.all.set(view, new Graph(this, view));
      return this.all.get(view);
    });
    const changed = graphs.length !== this.graphs.length || graphs.some((graph, index) => graph !== this.graphs[index]);
    if (changed) byId("graph").replaceChildren(...graphs.map(({ element }) => element));
    this.graphs = graphs;
    byId("graph").classList.toggle("compared", this.page.views.length > 1);
    const wasHidden = !graphs[0].camera.width;
    for (const graph of graphs) graph.render();
    return changed || wasHidden;
  }
}
