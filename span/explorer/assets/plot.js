// An overlay's curve. A click selects the mark of the nearest point.

import { clamp, greatest, html, svg } from "./dom.js";
import { marksOf } from "./marks.js";

const [PLOT_HEIGHT, PLOT_TOP, PLOT_BOTTOM] = [74, 8, 66];
const MOST_DOTS = 200;

const extent = (values) => [
  -greatest(
    values.map((value) => -value),
    -Infinity,
  ),
  greatest(values, -Infinity),
];

/** The ends of the vertical axis. A logarithmic one runs between whole powers of ten. */
function verticalAxis({ points, log, bound }) {
  const values = [bound, ...points.map(([, y]) => y)].filter((y) => Number.isFinite(y) && (!log || y > 0));
  const [low, high] = values.length ? extent(log ? values.map(Math.log10) : values) : [log ? -7 : 0, 0];
  if (!log) return { low, high: high > low ? high : low + 1, text: (y) => String(Number(y.toPrecision(3))) };
  return { low: Math.floor(low), high: Math.max(Math.ceil(high), Math.floor(low) + 2), text: (power) => `1e${power}` };
}

export function plotted(page, plot) {
  const { low, high, text } = verticalAxis(plot);
  const [first, last] = extent(plot.points.map(([x]) => x));
  const across = (x) => (100 * (x - first)) / (last - first || 1);
  // What is off the scale lies on the floor or the ceiling. What is no number is a cross, which the curve passes by.
  const up = (y) =>
    y === "NaN" ? 0.5 : clamp(((plot.log ? Math.log10(Math.max(y, 0)) : Number(y)) - low) / (high - low), 0, 1);
  const marks = marksOf(page.overlay);
  const level = (y) => PLOT_BOTTOM - up(y) * (PLOT_BOTTOM - PLOT_TOP);
  const points = plot.points.map(([x, y, mark]) => ({ x: across(x), y: level(y), mark, isNumber: y !== "NaN" }));
  const [numbers, others] = [true, false].map((wanted) => points.filter(({ isNumber }) => isNumber === wanted));

  const line = (kind, x1, y1, x2, y2) => svg("line", { class: kind, x1: `${x1}%`, y1, x2: `${x2}%`, y2 });
  const curve = svg("polyline", { class: "curve", points: numbers.map(({ x, y }) => `${x},${y}`).join(" ") });
  const stretched = svg("svg", { viewBox: `0 0 100 ${PLOT_HEIGHT}`, preserveAspectRatio: "none" }, curve);
  const isChosen = ({ mark }) => page.isChosen(marks[mark]);
  const dot = (kind, r) => (point) => svg("circle", { class: kind, cx: `${point.x}%`, cy: point.y, r });
  const area = svg(
    "svg",
    { class: "area", height: PLOT_HEIGHT, role: "img", "aria-label": plot.title },
    ...[PLOT_TOP, PLOT_BOTTOM].map((y) => line("gridline", 0, y, 100, y)),
    ...(plot.rule ? [line("rule", across(plot.rule[0]), PLOT_TOP, across(plot.rule[0]), PLOT_BOTTOM)] : []),
    ...(plot.bound === null ? [] : [line("bound", 0, level(plot.bound), 100, level(plot.bound))]),
    stretched,
    ...(points.length <= 40 ? numbers.map(dot("point", 2)) : []),
    ...others.slice(0, MOST_DOTS).map(({ x, y }) => svg("text", { class: "cross", x: `${x}%`, y: y + 4 }, "\u00d7")),
    ...points.filter(isChosen).slice(0, MOST_DOTS).map(dot("chosen", 3.5)),
  );
  area.addEventListener("click", ({ clientX }) => {
    const { left, width } = area.getBoundingClientRect();
    const distance = ({ x }) => Math.abs(left + (x * width) / 100 - clientX);
    const [nearest] = points.filter(({ mark }) => mark >= 0).sort((a, b) => distance(a) - distance(b));
    if (nearest) page.select({ finding: nearest.mark });
  });

  const pair = (kind, ...words) => html("div", { class: kind }, ...words.map((word) => html("span", {}, word)));
  const rule = plot.rule ? html("span", { class: "legend" }, plot.rule[1]) : "";
  return html(
    "figure",
    { class: "plot" },
    html("figcaption", {}, html("span", {}, plot.title), rule),
    pair("scale", text(high), text(low)),
    area,
    pair("ends", ...plot.ends),
  );
}
