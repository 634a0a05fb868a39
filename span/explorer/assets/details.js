// What is known of the selection.

import { byId, counted, html } from "./dom.js";
import { data, placeText } from "./model.js";

const MOST_LISTED = 40;

function part(heading, pairs) {
  const present = pairs.filter(([, value]) => value);
  const rows = present.flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, ...[value].flat())]);
  return rows.length ? [html("h3", {}, heading), html("dl", {}, ...rows)] : [];
}

function atMost(entries, draw) {
  const rest = entries.length - MOST_LISTED;
  return [...entries.slice(0, MOST_LISTED).flatMap(draw), rest > 0 ? html("p", {}, `and ${rest} more`) : ""];
}

function originPart(page, number, heading) {
  const { node, op, scope, frames, recovered } = data.origins[number];
  const stack = frames.map((frame) => {
    const text = placeText(frame) + (frame[2] ? ` in ${frame[2]}` : "");
    if (data.files[frame[0]].library) return html("div", { class: "caption" }, text);
    return html("a", { href: page.addressOf({ line: placeText(frame) }) }, text);
  });
  return part(recovered ? "Earlier node" : heading, [
    ["name", node],
    ["op", op],
    ["module", scope && html("a", { href: page.addressOf({ find: scope }) }, scope)],
    ["stack", stack.length && stack],
  ]);
}

function exprParts(page, number) {
  const { exprs, weights } = page.view;
  const expr = exprs[number];
  const link = (operand) =>
    html("a", { href: page.addressOf({ expr: operand }) }, `${exprs[operand].op}: ${exprs[operand].type}`);
  const operands = expr.operands.length && atMost(expr.operands, link);
  return [
    ...part(expr.op, [["span", expr.name], ["type", expr.type], ["operands", operands], ...expr.notes, ...expr.attrs]),
    ...atMost(expr.origins, (origin, index) => originPart(page, origin, index ? "Fused node" : "Source node")),
    ...atMost(expr.absorbed, (origin) => originPart(page, origin, "Also stands for")),
    ...atMost(expr.weights, (weight) => part("Weight", Object.entries(weights[weight]))),
  ];
}

function groupParts(page, numbers, heading) {
  const exprs = numbers.map((number) => page.view.exprs[number]);
  const counts = new Map();
  for (const { op } of exprs) counts.set(op, (counts.get(op) ?? 0) + 1);
  const commonest = [...counts].sort((a, b) => b[1] - a[1]).slice(0, MOST_LISTED);
  return part(
    heading,
    commonest.map(([op, count]) => [op, String(count)]),
  );
}

function overlayParts(page, numbers) {
  const marks = numbers.flatMap((number) => page.marks.byExpr.get(number) ?? []);
  const worst = page.marks.of(numbers);
  const notes = [...new Set(marks.filter((mark) => mark.tone === worst.tone && mark.note).map((mark) => mark.note))];
  if (!worst) return [];
  return [html("h3", {}, `${page.overlay.name}: ${worst.badge}`), ...atMost(notes, (note) => html("p", {}, note))];
}

export function renderDetails(page) {
  const { exprs } = page.view;
  const numbers = [...page.selected].sort((a, b) => a - b);
  let parts = overlayParts(page, numbers);
  if (!numbers.length) {
    const hint = "Select a module, a line or a box: it lights up in every pane. Double-click a group to unfold it.";
    const ends = exprs.flatMap((expr) => expr.notes.slice(0, 1).map(([role, name]) => [role, `${name}: ${expr.type}`]));
    parts = [html("p", {}, hint), ...part(counted(exprs.length, "expression"), ends.slice(0, MOST_LISTED))];
  } else if (numbers.every((number) => exprs[number].origins[0] === exprs[numbers[0]].origins[0])) {
    parts.push(...exprParts(page, numbers.at(-1)));
    if (numbers.length > 1) parts.push(...groupParts(page, numbers, "All that this node became"));
  } else {
    parts.push(...groupParts(page, numbers, counted(numbers.length, "expression")));
  }
  byId("details").replaceChildren(...parts);
}
