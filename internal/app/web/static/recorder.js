// Says how the recorder stands, which machines it hears, and what is missing from the source.

import { byId, faint, fill, html, isStale, notice, onClick } from "./dom.js";
import { change, state, subscribe } from "./store.js";
import { clock } from "./words.js";

/** @import { Outline } from "./types.js" */

const section = byId("source", HTMLElement);
const live = byId("live", HTMLElement);

/** @param {Outline} outline */
function recorderNotice({ recorder: { state: now, quiet, error }, end, last }) {
  const until = last ? clock(quiet && Date.parse(quiet) > Date.parse(end) ? quiet : end) : "its start";
  if (error) return notice("bad", `The recorder cannot be asked, so nothing is known after ${until}: ${error}`);
  if (now === "frozen") return notice("bad", `The recorder does not answer, and may be frozen. Nothing is known after ${until}.`);
  if (now === "killed")
    return notice("bad", `The recorder was killed, or its machine went down. Nothing is known after ${until}.`);
  return now === "stopped" && html("p", { class: "faint" }, `The recording ended cleanly at ${until}.`);
}

/** @param {Outline["recorder"]["machines"]} machines */
function machineList(machines = []) {
  const silent = machines.filter(({ down }) => down);
  const heard = machines.filter(({ down }) => !down).map(({ name }) => name);
  return (
    machines.length > 0 &&
    html(
      "div",
      { id: "machines" },
      html("h2", {}, "Sources", faint(` ${heard.length} of ${machines.length} heard`)),
      silent.map(({ name, down }) => notice("unsure", html("strong", {}, name), ` is not heard: ${down}`)),
      heard.length > 0 && html("p", {}, html("span", { class: "kind good" }, "● "), heard.join(", ")),
    )
  );
}

onClick("live", () => change(state.view.at ? { at: "", zoom: "" } : { at: state.moment?.at ?? "" }));

subscribe(() => {
  const { outline, view } = state;
  if (!outline) return;
  const { recorder, warnings, cut, start } = outline;
  live.hidden = recorder.state !== "recording";
  live.ariaPressed = String(!view.at);
  live.textContent = view.at ? "Still recording: follow it" : "● Following the recording";
  const moving = recorder.state === "recording" && !recorder.error;
  if (!isStale(section, [{ ...recorder, quiet: moving || recorder.quiet }, moving || outline.end, warnings, cut && start]))
    return;
  fill(
    section,
    recorderNotice(outline),
    cut > 0 && html("p", { class: "faint" }, `The history before ${clock(start)} was dropped.`),
    warnings.map((warning) => notice("unsure", html("strong", {}, "Missing: "), warning)),
    machineList(recorder.machines),
  );
});
