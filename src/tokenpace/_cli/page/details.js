// The dialog with the details of the call or the session that was opened last.
import { callDetails } from "tokenpace/calls.js";
import { h, render } from "tokenpace/dom.js";
import { sessionDetails } from "tokenpace/sessions.js";
import { calls, sessions } from "tokenpace/store.js";
import { closing, go, opened, opening } from "tokenpace/view.js";

const dialog = document.getElementById("details");
let shown;

function detailsOf(id) {
  if (calls.rowOf(id) >= 0) return callDetails(calls.rowOf(id));
  if (sessions.rowOf(id) >= 0) return sessionDetails(sessions.rowOf(id));
  return { title: "Not found", line: "This page does not hold that call or session." };
}

export function showDetails() {
  const [before, id] = [shown, opened().at(-1)];
  shown = id;
  if (id) {
    const { title, line, body } = detailsOf(id);
    const close = h("button", { type: "button", onclick: () => go(closing()) }, opened().length > 1 ? "Back" : "Close");
    render(
      dialog,
      h("header", {}, h("div", {}, h("h2", { id: "details-title" }, title), h("p", {}, line)), close),
      body,
    );
    if (!dialog.open) dialog.showModal();
  } else dialog.close();
  if (id === before) return;
  // The focus goes back to the link that opened what has just closed.
  if (id) dialog.scrollTo(0, 0);
  const opener = (id ? dialog : document.querySelector("main")).querySelector(`a[data-key="${CSS.escape(before)}"]`);
  (opener ?? (id ? dialog.querySelector("button") : null))?.focus({ preventScroll: !id });
}

// Escape closes the dialog whatever the page does, so it opens again if another was open under it.
dialog.addEventListener("close", () => shown && !dialog.open && go(closing()));
dialog.addEventListener("click", (event) => {
  const id = event.target.closest("a.opens")?.dataset.key;
  if (id) {
    event.preventDefault();
    go(opening(id));
  } else if (event.target === dialog && event.clientX < dialog.offsetLeft) go({ open: null });
});
