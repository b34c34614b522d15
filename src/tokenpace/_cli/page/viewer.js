// Lays the page out from the view in its address, and keeps a live one up to date.
import { callDetails, callList, slowestCalls, waits } from "tokenpace/calls.js";
import { filterControls, menu, selectors } from "tokenpace/controls.js";
import { card, empty, fill, h, keepingPlace, keyed } from "tokenpace/dom.js";
import { darkness } from "tokenpace/draw.js";
import { callGroups, operationGroups, sessionGroups, standings, verdicts } from "tokenpace/findings.js";
import { amount, count, period, whole } from "tokenpace/format.js";
import { byPromptSize, distribution, drawPending, seriesLegend, seriesOf, trend } from "tokenpace/plots.js";
import { extent, select } from "tokenpace/selection.js";
import { sessionDetails, sessionList } from "tokenpace/sessions.js";
import { CALL_FIGURES, FIGURES, OUTCOME, START, settings } from "tokenpace/settings.js";
import { calls, load, sessions } from "tokenpace/store.js";
import { causes, operationSummary, percentiles, RANKING_FIGURES, ranking, sessionSummary } from "tokenpace/tables.js";
import { chosen, go, link, narrowing } from "tokenpace/view.js";

const POLL = 500;
/** A window that counts back from now moves even when no call comes. */
const STALE = 10_000;

const part = (id) => document.getElementById(id);
const checks = part("checks")?.content;
const dialog = part("details");
const firstOf = (...keys) => keys.map((key) => FIGURES[key]).find(({ name }) => calls.has(name));

function overview(selection, judged) {
  const series = seriesOf(selection.calls);
  const limits = settings.goal?.on === "call" ? settings.goal.limits : {};
  const lines = {
    perceived_time_to_first_token: limits.ttft,
    duration: limits.duration,
    decode_speed: limits.tpot && 1 / limits.tpot,
  };
  const plotted = [
    firstOf("perceived_time_to_first_token", "time_to_first_token", "duration"),
    firstOf("decode_speed", "throughput", "audio_speed"),
  ];
  const trends = plotted.map((figure) => figure && trend(series, figure, lines[figure.key]));
  return [
    selection.calls.length > 0 && ranking(callGroups(selection, RANKING_FIGURES), judged, series),
    h("div", { class: "plots" }, trends),
    selection.listed.calls.length ? slowestCalls(selection.listed.calls) : callList([]),
    sessionSummary(sessionGroups(selection), judged),
    operationSummary(operationGroups(selection)),
  ];
}

const knownFigures = () => CALL_FIGURES.filter(({ name }) => calls.has(name));

function chosenFigure() {
  const known = knownFigures();
  return known.find(({ key }) => key === (chosen("figure") ?? settings.figure)) ?? known[0] ?? CALL_FIGURES[0];
}

function figureMenu() {
  const options = knownFigures().map(({ key, title }) => [key, title]);
  return menu("Figure", options, chosenFigure().key, (figure) => ({ figure }));
}

function figures(selection) {
  const figure = chosenFigure();
  const [groups, series] = [callGroups(selection, [figure]), seriesOf(selection.calls)];
  const plots = [distribution(series, figure), byPromptSize(series, figure)];
  return [
    percentiles(groups, figure),
    seriesLegend(series),
    h("div", { class: "plots" }, plots),
    trend(series, figure),
    causes(groups),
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
    calls.size > 0 && { name: "figures", title: "Percentiles", body: figures, control: figureMenu },
    checks?.childElementCount && {
      name: "checks",
      title: "Checks",
      body: () => [h("p", {}, "For the whole log, whatever the filters."), checks.cloneNode(true)],
    },
  ].filter(Boolean);
  if (chosen("tab") === null && calls.size + sessions.size > 0) {
    // Settled once, so that a live page does not change tabs under its reader.
    const first = calls.size >= settings.minCalls ? "overview" : calls.size ? "calls" : "sessions";
    history.replaceState(null, "", link({ tab: first }));
  }
  return [all, all.find(({ name }) => name === chosen("tab")) ?? all[1]];
}

/** What stands in for a verdict where no limit was given. */
function gist(rows) {
  const [outcome, waited] = [calls.texts(OUTCOME), waits()];
  const failed = rows.filter((row) => outcome[row] === "error").length;
  const longest = rows.reduce((most, row) => Math.max(most, waited[row] || 0), 0);
  const facts = `${whole(failed)} of ${count(rows.length, "call")} failed${longest > 0 ? `, and the longest wait was ${amount(longest)}` : ""}.`;
  return ["plain", [facts, h("span", { class: "quiet" }, " For a verdict, give a limit such as --ttft 2s.")]];
}

function showHeader(selection, judged) {
  const { wholeLog } = settings;
  const times = wholeLog
    ? [wholeLog.from, wholeLog.to].map((time) => Date.parse(time) / 1000)
    : extent(calls.numbers(START), sessions.numbers(START));
  const held = `${count(calls.size, "call")}${sessions.size ? `, ${count(sessions.size, "session")}` : ""}`;
  fill(
    part("extent"),
    times[0] <= times[1] &&
      `${wholeLog ? `${count(wholeLog.calls, "call")}; holds ${held}` : held} \u00b7 ${period(...times)}`,
  );
  const banners = verdicts(selection, judged);
  if (!judged && !settings.verdicts.length && !wholeLog && selection.listed.calls.length)
    banners.unshift(gist(selection.listed.calls));
  fill(
    part("verdicts"),
    banners.map(([tone, words]) => h("p", { class: `verdict ${tone}` }, words)),
  );
  fill(
    part("notes"),
    settings.notes.map((note) => h("p", {}, note)),
  );
}

let shown = null;

function showDetails() {
  const wanted = chosen("call") === null ? (chosen("session") === null ? null : "session") : "call";
  const key = wanted && `${wanted} ${chosen(wanted)}`;
  if (key === shown) return;
  const opener = shown;
  shown = key;
  if (!key) {
    dialog.close();
    keyed(opener)?.focus({ preventScroll: true });
    return;
  }
  const [section, details] = wanted === "call" ? [calls, callDetails] : [sessions, sessionDetails];
  const row = section.rowOf(chosen(wanted));
  const [title, line, body] = row < 0 ? ["Not found", `This page does not hold that ${wanted}.`, null] : details(row);
  const close = h("button", { type: "button", click: () => dialog.close() }, "Close");
  fill(dialog, h("header", {}, h("div", {}, h("h2", { id: "details-title" }, title), h("p", {}, line)), close), body);
  if (!dialog.open) dialog.showModal();
  dialog.scrollTo(0, 0);
  close.focus();
}

/** `news` is true where the calls changed and not the view, so the reader may be in the middle of something. */
function show(news = false) {
  const selection = select();
  const judged = standings(selection);
  const [all, current] = tabs(selection);
  const busy = (element) => news && element.querySelector("select:focus, input:focus");
  keepingPlace(() => {
    showHeader(selection, judged);
    const links = all.map(({ name, title, size }) => {
      const attributes = {
        href: link({ tab: name }),
        "aria-current": name === current.name && "page",
        "data-key": `tab ${name}`,
      };
      return h("a", attributes, title, size >= 0 && h("small", {}, whole(size)));
    });
    fill(part("tabs"), links);
    if (!busy(part("selectors"))) fill(part("selectors"), current.control?.(), selectors());
    if (!busy(part("filters"))) fill(part("filters"), filterControls());
    const waiting = card("No calls yet", "", empty("Each call shows here as soon as its app has sent it."));
    fill(part("main"), calls.size + sessions.size ? current.body(selection, judged) : waiting);
  }, news);
  showDetails();
  drawPending();
}

async function follow() {
  let [seen, run, drawn, behind] = ["", null, 0, false];
  const paused = () => part("pause").getAttribute("aria-pressed") === "true";
  part("pause").hidden = false;
  part("pause").addEventListener("click", () => part("pause").setAttribute("aria-pressed", !paused()));
  for (; ; await new Promise((resume) => setTimeout(resume, POLL))) {
    if (paused() || (document.hidden && run)) continue;
    const answer = await fetch(`calls?seen=${seen}`)
      .then((response) => response.json())
      .catch(() => undefined);
    const reached = answer !== undefined;
    part("source").textContent = reached ? `Live: ${settings.name}` : `${settings.name} has stopped`;
    part("source").className = reached ? "good" : "warn";
    if (answer) {
      const [head, ...batches] = answer;
      load(batches, head.run === run ? head.oldest : Infinity);
      ({ seen, run, by: settings.by, notes: settings.notes } = head);
    }
    behind ||= Boolean(answer || (reached && chosen("window") && performance.now() - drawn > STALE));
    // A click or a drag would be lost if its element were replaced while the button is down.
    if (behind && !document.body.matches(":active")) {
      show(true);
      [drawn, behind] = [performance.now(), false];
    }
  }
}

function listen() {
  addEventListener("hashchange", () => show());
  darkness.addEventListener("change", () => show());
  dialog.addEventListener("close", () => shown && !dialog.open && go({ call: null, session: null }));
  addEventListener("click", ({ target, clientX }) => {
    if (target === dialog && clientX < dialog.offsetLeft) dialog.close();
    else if (!target.closest("a") && getSelection().isCollapsed)
      target.closest("tr")?.querySelector("a.opens")?.click();
  });
  addEventListener("keydown", (event) => {
    const row = event.target.closest("tbody tr");
    const next = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling }[event.key]?.querySelector(
      "a.opens",
    );
    if (!next) return;
    event.preventDefault();
    next.focus();
  });
  // On a phone the filters would fill the first screen.
  const narrow = matchMedia("(max-width: 720px)");
  const fold = () => part("filtering").toggleAttribute("open", !narrow.matches || narrowing().length > 0);
  narrow.addEventListener("change", fold);
  fold();
}

listen();
if (settings.live) {
  follow();
} else {
  fill(part("source"), settings.name);
  load(
    [...document.querySelectorAll("script.batch")].map((script) => JSON.parse(script.textContent)),
    0,
  );
  show();
}
