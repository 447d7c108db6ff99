// The panel that explains one finding.

import { byId, empty, faint, fill, html, isStale, link, notice, ruleCode } from "./dom.js";
import { eventLink, pathLine } from "./packet.js";
import { raceOrders } from "./race.js";
import { allFindings, change, currentFinding, go, isSnapshot, showFinding, showNode, state, subscribe } from "./store.js";
import { counted, lookOfFinding, some, spanText } from "./words.js";

/** @import { Finding } from "./types.js" */

const panel = byId("panel-finding", HTMLElement);
const maxPathLines = 4;

/** The guilty message, beside the rule that it replaced. @param {Finding} finding */
function cause({ cause: { event, node, xid, text, replaced }, folded }) {
  return [
    html("h3", {}, "Cause"),
    html(
      "p",
      {},
      event > 0 ? link(`Event ${event}`, () => go({ at: `@${event}` }), "Go to this event") : "The source",
      node && [" at ", link(node, () => showNode(node), "Show its tables")],
      xid > 0 && faint(`, xid ${xid}`),
      folded ? faint(`, and ${folded} more within a second of each other`) : null,
    ),
    html(
      "div",
      { class: "pair", id: "cause" },
      replaced && html("figure", { class: "plain" }, html("figcaption", {}, "Before"), ruleCode(replaced, text)),
      html(
        "figure",
        { class: "guilty bad" },
        html("figcaption", {}, isSnapshot() ? "To blame" : "The change"),
        ruleCode(text, replaced),
      ),
    ),
  ];
}

/** The witness, with its paths at the moment in view. @param {Finding} finding */
function witness(finding) {
  const { view, moment } = state;
  const { node, packet, order } = finding.witness;
  if (!node) return [];
  const paths = view.from === node && view.packet === packet ? moment?.trace?.paths : undefined;
  const when = !order ? "At the time in view" : view.order ? "In the harmful order" : "In the recorded order";
  return [
    html("h3", {}, "One affected packet"),
    html("p", {}, faint(`Coming in at ${node}: `), ruleCode(packet)),
    paths && html("div", { class: "notice" }, faint(`${when}:`), paths.slice(0, maxPathLines).map(pathLine)),
    moment?.trace_error && notice("bad", moment.trace_error),
    html(
      "p",
      { class: "row" },
      paths && html("button", { type: "button", click: () => change({ tab: "packet" }) }, "Each hop’s rules"),
      html(
        "button",
        { type: "button", click: () => showFinding(finding) },
        isSnapshot() ? "Draw its path" : "Go to when it began",
      ),
    ),
  ];
}

/** @param {Finding} finding */
function rules({ rules }) {
  const row = (/** @type {Finding["rules"][0]} */ { node, text, event }) =>
    html(
      "li",
      { class: "rule" },
      html(
        "span",
        {},
        link(node, () => showNode(node)),
        " ",
        ruleCode(text),
      ),
      eventLink(event),
    );
  return rules?.length ? [html("h3", {}, "Rules involved"), html("ul", { class: "rules" }, rules.map(row))] : [];
}

/** @param {Finding} finding */
function destinationList({ destinations, destination_count: count }) {
  const few = 6;
  const first = html("code", {}, some(destinations, few, count));
  const rest = html("code", {}, some(destinations.slice(few), destinations.length, count - few));
  return count > few ? html("details", {}, html("summary", {}, first), rest) : first;
}

/** @param {Finding} finding */
function explain(finding) {
  const { tone, title } = lookOfFinding(finding);
  const count = finding.destination_count;
  return [
    html("h2", {}, html("span", { class: `kind ${tone}` }, title), ` at ${some(finding.nodes, 8)}`),
    !isSnapshot() && html("p", { class: "faint" }, spanText(finding)),
    notice(tone, finding.reason),
    ...(finding.concurrent?.length ? raceOrders(finding) : cause(finding)),
    ...witness(finding),
    count > 0 && html("h3", {}, `${counted(count, "destination")} affected`),
    count > 0 && destinationList(finding),
    ...rules(finding),
  ];
}

function invitation() {
  const checking = [state.outline?.findings.state, state.outline?.races.state].includes("running");
  if (state.view.finding)
    return empty(checking ? "The check has not reached this finding yet…" : "This source has no such finding.");
  if (allFindings().length === 0)
    return empty("Findings are explained here. Meanwhile, trace a packet or look at a node’s tables.");
  if (isSnapshot()) return empty("Choose a finding from the list. The packet’s path is drawn, and the rule to blame shows here.");
  return empty(
    "Choose a finding from the list. Time jumps there, the packet’s path is drawn, and the change to blame shows here.",
  );
}

subscribe(() => {
  const { view, moment, outline } = state;
  const finding = currentFinding();
  const about = finding ?? [view.finding, outline?.findings.state, outline?.races.state, allFindings().length];
  if (isStale(panel, [about, view.packet, view.order, moment?.trace, moment?.trace_error])) {
    fill(panel, finding ? explain(finding) : invitation());
  }
});
