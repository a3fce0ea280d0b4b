"""Where the window of recent history starts, and how many of its tool results are masked.

Both are rounded up to a grid laid over the chat's running token count. So they move rarely, and any process finds the
same place from the stored chat alone.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from mosaic import tuning
from mosaic.basics.allocator import round_up
from mosaic.compiler import wording
from mosaic.compiler.history.partial_exchange import fit_exchange
from mosaic.compiler.history.transcript import Transcript
from mosaic.compiler.history.unmasking import WHOLE_RESULTS_SHARE, remembered_unmasking
from mosaic.compiler.shorten import shortened
from mosaic.compiler.wire.repair import Entry

PROTECTED_EXCHANGES = 3  # the latest ones stay, since "that" and "the other one" usually refer to them
PROTECTED_TOKENS = 400  # in a small room, those exchanges stay only if together they are this short
MAX_UNANSWERED = 4  # questions in a row that still count as part of the latest exchange
KEPT_STEPS_SHARE = 0.25  # for older calls and results that are whole by their worth: in the window, and before it

_FINEST_STEP = 16  # a step is a multiple of this, so that it can be halved into finer grids


class WindowConstraint(NamedTuple):
    """A request, now or in a past turn, that had `room` for the entries up to `end`."""

    end: int
    room: int


class Window(NamedTuple):
    """The entries from `start` on, with results masked before `mask_end`. `partial` has what is shown of others.

    The entries in `unmasked` are whole, although they come before `mask_end`.
    """

    start: int
    mask_end: int
    cost: int
    partial: Mapping[int, Entry] = MappingProxyType({})
    unmasked: frozenset[int] = frozenset()

    def lacks(self, transcript: Transcript, entry: int) -> bool:
        """Whether the entry is before the window, or masked in it."""
        if entry in self.unmasked:
            return False
        return entry < self.start or (entry < self.mask_end and transcript.masked[entry].cut is not None)

    def first_position(self, transcript: Transcript) -> int | None:
        """The position in the chat of the first message that is sent, if any is."""
        entry = min([self.start, *self.partial])
        return transcript.positions[entry] if entry < len(transcript.positions) else None

    def new_days(self, transcript: Transcript) -> Sequence[int]:
        """The window's entries that have a note on a change of day."""
        return transcript.new_days[bisect_left(transcript.new_days, self.start) :]

    def entries(self, transcript: Transcript) -> list[Entry]:
        """The window's entries as they are sent, in order."""
        entries = transcript.masked[self.start : self.mask_end] + transcript.entries[self.mask_end :]
        for entry in self.unmasked:
            entries[entry - self.start] = transcript.entries[entry]
        if not self.partial:
            return entries
        by_number = {**dict(enumerate(entries, self.start)), **self.partial}
        return [by_number[number] for number in sorted(by_number)]


class Protected(NamedTuple):
    """The entry from which the latest exchanges stay, and the tokens that nothing else may take from them."""

    start: int
    tokens: int


class Windows:
    """The windows over a transcript from entry `first` on. `budget` sets the grid."""

    def __init__(self, transcript: Transcript, first: int, budget: int) -> None:
        self._transcript = transcript
        self._step = _grid_step(budget)
        self.first = first
        self.end = len(transcript.entries)
        opens_with_user = first == self.end or transcript.shown[first].role == "user"
        self._opener = 0 if opens_with_user else transcript.meter.message(wording.OPENER)
        self.whole = self._window(first, first)
        self.latest = self._latest_exchange()

    def slack(self, constraints: Sequence[WindowConstraint], *, masked: bool) -> float:
        """The tokens that the tightest constraint leaves if every entry is kept. Below zero, not all can be.

        With results `masked`, the room that is set aside to keep some of them whole counts as taken.
        """
        if self.first == self.end:
            return math.inf
        totals = self._transcript.totals
        if masked:
            totals = self._transcript.masked_totals
            constraints = self._beside_whole_results(constraints)
        return totals[self.first] - self._opener - _overflow(totals, constraints)

    def protected(self, room: int) -> Protected:
        """The last few exchanges if they are short, and otherwise up to half of `room` for the last one."""
        totals = self._transcript.totals
        short = max(room // 4, min(PROTECTED_TOKENS, room))
        for start in self._transcript.answered[-PROTECTED_EXCHANGES:]:
            tokens = totals[self.end] - totals[start]
            if self.first <= start <= self.latest and tokens <= short:
                return Protected(start, tokens)
        return Protected(self.latest, min(self._window(self.latest, self.latest).cost, max(short, room // 2)))

    def place(self, constraints: Sequence[WindowConstraint], *, keep_all: bool = False) -> Window:
        """The window that meets every constraint; the first is this request's."""
        if keep_all or self.slack(constraints, masked=True) >= 0:
            start = self.first
        else:
            start = self._start(self._beside_whole_results(constraints))
            start = self._beside_latest_results(start, constraints[0].room)
        if start > self.latest:
            return self._with_part_before(Window(self.end, self.end, 0), self.latest, constraints[0].room)
        return self._filled(self._masked_to_fit(start, constraints), constraints)

    def _beside_whole_results(self, constraints: Sequence[WindowConstraint]) -> list[WindowConstraint]:
        """The constraints, less the room for whole results: a share, or what those in reach need if that is less."""
        masked_totals = self._transcript.masked_totals
        room = max(min([constraint.room for constraint in constraints]), 0)
        share = int(room * WHOLE_RESULTS_SHARE)
        reach = max(self.first, bisect_left(masked_totals, masked_totals[self.end] - room))
        needed = self._saved_before(self.end) - self._saved_before(reach)
        return narrowed(constraints, min(share, needed))

    def _beside_latest_results(self, start: int, room: int) -> int:
        """The start, moved on if that lets the latest exchange keep its results, which a follow-up may quote."""
        transcript = self._transcript
        left = room - self._window(self.latest, self.latest).cost
        if left < 0 or start >= self.latest or self._window(start, self.latest).cost <= room:
            return start
        return min(self._opening_after(transcript.masked_totals[self.latest] - left), self.latest)

    def _filled(self, window: Window, constraints: Sequence[WindowConstraint]) -> Window:
        """Where one large message leaves much room unused, part of it is shown, in a size that changes rarely."""
        transcript = self._transcript
        unused = transcript.totals[self.end] - _overflow(transcript.totals, constraints) - window.cost
        if unused < max(tuning.WORTH_FILLING, min(self._step * 3 // 2, constraints[0].room // 2)):
            return window
        size = unused - unused % (self._step // 2)
        for entry in reversed(range(window.start, window.mask_end)):
            if window.lacks(transcript, entry):
                return self._with_part_unmasked(window, entry, size)
        if window.start == self.first:
            return window
        exchanges_before = bisect_left(transcript.openings, window.start)
        start = transcript.openings[exchanges_before - 1] if exchanges_before else 0
        return self._with_part_before(window, max(self.first, start), size)

    def _with_part_unmasked(self, window: Window, entry: int, room: int) -> Window:
        """The window, with what fits in `room` of a masked entry in the place of its marker."""
        transcript = self._transcript
        meter = transcript.meter
        part = shortened(transcript.entries[entry], room, meter, transcript.task_at(entry))
        extra = meter.message(part.message) - meter.message(transcript.masked[entry].message)
        return window._replace(cost=window.cost + extra, partial={entry: part})

    def _with_part_before(self, window: Window, start: int, room: int) -> Window:
        """The window, after what fits in `room` of the exchange from `start` up to it."""
        opener = self._opener_at(start)
        part, cost = fit_exchange(self._transcript, start, window.start, room - opener)
        if not part:
            return window
        return window._replace(cost=window.cost + cost + opener, partial=part)

    def _start(self, constraints: Sequence[WindowConstraint]) -> int:
        totals = self._transcript.masked_totals
        room = constraints[0].room
        to_drop = _overflow(totals, constraints)
        step = self._step
        # A small window gets a finer grid that includes the coarse one's points, so it still only moves forward.
        while step % 2 == 0 and round_up(to_drop, step) > (to_drop + totals[self.end]) / 2:
            step //= 2
        on_grid = min(self._opening_after(round_up(to_drop, step)), self.protected(room).start)
        if self._window(on_grid, self.end).cost <= room:
            return on_grid
        return self._opening_after(max(totals[self.end] - room, totals[on_grid] + 1))

    def _opening_after(self, tokens: int) -> int:
        """The first of the user's entries that has at least so many tokens before it."""
        openings = self._transcript.openings
        entry = max(self.first, bisect_left(self._transcript.masked_totals, tokens))
        found = bisect_left(openings, entry)
        return openings[found] if found < len(openings) else self.end

    def _masked_to_fit(self, start: int, constraints: Sequence[WindowConstraint]) -> Window:
        """The window from `start`. Results are masked further than they must be, so that the worthiest stay whole."""
        transcript = self._transcript

        def saved_up_to(entry: int) -> int:
            return self._saved_before(entry) - self._saved_before(start)

        def excess(constraints: Sequence[WindowConstraint]) -> int:
            return _overflow(transcript.totals, constraints) - transcript.totals[start] + self._opener_at(start)

        if not saved_up_to(self.end):
            return self._window(start, start)
        on_grid = round_up(excess(constraints), self._step // 2)
        before_latest = saved_up_to(max(self.latest, start))
        # The latest results are what a follow-up asks about: they give only what this very request needs.
        saving = max(min(on_grid, before_latest), excess(constraints[:1]))
        if saving <= 0:
            return self._window(start, start)

        room = min([constraint.room for constraint in constraints])
        for_worthiest = round_up(int(room * KEPT_STEPS_SHARE), self._step // 2)
        mask_end = bisect_left(range(self.end), saving + for_worthiest, start, key=saved_up_to)
        if before_latest >= saving + for_worthiest // 2:
            mask_end = min(mask_end, self.latest)
        window = self._window(start, mask_end)
        unmasked, tokens = remembered_unmasking(transcript, start, mask_end, saved_up_to(mask_end) - saving)
        return window._replace(cost=window.cost + tokens, unmasked=unmasked)

    def _saved_before(self, entry: int) -> int:
        """The tokens that masking saves in all the entries before this one."""
        return self._transcript.totals[entry] - self._transcript.masked_totals[entry]

    def _window(self, start: int, mask_end: int) -> Window:
        return Window(start, mask_end, self._opener_at(start) + cost_from(self._transcript, start, mask_end))

    def _opener_at(self, start: int) -> int:
        """The tokens of the filler before a window from `start`. Only a history's first entry can be a reply."""
        return self._opener if start == self.first else 0

    def _latest_exchange(self) -> int:
        """The entry of the last question that was answered, unless many unanswered ones follow it."""
        openings = self._transcript.openings
        answered = self._transcript.answered
        if answered and len(openings) - bisect_left(openings, answered[-1]) <= 1 + MAX_UNANSWERED:
            return max(self.first, answered[-1])
        return max(self.first, openings[-1]) if openings else self.first


def narrowed(constraints: Sequence[WindowConstraint], tokens: int) -> list[WindowConstraint]:
    """The constraints, each with so many tokens less room."""
    return [WindowConstraint(end, room - tokens) for end, room in constraints]


def cost_from(transcript: Transcript, start: int, mask_end: int) -> int:
    """The tokens of the entries from `start` on, with results masked before `mask_end`."""
    masked = transcript.masked_totals[mask_end] - transcript.masked_totals[start]
    return masked + transcript.totals[-1] - transcript.totals[mask_end]


def _grid_step(budget: int) -> int:
    """The tokens by which the window moves at a time."""
    step = int(budget * tuning.WINDOW_STEP_SHARE)
    return max(step - step % _FINEST_STEP, _FINEST_STEP)


def _overflow(totals: Sequence[int], constraints: Sequence[WindowConstraint]) -> int:
    """The tokens that must go from the chat's start, for every constraint to hold."""
    return max([totals[end] - room for end, room in constraints])
