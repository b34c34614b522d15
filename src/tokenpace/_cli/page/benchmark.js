// Draws each sweep of a benchmark: per-user speed against system speed, with a point for each load.
import { COLOURS, colour, darkness, draw } from "tokenpace/draw.js";

// In pixels. The margins are fixed, so that it is known where each point falls before Plotly draws it.
const HEIGHT = 360;
const MARGIN = { l: 58, r: 12, t: 10, b: 46 };
const FONT_SIZE = 11;
const LINE = 15;
const GAP = 7;
const LABEL_ROOM = 70;
// Where a label may stand, as steps across and up from its point. The nearest come first.
const SIDES = [
  [1, 0],
  [0, 1],
  [-1, 0],
  [0, -1],
  [1, 1],
  [-1, -1],
  [1, -1],
  [-1, 1],
];

const label = (point) => (point.all_failed ? `${point.load}: every call failed` : point.load);

function trace(curve, shade) {
  const isCross = (point) => point.all_failed || point.met === false;
  return {
    x: curve.map((point) => point.system),
    y: curve.map((point) => point.per_user),
    mode: curve.some((point) => point.all_failed) ? "markers" : "lines+markers",
    line: { width: 1, color: shade },
    marker: {
      color: shade,
      symbol: curve.map((point) => (point.best ? "star" : isCross(point) ? "x" : "circle")),
      size: curve.map((point) => (point.best ? 17 : isCross(point) ? 10 : 8)),
      opacity: 1,
      line: { width: 0 },
    },
    cliponaxis: false,
    customdata: curve.map(label),
    hovertemplate: "%{customdata}: %{y:,.1f} tok/s each, %{x:,.0f} tok/s in all<extra></extra>",
  };
}

/** Small boxes along a line, for labels to keep clear of. A box is given by its centre and its size. */
function along(from, to) {
  const steps = Math.ceil(Math.hypot(to.x - from.x, to.y - from.y) / 3);
  return Array.from({ length: steps }, (_, step) => ({
    x: from.x + ((to.x - from.x) * step) / steps,
    y: from.y + ((to.y - from.y) * step) / steps,
    width: 3,
    height: 3,
  }));
}

const overlap = (a, b) =>
  Math.abs(a.x - b.x) < (a.width + b.width) / 2 && Math.abs(a.y - b.y) < (a.height + b.height) / 2;

/** Gives each label a side that is clear of the boxes `taken`, the stars' first. One with none is left to the pointer. */
function labels(points, markOf, taken, area) {
  const ruler = document.createElement("canvas").getContext("2d");
  ruler.font = `${FONT_SIZE}px ${getComputedStyle(document.body).fontFamily}`;
  const inside = ({ x, y, width }) => x > width / 2 && x < area.width - width / 2 && y > LINE / 2 && y < area.height;
  return points
    .toSorted((a, b) => b.best - a.best)
    .flatMap((point) => {
      const mark = markOf(point);
      const width = ruler.measureText(label(point)).width + 4;
      const box = SIDES.map(([across, up]) => ({
        x: mark.x + across * (GAP + width / 2),
        y: mark.y + up * (GAP + LINE / 2),
        width,
        height: LINE,
      })).find((box) => inside(box) && !taken.some((other) => overlap(box, other)));
      if (!box) return [];
      taken.push(box);
      const place = { x: point.system, y: point.per_user, xshift: box.x - mark.x, yshift: box.y - mark.y };
      return { ...place, text: label(point), font: { size: FONT_SIZE }, showarrow: false };
    });
}

function drawSweep(figure) {
  const { curves, leastSpeed } = JSON.parse(figure.querySelector(".sweep").textContent);
  const plot = figure.querySelector(".plot");
  const points = curves.flat();
  const top = 1.15 * Math.max(leastSpeed, ...points.map((point) => point.per_user)) || 1;
  const area = { width: plot.clientWidth - MARGIN.l - MARGIN.r, height: HEIGHT - MARGIN.t - MARGIN.b };
  const right = Math.max(...points.map((point) => point.system)) / (1 - LABEL_ROOM / area.width) || 1;
  const markOf = ({ system, per_user }) => ({
    x: (system / right) * area.width,
    y: (per_user / top) * area.height,
    width: 12,
    height: 12,
  });

  const traces = [];
  const lines = [];
  curves.forEach((curve, index) => {
    const shade = COLOURS[index % COLOURS.length];
    figure.querySelector(".key").children[index].style.setProperty("--tone", shade);
    // A line back to the origin would pass for speeds that were measured.
    const [served, failed] = [false, true].map((flag) => curve.filter((point) => point.all_failed === flag));
    traces.push(trace(served, shade), trace(failed, shade));
    lines.push(served);
  });
  const shapes = [];
  if (leastSpeed) {
    const line = { dash: "dot", width: 1, color: colour("quiet") };
    shapes.push({ type: "line", x0: 0, x1: right, y0: leastSpeed, y1: leastSpeed, line });
    lines.push([0, right].map((system) => ({ system, per_user: leastSpeed })));
  }
  const strokes = lines.flatMap((line) => line.slice(1).flatMap((to, at) => along(markOf(line[at]), markOf(to))));

  // The axes are fixed, so that a swipe scrolls the page and does not zoom the plot.
  const axis = (text, end) => ({ title: { text }, range: [0, end], fixedrange: true, automargin: false });
  draw(plot, traces, {
    height: HEIGHT,
    width: plot.clientWidth,
    margin: MARGIN,
    showlegend: false,
    dragmode: false,
    xaxis: axis("System tok/s", right),
    yaxis: axis("Per-user tok/s", top),
    shapes,
    annotations: labels(points, markOf, [...points.map(markOf), ...strokes], area),
  });
}

for (const figure of document.querySelectorAll("figure")) {
  new ResizeObserver(() => drawSweep(figure)).observe(figure.querySelector(".key"));
  darkness.addEventListener("change", () => drawSweep(figure));
}
