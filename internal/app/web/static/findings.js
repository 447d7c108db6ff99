// The list of findings and races.

import { byId, empty, faint, fill, html, isStale, noteList, notice } from "./dom.js";
import { isSnapshot, showFinding, state, subscribe } from "./store.js";
import { counted, lookOfFinding, number, some, spanText } from "./words.js";

/** @import { Finding, Verdict } from "./types.js" */

const list = byId("findings", HTMLElement);
const [findings, races, notes] = [html("section"), html("section"), html("details")];
list.append(findings, races, notes);

/** @param {Finding} finding */
function item(finding) {
  const { tone, title } = lookOfFinding(finding);
  const current = finding.key === state.view.finding;
  return html(
    "button",
    { type: "button", class: `finding ${tone}`, "aria-current": current, click: () => showFinding(finding) },
    html("span", {}, html("span", { class: "kind" }, title), ` at ${some(finding.nodes, 4)}`),
    !isSnapshot() && faint(spanText(finding)),
    finding.destination_count > 0 && faint("to ", html("code", {}, some(finding.destinations, 2, finding.destination_count))),
  );
}

/**
 * Says how far a check has come. "None" is said only of one that has seen everything.
 * @param {Verdict} verdict
 * @param {string} working
 * @param {string} none
 */
function status(verdict, working, none) {
  if (verdict.state === "failed") return notice("bad", `The check failed, so there may be more: ${verdict.error}`);
  if (verdict.state === "following") return empty(verdict.findings.length ? "Watching for more." : "None so far. Watching.");
  if (verdict.state === "done") return verdict.findings.length === 0 && empty(none);
  if (verdict.state === "waiting") return empty("Not checked yet…");
  return empty(working, html("progress", { value: verdict.progress }));
}

/** @param {HTMLElement} section @param {Verdict} verdict @param {string} heading @param {string} working @param {string} none */
function renderSection(section, verdict, heading, working, none) {
  const count = verdict.findings.length + verdict.omitted;
  if (!isStale(section, [verdict, state.view.finding, none])) return;
  section.dataset.state = verdict.state;
  // The buttons stay while only the progress changes, or a click on one could be lost.
  const items = section.querySelector("div") ?? html("div");
  if (isStale(items, [verdict.findings, state.view.finding, isSnapshot()])) fill(items, verdict.findings.map(item));
  if (!items.isConnected) section.append(html("h2"), items, html("div"));
  fill(section.children[0], heading, count > 0 && faint(` ${number(count)}`));
  fill(
    section.children[2],
    verdict.omitted > 0 && empty(`${number(verdict.omitted)} are not listed here. The command line prints them all.`),
    status(verdict, working, none),
  );
}

subscribe(() => {
  const outline = state.outline;
  if (!outline) return;
  const clean = outline.last ? "✓ No loop, blackhole or ambiguous rule." : "There is nothing to check.";
  const blind = outline.findings.findings.some(({ kind }) => kind === "unknown");
  const noRace = blind
    ? "None found, but what is unknown above could not be searched."
    : outline.live
      ? "None so far."
      : "No other order of the messages would have been worse.";
  renderSection(findings, outline.findings, "Findings", "Checking every packet in every state…", clean);
  renderSection(races, outline.races, "Races", "Trying other orders of the messages…", noRace);
  races.hidden = outline.start === outline.end;
  const texts = outline.findings.notes ?? [];
  notes.hidden = texts.length === 0;
  if (isStale(notes, texts)) fill(notes, html("summary", {}, `${counted(texts.length, "note")} from the check`), noteList(texts));
});
