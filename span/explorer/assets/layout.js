// Sizes and positions. Each open group is laid out on its own, around the sizes of its children.

import { counted } from "./dom.js";

const CHARACTER_WIDTH = 7.3;
const LONGEST_TEXT = 30;
const PADDING = 14;
const HEADING = 26;

function shortened(text) {
  const half = LONGEST_TEXT / 2;
  return text.length > LONGEST_TEXT ? `${text.slice(0, half - 1)}\u2026${text.slice(-half)}` : text;
}

export function boxTexts(item) {
  const caption = item.caption ?? counted(item.exprs.length, "op");
  return [shortened(item.label), caption === item.label ? "" : shortened(caption)];
}

/** "1×3×224×224" from a tensor's type; nothing for other types. A long symbol is left to the details. */
function shapeText(type) {
  const sizes = /^Tensor\[\(([^()]*?),?\), \w+\]$/.exec(type)?.[1] ?? "";
  return sizes.replace(/[^ ,][^,]{7,}/g, "?").replaceAll(", ", "\u00d7");
}

/** Gives `item` a size, and if it is open, gives its children and edges places within it. */
export function layOut(item) {
  if (item.size) return;
  const [label, caption] = boxTexts(item);
  // The caption's line leaves room for an overlay's figure.
  const width = Math.max(label.length + (item.children.length ? 2 : 0), caption.length + 10) * CHARACTER_WIDTH + 16;
  item.size = { width, height: 40 };
  if (!item.open || !item.children.length) return;

  const graph = new dagre.graphlib.Graph().setGraph({ nodesep: 18, ranksep: 30, edgesep: 12 });
  for (const child of item.children) {
    layOut(child);
    graph.setNode(String(child.number), { ...child.size });
  }
  for (const edge of item.edges.values()) {
    edge.text = shapeText(edge.type);
    graph.setEdge(String(edge.from.number), String(edge.to.number), {});
  }
  dagre.layout(graph);

  const inner = graph.graph();
  item.size = { width: Math.max(inner.width + 2 * PADDING, width), height: inner.height + HEADING + PADDING };
  const [left, top] = [(item.size.width - inner.width) / 2, HEADING];
  for (const child of item.children) {
    const { x, y } = graph.node(String(child.number));
    child.place = { x: left + x - child.size.width / 2, y: top + y - child.size.height / 2 };
  }
  for (const edge of item.edges.values()) {
    const { points } = graph.edge(String(edge.from.number), String(edge.to.number));
    edge.points = points.map(({ x, y }) => ({ x: left + x, y: top + y }));
  }
}

export function setOpen(item, open) {
  if (item.open === open || !item.children.length) return;
  item.open = open;
  for (let holder = item; holder; holder = holder.parent) holder.size = null;
}

/** A path from the first point to the last, rounded at those between. */
export function curve(points) {
  const bends = points.slice(1, -1).map((point, index) => {
    const next = points[index + 2];
    return `Q${point.x} ${point.y} ${(point.x + next.x) / 2} ${(point.y + next.y) / 2}`;
  });
  return `M${points[0].x} ${points[0].y}${bends.join("")}L${points.at(-1).x} ${points.at(-1).y}`;
}
