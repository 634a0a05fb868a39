// A scrolling list that builds only the rows near the screen, so that its length costs nothing.

import { clamp, html } from "./dom.js";

const SPARE_ROWS = 40;

export class List {
  /** `draw(entry, row, index)` fills a row. `choose(entry, event)` gets a click, or a move by keyboard. */
  constructor(element, { draw, choose, key = () => false, height = 20 }) {
    Object.assign(this, { element, draw, choose, height, entries: [], cursor: -1, first: 0, last: 0 });
    this.rows = element.appendChild(html("div", { class: "rows", role: "presentation" }));
    element.addEventListener("scroll", () => this.follow());
    new ResizeObserver(() => this.follow()).observe(element);
    element.addEventListener("click", (event) => {
      const row = event.target.closest(".row");
      // A click that ends a drag over this list's text is meant to copy it.
      const copying = !getSelection().isCollapsed && element.contains(getSelection().anchorNode);
      if (row && !copying) this.moveTo(Number(row.dataset.index), event);
    });
    element.addEventListener("keydown", (event) => {
      const page = Math.floor(element.clientHeight / this.height);
      const steps = {
        ArrowDown: 1,
        ArrowUp: -1,
        PageDown: page,
        PageUp: -page,
        Home: -Infinity,
        End: Infinity,
        Enter: 0,
      };
      if (event.key in steps) this.moveTo(this.cursor + steps[event.key], event);
      else if (!key(this.entries[this.cursor], event)) return;
      event.preventDefault();
    });
  }

  /** `columns` is the length of the longest row, for a list that scrolls sideways. */
  setEntries(entries, columns = 0) {
    this.entries = entries;
    this.rows.style.height = `${entries.length * this.height}px`;
    this.rows.style.width = `${columns}ch`;
  }

  moveTo(index, event) {
    if (!this.entries.length) return;
    this.cursor = clamp(index, 0, this.entries.length - 1);
    this.reveal(this.cursor, "nearest");
    this.choose(this.entries[this.cursor], event);
    this.render();
  }

  reveal(index, how = "middle") {
    if (index < 0) return;
    const { scrollTop, clientHeight } = this.element;
    const top = index * this.height;
    this.cursor = index;
    if (top >= scrollTop && top + this.height <= scrollTop + clientHeight) return;
    const nearest = top < scrollTop ? top : top + this.height - clientHeight;
    this.element.scrollTop = how === "nearest" ? nearest : top - clientHeight / 3;
  }

  visibleRange(spare) {
    const { scrollTop, clientHeight } = this.element;
    const first = Math.max(Math.floor(scrollTop / this.height) - spare, 0);
    return [first, Math.min(Math.ceil((scrollTop + clientHeight) / this.height) + spare, this.entries.length)];
  }

  follow() {
    const [first, last] = this.visibleRange(0);
    if (first < this.first || last > this.last) this.render();
  }

  render() {
    [this.first, this.last] = this.visibleRange(SPARE_ROWS);
    const role = this.element.role === "tree" ? "treeitem" : "option";
    const rows = this.entries.slice(this.first, this.last).map((entry, offset) => {
      const index = this.first + offset;
      const row = html("div", { class: "row", role, id: `${this.element.id}-row-${index}`, "data-index": index });
      row.style.top = `${index * this.height}px`;
      row.style.height = `${this.height}px`;
      row.classList.toggle("cursor", index === this.cursor);
      this.draw(entry, row, index);
      row.ariaSelected = row.classList.contains("lit");
      return row;
    });
    this.rows.replaceChildren(...rows);
    this.element.setAttribute("aria-activedescendant", rows[this.cursor - this.first]?.id ?? "");
  }
}

/** Fills a row, and ends it with an overlay's words for it. */
export function fill(row, badge, ...children) {
  row.append(...children);
  if (badge) row.append(html("span", { class: "badge" }, badge));
}
