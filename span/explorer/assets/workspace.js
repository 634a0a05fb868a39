// The panes' sizes, which of them are open, and the theme. The browser remembers all three.

import { byId, clamp, html, onDrag } from "./dom.js";
import { data } from "./model.js";

const SMALLEST_PANE = 90;
const WIDE_SCREEN = 1400;
const KEY_STEP = 24;

/** A browser may deny a local file its storage. The page then works the same, and only forgets. */
function inStorage(action) {
  try {
    return action(localStorage);
  } catch (error) {
    if (error instanceof DOMException) return null;
    throw error;
  }
}

const recalled = (key) => inStorage((storage) => storage.getItem(`modelspan ${key}`));
const remember = (key, value) => inStorage((storage) => storage.setItem(`modelspan ${key}`, value));
// Which panes are worth their room depends on the page.
const ofPage = (key) => `${key} ${location.pathname}`;

function setUpTheme() {
  const { style } = document.documentElement;
  style.colorScheme = recalled("theme") ?? "";
  byId("theme").addEventListener("click", () => {
    const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = dark ? "light" : "dark";
    remember("theme", style.colorScheme);
  });
}

/** A handle on the side of `pane` that faces its stretching neighbour. */
function addSplitter(pane) {
  const isAcross = pane.parentElement.matches(".across");
  const sign = pane.nextElementSibling ? 1 : -1;
  const attributes = { class: "splitter", role: "separator", tabindex: 0, "data-for": pane.id };
  const splitter = html("div", { ...attributes, "aria-orientation": isAcross ? "vertical" : "horizontal" });
  splitter.ariaLabel = "Resize the pane";
  pane[sign > 0 ? "after" : "before"](splitter);
  const sizeOf = (element) => element.getBoundingClientRect()[isAcross ? "width" : "height"];
  const resize = (right, down) => {
    const size = sizeOf(pane) + sign * (isAcross ? right : down);
    pane.style.flexBasis = `${clamp(size, SMALLEST_PANE, sizeOf(pane.parentElement) - SMALLEST_PANE)}px`;
  };
  const keep = () => remember(ofPage(`size of ${pane.id}`), pane.style.flexBasis);
  pane.style.flexBasis = recalled(ofPage(`size of ${pane.id}`)) ?? "";
  splitter.addEventListener("pointerdown", (event) => event.preventDefault());
  onDrag(splitter, (_, right, down) => resize(right, down), keep);
  splitter.addEventListener("keydown", ({ key }) => {
    const step = { ArrowLeft: -KEY_STEP, ArrowUp: -KEY_STEP, ArrowRight: KEY_STEP, ArrowDown: KEY_STEP }[key];
    if (!step) return;
    resize(step, step);
    keep();
  });
  return splitter;
}

export class Workspace {
  /** `opened()` is called when the user has opened or closed a pane. */
  constructor(opened) {
    setUpTheme();
    const hasSource = data.files.some((file) => file.lines);
    // The source and the IR share a row, which on a small screen has room for one of them.
    const hasRoom = innerWidth >= WIDE_SCREEN;
    const unwanted = data.isOptimised
      ? { Source: !hasSource || !hasRoom }
      : { Source: !hasSource, IR: !hasSource || !hasRoom };
    this.splitters = new Map([...document.querySelectorAll(".sized")].map((pane) => [pane, addSplitter(pane)]));
    this.panes = [...document.querySelectorAll("[data-pane]")].map((element) => {
      const name = element.dataset.pane;
      const button = byId("toggles").appendChild(html("button", { type: "button", id: `show-${element.id}` }, name));
      const close = html("button", { type: "button", class: "close", "aria-label": `Close ${name}` }, "\u00d7");
      const pane = { element, button, open: (recalled(ofPage(name)) ?? String(!unwanted[name])) === "true" };
      element.querySelector("h2").append(close);
      for (const one of [button, close]) {
        one.addEventListener("click", () => {
          pane.open = !pane.open;
          remember(ofPage(name), pane.open);
          this.arrange();
          opened();
        });
      }
      return pane;
    });
  }

  showResults(shown) {
    byId("results-pane").hidden = !shown;
    this.arrange();
  }

  /** The findings need an overlay, and give way to the results of a search. */
  arrange(overlay = this.overlay) {
    this.overlay = overlay;
    for (const { element, button, open } of this.panes) {
      const isFindings = element.id === "findings-pane";
      button.disabled = isFindings && !overlay;
      button.ariaPressed = open && !button.disabled;
      element.hidden = !open || button.disabled || (isFindings && !byId("results-pane").hidden);
    }
    const shownIn = (holder) => [...holder.children].filter((child) => !child.hidden && !child.matches(".splitter"));
    for (const id of ["lists", "left", "bottom", "centre"]) byId(id).hidden = !shownIn(byId(id)).length;
    for (const [pane, splitter] of this.splitters) {
      const stretches = shownIn(pane.parentElement).every((sibling) => sibling.matches(".sized"));
      splitter.hidden = pane.hidden || stretches;
      pane.classList.toggle("stretched", stretches);
    }
  }
}
