// Building elements. Strings only ever become text nodes.

export const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS(byId("shapes").namespaceURI, tag), attributes, children);
}

/** `text` in pieces, with a span around each match of one of the pattern's named groups. */
export function coloured(text, pattern) {
  const pieces = [];
  let position = 0;
  for (const match of text.matchAll(pattern)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name] !== undefined);
    pieces.push(text.slice(position, match.index), html("span", { class: `w-${kind}` }, match[0]));
    position = match.index + match[0].length;
  }
  return [...pieces, text.slice(position)];
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export const clamp = (value, low, high) => Math.max(Math.min(value, high), low);

export const greatest = (values, floor = 0) => values.reduce((most, value) => Math.max(most, value), floor);

export function addTo(map, key, value) {
  const values = map.get(key);
  if (!values) map.set(key, [value]);
  else if (values.at(-1) !== value) values.push(value);
}

const PREFIXES = ["n", "\u00b5", "m", "", "k", "M", "G", "T"];

export function withUnit(amount, unit) {
  const thousands = amount ? clamp(Math.floor(Math.log10(amount * 1.0005) / 3), -3, 4) : 0;
  return `${Number((amount / 1000 ** thousands).toPrecision(3))} ${PREFIXES[thousands + 3]}${unit}`.trim();
}

/** Calls `moved(event, right, down)` for each move of a pointer that went down on `element`. */
export function onDrag(element, moved, ended = () => {}) {
  element.addEventListener("pointerdown", (down) => {
    if (down.button > 1) return;
    let last = down;
    const dragging = new AbortController();
    const { signal } = dragging;
    const move = (event) => {
      moved(event, event.clientX - last.clientX, event.clientY - last.clientY);
      last = event;
    };
    window.addEventListener("pointermove", move, { signal });
    for (const end of ["pointerup", "pointercancel"]) window.addEventListener(end, () => dragging.abort(), { signal });
    signal.addEventListener("abort", ended);
  });
}
