"""How much of a call was done in the stretches of time in which the load was steady."""

import bisect
from collections.abc import Sequence

from .caller import Call

Stretch = tuple[float, float]


def share_within(call: Call, stretches: Sequence[Stretch], *, with_wait: bool) -> float:
    """`with_wait` counts the wait for the first token as part of the work.

    That is right for a fixed number of users, where it makes the sum the same wherever in their calls an edge falls.
    At a fixed rate the queue can grow, and waiting in it must not pass for work done.
    """
    # Stretches are in order, and there may be one for each trial.
    first = bisect.bisect_left(stretches, call.start, key=lambda stretch: stretch[1])
    last = bisect.bisect_right(stretches, call.end, key=lambda stretch: stretch[0])
    return sum(_done(call, end, with_wait) - _done(call, start, with_wait) for start, end in stretches[first:last])


def _done(call: Call, moment: float, with_wait: bool) -> float:
    if moment >= call.end:
        return 1
    if moment <= call.start:
        return 0
    begin = call.start if call.first_token is None else call.first_token
    wait = (begin - call.start) / (call.end - call.start) if with_wait else 0
    if moment <= begin:
        return wait * (moment - call.start) / (begin - call.start)
    # Replies speed up as the load drains, so sharing their tokens out evenly over time would flatter the server.
    before, now, after = (_lines(call.progress, each) for each in (begin, moment, call.end))
    generated = (now - before) / (after - before) if after > before else (moment - begin) / (call.end - begin)
    return wait + (1 - wait) * generated


def _lines(progress: Sequence[tuple[float, int]], moment: float) -> float:
    index = bisect.bisect_left(progress, moment, key=lambda mark: mark[0])
    if not 0 < index < len(progress):
        return progress[-1 if index else 0][1] if progress else 0
    (earlier, few), (later, more) = progress[index - 1 : index + 1]
    return few + (more - few) * (moment - earlier) / (later - earlier)
