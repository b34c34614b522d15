// What the reader has chosen. It all stands in the address, so that every view has a link and Back works.
import { settings } from "tokenpace/settings.js";

const FILTER = "is.";
const NARROWING = ["window", "from", "to", "find", "missed"];

const current = () => new URLSearchParams(location.hash.slice(1));
const isPosition = (name) => name.endsWith(".at");

export const chosen = (name) => current().get(name);
export const filterName = (key) => FILTER + key;

/** Pairs of a key and its exact value. An empty value stands for none. */
export function filters() {
  const pairs = [...current()].filter(([name]) => name.startsWith(FILTER));
  return pairs.map(([name, value]) => [name.slice(FILTER.length), value]);
}

/** The names of all that leaves some calls out. */
export function narrowing() {
  return [...current().keys()].filter((name) => name.startsWith(FILTER) || NARROWING.includes(name));
}

/** Whether the view has the calls and the groups that Python judged. */
export const asJudged = () => !narrowing().length && !chosen("by");

export function percentile() {
  const percent = Number(chosen("p"));
  return settings.points.includes(percent) ? percent : 95;
}

export function dimension(key) {
  return { key, name: Object.keys(settings.dimensions).find((name) => settings.dimensions[name] === key) ?? key };
}

export const grouping = () => (chosen("by") ? [dimension(chosen("by"))] : settings.by);

/** The ids of the calls and sessions whose details are open. Each was opened from the one before it. */
export const opened = () => chosen("open")?.split(" ") ?? [];

export function opening(id) {
  const before = opened().includes(id) ? opened().slice(0, opened().indexOf(id)) : opened();
  return { open: [...before, id].join(" ") };
}

export const closing = () => ({ open: opened().slice(0, -1).join(" ") || null });

/** The address of this view with some changes. Null takes a choice back. Details close, and other lists start anew. */
export function link(changes) {
  const next = current();
  next.delete("open");
  if (Object.keys(changes).some((name) => name !== "open" && !isPosition(name))) {
    for (const name of [...next.keys()].filter(isPosition)) next.delete(name);
  }
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) next.delete(name);
    else next.set(name, value);
  }
  return `#${next}`;
}

/** The page follows at once, so the reader's next click meets links that are up to date. */
export function go(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", link(changes));
  dispatchEvent(new HashChangeEvent("hashchange"));
}
