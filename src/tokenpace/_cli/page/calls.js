// The lists of calls, and all about one of them.
import { h } from "tokenpace/dom.js";
import { amount, count, localTime, NONE, unitName, whole } from "tokenpace/format.js";
import {
  badge,
  card,
  empty,
  opens,
  ordered,
  paged,
  quiet,
  sentences,
  sorted,
  table,
  terms,
  twoLines,
} from "tokenpace/parts.js";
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
import {
  CALL_FIGURES,
  ERROR,
  FIGURES,
  INPUT,
  IS_OPERATION,
  MODEL,
  OPERATION,
  OUTCOME,
  OUTPUT,
  OWN,
  PROVIDER,
  RETRY_CAUSES,
  SESSION,
  START,
  STREAM,
  settings,
  TOOLS,
  WAIT_MARK,
  WAITED,
  WHY_NO_SPEED,
} from "tokenpace/settings.js";
import { calls } from "tokenpace/store.js";
import { link } from "tokenpace/view.js";

const ATTEMPTS = "tokenpace.attempts";
const CACHED = "tokenpace.usage.cache_read.input_tokens";
const REASONING = "tokenpace.reasoning";
const REASONING_TOKENS = "tokenpace.usage.reasoning.output_tokens";
const ALWAYS_SHOWN = ["time_to_first_token", "generation_speed", "decode_speed", "prefill_speed", "throughput"];
const OF_AUDIO = ["time_to_first_audio", "audio_speed", "audio_gap"];
const IN_PHASES = ["overhead", "retry_time", "connect_time", "consumer_lag", "duration"];
const FEW = 5;

export const PHASES = {
  overhead: "Overhead",
  retries: "Retries",
  connect: "Connecting",
  first: "First token",
  generation: "Generation",
  lag: "App lag",
};

export function phases(record) {
  const of = (key) => figureOf(record, key);
  const connect = of("connect_time") ?? 0;
  const first = of("time_to_first_audio") ?? of("time_to_first_token");
  const afterFirst = of("provider_duration") - (first ?? connect);
  const found = stretches(first === undefined ? { ...PHASES, generation: "With the provider" } : PHASES, {
    overhead: of("overhead"),
    retries: of("retry_time"),
    connect,
    first: first - connect,
    generation: first === of("time_to_first_token") ? (of("generation_time") ?? afterFirst) : afterFirst,
    lag: of("consumer_lag"),
  });
  const rest = of("duration") - found.reduce((sum, { seconds }) => sum + seconds, 0);
  const unanswered = first === undefined && record.get(OUTCOME) !== "ok";
  return rest > 0.01 ? [...found, { title: unanswered ? "No answer" : "Not timed", seconds: rest }] : found;
}

export function badges(record) {
  const [attempts, gap] = [Number(record.get(ATTEMPTS)), figureOf(record, "audio_gap")];
  return [
    errorBadge(record),
    record.get(OUTCOME) === "cancelled" && badge("plain", "cancelled"),
    attempts > 1 && badge("warn", `${attempts} attempts`),
    gap >= settings.dryFrom && badge("warn", `ran dry ${amount(gap)}`),
    markBadge(record),
  ].filter(Boolean);
}

function whyAbsent(record, figure) {
  const spoken =
    OF_AUDIO.some((key) => figureOf(record, key) !== undefined) || record.get(WHY_NO_SPEED) === settings.withheld.audio;
  if (figure.key === "duration") return "the log does not have it";
  if (OF_AUDIO.includes(figure.key)) {
    if (record.get(OUTCOME) === "ok")
      return spoken ? "it could not be measured closely enough" : "the reply had no audio";
  } else if (record.has(IS_OPERATION)) return `${record.get(OPERATION)} calls write no tokens`;
  if (figure.prefill && record.get(INPUT) < settings.prefillFrom) {
    return `under ${whole(settings.prefillFrom)} input tokens, the wait is mostly queue and round trip`;
  }
  if (record.has(WHY_NO_SPEED)) return record.get(WHY_NO_SPEED);
  if (figure.key === "decode_speed" && record.get(REASONING) === "hidden") {
    return "too little of the output is known to be answer and not hidden reasoning";
  }
  return "it could not be measured closely enough";
}

function figureColumn(name, title) {
  const figure = FIGURES[name];
  const cell = ({ record }) =>
    record.has(figure.name) ? amount(record.get(figure.name), figure.unit) : quiet(NONE, whyAbsent(record, figure));
  return calls.has(figure.name) && { name, title, style: "n", cell, order: () => calls.numbers(figure.name) };
}

function providerText(record) {
  const [via, tier] = [record.get("tokenpace.served_by"), record.get("tokenpace.service_tier")];
  const kind = record.has(IS_OPERATION) ? record.get(OPERATION) : record.get(STREAM) === "false" && "not streamed";
  return [record.get(PROVIDER), via && `via ${via}`, tier, kind].filter(Boolean).join(" \u00b7 ");
}

export const opensCall = ({ id, record }) => opens(id, record.get(MODEL) ?? "?");

function columns() {
  const tokens = (record, name, way) => record.has(name) && `${whole(record.get(name))} ${way}`;
  const [waited, duration] = [calls.numbers(WAITED), calls.numbers(FIGURES.duration.name)];
  return [
    endColumn(calls),
    { title: "Model", style: "name", cell: (call) => twoLines(opensCall(call), providerText(call.record)) },
    { title: "Outcome", cell: ({ record }) => (badges(record).length ? badges(record) : quiet("ok")) },
    {
      name: "waited",
      title: "App waited",
      style: "n lead",
      cell: ({ row }) => amount(waited[row]),
      order: () => waited,
    },
    calls.has(FIGURES.duration.name) && {
      ...figureColumn("duration", "Whole call"),
      order: () => duration.map((seconds, row) => seconds || waited[row]),
    },
    { title: "Phases", cell: ({ record }) => bar(phases(record)) },
    figureColumn("time_to_first_token", "First token"),
    figureColumn("time_to_first_audio", "First audio"),
    figureColumn("audio_gap", "Audio gap"),
    figureColumn("audio_speed", "Audio speed"),
    figureColumn("decode_speed", "Decode tok/s"),
    figureColumn("throughput", "Throughput"),
    {
      name: "input",
      title: "Tokens",
      style: "n",
      cell: ({ record }) => twoLines(tokens(record, INPUT, "in") || NONE, tokens(record, OUTPUT, "out")),
      order: () => calls.numbers(INPUT),
    },
    (calls.has(SESSION) || calls.labels().length > 0) && {
      title: "Session and labels",
      style: "labels",
      cell: ({ record }) => twoLines(record.get(SESSION), labelText(record)),
    },
  ].filter(Boolean);
}

const listOf = (rows, sorting, all = columns()) => [
  legend(PHASES, "No answer, or not timed"),
  table(
    all,
    rows.map((row) => item(calls, row)),
    sorting,
  ),
];

export function callList(rows) {
  if (!rows.length) return card("Calls", "", empty("No call matches this view."));
  const all = columns();
  const [inOrder, sorting] = sorted("calls", all, rows, "time");
  const [shown, pager] = paged("calls", inOrder, (row) => calls.idOf(row));
  return card("Calls", "The app's wait includes retries and its own delays.", [listOf(shown, sorting, all), pager]);
}

const allCalls = (text, order) => h("a", { href: link({ tab: "calls", "calls.sort": order }) }, text);

export function slowestCalls(rows) {
  const shown = ordered(rows, calls.numbers(WAITED)).slice(0, FEW);
  return card("Slowest calls", "By what the app waited.", listOf(shown), allCalls("All calls", "waited"));
}

/** The spoken turns whose sound began late or never, and those in which it stopped and the listener heard silence. */
export function lateAndDry(rows) {
  const [model, waited, gap] = [calls.texts(MODEL), calls.numbers(WAITED), calls.numbers(FIGURES.audio_gap.name)];
  const audio = calls.numbers(FIGURES.time_to_first_audio.name);
  const spoke = (row) => audio[row] >= 0 || gap[row] >= 0;
  // A turn that got no answer has no audio either, so it is known by its model.
  const voices = new Set(calls.derived("spoken", () => calls.rows().filter(spoke)).map((row) => model[row]));
  const turns = rows.filter((row) => spoke(row) || (voices.has(model[row]) && calls.texts(OUTCOME)[row] !== "ok"));
  const [limited, marks] = [calls.has(WAIT_MARK), calls.texts(WAIT_MARK)];
  const late = limited ? turns.filter((row) => marks[row] === "missed" || marks[row] === "given up") : turns;
  const dry = turns.filter((row) => gap[row] >= settings.dryFrom);
  // Among other calls, a few spoken turns come first only if something is wrong with them.
  if (2 * turns.length <= rows.length && !dry.length && !(limited && late.length)) return null;
  const shown = new Set([...ordered(late, waited).slice(0, FEW), ...ordered(dry, gap).slice(0, FEW)]);
  const caption = sentences(
    `Of ${count(turns.length, "spoken turn")}, ${limited ? `${whole(late.length)} came late or never and ` : ""}${whole(dry.length)} ran dry.`,
    shown.size > 0 && "The longest waits come first, and then the longest silences.",
  );
  return card("Late and dry turns", caption, shown.size > 0 && listOf([...shown]), allCalls("All turns", "audio_gap"));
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
  return [
    figure.title,
    h("span", { title: figure.formula }, amount(value, figure.unit) + unit, note && quiet(` (${note})`)),
  ];
}

function tokenSplit(record, totalKey, partKey, partName, restName) {
  const [all, part] = [record.get(totalKey), Number(record.get(partKey))];
  if (all === undefined) return `${NONE} (${record.get(WHY_NO_SPEED) ?? settings.withheld.no_usage})`;
  return (
    whole(all) + (part > 0 && part <= all ? ` (${whole(part)} ${partName} + ${whole(all - part)} ${restName})` : "")
  );
}

export function callDetails(row) {
  const record = calls.record(row);
  const figures = CALL_FIGURES.filter(
    ({ name, key, unit }) =>
      !IN_PHASES.includes(key) &&
      unit !== "{token}" &&
      (record.has(name) || (ALWAYS_SHOWN.includes(key) && !record.has(IS_OPERATION))),
  );
  const reasoning = record.get(REASONING) === "hidden" ? "hidden reasoning" : "reasoning";
  const shown = [
    MODEL,
    PROVIDER,
    OUTCOME,
    ERROR,
    ATTEMPTS,
    RETRY_CAUSES,
    TOOLS,
    INPUT,
    OUTPUT,
    CACHED,
    REASONING_TOKENS,
  ];
  const body = [
    markBanner(record),
    terms("What the app saw", [
      ["Outcome", [record.get(OUTCOME), record.get(ERROR)].filter(Boolean).join(": ")],
      ["App waited", amount(record.get(WAITED))],
      ["Whole call", figureTerm(record, FIGURES.duration)[1]],
      ["Attempts", record.get(ATTEMPTS)],
      ["Retried after", record.get(RETRY_CAUSES)],
      ["Tools asked for", record.get(TOOLS)],
    ]),
    breakdown(phases(record)),
    terms("Figures", [
      ...figures.map((figure) => figureTerm(record, figure)),
      ["Input tokens", tokenSplit(record, INPUT, CACHED, "cached", "fresh")],
      ["Output tokens", !record.has(IS_OPERATION) && tokenSplit(record, OUTPUT, REASONING_TOKENS, reasoning, "answer")],
    ]),
    identity(calls, row, [...shown, ...CALL_FIGURES.map(({ name }) => name)]),
  ];
  return {
    title: record.get(MODEL) ?? "?",
    line: `${providerText(record)} \u00b7 ${localTime(record.get(START))}`,
    body,
  };
}
