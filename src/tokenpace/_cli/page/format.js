// Numbers as `wording.py` writes them, and times in the reader's zone.

export const NONE = "\u2013";

const DECIMALS = [0, 1, 2].map(
  (places) =>
    new Intl.NumberFormat("en-US", {
      minimumFractionDigits: places,
      maximumFractionDigits: places,
      roundingMode: "halfEven",
    }),
);

export const whole = (number) => DECIMALS[0].format(number);
export const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
/** Rounded towards the worse side, which `round` names. */
export const share = (part, all, round = Math.floor) => (all ? `${round((10_000 * part) / all) / 100}%` : NONE);
export const point = (percent) => `P${String(percent).padStart(2, "0")}`;

function digits(value) {
  const places = value >= 99.95 || !value ? 0 : value >= 9.995 ? 1 : 2;
  // From the exact binary value, as Python rounds.
  return DECIMALS[places].format(value.toFixed(30));
}

export function amount(value, unit = "s") {
  if (!Number.isFinite(value)) return NONE;
  if (unit === "s") return value < 0.9995 ? `${digits(value * 1000)}ms` : `${digits(value)}s`;
  if (unit === "{token}") return whole(value);
  return digits(value) + (unit === "1" ? "\u00d7" : "");
}

export const unitName = (figure) =>
  ({ s: "seconds", 1: "times real time", "{token}": "tokens" })[figure.unit] ?? "tok/s";
export const heading = (figure) => figure.title + (unitName(figure) === "tok/s" ? ", tok/s" : "");

/** Such as "2026-03-02 09:00:00.250". */
export function localTime(seconds) {
  const offset = new Date(seconds * 1000).getTimezoneOffset() * 60;
  return new Date(Math.round((seconds - offset) * 1000)).toISOString().replace("T", " ").slice(0, -1);
}

export const day = (seconds) => localTime(seconds).split(" ")[0];
export const clock = (seconds) => localTime(seconds).split(" ")[1].slice(0, 8);

export function period(first, last) {
  const zone = new Intl.DateTimeFormat("en-US", { timeZoneName: "short" }).formatToParts(last * 1000).at(-1).value;
  return `${day(first)} ${clock(first)} to ${day(last) === day(first) ? "" : `${day(last)} `}${clock(last)} ${zone}`;
}
