// The timeline: how dense the events are, with findings, faults and gaps as spans.
// Places on it are seconds from the start of the source.

import { byId, fill, isStale, onClick, scrollWithin, svg } from "./dom.js";
import { allFindings, ask, change, oneAtATime, showFinding, state, subscribe } from "./store.js";
import { clock, counted, fractionOf, lookOfFinding, secondsBetween, some, spanText } from "./words.js";

/** @import { Finding, Outline } from "./types.js" */
/** @typedef {{ from: number, until: number, tone: string, name: string, title: string, key?: string }} Span */

const timeline = byId("timeline", SVGSVGElement);
const [chart, bars, marker] = [svg("g"), svg("g"), svg("path", { class: "now" })];
timeline.append(bars, chart, marker);

// Sizes, in pixels.
const [left, right, axisHeight, barsHeight, rowHeight, barPitch, letterWidth] = [62, 8, 20, 34, 20, 4, 6.4];
/** The least width of a span, and the height of a row in a lane that has more than a few. */
const [leastSize, thinRowHeight, fewRows] = [5, 10, 4];
/** The shortest part that can be zoomed to, in seconds. */
const minSpan = 1e-5;

let width = 0;
/** The counts that the server last gave, with the part that they are for. */
let density = { from: 0, until: 0, counts: /** @type {number[]} */ ([]) };
/** Where the pointer holds the marker, in a drag. @type {number | undefined} */
let held;
/** The time that was last brought into view. */
let revealed = "";

const offsetOf = (/** @type {string} */ time) => (state.outline ? secondsBetween(state.outline.start, time) : 0);
const length = () => (state.outline ? offsetOf(state.outline.end) : 0);

/** Returns a place as a time, which stays true when the recorder drops its oldest history. @param {number} seconds */
function asTime(seconds) {
  const start = state.outline?.start ?? "";
  const [whole, fraction] = (seconds + Number(`0.${fractionOf(start)}`)).toFixed(9).split(".");
  return `${new Date(Date.parse(`${start.slice(0, 19)}Z`) + 1000 * Number(whole)).toISOString().slice(0, 19)}.${fraction}Z`;
}

/** Returns the part in view. */
function part() {
  const [from, until] = state.view.zoom.split(",").map(Number);
  return from >= 0 && until > from ? { from, until } : { from: 0, until: length() };
}

/** Shows a part, moved to lie within the source. @param {number} from @param {number} span */
function show(from, span) {
  const start = Math.max(0, Math.min(from, length() - span));
  change({ zoom: span >= length() ? "" : `${start.toFixed(6)},${(start + span).toFixed(6)}` });
}

/** @param {number} seconds */
function xOf(seconds) {
  const { from, until } = part();
  return left + ((seconds - from) / (until - from)) * (width - left - right);
}

/** @param {MouseEvent} event */
function secondsAt(event) {
  const { from, until } = part();
  const share = (event.clientX - timeline.getBoundingClientRect().x - left) / (width - left - right);
  return from + Math.min(Math.max(share, 0), 1) * (until - from);
}

/** Stretches the part in view about a place, by default the marker. @param {number} factor @param {number} [about] */
export function zoomTimeline(factor, about = state.moment ? offsetOf(state.moment.time) : 0) {
  const { from, until } = part();
  const span = Math.max((until - from) * factor, minSpan);
  if (until > from) show(about - ((about - from) / (until - from)) * span, span);
}

const tickSteps = [1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1]
  .flatMap((unit) => [unit, 2 * unit, 5 * unit])
  .concat([10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400, 172800, 604800, 2419200]);

/** Draws round clock times. @param {Outline} outline @param {number} height */
function axis({ start, end }, height) {
  const { from, until } = part();
  const dated = start.slice(0, 10) !== end.slice(0, 10);
  const least = ((until - from) * (dated ? 150 : 125)) / (width - left - right);
  const step = tickSteps.find((candidate) => candidate >= least) ?? least;
  const digits = Math.max(0, Math.ceil(-Math.log10(step) - 1e-9));
  const midnight = Date.parse(start.slice(0, 10));
  const base = (Date.parse(`${start.slice(0, 19)}Z`) - midnight) / 1000 + Number(`0.${fractionOf(start)}`);
  const ticks = [];
  for (let n = Math.ceil((base + from) / step); n * step <= base + until; n++) {
    const [whole, fraction] = (n * step).toFixed(digits).split(".");
    const date = new Date(midnight + Number(whole) * 1000).toISOString();
    const day = dated ? `${date.slice(5, 10)} ` : "";
    const [x, label] = [xOf(n * step - base), day + date.slice(11, 19) + (fraction ? `.${fraction}` : "")];
    ticks.push(svg("path", { class: "grid", d: `M${x} ${axisHeight - 4}V${height}` }));
    if (x + (label.length * letterWidth) / 2 < width) ticks.push(svg("text", { class: "tick", x, y: 8 }, label));
  }
  return ticks;
}

function renderBars() {
  const { from, until, counts } = density;
  const [most, each] = [Math.log1p(Math.max(...counts)), (until - from) / counts.length];
  const drawn = counts.map((count, i) => {
    const [x, height] = [xOf(from + i * each), Math.max(2, (barsHeight * Math.log1p(count)) / most)];
    const box = { class: "bar", x, y: axisHeight + barsHeight - height, width: barPitch - 1, height };
    return count > 0 && x >= left - 1 && x < width - right && svg("rect", box, svg("title", {}, counted(count, "event")));
  });
  fill(bars, drawn);
}

const loadDensity = oneAtATime(async () => {
  const { from, until } = part();
  const parts = Math.floor((width - left - right) / barPitch);
  const counts = await ask("density", { from: asTime(from), until: asTime(until + 1e-6), parts });
  if (counts) density = { from, until, counts };
  renderBars();
});

/** @param {{ from: string, until: string | null }} span */
const placed = ({ from, until }) => ({ from: offsetOf(from), until: until ? offsetOf(until) : length() });

/** @param {Finding} finding @returns {Span} */
function findingSpan(finding) {
  const { tone, title } = lookOfFinding(finding);
  const name = `${title} at ${some(finding.nodes, 4)}`;
  return {
    ...placed(finding),
    tone,
    name,
    title: `${name}: ${spanText(finding)}${finding.harm && `\n${finding.harm}`}`,
    key: finding.key,
  };
}

/** @param {Outline} outline @returns {[string, Span[]][]} */
function lanes({ findings, races, faults, gaps }) {
  const other = (/** @type {string} */ tone, /** @type {string} */ name) => ({ tone, name, title: name });
  return [
    ["Findings", findings.findings.map(findingSpan)],
    ["Races", races.findings.map(findingSpan)],
    ["Faults", faults.map((fault) => ({ ...placed(fault), ...other("unsure", `${fault.node}: ${fault.text}`) }))],
    [
      "Gaps",
      merged(
        gaps.map(({ time, node, reason }) => ({
          ...placed({ from: time, until: time }),
          ...other("plain", `${node} ${reason}`),
        })),
      ),
    ],
  ];
}

/** Makes one span of moments that would be drawn on each other. They are in order. @param {Span[]} moments */
function merged(moments) {
  /** @type {Span[]} */
  const spans = [];
  for (const moment of moments) {
    const last = spans.at(-1);
    if (last && xOf(moment.from) < xOf(last.from) + leastSize) last.title += `\n${moment.title}`;
    else spans.push(moment);
  }
  return spans;
}

/** Puts the spans in view into as many rows as it takes for none to cover another. @param {Span[]} spans */
function rowsOf(spans) {
  const start = (/** @type {Span} */ span) => Math.max(xOf(span.from), left);
  const end = (/** @type {Span | undefined} */ span) => (span ? Math.max(xOf(span.until), start(span) + leastSize) : -Infinity);
  const inView = spans.filter((span) => xOf(span.until) >= left && xOf(span.from) <= width - right + 0.5);
  /** @type {Span[][]} */
  const rows = [[]];
  for (const span of inView.toSorted((a, b) => a.from - b.from)) {
    const free = rows.find((row) => end(row.at(-1)) <= start(span));
    if (free) free.push(span);
    else rows.push([span]);
  }
  return rows;
}

/** Draws a span with its name inside or, if that has more room, after it. @param {Span} span @param {Span | undefined} next @param {number} y @param {number} height */
function drawSpan({ from, until, tone, name, title, key }, next, y, height) {
  const [x, end] = [Math.max(xOf(from), left), Math.min(xOf(until), width - right)];
  const size = Math.max(end - x, leastSize);
  const after = Math.min(next ? xOf(next.from) : width, width) - x - size;
  const inside = size >= Math.min(after, name.length * letterWidth + 10);
  const letters = Math.floor(((inside ? size : after) - 10) / letterWidth);
  const text = height === rowHeight && (name.length <= letters ? name : letters > 5 && `${name.slice(0, letters - 1)}…`);
  return svg(
    "g",
    { class: key && key === state.view.finding ? `${tone} current` : tone, "data-key": key },
    svg("rect", { class: "span", x, y: y + 1.5, width: size, height: height - 3, rx: 3 }, svg("title", {}, title)),
    text &&
      svg(
        "text",
        { class: inside ? "span-name inside" : "span-name", x: x + 5 + (inside ? 0 : size), y: y + rowHeight / 2 },
        text,
      ),
  );
}

/** @param {Outline} outline */
function renderChart(outline) {
  const laneName = (/** @type {string} */ name, /** @type {number} */ y) =>
    svg("text", { class: "lane-name", x: left - 10, y }, name);
  const drawn = [];
  let y = axisHeight + barsHeight + 4;
  for (const [name, spans] of lanes(outline).filter(([lane, all]) => lane === "Findings" || all.length > 0)) {
    drawn.push(laneName(name, y + rowHeight / 2));
    const rows = rowsOf(spans);
    const height = rows.length > fewRows ? thinRowHeight : rowHeight;
    for (const row of rows) {
      drawn.push(...row.map((span, i) => drawSpan(span, row[i + 1], y, height)));
      y += height;
    }
  }
  timeline.setAttribute("height", String(y + 4));
  fill(chart, axis(outline, y), laneName("Events", axisHeight + barsHeight / 2), drawn);
}

/** Keeps the marker in view when time jumps. @param {string} time */
function reveal(time) {
  const [{ from, until }, now] = [part(), offsetOf(time)];
  const first = !revealed;
  if (time === revealed) return;
  revealed = time;
  if (!first && held === undefined && (now < from - 1e-6 || now > until + 1e-6) && state.view.zoom)
    show(now - (until - from) / 2, until - from);
}

function render() {
  const { outline, moment, view } = state;
  if (!outline || width <= left + right) return;
  if (length() === 0) {
    timeline.setAttribute("height", "24");
    return fill(
      chart,
      svg("text", { y: 12 }, outline.last ? "A snapshot has one moment, and so no timeline." : "No events yet."),
    );
  }
  if (moment) reveal(moment.time);
  if (isStale(bars, [part(), width, outline.last, outline.start])) {
    renderBars();
    loadDensity();
  }
  if (isStale(chart, [part(), width, view.finding, lanes(outline)])) renderChart(outline);
  const [scroller, current] = [byId("lanes", HTMLElement), chart.querySelector(".current")];
  if (isStale(scroller, current && view.finding)) scrollWithin(scroller, current);
  if (!moment) return;
  const now = held ?? offsetOf(moment.time);
  const x = xOf(now);
  marker.setAttribute("d", x < left - 1 ? "" : `M${x - 4} ${axisHeight - 5}h8l-4 5zm4 5V${timeline.getAttribute("height")}`);
  Object.assign(timeline, { ariaValueMax: length().toFixed(3), ariaValueNow: now.toFixed(3), ariaValueText: clock(moment.time) });
}

timeline.addEventListener("pointerdown", (down) => {
  if (down.button !== 0 || length() === 0) return;
  const key = down.target instanceof Element && down.target.closest("[data-key]")?.getAttribute("data-key");
  const finding = allFindings().find((candidate) => candidate.key === key);
  const [{ from, until }, over] = [part(), new AbortController()];
  let dragged = false;
  const drag = (/** @type {PointerEvent} */ event) => {
    dragged ||= !finding || Math.abs(event.clientX - down.clientX) > 3;
    if (down.shiftKey) show(from - ((event.clientX - down.clientX) * (until - from)) / (width - left - right), until - from);
    else if (dragged) {
      held = secondsAt(event);
      change({ at: asTime(held) });
    }
  };
  const release = () => {
    over.abort();
    held = undefined;
    if (finding && !dragged) showFinding(finding);
  };
  timeline.setPointerCapture(down.pointerId);
  timeline.addEventListener("pointermove", drag, { signal: over.signal });
  timeline.addEventListener("lostpointercapture", release, { once: true });
  drag(down);
});

timeline.addEventListener("wheel", (event) => {
  event.preventDefault();
  const { from, until } = part();
  if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) show(from + (event.deltaX * (until - from)) / width, until - from);
  else zoomTimeline(Math.exp(event.deltaY / 300), secondsAt(event));
});

onClick("time-in", () => zoomTimeline(0.5));
onClick("time-out", () => zoomTimeline(2));
onClick("time-fit", () => change({ zoom: "" }));
new ResizeObserver(([{ contentRect }]) => {
  width = contentRect.width;
  requestAnimationFrame(render);
}).observe(timeline);
subscribe(render);
