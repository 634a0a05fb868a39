// Finding by any part of a name or an op, and by the rules of `mod.find`, which span/provenance/search.py states.

import { counted } from "./dom.js";
import { captionOf, data, nodeOf, pathOf, selectorOf } from "./model.js";

const dotted = (path) => `.${path.replaceAll("/", ".").replace(/^\.+|\.+$/g, "")}.`;
const plain = (text) => text.toLowerCase().replaceAll("/", ".");

export function find(view, query) {
  const scope = dotted(query);
  const place = /^(.+):([0-9]{1,9})$/.exec(query.replaceAll("\\", "/"));
  const ending = place && `/${place[1].replace(/^\.\//, "").replace(/^\/+/, "")}`;
  // The page keeps no absolute paths, so a query may also be longer than a file's name.
  const isFile = ({ name }) => `/${name}`.endsWith(ending) || (place[1].startsWith("/") && ending.endsWith(`/${name}`));
  const atPlace = ([file, line]) => line === Number(place[2]) && isFile(data.files[file]);

  const named = (origin) =>
    origin.node === query ||
    (origin.scope && dotted(origin.scope).startsWith(scope)) ||
    (place && origin.frames.some(atPlace));
  const nested = (origin) => origin.scope && dotted(origin.scope).includes(scope);

  function search(matches) {
    const hits = data.origins.map(matches);
    const hit = (origin) => hits[origin];
    const found = view.exprs.filter((expr) => expr.name === query || expr.origins.some(hit) || expr.absorbed.some(hit));
    return found.map((expr) => expr.number);
  }

  const found = search(named);
  return found.length ? found : search(nested);
}

const resultOf = (control) => control.children.find(({ kind }) => kind === "result") ?? control;

/** An item's label, then its ops, then all its other names. */
function textsOf(item) {
  // A branch or a loop answers for the box at which its results meet.
  if (item.kind === "result") return [item.label];
  const own = item.kind === "control" ? [resultOf(item)] : [item];
  const exprs = own
    .flatMap((one) => (one.kind === "node" || one.expr >= 0 ? one.exprs : []))
    .map((at) => item.view.exprs[at]);
  let [ops, names] = [exprs.length ? (item.caption ?? "") : "", item.scope ?? ""];
  for (const expr of exprs) {
    ops += ` ${expr.op}`;
    names += ` ${expr.name ?? ""}`;
    for (const number of [...expr.origins, ...expr.absorbed]) {
      const { node = "", op = "", scope = "" } = data.origins[number];
      names += ` ${node} ${op} ${scope}`;
    }
  }
  return [item.label, `${item.label} ${ops}`, `${item.label} ${ops} ${names}`].map(plain);
}

/** The modules and nodes that hold every word of the query: the closest first, and else in the model's order. */
export function matchingItems(view, query) {
  const whole = plain(query);
  const words = whole.split(/\s+/);
  const ranks = [[], [], [], []];
  const visit = (item, covered) => {
    item.texts ??= item.kind === "range" ? [] : textsOf(item);
    const rank = item.texts.findIndex((text) => words.every((word) => text.includes(word)));
    // The parts of a loop's own node have its name, and are no further results.
    const isCovered = rank === 2 && item.expr >= 0 && nodeOf(view.exprs[item.expr]) === covered;
    if (rank >= 0 && !isCovered) ranks[item.texts[0] === whole ? 0 : rank + 1].push(item);
    const node = rank >= 0 && item.kind === "control" ? nodeOf(view.exprs[resultOf(item).exprs[0]]) : covered;
    for (const child of rank >= 0 && item.kind === "node" ? [] : item.children) visit(child, node);
  };
  for (const item of view.items[0].children) visit(item);
  return ranks.flat();
}

/** What the list of results shows. All that `mod.find` gives is one of them, after the items with that very label. */
export function results(view, query) {
  const items = matchingItems(view, query);
  const exact = new Set(find(view, query));
  const same = items.findIndex((item) => {
    const held = item.exprs.filter((expr) => exact.has(expr)).length;
    return held > 0 && held === exact.size && (held === item.exprs.length || item.label === query);
  });
  if (same > 0) items.unshift(...items.splice(same, 1));
  const whole = { view, selector: { find: query }, label: query, path: [], caption: counted(exact.size, "op") };
  const entry = (item) => ({
    view,
    selector: selectorOf(item),
    label: item.label,
    path: pathOf(item),
    caption: captionOf(item),
  });
  const labelled = items.filter(({ label }) => plain(label) === plain(query)).length;
  return items.map(entry).toSpliced(labelled, 0, ...(exact.size && same < 0 ? [whole] : []));
}
