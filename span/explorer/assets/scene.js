// A view as it is folded now: its boxes with their places, and an edge from each box to each that uses it.

import { addTo, clamp } from "./dom.js";
import { ENTRY, EXIT, planOf } from "./layout.js";
import { captionOf, shownItem, tensorOf } from "./model.js";

export const BOX_HEIGHT = 40;
const WIDEST_TEXT = 210;
// A box keeps room for an overlay's words, so that a change of overlay moves nothing.
const BADGE_ROOM = { single: 60, group: 116, most: 136 };
const ARROW_SPACING = 12;
const ruler = document.createElement("canvas").getContext("2d");

export function textWidth(text, bold = false) {
  const font = `${bold ? "600 13px" : "12px"} system-ui, sans-serif`;
  if (ruler.chosen !== font) Object.assign(ruler, { font, chosen: font });
  return ruler.measureText(text).width;
}

/** Names differ at their end as often as at their start, so it is the middle that goes. */
export function fitted(text, room, bold = false) {
  let shown = text.length > 80 ? `${text.slice(0, 40)}\u2026${text.slice(-40)}` : text;
  for (let kept = shown.length - 2; textWidth(shown, bold) > room; kept--) {
    if (kept < 4) return "";
    shown = `${text.slice(0, kept >> 1)}\u2026${text.slice((kept >> 1) - kept)}`;
  }
  return shown;
}

/** An op without its namespace, which the tree and the details have. */
export const shortCaption = (item) => captionOf(item).replace(/^[\w.]+::/, "");

function foldedWidth(item) {
  item.shortLabel ??= fitted(item.label, WIDEST_TEXT, true);
  const label = textWidth(item.shortLabel, true) + (item.children.length ? 22 : 0);
  const caption = Math.min(textWidth(shortCaption(item)), WIDEST_TEXT);
  const badge = clamp(caption + BADGE_ROOM.single, item.children.length ? BADGE_ROOM.group : 0, BADGE_ROOM.most);
  return Math.ceil(Math.max(label, caption, badge) / 2) * 2 + 24;
}

/** "1×3×224×224" from a tensor's type. A long symbol is left to the details. */
function shapeText(type) {
  return (tensorOf(type)?.sizes ?? []).map((size) => (size.length > 7 ? "?" : size)).join("\u00d7");
}

/** A loop's edges `back` to what it carries are laid out as if they led forwards. */
function edgesOf(view) {
  const shown = view.exprs.map((expr) => shownItem(expr.item));
  const edges = new Map();
  const add = (from, to, back) => {
    const key = back ? `${from.number} back` : String(from.number);
    const name = `${key} ${to.number}`;
    if (!edges.has(name)) edges.set(name, { from, to, key, back, types: new Set() });
    return edges.get(name);
  };
  for (const { number, operands, updates, item } of view.exprs) {
    for (const [, source, type = view.exprs[source].type] of operands) {
      if (shown[source] !== shown[number]) add(shown[source], shown[number], false).types.add(type);
    }
    for (const source of shown[number] === item ? updates : []) {
      if (view.exprs[source].item.depth > item.depth && liesIn(shown[source], item.parent))
        add(item, shown[source], true);
    }
  }
  return [...edges.values()];
}

function liesIn(item, group) {
  let holder = item;
  while (holder.depth > group.depth) holder = holder.parent;
  return holder === group;
}

/** The stretches of an edge: out of the groups around its source, across the one around both ends, and in again. */
function hopsOf({ from, to }) {
  const [out, into] = [[], []];
  let [source, target] = [from, to];
  while (source.parent !== target.parent) {
    if (source.depth > target.depth) {
      out.push([source.parent, source, EXIT]);
      source = source.parent;
    } else {
      into.unshift([target.parent, ENTRY, target]);
      target = target.parent;
    }
  }
  return [...out, [source.parent, source, target], ...into];
}

function measure(item) {
  item.foldedWidth ??= foldedWidth(item);
  if (!item.open) return Object.assign(item, { width: item.foldedWidth, height: BOX_HEIGHT });
  item.children.forEach(measure);
  const signature = JSON.stringify([
    item.children.map((child) => child.open && child.signature),
    [...item.lanes].map(([key, { source, targets }]) => [key, source.number, ...[...targets].map((x) => x.number)]),
  ]).replaceAll('"', "");
  if (signature !== item.signature) Object.assign(item, { signature, plan: planOf(item, item.foldedWidth) });
  return Object.assign(item, { width: item.plan.width, height: item.plan.height });
}

const acrossIn = (group, x, width = 0) => group.x + (group.isMirrored ? group.width - x - width : x);

/** The vertical runs of an edge, which curves then join. */
function stopsOf({ key, from, hops }) {
  const stops = hops.flatMap(([group, , target]) => {
    const own = group.plan.courses.get(`${key} ${target.number}`).stops;
    const placed = own.map(({ x, top, bottom }) => ({
      x: acrossIn(group, x),
      top: group.y + top,
      bottom: group.y + bottom,
    }));
    placed.at(-1).bottom = placed.at(-1).top;
    return placed;
  });
  stops[0].top = from.y + from.height;
  return stops;
}

/** Each edge meets its box straight below where it comes from, as far as there is room. */
function spreadArrows(edges) {
  const arriving = new Map();
  for (const edge of edges) addTo(arriving, edge.to, edge.stops);
  for (const [{ x, width }, all] of arriving) {
    all.sort((a, b) => a.at(-2).x - b.at(-2).x);
    const spacing = Math.min(ARROW_SPACING, (width * 0.6) / all.length);
    let least = x + width * 0.2;
    all.forEach((stops, index) => {
      stops.at(-1).x = clamp(stops.at(-2).x, least, x + width * 0.8 - (all.length - 1 - index) * spacing);
      least = stops.at(-1).x + spacing;
    });
  }
}

function pathOfStops(stops) {
  let path = `M${stops[0].x} ${stops[0].top}`;
  stops.slice(1).forEach(({ x, top }, index) => {
    const { x: before, bottom } = stops[index];
    if (Math.abs(x - before) < 0.5) return;
    // It ends upright, so that the arrow does.
    const end = Math.max(index === stops.length - 2 ? top - 6 : top, bottom);
    const middle = (bottom + end) / 2;
    path += `V${bottom}C${before} ${middle} ${x} ${middle} ${x} ${end}`;
  });
  return `${path}V${stops.at(-1).top}`;
}

function build(view) {
  const [root] = view.items;
  const boxes = [root];
  for (const item of boxes) {
    item.lanes = new Map();
    if (item.open) boxes.push(...item.children);
  }
  const edges = edgesOf(view);
  for (const edge of edges) {
    edge.hops = hopsOf(edge);
    for (const [{ lanes }, source, target] of edge.hops) {
      if (!lanes.has(edge.key)) lanes.set(edge.key, { source, targets: new Set() });
      lanes.get(edge.key).targets.add(target);
    }
  }
  Object.assign(measure(root), { x: 0, y: 0, isMirrored: false });
  for (const group of boxes.filter((item) => item.open)) {
    group.plan.places.forEach(({ x, y }, index) => {
      const child = group.children[index];
      const isMirrored = group.plan.mirrored.has(child) !== group.isMirrored;
      Object.assign(child, { x: acrossIn(group, x, child.width), y: group.y + y, isMirrored });
    });
  }
  const types = new Map();
  for (const edge of edges) {
    edge.stops = stopsOf(edge);
    if (edge.back) edge.stops[0].x -= 2 * ARROW_SPACING;
    else types.set(edge.from, new Set([...(types.get(edge.from) ?? []), ...edge.types]));
  }
  spreadArrows(edges);
  for (const edge of edges) edge.path = pathOfStops(edge.stops);
  // A shape is written to the right of its box's edges, unless that is where they all turn.
  const turnsRight = ({ stops: [first, second] }) => second.x > first.x + 1;
  const free = new Set(edges.filter((edge) => !turnsRight(edge)).map((edge) => edge.from));
  const shapes = [...types]
    .filter(([, all]) => all.size === 1)
    .map(([item, [type]]) => [item, shapeText(type), free.has(item)]);
  return { root, boxes: boxes.slice(1), edges, shapes };
}

export function sceneOf(view) {
  view.scene ??= build(view);
  return view.scene;
}
