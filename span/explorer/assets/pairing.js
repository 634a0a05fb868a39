// What in one model stands for what in another.

import { addTo } from "./dom.js";
import { data, namedItem, nodeOf } from "./model.js";

const tables = new Map();

/** From each source node of `view` to the expressions of `other` that a report has paired with it. */
function reportedPairs(view, other) {
  const key = `${view.number} ${other.number}`;
  if (!tables.has(key)) {
    const table = new Map();
    for (const { views, marks, links = [] } of data.overlays) {
      const side = views.indexOf(view.number);
      for (const pair of views[1 - side] === other.number ? [...marks, ...links] : []) {
        if (pair[0] >= 0 && pair[1] >= 0) addTo(table, nodeOf(view.exprs[pair[side]]), pair[1 - side]);
      }
    }
    tables.set(key, table);
  }
  return tables.get(key);
}

/** The expressions of `other` for these of `view`: as a report pairs them, else by a source node or a name in common. */
export function counterparts(view, exprs, other) {
  const found = exprs.flatMap((number) => {
    const expr = view.exprs[number];
    const reported = reportedPairs(view, other).get(nodeOf(expr));
    if (reported) return reported.flatMap((twin) => wholeNode(other, twin));
    if (expr.end)
      return other.exprs.filter(({ op, name }) => op === expr.op && name === expr.name).map((x) => x.number);
    return [...expr.origins, ...expr.absorbed].flatMap((origin) => other.byOrigin.get(origin) ?? []);
  });
  return [...new Set(found)];
}

/** All that an expression's node became, short of the bodies of a branch or a loop. */
export function wholeNode(view, number) {
  const item = namedItem(view.exprs[number]);
  return item.kind === "node" ? item.exprs : [number];
}

/** The module of `other` with the same path, and of the same call where it is called more than once. */
export function twinOf(item, other) {
  const namesakes = (view) => view.items.filter(({ kind, scope }) => kind === "module" && scope === item.scope);
  return item.scope && item.kind === "module" ? namesakes(other)[namesakes(item.view).indexOf(item)] : undefined;
}
