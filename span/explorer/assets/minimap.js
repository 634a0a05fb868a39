// The whole graph in a strip, with what is selected, what an overlay has found, and the part that is on the screen.

import { clamp, onDrag, svg } from "./dom.js";

const LARGEST_SCALE = 0.14;

export class Minimap {
  /** `pan(right, down)` moves the graph. */
  constructor(camera, pan) {
    Object.assign(this, { camera, boxes: svg("g"), window: svg("rect", { class: "window" }) });
    this.element = svg("svg", { class: "minimap", "aria-hidden": true }, this.boxes, this.window);
    const goTo = ({ clientX, clientY }) => {
      const { left, top } = this.element.getBoundingClientRect();
      const [x, y] = [(clientX - left - this.left) / this.across, (clientY - top) / this.down];
      const frame = camera.frameOf({ x, y, width: 0, height: 0 });
      const isNarrow = camera.frameOf(this.root).width <= camera.width;
      pan(isNarrow ? 0 : camera.width / 2 - frame.x, camera.height / 2 - frame.y);
    };
    this.element.addEventListener("pointerdown", goTo);
    onDrag(this.element, goTo);
  }

  /** `drawn` pairs each folded box with its element in the graph, whose colour it takes. */
  render(root, drawn) {
    const { width, height } = this.element.getBoundingClientRect();
    this.root = root;
    this.across = Math.min(Math.max(width - 8, 0) / root.width, LARGEST_SCALE);
    this.down = Math.min(height / root.height, LARGEST_SCALE);
    this.left = (width - root.width * this.across) / 2;
    const dots = drawn.map(([item, box]) => {
      const dot = svg("rect", this.placed(item.x, item.y, item.x + item.width, item.y + item.height));
      if (box.dataset.tone) dot.style.cssText = `--level: ${box.style.getPropertyValue("--level")}`;
      dot.dataset.dot = box.matches(".lit, .holds") ? "selected" : (box.dataset.tone ?? "");
      return dot;
    });
    this.boxes.replaceChildren(...dots);
  }

  placed(left, top, right, bottom) {
    const [width, height] = [(right - left) * this.across, (bottom - top) * this.down].map((size) =>
      Math.max(size, 1.5),
    );
    return { x: this.left + left * this.across, y: top * this.down, width, height };
  }

  follow() {
    if (!this.root) return;
    const { x, y, scale, width, height } = this.camera;
    const [left, right] = [-x, width - x].map((edge) => clamp(edge / scale, 0, this.root.width));
    const [top, bottom] = [-y, height - y].map((edge) => clamp(edge / scale, 0, this.root.height));
    for (const [name, value] of Object.entries(this.placed(left, top, right, bottom)))
      this.window.setAttribute(name, value);
    this.element.classList.toggle("idle", right - left > this.root.width - 30 && bottom - top > this.root.height - 50);
  }
}
