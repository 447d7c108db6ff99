// The list of findings and races.

import { byId, empty, faint, fill, html, isStale, noteList, notice, scrollWithin } from "./dom.js";
import { isGone, isSnapshot, showFinding, state, subscribe } from "./store.js";
import { counted, lookOfFinding, number, some, spanText } from "./words.js";

/** @import { Finding, Verdict } from "./types.js" */

const list = byId("findings", HTMLElement);
const [findings, races, unchecked, notes] = [html("section"), html("section"), html("div", { id: "unchecked" }), html("details")];
list.append(findings, races, unchecked, notes);

/** @param {Finding} finding */
function item(finding) {
  const { tone, title } = lookOfFinding(finding);
  const current = finding.key === state.view.finding;
  return html(
    "button",
    { type: "button", class: `finding ${tone}`, "aria-current": current, click: () => showFinding(finding) },
    finding.harms.length > 0 &&
      html(
        "strong",
        {},
        finding.order ? "In some orders, " : "",
        finding.harms[0],
        finding.harms.length > 1 && faint(` (+${counted(finding.harms.length - 1, "group")})`),
      ),
    html("span", {}, html("span", { class: "kind" }, title), ` at ${some(finding.nodes, 4)}`),
    !isSnapshot() && faint(spanText(finding)),
    isGone(finding) && faint("Its history was dropped"),
    !finding.harm &&
      finding.destination_count > 0 &&
      faint("to ", html("code", {}, some(finding.packets, 2, finding.destination_count))),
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
  if (verdict.state === "following" && state.outline?.recorder.state !== "recording") return empty("Waiting for the recorder.");
  if (verdict.state === "following") return empty(verdict.findings.length ? "Watching for more." : "None so far. Watching.");
  if (verdict.state === "done") return verdict.findings.length === 0 && empty(none);
  if (verdict.state === "waiting") return empty("Not checked yet…");
  return empty(working, html("progress", { value: verdict.progress }));
}

/** @param {HTMLElement} section @param {Verdict} verdict @param {string} heading @param {string} working @param {string} none */
function renderSection(section, verdict, heading, working, none) {
  const count = verdict.findings.length + verdict.omitted;
  if (
    !isStale(section, [
      verdict,
      state.view.finding,
      none,
      state.outline?.start,
      state.outline?.end.slice(0, 10),
      state.outline?.recorder.state,
    ])
  )
    return;
  section.dataset.state = verdict.state;
  // The buttons stay while only the progress changes, or a click on one could be lost.
  const items = section.querySelector("div") ?? html("div");
  if (isStale(items, [verdict.findings, state.view.finding, isSnapshot(), state.outline?.start, state.outline?.end.slice(0, 10)]))
    fill(items, verdict.findings.map(item));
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
  const texts = [...new Set([...outline.remarks, ...(outline.findings.notes ?? [])])];
  const [skipped, others] = [true, false].map((wanted) => texts.filter((text) => text.startsWith("not checked") === wanted));
  const lacking = outline.warnings.length > 0 || outline.recorder.state === "killed" || Boolean(outline.recorder.error);
  const clean = !outline.last
    ? "There is nothing to check."
    : lacking
      ? "None in what there is. The rest is not known."
      : skipped.length > 0
        ? "None in what could be checked."
        : "✓ No loop, blackhole, loss or broken connection.";
  const blind = lacking || outline.findings.findings.some(({ kind }) => kind === "unknown");
  const noRace = blind
    ? "None found, but what is unknown above could not be searched."
    : outline.live
      ? "None so far."
      : "No other order of the messages would have been worse.";
  renderSection(findings, outline.findings, "Findings", "Checking every packet in every state…", clean);
  renderSection(races, outline.races, "Races", "Trying other orders of the messages…", noRace);
  races.hidden = outline.start === outline.end;
  if (isStale(unchecked, skipped))
    fill(
      unchecked,
      skipped.map((text) => notice("unsure", text)),
    );
  notes.hidden = others.length === 0;
  if (isStale(notes, others))
    fill(notes, html("summary", {}, `${counted(others.length, "note")} on what was assumed`), noteList(others));
  const current = list.querySelector('[aria-current="true"]');
  if (isStale(list, current && state.view.finding)) scrollWithin(list, current);
});
