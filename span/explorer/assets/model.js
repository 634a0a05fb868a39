// The page's data, with the indexes that link its parts. Expressions are known by their number in a view.

import { byId } from "./dom.js";

export const data = JSON.parse(byId("data").textContent);

export const lineKey = (file, line) => `${file}:${line}`;

/** The innermost frame in the model's own code. */
export const locationOf = (origin) => origin.frames.findLast(([file]) => !data.files[file].library);

export const placeText = ([file, line]) => `${data.files[file].name}:${line}`;

function addTo(map, key, value) {
  const values = map.get(key);
  if (!values) map.set(key, [value]);
  else if (values.at(-1) !== value) values.push(value);
}

function indexView(view) {
  view.byOrigin = new Map();
  view.byLine = new Map();
  view.exprs.forEach((expr, number) => {
    for (const field of ["origins", "absorbed", "operands", "weights", "attrs", "notes"]) expr[field] ??= [];
    for (const origin of [...expr.origins, ...expr.absorbed]) {
      addTo(view.byOrigin, origin, number);
      for (const [file, line] of data.origins[origin].frames) addTo(view.byLine, lineKey(file, line), number);
    }
  });
  view.items.forEach((item, number) => {
    Object.assign(item, { number, parent: view.items[item.parent], children: [], exprs: [], edges: new Map() });
    item.label ??= "";
    item.depth = item.parent ? item.parent.depth + 1 : 0;
    item.open = !item.parent;
    item.parent?.children.push(item);
    if (item.expr < 0) return;
    view.exprs[item.expr].item = item;
    for (let holder = item; holder; holder = holder.parent) holder.exprs.push(item.expr);
  });
  for (const user of view.exprs) {
    for (const operand of user.operands) addEdge(view.exprs[operand], user);
  }
}

/** An edge belongs to the smallest group that holds both its ends, and joins two of that group's children. */
function addEdge(operand, user) {
  let [from, to] = [operand.item, user.item];
  while (from.parent !== to.parent) {
    if (from.depth > to.depth) from = from.parent;
    else to = to.parent;
  }
  from.parent.edges.set(`${from.number} ${to.number}`, { from, to, type: operand.type });
}

/** The expressions of `other` that share a source node with these of `view`. */
export function counterparts(view, exprs, other) {
  const origins = exprs.flatMap((number) => [...view.exprs[number].origins, ...view.exprs[number].absorbed]);
  return [...new Set(origins)].flatMap((origin) => other.byOrigin.get(origin) ?? []);
}

for (const origin of data.origins) origin.frames ??= [];
data.views.forEach(indexView);
