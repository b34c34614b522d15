// The parts that every view is built of. Text only ever becomes a text node, so a user's stays text.
import { whole } from "tokenpace/format.js";
import { chosen, link } from "tokenpace/view.js";

const PAGE = 50;

const present = (value) => value !== null && value !== undefined && value !== false;

/** An attribute that is a function is a listener. `data-key` names what `keepingPlace` should find again. */
export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (present(value)) element.setAttribute(name, value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(present));
  return element;
}

export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text);
export const swatch = (colour) => h("span", { class: "swatch", style: colour && `--colour: ${colour}` });
export const empty = (text) => h("p", { class: "empty" }, text);
export const twoLines = (first, second) => [first, second ? h("small", {}, second) : null];

/** The link that a click anywhere in its row follows. */
export const opens = (changes, key, ...text) => h("a", { class: "opens", href: link(changes), "data-key": key }, text);

export function card(title, caption, body, aside) {
  const header = h("header", {}, h("h3", {}, title), h("p", {}, caption), aside);
  return h("section", { class: "card", "aria-label": title }, header, body);
}

/** Pairs of a term and what it stands for. One that stands for nothing is left out. */
export function terms(title, pairs) {
  const list = pairs
    .filter(([, value]) => present(value))
    .map(([term, value]) => [h("dt", {}, term), h("dd", {}, value)]);
  return list.length ? card(title, "", h("dl", {}, list)) : null;
}

/** A column has a `title`, a `cell` for each item and perhaps a `style`. With an `order`, it sorts under its `name`. */
export function table(name, columns, items, { styleOf = () => null, sorting } = {}) {
  const header = (column) => {
    if (!sorting || !column.order) return h("th", { class: column.style, scope: "col" }, column.title);
    const active = sorting.column === column;
    const href = link({ [`${name}.sort`]: (active && !sorting.rising ? "+" : "") + column.name, [`${name}.at`]: null });
    const direction = active && (sorting.rising ? "ascending" : "descending");
    const sorts = h("a", { href, "data-key": `${name} by ${column.name}` }, column.title);
    return h("th", { class: column.style, scope: "col", "aria-sort": direction }, sorts);
  };
  const cells = (item) => columns.map((column) => h("td", { class: column.style }, column.cell(item)));
  const head = h("thead", {}, h("tr", {}, columns.map(header)));
  const rows = items.map((item) => h("tr", { class: styleOf(item) }, cells(item)));
  return h("div", { class: "table", "data-key": `${name} table` }, h("table", {}, head, h("tbody", {}, rows)));
}

/** Rows in the order that the reader chose, or else by the column `usual`. Those with no value come last. */
export function sorted(name, columns, rows, usual) {
  const wanted = chosen(`${name}.sort`) ?? usual;
  const named = (text) => columns.find((each) => each.order && each.name === text);
  const [column, rising] = [named(wanted.replace("+", "")) ?? named(usual), wanted.startsWith("+")];
  const order = column.order();
  const known = rows.filter((row) => !Number.isNaN(order[row]));
  known.sort((a, b) => (rising ? order[a] - order[b] : order[b] - order[a]) || b - a);
  return [known.concat(rows.filter((row) => Number.isNaN(order[row]))), { column, rising }];
}

/** One page of the items, and its buttons. A page is known by its first item, so new ones do not move it. */
export function paged(name, items, idOf) {
  const wanted = chosen(`${name}.at`);
  const first =
    wanted === null
      ? 0
      : Math.max(
          items.findIndex((item) => String(idOf(item)) === wanted),
          0,
        );
  const shown = items.slice(first, first + PAGE);
  if (shown.length === items.length) return [shown, null];
  const button = (text, to, able) => {
    const click = () => able && location.assign(link({ [`${name}.at`]: to > 0 ? idOf(items[to]) : null }));
    return h("button", { type: "button", "aria-disabled": String(!able), "data-key": `${name} ${text}`, click }, text);
  };
  const range = h("span", {}, `${whole(first + 1)} to ${whole(first + shown.length)} of ${whole(items.length)}`);
  const buttons = [
    button("Previous", first - PAGE, first > 0),
    button("Next", first + PAGE, first + PAGE < items.length),
  ];
  return [shown, h("div", { class: "pager" }, range, buttons)];
}

export const keyed = (key, root = document) => root.querySelector(`[data-key="${CSS.escape(key)}"]`);

/** Runs `redraw`, and gives the reader back their focus, their scrolling and, if `anchored`, the row at the top. */
export function keepingPlace(redraw, anchored) {
  const focused = document.activeElement?.dataset.key;
  const sideways = [...document.querySelectorAll(".table[data-key]")].map((each) => [
    each.dataset.key,
    each.scrollLeft,
  ]);
  const top = (element) => element.getBoundingClientRect().top;
  const rows = [...document.querySelectorAll("main a.opens")];
  const anchor = anchored && rows.length && top(rows[0]) < 0 && rows.find((row) => top(row) >= 0);
  const [offset, scrolled] = [anchor && top(anchor), scrollY];
  redraw();
  for (const [key, left] of sideways) keyed(key)?.scrollTo(left, 0);
  const again = anchor && keyed(anchor.dataset.key);
  scrollTo(scrollX, again ? scrollY + top(again) - offset : scrolled);
  if (focused) keyed(focused)?.focus({ preventScroll: true });
}
