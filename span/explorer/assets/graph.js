// The drawn graph: boxes within boxes, which pan, zoom and fold.

import { byId, svg } from "./dom.js";
import { boxTexts, curve, layOut } from "./layout.js";

const MARGIN = 24;
const DRAG_THRESHOLD = 4;
const PAN_KEYS = { ArrowLeft: [60, 0], ArrowRight: [-60, 0], ArrowUp: [0, 60], ArrowDown: [0, -60] };

export class Graph {
  constructor(page) {
    Object.assign(this, { page, element: byId("graph"), x: 0, y: 0, scale: 1 });
    this.listenToPointer();
    this.element.addEventListener("keydown", (event) => this.onKey(event));
    this.element.addEventListener("focusin", (event) => {
      if (event.target.matches(".box:focus-visible")) this.reveal(this.itemAt(event));
    });
    byId("fit").addEventListener("click", () => this.fit());
    byId("zoom-in").addEventListener("click", () => this.zoom(1.25));
    byId("zoom-out").addEventListener("click", () => this.zoom(0.8));
  }

  get root() {
    return this.page.view.items[0];
  }

  itemAt(event) {
    return this.page.view.items[event.target.closest(".box")?.dataset.item];
  }

  listenToPointer() {
    let travelled = 0;
    this.element.addEventListener("pointerdown", (down) => {
      let last = down;
      travelled = 0;
      const dragging = new AbortController();
      const drag = (move) => {
        travelled += Math.hypot(move.clientX - last.clientX, move.clientY - last.clientY);
        this.pan(move.clientX - last.clientX, move.clientY - last.clientY);
        last = move;
      };
      window.addEventListener("pointermove", drag, { signal: dragging.signal });
      for (const end of ["pointerup", "pointercancel"]) {
        window.addEventListener(end, () => dragging.abort(), { signal: dragging.signal });
      }
    });
    // The first click of two redraws the boxes, so the second is told by its count rather than by dblclick.
    this.element.addEventListener("click", (event) => {
      const item = this.itemAt(event);
      if (!item || travelled > DRAG_THRESHOLD) return;
      if (event.target.matches(".toggle") || event.detail === 2) this.toggle(item);
      else this.page.selectItem(item, this);
    });
    const wheel = (event) => {
      event.preventDefault();
      const { left, top } = this.element.getBoundingClientRect();
      if (event.ctrlKey || event.metaKey) this.zoom(1.002 ** -event.deltaY, event.clientX - left, event.clientY - top);
      else this.pan(-event.deltaX, -event.deltaY);
    };
    this.element.addEventListener("wheel", wheel, { passive: false });
  }

  onKey(event) {
    const item = this.itemAt(event);
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in PAN_KEYS) this.pan(...PAN_KEYS[event.key]);
    else if ("+=-".includes(event.key)) this.zoom(event.key === "-" ? 0.8 : 1.25);
    else if (item && event.key === "Enter") this.page.selectItem(item, this);
    else if (item && event.key === " ") this.toggle(item);
    else return;
    event.preventDefault();
  }

  /** The box's top stays where it is, while the rest makes room. */
  toggle(item) {
    const before = this.frameOf(item);
    this.page.toggle(item);
    const after = this.frameOf(item);
    this.pan(before.x + before.width / 2 - after.x - after.width / 2, before.y - after.y);
  }

  pan(right, down) {
    this.x += right;
    this.y += down;
    byId("canvas").setAttribute("transform", `translate(${this.x} ${this.y}) scale(${this.scale})`);
  }

  zoom(factor, x = this.element.clientWidth / 2, y = this.element.clientHeight / 2) {
    const applied = Math.min(Math.max(this.scale * factor, 0.02), 3) / this.scale;
    this.scale *= applied;
    this.pan((x - this.x) * (1 - applied), (y - this.y) * (1 - applied));
  }

  /** Shows the whole graph, or its top if that would take a scale below `smallest`. */
  fit(smallest = 0) {
    const { clientWidth, clientHeight } = this.element;
    const { width, height } = this.root.size;
    this.scale = Math.max(Math.min(clientWidth / width, clientHeight / (height + MARGIN), 1), smallest);
    [this.x, this.y] = [0, 0];
    this.centreAcross(this.root.children[0]);
  }

  /** Centres the whole graph if it is narrow enough, and else this item. */
  centreAcross(item) {
    const { clientWidth } = this.element;
    const fits = this.frameOf(this.root).width <= clientWidth + 1;
    const { x, width } = this.frameOf(fits || !item ? this.root : item);
    this.pan((clientWidth - width) / 2 - x, 0);
  }

  /** Where an item is on the screen. */
  frameOf(item) {
    let [x, y] = [0, 0];
    for (let inner = item; inner.parent; inner = inner.parent) [x, y] = [x + inner.place.x, y + inner.place.y];
    const { scale } = this;
    return {
      x: this.x + x * scale,
      y: this.y + y * scale,
      width: item.size.width * scale,
      height: item.size.height * scale,
    };
  }

  reveal(item) {
    const { clientWidth, clientHeight } = this.element;
    const { x, y, width, height } = this.frameOf(item);
    if (x < 0 || x + width > clientWidth || this.frameOf(this.root).width <= clientWidth) this.centreAcross(item);
    const hiddenDown = y < 0 || y + height > clientHeight;
    const top = Math.max((clientHeight - height) / 2, MARGIN);
    this.pan(0, hiddenDown ? top - y : 0);
  }

  render() {
    const focused = document.activeElement?.dataset.item;
    layOut(this.root);
    byId("canvas").replaceChildren(...this.contents(this.root));
    this.element.querySelector(`[data-item="${focused}"]`)?.focus({ preventScroll: true });
  }

  contents(group) {
    const edges = [...group.edges.values()].map(({ points }) => svg("path", { class: "edge", d: curve(points) }));
    const shapes = new Map([...group.edges.values()].map((edge) => [edge.from, edge]));
    const labels = [...shapes.values()].map(({ points: [start], text }) =>
      svg("text", { class: "caption", x: start.x + 6, y: start.y + 14 }, text),
    );
    return [...edges, ...labels, ...group.children.map((item) => this.box(item))];
  }

  box(item) {
    const { width, height } = item.size;
    const [label, caption] = boxTexts(item);
    const attributes = { transform: `translate(${item.place.x} ${item.place.y})`, "data-item": item.number };
    const box = svg("g", { ...attributes, class: "box", tabindex: 0, role: "button", "aria-label": item.label });
    box.append(svg("title", {}, item.scope ?? item.label), svg("rect", { width, height }));
    box.append(svg("text", { x: 8, y: 16 }, label));
    this.page.light(box, item.exprs);
    if (item.children.length) {
      box.classList.add("group");
      box.ariaExpanded = item.open;
      box.append(svg("text", { class: "toggle", x: width - 17, y: 17 }, item.open ? "\u229f" : "\u229e"));
    }
    if (item.open) {
      box.classList.add("open");
      box.append(...this.contents(item));
      return box;
    }
    const badge = this.page.marks.paintItem(box, item)?.badge ?? "";
    box.append(svg("text", { class: "caption", x: 8, y: 32 }, caption));
    box.append(svg("text", { x: width - 7, y: 32, "text-anchor": "end", "font-size": 10 }, badge));
    return box;
  }
}
