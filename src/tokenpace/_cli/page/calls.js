// The list of calls, and all about one of them.
import { badge, card, empty, h, opens, paged, sorted, swatch, table, terms, twoLines } from "tokenpace/dom.js";
import { amount, clock, day, listed, localTime, NONE, unitName, whole } from "tokenpace/format.js";
import { sessionAround } from "tokenpace/selection.js";
import {
  CALL_FIGURES,
  ERROR,
  FIGURES,
  IDS,
  INPUT,
  IS_OPERATION,
  isLabel,
  LINE,
  MODEL,
  OPERATION,
  OUTCOME,
  OUTPUT,
  OWN,
  PROVIDER,
  SESSION,
  START,
  STREAM,
  settings,
  TOOLS,
} from "tokenpace/settings.js";
import { calls, sessions } from "tokenpace/store.js";
import { filterName, link } from "tokenpace/view.js";

const ATTEMPTS = "tokenpace.attempts";
const CAUSES = "tokenpace.retry_causes";
const CACHED = "tokenpace.usage.cache_read.input_tokens";
const REASONING = "tokenpace.reasoning";
const REASONING_TOKENS = "tokenpace.usage.reasoning.output_tokens";
const ALWAYS_SHOWN = ["time_to_first_token", "generation_speed", "decode_speed", "prefill_speed", "throughput"];
const PHASES = {
  overhead: "Overhead",
  retries: "Retries",
  connect: "Connecting",
  first: "First token",
  generation: "Generation",
  lag: "App lag",
};

export const figureOf = (record, key) => record.get(FIGURES[key].name);

/** For each row, how long the app waited for anything to show: a first token, or else the end. */
export function waits() {
  return calls.derived("waits", () => {
    const [token, unanswered, audio, overhead, retries, duration] = [
      "perceived_time_to_first_token",
      "unanswered_wait",
      "time_to_first_audio",
      "overhead",
      "retry_time",
      "duration",
    ].map((key) => calls.numbers(FIGURES[key].name));
    const or = (value, other) => (Number.isNaN(value) ? other : value);
    const heard = (row) => audio[row] + (overhead[row] || 0) + (retries[row] || 0);
    return duration.map((whole, row) => or(token[row], or(unanswered[row], or(heard(row), whole))));
  });
}

/** A log of the first release has no time for an unstreamed call that timed out, which is the slowest kind. */
function timeoutsFirst(times) {
  const errors = calls.texts(ERROR);
  return times.map((time, row) => (Number.isNaN(time) && /timeout/i.test(errors[row] ?? "") ? Infinity : time));
}

/** The stretches of a call in order, each with a `title`, `seconds` and a `colour`, or none where it is unexplained. */
export function phases(record) {
  const of = (key) => figureOf(record, key);
  const connect = of("connect_time") ?? 0;
  const first = of("time_to_first_token") ?? of("time_to_first_audio");
  const times = {
    overhead: of("overhead"),
    retries: of("retry_time"),
    connect,
    first: first - connect,
    generation:
      first === undefined
        ? of("provider_duration") - connect
        : (of("generation_time") ?? of("provider_duration") - first),
    lag: of("consumer_lag"),
  };
  const titles = first === undefined ? { ...PHASES, generation: "With the provider" } : PHASES;
  const found = Object.entries(times)
    .filter(([, seconds]) => seconds > 0)
    .map(([key, seconds]) => ({ title: titles[key], seconds, colour: `var(--${key})` }));
  const rest = of("duration") - found.reduce((sum, { seconds }) => sum + seconds, 0);
  const unanswered = first === undefined && record.get(OUTCOME) !== "ok";
  return rest > 0.01 ? [...found, { title: unanswered ? "No answer" : "Not timed", seconds: rest }] : found;
}

export function bar(parts, style) {
  const sum = parts.reduce((total, { seconds }) => total + seconds, 0);
  const words = parts.map(({ title, seconds }) => `${title} ${amount(seconds)}`).join(", ") || "Not timed";
  const stretch = ({ seconds, colour }) =>
    h("span", { class: !colour && "rest", style: `flex: ${seconds / sum}; ${colour ? `--colour: ${colour}` : ""}` });
  return h("div", { class: "phases", role: "img", "aria-label": words, title: words, style }, parts.map(stretch));
}

const key = (colour) => (colour ? swatch(colour) : h("span", { class: "swatch rest" }));

export function legend(titles = PHASES, rest = "No answer, or not timed") {
  const keys = Object.entries(titles).map(([name, title]) => h("span", {}, key(`var(--${name})`), title));
  return h("div", { class: "legend" }, keys, rest && h("span", {}, key(), rest));
}

export function breakdown(parts) {
  const list = parts.map(({ title, seconds, colour }) => [
    h("dt", {}, key(colour), title),
    h("dd", {}, amount(seconds)),
  ]);
  return parts.length ? card("Where the time went", "", [bar(parts), h("dl", {}, list)]) : null;
}

/** The limits that a call or a session missed, in words. */
export function missed(record) {
  const parts = Object.entries(settings.goal?.parts ?? {}).filter(([part]) => part in settings.goal.limits);
  return parts.filter(([part]) => record.get(`${OWN}within.${part}`) === 0).map(([, words]) => words);
}

export const missedBadge = (record) => missed(record).length > 0 && badge("bad", "missed");
export const missedStyle = ({ record }) => (missed(record).length ? "bad" : null);

export function badges(record) {
  const [outcome, attempts] = [record.get(OUTCOME), Number(record.get(ATTEMPTS))];
  return [
    outcome === "error" && badge("bad", `error ${record.get(ERROR) ?? ""}`.trim()),
    outcome === "cancelled" && badge("plain", "cancelled"),
    attempts > 1 && badge("warn", `${attempts} attempts`),
    missedBadge(record),
  ].filter(Boolean);
}

export const labelsOf = (record) => [...record].filter(([name]) => isLabel(name));
export const labelText = (record) =>
  labelsOf(record)
    .map(([name, value]) => `${name}=${value}`)
    .join(" ");

function whyAbsent(record, figure) {
  if (figure.key === "duration") return "the log does not have it";
  if (record.has(IS_OPERATION)) return `${record.get(OPERATION)} calls write no tokens`;
  if (figure.prefill && record.get(INPUT) < settings.prefillFrom) {
    return `under ${whole(settings.prefillFrom)} input tokens, the wait is mostly queue and round trip`;
  }
  if (record.has(`${OWN}why`)) return record.get(`${OWN}why`);
  if (figure.key === "decode_speed" && record.get(REASONING) === "hidden") {
    return "too little of the output is known to be answer and not hidden reasoning";
  }
  return "it could not be measured closely enough";
}

function figureColumn(name, title, style) {
  const figure = FIGURES[name];
  const cell = ({ record }) =>
    record.has(figure.name)
      ? amount(record.get(figure.name), figure.unit)
      : h("span", { class: "quiet", title: whyAbsent(record, figure) }, NONE);
  return { name, title, style, cell, order: () => calls.numbers(figure.name) };
}

export function timeColumn(section, name, style) {
  const cell = ({ record }) => twoLines(clock(record.get(START)), day(record.get(START)));
  return { name, title: "Started", style, cell, order: () => section.numbers(START) };
}

function providerText(record) {
  const [via, tier] = [record.get("tokenpace.served_by"), record.get("tokenpace.service_tier")];
  const kind = record.has(IS_OPERATION) ? record.get(OPERATION) : record.get(STREAM) === "false" && "not streamed";
  return [record.get(PROVIDER), via && `via ${via}`, tier, kind].filter(Boolean).join(" \u00b7 ");
}

export const opensCall = (record, place) =>
  opens({ call: record.get(LINE), session: null }, `${place} ${record.get(LINE)}`, record.get(MODEL) ?? "?");

function columns() {
  const tokens = (record, name, way) => record.has(name) && `${whole(record.get(name))} ${way}`;
  const outcome = ({ record }) => (badges(record).length ? badges(record) : h("span", { class: "quiet" }, "ok"));
  return [
    timeColumn(calls, "time", "tight wide"),
    { title: "Model", style: "name", cell: ({ record }) => twoLines(opensCall(record, "call"), providerText(record)) },
    { title: "Outcome", cell: outcome },
    {
      name: "waited",
      title: "App waited",
      style: "n lead",
      cell: ({ row }) => amount(waits()[row]),
      order: () => timeoutsFirst(waits()),
    },
    {
      ...figureColumn("duration", "Whole call", "n"),
      order: () => timeoutsFirst(calls.numbers(FIGURES.duration.name).map((time, row) => time || waits()[row])),
    },
    { title: "Phases", cell: ({ record }) => bar(phases(record)) },
    figureColumn("time_to_first_token", "First token", "n wide"),
    calls.has(FIGURES.time_to_first_audio.name) && figureColumn("time_to_first_audio", "First audio", "n wide"),
    calls.has(FIGURES.audio_speed.name) && figureColumn("audio_speed", "Audio speed", "n wide"),
    figureColumn("decode_speed", "Decode tok/s", "n wide"),
    figureColumn("throughput", "Throughput", "n wide"),
    {
      name: "input",
      title: "Tokens",
      style: "n wide",
      cell: ({ record }) => twoLines(tokens(record, INPUT, "in") || NONE, tokens(record, OUTPUT, "out")),
      order: () => calls.numbers(INPUT),
    },
    (calls.has(SESSION) || calls.labels().length > 0) && {
      title: "Session and labels",
      style: "name wide",
      cell: ({ record }) => twoLines(record.get(SESSION), labelText(record)),
    },
  ].filter(Boolean);
}

export const withRecords = (section, rows) => rows.map((row) => ({ row, record: section.record(row) }));

export function callList(rows) {
  if (!rows.length) return card("Calls", "", empty("No call matches this view."));
  const all = columns();
  const [ordered, sorting] = sorted("calls", all, rows, "time");
  const [shown, pager] = paged("calls", ordered, (row) => calls.numbers(LINE)[row]);
  const list = table("calls", all, withRecords(calls, shown), { styleOf: missedStyle, sorting });
  return card("Calls", "The app's wait includes retries and its own delays.", [legend(), list, pager]);
}

export function slowestCalls(rows) {
  const all = columns();
  const shown = sorted("slowest", all, rows, "waited")[0].slice(0, 5);
  const more = h("a", { href: link({ tab: "calls", "calls.sort": "waited" }), "data-key": "more" }, "All calls");
  const list = table("slowest", all, withRecords(calls, shown), { styleOf: missedStyle });
  return card("Slowest calls", "By what the app waited.", [legend(), list], more);
}

function figureTerm(record, figure) {
  const value = record.get(figure.name);
  let note = value === undefined && whyAbsent(record, figure);
  if (record.has(`${OWN}uncounted.${figure.key}`)) {
    note = `in no percentile${figure.prefill ? ": not known to have missed the prompt cache" : ""}`;
  } else if (value && figure.key === "generation_speed" && record.get(REASONING) === "hidden") {
    note = "counts hidden reasoning; decode speed does not";
  }
  const unit = value !== undefined && unitName(figure) === "tok/s" ? " tok/s" : "";
  const title = h("span", { title: figure.formula }, figure.title);
  return [title, [amount(value, figure.unit) + unit, note && h("span", { class: "quiet" }, ` (${note})`)]];
}

function tokenSplit(record, totalKey, partKey, partName, restName) {
  const [all, part] = [record.get(totalKey), Number(record.get(partKey))];
  if (all === undefined) return `${NONE} (${settings.withheld.no_usage})`;
  return (
    whole(all) + (part > 0 && part <= all ? ` (${whole(part)} ${partName} + ${whole(all - part)} ${restName})` : "")
  );
}

/** The ids and labels of a call or a session, the session round it, and whatever is not among the keys `shown`. */
export function identity(section, row, shown) {
  const record = section.record(row);
  const narrowed = (changes, text) => h("a", { href: link({ ...changes, call: null, session: null }) }, text);
  const around = sessionAround(section, row);
  const session =
    around >= 0 &&
    h("a", { href: link({ call: null, session: sessions.numbers(LINE)[around] }) }, sessions.texts(SESSION)[around]);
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
      [...record].filter(([name]) => !told(name)).map(([name, value]) => [name, listed(String(value))]),
    ),
  ];
}

export const missedBanner = (record) =>
  missed(record).length > 0 && h("p", { class: "verdict bad" }, `Missed: ${missed(record).join("; ")}.`);

/** A title, a line under it, and the body. */
export function callDetails(row) {
  const record = calls.record(row);
  const inPhases = ["overhead", "retry_time", "connect_time", "consumer_lag", "duration"];
  const figures = CALL_FIGURES.filter(
    ({ name, key }) =>
      !inPhases.includes(key) && (record.has(name) || (ALWAYS_SHOWN.includes(key) && !record.has(IS_OPERATION))),
  );
  const reasoning = record.get(REASONING) === "hidden" ? "hidden reasoning" : "reasoning";
  const shown = [MODEL, PROVIDER, OUTCOME, ERROR, ATTEMPTS, CAUSES, TOOLS, INPUT, OUTPUT, CACHED, REASONING_TOKENS];
  const body = [
    missedBanner(record),
    terms("What the app saw", [
      ["Outcome", [record.get(OUTCOME), record.get(ERROR)].filter(Boolean).join(": ")],
      ["App waited", amount(waits()[row])],
      ["Whole call", figureTerm(record, FIGURES.duration)[1]],
      ["Attempts", record.get(ATTEMPTS)],
      ["Retried after", listed(record.get(CAUSES))],
      ["Tools asked for", listed(record.get(TOOLS))],
    ]),
    breakdown(phases(record)),
    terms("Figures", [
      ...figures.map((figure) => figureTerm(record, figure)),
      ["Input tokens", tokenSplit(record, INPUT, CACHED, "cached", "fresh")],
      ["Output tokens", !record.has(IS_OPERATION) && tokenSplit(record, OUTPUT, REASONING_TOKENS, reasoning, "answer")],
    ]),
    identity(calls, row, [...shown, ...CALL_FIGURES.map(({ name }) => name)]),
  ];
  return [record.get(MODEL) ?? "?", `${providerText(record)} \u00b7 ${localTime(record.get(START))}`, body];
}
