// The plots of one figure: over time, as a distribution, and by prompt size.
import { card, h, swatch } from "tokenpace/dom.js";
import { COLOURS, colour, draw, plotText } from "tokenpace/draw.js";
import { amount, count, heading, localTime, point, unitName } from "tokenpace/format.js";
import { CACHE, INPUT, LINE, START, settings } from "tokenpace/settings.js";
import { counted, moreIsBetter, nameOf, percentileOf, sortedValues, split } from "tokenpace/stats.js";
import { calls } from "tokenpace/store.js";
import { go, grouping, percentile } from "tokenpace/view.js";

/** In one plot. Past that they hide one another, and the browser slows. */
const MOST_DOTS = 600;
const MOST_STEPS = 48;

/** A plot keeps its element from one drawing to the next, so that Plotly only has to update it. */
const elements = new Map();
let pending = [];

/** The slow calls are in the high percentiles of a time but the low ones of a speed, so a speed mirrors the choice. */
export const pointFor = (figure) => (moreIsBetter(figure) ? 100 - percentile() : percentile());

/** The groups with the most calls, each with its colour. */
export function seriesOf(rows) {
  const groups = split(calls, rows, grouping());
  const busiest = new Set(groups.toSorted((a, b) => b.rows.length - a.rows.length).slice(0, COLOURS.length));
  const drawn = groups.filter((group) => busiest.has(group));
  const series = drawn.map((group, at) => ({ name: nameOf(group.by), rows: group.rows, colour: COLOURS[at] }));
  return Object.assign(series, { others: groups.length - drawn.length });
}

export function seriesLegend(series) {
  const keys = series.map(({ name, colour: own }) => h("span", {}, swatch(own), name));
  return h(
    "div",
    { class: "legend" },
    keys,
    series.others > 0 && `Not drawn: ${count(series.others, "smaller group")}`,
  );
}

function measured(series, figure) {
  const having = series.map((each) => ({ ...each, rows: counted(calls, each.rows, figure, grouping()) }));
  return having.filter(({ rows }) => rows.length);
}

function plot(name, title, caption, traces, layout) {
  if (!elements.has(name)) elements.set(name, h("div", { class: "plot", role: "img" }));
  const element = elements.get(name);
  element.setAttribute("aria-label", `${title}. ${caption}`);
  pending.push([element, traces, { showlegend: false, hovermode: "closest", dragmode: false, ...layout }]);
  return card(title, caption, element);
}

/** Plotly measures an element, so that has to be on the page first. */
export async function drawPending() {
  const plots = pending;
  pending = [];
  for (const [element, traces, layout] of plots) {
    await new Promise((resume) => requestAnimationFrame(() => setTimeout(resume)));
    if (!element.isConnected) continue;
    const fresh = !element.on;
    await draw(element, traces, layout);
    if (!fresh) continue;
    element.on("plotly_click", ({ points: [dot] }) => dot.customdata === undefined || go({ call: dot.customdata }));
    element.on("plotly_relayout", (change) => {
      const [from, to] = [0, 1].map((end) => Date.parse(change[`xaxis.range[${end}]`]?.replace(" ", "T")) / 1000);
      if (from < to) go({ from, to, window: null });
    });
  }
}

function valueAxis(figure, values) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  if (!(low > 0 && high > 12 * low)) {
    return { rangemode: "tozero", fixedrange: true, ticksuffix: figure.unit === "s" ? "s" : "" };
  }
  const steps = high < 500 * low ? [1, 2, 5] : [1];
  const tickvals = Array.from({ length: 12 }, (_, power) => steps.map((step) => step * 10 ** (power - 4))).flat();
  const ticktext = tickvals.map((tick) => amount(tick, figure.unit).replace(/\.0+(?!\d)/, ""));
  return { type: "log", fixedrange: true, tickvals, ticktext };
}

function trace({ name, colour: own }, more) {
  const marker = { color: own, size: more.mode === "markers" ? 6 : 4, opacity: more.mode === "markers" ? 0.45 : 1 };
  return { name: plotText(name), hoverinfo: "text+name", line: { color: own, width: 2 }, marker, ...more };
}

function dots(each, rows, figure, xOf) {
  const [values, lines] = [calls.numbers(figure.name), calls.numbers(LINE)];
  const y = rows.map((row) => values[row]);
  const text = y.map((value) => amount(value, figure.unit));
  return trace(each, { mode: "markers", x: rows.map(xOf), y, text, customdata: rows.map((row) => lines[row]) });
}

/** A few calls long before all the others would squeeze those into a corner. Gives the time at which the rest begin. */
function mainStretch(starts) {
  for (let early = Math.max(Math.floor(starts.length / 10), 1); early > 0 && starts.length > 3; early--) {
    if (starts[early] - starts[early - 1] > Math.max(3 * (starts.at(-1) - starts[early]), 60)) return starts[early];
  }
  return starts[0];
}

export function trend(series, figure, limit) {
  const all = measured(series, figure);
  if (!all.length) return null;
  const [start, values] = [calls.numbers(START), calls.numbers(figure.name)];
  const starts = new Float64Array(all.flatMap(({ rows }) => rows.map((row) => start[row]))).sort();
  const from = mainStretch(starts);
  const [percent, early] = [pointFor(figure), starts.indexOf(from)];
  const crowded = starts.length - early > MOST_DOTS;

  const traces = all.flatMap((each) => {
    const rows = each.rows.filter((row) => start[row] >= from).sort((a, b) => start[a] - start[b]);
    // Each step of the line has enough calls for a percentile, and more as the log grows, which steadies it.
    const steps = Math.floor(Math.min(rows.length / settings.minCalls, Math.sqrt(rows.length / 2) + 1, MOST_STEPS));
    const edge = (step) => Math.round((step * rows.length) / steps);
    const parts = Array.from({ length: steps }, (_, step) => rows.slice(edge(step), edge(step + 1)));
    const y = parts.map((part) => percentileOf(sortedValues(calls, part, figure), percent));
    const x = parts.map((part) => localTime(start[part[part.length >> 1]]));
    const text = y.map(
      (value, at) => `${point(percent)} of ${count(parts[at].length, "call")}: ${amount(value, figure.unit)}`,
    );
    const slowest = () => rows.toSorted((a, b) => (moreIsBetter(figure) ? -1 : 1) * (values[b] - values[a]));
    const dotted = crowded ? slowest().slice(0, 20) : rows;
    return [
      dots(each, dotted, figure, (row) => localTime(start[row])),
      trace(each, { mode: "lines+markers", x, y, text }),
    ];
  });
  const lined = traces.some(({ mode, x }) => mode !== "markers" && x.length);
  const caption = [
    lined && `Lines: ${point(percent)}.`,
    crowded ? "Dots: the slowest calls." : "Dots: calls.",
    limit && "Red: the limit.",
    early > 0 && `Off the plot: ${count(early, "much older call")}.`,
  ];
  const line = { color: colour("bad"), width: 1, dash: "dot" };
  const shapes = limit ? [{ type: "line", xref: "paper", x0: 0, x1: 1, y0: limit, y1: limit, line }] : [];
  const yaxis = valueAxis(
    figure,
    traces.flatMap(({ y }) => y),
  );
  const layout = { xaxis: { type: "date", showgrid: false }, yaxis, shapes, dragmode: "zoom" };
  return plot(`trend ${figure.key}`, heading(figure), caption.filter(Boolean).join(" "), traces, layout);
}

export function distribution(series, figure) {
  const traces = measured(series, figure).map((each) => {
    const values = sortedValues(calls, each.rows, figure);
    const exact = values.length <= 200;
    const y = Array.from(
      { length: exact ? values.length : 199 },
      (_, at) => ((at + 1) * 100) / (exact ? values.length : 200),
    );
    const x = exact ? [...values] : y.map((percent) => percentileOf(values, percent));
    const text = x.map((value, at) => `${Math.round(y[at])}% at or under ${amount(value, figure.unit)}`);
    const line = { color: each.colour, width: 2, shape: exact ? "hv" : "linear" };
    return trace(each, { mode: values.length < 20 ? "lines+markers" : "lines", x, y, text, line });
  });
  if (!traces.length) return null;
  const xaxis = valueAxis(
    figure,
    traces.flatMap(({ x }) => x),
  );
  const layout = { xaxis, yaxis: { ticksuffix: "%", range: [0, 102], fixedrange: true } };
  return plot("distribution", "Distribution", `Calls at or under each value, in ${unitName(figure)}.`, traces, layout);
}

export function byPromptSize(series, figure) {
  const [size, cache] = [calls.numbers(INPUT), calls.texts(CACHE)];
  const traces = measured(series, figure).map((each) => {
    const rows = each.rows.filter((row) => size[row] > 0 && cache[row] !== "hit");
    const every = Math.ceil((rows.length * series.length) / MOST_DOTS);
    const sample = rows.filter((_, at) => at % every === 0);
    return dots(each, sample, figure, (row) => size[row]);
  });
  const [sizes, values] = ["x", "y"].map((axis) => traces.flatMap((each) => each[axis]));
  if (!sizes.length) return null;
  const layout = { xaxis: valueAxis({ unit: "tokens" }, sizes), yaxis: valueAxis(figure, values) };
  return plot("size", "By input tokens", `Up to ${MOST_DOTS} calls, without cache hits.`, traces, layout);
}
