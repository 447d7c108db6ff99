// The panel that shows a node's tables. The server searches them, and sends one page.

import { byId, empty, faint, fill, html, isStale, link, notice, ruleCode, setOptions } from "./dom.js";
import { eventLink } from "./path.js";
import { change, go, showNode, state, subscribe } from "./store.js";
import { clock, duration, number, secondsBetween } from "./words.js";

/** @import { Row, RowChange, Tables } from "./types.js" */

const form = byId("node-form", HTMLFormElement);
const nodeField = byId("node-name", HTMLSelectElement);
const searchField = byId("node-search", HTMLInputElement);
const [age, body] = [html("h3"), html("div")];
byId("tables", HTMLElement).append(age, body);

/** As viewer.TablePage. */
const pageSize = 50;

/** @param {string} text */
const label = (text) => html("span", { class: "label way" }, text);

/** @param {RowChange} rowChange */
function changeItem({ at, time, old, new: now }) {
  const both = old && now ? [ruleCode(now, old), html("br"), faint("was "), ruleCode(old, now)] : ruleCode(now ?? old ?? "");
  return html(
    "li",
    { class: "rule recent" },
    html("span", {}, label(!old ? "added" : now ? "changed" : "removed"), both),
    link(clock(time), () => go({ at }), "Go to this change"),
  );
}

/** @param {Row} row */
function rowItem({ text, event, uncertain, mark, wins, logical }) {
  return html(
    "li",
    { class: mark ? "rule marked" : "rule" },
    html(
      "span",
      {},
      wins && html("span", { class: "label good wins" }, wins),
      mark && label(mark),
      ruleCode(text),
      uncertain && faint(` may be gone: ${uncertain}`),
      logical && html("p", { class: "logical" }, logical),
    ),
    eventLink(event),
  );
}

/** @param {Tables} tables */
function pager({ offset, found, total, rows }) {
  const turn = (/** @type {string} */ text, /** @type {number} */ to) =>
    html("button", { type: "button", disabled: to < 0 || to >= found, click: () => change({ offset: String(to) }) }, text);
  const range = found > pageSize ? `${number(offset + 1)}–${number(offset + rows.length)} of ` : "";
  return html(
    "p",
    { class: "row", id: "pager" },
    found > pageSize && [turn("‹ Previous", offset - pageSize), turn("Next ›", offset + pageSize)],
    faint(range, number(found), found === total ? " entries" : ` found among ${number(total)} entries`),
  );
}

/** @param {Tables} tables */
function listing(tables) {
  const { unknown, recent, recent_count: count, rows } = tables;
  const titleOf = (/** @type {Row} */ row) => (tables.node ? row.section : `${row.node}, ${row.section}`);
  const firsts = rows.flatMap((row, i) => (i === 0 || titleOf(row) !== titleOf(rows[i - 1]) ? i : []));
  return [
    state.moment?.reordered &&
      notice("race", "These are the tables in the harmful order, without the messages that it has not applied."),
    html("ul", { class: "rules" }, recent.map(changeItem)),
    count > recent.length && html("p", { class: "faint" }, `and ${number(count - recent.length)} more in the second before`),
    unknown && notice("unsure", `This may not be what ${tables.node || "every node"} holds: ${unknown}.`),
    pager(tables),
    ...firsts.flatMap((first, i) => [
      html("h3", { class: "unit" }, titleOf(rows[first])),
      html("ul", { class: "rules found" }, rows.slice(first, firsts[i + 1]).map(rowItem)),
    ]),
  ];
}

form.addEventListener("submit", (event) => event.preventDefault());
nodeField.addEventListener("change", () => showNode(nodeField.value));
searchField.addEventListener("input", () => change({ search: searchField.value, offset: "" }));

subscribe(() => {
  const { view, drawing, moment } = state;
  if (!drawing || !moment) return;
  setOptions(nodeField, ["", ...drawing.node_names], "All nodes");
  nodeField.value = view.node;
  if (searchField.value !== view.search) searchField.value = view.search;
  const { tables, tables_error: error } = moment;
  const last = tables?.recent[0];
  const ago = last ? secondsBetween(last.time, moment.time) : 0;
  age.hidden = !last;
  fill(age, ago > 0 ? ["Last changed ", html("span", { class: "unit" }, duration(ago)), " earlier"] : "Just changed");
  if (!isStale(body, [tables, error, view.node, Boolean(view.search), moment.reordered])) return;
  const waiting =
    view.node || view.search
      ? "Loading…"
      : "Click a switch or a router to see what it holds at the time in view, or search all nodes.";
  fill(body, error ? notice("bad", error) : tables ? listing(tables) : empty(waiting));
});
