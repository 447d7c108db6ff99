// The network. The server draws it, and this module pans it, zooms it and takes clicks.

import { byId, fill, html, isStale, onClick, showLayer } from "./dom.js";
import { ask, go, notify, showNode, state, subscribe } from "./store.js";
import { counted, some } from "./words.js";

/** @import { Condition } from "./types.js" */

const map = byId("map", SVGSVGElement);
const nodeLayer = byId("map-nodes", SVGGElement);
const layer = (/** @type {string} */ name) => byId(`map-${name}`, SVGGElement);

/** The point in the middle and the pixels to a unit, once the user has moved them. */
let camera = /** @type {{ x: number, y: number, scale: number } | undefined} */ (undefined);
/** The host that was clicked first. */
let sender = "";
/** The map's size in pixels. */
let size = { width: 1, height: 1 };
/** The drawing that shows. */
let drawn = state.drawing;

function fitted() {
  const { width = 1, height = 1 } = state.drawing ?? {};
  return { x: width / 2, y: height / 2, scale: Math.min(size.width / width, size.height / height, 1.35) };
}

function aim() {
  const { x, y, scale } = camera ?? fitted();
  const [width, height] = [size.width / scale, size.height / scale];
  if (!isStale(map, [x, y, width, height]) || !(scale > 0)) return;
  map.setAttribute("viewBox", `${x - width / 2} ${y - height / 2} ${width} ${height}`);
  layer("over").style.setProperty("--sign", String(Math.max(1, 0.95 / scale)));
}

/** Zooms about a point, given in pixels from the middle. @param {number} factor */
function zoom(factor, dx = 0, dy = 0) {
  const { x, y, scale } = camera ?? fitted();
  const next = Math.min(Math.max(scale * factor, fitted().scale / 2), 4);
  camera = { x: x + dx / scale - dx / next, y: y + dy / scale - dy / next, scale: next };
  aim();
}

/** Forgets a host that was clicked, and reports whether there was one. */
export function cancelPick() {
  const had = sender !== "";
  sender = "";
  notify();
  return had;
}

/** @param {Element} group */
function nameOf(group) {
  const [node, host] = [group.getAttribute("data-node"), group.getAttribute("data-host")];
  return (node ? state.drawing?.node_names[Number(node)] : state.drawing?.host_names[Number(host)]) ?? "";
}

/** @param {Element} group */
async function choose(group) {
  const [name, from] = [nameOf(group), sender];
  if (group.hasAttribute("data-node")) return showNode(name);
  sender = from ? "" : name;
  notify();
  const found = from && from !== name && (await ask("packet", { from, to: name }));
  if (found) go({ tab: "packet", from: found.node, packet: found.packet, finding: "", order: "" });
}

/** @param {Event} event */
const groupOf = (event) => (event.target instanceof Element ? event.target.closest("[data-node], [data-host]") : null);

map.addEventListener("pointerdown", (down) => {
  if (down.button !== 0) return;
  const [start, group, over] = [camera ?? fitted(), groupOf(down), new AbortController()];
  let dragged = false;
  const drag = (/** @type {PointerEvent} */ { clientX, clientY }) => {
    const [dx, dy] = [clientX - down.clientX, clientY - down.clientY];
    dragged ||= Math.hypot(dx, dy) > 4;
    if (dragged) camera = { x: start.x - dx / start.scale, y: start.y - dy / start.scale, scale: start.scale };
    aim();
  };
  map.setPointerCapture(down.pointerId);
  map.addEventListener("pointermove", drag, { signal: over.signal });
  map.addEventListener("pointerup", () => !dragged && group && choose(group), { signal: over.signal });
  map.addEventListener("lostpointercapture", () => over.abort(), { once: true });
});

map.addEventListener("wheel", (event) => {
  event.preventDefault();
  const box = map.getBoundingClientRect();
  zoom(Math.exp(-event.deltaY / 400), event.clientX - box.x - box.width / 2, event.clientY - box.y - box.height / 2);
});

/** @type {Record<string, [number, number]>} */
const directions = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** @param {Element} group */
function centreOf(group) {
  const text = group.querySelector("text");
  return { x: Number(text?.getAttribute("x")), y: Number(text?.getAttribute("y")) };
}

/** Moves the focus to the nearest node or host in a direction. @param {Element} group @param {[number, number]} direction */
function moveFocus(group, [right, down]) {
  const from = centreOf(group);
  const distance = (/** @type {Element} */ other) => {
    const { x, y } = centreOf(other);
    const [ahead, aside] = [(x - from.x) * right + (y - from.y) * down, Math.abs((x - from.x) * down + (y - from.y) * right)];
    return ahead > 1 ? ahead + aside * (right ? 10 : 1) : Infinity;
  };
  const next = [...nodeLayer.children].reduce((best, other) => (distance(other) < distance(best) ? other : best), group);
  group.removeAttribute("tabindex");
  next.setAttribute("tabindex", "0");
  if (camera) camera = { ...camera, ...centreOf(next) };
  aim();
  if (next instanceof SVGElement) next.focus();
}

map.addEventListener("keydown", (event) => {
  const group = groupOf(event);
  if (group && event.key in directions) moveFocus(group, directions[event.key]);
  else if (group && (event.key === "Enter" || event.key === " ")) choose(group);
  else return;
  event.preventDefault();
});

onClick("map-in", () => zoom(1.6));
onClick("map-out", () => zoom(1 / 1.6));
onClick("map-fit", () => {
  camera = undefined;
  aim();
});
new ResizeObserver(([{ contentRect }]) => {
  size = contentRect;
  aim();
}).observe(map);

/** Says in words what the picture marks. @param {Condition} condition */
function conditionItems({ dead, impaired, absent, unknown }) {
  const item = (/** @type {string} */ tone, /** @type {string} */ title, /** @type {string} */ text) =>
    html("li", {}, html("span", { class: `kind ${tone}` }, title), ` ${text}`);
  const unsure = Object.keys(unknown);
  return [
    dead && item("bad", `× ${counted(dead.length, "port")} down:`, some(dead, 6)),
    ...(impaired ?? []).map(({ at, share, effect }) =>
      item("unsure", "··· Fault:", `${at}, ${effect} on ${Number((100 * share).toPrecision(3))}% of flows`),
    ),
    unsure.length > 0 && item("unsure", "? Rules not known:", `${some(unsure, 6)} (${unknown[unsure[0]]})`),
    absent && item("plain", "Not there at this time:", some(absent, 6)),
  ];
}

function hint() {
  const { node_names: nodes = [], host_names: hosts = [], link_count: links } = state.drawing ?? {};
  if (sender) return `From ${sender}: now click the host to send to.`;
  if (nodes.length === 0) return "No switch or router has been seen.";
  if (nodes.length > 1 && links === 0) return "No links are known. Give them with --topology.";
  return `Click a node for its tables${hosts.length > 1 ? ", or two hosts to trace a packet" : ""}.`;
}

subscribe(() => {
  const { drawing, moment, view } = state;
  if (!drawing) return;
  const redrawn = drawing !== drawn;
  if (redrawn) {
    showLayer(layer("links"), drawing.links);
    showLayer(nodeLayer, drawing.nodes);
    for (const group of nodeLayer.children) group.setAttribute("role", "button");
    if (!nodeLayer.querySelector("[tabindex]")) nodeLayer.firstElementChild?.setAttribute("tabindex", "0");
    drawn = drawing;
    aim();
  }
  const hintLine = byId("map-hint", HTMLElement);
  if (isStale(hintLine, [sender, view.tab, view.node]) || redrawn) {
    hintLine.textContent = hint();
    for (const group of nodeLayer.children) {
      const chosen = group.hasAttribute("data-host") ? sender : view.tab === "node" && view.node;
      group.classList.toggle("chosen", nameOf(group) === chosen);
    }
  }
  if (!moment) return;
  showLayer(layer("under"), moment.marks.under);
  showLayer(layer("over"), moment.marks.over);
  const list = byId("condition", HTMLElement);
  if (isStale(list, moment.condition)) fill(list, conditionItems(moment.condition));
});
