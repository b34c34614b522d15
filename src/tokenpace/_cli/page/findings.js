// The report on the rows in view. Where the page holds only part of its log, Python's report on all of it stands in.
import { count, share, some, whole } from "tokenpace/format.js";
import { FIGURES, MODEL, OPERATION, PROVIDER, SESSION, SESSION_FIGURES, settings } from "tokenpace/settings.js";
import { allFailed, judge, nameOf, summarise } from "tokenpace/stats.js";
import { calls, sessions } from "tokenpace/store.js";
import { chosen, dimension, grouping, narrowing } from "tokenpace/view.js";

export const OPERATIONS_BY = [{ name: "operation", key: OPERATION }, dimension(MODEL), dimension(PROVIDER)];

const wholeLog = () => (narrowing().length || chosen("by") ? null : settings.wholeLog);

export function sessionGrouping() {
  return [dimension(SESSION), ...grouping().filter(({ key }) => key !== SESSION && sessions.has(key))];
}

export function callGroups(selection, figures) {
  return wholeLog()?.groups ?? summarise(calls, selection.calls, grouping(), figures);
}

export function operationGroups(selection) {
  return wholeLog()?.operations ?? summarise(calls, selection.operations, OPERATIONS_BY, [FIGURES.duration]);
}

export function sessionGroups(selection) {
  return wholeLog()?.sessions ?? summarise(sessions, selection.sessions, sessionGrouping(), SESSION_FIGURES);
}

export function standings(selection) {
  if (!settings.goal) return null;
  if (wholeLog()) return wholeLog().objective.groups;
  if (settings.goal.on === "call") return judge(calls, selection.calls, grouping());
  return judge(sessions, selection.sessions, sessionGrouping());
}

/** In the words of `findings.py`. */
function objectiveVerdict(all) {
  const { on, parts, limits, percent } = settings.goal;
  const overall = all.at(-1);
  const had = ({ by, limits: shares }, part) => {
    const { within, judged } = shares[part];
    return `${share(within, judged)} of ${count(judged, `judged ${on}`)}${by ? ` of ${nameOf(by)}` : ""} had ${parts[part]}`;
  };
  const misses = [overall, ...all.slice(0, -1)].flatMap((each) => {
    const alone = each.short.filter((part) => part in limits);
    const told = (alone.length ? alone : each.short).filter((part) => !(each.by && overall.short.includes(part)));
    return told.map((part) => had(each, part));
  });
  const must = `${percent[0] / percent[1]}% must.`;
  if (misses.length) return ["bad", `Objective missed: ${some(misses)}; ${must}`];
  const unjudged = Object.keys(parts).find((part) => !overall.limits[part].judged);
  if (unjudged) return ["plain", `No ${on} in this view can be judged on ${parts[unjudged]}.`];
  return ["good", `Objective met: ${had(overall, Object.keys(parts).at(-1))}; ${must}`];
}

/** Pairs of a tone and a sentence. */
export function verdicts(selection, judged) {
  const found = judged ? [objectiveVerdict(judged)] : [];
  const down = callGroups(selection, []).filter((group) => allFailed(group, grouping()));
  if (down.length) {
    found.push([
      "warn",
      `Every call failed: ${some(down.map((each) => `${nameOf(each.by)} (${whole(each.calls)})`))}.`,
    ]);
  }
  const scoped = (scope, [tone, words]) => [tone, narrowing().length ? `${words} (${scope}.)` : words];
  return [
    ...found.map((each) => scoped("In this view", each)),
    ...settings.verdicts.map(({ passed, sentence }) => scoped("In the whole log", [passed ? "good" : "bad", sentence])),
  ];
}
