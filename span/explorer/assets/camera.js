// Which part of a scene is on the screen. Only the user's own zooming makes text too small to read.

import { clamp } from "./dom.js";

export const READABLE = 0.85;
const MARGIN = 20;
// So much of the graph stays in sight, however far it is dragged.
const LEAST_SHOWN = 80;
const SCALES = [1, 0.97, 0.94, 0.91, 0.88, READABLE];
// The style sheet fades so much of the border.
const FADE = 8;
const CUT_COST = 6;
// What `fit` tries, as shares of the pane's height, the smallest first.
const DROPS = [0, -0.03, 0.03, -0.06, 0.06];
const MOST_SHIFTS = 100;

export class Camera {
  /** `scene()` gives the scene as it is now, and `moved()` is told of every move. */
  constructor(element, scene, moved) {
    Object.assign(this, { element, scene, moved, x: 0, y: 0, scale: 1, width: 0, height: 0 });
  }

  /** Takes note of the pane's size. What was in the middle stays there. */
  measure() {
    const { width, height } = this.element.getBoundingClientRect();
    if (width === this.width && height === this.height) return;
    Object.assign(this, { x: this.x + (width - this.width) / 2, width, height });
    this.fill();
  }

  /** Where an item is on the screen. */
  frameOf({ x, y, width, height }) {
    const { scale } = this;
    return { x: this.x + x * scale, y: this.y + y * scale, width: width * scale, height: height * scale };
  }

  pan(right, down) {
    const { width, height } = this.frameOf(this.scene().root);
    this.x = clamp(this.x + right, LEAST_SHOWN - width, this.width - LEAST_SHOWN);
    this.y = clamp(this.y + down, LEAST_SHOWN - height, this.height - LEAST_SHOWN);
    this.moved();
  }

  zoom(factor, x = this.width / 2, y = this.height / 2) {
    const applied = clamp(this.scale * factor, 0.02, 3) / this.scale;
    this.scale *= applied;
    this.pan((x - this.x) * (1 - applied), (y - this.y) * (1 - applied));
  }

  /** Leaves no empty space on one side while the graph is cut on the other. */
  fill() {
    const { width, height } = this.frameOf(this.scene().root);
    this.x = width <= this.width ? (this.width - width) / 2 : clamp(this.x, this.width - width, 0);
    this.y = clamp(this.y, Math.min(this.height - height, 0), Math.max((this.height - height) / 2, 0));
  }

  /** Moves no further than it must. Of a group too large to show, it shows the top. */
  reveal(item, top) {
    if (!this.width) return;
    const widest = clamp((this.width - MARGIN) / item.width, READABLE, Infinity);
    this.zoom(clamp(this.scale, READABLE, widest) / this.scale);
    const frame = this.frameOf(item);
    let across = item;
    while (across.open && across.width * this.scale > this.width) [across] = across.children;
    const { x, width } = this.frameOf(across);
    if (x < 0 || x + width > this.width) this.x += (this.width - width) / 2 - x;
    const hidden = frame.y < MARGIN || frame.y + frame.height > this.height - MARGIN;
    if (top !== undefined || hidden) {
      const lowest = Math.max(this.height - frame.height - MARGIN, MARGIN);
      this.y += clamp(top ?? (this.height - frame.height) / 2, MARGIN, lowest) - frame.y;
    }
    const { y } = this;
    this.fill();
    if (top !== undefined) this.y = y;
    this.moved();
  }

  /** The whole graph if it can be read at that size. Else the part around `item`, cutting as few boxes as can be. */
  fit(item) {
    if (!this.width) return;
    const { root, boxes } = this.scene();
    const whole = Math.min(this.width / root.width, this.height / root.height, 1);
    const folded = boxes.filter((box) => !box.open);
    const anchor = item ?? folded.reduce((top, box) => (box.y < top.y ? box : top), folded[0] ?? root);
    const near = folded.filter((box) => Math.abs(box.y - anchor.y) * READABLE < this.height + MARGIN);
    let best = { cost: Infinity };
    for (const scale of whole >= READABLE ? [whole] : SCALES) {
      for (const down of item ? DROPS : [0]) {
        this.centre(anchor, scale, down * this.height);
        for (const x of best.cost ? this.stopsAmong(near) : []) {
          this.x = x;
          const lost = this.shows(anchor) ? 0 : CUT_COST * near.length;
          const cost = near.reduce((sum, box) => sum + this.costOf(box), lost);
          if (cost < best.cost) best = { cost, scale, x, y: this.y };
        }
      }
    }
    Object.assign(this, { scale: best.scale, x: best.x, y: best.y });
    if (anchor.open) this.reveal(anchor);
    this.moved();
  }

  /** Where the camera is, and where a side of the pane would just clear one of the boxes. The nearest come first. */
  stopsAmong(boxes) {
    const frames = boxes.map((box) => this.frameOf(box));
    const shifts = frames.flatMap(({ x, width }) => [
      FADE + 1 - x,
      this.width - FADE - 1 - x - width,
      -x - width,
      this.width - x,
    ]);
    const nearest = [0, ...new Set(shifts)].sort((a, b) => Math.abs(a) - Math.abs(b));
    return nearest.slice(0, MOST_SHIFTS).map((shift) => this.x + shift);
  }

  centre(item, scale, down) {
    this.scale = scale;
    this.x = this.width / 2 - (item.x + item.width / 2) * scale;
    this.y = Math.max((this.height - item.height * scale) / 2, MARGIN) - item.y * scale + down;
    this.fill();
  }

  /** Whether a box is on the screen whole, or an open group's heading is. */
  shows(item, inset = 0) {
    const { x, y, width, height } = this.frameOf(item);
    const across = item.open ? x < this.width && x + width > 0 : x >= inset && x + width <= this.width - inset;
    return across && y >= inset && y + (item.open ? MARGIN : height) <= this.height - inset;
  }

  /** Whether a side of the pane runs through a box. */
  cuts(item, inset = 0) {
    const { x, width } = this.frameOf(item);
    return x < this.width && x + width > 0 && (x < inset || x + width > this.width - inset);
  }

  /** A box that a side cuts is worse than one that is not wholly in sight, and one above or below costs nothing. */
  costOf(item) {
    const { y, height } = this.frameOf(item);
    if (y >= this.height || y + height <= 0 || this.shows(item, FADE)) return 0;
    return this.cuts(item, FADE) ? CUT_COST : 1;
  }
}
