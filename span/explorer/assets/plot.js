// The relative error along the model's depth, on a logarithmic scale.

import { byId, svg } from "./dom.js";

const [LEFT, RIGHT, TOP, BOTTOM] = [56, 588, 26, 118];

export class Plot {
  constructor(page) {
    this.page = page;
    byId("plot").addEventListener("click", (event) => {
      const { x } = new DOMPoint(event.clientX, event.clientY).matrixTransform(byId("plot").getScreenCTM().inverse());
      const nearest = this.points.reduce((a, b) => (Math.abs(a.x - x) <= Math.abs(b.x - x) ? a : b));
      if (nearest.expr >= 0) page.select({ expr: nearest.expr }, this);
    });
  }

  render() {
    const { plot = [], first } = this.page.overlay ?? {};
    byId("plot").replaceChildren();
    if (!plot.length) return;
    const powers = plot.filter(([, error]) => error > 0).map(([, error]) => Math.log10(error));
    const low = Math.floor(powers.reduce((a, b) => Math.min(a, b), -6));
    const high = Math.ceil(powers.reduce((a, b) => Math.max(a, b), -3));
    const height = (power) => BOTTOM - ((Math.max(power, low) - low) / (high - low)) * (BOTTOM - TOP);
    // An error of zero lies on the floor, and one that is no number on the ceiling.
    this.points = plot.map(([expr, error], index) => ({
      expr,
      x: LEFT + (index / Math.max(plot.length - 1, 1)) * (RIGHT - LEFT),
      y: height(error === null ? high : Math.log10(error)),
    }));
    const text = (x, y, words, anchor) => svg("text", { class: "caption", x, y, "text-anchor": anchor }, words);
    const scale = [low, Math.round((low + high) / 2), high].flatMap((power) => [
      svg("line", { class: "gridline", x1: LEFT, x2: RIGHT, y1: height(power), y2: height(power) }),
      text(LEFT - 6, height(power) + 4, `1e${power}`, "end"),
    ]);
    const curve = svg("polyline", { class: "curve", points: this.points.map(({ x, y }) => `${x},${y}`).join(" ") });
    byId("plot").append(...scale, text(LEFT, 16, "Relative error, first layer to last", "start"), curve);
    const divergence = this.points.find((point) => point.expr === first && first >= 0);
    if (divergence) {
      const line = svg("line", { class: "first", x1: divergence.x, x2: divergence.x, y1: TOP, y2: BOTTOM });
      const leftHalf = divergence.x < RIGHT / 2;
      byId("plot").append(
        line,
        text(divergence.x + (leftHalf ? 6 : -6), BOTTOM - 6, "first divergence", leftHalf ? "start" : "end"),
      );
    }
    const chosen = this.points.filter((point) => this.page.selected.has(point.expr)).slice(0, 200);
    byId("plot").append(...chosen.map(({ x, y }) => svg("circle", { cx: x, cy: y, r: 4 })));
  }
}
