// The network. The server draws it, and this module pans it, zooms it and takes clicks.

import { byId, fill, html, isStale, onClick, showLayer, svg } from "./dom.js";
import { ask, change, go, notify, showConnection, showNode, showsConnection, state, subscribe } from "./store.js";
import { counted, some } from "./words.js";

/** @import { Condition, Marks, Region } from "./types.js" */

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

const isLogical = () => state.view.network === "logical" && Boolean(state.drawing?.logical);
const wantedDrawing = () => (isLogical() ? state.drawing?.logical : state.drawing);

function fitted() {
  const { width = 1, height = 1 } = drawn ?? {};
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

/** Brings a region into a view that the user has zoomed. @param {Region | null | undefined} region */
function reveal(region) {
  if (!region || !camera) return;
  const { left, top, right, bottom } = region;
  const [reachX, reachY] = [size.width / camera.scale / 2, size.height / camera.scale / 2];
  if (left >= camera.x - reachX && right <= camera.x + reachX && top >= camera.y - reachY && bottom <= camera.y + reachY) return;
  const scale = Math.min(camera.scale, (0.9 * size.width) / (right - left), (0.9 * size.height) / (bottom - top));
  camera = { x: (left + right) / 2, y: (top + bottom) / 2, scale };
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
  return (node ? drawn?.node_names[Number(node)] : drawn?.host_names[Number(host)]) ?? "";
}

/** @param {Element} group */
async function choose(group) {
  const [name, from] = [nameOf(group), sender];
  if (group.hasAttribute("data-node")) return isLogical() ? undefined : showNode(name);
  sender = from ? "" : name;
  notify();
  const found = from && from !== name && (await ask("packet", { from, to: name }));
  if (found?.packet) go({ tab: "packet", from: found.node, packet: found.packet, finding: "", order: "" });
  else if (found) showConnection(from, name, "");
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

onClick("map-physical", () => change({ network: "" }));
onClick("map-logical", () => change({ network: "logical" }));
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

/** Says in words what the picture marks. @param {Condition} condition @param {string[] | null} hurt */
function conditionItems({ dead, impaired, absent, unknown }, hurt) {
  const item = (/** @type {string} */ tone, /** @type {string} */ title, /** @type {string} */ text) =>
    html("li", {}, html("span", { class: `kind ${tone}` }, title), ` ${text}`);
  const unsure = Object.keys(unknown);
  return [
    hurt?.length ? item("bad", "Lost a connection:", some(hurt, 6)) : null,
    dead && item("bad", `× ${counted(dead.length, "port")} down:`, some(dead, 6)),
    ...(impaired ?? []).map(({ at, share, effect }) =>
      item("unsure", "··· Fault:", `${at}, ${effect} on ${Number((100 * share).toPrecision(3))}% of flows`),
    ),
    unsure.length > 0 && item("unsure", "? Rules not known:", `${some(unsure, 6)} (${unknown[unsure[0]]})`),
    absent && item("plain", "Not there at this time:", some(absent, 6)),
  ];
}

function hint() {
  const { node_names: nodes = [], host_names: hosts = [], link_count: links } = drawn ?? {};
  if (sender) return `From ${sender}: now click the host to send to.`;
  if (nodes.length === 0) return "No switch or router has been seen.";
  if (isLogical()) return "OVN’s switches and routers, as at the end. Click two hosts to try a connection.";
  if (nodes.length > 1 && links === 0) return "No links are known. Give them with --topology.";
  return `Click a node for its tables${hosts.length > 1 ? ", or two hosts to try a connection" : ""}.`;
}

/** @param {Marks | undefined} marks */
function showMarks(marks) {
  showLayer(layer("under"), marks?.under ?? "");
  showLayer(layer("over"), marks?.over ?? "");
  const legend = byId("legend", HTMLElement);
  if (!marks || !isStale(legend, marks.legend)) return;
  const keys = (marks.legend ?? []).map(({ sample, meaning }) => {
    const picture = svg("svg", { viewBox: "0 0 28 14", "aria-hidden": "true" });
    showLayer(picture, sample);
    return html("span", {}, picture, meaning);
  });
  fill(legend, keys);
}

subscribe(() => {
  const { moment, answered, connection, view } = state;
  const drawing = wantedDrawing();
  if (!drawing) return;
  const kinds = byId("map-kind", HTMLElement);
  if (isStale(kinds, [isLogical(), Boolean(state.drawing?.logical)])) {
    kinds.hidden = !state.drawing?.logical;
    for (const [i, button] of [...kinds.children].entries()) button.ariaPressed = String(i === Number(isLogical()));
    camera = undefined;
  }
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
      if (nameOf(group) === chosen && !sender) {
        const { x, y } = centreOf(group);
        reveal({ left: x - 40, top: y - 20, right: x + 40, bottom: y + 20 });
      }
    }
  }
  if (!moment) return;
  const connected = showsConnection() && connection && !connection.error && connection;
  const { marks } = connected || moment;
  showMarks(marks.logical === isLogical() ? marks : undefined);
  const choice = [answered?.finding, answered?.packet, connected && [view.client, view.server]];
  if (isStale(byId("network", HTMLElement), choice)) reveal(marks.focus);
  const list = byId("condition", HTMLElement);
  if (isStale(list, [moment.condition, moment.hurt])) fill(list, conditionItems(moment.condition, moment.hurt));
});
