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
  return filled(document.createElementNS(byId("graph").namespaceURI, tag), attributes, children);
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
