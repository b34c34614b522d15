// The order of the groups in any view, by the rule of `analysis/ranking.py`. The tests hold the two together.
import { FIGURES, OUTCOME, OUTPUT, settings } from "tokenpace/settings.js";
import { percentileOf, percentileWithUnserved, sample, sortedValues } from "tokenpace/stats.js";
import { asJudged } from "tokenpace/view.js";

function heldBelow(group, other) {
  const { points, from } = settings.unanswered;
  const theirs = Math.max(other.awaited, 1);
  const ahead = group.unanswered * theirs - other.unanswered * group.awaited;
  return group.unanswered >= from && 100 * ahead > points * group.awaited * theirs;
}

/** What the groups are compared on, and the seconds of each. */
function timed(subject, groups) {
  const { section } = subject;
  const median = (group, key) =>
    percentileWithUnserved(section, sample(subject, group.rows, FIGURES[key]), group.awaited, FIGURES[key], 50);
  const [outcome, output] = [section.texts(OUTCOME), section.numbers(OUTPUT)];
  const counted = subject.rows.filter((row) => outcome[row] === "ok" && output[row] >= 0);
  const tokens = counted.length ? percentileOf(sortedValues(section, counted, OUTPUT), 50) : null;
  const paces = new Map(groups.map((group) => [group, median(group, "time_per_output_token")]));

  // Small groups are not ranked, so they must not decide how the others are.
  const alive = groups.filter((group) => group.failing < group.awaited);
  const large = alive.filter((group) => group.awaited >= settings.minCalls);
  const working = large.length ? large : alive;
  const allStream = working.every((group) => {
    const waits = sample(subject, group.rows, FIGURES.stream_wait).served.length;
    return 2 * waits >= group.awaited - group.unanswered;
  });
  const paced = working.map((group) => paces.get(group) !== null && tokens !== null);
  if (allStream && !paced.includes(true)) return { basis: "wait", of: (group) => median(group, "stream_wait") };
  if (!allStream || paced.includes(false)) return { basis: "duration", of: (group) => median(group, "duration") };
  const of = (group) => {
    const [wait, pace] = [median(group, "stream_wait"), paces.get(group)];
    return wait === null || pace === null ? null : wait + pace * Math.max(tokens, 1);
  };
  return { basis: "typical reply", tokens, of };
}

/** The groups in order, each with its `seconds`, its `rank` if it has one, and whether it was `heldBack`. */
export function rank(subject, groups) {
  if (asJudged() && settings.wholeLog) return { ...settings.wholeLog.ranking, groups };
  const { basis, tokens, of } = timed(subject, groups);
  const all = groups.map((group) => ({ ...group, seconds: of(group) }));
  const share = (group) => group.unanswered / Math.max(group.awaited, 1);
  const rest = all.filter((group) => group.awaited >= settings.minCalls && Number.isFinite(group.seconds));
  const byShare = rest.sort((a, b) => share(a) - share(b)).slice();
  rest.sort((a, b) => a.seconds - b.seconds);
  const ranked = [];
  // `tie` is the most reliable of the groups that share the latest rank.
  let [slowest, tie] = [0, null];
  for (const mostReliable of byShare) {
    while (!mostReliable.rank) {
      const [group] = rest.splice(
        rest.findIndex((each) => !heldBelow(each, mostReliable)),
        1,
      );
      const tied = group.seconds === tie?.seconds && !heldBelow(group, tie);
      ranked.push(
        Object.assign(group, { rank: tied ? tie.rank : ranked.length + 1, heldBack: group.seconds < slowest }),
      );
      if (!tied || share(group) < share(tie)) tie = group;
      slowest = Math.max(slowest, group.seconds);
    }
  }
  const unranked = all.filter((group) => !group.rank).sort((a, b) => a.seconds - b.seconds || 0);
  return { basis, tokens, groups: [...ranked, ...unranked] };
}
