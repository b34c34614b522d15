// The selectors and the filters.
import { h } from "tokenpace/dom.js";
import { localTime, point } from "tokenpace/format.js";
import { chosenRange, extent } from "tokenpace/selection.js";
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

function control(title, set, tag, attributes, children) {
  const field = h(tag, { "aria-label": title, ...attributes }, children);
  return h("label", { class: set ? "control set" : "control", "data-key": title }, title, field);
}

/** `options` are pairs of a value and its text, and `changes` gives what choosing a value does to the view. */
export function menu(title, options, value, changes, set = false) {
  const items = options.map(([each, text]) => h("option", { selected: each === value, "data-key": each }, text));
  return control(
    title,
    set,
    "select",
    { onchange: ({ target }) => go(changes(options[target.selectedIndex][0])) },
    items,
  );
}

/** It applies as the reader types. Applied on leaving the box, it would move the page under the click that left it. */
function box(title, name, placeholder) {
  const set = chosen(name) !== null;
  const oninput = ({ target }) => go({ [name]: target.value.trim() || null }, { replace: set });
  return control(title, set, "input", { type: "search", placeholder, value: chosen(name), oninput });
}

function moment(title, name, seconds) {
  const oninput = ({ target }) => target.value && go({ [name]: Date.parse(target.value) / 1000 }, { replace: true });
  const value = Number.isFinite(seconds) ? localTime(seconds).replace(/\.\d+$/, "") : null;
  return control(title, true, "input", { type: "datetime-local", step: 1, value, oninput });
}

function period() {
  const [from, to] = chosenRange();
  const ranged = Number.isFinite(from) || Number.isFinite(to);
  const windows = Object.entries(WINDOWS).map(([seconds, text]) => [seconds, `Last ${text}`]);
  const changes = (window) => {
    if (window !== "range") return { window, from: null, to: null };
    const [first, last] = extent() ?? [Date.now() / 1000 - 3600, Date.now() / 1000];
    return { window: null, from: Math.floor(first), to: Math.ceil(last) };
  };
  const value = ranged ? "range" : chosen("window");
  return [
    menu("Window", [[null, "All"], ...windows, ["range", "Range"]], value, changes, value !== null),
    ranged && [moment("From", "from", from), moment("To", "to", to)],
  ];
}

const labels = () => [...new Set([...calls.labels(), ...sessions.labels()])].slice(0, MOST_LABELS);

export function selectors() {
  const keys = [...Object.values(settings.dimensions), ...labels()].filter(
    (key) => calls.has(key) || sessions.has(key),
  );
  const groupings = [...new Set([...keys, chosen("by") ?? MODEL])].map((key) => [key, dimension(key).name]);
  const usual = [null, settings.by.map(({ name }) => name).join(", ")];
  const points = settings.points.map((each) => [each, point(each)]);
  return [
    period(),
    menu("Percentile", points, percentile(), (p) => ({ p })),
    menu("Group by", [usual, ...groupings], chosen("by"), (by) => ({ by })),
  ];
}

function filter(key) {
  const [title, name] = [FIELDS.get(key) ?? dimension(key).name, filterName(key)];
  const values = new Set([...calls.distinct(key), ...sessions.distinct(key)]);
  if (values.size > MOST_OPTIONS) return box(title, name, "exact value");
  if (chosen(name) !== null) values.add(chosen(name));
  const options = [[null, "All"], ...[...values].sort(naturally).map((value) => [value, value || "(none)"])];
  return values.size > 0 && menu(title, options, chosen(name), (value) => ({ [name]: value }), chosen(name) !== null);
}

function missedOnly() {
  const checked = chosen("missed") !== null;
  const onchange = ({ target }) => go({ missed: target.checked ? 1 : null });
  return control("Missed or given up", checked, "input", { type: "checkbox", checked, onchange });
}

export function filterControls() {
  const keys = new Set([...FIELDS.keys(), ...labels(), ...filters().map(([key]) => key)]);
  const cleared = link(Object.fromEntries(narrowing().map((name) => [name, null])));
  return [
    [...keys].map(filter),
    settings.objective && missedOnly(),
    box("Find", "find", "an id or exact value"),
    narrowing().length > 0 && h("a", { href: cleared }, "Clear"),
  ];
}
