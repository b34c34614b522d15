// What a call and a session show alike: marks, bars of phases, labels and ids. A record is all that one row has.
import { h } from "tokenpace/dom.js";
import { amount, clock, day } from "tokenpace/format.js";
import { badge, banner, card, opens, swatch, terms, twoLines } from "tokenpace/parts.js";
import { sessionAround } from "tokenpace/selection.js";
import { END, ERROR, FIGURES, IDS, isLabel, MARK, OUTCOME, OWN, SESSION, WHY_MARKED } from "tokenpace/settings.js";
import { calls, sessions } from "tokenpace/store.js";
import { filterName, link } from "tokenpace/view.js";

const TONES = { met: "good", missed: "bad", "given up": "warn", "not judged": "plain" };

export const figureOf = (record, key) => record.get(FIGURES[key].name);

/** A row as an item of a table. */
export function item(section, row) {
  const record = section.record(row);
  return { row, record, id: section.idOf(row), bad: record.get(MARK) === "missed" };
}

export function endColumn(section) {
  const cell = ({ record }) => twoLines(clock(record.get(END)), day(record.get(END)));
  return { name: "time", title: "Ended", style: "tight", cell, order: () => section.numbers(END) };
}

export const errorBadge = (record) =>
  record.get(OUTCOME) === "error" && badge("bad", `error ${record.get(ERROR) ?? ""}`.trim());

export const markBadge = (record) =>
  ["missed", "given up"].includes(record.get(MARK)) && badge(TONES[record.get(MARK)], record.get(MARK));

export const markBanner = (record) => record.has(MARK) && banner(TONES[record.get(MARK)], record.get(WHY_MARKED));

const labelsOf = (record) => [...record].filter(([name]) => isLabel(name));
export const labelText = (record) =>
  labelsOf(record)
    .map(([name, value]) => `${name}=${value}`)
    .join(" ");

/** A phase is named by its colour in viewer.css. Time that nothing explains has no `phase`. */
const tint = (phase) => (phase ? `var(--${phase})` : "var(--unexplained)");

/** The phases that took any time, in the order of `titles`. */
export const stretches = (titles, times) =>
  Object.entries(titles)
    .filter(([phase]) => times[phase] > 0)
    .map(([phase, title]) => ({ phase, title, seconds: times[phase] }));

export function bar(parts, style) {
  const sum = parts.reduce((total, { seconds }) => total + seconds, 0);
  const words = parts.map(({ title, seconds }) => `${title} ${amount(seconds)}`).join(", ") || "Not timed";
  const stretch = ({ seconds, phase }) => h("span", { style: `flex: ${seconds / sum}; background: ${tint(phase)}` });
  return h("div", { class: "phases", role: "img", "aria-label": words, title: words, style }, parts.map(stretch));
}

export function legend(titles, unexplained) {
  const keys = Object.entries(titles).map(([phase, title]) => h("span", {}, swatch(tint(phase)), title));
  return h("div", { class: "legend" }, keys, unexplained && h("span", {}, swatch(tint()), unexplained));
}

export function breakdown(parts) {
  const list = parts.map(({ title, seconds, phase }) => [
    h("dt", {}, swatch(tint(phase)), title),
    h("dd", {}, amount(seconds)),
  ]);
  return parts.length > 0 && card("Where the time went", "", [bar(parts), h("dl", {}, list)]);
}

/** The session round a call or a session, its labels and ids, and whatever is not among the keys `shown`. */
export function identity(section, row, shown) {
  const record = section.record(row);
  const narrowed = (changes, text) => h("a", { href: link(changes) }, text);
  const around = sessionAround(section, row);
  const session = around >= 0 && opens(sessions.idOf(around), sessions.texts(SESSION)[around]);
  const told = (name) => isLabel(name) || IDS.has(name) || name.startsWith(OWN) || [SESSION, ...shown].includes(name);
  const ids = [...IDS].filter(([name]) => record.has(name));
  return [
    terms("Where it belongs", [
      ["In session", session || (section === calls && record.get(SESSION))],
      ...labelsOf(record).map(([name, value]) => [name, narrowed({ [filterName(name)]: value }, value)]),
      ...ids.map(([name, title]) => [
        title,
        h("span", { class: "id" }, narrowed({ find: record.get(name) }, record.get(name))),
      ]),
    ]),
    terms(
      "Other attributes",
      [...record].filter(([name]) => !told(name)),
    ),
  ];
}
