// The controls above the timeline: the steps, the time, and the last event.

import { byId, faint, fill, html, isStale, onClick } from "./dom.js";
import { go, isSnapshot, state, step, subscribe } from "./store.js";
import { clock } from "./words.js";

const timeField = byId("time", HTMLInputElement);
const eventLine = byId("event", HTMLElement);

onClick("change-back", () => step("changes", -1));
onClick("event-back", () => step("events", -1));
onClick("event-on", () => step("events", 1));
onClick("change-on", () => step("changes", 1));

byId("time-form", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  const typed = timeField.value.trim();
  // In a recording of several days, a clock time is on the day in view.
  const days = state.outline && state.outline.start.slice(0, 10) !== state.outline.end.slice(0, 10);
  timeField.blur();
  go({ at: days && /^\d\d:/.test(typed) ? `${state.moment?.time.slice(0, 11)}${typed}` : typed });
});

subscribe(() => {
  byId("transport", HTMLElement).hidden = Boolean(state.outline) && isSnapshot();
  const note = byId("time-note", HTMLElement);
  const said = state.refusal || (state.moment?.outside ?? "");
  if (isStale(note, said)) Object.assign(note, { hidden: !said, textContent: said });
  if (!state.moment || !state.outline) return;
  const { time, event } = state.moment;
  if (document.activeElement !== timeField) timeField.value = event ? clock(time, 6) : "";
  timeField.style.width = `${clock(time, 6).length + 1}ch`;
  if (!event || !isStale(eventLine, event)) return;
  const refused = event.refused ? ` (refused: ${event.refused})` : "";
  eventLine.title = `${clock(event.time, 6)} ${event.text}${refused}`;
  fill(
    eventLine,
    faint(`Last event @${event.event} `),
    html("strong", {}, event.node),
    ` ${event.kind}${refused} `,
    html("code", {}, event.text),
  );
});
