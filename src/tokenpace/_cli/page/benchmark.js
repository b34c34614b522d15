// Draws each plot that `benchmark.py` embedded.
import { darkness, draw } from "tokenpace/draw.js";

function drawAll() {
  for (const source of document.querySelectorAll("script.figure")) {
    const { data, layout } = JSON.parse(source.textContent);
    draw(source.previousElementSibling, data, layout);
  }
}

darkness.addEventListener("change", drawAll);
drawAll();
