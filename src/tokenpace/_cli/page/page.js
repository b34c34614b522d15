// Draws each plot that page.py embedded, in the page's own colours.
(async () => {
  const style = getComputedStyle(document.body);
  const colour = (name) => style.getPropertyValue(name).trim();
  const axis = {
    gridcolor: colour("--line"),
    linecolor: colour("--line"),
    zeroline: false,
    automargin: true,
    title: { standoff: 6, font: { size: 12 } },
  };
  const template = {
    layout: {
      colorway: document.body.dataset.colours.split(" "),
      font: { family: style.fontFamily, size: 12, color: colour("--text") },
      paper_bgcolor: colour("--card"),
      plot_bgcolor: colour("--card"),
      margin: { l: 56, r: 16, t: 12, b: 40 },
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", font: { size: 11 }, itemsizing: "constant" },
      hoverlabel: { namelength: -1 },
      xaxis: axis,
      yaxis: axis,
    },
  };
  // The buttons are listed so that none which uploads the plot can appear.
  const config = { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "resetScale2d"]] };
  for (const source of document.querySelectorAll("script.figure")) {
    const { data, layout } = JSON.parse(source.textContent);
    const plot = source.previousElementSibling;
    if (layout.height) plot.style.height = `${layout.height}px`;
    await Plotly.newPlot(plot, data, { template, ...layout }, config);
    // Lets the browser paint and scroll between plots.
    await new Promise((resume) => setTimeout(resume));
  }
})();
