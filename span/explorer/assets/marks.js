// An overlay's colours and figures, for one expression or for a group of them.

const TONES = ["good", "heat", "warn", "bad"];
const LEVELS = { good: 0.35, warn: 0.55, bad: 0.65 };
const PREFIXES = ["n", "\u00b5", "m", "", "k", "M", "G", "T"];

function withUnit(amount, unit) {
  if (!unit) return amount.toExponential(1);
  const thousands = Math.min(Math.max(Math.floor(Math.log10(amount * 1.0005) / 3), -3), 4);
  return `${Number((amount / 1000 ** thousands).toPrecision(3))} ${PREFIXES[thousands + 3]}${unit}`;
}

export class Marks {
  constructor(overlay) {
    this.unit = overlay?.unit;
    this.byExpr = new Map();
    for (const [expr, tone, amount, badge, note] of overlay?.marks ?? []) {
      this.byExpr.set(expr, [...(this.byExpr.get(expr) ?? []), { tone, amount, badge, note }]);
    }
    this.largestSingle = this.largest([...this.byExpr.keys()].map((expr) => [expr]));
    this.largestChild = new Map();
  }

  /** The worst tone among these expressions, with their total or their greatest amount. Null if none is marked. */
  of(exprs) {
    let worst = null;
    let amount = 0;
    for (const mark of this.byExpr.size ? exprs.flatMap((expr) => this.byExpr.get(expr) ?? []) : []) {
      amount = this.unit ? amount + mark.amount : Math.max(amount, mark.amount);
      if (!worst || TONES.indexOf(mark.tone) > TONES.indexOf(worst.tone)) worst = mark;
    }
    return worst && { ...worst, amount, badge: worst.tone === "heat" ? withUnit(amount, this.unit) : worst.badge };
  }

  largest(groups) {
    return groups.reduce((most, exprs) => Math.max(most, this.of(exprs)?.amount ?? 0), 0);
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
