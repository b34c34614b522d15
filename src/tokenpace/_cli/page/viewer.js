// Lays the page out from the view in its address.
import { callList, lateAndDry, slowestCalls } from "tokenpace/calls.js";
import { filterControls, menu, selectors } from "tokenpace/controls.js";
import { showDetails } from "tokenpace/details.js";
import { h, render } from "tokenpace/dom.js";
import { darkness } from "tokenpace/draw.js";
import { count, period, whole } from "tokenpace/format.js";
import { follow } from "tokenpace/live.js";
import { banner, card, quiet, terms } from "tokenpace/parts.js";
import { byPromptSize, distribution, paintPlots, seriesLegend, trend } from "tokenpace/plots.js";
import { extent, select } from "tokenpace/selection.js";
import { sessionList } from "tokenpace/sessions.js";
import { CALL_FIGURES, FIGURES, MARK, SESSION_FIGURES, settings } from "tokenpace/settings.js";
import { tally } from "tokenpace/stats.js";
import { calls, load, sessions } from "tokenpace/store.js";
import { subjects } from "tokenpace/subjects.js";
import { causes, operationSummary, percentiles, ranking, sessionSummary } from "tokenpace/tables.js";
import { chosen, link, narrowing } from "tokenpace/view.js";

const part = (id) => document.getElementById(id);
const checks = part("checks");

/** The first of the figures that some row in view has. */
function firstOf({ section, rows }, ...keys) {
  return keys.map((key) => FIGURES[key]).find(({ name }) => rows.some((row) => section.numbers(name)[row] >= 0));
}

function trends(subject, ...figures) {
  const { ttft, duration, tpot } = settings.objective?.on === subject.noun ? settings.objective.limits : {};
  const limits = {
    stream_wait: ttft,
    "session.text_wait": ttft,
    duration,
    "session.duration": duration,
    decode_speed: tpot && 1 / tpot,
  };
  const plots = [...new Set(figures)].filter(Boolean).map((figure) => trend(subject, figure, limits[figure.key]));
  return h("div", { class: "plots", "data-key": subject.name }, plots);
}

function overview(selection) {
  const of = subjects(selection);
  const voice = lateAndDry(selection.listed.calls);
  const wait = firstOf(of.calls, "stream_wait", "duration") ?? FIGURES.duration;
  const [audio, speed] = [
    firstOf(of.calls, "audio_gap", "audio_speed"),
    firstOf(of.calls, "decode_speed", "throughput"),
  ];
  const ofCalls = [
    selection.calls.length > 0 && [ranking(of.calls), trends(of.calls, wait, speed, audio)],
    selection.listed.calls.length ? slowestCalls(selection.listed.calls) : callList([]),
  ];
  const ofSessions = selection.sessions.length > 0 && [
    sessionSummary(of.sessions),
    settings.objective?.on === "session" &&
      trends(of.sessions, firstOf(of.sessions, "session.text_wait"), FIGURES["session.duration"]),
  ];
  return [
    voice,
    settings.objective?.on === "session" ? [ofSessions, ofCalls] : [ofCalls, ofSessions],
    selection.operations.length > 0 && operationSummary(of.operations),
  ];
}

const knownFigures = () => settings.figures.filter(({ name }) => calls.has(name) || sessions.has(name));

function chosenFigure() {
  const known = knownFigures();
  return known.find(({ key }) => key === (chosen("figure") ?? settings.figure)) ?? known[0] ?? CALL_FIGURES[0];
}

function figureMenu() {
  const options = knownFigures().map(({ key, title }) => [key, title]);
  return menu("Figure", options, chosenFigure().key, (figure) => ({ figure }));
}

function figures(selection) {
  const [figure, of] = [chosenFigure(), subjects(selection)];
  const ofSessions = SESSION_FIGURES.includes(figure);
  const having = (ofSessions ? [of.sessions] : [of.calls, of.operations]).filter((each) => firstOf(each, figure.key));
  const plotted = having[0] ?? (ofSessions ? of.sessions : of.calls);
  return [
    (having.length ? having : [plotted]).map((subject) => percentiles(subject, figure)),
    seriesLegend(plotted),
    h("div", { class: "plots" }, distribution(plotted, figure), byPromptSize(plotted, figure)),
    trend(plotted, figure),
    !ofSessions && causes(of.calls),
  ];
}

function tabs({ listed }) {
  const all = [
    { name: "overview", title: "Overview", body: overview },
    { name: "calls", title: "Calls", size: listed.calls.length, body: () => callList(listed.calls) },
    sessions.size > 0 && {
      name: "sessions",
      title: "Sessions",
      size: listed.sessions.length,
      body: () => sessionList(listed.sessions),
    },
    calls.size + sessions.size > 0 && { name: "figures", title: "Percentiles", body: figures, control: figureMenu },
    checks?.childElementCount > 0 && {
      name: "checks",
      title: "Checks",
      body: () => h("p", {}, "For the whole log, whatever the filters."),
    },
  ].filter(Boolean);
  if (chosen("tab") === null && calls.size + sessions.size > 0) {
    // Settled once, so that a live page does not change tabs under its reader.
    const enough = calls.size >= settings.minCalls || (!settings.live && lateAndDry(listed.calls));
    history.replaceState(
      null,
      "",
      link({ tab: enough ? "overview" : calls.size ? "calls" : "sessions", open: chosen("open") }),
    );
  }
  return [all, all.find(({ name }) => name === chosen("tab")) ?? all[1]];
}

function firstSteps() {
  if (settings.hint) return card("No calls yet", settings.hint);
  const code = (text) => h("code", {}, text);
  return terms("No calls yet", [
    ["Add this line to your app", code("import tokenpace; tokenpace.instrument()")],
    ["Start the app with this address", code(`OTEL_EXPORTER_OTLP_ENDPOINT=${location.origin}`)],
    ["Or see simulated calls first", code("tokenpace demo --web")],
  ]);
}

/** Counts of Python's marks. They are no verdict, which is for all the calls and stays above. */
function inThisView({ listed }) {
  const { on } = settings.objective;
  const marks = tally(on === "call" ? calls : sessions, listed[`${on}s`], MARK);
  const counts = settings.marks.map((mark) => `${whole(marks[mark] ?? 0)} ${mark}`).join(", ");
  return h("p", { id: "counts" }, `The ${on}s in this view: ${counts}.`);
}

function showSummary() {
  const { wholeLog, verdicts, live } = settings;
  const times = wholeLog?.extent ?? extent();
  const held = `${count(calls.size, "call")}${sessions.size ? `, ${count(sessions.size, "session")}` : ""}`;
  const amounts = wholeLog ? `${count(wholeLog.calls, "call")}; holds ${held}` : held;
  render(part("extent"), times && `${amounts} \u00b7 ${period(...times)}`);
  const scope = narrowing().length > 0 && quiet(live ? " (For all calls that are kept.)" : " (For the whole log.)");
  render(
    part("verdicts"),
    verdicts.map(({ tone, sentence, more }) =>
      banner(
        tone,
        sentence,
        scope,
        more.map((line) => h("small", {}, line)),
      ),
    ),
  );
  render(
    part("notes"),
    settings.notes.map((note) => h("p", {}, note)),
  );
}

let shownTab = null;

function showLists() {
  const selection = select();
  const [all, current] = tabs(selection);
  const links = all.map(({ name, title, size }) => {
    const attributes = { href: link({ tab: name }), "aria-current": name === current.name && "page", "data-key": name };
    return h("a", attributes, title, size >= 0 && h("small", {}, whole(size)));
  });
  render(part("tabs"), links);
  render(part("selectors"), current.control?.(), selectors());
  render(part("filters"), filterControls());
  const counts = settings.objective && narrowing().length > 0 && inThisView(selection);
  render(part("main"), calls.size + sessions.size ? [counts, current.body(selection)] : firstSteps());
  if (checks) checks.hidden = current.name !== "checks";
  if (shownTab && shownTab !== current.name) scrollTo(0, 0);
  shownTab = current.name;
  paintPlots();
}

let shownView = null;

/** Opening or closing details changes nothing behind them, which on a large log takes a while to work out. */
function show() {
  if (shownView !== link({})) {
    showSummary();
    showLists();
  }
  shownView = link({});
  showDetails();
}

function listen() {
  addEventListener("hashchange", show);
  darkness.addEventListener("change", showLists);
  // A box with the focus keeps its text, which after Back would be out of date.
  addEventListener("popstate", () => document.activeElement.matches("input") && document.activeElement.blur());
  addEventListener("click", ({ target }) => {
    if (!target.closest("a") && getSelection().isCollapsed) target.closest("tr")?.querySelector("a.opens")?.click();
  });
  addEventListener("keydown", (event) => {
    const row = event.target.closest("tbody tr");
    const next = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling }[event.key];
    if (!next?.querySelector("a.opens")) return;
    event.preventDefault();
    next.querySelector("a.opens").focus();
  });
  // On a phone the filters would fill the first screen.
  const narrow = matchMedia("screen and (max-width: 720px)");
  const fold = () => part("filtering").toggleAttribute("open", !narrow.matches || narrowing().length > 0);
  narrow.addEventListener("change", fold);
  fold();
}

listen();
if (settings.live) {
  follow({ summary: showSummary, lists: showLists, details: showDetails });
} else {
  render(part("source"), settings.name);
  load(
    [...document.querySelectorAll("script.batch")].map((script) => JSON.parse(script.textContent)),
    0,
  );
  show();
}
