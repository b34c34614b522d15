// The calls and sessions that the view's filters leave, and which calls belong to which session.
import {
  CONVERSATION,
  END,
  ERROR,
  IDS,
  IS_OPERATION,
  isLabel,
  LINE,
  MARK,
  MODEL,
  OUTCOME,
  PROVIDER,
  RETRY_CAUSES,
  SESSION,
  SESSION_ID,
  SPAN_ID,
  START,
  settings,
  TOOLS,
} from "tokenpace/settings.js";
import { calls, sessions } from "tokenpace/store.js";
import { chosen, filters } from "tokenpace/view.js";

/** The log gives a start to the millisecond. */
export const ROUNDING = 0.002;

/** The lists show the lines up to this one, as of this time. A live page holds both while the reader is in a list. */
let horizon = { line: Infinity, time: null };

const greatest = (key) =>
  Math.max(...[calls, sessions].map((section) => section.numbers(key).reduce((a, b) => Math.max(a, b), -Infinity)));

export function advance() {
  horizon = { line: greatest(LINE), time: Date.now() / 1000 };
}

/** How many calls and sessions have come since the last `advance`. */
export function arrivals() {
  const later = (section) => section.numbers(LINE).filter((line) => line > horizon.line).length;
  return { calls: later(calls), sessions: later(sessions) };
}

/** The first start and the last, or null. */
export function extent() {
  const least = (section) => section.numbers(START).reduce((a, b) => Math.min(a, b), Infinity);
  return calls.size + sessions.size ? [Math.min(least(calls), least(sessions)), greatest(START)] : null;
}

export function chosenRange() {
  const time = (name, otherwise) => (Math.abs(chosen(name) ?? Infinity) < 1e11 ? Number(chosen(name)) : otherwise);
  return [time("from", -Infinity), time("to", Infinity)];
}

function inWindow(section) {
  const [from, to] = chosenRange();
  // By its end, or a call that took longer than the window would never be in it.
  const since = chosen("window") ? (horizon.time ?? greatest(START)) - Number(chosen("window")) : -Infinity;
  const [start, end, line] = [START, END, LINE].map((key) => section.numbers(key));
  return section
    .rows()
    .filter((row) => line[row] <= horizon.line && start[row] >= from && start[row] <= to && end[row] >= since);
}

function matching(section, rows, pairs) {
  const columns = pairs.map(([key, value]) => [section.texts(key), value]);
  return rows.filter((row) => columns.every(([column, value]) => (column[row] ?? "") === value));
}

/** Rows in which some id, name, label, cause or tool is exactly the text. */
function found(section, rows, text) {
  const columns = (keys) => keys.filter((key) => section.has(key)).map((key) => section.texts(key));
  const values = columns([...IDS.keys(), MODEL, PROVIDER, SESSION, ERROR, ...section.labels()]);
  const lists = columns([RETRY_CAUSES, TOOLS]);
  return rows.filter(
    (row) =>
      values.some((column) => column[row] === text) || lists.some((list) => list[row]?.split(", ").includes(text)),
  );
}

function unserved(section, rows) {
  const marks = section.texts(MARK);
  return rows.filter((row) => marks[row] === "missed" || marks[row] === "given up");
}

export function select() {
  const find = chosen("find")?.normalize();
  const missed = chosen("missed") && settings.objective?.on;
  const isOwn = ([key]) => sessions.has(key) && (key === SESSION || isLabel(key));
  const ofCalls = filters().filter((pair) => !isOwn(pair));

  let callRows = matching(calls, inWindow(calls), filters());
  let sessionRows = matching(sessions, inWindow(sessions), filters().filter(isOwn));
  const withCalls = (rows) => {
    const kept = new Set(callRows);
    return rows.filter((row) => callsWithin(row).some((call) => kept.has(call)));
  };
  if (missed === "call") {
    callRows = unserved(calls, callRows);
    sessionRows = withCalls(sessionRows);
  } else if (missed === "session") {
    sessionRows = unserved(sessions, sessionRows);
    const kept = new Set(sessionRows.flatMap((row) => callsWithin(row)));
    callRows = callRows.filter((row) => kept.has(row));
  }
  // A session has no model or provider, so it stays if one of its calls does. It has an outcome of its own, and is also
  // found by that of a call which failed or was cancelled in it.
  if (ofCalls.length) {
    const [outcome, own] = [ofCalls.find(([key]) => key === OUTCOME)?.[1], sessions.texts(OUTCOME)];
    const others = ofCalls.filter(([key]) => key !== OUTCOME);
    const kept = new Set(withCalls(sessionRows));
    const byItself = (row) => !others.length || matching(calls, callsWithin(row), others).length > 0;
    sessionRows = sessionRows.filter((row) =>
      own[row] === outcome ? byItself(row) : outcome !== "ok" && kept.has(row),
    );
  }
  if (find) {
    callRows = found(calls, callRows, find);
    sessionRows = [...new Set([...found(sessions, sessionRows, find), ...withCalls(sessionRows)])];
  }

  // The older rows of a long log were kept for being the worst, so they would skew a percentile.
  const fair = (section, rows) => {
    const start = section.numbers(START);
    return settings.wholeLog ? rows.filter((row) => start[row] >= settings.wholeLog.heldFrom) : rows;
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
  const to = sessions.numbers(END)[session];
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
