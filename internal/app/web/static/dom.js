// Builds elements. Strings become text nodes, so text from a trace is never read as markup.

const svgSpace = "http://www.w3.org/2000/svg";

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | (() => void)>} Attributes A function is a listener. */

/**
 * @template {Element} T
 * @param {T} element
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, String(value));
  }
  element.append(...nodesOf(children));
  return element;
}

/** @param {(Child | Child[])[]} children */
function nodesOf(children) {
  return children.flat().flatMap((child) => (child instanceof Node ? child : child || child === 0 ? String(child) : []));
}

/** @param {string} tag @param {Attributes} attributes @param {(Child | Child[])[]} children */
export const html = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);

/** @param {string} tag @param {Attributes} attributes @param {(Child | Child[])[]} children */
export const svg = (tag, attributes = {}, ...children) => build(document.createElementNS(svgSpace, tag), attributes, children);

/**
 * Finds an element of index.html.
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} type
 */
export function byId(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`the page lacks #${id}`);
  return element;
}

/** @param {string} id @param {() => void} act */
export const onClick = (id, act) => byId(id, HTMLElement).addEventListener("click", act);

/**
 * Replaces an element's children. If the focus was on a button among them, it goes to the one that
 * takes its place, so that a keyboard user does not lose their place.
 * @param {Element} parent
 * @param {(Child | Child[])[]} children
 */
export function fill(parent, ...children) {
  const focused = document.activeElement?.closest("button");
  const place = focused ? [...parent.querySelectorAll("button")].indexOf(focused) : -1;
  parent.replaceChildren(...nodesOf(children));
  parent.querySelectorAll("button")[place]?.focus({ preventScroll: true });
}

/** @type {WeakMap<Element, string>} */
const shown = new WeakMap();

/**
 * Reports whether an element was last drawn from other data. Left alone, it keeps its selection.
 * @param {Element} element
 * @param {unknown} data
 */
export function isStale(element, data) {
  const [before, now] = [shown.get(element), JSON.stringify(data)];
  shown.set(element, now);
  return before !== now;
}

/**
 * Shows a layer of the server's picture, in which it has escaped all foreign text.
 * @param {Element} parent
 * @param {string} markup
 */
export function showLayer(parent, markup) {
  if (!isStale(parent, markup)) return;
  const parsed = new DOMParser().parseFromString(`<svg xmlns="${svgSpace}">${markup}</svg>`, "image/svg+xml");
  parent.replaceChildren(...parsed.documentElement.children);
}

/** @param {string} label @param {() => void} click @param {string} [title] */
export const link = (label, click, title) => html("button", { type: "button", class: "link", click, title }, label);

/** @param {string} tone @param {(Child | Child[])[]} children */
export const notice = (tone, ...children) => html("p", { class: `notice ${tone}` }, ...children);

/** @param {(Child | Child[])[]} children */
export const empty = (...children) => html("p", { class: "empty" }, ...children);

/** @param {(Child | Child[])[]} children */
export const faint = (...children) => html("span", { class: "faint" }, ...children);

/**
 * Scrolls a box, and not the page, so that an element within it shows.
 * @param {Element} box
 * @param {Element | null} element
 */
export function scrollWithin(box, element) {
  if (!element) return;
  const [outer, inner] = [box.getBoundingClientRect(), element.getBoundingClientRect()];
  box.scrollTop += Math.min(inner.top - outer.top - 4, Math.max(0, inner.bottom - outer.bottom + 4));
}

/** @param {string[]} notes */
export const noteList = (notes) =>
  html(
    "ul",
    { class: "notes" },
    notes.map((note) => html("li", {}, note)),
  );

/**
 * Writes a rule so that it breaks after commas. Given another, it marks the parts that that lacks.
 * @param {string} text
 * @param {string} [other]
 */
export function ruleCode(text, other) {
  const partsOf = (/** @type {string} */ rule) => rule.split(/([ ,]+)/);
  const same = new Set(partsOf(other ?? text));
  const parts = partsOf(text).map((part, i) => (i % 2 ? [part, html("wbr")] : same.has(part) ? part : html("mark", {}, part)));
  return html("code", {}, ...parts);
}

/** @param {HTMLSelectElement | HTMLDataListElement} select @param {string[]} names @param {string} [blank] The label of the empty name. */
export function setOptions(select, names, blank) {
  if (isStale(select, names)) select.replaceChildren(...names.map((name) => new Option(name || blank, name)));
}
