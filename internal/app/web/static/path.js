// Shows paths: first each one's verdict and the rule that decided, and the rest folded.

import { faint, html, link, ruleCode } from "./dom.js";
import { go, showNode, state } from "./store.js";
import { counted, lookOf } from "./words.js";

/** @import { Hop, Path, Rule, Step } from "./types.js" */

/** How many paths show their verdict without being opened. */
const maxOpenPaths = 3;

/** Reports whether the recorder has dropped an event, whose number may now be another's. @param {number} event */
export const isDropped = (event) => event <= (state.outline?.cut ?? 0);

/** Links to the event that installed something. @param {number | undefined} event */
export const eventLink = (event) =>
  event && !isDropped(event) ? link(`@${event}`, () => go({ at: `@${event}` }), "Go to this event") : null;

/** A rule, after what OVN made it from. @param {Rule} rule @param {string} [node] */
export const ruleLine = ({ text, event, uncertain, logical }, node) =>
  html(
    "div",
    { class: "rule" },
    html(
      "span",
      {},
      node && [link(node, () => showNode(node), "Show its tables"), " "],
      logical && [html("span", { class: "logical" }, logical), html("br")],
      ruleCode(text),
      uncertain && faint(` may be gone: ${uncertain}`),
    ),
    eventLink(event),
  );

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
    rules.flatMap((rule, i) => [ruleLine(rule), ...remarksAfter(i + 1)]),
  );
}

/** @param {Step} step */
const stepItem = ({ kind, text, sets = [] }) =>
  html(
    "li",
    { class: kind === "chassis" ? "chassis" : ["port", "switch", "router"].includes(kind) ? "place" : "act" },
    text,
    sets.map((set) => html("p", { class: "faint" }, set)),
  );

/** Whether the user has unfolded the rules. That holds while the paths change with time. */
let unfolded = false;

/** Fills a fold when it first opens. @param {HTMLElement} details @param {() => (Node | false | undefined)[]} content */
function lazily(details, content) {
  const expand = () => details.children.length === 1 && details.append(...content().flatMap((node) => node || []));
  if (details.hasAttribute("open")) expand();
  details.firstElementChild?.addEventListener("click", expand);
  return details;
}

/** @param {Path} path */
function everyRule({ hops, packet }) {
  const count = hops.reduce((sum, hop) => sum + hop.rules.length, 0);
  const details = html("details", { class: "every-rule", open: unfolded });
  const click = () => {
    unfolded = !details.hasAttribute("open");
  };
  details.append(html("summary", { click }, `Each hop, with ${counted(count, "rule")} in all`));
  return lazily(details, () => [
    html("ol", { class: "hops" }, hops.map(hopItem)),
    html("p", {}, faint("It ends as "), ruleCode(packet)),
  ]);
}

/** @param {Path} path @param {boolean} open @param {boolean} withRule */
function pathDetails(path, open, withRule) {
  const { outcome, reason, hops, logical } = path;
  const last = hops[hops.length - 1];
  const rule = withRule && last.rules.at(-1);
  const caption = outcome === "dropped" || outcome === "controller" ? "Decided by" : "The last rule that it met";
  const details = html(
    "details",
    { class: `route ${lookOf(outcome).tone}`, open, "data-outcome": outcome },
    html("summary", {}, pathWords(path)),
  );
  return lazily(details, () => [
    html(
      "div",
      { class: "notice verdict" },
      html("p", {}, reason),
      rule && [html("p", { class: "faint" }, caption), ruleLine(rule)],
    ),
    logical && html("ol", { class: "logical-way" }, logical.map(stepItem)),
    everyRule(path),
  ]);
}

/** Puts the paths that go wrong before the others. @param {Path[]} paths @param {boolean} [withRule] */
export function pathList(paths, withRule = true) {
  const rank = (/** @type {Path} */ { outcome }) =>
    ["loop", "blackhole", "unknown", "delivered", "dropped", "controller"].indexOf(outcome);
  return paths.toSorted((a, b) => rank(a) - rank(b)).map((path, i) => pathDetails(path, i < maxOpenPaths, withRule));
}
