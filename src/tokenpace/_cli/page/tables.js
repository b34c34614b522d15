// The tables of groups: the ranking, all percentiles of a figure, and the summaries of sessions and other operations.
import { badge, card, h, opens, paged, swatch, table, twoLines } from "tokenpace/dom.js";
import { OPERATIONS_BY, sessionGrouping } from "tokenpace/findings.js";
import { amount, heading, NONE, point, share, whole } from "tokenpace/format.js";
import { pointFor } from "tokenpace/plots.js";
import { FIGURES, settings } from "tokenpace/settings.js";
import { allFailed, nameOf, pointKey, total } from "tokenpace/stats.js";
import { filterName, grouping } from "tokenpace/view.js";

const RANKING = {
  perceived_time_to_first_token: "App waited",
  time_to_first_token: "First token",
  decode_speed: "Decode tok/s",
  throughput: "Throughput",
  duration: "Whole call",
  time_to_first_audio: "First audio",
  audio_speed: "Audio speed",
};
const SESSIONS = {
  "session.duration": "Duration",
  "session.time_to_first_token": "First token",
  "session.time_to_first_text": "First text",
  "session.model_time": "Model time",
  "session.other_time": "Other time",
};

export const RANKING_FIGURES = Object.keys(RANKING).map((key) => FIGURES[key]);

const idOf = (group) => JSON.stringify(Object.values(group.by));
const rankOf = (group, figure) => group.figures[figure.key]?.rank;
const byRank = (groups, figure) => groups.toSorted((a, b) => (rankOf(a, figure) ?? 1e9) - (rankOf(b, figure) ?? 1e9));
const quiet = (text) => h("span", { class: "quiet" }, text);

function rankColumn(figure) {
  return { title: "#", cell: (group) => rankOf(group, figure) ?? quiet(group.figures[figure.key] ? "unranked" : NONE) };
}

/** The group's name, which leads to its calls or sessions. */
function nameColumn(by, tab, series) {
  const cell = (group) => {
    const filters = Object.fromEntries(by.map(({ name, key }) => [filterName(key), group.by[name] ?? ""]));
    const colour = series?.find(({ name }) => name === nameOf(group.by))?.colour;
    return [series && swatch(colour), opens({ ...filters, tab }, `group ${idOf(group)}`, nameOf(group.by))];
  };
  return { title: by.map(({ name }) => name).join(" / "), style: "name", cell };
}

function countColumn(title, numberOf, style = "n") {
  return { title, style, cell: (group) => (numberOf(group) ? whole(numberOf(group)) : quiet("0")) };
}

function pointColumn(figure, percent, title, style) {
  return { title, style, cell: (group) => amount(group.figures[figure.key]?.[pointKey(percent)], figure.unit) };
}

/** The median and the chosen percentile of each figure, where some group has them. */
function figureColumns(titles, groups) {
  const present = Object.keys(titles).filter((key) => groups.some((group) => group.figures[key]));
  const points = (key) =>
    [...new Set([50, pointFor(FIGURES[key])])].filter((percent) =>
      groups.some((group) => Number.isFinite(group.figures[key]?.[pointKey(percent)])),
    );
  return present.flatMap((key, at) =>
    points(key).map((percent) => {
      const title = twoLines(percent === 50 ? titles[key] : "", point(percent));
      const style = `n ${percent === 50 ? "lead" : ""} ${at > 0 && (percent !== 50 || key !== "decode_speed") ? "wide" : ""}`;
      return pointColumn(FIGURES[key], percent, title, style);
    }),
  );
}

/** Groups that fail are never left to a later page. */
function groupTable(name, columns, groups, fails = () => false) {
  const ordered = groups.length > 50 ? groups.toSorted((a, b) => fails(b) - fails(a)) : groups;
  const [shown, pager] = paged(name, ordered, idOf);
  return [table(name, columns.filter(Boolean), shown, { styleOf: (group) => fails(group) && "bad" }), pager];
}

/** The column of the share within the limits, and a test for the groups that miss the objective. */
function objective(standings, on) {
  if (settings.goal?.on !== on) return [null, () => false];
  const standing = new Map(standings.slice(0, -1).map((each) => [idOf(each), each]));
  const misses = (group) => standing.get(idOf(group)).met === false;
  const cell = (group) => {
    const { within, judged } = Object.values(standing.get(idOf(group)).limits).at(-1);
    return [misses(group) && badge("bad", "MISSED"), share(within, judged)];
  };
  return [{ title: "Within limits", style: "n", cell }, misses];
}

export function ranking(groups, standings, series) {
  const by = grouping();
  const leads = settings.rankedBy.map((key) => FIGURES[key]);
  const lead = leads.find((figure) => groups.some((group) => rankOf(group, figure)));
  const [within, misses] = objective(standings, "call");
  const errors = countColumn("Errors", (group) => total(group.errors));
  const columns = [
    rankColumn(lead ?? leads[0]),
    nameColumn(by, "calls", series),
    countColumn("Calls", (group) => group.calls, "n wide"),
    { ...errors, cell: (group) => (allFailed(group, by) ? badge("bad", "all failed") : errors.cell(group)) },
    within,
    ...figureColumns(RANKING, groups),
  ];
  const small = groups.some((group) => leads.some(({ key }) => group.figures[key]?.count < settings.minCalls));
  const caption = [
    lead ? `By median ${lead.title.toLowerCase()}.` : "No group is ranked.",
    small && `Under ${whole(settings.minCalls)} values, a figure is unranked and has only a median.`,
    series.others > 0 && `The plots show the ${series.length} groups with the most calls.`,
  ];
  const list = groupTable(
    "ranking",
    columns,
    byRank(groups, lead ?? leads[0]),
    (group) => misses(group) || allFailed(group, by),
  );
  return card("Ranking", caption.filter(Boolean).join(" "), list);
}

export function percentiles(groups, figure) {
  const having = byRank(groups, figure).filter((group) => group.figures[figure.key]);
  const extreme = (title, key) => ({
    title,
    style: "n",
    cell: (group) => amount(group.figures[figure.key][key], figure.unit),
  });
  const columns = [
    figure.ranked && rankColumn(figure),
    nameColumn(grouping(), "calls"),
    countColumn("n", (group) => group.figures[figure.key].count),
    extreme("Least", "min"),
    ...settings.points.map((percent) => pointColumn(figure, percent, point(percent), percent === 50 ? "n lead" : "n")),
    extreme("Most", "max"),
  ];
  const caption = `${figure.formula}.${figure.prefill ? " Cache misses only, unless grouped by cache." : ""}`;
  return card(heading(figure), caption, groupTable("percentiles", columns, having));
}

export function causes(groups) {
  const tally = new Map();
  for (const group of groups) {
    const withheld = Object.entries(group.withheld).map(([reason, number]) => [
      `Speed withheld: ${Object.hasOwn(settings.withheld, reason) ? settings.withheld[reason] : reason}`,
      number,
    ]);
    const errors = Object.entries(group.errors).map(([cause, number]) => [`Failed: ${cause}`, number]);
    for (const [cause, number] of [...errors, ...withheld, ["Cancelled", group.cancelled]]) {
      if (number) tally.set(cause, (tally.get(cause) ?? 0) + number);
    }
  }
  const [shown, pager] = paged(
    "causes",
    [...tally].sort((a, b) => b[1] - a[1]),
    ([cause]) => cause,
  );
  const columns = [{ title: "Cause", cell: ([cause]) => cause }, countColumn("Calls", ([, number]) => number)];
  return (
    tally.size > 0 &&
    card("Calls with no speed", "A failed call is in no percentile.", [table("causes", columns, shown), pager])
  );
}

export function sessionSummary(groups, standings) {
  const [within, misses] = objective(standings, "session");
  const columns = [
    nameColumn(sessionGrouping(), "sessions"),
    countColumn("Sessions", (group) => group.sessions ?? group.calls),
    within,
    ...figureColumns(SESSIONS, groups),
  ];
  return groups.length > 0 && card("Sessions by name", "", groupTable("names", columns, groups, misses));
}

export function operationSummary(groups) {
  const columns = [
    nameColumn(OPERATIONS_BY, "calls"),
    countColumn("Calls", (group) => group.calls),
    countColumn("Errors", (group) => total(group.errors)),
    ...figureColumns({ duration: "Duration" }, groups),
  ];
  const caption = "In no ranking and no objective.";
  return groups.length > 0 && card("Other operations", caption, groupTable("operations", columns, groups));
}
