// The frame of the page: its header, tabs and keys. Each other module draws one part of it.

import { byId, fill, html, isStale } from "./dom.js";
import "./findings.js";
import "./finding.js";
import { cancelPick } from "./map.js";
import "./packet.js";
import "./reach.js";
import "./recorder.js";
import { allFindings, change, go, load, showFinding, state, step, subscribe } from "./store.js";
import "./tables.js";
import { zoomTimeline } from "./timeline.js";
import "./transport.js";
import { counted, duration, secondsBetween } from "./words.js";

/** The tabs, by the names that the address has for them. */
const tabs = ["", "reach", "packet", "node"];
const tabButton = (/** @type {string} */ tab) => byId(`tab-${tab || "finding"}`, HTMLElement);

function renderHeader() {
  const { outline, drawing } = state;
  if (!outline || !drawing) return;
  document.title = `${outline.name} · MED`;
  byId("name", HTMLElement).textContent = outline.name;
  const length = secondsBetween(outline.start, outline.end);
  const extent = length > 0 ? `${counted(outline.last - outline.first + 1, "event")} in ${duration(length)}` : "a snapshot";
  const size = `${counted(drawing.node_names.length, "node")}, ${counted(drawing.link_count, "link")}, ${counted(drawing.host_names.length, "host")}`;
  byId("summary", HTMLElement).textContent = outline.last
    ? `${[...new Set([outline.start, outline.end].map((time) => time.slice(0, 10)))].join(" to ")} · ${extent} · ${size}`
    : "No events yet";
}

function renderFailure() {
  const stalled = state.outline?.stalled;
  const messages = [...new Set(state.failures.values()), ...(stalled ? [`The recording is no longer followed: ${stalled}`] : [])];
  const banner = byId("failure", HTMLElement);
  banner.hidden = messages.length === 0;
  if (isStale(banner, messages)) fill(banner, messages.join(" "), html("button", { type: "button", click: load }, "Try again"));
}

function renderTabs() {
  for (const tab of tabs) {
    const chosen = tab === (tabs.includes(state.view.tab) ? state.view.tab : "");
    Object.assign(tabButton(tab), { ariaSelected: String(chosen), tabIndex: chosen ? 0 : -1 });
    byId(`panel-${tab || "finding"}`, HTMLElement).hidden = !chosen;
  }
}

/** @param {number} direction */
function nextFinding(direction) {
  const findings = allFindings();
  const current = findings.findIndex((finding) => finding.key === state.view.finding);
  const next = findings.at(current < 0 ? Math.min(direction, 0) : (current + direction) % findings.length);
  if (next) showFinding(next);
}

/** @param {string} tab @param {string} field */
function typeIn(tab, field) {
  change({ tab });
  byId(field, HTMLElement).focus();
}

function clearChoice() {
  if (!cancelPick()) go({ finding: "", from: "", packet: "", order: "", client: "", server: "", service: "" });
}

/** @type {Record<string, (event: KeyboardEvent) => void>} */
const keys = {
  ArrowLeft: (event) => step(event.shiftKey ? "changes" : "events", -1),
  ArrowRight: (event) => step(event.shiftKey ? "changes" : "events", 1),
  Home: () => change({ at: "start" }),
  End: () => change({ at: "" }),
  j: () => nextFinding(1),
  k: () => nextFinding(-1),
  "+": () => zoomTimeline(0.5),
  "=": () => zoomTimeline(0.5),
  "-": () => zoomTimeline(2),
  0: () => change({ zoom: "" }),
  r: () => change({ tab: "reach", order: "" }),
  p: () => typeIn("packet", "packet-text"),
  "/": () => typeIn("node", "node-search"),
  "?": () => byId("help", HTMLElement).togglePopover(),
  Escape: clearChoice,
};

addEventListener("keydown", (event) => {
  const field = event.target instanceof HTMLElement && event.target.matches("input, textarea, select") && event.target;
  if (field && event.key === "Escape") field.blur();
  if (field || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey || !(event.key in keys)) return;
  if (event.key === "Escape" && document.querySelector(":popover-open")) return;
  event.preventDefault();
  keys[event.key](event);
});

for (const [i, tab] of tabs.entries()) {
  tabButton(tab).addEventListener("click", () => change({ tab }));
  tabButton(tab).addEventListener("keydown", (event) => {
    if (event.key !== "ArrowLeft" && event.key !== "ArrowRight") return;
    event.preventDefault();
    const next = tabs.at((i + (event.key === "ArrowLeft" ? -1 : 1)) % tabs.length) ?? "";
    typeIn(next, tabButton(next).id);
  });
}

subscribe(renderHeader);
subscribe(renderFailure);
subscribe(renderTabs);
load();
