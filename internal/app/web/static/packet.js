// The panel that traces a packet.

import { byId, empty, faint, fill, html, isStale, link, noteList, notice, onClick, ruleCode, setOptions } from "./dom.js";
import { go, showNode, state, subscribe } from "./store.js";
import { counted, lookOf, number } from "./words.js";

/** @import { Hop, Path } from "./types.js" */

const form = byId("packet-form", HTMLFormElement);
const nodeField = byId("packet-node", HTMLSelectElement);
const packetField = byId("packet-text", HTMLTextAreaElement);
const result = byId("paths", HTMLElement);

/** How many paths show their rules without being opened. */
const maxOpenPaths = 3;

/** Links to the event that installed something. @param {number | undefined} event */
export const eventLink = (event) => (event ? link(`@${event}`, () => go({ at: `@${event}` }), "Go to this event") : null);

/** @param {Path} path */
function pathWords({ outcome, hops }) {
  const { tone, title } = lookOf(outcome);
  return [html("span", { class: `kind ${tone}` }, title), ` ${hops.map((hop) => hop.node).join(" → ")}`];
}

/** @param {Path} path */
export const pathLine = (path) => html("p", { "data-outcome": path.outcome }, pathWords(path));

/** @param {Hop} hop */
function hopItem({ node, in_port, out_port, rules, remarks = [] }) {
  const remarksAfter = (/** @type {number} */ count) =>
    remarks.filter(({ after }) => after === count).map(({ text }) => html("p", { class: "faint" }, text));
  return html(
    "li",
    {},
    link(node, () => showNode(node), "Show its tables"),
    faint(` in ${in_port}`, out_port !== null && `, out ${out_port}`),
    remarksAfter(0),
    rules.flatMap(({ text, event, uncertain }, i) => [
      html(
        "div",
        { class: "rule" },
        html("span", {}, ruleCode(text), uncertain && faint(` may be gone: ${uncertain}`)),
        eventLink(event),
      ),
      ...remarksAfter(i + 1),
    ]),
  );
}

/** @param {Path} path @param {number} index */
function pathDetails(path, index) {
  const { tone } = lookOf(path.outcome);
  const details = html("details", { class: `route ${tone}`, open: index < maxOpenPaths, "data-outcome": path.outcome });
  const expand = () =>
    details.children.length === 1 &&
    details.append(
      html("ol", { class: "hops" }, path.hops.map(hopItem)),
      notice(tone, path.reason),
      html("p", {}, faint("It ends as "), ruleCode(path.packet)),
    );
  details.append(html("summary", { click: expand }, pathWords(path)));
  if (index < maxOpenPaths) expand();
  return details;
}

function paths() {
  const { trace, trace_error: error, path_count: count = 0 } = state.moment ?? {};
  if (error) return [notice("bad", error)];
  if (!trace) return [empty("Type a packet as for ofproto/trace, or click two hosts. Its paths then follow the timeline.")];
  return [
    html("h3", {}, `${counted(count, "path")} ${state.view.order ? "in the harmful order" : "at the time in view"}`),
    ...trace.paths.map(pathDetails),
    count > trace.paths.length && empty(`${number(count - trace.paths.length)} more are drawn. “med trace” lists them.`),
    noteList(trace.notes ?? []),
  ];
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  go({ from: nodeField.value, packet: packetField.value.trim(), finding: "", order: "" });
});
packetField.addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  form.requestSubmit();
});
onClick("packet-clear", () => {
  packetField.value = "";
  form.requestSubmit();
});

subscribe(() => {
  const { view, drawing, moment } = state;
  if (!drawing) return;
  setOptions(nodeField, drawing.node_names);
  if (isStale(form, [view.from, view.packet, drawing.version])) {
    nodeField.value = view.from || nodeField.value;
    if (document.activeElement !== packetField) packetField.value = view.packet;
  }
  if (isStale(result, [moment?.trace, moment?.trace_error, view.order])) fill(result, paths());
});
