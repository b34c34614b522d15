"""Dating, against a model of a connection in which the truth is known.

Only the kernel and the clock are made up. The watch, its offsets, its ledger and the timeline are the real ones.
"""

import bisect
import types

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenpace._clock import timeline
from tokenpace._clock.arrivals import ByHeartbeat
from tokenpace._clock.heartbeat import PERIOD, Heartbeat
from tokenpace._clock.link import Link
from tokenpace._clock.watch import Watch
from tokenpace._core.bounds import TOLERANCE, Bounds
from tokenpace._core.figures import between
from tokenpace._core.ledger import TICK, Extent, Ledger, Reading
from tokenpace._core.offsets import DrainedOffsets, PlainOffsets, RecordOffsets
from tokenpace._core.reads import Waits
from tokenpace._core.reply import Content, Frame
from tokenpace._core.tokens import Tokens

FRAME, STEP, ORIGIN, RECORD = 200, 0.0001, 5000, 22
CLIENTS = ["plain", "records", "gulps", "compressed", "no kernel"]
TLS13 = types.SimpleNamespace(cipher=lambda: ("TLS_AES_256_GCM_SHA384", "TLSv1.3", 256))


class Connection:
    """Stands in for the kernel's counters and for the sweeper. Frame `i` has come once the count is `counts[i]`."""

    def __init__(self, times, counts, before, frozen):
        self.times, self.counts, self.before, self.frozen = times, counts, before, frozen
        self.now, self.used, self.task, self.sweeps = 0.0, ORIGIN, None, 0

    def come(self):
        return bisect.bisect(self.times, self.now)

    def read(self):
        last = self.come() - 1
        return Reading(self.now, *((self.counts[last], self.times[last]) if last >= 0 else (self.before, 0.0)))

    def stands_at(self, count):
        return self.read().received == count

    def taken(self):
        return self.read(), self.used, self.used

    def memory(self):
        return 0, 10**9

    def add(self, task):
        self.task = task

    def discard(self, task):
        self.task = None

    def run_until(self, at):
        while self.task and (due := after(self.task.due, self.frozen)) < at:
            self.now, self.sweeps = due, self.sweeps + 1
            self.task.sweep(due)
        self.now = at


class Call:
    def __init__(self):
        self.tokens, self.arrivals = Tokens(), {}

    def arrived(self, frame, arrival, longest_gap):
        self.tokens.add(frame, arrival, longest_gap)
        self.arrivals[frame.end // FRAME - 1] = arrival


def after(at, stalls):
    for start, end in sorted(stalls):
        at = end if start <= at < end else at
    return at


def replay(times, client="plain", pause=lambda index: 0, blocked=(), frozen=(), padding=lambda index: 0, **options):
    """The call for frames that arrive at `times`, if the app is away for `pause(index)` before each read.

    While it is `blocked` the app does not run, and while `frozen` nor does the sweeper. Under TLS a frame takes
    `padding(index)` more bytes on the wire than a record must. Frames come in runs of up to `run`.
    """
    tickets, run, stalls = options.get("tickets", 0) * (client != "plain"), options.get("run", 1), [*blocked, *frozen]
    counts = [ORIGIN + tickets]
    for index in range(len(times)):
        size = FRAME // 4 if client == "compressed" else FRAME
        counts.append(counts[-1] + size + (0 if client == "plain" else RECORD + padding(index)))
    connection, call, heartbeat = Connection(times, counts[1:], counts[0], frozen), Call(), Heartbeat(lambda _: None)
    link = Link(None, None if client == "plain" else TLS13, int if client in ("plain", "records") else None)
    if client == "no kernel":
        arrivals = ByHeartbeat(heartbeat, link, 0.0)
    else:
        arrivals = Watch(connection, link, connection, (Reading(0.0, ORIGIN, 0.0), ORIGIN, ORIGIN))
        receive = arrivals.counting(len)
    if client == "compressed":
        connection.traffic = lambda: None
        arrivals.headers_came(0, per_write=0, compressed=True)
    dated = timeline.Timeline(call, arrivals, timeline.in_record if client == "records" else timeline.in_plain, 0.0)

    reads, drained = [], 0
    for index, arrived in enumerate(times):
        began = connection.now + pause(index)
        connection.run_until(now := after(max(began, arrived) + STEP, stalls))
        proven = (now - STEP) // PERIOD * PERIOD
        while any(start <= proven + STEP and proven < end + STEP for start, end in stalls):
            proven -= PERIOD
        if link.unread:
            connection.used = counts[index + 1]
            receive(bytes(FRAME))
        elif client != "no kernel" and index >= drained:
            drained = connection.come()
            connection.used = counts[drained]
            arrivals.drained(FRAME * drained)
        end = FRAME * (index + 1)
        reads.append(
            (end, arrivals.position if link.unread else end, FRAME, began, now, proven * (client == "no kernel"))
        )
        if index == 0:
            arrivals.relax(now)
        if index == 0 or len(reads) > run or index == len(times) - 1:
            first, *rest = (read[0] for read in reads)
            routine = [Frame.run(Content.TEXT, [5] * len(rest), rest)] if rest else []
            frames = [Frame(Content.TEXT, 5, first), *routine]
            dated.add(frames, reads)
            dated.settle()
            reads = []
    arrivals.close(complete=True)
    dated.settle(final=True)
    assert list(call.arrivals) == sorted(call.arrivals) and call.tokens.all.frames == len(times)
    call.sweeps = connection.sweeps
    return call


def bounds(*arguments, **options):
    return list(replay(*arguments, **options).arrivals.values())


def evenly(first=0.5, gap=0.01, count=100):
    return [first + gap * index for index in range(count)]


spells = st.lists(st.tuples(st.floats(0, 4), st.floats(0, 0.5)).map(lambda each: (each[0], sum(each))), max_size=3)


@settings(derandomize=True, deadline=None, max_examples=500)
@given(
    gaps=st.lists(st.floats(0, 0.3), min_size=1, max_size=30),
    pauses=st.lists(st.sampled_from([0, 0, 0.001, 0.03, 0.5]), min_size=30, max_size=30),
    padding=st.lists(st.sampled_from([0, 0, 0, 6, 28]), min_size=30, max_size=30),
    client=st.sampled_from(CLIENTS),
    tickets=st.sampled_from([0, 510]),
    run=st.sampled_from([1, 4, 30]),
    blocked=spells,
    frozen=spells,
)
def test_the_truth_lies_within_the_bounds(gaps, pauses, padding, client, tickets, run, blocked, frozen):
    times = [0.01 + sum(gaps[: index + 1]) for index in range(len(gaps))]
    call = replay(times, client, pauses.__getitem__, blocked, frozen, padding.__getitem__, tickets=tickets, run=run)
    for index, arrival in call.arrivals.items():
        assert arrival.earliest - 1e-9 <= times[index] <= arrival.latest + 1e-9
    true = pytest.approx(max(gaps[1:], default=0), rel=TOLERANCE, abs=TOLERANCE)
    assert call.tokens.longest_pause() in (None, true)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_quick_app_leaves_little_doubt(client):
    assert max(each.doubt for each in bounds(evenly(), client)) < 0.05


@pytest.mark.parametrize("client", ["plain", "records", "gulps"])
@pytest.mark.parametrize("gap", [0.01, 0.04, 0.2])
@pytest.mark.parametrize(
    "strain",
    [{"blocked": [(0.3, 0.7), (1.2, 1.5)]}, {"pause": lambda index: 0.03}, {"pause": lambda index: 0.8 * (index == 0)}],
    ids=["blocked", "slow", "away"],
)
def test_the_kernel_dates_the_ends_of_a_reply_whatever_the_app_does(client, gap, strain):
    found = bounds(evenly(gap=gap, count=int(1 / gap)), client, run=30, **strain)
    assert found[0].doubt < 0.05 and found[-1].doubt < 0.05


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("gap", [0.005, 0.01, 0.02, 0.04])
def test_a_calm_app_has_its_longest_pause_from_the_edges_of_runs(client, gap):
    call = replay(evenly(gap=gap, count=int(8 / gap)), client, run=90)
    assert call.tokens.longest_pause() == pytest.approx(gap, abs=0.002) and len(call.arrivals) < 130


def test_a_long_calm_reply_is_swept_seldom():
    assert replay(evenly(0.3, 0.04, 250), run=90).sweeps < 180


def test_the_first_token_is_sharp_after_a_long_wait():
    assert max(bounds(evenly(30 + late / 100, 0.001, 300))[0].doubt for late in range(10)) < TOLERANCE


def test_session_tickets_are_not_a_frame_that_came_early():
    first = bounds(evenly(gap=0.1, count=10), "records", lambda index: 2 * (index == 0), tickets=510)[0]
    assert first[:2] == (pytest.approx(0.5 - TICK, abs=TICK), 0.5)


def test_the_kernels_stamp_dates_the_last_frame_even_in_a_freeze():
    assert bounds(evenly(), frozen=[(1.2, 2.0)])[-1][:2] == (1.49 - TICK, 1.49)


def test_without_the_kernel_a_slow_app_is_blamed():
    end = bounds(evenly(), "no kernel", lambda index: 0.03)[-1]
    assert end.doubt > 2 and end.cause == "slow_consumer"


@pytest.mark.parametrize("client", ["plain", "no kernel"])
def test_a_freeze_is_blamed_on_the_process(client):
    first = bounds(evenly(), client, frozen=[(0.4, 0.8)])[0]
    assert first.doubt > 0.3 and first.cause == "busy_process"


@pytest.mark.parametrize("client", ["plain", "no kernel"])
def test_the_longest_pause_is_the_providers(client):
    assert replay(evenly(count=10) + evenly(1.39, count=10), client).tokens.longest_pause() == pytest.approx(0.8)


@pytest.mark.parametrize("client", ["plain", "records"])
def test_a_pause_inside_a_run_is_found_though_a_slow_app_never_waited(client):
    call = replay(evenly(count=40) + evenly(1.29, count=40), client, lambda index: 0.03, run=90)
    assert call.tokens.longest_pause() == pytest.approx(0.4, abs=0.045)


def test_the_apps_own_pause_is_not_the_providers():
    assert replay(evenly(), pause=lambda index: 0.5 * (index == 20), run=30).tokens.longest_pause() < 0.05


@pytest.mark.parametrize(
    "habit", [{"frozen": [(0.7, 1.2)]}, {"client": "no kernel", "pause": lambda index: 0.5 * (index == 20)}]
)
@pytest.mark.parametrize("run", [1, 90])
def test_no_pause_is_given_where_one_could_have_gone_unseen(habit, run):
    assert replay(evenly(), run=run, **habit).tokens.longest_pause() is None


@pytest.mark.parametrize("pause", [0, 0.003, 0.05], ids=["quick", "slowish", "slow"])
@pytest.mark.parametrize(("together", "buffered"), [(1, False), (12, False), (35, True), (85, True)])
def test_buffered_means_that_over_a_fifth_came_with_the_first_token(together, buffered, pause):
    times = [0.5] * together + evenly(0.53, 0.03, 100 - together)
    assert replay(times, pause=lambda index: pause, run=90).tokens.buffered(100) == buffered


@pytest.mark.parametrize("client", ["plain", "records", "gulps"])
def test_an_even_stream_is_not_buffered(client):
    assert not replay(evenly(count=40), client, blocked=[(0.45, 0.7)], run=30).tokens.buffered(40)


@pytest.mark.parametrize("client", ["plain", "records", "gulps"])
@pytest.mark.parametrize("strain", [{}, {"blocked": [(0.4, 9)]}], ids=["calm", "blocked"])
@pytest.mark.parametrize("held", [0, 0.4, 1, 2])
def test_a_backlog_shows_though_it_ends_inside_a_run(client, strain, held):
    times = [0.5 + max(index / 100 - held, index / 1000) for index in range(300)]
    found = replay(times, client, run=300, **strain).tokens.all
    is_in_doubt = between(found.first, found.last) is None  # As after one gulp of 300 TLS records. It gives no speed.
    assert found.drained_backlog(300) == bool(held) or (is_in_doubt and client == "gulps")


def ledger_of(*readings):
    ledger = Ledger(Reading(0.0, 0, 0.0))
    for reading in readings:
        ledger.observe(Reading(*reading))
    return ledger


def date(ledger, position, read, offsets=None):
    return ledger.arrival((offsets or PlainOffsets(0, 0)).on_wire(position, position), Bounds(0.0, read))


def test_time_with_a_full_buffer_is_doubt_about_all_that_follows():
    ledger = ledger_of((0.49, 0, 0), (0.51, 200, 0.5))
    assert date(ledger, 200, 0.6).doubt < 0.02
    ledger.held_up(0.6)
    ledger.observe(Reading(1.5, 400, 1.5))
    assert date(ledger, 400, 1.5) == (pytest.approx(0.89), 1.5, "slow_consumer")


def test_without_the_kernel_no_wait_counts_once_the_buffer_may_have_filled():
    windows = Waits(0.0).windows([(0, 0, 100_000, 1.0, 1.0, 0.0), (0, 0, FRAME, 1.0, 1.5, 1.49)])
    assert windows[-1] == (0.0, 1.5, "slow_consumer")


def test_a_late_terminator_does_not_move_the_end():
    assert date(ledger_of((1.1, 5000, 1.0), (3.0, 5005, 2.0)), 5000, 3.0).latest == 1.0


def test_a_frame_whose_last_bytes_come_late_arrives_with_them():
    assert date(ledger_of((0.11, 195, 0.1), (0.29, 195, 0.1), (0.31, 200, 0.3)), 200, 1.0)[:2] == (0.29, 0.3)


def test_a_frame_with_no_tie_beyond_it_is_dated_by_its_read():
    assert date(ledger_of((0.1, 510, 0.05)), FRAME, 0.9, RecordOffsets(0, 0, tickets=True))[:2] == (0.0, 0.9)


def test_part_of_a_record_in_one_tie_is_corrected_by_the_next():
    ledger = ledger_of((0.1, 800, 0.09), (0.29, 800, 0.09), (0.31, 900, 0.3), (0.49, 900, 0.3), (0.51, 1100, 0.5))
    offsets = RecordOffsets(0, 0, tickets=True)
    offsets.pulled(200, 800, 800)  # 500 of tickets, the first record, and 100 of the second.
    offsets.pulled(400, 900, 900)
    offsets.pulled(600, 1100, 1100)
    offsets.pulled(800, 1300, 1300)
    assert date(ledger, 400, 1.0, offsets)[:2] == (0.29, 0.3)


def test_the_head_of_a_reply_is_no_part_of_its_body():
    offsets = DrainedOffsets(0, 0, 0)
    offsets.starts_after(700, per_write=0, compressed=False)
    offsets.drained(200, 950, 950)
    assert date(ledger_of((0.1, 720, 0.05), (0.49, 720, 0.05), (0.51, 950, 0.5)), 200, 0.9, offsets)[:2] == (0.49, 0.5)


def test_facts_behind_the_dated_frames_are_dropped():
    ledger, offsets = ledger_of(), DrainedOffsets(0, 0, RECORD)
    for index in range(1, 1000):
        count = (FRAME + RECORD) * index
        ledger.observe(Reading(index, count, index))
        offsets.drained(FRAME * index, count, count)
        assert ledger.arrival(Extent(count, count), Bounds(0, index)).doubt < 2 * TICK
        ledger.forget(offsets.forget(FRAME * index))
        assert len(ledger._steps) + len(offsets._ties) < 8
