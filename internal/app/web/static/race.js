// A race's messages, on one line for each switch: the recorded order beside the harmful one.

import { faint, html, notice, ruleCode, svg } from "./dom.js";
import { eventLink } from "./path.js";
import { change, showFinding, state } from "./store.js";
import { clock } from "./words.js";

/** @import { Finding, LogEntry, Message } from "./types.js" */

const [lineHeight, columnWidth, top, letterWidth] = [28, 24, 22, 7];

/**
 * One column of a chart: a message with its number, a barrier, or the passing of the packet.
 * @typedef {{ message: Message, label: number, late?: boolean } | { barrier: LogEntry } | { passes: string }} Column
 */

/** @param {Column} column @param {number} x @param {(node: string) => number} y @param {number} bottom */
function drawColumn(column, x, y, bottom) {
  if ("passes" in column) {
    return [
      svg("path", { class: "passes", d: `M${x} 16V${bottom}` }),
      svg("text", { class: "passes-text", x, y: 7 }, column.passes),
    ];
  }
  if ("barrier" in column) {
    const { node, kind, time } = column.barrier;
    const attributes = { class: kind === "barrier_reply" ? "barrier reply" : "barrier", d: `M${x} ${y(node) - 6}l6 6-6 6-6-6z` };
    return [svg("path", attributes, svg("title", {}, `${kind} at ${clock(time, 6)}`))];
  }
  const { message, label, late } = column;
  const [cy, style] = [y(message.node), late ? " late" : ""];
  return [
    svg("circle", { class: `message race${style}`, cx: x, cy, r: 9 }, svg("title", {}, message.text)),
    svg("text", { class: `number${style}`, x, y: cy }, label),
  ];
}

/** @param {string} caption @param {string[]} nodes @param {Column[]} columns */
function chart(caption, nodes, columns) {
  const left = Math.max(...nodes.map((node) => node.length)) * letterWidth + 8;
  const pitch = Math.max(columnWidth, 130 / columns.length);
  const [width, height] = [left + columns.length * pitch + 4, top + nodes.length * lineHeight - 6];
  const y = (/** @type {string} */ node) => top + nodes.indexOf(node) * lineHeight + 8;
  return [
    html("figcaption", {}, caption),
    svg(
      "svg",
      { class: "chart", width, height, role: "img", "aria-label": caption },
      nodes.map((node) => svg("text", { class: "name", y: y(node) }, node)),
      nodes.map((node) => svg("path", { class: "line", d: `M${left} ${y(node)}H${width - 1}m-5 -3l5 3-5 3m5 -3`, fill: "none" })),
      columns.flatMap((column, i) => drawColumn(column, left + (i + 0.5) * pitch, y, height)),
    ),
  ];
}

/** @param {Finding} finding */
export function raceOrders(finding) {
  const { concurrent = [], order = [], barriers = [], fix } = finding;
  const nodes = [...new Set(concurrent.map((message) => message.node))];
  const sent = concurrent.map((message, i) => ({ message, label: i + 1 }));
  const eventOf = (/** @type {Column} */ c) => ("message" in c ? c.message.event : "barrier" in c ? c.barrier.event : 0);
  const recorded = [...sent, ...barriers.map((barrier) => ({ barrier }))].sort((a, b) => eventOf(a) - eventOf(b));
  const early = order.flatMap(({ event }) => sent.filter(({ message }) => message.event === event));
  const late = sent.filter((column) => !early.includes(column)).map((column) => ({ ...column, late: true }));

  const harmful = Boolean(state.view.order);
  const drawRecorded = () => change({ at: `@${concurrent.at(-1)?.event}` });
  const row = (/** @type {typeof sent[0]} */ { message: { node, text, event }, label }) =>
    html(
      "li",
      { class: "rule" },
      html("span", {}, html("span", { class: "label race" }, label), `to ${node}: `, ruleCode(text)),
      eventLink(event),
    );
  return [
    html("h3", {}, "Messages in flight together"),
    html("ul", { class: "rules" }, sent.map(row)),
    html(
      "div",
      { class: "pair orders" },
      html("figure", { id: "order-recorded" }, chart("Sent in this order", nodes, recorded)),
      html(
        "figure",
        { id: "order-harmful", class: "guilty" },
        chart("Could apply in this one", nodes, [...early, { passes: finding.kind }, ...late]),
      ),
    ),
    html(
      "div",
      { class: "pair", role: "group", "aria-label": "The path to draw" },
      html("button", { type: "button", "aria-pressed": String(!harmful), click: drawRecorded }, "Draw the recorded order"),
      html(
        "button",
        { type: "button", "aria-pressed": String(harmful), click: () => showFinding(finding) },
        "Draw the harmful order",
      ),
    ),
    barriers.length > 0 && html("p", { class: "row" }, faint("◇ barrier sent, ◆ barrier answered")),
    fix && html("h3", {}, "To prevent it"),
    fix && notice("good", fix),
  ];
}
