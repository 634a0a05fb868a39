// The page's data, with the indexes that link its parts. Expressions are known by their number in a view.

import { addTo, byId, counted } from "./dom.js";

export const data = JSON.parse(byId("data").textContent);

const LISTS = ["origins", "absorbed", "operands", "updates", "constants", "weights", "attrs", "encoding"];
const NONE = Object.freeze([]);

export const lineKey = (file, line) => `${file}:${line}`;

/** The innermost frame in the model's own code. */
export const locationOf = (origin) => origin.frames.findLast(([file]) => !data.files[file].library);

export const placeText = ([file, line]) => `${data.files[file].name}:${line}`;

/** Equal for the expressions of one source node. */
export const nodeOf = (expr) => expr.origins[0] ?? expr;

/** The sizes and the dtype in a tensor's type, or null for any other type. */
export function tensorOf(type) {
  const [, sizes, dtype] = /^Tensor\[\((.*?),?\), (\w+)\]$/.exec(type) ?? [];
  return dtype ? { sizes: sizes.split(/, (?![^(]*\))/).filter(Boolean), dtype } : null;
}

export function typeText(type) {
  const tensor = tensorOf(type);
  return tensor ? `${tensor.dtype}[${tensor.sizes.join(", ")}]` : type;
}

export function nodeCount(view, exprs) {
  const computed = exprs.map((number) => view.exprs[number]).filter((expr) => !expr.end);
  return new Set(computed.map(nodeOf)).size;
}

export function captionOf(item) {
  const expr = item.view.exprs[item.expr];
  item.caption ??= expr ? (tensorOf(expr.type)?.dtype ?? "") : counted(nodeCount(item.view, item.exprs), "node");
  return item.caption;
}

/** The labels of the groups around an item, the outermost first. */
export function pathOf(item) {
  const labels = [];
  for (let holder = item.parent; holder?.parent; holder = holder.parent) {
    if (holder.kind !== "range") labels.unshift(holder.label);
  }
  return labels;
}

/** The item that bears the name of an expression's source node. */
export function namedItem(expr) {
  let { item } = expr;
  while (item.parent.kind === "node") item = item.parent;
  return item.parent.kind === "control" && !expr.end ? item.parent : item;
}

export const selectorOf = (item) => (item.expr >= 0 ? { expr: item.expr } : { group: item.number });

/** The box in which an item shows: itself, or the outermost folded group around it. */
export function shownItem(item) {
  let shown = item;
  for (let holder = item.parent; holder; holder = holder.parent) if (!holder.open) shown = holder;
  return shown;
}

export function setOpen(item, open) {
  if (item.open === open || !item.children.length) return;
  item.open = open;
  item.view.scene = null;
}

function indexExprs(view) {
  Object.assign(view, { byOrigin: new Map(), byLine: new Map() });
  view.exprs.forEach((expr, number) => {
    for (const field of LISTS) expr[field] ??= NONE;
    expr.number = number;
    expr.users = [];
    for (const origin of [...expr.origins, ...expr.absorbed]) {
      addTo(view.byOrigin, origin, number);
      for (const [file, line] of data.origins[origin].frames) addTo(view.byLine, lineKey(file, line), number);
    }
  });
  for (const user of view.exprs) {
    for (const [, source] of user.operands) view.exprs[source].users.push(user);
  }
}

function indexItems(view) {
  view.items.forEach((item, number) => {
    const parent = view.items[item.parent];
    item.view = view;
    item.number = number;
    item.parent = parent;
    item.label ??= "";
    item.depth = parent ? parent.depth + 1 : 0;
    item.open = !parent;
    item.children = [];
    item.exprs = [];
    parent?.children.push(item);
    if (item.expr < 0) return;
    view.exprs[item.expr].item = item;
    for (let holder = item; holder; holder = holder.parent) holder.exprs.push(item.expr);
  });
}

for (const origin of data.origins) origin.frames ??= NONE;
data.views.forEach((view, number) => {
  view.number = number;
  indexExprs(view);
  indexItems(view);
});
