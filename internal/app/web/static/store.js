// Holds the view, which lives in the address, and what the server has said about it.

/** @import { Drawing, Finding, Moment, Outline } from "./types.js" */

const blank = {
  /** A TIME, as the commands take it. Without one, the view stays at the end. */
  at: "",
  /** The part of the timeline that shows, as two numbers of seconds from the start. */
  zoom: "",
  tab: "",
  finding: "",
  /** The node where the packet comes in. */
  from: "",
  packet: "",
  /** The pending messages that have applied, for the paths of a race. */
  order: "",
  node: "",
  search: "",
  offset: "",
};

/** @typedef {typeof blank} View */

export const state = {
  view: readAddress(),
  /** @type {Outline | undefined} */ outline: undefined,
  /** @type {Drawing | undefined} */ drawing: undefined,
  /** @type {Moment | undefined} */ moment: undefined,
  /** What went wrong, by the request that it happened to. @type {Map<string, string>} */
  failures: new Map(),
};

/** @type {(() => void)[]} */
const listeners = [];

/** Calls render after each change of the state. @param {() => void} render */
export const subscribe = (render) => listeners.push(render);

export function notify() {
  for (const render of listeners) render();
}

/** @returns {View} */
function readAddress() {
  const given = [...new URLSearchParams(location.hash.slice(1))].filter(([key]) => key in blank);
  return { ...blank, ...Object.fromEntries(given) };
}

/** Returns the view as an address has it. The signs that are common in a packet stay readable. */
function fragment() {
  const encode = (/** @type {string} */ text) => encodeURIComponent(text).replace(/%(2C|3D|3A|40|2F)/g, decodeURIComponent);
  const pairs = Object.entries(state.view).flatMap(([key, value]) => (value ? `${key}=${encode(value)}` : []));
  return `#${pairs.join("&")}`;
}

let addressTimer = 0;

/** Browsers refuse very frequent changes of the address, as in a drag. */
function saveAddress() {
  if (addressTimer) return;
  addressTimer = setTimeout(() => {
    addressTimer = 0;
    history.replaceState(null, "", fragment());
  }, 150);
}

/**
 * Asks the server. A failure is shown until the same kind of request succeeds.
 * @param {string} name
 * @param {Record<string, string | number>} parameters
 * @returns {Promise<any>} undefined after a failure
 */
export async function ask(name, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).flatMap(([key, value]) => (value ? [[key, String(value)]] : [])));
  try {
    const response = await fetch(`api/${name}?${query}`);
    if (response.ok) {
      const answer = await response.json();
      state.failures.delete(name);
      return answer;
    }
    state.failures.set(name, await response.text());
  } catch {
    state.failures.set(name, "MED does not answer, so this view may be out of date. Is “med ui” still running?");
  }
  notify();
}

/**
 * Returns a function that starts a task. While the task runs, any number of calls make it run once more.
 * @param {() => Promise<void>} task
 */
export function oneAtATime(task) {
  let [running, again] = [false, false];
  return async () => {
    again = true;
    if (running) return;
    running = true;
    try {
      while (again) {
        again = false;
        await task();
      }
    } finally {
      running = false;
    }
  };
}

/** Steps that keys have asked for, and that the server has not been told yet. */
let steps = { events: 0, changes: 0 };
let wanted = 0;

const fetchMoment = oneAtATime(async () => {
  const [asked, stepped, serial] = [state.view, steps, wanted];
  steps = { events: 0, changes: 0 };
  const moment = await ask("moment", { ...asked, ...stepped, zoom: "", tab: "", node: asked.tab === "node" ? asked.node : "" });
  if (moment && (stepped.events || stepped.changes) && state.view.at === asked.at) {
    state.view = { ...state.view, at: moment.at };
    saveAddress();
  }
  state.moment = moment ?? state.moment;
  notify();
  document.body.ariaBusy = String(serial !== wanted);
});

function loadMoment() {
  wanted++;
  document.body.ariaBusy = "true";
  fetchMoment();
}

/** Changes the view. An order holds for one moment, so a move in time ends it. @param {Partial<View>} changes */
export function change(changes) {
  state.view = { ...state.view, ...("at" in changes && { order: "" }), ...changes };
  saveAddress();
  if (Object.keys(changes).join() !== "zoom") loadMoment();
  notify();
}

/** Changes the view so that the browser's Back button returns to this one. @param {Partial<View>} changes */
export function go(changes) {
  history.replaceState(null, "", fragment());
  change(changes);
  history.pushState(null, "", fragment());
}

/** @param {"events" | "changes"} unit @param {number} count */
export function step(unit, count) {
  steps[unit] += count;
  change({ order: "" });
}

/** Reports whether the source has just one moment, so that nothing in it began, ended or changed. */
export const isSnapshot = () => state.outline?.start === state.outline?.end && !state.outline?.live;

export const allFindings = () => [...(state.outline?.findings.findings ?? []), ...(state.outline?.races.findings ?? [])];

export const currentFinding = () => allFindings().find((finding) => finding.key === state.view.finding);

/** Jumps to a finding, and traces its witness. @param {Finding} finding */
export function showFinding({ key, from, witness }) {
  go({ tab: "", finding: key, at: witness.at || from, from: witness.node, packet: witness.packet, order: witness.order ?? "" });
}

/** @param {string} node */
export const showNode = (node) => go({ tab: "node", node, offset: "" });

let pollTimer = 0;

/** Reads the outline, and goes on doing so while it can change or cannot be had. */
export const poll = oneAtATime(async () => {
  clearTimeout(pollTimer);
  const [before, wasLost, knewFinding] = [state.outline, state.failures.has("outline"), Boolean(currentFinding())];
  /** @type {Outline | undefined} */
  const outline = await ask("outline");
  if (outline) {
    state.outline = outline;
    if (outline.map !== state.drawing?.version || wasLost) state.drawing = (await ask("map")) ?? state.drawing;
    const grown = before && (outline.map !== before.map || (outline.last !== before.last && !state.view.at));
    if (grown || wasLost || knewFinding !== Boolean(currentFinding())) loadMoment();
    notify();
  }
  const checking = [outline?.findings.state, outline?.races.state].some((s) => s !== "done" && s !== "failed");
  if (checking || outline?.live) pollTimer = setTimeout(poll, outline?.findings.state === "running" ? 150 : 600);
});

/** Asks for everything anew. */
export function load() {
  state.failures.clear();
  poll();
  loadMoment();
}

addEventListener("hashchange", () => change(readAddress()));
