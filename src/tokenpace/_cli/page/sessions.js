// The list of sessions, and the waterfall of one of them.
import { badges, opensCall, PHASES, phases } from "tokenpace/calls.js";
import { h } from "tokenpace/dom.js";
import { amount, count, heading, localTime, NONE, whole } from "tokenpace/format.js";
import { card, empty, opens, paged, sentences, sorted, table, terms, twoLines } from "tokenpace/parts.js";
import {
  bar,
  breakdown,
  endColumn,
  errorBadge,
  figureOf,
  identity,
  item,
  labelText,
  legend,
  markBadge,
  markBanner,
  stretches,
} from "tokenpace/records.js";
import { callsWithin, children, linked, ROUNDING } from "tokenpace/selection.js";
import {
  CONVERSATION,
  END,
  FIGURES,
  IS_OPERATION,
  OPERATION,
  SESSION,
  SESSION_CALLS,
  SESSION_FIGURES,
  START,
  TOOLS,
  TRACE_ID,
} from "tokenpace/settings.js";
import { calls, sessions } from "tokenpace/store.js";

const PARTS = { model: "With a model", retries: "Retries", tools: "Tools and the app" };
const MOST_STEPS = 1000;
const MOST_DEPTH = 20;

/** The figures in a table of sessions, with their short titles. */
export const SESSION_COLUMNS = {
  "session.duration": "Duration",
  "session.time_to_first_text": "First text",
  "session.model_time": "Model time",
  "session.retry_time": "Retries",
  "session.rest_time": "Tools and app",
  "session.blocked_time": "Loop blocked",
};

function parts(record) {
  const [model, retries, tools] = ["model", "retry", "rest"].map((part) => figureOf(record, `session.${part}_time`));
  return stretches(PARTS, { model, retries, tools });
}

const named = ({ id, record }) => [opens(id, record.get(SESSION) ?? "?"), " ", errorBadge(record), markBadge(record)];

function columns() {
  const [duration, ...figures] = Object.entries(SESSION_COLUMNS).map(([key, title]) => {
    const { name } = FIGURES[key];
    const cell = ({ record }) => amount(record.get(name));
    const column = { name: key.replace("session.", ""), title, style: "n", cell, order: () => sessions.numbers(name) };
    return (key === "session.duration" || sessions.has(name)) && column;
  });
  const id = (record) => record.get(CONVERSATION) ?? record.get(TRACE_ID) ?? NONE;
  return [
    endColumn(sessions),
    { title: "Session", style: "name", cell: (session) => twoLines(named(session), labelText(session.record)) },
    {
      title: "Id",
      style: "id",
      cell: ({ record }) => twoLines(id(record), record.has(CONVERSATION) && record.get(TRACE_ID)),
    },
    { ...duration, style: "n lead" },
    { title: "Parts", cell: ({ record }) => bar(parts(record)) },
    {
      name: "calls",
      title: "Calls",
      style: "n",
      cell: ({ record }) => (record.has(SESSION_CALLS) ? whole(record.get(SESSION_CALLS)) : NONE),
      order: () => sessions.numbers(SESSION_CALLS),
    },
    ...figures,
  ].filter(Boolean);
}

export function sessionList(rows) {
  if (!rows.length) return card("Sessions", "", empty("No session matches this view."));
  const all = columns();
  const [inOrder, sorting] = sorted("sessions", all, rows, "duration");
  const [shown, pager] = paged("sessions", inOrder, (row) => sessions.idOf(row));
  const list = table(
    all,
    shown.map((row) => item(sessions, row)),
    sorting,
  );
  return card("Sessions", "Each opens a waterfall of its calls.", [legend(PARTS), list, pager]);
}

/** The calls and nested sessions of a session in order of time, and the gaps in which none of them ran. */
function* steps(session, depth, leastGap) {
  const within = children(session);
  const entries = [...within.calls.map((row) => [calls, row]), ...within.sessions.map((row) => [sessions, row])]
    .sort(([a, first], [b, second]) => a.numbers(START)[first] - b.numbers(START)[second])
    .slice(0, MOST_STEPS)
    .map(([section, row]) => ({ section, ...item(section, row) }));
  const asked = new Set();
  // After a call whose length the log does not have, no gap can be told from that call.
  let [busyUntil, sure] = [sessions.numbers(START)[session], true];
  function* gap(until) {
    const [start, seconds] = [busyUntil, until - busyUntil];
    if (!sure || !(seconds >= leastGap)) return;
    const name = asked.size ? `gap, after asking for ${[...asked].join(", ")}` : "gap";
    yield { depth, start, seconds, style: "gap", name, parts: stretches(PARTS, { tools: seconds }) };
  }

  for (const entry of entries) {
    const { section, row, record, id } = entry;
    const seconds = figureOf(record, section === calls ? "duration" : "session.duration");
    const step = { id, depth, start: record.get(START), seconds };
    yield* gap(step.start);
    if (section === calls) {
      // The tools have done when a model is called again. A call that runs beside another, or a tool's own, is not that.
      if (step.start > busyUntil - ROUNDING && !record.has(IS_OPERATION)) asked.clear();
      for (const tool of record.get(TOOLS)?.split(", ") ?? []) asked.add(tool);
      const note = record.has(IS_OPERATION)
        ? record.get(OPERATION)
        : record.has(TOOLS) && `asked for ${record.get(TOOLS)}`;
      yield { ...step, name: twoLines([opensCall(entry), " ", badges(record)], note), parts: phases(record) };
    } else {
      yield { ...step, name: twoLines(named(entry), "session"), parts: parts(record) };
      if (depth < MOST_DEPTH) yield* steps(row, depth + 1, leastGap);
    }
    [busyUntil, sure] = [Math.max(busyUntil, record.get(END)), seconds !== undefined];
  }
  yield* gap(sessions.numbers(END)[session]);
}

function waterfall(row, record) {
  const [origin, duration] = [record.get(START), figureOf(record, "session.duration")];
  const [held, made] = [callsWithin(row).length, record.get(SESSION_CALLS)];
  const shown = [];
  for (const step of steps(row, 0, held < made || held > made ? Infinity : Math.max(duration / 200, 0.005))) {
    if (shown.push(step) === MOST_STEPS) break;
  }
  const notes = sentences(
    !linked(row) && "No call names its session's span, so they are matched by name, id, labels and time.",
    held < made && `${whole(held)} of its ${count(made, "call")} could be found, so no gaps are shown.`,
    held > made && `It made ${count(made, "call")}: the rest here belong to sessions that ran beside it.`,
    shown.length === MOST_STEPS && `These are its first ${whole(MOST_STEPS)} steps.`,
  );
  const percent = (seconds) => Math.min(Math.max((100 * seconds) / duration, 0), 100) || 0;
  const placed = ({ start, seconds, parts: own }) => {
    const left = percent(start - origin);
    const style = `margin-left: ${left}%; width: ${Math.min(percent(seconds), 100 - left)}%`;
    return bar(own.length ? own : [{ title: "Not timed", seconds: seconds ?? 0 }], style);
  };
  const layout = [
    {
      title: "Step",
      style: "name",
      cell: ({ depth, name }) => h("div", { style: `padding-left: ${depth * 14}px` }, name),
    },
    { title: "At", style: "n", cell: ({ start }) => amount(Math.max(Math.round((start - origin) * 1000), 0) / 1000) },
    { title: "Took", style: "n", cell: ({ seconds }) => amount(seconds) },
    { title: `0 to ${amount(duration)}`, cell: placed },
  ];
  const used = new Set(shown.flatMap((step) => step.parts.map(({ phase }) => phase)));
  const titles = Object.fromEntries(Object.entries({ ...PHASES, ...PARTS }).filter(([phase]) => used.has(phase)));
  const key = legend(titles, used.has(undefined) && "No answer, or not timed");
  return card("Waterfall", notes, h("div", { class: "waterfall" }, key, table(layout, shown)));
}

export function sessionDetails(row) {
  const record = sessions.record(row);
  const figures = SESSION_FIGURES.filter(({ name }) => record.has(name));
  const body = [
    markBanner(record),
    waterfall(row, record),
    breakdown(parts(record)),
    terms(
      "Figures",
      figures.map((figure) => [heading(figure), amount(record.get(figure.name), figure.unit)]),
    ),
    identity(sessions, row, [SESSION_CALLS, ...figures.map(({ name }) => name)]),
  ];
  const made = count(record.get(SESSION_CALLS) ?? 0, "call");
  return {
    title: record.get(SESSION) ?? "?",
    line: `session \u00b7 ${made} \u00b7 ${localTime(record.get(START))}`,
    body,
  };
}
