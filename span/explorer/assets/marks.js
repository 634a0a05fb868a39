// An overlay's colours and figures in one view, for one expression or for a group of them.

import { addTo, greatest, withUnit } from "./dom.js";
import { nodeCount, nodeOf } from "./model.js";

const TONES = ["good", "heat", "warn", "bad"];
const LEVELS = { good: 0.35, warn: 0.55, bad: 0.6 };

/** An overlay's marks by their fields' names. `at` has the mark's expression on each of the two sides, or -1. */
export function marksOf(overlay) {
  overlay.named ??= overlay.marks.map(
    ([first, second, tone, amount, badge = "", note = "", title = "", facts = []]) => {
      const figure = overlay.unit ? withUnit(amount, overlay.unit) : amount.toExponential(1);
      return {
        at: [first, second],
        tone,
        amount,
        badge: tone === "heat" && amount ? figure : badge,
        note,
        title,
        facts,
      };
    },
  );
  return overlay.named;
}

export const worstFirst = (a, b) => TONES.indexOf(b.tone) - TONES.indexOf(a.tone) || b.amount - a.amount;

export class Marks {
  constructor(overlay, view) {
    Object.assign(this, { overlay, view, byExpr: new Map(), largestChild: new Map() });
    for (const mark of overlay ? marksOf(overlay) : []) {
      const here = mark.at.find((expr, side) => expr >= 0 && overlay.views[side] === view.number);
      if (here !== undefined) addTo(this.byExpr, here, mark);
    }
    this.largestSingle = this.largest([...this.byExpr.keys()].map((expr) => [expr]));
  }

  on(exprs) {
    return this.byExpr.size ? exprs.flatMap((expr) => this.byExpr.get(expr) ?? []) : [];
  }

  /** The total of these expressions' amounts, or the greatest where they have no unit. */
  amount(exprs) {
    const amounts = this.on(exprs).map((mark) => mark.amount);
    return this.overlay?.unit ? amounts.reduce((sum, amount) => sum + amount, 0) : greatest(amounts);
  }

  largest(groups) {
    return greatest(groups.map((exprs) => this.amount(exprs)));
  }

  /** The worst tone among these expressions, and a few words for it. Null if there is nothing to say. */
  of(exprs) {
    const marks = this.on(exprs).filter((mark) => mark.tone !== "heat" || mark.amount);
    if (!marks.length) return null;
    const { tone } = marks.reduce((worst, mark) => (worstFirst(worst, mark) > 0 ? mark : worst));
    const amount = this.amount(exprs);
    const { unit } = this.overlay;
    if (tone === "heat") return { tone, amount, badge: unit ? withUnit(amount, unit) : amount.toExponential(1) };
    return { tone, amount, badge: this.tally(exprs, tone) };
  }

  /** "10 of 30 refused", or the word alone for a single node. */
  tally(exprs, tone) {
    const hasTone = (mark) => mark.tone === tone;
    const words = new Set(
      this.on(exprs)
        .filter(hasTone)
        .map((mark) => mark.badge),
    );
    const word = words.size === 1 ? [...words][0] : "marked";
    const all = exprs.map((number) => this.view.exprs[number]);
    const marked = all.filter(({ number }) => this.byExpr.get(number)?.some(hasTone));
    const [some, total] = this.overlay.countsOps
      ? [marked.length, all.filter((expr) => !expr.end).length]
      : [new Set(marked.map(nodeOf)).size, nodeCount(this.view, exprs)];
    return total > 1 ? `${some} of ${Math.max(total, some)} ${word}` : [...words].join(", ");
  }

  /** Heat is relative to what stands beside it: an item's siblings, a file's lines, or all expressions. */
  paint(element, exprs, largest = this.largestSingle) {
    const mark = this.of(exprs);
    if (mark) {
      element.dataset.tone = mark.tone;
      element.style.setProperty("--level", LEVELS[mark.tone] ?? Math.min(Math.sqrt(mark.amount / largest), 1));
    }
    return mark;
  }

  paintItem(element, item) {
    const { parent } = item;
    if (!this.largestChild.has(parent)) {
      this.largestChild.set(parent, this.largest(parent.children.map((child) => child.exprs)));
    }
    return this.paint(element, item.exprs, this.largestChild.get(parent));
  }
}
