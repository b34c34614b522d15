// A view is described with `h`, and `render` changes only what differs from the page as it stands. Elements outlive a
// redraw, and so do the reader's focus, caret, selection, scrolling and a click that is under way. Text only ever
// becomes a text node, so a user's stays text.

export const present = (value) => value !== null && value !== undefined && value !== false;

const TEXT = "#text";
/** Once the reader has used a control, it no longer follows these attributes, but only the properties. */
const STATE = ["value", "checked", "selected"];
const descriptions = new WeakMap();

const described = (children) =>
  children
    .flat(Infinity)
    .filter(present)
    .map((child) => (child.tag ? child : { tag: TEXT, attributes: {}, text: String(child) }));

/** `data-key` tells an element from its siblings. An attribute that is a function, such as `onclick`, is a property. */
export const h = (tag, attributes, ...children) => ({ tag, attributes, children: described(children) });

const identity = ({ tag, attributes }) => `${tag} ${attributes["data-key"] ?? ""}`;

export function render(parent, ...children) {
  const spare = Map.groupBy(parent.childNodes, (node) => identity(descriptions.get(node)));
  const nodes = described(children).map((child) => updated(spare.get(identity(child))?.shift(), child));
  for (const node of [...spare.values()].flat()) node.remove();
  for (const [place, node] of nodes.entries()) {
    if (parent.childNodes[place] !== node) parent.insertBefore(node, parent.childNodes[place] ?? null);
  }
}

function updated(existing, description) {
  const { tag, attributes, children, text } = description;
  const node = existing ?? (tag === TEXT ? new Text() : document.createElement(tag));
  const before = descriptions.get(node)?.attributes ?? {};
  descriptions.set(node, description);
  for (const name of Object.keys({ ...before, ...attributes })) {
    if (attributes[name] !== before[name]) set(node, name, attributes[name]);
  }
  if (tag === TEXT) {
    if (node.data !== text) node.data = text;
  } else if (!attributes.paint) render(node, children); // An element with `paint` is filled by Plotly.
  return node;
}

function set(element, name, value) {
  if (name === "value" && element === document.activeElement) return; // The reader is typing it.
  if (typeof value === "function" || STATE.includes(name)) element[name] = value ?? "";
  else if (present(value)) element.setAttribute(name, value);
  else element.removeAttribute(name);
}
