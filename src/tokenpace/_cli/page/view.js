// What the reader has chosen. It all stands in the address, so that every view has a link and Back works.
import { settings } from "tokenpace/settings.js";

const FILTER = "is.";
const NARROWING = ["window", "from", "to", "find", "missed"];

const current = () => new URLSearchParams(location.hash.slice(1));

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

export function percentile() {
  const percent = Number(chosen("p"));
  return settings.points.includes(percent) ? percent : 95;
}

export function dimension(key) {
  return { key, name: Object.keys(settings.dimensions).find((name) => settings.dimensions[name] === key) ?? key };
}

export const grouping = () => (chosen("by") ? [dimension(chosen("by"))] : settings.by);

/** The address of this view with some changes. Null takes a choice back. */
export function link(changes) {
  const next = current();
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) next.delete(name);
    else next.set(name, value);
  }
  return `#${next}`;
}

export function go(changes) {
  location.hash = link(changes);
}
