// Holds the view, which lives in the address, and what the server has said about it.

import { secondsBetween, setExtent } from "./words.js";

/** @import { Connection, Drawing, Finding, Matrix, Moment, Outline } from "./types.js" */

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
  /** The ends and the service of a connection. */
  client: "",
  server: "",
  service: "",
  /** The TIME that the matrix is compared with, if not the usual one. */
  since: "",
  /** "logical" for OVN's logical network. */
  network: "",
};

/** @typedef {typeof blank} View */

export const state = {
  view: readAddress(),
  /** @type {Outline | undefined} */ outline: undefined,
  /** @type {Drawing | undefined} */ drawing: undefined,
  /** @type {Moment | undefined} */ moment: undefined,
  /** The view that the moment answers. @type {View | undefined} */ answered: undefined,
  /** @type {Matrix | undefined} */ matrix: undefined,
  /** @type {Connection | undefined} */ connection: undefined,
  /** Why the last time that was asked for could not be read. */
  refusal: "",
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
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>} undefined after a failure
 */
export async function ask(name, parameters = {}, signal = undefined) {
  const query = new URLSearchParams(Object.entries(parameters).flatMap(([key, value]) => (value ? [[key, String(value)]] : [])));
  try {
    const response = await fetch(`api/${name}?${query}`, { signal });
    if (response.ok) {
      const answer = await response.json();
      state.failures.delete(name);
      return answer;
    }
    state.failures.set(name, await response.text());
  } catch {
    if (signal?.aborted) return;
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
/** The kinds of question whose answer does not show yet. @type {Set<string>} */
const open = new Set();

/**
 * Returns a function that asks a question anew. The page is busy until the last answer shows.
 * @param {string} name
 * @param {() => Promise<void>} task
 */
function question(name, task) {
  let wanted = 0;
  const run = oneAtATime(async () => {
    const serial = wanted;
    await task();
    notify();
    if (serial === wanted) open.delete(name);
    document.body.ariaBusy = String(open.size > 0);
  });
  return () => {
    wanted++;
    open.add(name);
    document.body.ariaBusy = "true";
    run();
  };
}

/** The last time that the server took. */
let goodTime = "";

const loadMoment = question("moment", async () => {
  const [asked, stepped] = [state.view, steps];
  steps = { events: 0, changes: 0 };
  const { at, finding, from, packet, order, node, search, offset, network } = asked;
  const tables = asked.tab === "node" && { node, search, offset };
  /** @type {Moment | undefined} */
  const moment = await ask("moment", { at, finding, from, packet, order, network, ...tables, ...stepped });
  if (!moment) return;
  const moved = stepped.events || stepped.changes;
  if (!moment.refused) goodTime = moved ? moment.at : at;
  if (state.view.at === at && at !== goodTime) {
    state.view = { ...state.view, at: goodTime };
    saveAddress();
  }
  if (moment.refused) {
    state.refusal = moment.refused;
    return loadMoment();
  }
  [state.moment, state.answered] = [moment, asked];
  if (state.view.tab === "reach") loadReach();
});

/** Reports whether the view is of one connection. */
export const showsConnection = () => Boolean(state.view.tab === "reach" && state.view.client && state.view.server);

/** Ends a question about connections that is no longer wanted, as the next must wait for it. */
let reaching = new AbortController();

/** Answers about connections take longer, so they come after the moment that they are about. */
const loadReach = question("reach", async () => {
  const { finding, client, server, service, since, network } = state.view;
  const at = goodTime;
  reaching = new AbortController();
  if (state.view.tab !== "reach") return;
  if (!showsConnection()) {
    state.matrix = await ask("matrix", { at, finding, since }, reaching.signal);
    return;
  }
  const connection = await ask("connection", { at, finding, client, server, service, network }, reaching.signal);
  if (client === state.view.client && server === state.view.server && service === state.view.service)
    state.connection = connection;
});

/** Changes the view. An order holds for one moment, so a move in time ends it. @param {Partial<View>} changes */
export function change(changes) {
  const before = state.view;
  const after = { ...before, ...("at" in changes && { order: "" }), ...changes };
  if (after.client !== before.client || after.server !== before.server || after.service !== before.service)
    state.connection = undefined;
  if (after.tab !== before.tab || after.client !== before.client) reaching.abort();
  if (after.tab !== "reach") [state.matrix, state.connection] = [undefined, undefined];
  [state.view, state.refusal] = [after, ""];
  saveAddress();
  if (Object.keys(changes).join() !== "zoom") loadMoment();
  notify();
}

/** Changes the view so that the browser's Back button returns to this one. @param {Partial<View>} changes */
export function go(changes) {
  history.replaceState(null, "", fragment());
  change(changes);
  history.pushState(null, "", fragment());
  // In a narrow window the parts stand above each other, and the answer may be out of sight.
  if ("tab" in changes && matchMedia("(max-width: 900px)").matches) document.querySelector("aside")?.scrollIntoView();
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
export function showFinding(finding) {
  const { key, from, witness } = finding;
  const traced = { from: witness.node, packet: witness.packet, order: witness.order ?? "" };
  const choice = { tab: "", finding: key, client: "", server: "", service: "" };
  if (isGone(finding)) go({ ...choice, from: "", packet: "", order: "" });
  else go({ ...choice, ...traced, at: isCutOff(from) ? "start" : witness.at || from });
}

/** Reports whether a time lies in history that the recorder has dropped. @param {string} time */
export const isCutOff = (time) => Boolean(state.outline?.cut) && secondsBetween(time, state.outline?.start ?? time) > 0;

/** Reports whether all of a finding does. @param {Finding} finding */
export const isGone = ({ until }) => until !== null && isCutOff(until);

/** @param {string} client @param {string} server @param {string} service */
export const showConnection = (client, server, service) => go({ tab: "reach", client, server, service, order: "" });

/** @param {string} node */
export const showNode = (node) => go({ tab: "node", node, offset: "" });

let pollTimer = 0;

/** Sums up the parts of an outline that bear on the picture of any moment. @param {Outline} outline */
const bearingOf = ({ map, start, recorder, findings, races }) =>
  JSON.stringify([
    map,
    start,
    recorder.state,
    recorder.machines,
    [...findings.findings, ...races.findings].map((f) => [f.key, f.until, f.harms]),
  ]);

/** Reads the outline, and goes on doing so while it can change or cannot be had. */
export const poll = oneAtATime(async () => {
  clearTimeout(pollTimer);
  const [before, wasLost] = [state.outline, state.failures.has("outline")];
  /** @type {Outline | undefined} */
  const outline = await ask("outline");
  if (outline) {
    state.outline = outline;
    setExtent(outline);
    if (outline.map !== state.drawing?.version || wasLost) state.drawing = (await ask("map")) ?? state.drawing;
    const [grown, thawed] = [outline.last !== before?.last && !state.view.at, before?.recorder.state === "frozen"];
    if (thawed && outline.recorder.state !== "frozen") state.failures.clear();
    const news = before && (grown || bearingOf(outline) !== bearingOf(before));
    if (news || wasLost || (!before && allFindings().length > 0)) loadMoment();
    notify();
  }
  const checking = [outline?.findings.state, outline?.races.state].some((s) => s !== "done" && s !== "failed");
  // A recorder that has stopped may start again.
  if (checking || outline?.recorder.state) pollTimer = setTimeout(poll, outline?.findings.state === "running" ? 150 : 600);
});

/** Asks for everything anew. */
export function load() {
  state.failures.clear();
  poll();
  loadMoment();
}

addEventListener("hashchange", () => change(readAddress()));
