// A selector says what is selected, in words that an address can keep: { expr: 12 }, { line: "net.py:42" }.

import { marksOf } from "./marks.js";
import { data, placeText } from "./model.js";
import { counterparts, twinOf, wholeNode } from "./pairing.js";
import { find, matchingItems } from "./search.js";

/** An address may be mistyped, and `list["length"]` is no entry. */
export const entryOf = (list, number) => (/^\d+$/.test(number) ? list[Number(number)] : undefined);

function found(view, query) {
  const exact = find(view, query);
  return exact.length || !query.trim() ? exact : matchingItems(view, query.trim()).flatMap((item) => item.exprs);
}

const SELECTORS = {
  expr: (view, number) => (entryOf(view.exprs, number) ? [Number(number)] : []),
  group: (view, number) => entryOf(view.items, number)?.exprs ?? [],
  node: (view, number) => view.byOrigin.get(Number(number)) ?? [],
  line: (view, place) => [...view.byLine].flatMap(([key, exprs]) => (placeText(key.split(":")) === place ? exprs : [])),
  find: found,
};

export function selectorIn(address) {
  const kind = [...Object.keys(SELECTORS), "finding"].find((name) => address.has(name));
  return kind ? { [kind]: address.get(kind) } : {};
}

export const findingOf = (selector, overlay) => (overlay ? entryOf(marksOf(overlay), selector.finding) : undefined);

/** For each view, the expressions that a selector in `view` stands for. */
export function selectionsOf(selector, view, overlay) {
  const [[kind, value] = []] = Object.entries(selector);
  const given = new Map();
  if (Object.hasOwn(SELECTORS, kind)) given.set(view, SELECTORS[kind](view, value));
  findingOf(selector, overlay)?.at.forEach((expr, side) => {
    const marked = data.views[overlay.views[side]];
    if (expr >= 0 && !given.has(marked)) given.set(marked, wholeNode(marked, expr));
  });
  const [[source, exprs] = [view, []]] = given;
  const group = entryOf(view.items, selector.group);
  const inView = (other) =>
    given.get(other) ?? (group && twinOf(group, other))?.exprs ?? counterparts(source, exprs, other);
  return new Map(data.views.map((other) => [other, new Set(inView(other))]));
}

/** The largest items under `group` that are selected whole. */
export function selectedItems(group, selected) {
  return group.children.flatMap((item) => {
    if (!item.exprs.some((expr) => selected.has(expr))) return [];
    return item.exprs.every((expr) => selected.has(expr)) ? [item] : selectedItems(item, selected);
  });
}
