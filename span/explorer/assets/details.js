// What is known of the selection, the overlay's verdict first. With nothing selected, a summary of the model.

import { byId, counted, html, withUnit } from "./dom.js";
import { atMost, columns, pairs, part, sideName, weightCard } from "./facts.js";
import { pathLabel } from "./findings.js";
import { worstFirst } from "./marks.js";
import { captionOf, data, namedItem, nodeCount, nodeOf, pathOf, placeText, selectorOf, typeText } from "./model.js";
import { ownExprs } from "./source.js";

const MOST_VERDICTS = 4;
const MOST_SPELLED = 8;
const ENDS = { input: "Inputs", output: "Outputs", state: "State" };

const chosenIn = (page, view) => [...page.selectedIn(view)].sort((a, b) => a - b).map((number) => view.exprs[number]);
const isOneNode = (exprs) =>
  exprs.length > 0 &&
  exprs.every((expr) => nodeOf(expr) === nodeOf(exprs[0]) || namedItem(expr) === namedItem(exprs[0]));
const link = (page, selector, view, ...words) => html("a", { href: page.addressOf(selector, view) }, ...words);

/** A link to an expression by its node's name, or by its op from within that node. */
function reference(page, view, expr, type, within) {
  const item = namedItem(expr);
  const name = item === within ? pathLabel([], expr.item.label) : pathLabel(pathOf(item).slice(-1), item.label);
  const selector = item.kind === "node" && item !== within ? selectorOf(item) : { expr: expr.number };
  return [link(page, selector, view, name), html("code", { class: "caption" }, type)];
}

function verdictCard(page, mark) {
  const { name, sides = [] } = page.overlay;
  const words = [mark.title || name, mark.badge].filter(Boolean).join(": ");
  const named = (index) => sideName(index, sides[index]);
  return html(
    "div",
    { class: "verdict", "data-finding": mark.tone },
    html("h3", {}, words),
    mark.note ? html("p", {}, mark.note) : "",
    / against /.test(mark.note) && sides.length
      ? html("p", { class: "order" }, ...named(0), " against ", ...named(1))
      : "",
    ...columns(
      [0, 1].map(named),
      mark.facts.filter((fact) => fact.length === 3 && fact[1] !== fact[2]),
    ),
    ...pairs(mark.facts.filter((fact) => fact.length === 2)),
  );
}

/** A line's figure, with and without what the lines that it calls add. */
function lineCosts(page, marks, numbers) {
  const frames = numbers.flatMap((number) => page.view.exprs[number].origins).flatMap((at) => data.origins[at].frames);
  const frame = frames.find((one) => placeText(one) === page.selector.line);
  if (!frame || !page.overlay.unit) return [];
  const figure = (exprs) => withUnit(marks.amount(exprs), page.overlay.unit);
  return [
    ["own", figure(ownExprs(page.view, numbers, frame))],
    ["with callees", figure(numbers)],
  ];
}

function verdicts(page, exprs) {
  if (page.finding) return [verdictCard(page, page.finding)];
  const all = [...page.selectedMarks].sort(worstFirst);
  if (isOneNode(exprs) && all.length <= MOST_VERDICTS) return all.map((mark) => verdictCard(page, mark));
  const marks = page.marksIn(page.view);
  const numbers = exprs.map((expr) => expr.number);
  const whole = marks.of(numbers);
  if (!whole) return [];
  const notes = all.filter(({ tone }) => tone === whole.tone && tone !== "heat").map(({ note }) => note);
  const reasons = [...Map.groupBy(notes.filter(Boolean), (note) => note)].map(([note, same]) => [
    `${same.length}\u00d7`,
    note,
  ]);
  const facts = [...lineCosts(page, marks, numbers), ...reasons.slice(0, MOST_SPELLED)];
  return [verdictCard(page, { ...whole, note: "", facts })];
}

function titleParts(page, view, exprs) {
  const item = page.focusIn(view);
  const isWhole = item.exprs.length === exprs.length;
  const label = isWhole ? item.label : (page.selector.line ?? page.selector.find ?? item.label);
  const holders = [];
  for (let holder = isWhole && item.parent; holder?.parent; holder = holder.parent) holders.unshift(holder);
  const crumbs = holders.flatMap((holder) => [link(page, selectorOf(holder), view, holder.label), " \u203a "]);
  const caption = isWhole ? captionOf(item) : counted(nodeCount(view, [...page.selectedIn(view)]), "node");
  const side = page.views.length > 1 ? page.named(view).slice(0, 1) : [];
  return [
    html("nav", { "aria-label": "Path" }, ...crumbs),
    html("h3", { class: "subject" }, ...side, label, " ", html("span", { class: "caption" }, caption)),
  ];
}

/** Those of a node's ops whose attributes say something about it: not the reshapes around a layer. */
function telling(exprs) {
  const described = exprs.filter((expr) => expr.attrs.length || expr.constants.length);
  const ranks = [["layer"], ["normalization", "pooling", "activation"]];
  const chosen = ranks.map((families) => described.filter((expr) => families.includes(expr.family)));
  const textOf = (expr) => JSON.stringify([expr.op, expr.attrs, expr.constants]);
  return [...new Map((chosen.find((some) => some.length) ?? described).map((expr) => [textOf(expr), expr])).values()];
}

/** All that can be set beside another model's node, by label. */
function properties(view, exprs) {
  const last = exprs.at(-1);
  const weights = exprs.flatMap((expr) => expr.weights).map(([role, number]) => [role, view.weights[number]]);
  return new Map([
    ["node", [...new Set(exprs.map((expr) => namedItem(expr).label))].join(", ")],
    ["op", exprs.map((expr) => expr.op).join(", ")],
    ["type", typeText(last.type)],
    ...last.encoding,
    ...telling(exprs).flatMap((expr) => [...expr.attrs, ...expr.constants]),
    ...weights.map(([role, { type }]) => [role || "weight", typeText(type)]),
  ]);
}

function bothParts(page) {
  const chosen = page.views.map((view) => chosenIn(page, view));
  if (chosen.length < 2 || chosen.some((exprs) => !exprs.length || exprs.length > MOST_SPELLED)) return [];
  const [first, second] = page.views.map((view, side) => properties(view, chosen[side]));
  const labels = new Set([...first.keys(), ...second.keys()]);
  const rows = [...labels].map((label) => [label, first.get(label), second.get(label)]);
  return part(
    "Both models",
    columns(
      page.views.map((view) => page.named(view)),
      rows,
    ),
  );
}

function ownParts(exprs) {
  const last = exprs.at(-1);
  const ofOp = (expr) =>
    part(exprs.length > 1 ? `Attributes of ${expr.op}` : "Attributes", pairs([...expr.attrs, ...expr.constants]));
  const ops = exprs.length <= MOST_SPELLED && exprs.map((expr) => expr.op).join(", ");
  return [
    ...pairs([["op", ops], ["type", typeText(last.type)], ...last.encoding]),
    ...telling(exprs).toReversed().slice(0, MOST_SPELLED).flatMap(ofOp),
  ];
}

/** What comes into the selection and who uses what it gives, each once. */
function flowParts(page, view, exprs) {
  const selected = page.selectedIn(view);
  const within = exprs.length === 1 && namedItem(exprs[0]);
  const outside = exprs.flatMap((expr) => expr.operands).filter(([, source]) => !selected.has(source));
  const operands = [...new Map(outside.map((operand) => [`${operand[1]} ${operand[2]}`, operand])).values()];
  const users = [...new Set(exprs.flatMap((expr) => expr.users))].filter((user) => !selected.has(user.number));
  const updates = exprs.length === 1 ? exprs[0].updates.map((source) => ["next value", source]) : [];
  const operand = ([role, source, type = view.exprs[source].type]) => {
    const [name, typed] = reference(page, view, view.exprs[source], typeText(type), within);
    return html("div", { class: "reference" }, name, typed, exprs.length === 1 ? html("i", {}, role) : "");
  };
  const consumer = (user) => html("div", { class: "reference" }, ...reference(page, view, user, user.op, within));
  return [
    ...part("Operands", atMost([...operands, ...updates], operand)),
    ...part("Consumers", atMost(users, consumer)),
  ];
}

function weightParts(page, views) {
  const cards = views.flatMap((view) => {
    const weights = new Map(chosenIn(page, view).flatMap((expr) => expr.weights.map(([role, at]) => [at, role])));
    const side = () => (views.length > 1 ? page.named(view) : []);
    return [...weights].map(([at, role], order) => ({ order, card: () => weightCard(role, view.weights[at], side()) }));
  });
  cards.sort((a, b) => a.order - b.order);
  return part(
    "Weights",
    atMost(cards, ({ card }) => card(), MOST_SPELLED),
  );
}

function originPart(page, number, heading) {
  const { node, op, scope, frames, recovered } = data.origins[number];
  const stack = frames.map((frame) => {
    const text = placeText(frame) + (frame[2] ? ` in ${frame[2]}` : "");
    if (data.files[frame[0]].library) return html("div", { class: "caption" }, text);
    return html("div", {}, link(page, { line: placeText(frame) }, page.view, text));
  });
  const module = scope && link(page, { find: scope }, page.view, scope);
  const rows = [
    ["name", node],
    ["op", op],
    ["module", module],
    ["stack", stack.length && stack],
  ];
  return part(recovered ? "Original node" : heading, pairs(rows));
}

function originParts(page, exprs) {
  const origins = [...new Set(exprs.toReversed().flatMap((expr) => expr.origins))];
  const own = exprs.at(-1).origins;
  const absorbed = [...new Set(exprs.flatMap((expr) => expr.absorbed))].filter((origin) => !origins.includes(origin));
  return [
    ...atMost(origins, (origin, index) =>
      originPart(page, origin, own.includes(origin) && index ? "Fused node" : "Source node"),
    ),
    ...atMost(absorbed, (origin) => originPart(page, origin, "Also stands for"), MOST_SPELLED),
  ];
}

function opCounts(exprs) {
  const byOp = Map.groupBy(
    exprs.filter((expr) => !expr.end),
    (expr) => expr.op,
  );
  const counts = [...byOp].sort((a, b) => b[1].length - a[1].length);
  const chip = ([op, same]) => html("span", {}, `${op} `, html("i", {}, same.length.toLocaleString("en")));
  return part("Ops", counts.length ? [html("p", { class: "figures" }, ...counts.map(chip))] : []);
}

function selectionParts(page, exprs) {
  const { view } = page;
  const both = bothParts(page);
  const isSmall = isOneNode(exprs);
  const isLacking = page.views.length > 1 && page.views.some((other) => !page.selectedIn(other).size);
  return [
    ...titleParts(page, view, exprs),
    isLacking ? html("p", { class: "caption" }, "Nothing in the other model is paired with this.") : "",
    ...(both.length ? both : isSmall ? ownParts(exprs) : []),
    ...flowParts(page, view, exprs),
    ...(isSmall || both.length ? weightParts(page, both.length ? page.views : [view]) : []),
    ...(exprs.length > MOST_SPELLED || !isSmall ? opCounts(exprs) : []),
    ...(isSmall ? originParts(page, exprs) : []),
  ];
}

function summaryParts(page, view) {
  const [elements, bytes] = view.parameters;
  const nodes = counted(nodeCount(view, view.items[0].exprs), "node");
  const end = (expr) => {
    const encoding = expr.encoding.map((pair) => pair.join(" ")).join(", ");
    return html(
      "div",
      { class: "reference" },
      ...reference(page, view, expr, typeText(expr.type)),
      html("small", {}, encoding),
    );
  };
  const ends = (role) => view.exprs.filter((expr) => expr.end && expr.op === role).map(end);
  return [
    html("h3", { class: "subject" }, ...(page.views.length > 1 ? page.named(view) : [data.title])),
    html("p", { class: "caption" }, `${nodes}, ${counted(elements, "parameter")} in ${withUnit(bytes, "B")}`),
    ...Object.entries(ENDS).flatMap(([role, heading]) => part(heading, ends(role))),
    ...opCounts(view.exprs),
  ];
}

export class Details {
  constructor(page) {
    this.page = page;
  }

  render() {
    const { page } = this;
    const exprs = chosenIn(page, page.view);
    const notes = part(
      "Notes",
      (page.overlay?.notes ?? []).map((note) => html("p", {}, note)),
    );
    const hint = html(
      "p",
      { class: "caption hint" },
      "Select a box, a module or a line. Double-click a group to unfold it.",
    );
    const parts = exprs.length
      ? [...selectionParts(page, exprs), ...notes]
      : [...notes, ...page.views.flatMap((view) => summaryParts(page, view)), hint];
    byId("details").replaceChildren(...verdicts(page, exprs), ...parts);
  }

  reveal() {
    byId("details").scrollTop = 0;
  }
}
