// The panel that says who reaches whom: a matrix, and one connection in full.

import { byId, empty, faint, fill, html, isStale, link, noteList, notice, onClick, ruleCode, setOptions } from "./dom.js";
import { pathList, ruleLine } from "./path.js";
import { change, go, isSnapshot, showConnection, state, subscribe } from "./store.js";
import { clock, counted } from "./words.js";

/** @import { Access, Cell, Connection, Matrix } from "./types.js" */

const form = byId("reach-form", HTMLFormElement);
const [clientField, serverField, serviceField, sinceField] = ["client", "server", "service", "since"].map((name) =>
  byId(`reach-${name}`, HTMLInputElement),
);
const [grid, result] = [byId("matrix", HTMLElement), byId("connection", HTMLElement)];

/** The sign, tone and meaning of each result. @type {Record<string, [string, string, string]>} */
const looks = {
  works: ["●", "good", "all services"],
  some: ["◐", "good", "some services"],
  partly: ["!", "unsure", "only some flows"],
  unknown: ["?", "unsure", "unknown"],
  fails: ["×", "plain", "nothing"],
};

/** Returns a service that can be asked about, and that works in one of two cells only. @param {Access} now @param {Access} before */
function changedService(now, before) {
  const only = (/** @type {Access} */ a, /** @type {Access} */ b) =>
    a.services.filter((service) => !b.services.includes(service) && b.result !== "works");
  return [...only(before, now), ...only(now, before)].find(isService) ?? "";
}

/** @param {string} words */
export const isService = (words) => /^(tcp|udp|sctp|icmp)(\/\d+)?$/.test(words);

/** @param {Cell} cell @param {string} row @param {string} column */
function cellOf(cell, row, column) {
  const { from, to, before, text } = cell;
  if (!from) return html("td");
  const [sign, tone] = looks[cell.result];
  const label = `${row} → ${column}: ${text}${before ? ` (before: ${before.text})` : ""}`;
  const lost = before && cell.result !== "works" && before.services.some((service) => !cell.services.includes(service));
  const click = () => showConnection(from, to, before ? changedService(cell, before) : "");
  const classes = before ? `changed ${lost ? "bad" : "way"}` : tone;
  return html("td", {}, html("button", { type: "button", class: classes, title: label, "aria-label": label, click }, sign));
}

/** @param {Matrix} matrix */
function matrixParts({ error, rows, columns, cells, omitted, notes, since }) {
  if (error) return [notice("unsure", error)];
  const changed = cells.flat().filter((cell) => cell.before).length;
  const head = html(
    "tr",
    {},
    html("td", { class: "faint" }, "from ↓ to →"),
    columns.map(({ label, names }) => html("th", { scope: "col", title: names.join(", ") }, html("span", {}, label))),
  );
  const body = rows.map(({ label, names }, i) =>
    html(
      "tr",
      {},
      html("th", { scope: "row", title: names.join(", ") }, label),
      cells[i].map((cell, j) => cellOf(cell, label, columns[j].label)),
    ),
  );
  return [
    since && html("p", { id: "changed" }, `${changed ? counted(changed, "cell") : "Nothing"} changed since ${clock(since)}.`),
    html("div", { class: "wide" }, html("table", {}, head, body)),
    html(
      "p",
      { class: "row faint" },
      Object.values(looks).map(([sign, tone, meaning]) =>
        html("span", {}, html("span", { class: `kind ${tone}` }, sign), ` ${meaning}`),
      ),
      changed > 0 && [html("span", { class: "label bad" }, "lost"), html("span", { class: "label way" }, "other change")],
    ),
    omitted > 0 && empty(`${omitted} more rows and columns are left out. “med reach” lists them.`),
    notes &&
      notes.length > 0 &&
      html("details", {}, html("summary", {}, `${counted(notes.length, "note")} on what was assumed`), noteList(notes)),
  ];
}

/** @param {Connection} connection */
function connectionParts({ error, headline, result: verdict, reason, rule, instead, node, packet, forward, reply, notes }) {
  const { client, server, service } = state.view;
  const buttons = html(
    "p",
    { class: "row" },
    link("‹ All connections", () => go({ client: "", server: "", service: "" })),
    link(`⇄ From ${server} to ${client}`, () => showConnection(server, client, service)),
  );
  if (error) return [buttons, notice("bad", error)];
  const tone = verdict === "works" ? "good" : verdict === "unknown" ? "unsure" : "bad";
  // A path has its rules with what OVN made them from.
  const met = [...forward, ...reply]
    .flatMap(({ hops }) => hops.flatMap((hop) => hop.rules))
    .find(({ text }) => text === rule?.text);
  return [
    buttons,
    html("div", { class: `notice ${tone}` }, html("h2", {}, headline), html("p", {}, reason)),
    rule && [html("h3", {}, "Decided by"), ruleLine(met ?? rule, rule.node)],
    instead && [
      html("h3", {}, "And not by"),
      ruleLine(instead, instead.node),
      html("p", { class: "faint" }, `as ${instead.why}`),
    ],
    forward.length > 0 && [html("h3", {}, "The first packet"), html("div", { id: "forward" }, pathList(forward, !rule))],
    reply.length > 0 && [html("h3", {}, "The reply"), html("div", { id: "reply" }, pathList(reply, !rule))],
    packet &&
      html(
        "p",
        { class: "empty" },
        faint(`Shown for this packet at ${node}: `),
        ruleCode(packet),
        " ",
        link("Trace it", () => go({ tab: "packet", from: node, packet, client: "", server: "", service: "" })),
      ),
    noteList(notes ?? []),
  ];
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  showConnection(clientField.value.trim(), serverField.value.trim(), serviceField.value.trim());
});
sinceField.addEventListener("change", () => change({ since: sinceField.value.trim() }));
onClick("tab-reach", () => change({ order: "" }));

subscribe(() => {
  const { view, drawing, matrix, connection } = state;
  if (!drawing) return;
  setOptions(byId("host-names", HTMLDataListElement), [...new Set([...drawing.host_names, "outside"])]);
  if (isStale(form, [view.client, view.server, view.service])) {
    [clientField.value, serverField.value, serviceField.value] = [view.client, view.server, view.service];
  }
  if (isStale(sinceField, view.since)) sinceField.value = view.since;
  const single = Boolean(view.client && view.server);
  [grid.hidden, result.hidden, byId("reach-compare", HTMLElement).hidden] = [single, !single, single || isSnapshot()];
  if (isStale(grid, matrix && { ...matrix, time: "" }))
    fill(grid, ...(matrix ? matrixParts(matrix) : [empty("Trying every connection…")]));
  if (isStale(result, [connection && { ...connection, time: "", marks: "" }, view.client, view.server])) {
    fill(result, ...(connection ? connectionParts(connection) : [empty("Trying the connection…")]));
  }
});
