"""Where the window of recent history starts, and how many of its tool results are masked.

Both are rounded up to a grid laid over the chat's running token count. So they move rarely, and any process finds the
same place from the stored chat alone.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from mosaic import tuning
from mosaic.basics.allocator import pack, round_up
from mosaic.compiler import wording
from mosaic.compiler.history.transcript import Transcript
from mosaic.compiler.shorten import shortened, shortened_together
from mosaic.compiler.wire.repair import Entry


class WindowConstraint(NamedTuple):
    """A request, now or in a past turn, that had `room` for the entries up to `end`."""

    end: int
    room: int


class Window(NamedTuple):
    """The entries from `start` on, with results masked before `mask_end`. `partial` has what is shown of others."""

    start: int
    mask_end: int
    cost: int
    partial: Mapping[int, Entry] = MappingProxyType({})

    def lacks(self, transcript: Transcript, entry: int) -> bool:
        """Whether the entry is before the window, or masked in it."""
        return entry < self.start or (entry < self.mask_end and transcript.masked[entry].cut is not None)


class Windows:
    """The windows over a transcript from entry `first` on. `budget` sets the grid."""

    def __init__(self, transcript: Transcript, first: int, budget: int) -> None:
        self._transcript = transcript
        self.first = first
        self.end = len(transcript.entries)
        step = max(
            budget * tuning.WINDOW_STEP_SHARE, min(budget * tuning.SMALL_WINDOW_STEP_SHARE, tuning.SMALL_WINDOW_STEP)
        )
        self._step = max(int(step) // 16 * 16, 16)
        opens_with_user = first == self.end or transcript.shown[first].role == "user"
        self._opener = 0 if opens_with_user else transcript.meter.message(wording.OPENER)
        self.whole = self._window(first, first)
        self.latest = self._latest_exchange()

    def holds_all(self, constraints: Sequence[WindowConstraint], *, masked: bool) -> bool:
        totals = self._transcript.masked_totals if masked else self._transcript.totals
        return self.first == self.end or _overflow(totals, constraints) <= totals[self.first] - self._opener

    def protected(self, room: int) -> tuple[int, int]:
        """The entry from which the latest exchanges stay, and the tokens that nothing else may take from them."""
        totals, answered = self._transcript.totals, self._transcript.answered
        short = max(room // 4, min(tuning.PROTECTED_TOKENS, room))
        for start in answered[-tuning.PROTECTED_EXCHANGES :]:
            if self.first <= start <= self.latest and totals[self.end] - totals[start] <= short:
                return start, totals[self.end] - totals[start]
        return self.latest, min(self._window(self.latest, self.latest).cost, max(short, room // 2))

    def place(self, constraints: Sequence[WindowConstraint], *, keep_all: bool = False) -> Window:
        """The window that meets every pressure; the first is today's. Results are masked before any talk goes."""
        room = constraints[0].room
        start = self.first if keep_all or self.holds_all(constraints, masked=True) else self._start(constraints)
        if start > self.latest:
            return self._led_in(Window(self.end, self.end, 0), self.latest, room)
        return self._filled(self._window(start, self._mask_end(start, constraints)), constraints)

    def _filled(self, window: Window, constraints: Sequence[WindowConstraint]) -> Window:
        """Where one large message leaves much room unused, part of it is shown, in a size that changes rarely."""
        transcript, room = self._transcript, constraints[0].room
        unused = transcript.totals[self.end] - _overflow(transcript.totals, constraints) - window.cost
        if unused < max(tuning.WORTH_FILLING, min(self._step * 3 // 2, room // 2)):
            return window
        size = unused - unused % (self._step // 2)
        masked = (entry for entry in reversed(range(window.start, window.mask_end)) if window.lacks(transcript, entry))
        if (newest := next(masked, None)) is not None:
            marker = transcript.meter.message(transcript.masked[newest].message)
            part = shortened(transcript.entries[newest], size, transcript.meter, transcript.task_at(newest))
            return window._replace(
                cost=window.cost - marker + transcript.meter.message(part.message), partial={newest: part}
            )
        if window.start == self.first:
            return window
        earlier = bisect_left(transcript.openings, window.start)
        return self._led_in(window, max(self.first, transcript.openings[earlier - 1] if earlier else 0), size)

    def _led_in(self, window: Window, start: int, room: int) -> Window:
        """The window, after what fits in `room` of the exchange from `start` up to it."""
        opener = self._opener if start == self.first else 0
        lead, cost = _fit_exchange(self._transcript, start, window.start, room - opener)
        return window._replace(cost=window.cost + cost + opener, partial=lead) if lead else window

    def _start(self, constraints: Sequence[WindowConstraint]) -> int:
        masked_totals, room = self._transcript.masked_totals, constraints[0].room
        needed = _overflow(masked_totals, constraints)
        step = self._step
        # A small window gets a finer grid that includes the coarse one's points, so it still only moves forward.
        while step % 2 == 0 and round_up(needed, step) > (needed + masked_totals[self.end]) / 2:
            step //= 2
        on_grid = min(self._opening_after(round_up(needed, step)), self.protected(room)[0])
        if self._window(on_grid, self.end).cost <= room:
            return on_grid
        return self._opening_after(max(masked_totals[self.end] - room, masked_totals[on_grid] + 1))

    def _opening_after(self, tokens: int) -> int:
        openings = self._transcript.openings
        found = bisect_left(openings, max(self.first, bisect_left(self._transcript.masked_totals, tokens)))
        return openings[found] if found < len(openings) else self.end

    def _mask_end(self, start: int, constraints: Sequence[WindowConstraint]) -> int:
        totals, masked_totals = self._transcript.totals, self._transcript.masked_totals
        opener = self._opener if start == self.first else 0
        saved_before = totals[start] - masked_totals[start]
        if saved_before == totals[self.end] - masked_totals[self.end]:
            return start

        def saving(tokens: int) -> int:
            return bisect_left(
                range(self.end), saved_before + tokens, start, key=lambda i: totals[i] - masked_totals[i]
            )

        needed = _overflow(totals, constraints) - totals[start] + opener
        on_grid = saving(round_up(needed, self._step // 2))
        # The latest results are what a follow-up asks about: mask them only if this very request needs it.
        return max(min(on_grid, self.latest), saving(_overflow(totals, constraints[:1]) - totals[start] + opener))

    def _window(self, start: int, mask_end: int) -> Window:
        totals, masked_totals = self._transcript.totals, self._transcript.masked_totals
        opener = self._opener if start == self.first else 0
        return Window(
            start,
            mask_end,
            opener + masked_totals[mask_end] - masked_totals[start] + totals[self.end] - totals[mask_end],
        )

    def _latest_exchange(self) -> int:
        openings, answered = self._transcript.openings, self._transcript.answered
        if answered and len(openings) - bisect_left(openings, answered[-1]) <= 1 + tuning.MAX_UNANSWERED:
            return max(self.first, answered[-1])
        return max(self.first, openings[-1]) if openings else self.first


def _overflow(totals: Sequence[int], constraints: Sequence[WindowConstraint]) -> int:
    return max([totals[end] - room for end, room in constraints])


def _fit_exchange(transcript: Transcript, start: int, end: int, room: int) -> tuple[dict[int, Entry], int]:
    """What fits of one exchange, and its cost: its opening and last words, and then its newest calls."""
    masked, shown, meter = transcript.masked, transcript.shown, transcript.meter

    def cost(entries: Iterable[int]) -> int:
        return sum(meter.message(masked[entry].message) for entry in entries)

    # Nothing further back than this could fit, even alone.
    reach = max(
        start + 1, min(bisect_left(transcript.masked_totals, transcript.masked_totals[end] - 2 * room), end - 1)
    )
    calls = _calls(transcript, reach, end)
    opening = [] if shown[start].tool_calls else [start]
    talk = [entry for entry in range(reach, end) if shown[entry].role != "tool" and not shown[entry].tool_calls]
    last_words, _ = pack(reversed(talk), lambda entry: cost([entry]), room - cost(opening))
    talk = [*opening, *(last_words or talk[-1:])]
    kept = dict(zip(talk, shortened_together([masked[entry] for entry in talk], room, meter), strict=True))
    used = sum(meter.message(entry.message) for entry in kept.values())
    newest_calls, calls_cost = pack(reversed(calls), cost, room - used)
    kept |= {entry: masked[entry] for call in newest_calls for entry in call}
    return (dict(sorted(kept.items())), used + calls_cost) if used <= room else ({}, 0)


def _calls(transcript: Transcript, start: int, end: int) -> list[list[int]]:
    """The entries of each call and its results."""
    calls: list[list[int]] = []
    for entry in range(start, end):
        if transcript.shown[entry].tool_calls:
            calls.append([entry])
        elif calls and transcript.shown[entry].role == "tool":
            calls[-1].append(entry)
    return calls
