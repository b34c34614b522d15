// The selectors and the filters.
import { h } from "tokenpace/dom.js";
import { clock, point } from "tokenpace/format.js";
import { MODEL, OUTCOME, PROVIDER, SESSION, settings } from "tokenpace/settings.js";
import { naturally } from "tokenpace/stats.js";
import { calls, sessions } from "tokenpace/store.js";
import { chosen, dimension, filterName, filters, go, link, narrowing, percentile } from "tokenpace/view.js";

const WINDOWS = { 300: "5 minutes", 900: "15 minutes", 3600: "hour", 21600: "6 hours", 86400: "day", 604800: "week" };
const FIELDS = new Map([
  [MODEL, "Model"],
  [PROVIDER, "Provider"],
  [OUTCOME, "Outcome"],
  [SESSION, "Session"],
]);
const MOST_OPTIONS = 200;
const MOST_LABELS = 12;
const FIRST_PAGE = { "calls.at": null, "sessions.at": null };

function control(title, set, field) {
  field.setAttribute("aria-label", title);
  field.dataset.key = `control ${title}`;
  return h("label", { class: set ? "control set" : "control" }, title, field);
}

/** `options` are pairs of a value and its text, and `changes` gives what choosing a value does to the view. */
export function menu(title, options, value, changes, set = false) {
  const items = options.map(([each, text]) => h("option", { selected: each === value && "" }, text));
  const change = ({ target }) => go(changes(options[target.selectedIndex][0]));
  return control(title, set, h("select", { change }, items));
}

function box(title, name, placeholder) {
  const apply = ({ target }) => go({ [name]: target.value.trim() || null, ...FIRST_PAGE });
  const input = (event) => event.target.value || apply(event);
  const field = h("input", { type: "search", placeholder, value: chosen(name), change: apply, input });
  return control(title, chosen(name) !== null, field);
}

const labels = () => [...new Set([...calls.labels(), ...sessions.labels()])].slice(0, MOST_LABELS);

export function selectors() {
  const windows = [[null, "All"], ...Object.entries(WINDOWS).map(([seconds, text]) => [seconds, `Last ${text}`])];
  const range = [chosen("from"), chosen("to")].map(Number.parseFloat).filter((time) => Math.abs(time) < 1e12);
  if (range.length) windows.push(["range", range.map(clock).join(" to ")]);
  const window = range.length ? "range" : chosen("window");

  const keys = [...Object.values(settings.dimensions), ...labels()].filter((key) => calls.has(key));
  const groupings = [...new Set([...keys, chosen("by") ?? MODEL])].map((key) => [key, dimension(key).name]);
  const usual = [null, settings.by.map(({ name }) => name).join(", ")];
  const points = settings.points.map((each) => [each, point(each)]);
  return [
    menu("Window", windows, window, (to) => (to === "range" ? {} : { window: to, from: null, to: null }), window),
    menu("Percentile", points, percentile(), (p) => ({ p })),
    menu("Group by", [usual, ...groupings], chosen("by"), (by) => ({ by })),
  ];
}

function filter(key) {
  const [title, name] = [FIELDS.get(key) ?? dimension(key).name, filterName(key)];
  const values = new Set([...calls.distinct(key), ...sessions.distinct(key)]);
  if (chosen(name) !== null) values.add(chosen(name));
  if (!values.size) return null;
  if (values.size > MOST_OPTIONS) return box(title, name, "exact value");
  const options = [[null, "All"], ...[...values].sort(naturally).map((value) => [value, value || "(none)"])];
  return menu(title, options, chosen(name), (value) => ({ [name]: value, ...FIRST_PAGE }), chosen(name) !== null);
}

function missedOnly() {
  const change = ({ target }) => go({ missed: target.checked ? 1 : null, ...FIRST_PAGE });
  const set = chosen("missed") !== null;
  return control("Missed a limit", set, h("input", { type: "checkbox", checked: set && "", change }));
}

export function filterControls() {
  const keys = new Set([...FIELDS.keys(), ...labels(), ...filters().map(([key]) => key)]);
  const cleared = link(Object.fromEntries(narrowing().map((name) => [name, null])));
  return [
    [...keys].map(filter),
    settings.goal && missedOnly(),
    box("Find", "find", "an id or exact value"),
    narrowing().length > 0 && h("a", { href: cleared, "data-key": "clear" }, "Clear"),
  ];
}
