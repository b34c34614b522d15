// The plots of one figure: over time, as a distribution, and by prompt size.
import { h } from "tokenpace/dom.js";
import { COLOURS, colour, draw, plotText } from "tokenpace/draw.js";
import { amount, count, heading, localTime, point, unitName, whole } from "tokenpace/format.js";
import { card, sentences, swatch } from "tokenpace/parts.js";
import { CACHE, FAILING, INPUT, INTERRUPTED, IS_OPERATION, OUTCOME, START, settings } from "tokenpace/settings.js";
import { counted, percentileOf, percentileWithUnserved, sample, sortedValues, split } from "tokenpace/stats.js";
import { go, percentile } from "tokenpace/view.js";

/** In one plot. Past that they hide one another, and the browser slows. */
const MOST_DOTS = 600;
const MOST_STEPS = 48;
/** The time axis is cut into this many slots, and the calls in one that got no answer share a mark. */
const SLOTS = 80;
/** For each outcome of a call that failed or went unanswered, the title of its lane and its symbol. */
const LANES = {
  error: ["failed", "x-thin-open"],
  cancelled: ["given up", "circle-open"],
  ok: ["empty", "square-open"],
};

/** The slow calls are in the high percentiles of a time but the low ones of a speed, so a speed mirrors the choice. */
export const pointFor = (figure) => (figure.moreIsBetter ? 100 - percentile() : percentile());

/** For each grouping, the ids of its groups in the order in which they were given colours. */
const palettes = new Map();
const busiestFirst = (groups) => groups.toSorted((a, b) => b.rows.length - a.rows.length);

/** The groups to draw. A group keeps its colour under every filter, and of two with one colour the busier is drawn. */
export function seriesOf({ name, section, by, groups }) {
  const key = JSON.stringify([name, by]);
  const palette = palettes.get(key) ?? palettes.set(key, new Map()).get(key);
  if (groups.some(({ id }) => !palette.has(id))) {
    const isOperation = section.numbers(IS_OPERATION);
    const unfiltered = section.rows().filter((row) => Boolean(isOperation[row]) === (name === "operations"));
    for (const { id } of busiestFirst(split(section, unfiltered, by))) palette.set(id, palette.get(id) ?? palette.size);
  }
  const coloured = busiestFirst(groups).map((each) => ({
    ...each,
    colour: COLOURS[palette.get(each.id) % COLOURS.length],
  }));
  return [...Map.groupBy(coloured, (each) => each.colour).values()].map(([busiest]) => busiest);
}

export function seriesLegend(subject) {
  const series = seriesOf(subject);
  const keys = series.map((each) => h("span", {}, swatch(each.colour), each.name));
  const others = subject.groups.length - series.length;
  return h("div", { class: "legend" }, keys, others > 0 && `Not drawn: ${count(others, "smaller group")}`);
}

/** Each series, with the rows whose value of the figure counts as `having`. */
const measured = (subject, figure) =>
  seriesOf(subject).map((each) => ({ ...each, having: counted(subject, each.rows, figure) }));

function plot(title, caption, traces, layout) {
  async function paint(element) {
    const fresh = !element.on;
    await draw(element, traces, { showlegend: false, hovermode: "closest", dragmode: false, ...layout });
    if (!fresh) return;
    element.on("plotly_click", ({ points: [dot] }) => dot.customdata === undefined || go({ open: dot.customdata }));
    element.on("plotly_relayout", (change) => {
      const [from, to] = [0, 1].map((end) => Date.parse(change[`xaxis.range[${end}]`]?.replace(" ", "T")) / 1000);
      if (from < to) go({ from: Math.floor(from), to: Math.ceil(to), window: null });
    });
  }
  return card(title, caption, h("div", { class: "plot", role: "img", "aria-label": `${title}. ${caption}`, paint }));
}

/** Plotly measures an element, so that has to be on the page first. The page answers the reader between two plots. */
export async function paintPlots() {
  for (const element of document.querySelectorAll(".plot")) {
    await new Promise((resume) => requestAnimationFrame(() => setTimeout(resume)));
    if (!element.isConnected || element.painted === element.paint) continue;
    element.painted = element.paint;
    await element.paint(element);
  }
}

function valueAxis(figure, values) {
  const known = values.filter(Number.isFinite);
  const [low, high] = [Math.min(...known), Math.max(...known)];
  if (!(low > 0 && high > 12 * low)) {
    return { type: "linear", rangemode: "tozero", fixedrange: true, ticksuffix: figure.unit === "s" ? "s" : "" };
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

function dots(section, each, rows, figure, xOf) {
  const values = section.numbers(figure.name);
  const y = rows.map((row) => values[row]);
  const text = y.map((value) => amount(value, figure.unit));
  return trace(each, { mode: "markers", x: rows.map(xOf), y, text, customdata: rows.map((row) => section.idOf(row)) });
}

/** A few calls long before all the others would squeeze those into a corner. Gives the time at which the rest begin. */
function mainStretch(starts) {
  for (let early = Math.max(Math.floor(starts.length / 10), 1); early > 0 && starts.length > 3; early--) {
    if (starts[early] - starts[early - 1] > Math.max(3 * (starts.at(-1) - starts[early]), 60)) return starts[early];
  }
  return starts[0];
}

/** Cuts rows that are in order of time wherever none was served: for long, or for a while in which some were not. */
function unbroken(rows, start, served, unserved, span) {
  const stretches = [[]];
  let [between, last] = [[], start[rows[0]]];
  for (const row of rows) {
    between.push(row);
    if (!served.has(row)) continue;
    const [gap, lost] = [start[row] - last, between.filter((each) => unserved.has(each)).length];
    if (gap > span / 10 || (gap > span / 100 && lost >= 3)) stretches.push([row]);
    else for (const each of between) stretches.at(-1).push(each);
    [between, last] = [[], start[row]];
  }
  return stretches;
}

/** A percentile over time. A call with no answer is slower than any other, and no line is drawn at such a call. */
function line({ section, noun }, each, figure, span) {
  const [start, interrupted] = [section.numbers(START), section.numbers(INTERRUPTED)];
  const [served, unserved, percent] = [new Set(each.served), new Set(each.unserved), pointFor(figure)];
  const rows = each.rows.filter((row) => !interrupted[row]).sort((a, b) => start[a] - start[b]);
  const step = (part) => {
    const own = { served: part.filter((row) => served.has(row)), unserved: part.filter((row) => unserved.has(row)) };
    const y = percentileWithUnserved(section, own, part.length, figure, percent);
    const text = `${point(percent)} of ${count(part.length, noun)}: ${amount(y, figure.unit)}`;
    return { x: localTime(start[part[part.length >> 1]]), y: Number.isFinite(y) ? y : null, text };
  };
  // Each step has enough values for a percentile, and more as the log grows, which steadies the line.
  const size = Math.max(settings.minCalls, Math.sqrt(2 * served.size), served.size / MOST_STEPS);
  const points = unbroken(rows, start, served, unserved, span).flatMap((stretch) => {
    const values = stretch.filter((row) => served.has(row)).length;
    if (values < settings.minCalls) return [];
    const steps = Math.max(Math.floor(values / size), 1);
    const edge = (at) => Math.round((at * stretch.length) / steps);
    const found = Array.from({ length: steps }, (_, at) => step(stretch.slice(edge(at), edge(at + 1))));
    return [...found, { x: found.at(-1).x, y: null }];
  });
  const [x, y, text] = ["x", "y", "text"].map((key) => points.map((found) => found[key]));
  return trace(each, { mode: "lines+markers", x, y, text });
}

/** Marks in a lane above the plot for the calls with no answer. A mark grows with their share of the calls in its slot. */
function lanes({ section, noun }, each, from, span) {
  const [start, failing, outcomes] = [section.numbers(START), section.numbers(FAILING), section.texts(OUTCOME)];
  const slots = [...Map.groupBy(each.rows, (row) => Math.floor((SLOTS * (start[row] - from)) / (span || 1))).values()];
  return Object.entries(LANES).flatMap(([outcome, [lane, symbol]]) => {
    const marks = slots
      .map((rows) => ({ of: rows.length, rows: rows.filter((row) => failing[row] && outcomes[row] === outcome) }))
      .filter(({ rows }) => rows.length);
    const size = marks.map(({ of, rows }) => 4 + 7 * Math.sqrt(rows.length / of));
    const drawn = trace(each, {
      mode: "markers",
      yaxis: "y2",
      x: marks.map(({ rows }) => localTime(start[rows[0]])),
      y: marks.map(() => lane),
      text: marks.map(({ of, rows }) => `${whole(rows.length)} of ${count(of, noun)} ${lane}`),
      customdata: marks.map(({ rows }) => section.idOf(rows[0])),
      marker: { symbol, size, color: each.colour, opacity: 1, line: { width: 1.5 } },
    });
    return marks.length ? [drawn] : [];
  });
}

export function trend(subject, figure, limit) {
  const { section, noun } = subject;
  const [start, values] = [section.numbers(START), section.numbers(figure.name)];
  const starts = Float64Array.from(subject.rows, (row) => start[row]).sort();
  const from = mainStretch(starts);
  const [early, span] = [starts.indexOf(from), starts.at(-1) - from];
  const recent = (rows) => rows.filter((row) => start[row] >= from);
  const series = seriesOf(subject);
  // Groups with no colour of their own get no line, but their slow and failed calls must still show.
  const rest = subject.groups.filter(({ id }) => !series.some((each) => each.id === id)).flatMap(({ rows }) => rows);
  const all = [...series, { name: "Other groups", colour: colour("text"), rows: rest }].map((each) => {
    const rows = recent(each.rows);
    return { ...each, rows, ...sample(subject, rows, figure) };
  });
  const crowded = all.reduce((sum, { served }) => sum + served.length, 0) > MOST_DOTS;
  const slowest = (rows) =>
    rows.toSorted((a, b) => (figure.moreIsBetter ? -1 : 1) * (values[b] - values[a])).slice(0, 20);

  const dotted = all.map((each) =>
    dots(section, each, crowded ? slowest(each.served) : each.served, figure, (row) => localTime(start[row])),
  );
  const lines = all.slice(0, -1).map((each) => line(subject, each, figure, span));
  const marks = all.flatMap((each) => lanes(subject, each, from, span));
  const traces = [...dotted, ...lines, ...marks].filter(({ x }) => x.length);
  if (!traces.length) return null;

  const caption = sentences(
    lines.some(({ x }) => x.length) &&
      `Lines: ${point(pointFor(figure))}${marks.length ? ", broken where calls got no answer" : ""}.`,
    crowded ? `Dots: the slowest ${noun}s.` : `Dots: ${noun}s.`,
    limit && "Red: the limit.",
    early > 0 && `Off the plot: ${count(early, `much older ${noun}`)}.`,
  );
  const dashes = { color: colour("bad"), width: 1, dash: "dot" };
  const shapes = limit ? [{ type: "line", xref: "paper", x0: 0, x1: 1, y0: limit, y1: limit, line: dashes }] : [];
  const used = Object.values(LANES)
    .map(([lane]) => lane)
    .filter((lane) => marks.some(({ y }) => y[0] === lane));
  const top = 1 - 0.1 * used.length;
  const layout = {
    xaxis: { type: "date", showgrid: false },
    yaxis: {
      ...valueAxis(
        figure,
        [...dotted, ...lines].flatMap(({ y }) => y),
      ),
      domain: [0, top],
    },
    shapes,
    // A swipe must scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
  };
  if (used.length) {
    const range = [-0.5, used.length - 0.5];
    layout.yaxis2 = {
      type: "category",
      categoryarray: used,
      range,
      domain: [top, 1],
      fixedrange: true,
      showgrid: false,
    };
  }
  return plot(heading(figure), caption, traces, layout);
}

export function distribution(subject, figure) {
  const series = measured(subject, figure).filter(({ having }) => having.length);
  const traces = series.map((each) => {
    const values = sortedValues(subject.section, each.having, figure.name);
    const exact = values.length <= 200;
    const y = Array.from(
      { length: exact ? values.length : 199 },
      (_, at) => ((at + 1) * 100) / (exact ? values.length : 200),
    );
    const x = exact ? [...values] : y.map((percent) => percentileOf(values, percent));
    const text = x.map((value, at) => `${Math.round(y[at])}% at or under ${amount(value, figure.unit)}`);
    const steps = { color: each.colour, width: 2, shape: exact ? "hv" : "linear" };
    return trace(each, { mode: values.length < 20 ? "lines+markers" : "lines", x, y, text, line: steps });
  });
  if (!traces.length) return null;
  const xaxis = valueAxis(
    figure,
    traces.flatMap(({ x }) => x),
  );
  const layout = { xaxis, yaxis: { ticksuffix: "%", range: [0, 102], fixedrange: true } };
  return plot("Distribution", `The share at or under each value, in ${unitName(figure)}.`, traces, layout);
}

export function byPromptSize(subject, figure) {
  const { section } = subject;
  const [size, cache, series] = [section.numbers(INPUT), section.texts(CACHE), measured(subject, figure)];
  const sampled = series.map((each) => {
    const rows = each.having.filter((row) => size[row] > 0 && cache[row] !== "hit");
    const every = Math.ceil((rows.length * series.length) / MOST_DOTS);
    return dots(
      section,
      each,
      rows.filter((_, at) => at % every === 0),
      figure,
      (row) => size[row],
    );
  });
  const traces = sampled.filter(({ x }) => x.length);
  const [sizes, values] = ["x", "y"].map((axis) => traces.flatMap((each) => each[axis]));
  const layout = { xaxis: valueAxis({ unit: "tokens" }, sizes), yaxis: valueAxis(figure, values) };
  return traces.length > 0 && plot("By input tokens", `Up to ${MOST_DOTS} calls, without cache hits.`, traces, layout);
}
