// Groups, counts and percentiles of the rows in view. `saved.py` gives the same shape for a log that is held in part.
import { NONE } from "tokenpace/format.js";
import {
  CACHE,
  ERROR,
  FAILING,
  INTERRUPTED,
  MARK,
  OUTCOME,
  OWN,
  settings,
  UNANSWERED,
  WITHHELD,
} from "tokenpace/settings.js";

export const pointKey = (percent) => `p${String(percent).padStart(2, "0")}`;
export const total = (counts) => Object.values(counts).reduce((sum, each) => sum + each, 0);
export const naturally = new Intl.Collator("en", { numeric: true }).compare;

/** A group's `key` has its value of each dimension. */
export const named = (group) => ({
  ...group,
  id: JSON.stringify(group.key),
  name: group.key.map((value) => value ?? NONE).join(" / "),
});

/** As `numpy.percentile` has it, to the last bit. Next to an endless value, it is endless. */
export function percentileOf(sorted, percent) {
  const place = (sorted.length - 1) * (percent / 100);
  const [below, above, part] = [sorted[Math.floor(place)], sorted[Math.ceil(place)], place % 1];
  if (!Number.isFinite(above - below)) return below + above;
  return part < 0.5 ? below + (above - below) * part : above - (above - below) * (1 - part);
}

/** Those of `rows` whose value of the figure counts. Grouped by cache, prefill speed shows the hits too. */
export function counted({ section, by }, rows, figure) {
  const [values, uncounted] = [section.numbers(figure.name), section.numbers(`${OWN}uncounted.${figure.key}`)];
  const withHits = figure.prefill && by.some(({ key }) => key === CACHE);
  return rows.filter((row) => !Number.isNaN(values[row]) && (withHits || !uncounted[row]));
}

export function sortedValues(section, rows, name) {
  const values = section.numbers(name);
  return new Float64Array(rows.map((row) => values[row])).sort();
}

/** As the ranking and the trends see a figure: the rows whose value counts, and those that are slower than all. */
export function sample(subject, rows, figure) {
  const slowest = subject.section.numbers(figure.isWait ? UNANSWERED : FAILING);
  return {
    served: counted(subject, rows, figure).filter((row) => !slowest[row]),
    unserved: rows.filter((row) => slowest[row]),
  };
}

/**
 * The percentile of a sample from `awaited` calls, with the unserved as the slowest. Not every served call has every
 * figure, so they are added in their proportion and not in their number.
 */
export function percentileWithUnserved(section, { served, unserved }, awaited, figure, percent) {
  const others = awaited - unserved.length;
  const added = others ? Math.round((served.length * unserved.length) / others) : unserved.length;
  const values = new Float64Array(served.length + added).fill(figure.moreIsBetter ? -Infinity : Infinity);
  values.set(sortedValues(section, served, figure.name));
  return values.length ? percentileOf(values.sort(), percent) : null;
}

export function split(section, rows, by) {
  const columns = by.map(({ key }) => section.texts(key));
  // No value holds a control character.
  const parts = Map.groupBy(rows, (row) => columns.reduce((key, column) => `${key}\n${column[row] ?? "\t"}`, ""));
  return [...parts]
    .sort(([a], [b]) => naturally(a, b))
    .map(([, part]) => named({ key: columns.map((column) => column[part[0]]), rows: part }));
}

/** How many of the rows have each value of a text. */
export function tally(section, rows, key, otherwise = null) {
  const [texts, counts] = [section.texts(key), Object.create(null)];
  for (const row of rows) {
    const text = texts[row] ?? otherwise;
    if (text !== null) counts[text] = (counts[text] ?? 0) + 1;
  }
  return counts;
}

function spread(sorted) {
  const points = sorted.length >= settings.minCalls ? settings.points : [50];
  const values = points.map((percent) => [pointKey(percent), percentileOf(sorted, percent)]);
  return { count: sorted.length, min: sorted[0], ...Object.fromEntries(values), max: sorted.at(-1) };
}

export function summarise(subject, figures) {
  const { section } = subject;
  const outcome = section.texts(OUTCOME);
  return subject.groups.map((group) => {
    const ended = Object.groupBy(group.rows, (row) => outcome[row]);
    const flagged = (flags) => group.rows.filter((row) => flags[row]).length;
    const spreads = figures
      .map((figure) => [figure.key, sortedValues(section, counted(subject, group.rows, figure), figure.name)])
      .filter(([, values]) => values.length);
    return {
      ...group,
      calls: group.rows.length,
      awaited: group.rows.length - flagged(section.numbers(INTERRUPTED)),
      unanswered: flagged(section.numbers(UNANSWERED)),
      failing: flagged(section.numbers(FAILING)),
      cancelled: ended.cancelled?.length ?? 0,
      errors: tally(section, ended.error ?? [], ERROR, "unknown"),
      withheld: tally(section, ended.ok ?? [], WITHHELD),
      marks: tally(section, group.rows, MARK),
      figures: Object.fromEntries(spreads.map(([key, values]) => [key, spread(values)])),
    };
  });
}
