// The elements of a graph: boxes, the frames and headings of open groups, edges, and the shapes written beside them.

import { clamp, svg } from "./dom.js";
import { HEADING } from "./layout.js";
import { pathOf } from "./model.js";
import { fitted, shortCaption, textWidth } from "./scene.js";

// A node of several ops has the colour of the first of these that is among them.
const FAMILIES = ["layer", "normalization", "pooling", "activation", "quantization"];

function familyOf({ view, exprs, kind }) {
  if (kind === "control" || kind === "result") return "control";
  const families = kind === "node" || kind === "expr" ? exprs.map((number) => view.exprs[number].family) : ["group"];
  return FAMILIES.find((family) => families.includes(family)) ?? families.at(-1) ?? "plain";
}

function toggle(item, x, y) {
  const sign = svg("path", { d: item.open ? "M6 11h10" : "M6 11h10M11 6v10" });
  return svg("g", { class: "toggle", transform: `translate(${x} ${y})` }, svg("rect", { width: 22, height: 22 }), sign);
}

function group(item, kind, ...children) {
  const attributes = { class: kind, transform: `translate(${item.x} ${item.y})`, "data-item": item.number };
  return svg("g", { ...attributes, "data-family": familyOf(item) }, ...children);
}

function box(item, ...children) {
  const title = svg("title", {}, [...pathOf(item), item.label].join(" \u203a "));
  const element = group(item, "box", title, svg("rect", { width: item.width, height: item.height }), ...children);
  element.id = `box-${item.view.number}-${item.number}`;
  element.role = "button";
  element.ariaLabel = item.label;
  if (item.children.length) element.ariaExpanded = item.open;
  return element;
}

export function foldedBox(item, marks) {
  const element = box(item, svg("text", { class: "label", x: 12, y: 17 }, item.shortLabel));
  const room = item.width - 22;
  const badge = fitted(marks.paintItem(element, item)?.badge ?? "", room);
  const caption = fitted(shortCaption(item), badge ? room - textWidth(badge) - 8 : room);
  const isCut = badge && caption !== shortCaption(item) && caption.length < 10;
  element.append(svg("text", { class: "caption", x: 12, y: 33 }, isCut ? "" : caption));
  if (badge) element.append(svg("text", { class: "figure", x: item.width - 9, y: 33 }, badge));
  if (item.view.exprs[item.expr]?.end) element.classList.add("end");
  else element.append(svg("path", { class: "stripe", d: `M4.5 7v${item.height - 14}` }));
  if (item.children.length) element.append(toggle(item, item.width - 24, 1));
  return element;
}

export function openBox(item) {
  const element = box(item);
  element.classList.add("open");
  return element;
}

/** Drawn over the edges. Its inner group slides along, to stay on the screen. */
export function heading(item, marks) {
  const label = textWidth(item.shortLabel, true);
  const mark = marks.of(item.exprs);
  const words = mark?.badge ?? (item.kind === "node" || item.kind === "control" ? shortCaption(item) : "");
  const more = textWidth(words) <= item.width - label - 44 ? words : "";
  const width = label + (more ? textWidth(more) + 8 : 0) + 32;
  const sliding = svg(
    "g",
    {},
    svg("rect", { x: 3, y: 3, width, height: HEADING - 6 }),
    toggle(item, 3, 3),
    svg("text", { class: "label", x: 27, y: 18.5 }, item.shortLabel),
    svg("text", { class: "caption", x: 35 + label, y: 18.5 }, more),
  );
  return { item, width, sliding, element: group(item, "heading", sliding) };
}

export function edgeLine({ from, to, back, path }, isLit) {
  const [source, target] = back ? [to, from] : [from, to];
  const kind = `edge${back ? " back" : ""}${isLit ? " near" : ""}`;
  return svg("path", { class: kind, d: path, "data-from": source.number, "data-to": target.number });
}

/** Beside the edge, as far as the group around it has room. */
export function shapeLabel([{ x, y, width, height, parent }, text, toTheRight]) {
  const length = textWidth(text);
  const start = x + width / 2 + (toTheRight ? 7 : -7 - length);
  const within = parent.parent ? clamp(start, parent.x + 3, parent.x + parent.width - length - 3) : start;
  return svg("text", { class: "shape", x: within, y: y + height + 14 }, text);
}
