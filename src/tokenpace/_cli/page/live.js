// Keeps a live page up to date, without moving what the reader is looking at, and says truly how live it is.
import { render } from "tokenpace/dom.js";
import { clock, count } from "tokenpace/format.js";
import { banner } from "tokenpace/parts.js";
import { advance, arrivals } from "tokenpace/selection.js";
import { settings } from "tokenpace/settings.js";
import { load } from "tokenpace/store.js";
import { chosen, go } from "tokenpace/view.js";

const POLL = 500;
/** An answer that has not come by now means that the command hangs. */
const PATIENCE = 3000;
/** A window that counts back from now moves even when no call comes. */
const STALE = 10_000;

const part = (id) => document.getElementById(id);
const paused = () => part("pause").getAttribute("aria-pressed") === "true";
const selecting = (element) => !getSelection().isCollapsed && getSelection().containsNode(element, true);

/** Whether new rows would take the reader's place from them. */
function reading() {
  const main = part("main");
  return (
    part("details").open ||
    selecting(main) ||
    main.querySelector(":is(.table, .plot, .pager):is(:hover, :focus-within)") !== null ||
    (main.querySelector(".table") !== null && main.getBoundingClientRect().top < 0)
  );
}

let status = null;

function showStatus(tone, words) {
  status = [tone, words];
  part("source").className = paused() ? "plain" : tone;
  render(part("source"), paused() ? `Paused: ${settings.name}` : words);
}

/** The batches that changed since the answer that `seen` names, after a head; or nothing. */
async function ask(seen) {
  const since = clock(Date.now() / 1000);
  const late = setTimeout(() => showStatus("warn", `${settings.name} has not answered since ${since}`), PATIENCE);
  try {
    const answer = await (await fetch(`calls?seen=${seen}`)).json();
    const ended = answer ? answer[0].ended : settings.ended;
    showStatus(ended ? "plain" : "good", ended ? `${settings.name}: ${ended}` : `Live: ${settings.name}`);
    return answer;
  } catch {
    showStatus("warn", `${settings.name} has stopped`);
  } finally {
    clearTimeout(late);
  }
}

/** Another process has the port. Its limits may differ, and they come with the page. */
function restart() {
  history.replaceState({ restarted: Date.now() / 1000 }, "");
  location.reload();
}

function announceRestart() {
  if (!history.state?.restarted) return;
  const words = `${settings.name} was restarted, and this page reloaded at ${clock(history.state.restarted)}.`;
  render(part("restart"), banner("warn", `${words} The earlier calls are gone, and the limits are the new ones.`));
  history.replaceState(null, "");
}

/** `show` has the functions that draw the `summary`, the `lists` and the `details`. */
export async function follow(show) {
  let [seen, listed] = ["", 0];

  function offer() {
    const { calls, sessions } = arrivals();
    part("news").hidden = !(calls || sessions);
    render(part("news"), calls ? count(calls, "new call") : count(sessions, "new session"));
  }
  function catchUp() {
    part("summary").style.height = "";
    advance();
    show.lists();
    offer();
    listed = performance.now();
  }

  announceRestart();
  showStatus("plain", settings.name);
  part("pause").hidden = false;
  part("pause").onclick = () => {
    part("pause").setAttribute("aria-pressed", !paused());
    showStatus(...status);
  };
  part("news").onclick = () => {
    go({ "calls.at": null, "sessions.at": null }, { replace: true });
    catchUp();
    scrollTo(0, 0);
  };

  for (let behind = false; ; await new Promise((resume) => setTimeout(resume, POLL))) {
    const answer = paused() || (document.hidden && seen) ? null : await ask(seen);
    if (paused()) continue;
    if (answer) {
      const [head, ...batches] = answer;
      if (head.run !== settings.run) return restart();
      load(batches, head.oldest);
      Object.assign(settings, head);
      [seen, behind] = [head.seen, true];
    }
    behind ||= chosen("window") !== null && performance.now() - listed > STALE;
    if (!behind) continue;
    if (listed && reading()) {
      // The verdict stays up to date, but a longer one must not push the lists down.
      part("summary").style.height = `${part("summary").getBoundingClientRect().height}px`;
      offer();
    } else catchUp();
    if (!selecting(part("verdicts"))) show.summary();
    if (answer) show.details();
    behind = part("summary").style.height !== "" || selecting(part("verdicts"));
  }
}
