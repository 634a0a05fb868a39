// The pieces that the details are made of.

import { html, svg } from "./dom.js";
import { typeText } from "./model.js";

const MOST_LISTED = 40;

export function atMost(entries, draw, most = MOST_LISTED) {
  const rest = entries.length - most;
  return [...entries.slice(0, most).flatMap(draw), rest > 0 ? html("p", { class: "caption" }, `and ${rest} more`) : ""];
}

export function pairs(rows) {
  const present = rows.filter(([, value]) => value);
  const cells = present.flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, ...[value].flat())]);
  return cells.length ? [html("dl", {}, ...cells)] : [];
}

export function part(heading, contents) {
  const kind = heading.toLowerCase().replace(/\W+/g, "-");
  return contents.some(Boolean) ? [html("div", { class: `part ${kind}` }, html("h4", {}, heading), ...contents)] : [];
}

/** Rows of a label and two values, under the names of the two sides. Those that differ stand out. */
export function columns(names, rows) {
  if (!rows.length) return [];
  const head = html(
    "tr",
    {},
    html("td"),
    ...names.map((name) => html("th", { scope: "col", title: name.at(-1).textContent }, ...name)),
  );
  const body = rows.map(([label, first, second]) => {
    const cells = [first, second].map((value) => html("td", {}, value ?? "\u2014"));
    return html("tr", { class: first === second ? "" : "differs" }, html("th", {}, label), ...cells);
  });
  return [html("table", {}, head, ...body)];
}

export const sideName = (index, title) => [
  html("span", { class: `side side-${index}` }, "AB"[index]),
  html("span", {}, title),
];

function histogram({ histogram: bars, range }) {
  const outline = bars.map((height, index) => `M${index + 0.08} 100h.84v${height && -Math.max(height, 3)}h-.84z`);
  const attributes = { viewBox: `0 0 ${bars.length} 100`, preserveAspectRatio: "none", role: "img" };
  return html(
    "div",
    { class: "histogram" },
    svg("svg", { ...attributes, "aria-label": "Histogram" }, svg("path", { d: outline.join("") })),
    html("div", { class: "ends" }, ...range.map((end) => html("span", {}, end))),
  );
}

export function weightCard(role, weight, side = []) {
  const { name = "", type, facts = [], encoding = [] } = weight;
  return html(
    "div",
    { class: "weight" },
    html("div", {}, ...side.slice(0, 1), html("span", { class: "label" }, role), " ", html("code", {}, typeText(type))),
    html("div", { class: "caption weight-name", title: name }, name),
    weight.histogram ? histogram(weight) : "",
    html(
      "p",
      { class: "figures" },
      ...facts.map(([label, value]) => html("span", {}, html("i", {}, label), ` ${value}`)),
    ),
    ...pairs(encoding),
  );
}
