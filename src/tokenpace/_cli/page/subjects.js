// The three things that have groups, tables and plots: calls, other operations and sessions.
import { MODEL, OPERATION, PROVIDER, SESSION, settings } from "tokenpace/settings.js";
import { named, split, summarise } from "tokenpace/stats.js";
import { calls, sessions } from "tokenpace/store.js";
import { asJudged, dimension, grouping } from "tokenpace/view.js";

/** Each has the `rows` in view of its `section`, in `groups` by the dimensions `by`. A group leads to the `tab`. */
export function subjects(selection) {
  const subject = (name, noun, section, by) => {
    let groups;
    return {
      name,
      noun,
      section,
      by,
      tab: section === calls ? "calls" : "sessions",
      rows: selection[name],
      get groups() {
        groups ??= split(section, selection[name], by);
        return groups;
      },
      /** Where the page holds only part of its log, Python's summary of all of it stands in. */
      summary(figures) {
        return (asJudged() && settings.wholeLog?.groups[name].map(named)) || summarise(this, figures);
      },
    };
  };
  const shared = grouping().filter(({ key }) => key !== SESSION && sessions.has(key));
  const operation = { name: "operation", key: OPERATION };
  return {
    calls: subject("calls", "call", calls, grouping()),
    operations: subject("operations", "call", calls, [operation, dimension(MODEL), dimension(PROVIDER)]),
    sessions: subject("sessions", "session", sessions, [dimension(SESSION), ...shared]),
  };
}
