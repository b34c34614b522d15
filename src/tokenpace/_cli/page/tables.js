// The tables of groups: the ranking, all percentiles of a figure, and the summaries of sessions and other operations.
import { h } from "tokenpace/dom.js";
import { amount, heading, point, share, whole } from "tokenpace/format.js";
import { badge, card, PAGE, paged, quiet, sentences, swatch, table, twoLines } from "tokenpace/parts.js";
import { pointFor, seriesOf } from "tokenpace/plots.js";
import { rank } from "tokenpace/ranking.js";
import { SESSION_COLUMNS } from "tokenpace/sessions.js";
import { FIGURES, settings } from "tokenpace/settings.js";
import { pointKey, total } from "tokenpace/stats.js";
import { asJudged, filterName, link } from "tokenpace/view.js";

const RANKING = {
  stream_wait: "App waited",
  time_to_first_token: "First token",
  time_to_first_audio: "First audio",
  audio_speed: "Audio speed",
  decode_speed: "Decode tok/s",
  throughput: "Throughput",
  duration: "Whole call",
};
const OPERATIONS = { duration: "Duration", time_to_first_audio: "First audio" };

const figuresOf = (titles) => Object.keys(titles).map((key) => FIGURES[key]);

/** The group's name, which leads to its calls or sessions. */
function nameColumn({ by, tab }, series) {
  const cell = ({ id, key, name }) => {
    const filters = Object.fromEntries(by.map((each, at) => [filterName(each.key), key[at] ?? ""]));
    const colour = series?.find((each) => each.id === id)?.colour;
    return [series && swatch(colour), h("a", { class: "opens", href: link({ ...filters, tab }) }, name)];
  };
  return { title: by.map(({ name }) => name).join(" / "), style: "name", cell };
}

function countColumn(title, numberOf) {
  return { title, style: "n", cell: (group) => (numberOf(group) ? whole(numberOf(group)) : quiet("0")) };
}

const failedColumn = countColumn("Failed", (group) => total(group.errors));
const unansweredColumn = (groups) =>
  groups.some((group) => group.unanswered) && {
    title: "Unanswered",
    style: "n",
    cell: (group) => (group.unanswered ? share(group.unanswered, group.awaited, Math.ceil) : quiet("0%")),
  };

function valueColumn(figure, statistic, title) {
  const style = statistic === "p50" ? "n lead" : "n";
  return { title, style, cell: (group) => amount(group.figures[figure.key]?.[statistic], figure.unit) };
}

/** The median of each figure, and the chosen percentile of those that are `tailed`, where some group has them. */
function figureColumns(titles, groups, tailed = Object.keys(titles)) {
  return figuresOf(titles).flatMap((figure) =>
    [...new Set([50, tailed.includes(figure.key) ? pointFor(figure) : 50])]
      .filter((percent) => groups.some((group) => Number.isFinite(group.figures[figure.key]?.[pointKey(percent)])))
      .map((percent) => ({
        ...valueColumn(figure, pointKey(percent), `${titles[figure.key]} ${point(percent)}`),
        heading: twoLines(percent === 50 ? titles[figure.key] : "", point(percent)),
      })),
  );
}

/** Python names the groups that missed the objective. In any other view there are only counts of its marks. */
const missed = ({ noun }, { id }) =>
  settings.objective?.on === noun && asJudged() && settings.missedGroups.some((key) => JSON.stringify(key) === id);

function objectiveColumns(subject, groups) {
  const within = (group) => {
    const { met = 0, missed: misses = 0 } = group.marks;
    return [missed(subject, group) && badge("bad", "MISSED"), share(met, met + misses)];
  };
  const givenUp = (group) => group.marks["given up"];
  return settings.objective?.on === subject.noun
    ? [{ title: "Within limits", style: "n", cell: within }, groups.some(givenUp) && countColumn("Given up", givenUp)]
    : [];
}

/** Groups that fail are never left to a later page. */
function groupTable(name, columns, groups, fails = () => false) {
  const items = groups.map((group) => ({ ...group, bad: fails(group) }));
  const [shown, pager] = paged(name, items.length > PAGE ? items.sort((a, b) => b.bad - a.bad) : items, ({ id }) => id);
  return [table(columns.filter(Boolean), shown), pager];
}

export function ranking(subject) {
  const { basis, tokens, groups } = rank(subject, subject.summary(figuresOf(RANKING)));
  const series = seriesOf(subject);
  const place = ({ rank: number, heldBack }) => (number ? `${number}${heldBack ? "*" : ""}` : quiet("unranked"));
  const typical = ({ seconds }) => (Number(seconds) === Infinity ? "no answer" : amount(seconds));
  const columns = [
    { title: "#", cell: place },
    nameColumn(subject, series),
    basis === "typical reply" && { title: "Typical reply", style: "n lead", cell: typical },
    countColumn("Calls", (group) => group.calls),
    failedColumn,
    unansweredColumn(groups),
    ...objectiveColumns(subject, groups),
    ...figureColumns(RANKING, groups, ["stream_wait", "decode_speed", "audio_speed", basis]),
  ];
  const caption = sentences(
    basis === "typical reply"
      ? `By the time for a typical reply of ${whole(tokens)} tokens.`
      : `By the median ${basis}.`,
    groups.some((group) => group.heldBack) && "* Placed lower for its unanswered calls.",
    groups.some((group) => group.calls < settings.minCalls) &&
      `Under ${whole(settings.minCalls)} calls, a group is unranked and has only medians.`,
    series.length < groups.length && `The plots have lines for ${series.length} of the groups.`,
  );
  const fails = (group) => missed(subject, group) || (group.failing > 0 && group.failing === group.awaited);
  return card("Ranking", caption, groupTable("ranking", columns, groups, fails));
}

export function percentiles(subject, figure) {
  const groups = subject.summary([figure]).filter((group) => group.figures[figure.key] || group.unanswered);
  const columns = [
    nameColumn(subject),
    countColumn("n", (group) => group.figures[figure.key]?.count),
    unansweredColumn(groups),
    valueColumn(figure, "min", "Least"),
    ...settings.points.map((percent) => valueColumn(figure, pointKey(percent), point(percent))),
    valueColumn(figure, "max", "Most"),
  ];
  const title = heading(figure) + (subject.name === "operations" ? ", of other operations" : "");
  const caption = sentences(`${figure.formula}.`, figure.prefill && "Cache misses only, unless grouped by cache.");
  return card(title, caption, groupTable(`${subject.name}.percentiles`, columns, groups));
}

export function causes(subject) {
  const counts = new Map();
  for (const group of subject.summary([])) {
    const words = (reason) => (Object.hasOwn(settings.withheld, reason) ? settings.withheld[reason] : reason);
    const withheld = Object.entries(group.withheld).map(([reason, number]) => [
      `Speed withheld: ${words(reason)}`,
      number,
    ]);
    const errors = Object.entries(group.errors).map(([cause, number]) => [`Failed: ${cause}`, number]);
    for (const [cause, number] of [...errors, ...withheld, ["Cancelled", group.cancelled]]) {
      if (number) counts.set(cause, (counts.get(cause) ?? 0) + number);
    }
  }
  const found = [...counts].map(([id, number]) => ({ id, number })).sort((a, b) => b.number - a.number);
  const columns = [
    { title: "Cause", style: "name", cell: ({ id }) => id },
    countColumn("Calls", ({ number }) => number),
  ];
  return found.length > 0 && card("Calls with no speed", "", groupTable("causes", columns, found));
}

export function sessionSummary(subject) {
  const groups = subject.summary(figuresOf(SESSION_COLUMNS));
  const columns = [
    nameColumn(subject, settings.objective?.on === "session" ? seriesOf(subject) : null),
    countColumn("Sessions", (group) => group.calls),
    failedColumn,
    unansweredColumn(groups),
    ...objectiveColumns(subject, groups),
    ...figureColumns(SESSION_COLUMNS, groups),
  ];
  return card(
    "Sessions by name",
    "",
    groupTable("names", columns, groups, (group) => missed(subject, group)),
  );
}

export function operationSummary(subject) {
  const groups = subject.summary(figuresOf(OPERATIONS));
  const columns = [nameColumn(subject), countColumn("Calls", (group) => group.calls), failedColumn];
  const list = groupTable("operations", [...columns, ...figureColumns(OPERATIONS, groups)], groups);
  return card("Other operations", "In no ranking and no objective.", list);
}
