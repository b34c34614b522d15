// The list of sessions, and the waterfall of one of them.
import {
  badges,
  bar,
  breakdown,
  figureOf,
  identity,
  labelText,
  legend,
  missedBadge,
  missedBanner,
  missedStyle,
  opensCall,
  phases,
  timeColumn,
  withRecords,
} from "tokenpace/calls.js";
import { badge, card, empty, h, opens, paged, sorted, table, terms, twoLines } from "tokenpace/dom.js";
import { amount, count, heading, listed, localTime, NONE, whole } from "tokenpace/format.js";
import { callsWithin, children, linked } from "tokenpace/selection.js";
import {
  CONVERSATION,
  ERROR,
  FIGURES,
  IS_OPERATION,
  LINE,
  OPERATION,
  SESSION,
  SESSION_CALLS,
  SESSION_FIGURES,
  START,
  TOOLS,
  TRACE_ID,
} from "tokenpace/settings.js";
import { calls, sessions } from "tokenpace/store.js";

const PARTS = { generation: "With a model", retries: "Retries", overhead: "Tools and the app" };
const MOST_STEPS = 1000;
const MOST_DEPTH = 20;

function parts(record) {
  const [model, other, retries = 0] = ["model_time", "other_time", "retry_time"].map((key) =>
    figureOf(record, `session.${key}`),
  );
  return Object.entries({ generation: model, retries, overhead: other - retries })
    .filter(([, seconds]) => seconds > 0)
    .map(([key, seconds]) => ({ title: PARTS[key], seconds, colour: `var(--${key})` }));
}

const opensSession = (record, place) =>
  opens({ session: record.get(LINE), call: null }, `${place} ${record.get(LINE)}`, record.get(SESSION) ?? "?");

function columns() {
  const figure = (key, title, style) => {
    const { name } = FIGURES[`session.${key}`];
    const cell = ({ record }) => amount(record.get(name));
    return sessions.has(name) && { name: key, title, style, cell, order: () => sessions.numbers(name) };
  };
  const named = (record) => [
    opensSession(record, "session"),
    " ",
    record.has(ERROR) && badge("bad", record.get(ERROR)),
    missedBadge(record),
  ];
  const id = (record) => record.get(CONVERSATION) ?? record.get(TRACE_ID) ?? NONE;
  return [
    timeColumn(sessions, "time", "tight wide"),
    { title: "Session", style: "name", cell: ({ record }) => twoLines(named(record), labelText(record)) },
    {
      title: "Id",
      style: "id wide",
      cell: ({ record }) => twoLines(id(record), record.has(CONVERSATION) && record.get(TRACE_ID)),
    },
    figure("duration", "Duration", "n lead"),
    { title: "Parts", cell: ({ record }) => bar(parts(record)) },
    {
      name: "calls",
      title: "Calls",
      style: "n",
      cell: ({ record }) => (record.has(SESSION_CALLS) ? whole(record.get(SESSION_CALLS)) : NONE),
      order: () => sessions.numbers(SESSION_CALLS),
    },
    figure("time_to_first_token", "First token", "n wide"),
    figure("time_to_first_text", "First text", "n wide"),
    figure("model_time", "Model time", "n wide"),
    figure("other_time", "Other time", "n wide"),
  ].filter(Boolean);
}

export function sessionList(rows) {
  if (!rows.length) return card("Sessions", "", empty("No session matches this view."));
  const all = columns();
  const [ordered, sorting] = sorted(
    "sessions",
    all,
    rows,
    sessions.has(FIGURES["session.duration"].name) ? "duration" : "time",
  );
  const [shown, pager] = paged("sessions", ordered, (row) => sessions.numbers(LINE)[row]);
  const list = table("sessions", all, withRecords(sessions, shown), { styleOf: missedStyle, sorting });
  return card("Sessions", "Each opens a waterfall of its calls.", [legend(PARTS, null), list, pager]);
}

/** The calls and nested sessions of a session in order of time, and the gaps in which none of them ran. */
function* steps(session, depth, leastGap) {
  const within = children(session);
  const entries = [...within.calls.map((row) => [calls, row]), ...within.sessions.map((row) => [sessions, row])];
  entries.sort(([a, first], [b, second]) => a.numbers(START)[first] - b.numbers(START)[second]);
  const own = sessions.record(session);
  // After a call whose length the log does not have, no gap can be told from that call.
  let [busyUntil, sure, tools] = [own.get(START), true, undefined];
  const gap = (until) =>
    sure && until - busyUntil >= leastGap
      ? [
          {
            depth,
            start: busyUntil,
            seconds: until - busyUntil,
            style: "gap",
            name: tools ? `gap, after asking for ${tools}` : "gap",
          },
        ]
      : [];

  for (const [section, row] of entries) {
    const record = section.record(row);
    const start = record.get(START);
    const seconds = figureOf(record, section === calls ? "duration" : "session.duration");
    yield* gap(start);
    tools = listed(record.get(TOOLS));
    if (section === calls) {
      const note = record.has(IS_OPERATION) ? record.get(OPERATION) : tools && `asked for ${tools}`;
      const name = twoLines([opensCall(record, "step"), " ", badges(record)], note);
      yield { depth, start, seconds, name, parts: phases(record) };
    } else {
      yield { depth, start, seconds, name: twoLines(opensSession(record, "step"), "session"), parts: parts(record) };
      if (depth < MOST_DEPTH) yield* steps(row, depth + 1, leastGap);
    }
    [busyUntil, sure] = [Math.max(busyUntil, start + (seconds ?? 0)), seconds !== undefined];
  }
  yield* gap(own.get(START) + figureOf(own, "session.duration"));
}

function waterfall(row, record) {
  const [origin, duration] = [record.get(START), figureOf(record, "session.duration")];
  const [held, made] = [callsWithin(row).length, record.get(SESSION_CALLS)];
  const notes = [];
  if (!linked(row)) notes.push("No call names its session's span, so they are matched by name, id, labels and time.");
  if (held < made) notes.push(`${whole(held)} of its ${count(made, "call")} could be found, so no gaps are shown.`);
  if (held > made) notes.push(`It made ${count(made, "call")}: the rest here belong to sessions that ran beside it.`);

  const shown = [];
  for (const step of steps(row, 0, held < made || held > made ? Infinity : Math.max(duration / 200, 0.005))) {
    if (shown.push(step) < MOST_STEPS) continue;
    notes.push(`These are its first ${whole(MOST_STEPS)} steps.`);
    break;
  }
  const percent = (seconds) => Math.min(Math.max((100 * seconds) / duration, 0), 100) || 0;
  const placed = ({ start, seconds, parts: stretches }) => {
    const left = percent(start - origin);
    const style = `margin-left: ${left}%; width: ${Math.min(percent(seconds), 100 - left)}%`;
    return bar(stretches?.length ? stretches : [{ title: "No call", seconds: seconds ?? 0 }], style);
  };
  const layout = [
    {
      title: "Step",
      style: "name",
      cell: ({ depth, name }) => h("div", { style: `padding-left: ${depth * 14}px` }, name),
    },
    {
      title: "At",
      style: "n wide",
      cell: ({ start }) => amount(Math.max(Math.round((start - origin) * 1000), 0) / 1000),
    },
    { title: "Took", style: "n", cell: ({ seconds }) => amount(seconds) },
    { title: `0 to ${amount(duration)}`, cell: placed },
  ];
  const steplist = table("waterfall", layout, shown, { styleOf: ({ style }) => style });
  return card(
    "Waterfall",
    notes.join(" "),
    h("div", { class: "waterfall" }, legend(undefined, "Gap, or no answer"), steplist),
  );
}

/** A title, a line under it, and the body. */
export function sessionDetails(row) {
  const record = sessions.record(row);
  const figures = SESSION_FIGURES.filter(({ name }) => record.has(name));
  const body = [
    missedBanner(record),
    waterfall(row, record),
    breakdown(parts(record)),
    terms(
      "Figures",
      figures.map((figure) => [heading(figure), amount(record.get(figure.name), figure.unit)]),
    ),
    identity(sessions, row, [SESSION_CALLS, ...figures.map(({ name }) => name)]),
  ];
  const made = count(record.get(SESSION_CALLS) ?? 0, "call");
  return [record.get(SESSION) ?? "?", `session \u00b7 ${made} \u00b7 ${localTime(record.get(START))}`, body];
}
