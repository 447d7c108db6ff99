// The panel that explains one finding.

import { byId, empty, faint, fill, html, isStale, link, notice, ruleCode } from "./dom.js";
import { eventLink, isDropped, pathLine, ruleLine } from "./path.js";
import { raceOrders } from "./race.js";
import { isService } from "./reach.js";
import {
  allFindings,
  change,
  currentFinding,
  go,
  isCutOff,
  isGone,
  isSnapshot,
  showConnection,
  showFinding,
  showNode,
  state,
  subscribe,
} from "./store.js";
import { clock, counted, duration, lookOfFinding, secondsBetween, some, spanText } from "./words.js";

/** @import { Finding } from "./types.js" */

const panel = byId("panel-finding", HTMLElement);
const maxPathLines = 4;

/** The guilty message, beside the rule that it replaced. @param {Finding} finding */
function cause({ cause: { event, node, xid, text, replaced, origin }, folded, expiry, from }) {
  const gone = isCutOff(from) || isDropped(event);
  return [
    html("h3", {}, "Cause"),
    origin && html("p", {}, html("strong", {}, origin)),
    html(
      "p",
      {},
      event > 0 && gone
        ? "An event that was dropped"
        : event > 0
          ? link(`Event ${event}`, () => go({ at: `@${event}` }), "Go to this event")
          : "The source",
      node && [" at ", link(node, () => showNode(node), "Show its tables")],
      expiry && " set the timeout",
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
  const { moment } = state;
  const { node, packet, order } = finding.witness;
  if (!node || isGone(finding)) return [];
  const paths = moment?.trace?.node === node && moment.trace.packet === packet ? moment.trace.paths : undefined;
  const when = !order ? "At the time in view" : moment?.reordered ? "In the harmful order" : "In the recorded order";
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
const rules = ({ rules }) =>
  rules?.length ? [html("h3", {}, "Rules involved"), ...rules.map((rule) => ruleLine(rule, rule.node))] : [];

/** @param {Finding} finding */
function ending(finding) {
  if (!finding.ended_by) return [];
  const { event, node, text, origin } = finding.ended_by;
  const words = html("span", {}, faint("Ended by "), origin ?? [node && `${node}: `, ruleCode(text)]);
  return [html("p", { class: "rule", id: "ending" }, words, !isGone(finding) && eventLink(event))];
}

/** Each group of connections that was lost, with a way to try one. @param {Finding} finding */
function losses(finding) {
  const rows = (finding.impact ?? []).map(({ from, to, services }, i) => {
    const server = to.find((name) => name !== from[0]) ?? to[0];
    const open = () => showConnection(from[0], server, services.find(isService) ?? "");
    const button = !finding.order && !isGone(finding) && link("Try", open, `Try ${from[0]} → ${server} at the time in view`);
    return html("li", { class: "rule" }, html("span", {}, finding.harms[i]), button);
  });
  return rows.length > 0 ? [html("h3", {}, "Who lost what"), html("ul", { class: "rules", id: "losses" }, rows)] : [];
}

/** Says why the time in view does not show a finding, if it does not. @param {Finding} finding */
function bearing(finding) {
  const { from, until, order, expiry, cause } = finding;
  if (isGone(finding)) return "The recorder has dropped this history, so the network cannot be shown as it was then.";
  if (isCutOff(from)) return "The recorder has dropped the history of its beginning.";
  const { moment, answered, view } = state;
  if (!moment || order || answered?.finding !== view.finding) return "";
  const early = secondsBetween(moment.time, from);
  if (early > 0 && expiry && moment.event?.event === cause.event)
    return `Nothing is wrong yet. This event installed the rule and set its timeout, which ran out ${duration(early)} later, at ${clock(from)}.`;
  if (early > 0) return "At the time in view, this has not begun.";
  return until && until !== from && secondsBetween(until, moment.time) >= 0 ? "At the time in view, this is over." : "";
}

/** @param {Finding} finding */
function destinationList({ packets: destinations, destination_count: count }) {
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
    finding.harm && html("h2", { id: "harm" }, isSnapshot() ? finding.harms[0] : finding.harm),
    html(finding.harm ? "p" : "h2", {}, html("span", { class: `kind ${tone}` }, title), ` at ${some(finding.nodes, 8)}`),
    !isSnapshot() && html("p", { class: "faint" }, spanText(finding)),
    ...ending(finding),
    bearing(finding) && html("p", { class: "notice unsure", id: "bearing" }, bearing(finding)),
    notice(tone, finding.reason),
    ...(finding.concurrent?.length ? raceOrders(finding) : cause(finding)),
    ...losses(finding),
    ...witness(finding),
    count > 0 && html("h3", {}, `${counted(count, "destination")} affected`),
    count > 0 && destinationList(finding),
    finding.match && html("p", {}, faint("only "), ruleCode(finding.match)),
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
  if (
    isStale(panel, [
      about,
      finding && bearing(finding),
      outline?.cut,
      view.packet,
      view.order,
      moment?.reordered,
      moment?.trace,
      moment?.trace_error,
    ])
  ) {
    fill(panel, finding ? explain(finding) : invitation());
  }
});
