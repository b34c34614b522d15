// The calls and sessions that the view's filters leave, and which calls belong to which session.
import {
  CONVERSATION,
  ERROR,
  FIGURES,
  IDS,
  IS_OPERATION,
  isLabel,
  MODEL,
  OWN,
  PROVIDER,
  SESSION,
  SESSION_ID,
  SPAN_ID,
  START,
  settings,
} from "tokenpace/settings.js";
import { calls, sessions } from "tokenpace/store.js";
import { chosen, filters } from "tokenpace/view.js";

/** The log gives a start to the millisecond. */
const ROUNDING = 0.002;

export function extent(...startLists) {
  let [first, last] = [Infinity, -Infinity];
  for (const starts of startLists) {
    for (const start of starts) [first, last] = [Math.min(first, start), Math.max(last, start)];
  }
  return [first, last];
}

function inWindow(section) {
  let [from, to] = [Number(chosen("from") ?? -Infinity), Number(chosen("to") ?? Infinity)];
  if (chosen("window")) {
    const now = settings.live ? Date.now() / 1000 : extent(calls.numbers(START), sessions.numbers(START))[1];
    from = now - Number(chosen("window"));
  }
  const start = section.numbers(START);
  return section.rows().filter((row) => start[row] >= from && start[row] <= to);
}

function matching(section, rows, pairs) {
  const columns = pairs.map(([key, value]) => [section.texts(key), value]);
  return rows.filter((row) => columns.every(([column, value]) => (column[row] ?? "") === value));
}

/** Rows in which some id, name or label is exactly the text. */
function found(section, rows, text) {
  const keys = [...IDS.keys(), MODEL, PROVIDER, SESSION, ERROR, ...section.labels()];
  const columns = keys.filter((key) => section.has(key)).map((key) => section.texts(key));
  return rows.filter((row) => columns.some((column) => column[row] === text));
}

function missing(section, rows) {
  const within = section.numbers(`${OWN}within.${Object.keys(settings.goal.parts).at(-1)}`);
  return rows.filter((row) => within[row] === 0);
}

export function select() {
  const find = chosen("find")?.trim().normalize();
  const missed = chosen("missed") && settings.goal?.on;
  const ofSessions = filters().filter(([key]) => sessions.has(key) && (key === SESSION || isLabel(key)));

  let callRows = matching(calls, inWindow(calls), filters());
  let sessionRows = matching(sessions, inWindow(sessions), ofSessions);
  const withCalls = (rows) => {
    const kept = new Set(callRows);
    return rows.filter((row) => callsWithin(row).some((call) => kept.has(call)));
  };
  if (missed === "call") callRows = missing(calls, callRows);
  if (missed === "session") {
    sessionRows = missing(sessions, sessionRows);
    const kept = new Set(sessionRows.flatMap((row) => callsWithin(row)));
    callRows = callRows.filter((row) => kept.has(row));
  }
  // A session has no model or outcome of its own, so it stays if one of its calls does.
  if (missed === "call" || ofSessions.length < filters().length) sessionRows = withCalls(sessionRows);
  if (find) {
    callRows = found(calls, callRows, find);
    sessionRows = [...new Set([...found(sessions, sessionRows, find), ...withCalls(sessionRows)])];
  }

  // The older rows of a long log were kept for being the worst, so they would skew a percentile.
  const fair = (section, rows) => {
    const start = section.numbers(START);
    return settings.wholeFrom ? rows.filter((row) => start[row] >= settings.wholeFrom) : rows;
  };
  const [isOperation, counted] = [calls.numbers(IS_OPERATION), fair(calls, callRows)];
  return {
    listed: { calls: callRows, sessions: sessionRows },
    calls: counted.filter((row) => !isOperation[row]),
    operations: counted.filter((row) => isOperation[row]),
    sessions: fair(sessions, sessionRows),
  };
}

function indexed(section, name, keyOf) {
  return section.derived(name, () => Map.groupBy(section.rows(), keyOf));
}

function inside(section, id) {
  const ids = section.texts(SESSION_ID);
  return indexed(section, "by session", (row) => ids[row]).get(id) ?? [];
}

/** A log of the first release has no ids: there a session's calls are those with its name, id and labels, in its time. */
function guessed(session) {
  const nameOf = (section, row) => `${section.texts(SESSION)[row]}\n${section.texts(CONVERSATION)[row]}`;
  const [start, ids] = [calls.numbers(START), calls.texts(SESSION_ID)];
  const byName = calls.derived("by name", () => {
    const rows = calls.rows().filter((row) => ids[row] === null);
    rows.sort((a, b) => start[a] - start[b]);
    return Map.groupBy(rows, (row) => nameOf(calls, row));
  });
  const named = byName.get(nameOf(sessions, session)) ?? [];
  const place = (time) => {
    let [low, high] = [0, named.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      [low, high] = start[named[middle]] < time ? [middle + 1, high] : [low, middle];
    }
    return low;
  };
  const from = sessions.numbers(START)[session];
  const to = from + sessions.numbers(FIGURES["session.duration"].name)[session];
  const labels = sessions.labels().map((key) => [key, sessions.texts(key)[session]]);
  return matching(
    calls,
    named.slice(place(from - ROUNDING), place(to + ROUNDING)),
    labels.filter(([, value]) => value !== null),
  );
}

/** Whether calls name their session by its span. */
export const linked = (session) => sessions.texts(SPAN_ID)[session] !== null && calls.has(SESSION_ID);

/** The rows of the calls and of the sessions directly in a session. */
export function children(session) {
  if (!linked(session)) return { calls: guessed(session), sessions: [] };
  const id = sessions.texts(SPAN_ID)[session];
  return { calls: inside(calls, id), sessions: inside(sessions, id) };
}

/** At any depth. `seen` ends a loop in a damaged log. */
export function callsWithin(session, seen = new Set()) {
  if (seen.has(session)) return [];
  seen.add(session);
  const within = children(session);
  return within.calls.concat(within.sessions.flatMap((nested) => callsWithin(nested, seen)));
}

/** The row of the session round a call or a session, or -1. */
export function sessionAround(section, row) {
  const id = section.texts(SESSION_ID)[row];
  if (id !== null) return sessions.texts(SPAN_ID).indexOf(id);
  const [name, names] = [section.texts(SESSION)[row], sessions.texts(SESSION)];
  if (section === sessions || name === null) return -1;
  const candidates = sessions.rows().filter((each) => names[each] === name && children(each).calls.includes(row));
  return candidates.length === 1 ? candidates[0] : -1;
}
