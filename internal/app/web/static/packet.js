// The panel that traces a packet.

import { byId, empty, faint, fill, html, isStale, noteList, notice, onClick, ruleCode, setOptions } from "./dom.js";
import { pathList } from "./path.js";
import { go, state, subscribe } from "./store.js";
import { counted, number } from "./words.js";

const form = byId("packet-form", HTMLFormElement);
const nodeField = byId("packet-node", HTMLSelectElement);
const packetField = byId("packet-text", HTMLTextAreaElement);
const result = byId("paths", HTMLElement);

function paths() {
  const { trace, trace_error: error, path_count: count = 0, reordered } = state.moment ?? {};
  if (error) return [notice("bad", error)];
  if (!trace)
    return [empty("Type a packet as for ofproto/trace, or @123 for the packet of an event. Its paths then follow the timeline.")];
  return [
    html("h3", {}, `${counted(count, "path")} ${reordered ? "in the harmful order" : "at the time in view"}`),
    html(
      "p",
      { id: "traced" },
      faint("of "),
      ruleCode(trace.packet),
      faint(` at ${trace.node}`, trace.at && `, from event ${trace.at}`),
    ),
    ...pathList(trace.paths),
    count > trace.paths.length && empty(`${number(count - trace.paths.length)} more are drawn. “med trace” lists them.`),
    noteList(trace.notes ?? []),
  ];
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const packet = packetField.value.trim();
  go({ from: nodeField.value, packet, finding: "", order: "", ...(/^@\d+$/.test(packet) && { at: packet }) });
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
  if (!drawing || view.tab !== "packet") return;
  setOptions(nodeField, drawing.node_names);
  const from = (moment?.trace?.at === view.packet && moment.trace.node) || view.from;
  if (isStale(form, [from, drawing.version])) nodeField.value = from || nodeField.value;
  if (isStale(packetField, view.packet)) packetField.value = view.packet;
  if (isStale(result, [moment?.trace, moment?.trace_error, moment?.reordered])) fill(result, paths());
});
