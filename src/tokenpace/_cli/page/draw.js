// Draws a Plotly plot in the page's own colours.

export const COLOURS = document.body.dataset.colours.split(" ");
export const darkness = matchMedia("(prefers-color-scheme: dark)");

// With no tool bar, no button that uploads the plot can appear.
const CONFIG = { responsive: true, displayModeBar: false, showTips: false };

export function colour(name) {
  return getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
}

/** Plotly would follow tags and fill in `%{...}`. */
export function plotText(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;").replaceAll("%{", "&#37;{");
}

/** It takes about a second to start, so the rest of the page is shown first. */
function startPlotly() {
  const { nonce, text } = document.getElementById("plotly");
  document.body.append(Object.assign(document.createElement("script"), { nonce, text }));
}

// Plotly's drawings have the screen's width. With a view box they shrink to the paper's, and are not cut off.
addEventListener("beforeprint", () => {
  for (const svg of document.querySelectorAll(".main-svg")) {
    svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${svg.getAttribute("height")}`);
  }
});
addEventListener("afterprint", () => {
  for (const svg of document.querySelectorAll(".main-svg")) svg.removeAttribute("viewBox");
});

export function draw(element, data, layout) {
  if (!globalThis.Plotly) startPlotly();
  const axis = {
    gridcolor: colour("line"),
    linecolor: colour("line"),
    zeroline: false,
    automargin: true,
    ticklabelstandoff: 5,
    title: { standoff: 6, font: { size: 12 } },
  };
  const theme = {
    colorway: COLOURS,
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: colour("quiet") },
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    margin: { l: 48, r: 16, t: 8, b: 32 },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", itemsizing: "constant" },
    hoverlabel: { namelength: -1 },
    xaxis: axis,
    yaxis: axis,
  };
  if (layout.height) element.style.height = `${layout.height}px`;
  return Plotly.react(element, data, { template: { layout: theme }, ...layout }, CONFIG);
}
