// Pages, sorts and filters the rows that callrows.py embedded. A cell is [text, number to sort by, hover text].
(() => {
  const PAGE = 50;
  const root = document.getElementById("calls");
  if (!root) return;
  const find = (selector) => root.querySelector(selector);
  const headers = [...root.querySelectorAll("th")];
  const all = JSON.parse(find("script.rows").textContent).map((cells) => ({
    cells,
    words: cells.map(([text, , hover]) => `${text} ${hover}`).join(" ").toLowerCase(),
  }));
  let matching = all;
  let first = 0;

  function draw() {
    const rows = matching.slice(first, first + PAGE).map(({ cells }) => {
      const row = document.createElement("tr");
      cells.forEach(([text, , hover], column) => {
        const cell = row.insertCell();
        cell.textContent = text;
        cell.className = headers[column].className;
        if (hover) cell.title = hover;
      });
      return row;
    });
    find("tbody").replaceChildren(...rows);
    const [from, to, of] = [first + 1, first + rows.length, matching.length].map((n) => n.toLocaleString("en"));
    find("[role=status]").textContent = rows.length ? `${from} to ${to} of ${of}` : "No call matches";
    find(".previous").disabled = first === 0;
    find(".next").disabled = first + PAGE >= matching.length;
  }

  function filter() {
    const wanted = find("input").value.toLowerCase().split(/\s+/);
    matching = all.filter(({ words }) => wanted.every((word) => words.includes(word)));
    first = 0;
    draw();
  }

  function sort(column) {
    const sign = headers[column].getAttribute("aria-sort") === "descending" ? 1 : -1;
    for (const header of headers) header.removeAttribute("aria-sort");
    headers[column].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const { compare } = new Intl.Collator("en", { numeric: true });
    all.sort((one, other) => {
      const [[text, number], [otherText, otherNumber]] = [one.cells[column], other.cells[column]];
      if (number === null && otherNumber === null) return sign * compare(text, otherText);
      // Dashes go last whichever way the numbers run.
      if (number === null || otherNumber === null) return number === null ? 1 : -1;
      return sign * (number - otherNumber);
    });
    filter();
  }

  headers.forEach((header, column) => {
    const button = document.createElement("button");
    button.textContent = header.textContent;
    button.addEventListener("click", () => sort(column));
    header.replaceChildren(button);
  });
  for (const [selector, step] of [[".previous", -PAGE], [".next", PAGE]]) {
    find(selector).addEventListener("click", () => {
      first += step;
      draw();
    });
  }
  find("input").addEventListener("input", filter);
  headers[0].setAttribute("aria-sort", "descending");
  draw();
})();
