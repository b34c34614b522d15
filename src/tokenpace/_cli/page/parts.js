// The parts that every view is built of: cards, badges, and tables that sort and have pages.
import { h, present } from "tokenpace/dom.js";
import { whole } from "tokenpace/format.js";
import { chosen, go, link } from "tokenpace/view.js";

export const PAGE = 50;

export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text);
export const banner = (tone, ...words) => h("p", { class: `verdict ${tone}` }, words);
export const swatch = (colour) => h("span", { class: "swatch", style: colour && `--colour: ${colour}` });
export const quiet = (text, title) => h("span", { class: "quiet", title }, text);
export const empty = (text) => h("p", { class: "empty" }, text);
export const twoLines = (first, second) => [first, second ? h("small", {}, second) : null];
export const sentences = (...all) => all.filter(Boolean).join(" ");

/** The link to the details of a call or a session. A click anywhere in a row follows its link of the class `opens`. */
export const opens = (id, text) => h("a", { class: "opens", href: link({ open: id }), "data-key": id }, text);

export function card(title, caption, body, aside) {
  const header = h("header", {}, h("h3", {}, title), h("p", {}, caption), aside);
  return h("section", { class: "card", "aria-label": title, "data-key": title }, header, body);
}

/** Pairs of a term and what it stands for. One that stands for nothing is left out. */
export function terms(title, pairs) {
  const list = pairs
    .filter(([, value]) => present(value))
    .map(([term, value]) => [h("dt", { "data-key": term }, term), h("dd", { "data-key": term }, value)]);
  return list.length ? card(title, "", h("dl", {}, list)) : null;
}

/**
 * Each item has an `id`, and is marked if it is `bad`. A column has a `title`, a `cell` for each item, and perhaps a
 * `style` and a `heading` in place of the title. With an `order`, it sorts under its `name`.
 */
export function table(columns, items, sorting) {
  const header = (column) => {
    const heading = column.heading ?? column.title;
    if (!sorting || !column.order) return h("th", { class: column.style, scope: "col" }, heading);
    const active = sorting.column === column;
    const href = link({ [sorting.choice]: (active && !sorting.rising ? "+" : "") + column.name });
    const direction = active && (sorting.rising ? "ascending" : "descending");
    return h("th", { class: column.style, scope: "col", "aria-sort": direction }, h("a", { href }, heading));
  };
  // In a narrow window and on paper, each cell shows its column's title.
  const cells = (item) =>
    columns.map(({ style, title, cell }) => h("td", { class: style, "data-key": title }, cell(item)));
  const rows = items.map((item) => h("tr", { class: item.bad ? "bad" : item.style, "data-key": item.id }, cells(item)));
  const head = h("thead", {}, h("tr", {}, columns.map(header)));
  return h("div", { class: "table folds" }, h("table", {}, head, h("tbody", {}, rows)));
}

/** The largest first, or the smallest if `rising`. Rows with no value come last. */
export function ordered(rows, values, rising = false) {
  const known = rows.filter((row) => !Number.isNaN(values[row]));
  known.sort((a, b) => (rising ? values[a] - values[b] : values[b] - values[a]) || b - a);
  return known.concat(rows.filter((row) => Number.isNaN(values[row])));
}

/** Rows in the order that the reader chose, or else by the column `usual`; and that order, for `table`. */
export function sorted(name, columns, rows, usual) {
  const choice = `${name}.sort`;
  const wanted = chosen(choice) ?? usual;
  const named = (text) => columns.find((each) => each.order && each.name === text);
  const [column, rising] = [named(wanted.replace("+", "")) ?? named(usual), wanted.startsWith("+")];
  return [ordered(rows, column.order(), rising), { choice, column, rising }];
}

/** One page of the items, and its buttons. A page is known by its first item, so new ones do not move it. */
export function paged(name, items, idOf) {
  const wanted = chosen(`${name}.at`);
  const first = Math.max(wanted === null ? 0 : items.findIndex((item) => idOf(item) === wanted), 0);
  const shown = items.slice(first, first + PAGE);
  if (shown.length === items.length) return [shown, null];
  const button = (text, to, able) => {
    const onclick = ({ target }) => {
      if (!able) return;
      go({ [`${name}.at`]: to > 0 ? idOf(items[to]) : null });
      target.closest(".card").scrollIntoView();
    };
    return h("button", { type: "button", "aria-disabled": String(!able), onclick }, text);
  };
  const range = h("span", {}, `${whole(first + 1)} to ${whole(first + shown.length)} of ${whole(items.length)}`);
  const buttons = [
    button("Previous", first - PAGE, first > 0),
    button("Next", first + PAGE, first + PAGE < items.length),
  ];
  return [shown, h("div", { class: "pager", "data-key": "pager" }, range, buttons)];
}
