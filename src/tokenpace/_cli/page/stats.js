// Groups, percentiles, ranks and the objective of the rows in view, in the shape that `report --format json` has.
import { NONE } from "tokenpace/format.js";
import { CACHE, ERROR, OUTCOME, OWN, settings, WITHHELD } from "tokenpace/settings.js";

export const pointKey = (percent) => `p${String(percent).padStart(2, "0")}`;
export const moreIsBetter = (figure) => figure.unit !== "s";
export const total = (counts) => Object.values(counts).reduce((sum, each) => sum + each, 0);
export const naturally = new Intl.Collator("en", { numeric: true }).compare;
export const nameOf = (by) =>
  Object.values(by)
    .map((value) => value ?? NONE)
    .join(" / ");

/** As `numpy.percentile` has it, to the last bit. */
export function percentileOf(sorted, percent) {
  const place = (sorted.length - 1) * (percent / 100);
  const [below, above, part] = [sorted[Math.floor(place)], sorted[Math.ceil(place)], place % 1];
  return part < 0.5 ? below + (above - below) * part : above - (above - below) * (1 - part);
}

/** Those of `rows` whose value of the figure counts. Grouped by cache, prefill speed shows the hits too. */
export function counted(section, rows, figure, by) {
  const [values, uncounted] = [section.numbers(figure.name), section.numbers(`${OWN}uncounted.${figure.key}`)];
  const outcome = section.texts(OUTCOME);
  const withHits = figure.prefill && by.some(({ key }) => key === CACHE);
  return rows.filter((row) => !Number.isNaN(values[row]) && (withHits ? outcome[row] !== "error" : !uncounted[row]));
}

export function sortedValues(section, rows, figure) {
  const values = section.numbers(figure.name);
  return new Float64Array(rows.map((row) => values[row])).sort();
}

/** Each group has its values as `by`, and its `rows`. */
export function split(section, rows, by) {
  const columns = by.map(({ key }) => section.texts(key));
  // No value holds a control character.
  const parts = Map.groupBy(rows, (row) => columns.reduce((key, column) => `${key}\n${column[row] ?? "\t"}`, ""));
  return [...parts]
    .sort(([a], [b]) => naturally(a, b))
    .map(([, part]) => ({
      by: Object.fromEntries(by.map(({ name }, at) => [name, columns[at][part[0]]])),
      rows: part,
    }));
}

function spread(sorted) {
  const enough = sorted.length >= settings.minCalls;
  const points = settings.points.map((each) => [
    pointKey(each),
    enough || each === 50 ? percentileOf(sorted, each) : null,
  ]);
  return { count: sorted.length, rank: null, min: sorted[0], ...Object.fromEntries(points), max: sorted.at(-1) };
}

function outcomes(section, rows) {
  const [outcome, error, reason] = [OUTCOME, ERROR, WITHHELD].map((key) => section.texts(key));
  const counts = { errors: Object.create(null), cancelled: 0, withheld: Object.create(null) };
  const add = (tally, cause) => {
    tally[cause] = (tally[cause] ?? 0) + 1;
  };
  for (const row of rows) {
    if (outcome[row] === "error") add(counts.errors, error[row] || "unknown");
    else if (outcome[row] === "cancelled") counts.cancelled++;
    else if (reason[row] !== null) add(counts.withheld, reason[row]);
  }
  return counts;
}

export function summarise(section, rows, by, figures) {
  const groups = split(section, rows, by).map((group) => ({
    ...group,
    calls: group.rows.length,
    ...outcomes(section, group.rows),
    figures: {},
  }));
  const cold = section.numbers(`${OWN}cold`);
  for (const figure of figures.filter(({ name }) => section.has(name))) {
    const contenders = [];
    for (const group of groups) {
      const members = counted(section, group.rows, figure, by);
      if (!members.length) continue;
      group.figures[figure.key] = spread(sortedValues(section, members, figure));
      const comparable = figure.ranked && (!figure.prefill || members.every((row) => cold[row]));
      if (comparable && members.length >= settings.minCalls) contenders.push(group.figures[figure.key]);
    }
    contenders.sort((a, b) => (moreIsBetter(figure) ? b.p50 - a.p50 : a.p50 - b.p50));
    for (const [place, each] of contenders.entries()) {
      each.rank = each.p50 === contenders[place - 1]?.p50 ? contenders[place - 1].rank : place + 1;
    }
  }
  return groups;
}

/** A call that fails early has no prompt size, for one, so failures gather in a group of their own. */
function gathersFailures(group, by) {
  return by.some(({ name, key }) => settings.fromReply.includes(key) && [null, "unknown"].includes(group.by[name]));
}

export const allFailed = (group, by) => total(group.errors) === group.calls && !gathersFailures(group, by);

/** The standing of each group, and last of all rows together. */
export function judge(section, rows, by) {
  const [numerator, denominator] = settings.goal.percent.map(BigInt);
  const outcome = section.texts(OUTCOME);
  return [...split(section, rows, by), { by: null, rows }].map((group) => {
    const failures = group.rows.filter((row) => outcome[row] === "error").length;
    const limits = {};
    for (const part of Object.keys(settings.goal.parts)) {
      const kept = section.numbers(`${OWN}within.${part}`);
      const judged = group.rows.filter((row) => !Number.isNaN(kept[row]));
      limits[part] = { judged: judged.length, within: judged.filter((row) => kept[row]).length };
    }
    // Where only the failures could be judged, as among calls that were not streamed, the share means nothing.
    const binds = ({ judged }) =>
      judged >= settings.minCalls &&
      (judged > failures || failures === group.rows.length) &&
      !gathersFailures(group, by);
    const binding = Object.entries(limits).filter(([, each]) => !group.by || binds(each));
    const short = binding
      .filter(([, { within, judged }]) => 100n * BigInt(within) * denominator < numerator * BigInt(judged))
      .map(([part]) => part);
    return { by: group.by, calls: group.rows.length, limits, short, met: binding.length ? !short.length : null };
  });
}
