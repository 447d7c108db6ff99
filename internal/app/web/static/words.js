// Puts times, counts and kinds into words.

/** @import { Finding } from "./types.js" */

/**
 * Returns the seconds from one time to another. A Date would lose all below a millisecond.
 * @param {string} from
 * @param {string} to
 */
export function secondsBetween(from, to) {
  const whole = (/** @type {string} */ time) => Date.parse(time.replace(/\.\d+/, "")) / 1000;
  return whole(to) - whole(from) + (Number(`0.${fractionOf(to)}`) - Number(`0.${fractionOf(from)}`));
}

/** @param {string} time */
export const fractionOf = (time) => /\.(\d+)/.exec(time)?.[1] ?? "0";

/** Whether the source covers several days, so that a time needs its date. */
let dated = false;

/** @param {{ start: string, end: string }} source */
export function setExtent({ start, end }) {
  dated = start.slice(0, 10) !== end.slice(0, 10);
}

/** @param {string} time @param {number} digits of the second's fraction */
export const clock = (time, digits = 3) =>
  `${time.slice(dated ? 0 : 11, 19).replace("T", " ")}.${fractionOf(time).padEnd(digits, "0").slice(0, digits)}`;

/** @param {number} seconds */
export function duration(seconds) {
  /** @type {[number, string][]} */
  const units = [
    [86400, "days"],
    [3600, "h"],
    [60, "min"],
  ];
  const small = seconds >= 1 ? [1, "s"] : seconds >= 1e-3 ? [1e-3, "ms"] : [1e-6, "µs"];
  const [size, unit] = units.find(([length]) => seconds >= 2 * length) ?? small;
  return `${Number((seconds / Number(size)).toPrecision(3))} ${unit}`;
}

/** @param {number} n */
export const number = (n) => n.toLocaleString("en");

/** @param {number} n @param {string} noun */
export const counted = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

/** Lists the first few of some items. @param {string[]} items @param {number} most @param {number} total */
export function some(items, most, total = items.length) {
  const listed = items.slice(0, most);
  return listed.join(", ") + (total > listed.length ? ` and ${number(total - listed.length)} more` : "");
}

/** The sign and the tone of each kind of finding and each outcome. @type {Record<string, [string, string]>} */
const looks = {
  loop: ["↻", "bad"],
  blackhole: ["×", "bad"],
  blocked: ["⊘", "bad"],
  loss: ["%", "bad"],
  mismatch: ["≠", "bad"],
  policy: ["§", "bad"],
  ambiguous: ["≈", "unsure"],
  unknown: ["?", "unsure"],
  delivered: ["✓", "good"],
  dropped: ["⊘", "plain"],
  controller: ["↑", "plain"],
};

/** @param {string} kind */
export function lookOf(kind) {
  const [sign, tone] = looks[kind] ?? ["!", "bad"];
  return { tone, title: `${sign} ${kind[0].toUpperCase()}${kind.slice(1)}` };
}

/** @param {Finding} finding */
export function lookOfFinding(finding) {
  const look = lookOf(finding.kind);
  return finding.order && finding.kind !== "unknown" ? { tone: "race", title: `⇄ Possible ${finding.kind}` } : look;
}

/** @param {{ from: string, until: string | null }} span */
export const spanText = ({ from, until }) =>
  `${clock(from)}, ${until ? `for ${duration(secondsBetween(from, until))}` : "not over"}`;
