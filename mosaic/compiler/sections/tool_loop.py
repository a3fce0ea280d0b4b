"""The tool loop section: the calls and results since the question."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from itertools import pairwise, zip_longest
from typing import TYPE_CHECKING

from mosaic import tuning
from mosaic.compiler.history.summary import NO_SUMMARY, ShownSummary, reaches_into_loop, show_summary, summary_demand
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.loop.older_steps import OlderStepsFitter, cost_of, fitted_step
from mosaic.compiler.loop.step_notes import OlderSteps
from mosaic.compiler.loop.steps import Steps
from mosaic.compiler.reporting.report import Item
from mosaic.compiler.section import Section, message_item
from mosaic.compiler.wire.links import with_linked_steps
from mosaic.compiler.wire.repair import Entry, Unit, suffixed
from mosaic.compiler.wire.stand_ins import PAUSE
from mosaic.values.messages import memoized

if TYPE_CHECKING:
    from mosaic.compiler.layout import Layout
    from mosaic.compiler.plan import Plan

LOOP_LEVELS = (0.08, 0.15, 0.3, 0.65)  # a loop's room grows in steps, so that what precedes it seldom changes
LOOP_USUAL_TURNS = 3  # a loop starts at the level that this many turns in a row have reached
LOOP_BATCH_SHARE = 0.45  # older steps give way in batches, since each batch loses the cache
UNBATCHED_TOKENS = 450  # are taken off a batch, since a very small room is worth more than its cache

_NOTHING_CUT = OlderSteps([], 0)


class ToolLoopSection(Section):
    """A step is a call and its results, with any talk or notes since the step before.

    The newest step always stays, as does what comes before the first call and after the last results.
    """

    name = "tool loop"
    look = ("L", "#ccd671")
    required_as = "newest tool call"

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        loop = self._loop = inputs.loop
        self._step_count = len(loop.calls)
        self.cost = loop.totals[-1]
        """The tokens of the whole loop, uncut."""
        self.calls = loop.call_positions
        self._steps_start = self._steps_end = 0
        if loop.calls:
            self._steps_start = Steps.of(loop).start(0)
            self._steps_end = Steps.of(loop).start(self._step_count)
        self._beside_steps = self.cost - (loop.totals[self._steps_end] - loop.totals[self._steps_start])
        self._updates: Mapping[int, str] = {}
        self.older = _NOTHING_CUT
        self.summary: ShownSummary | None = None
        """The summary, if it is sent among the steps that it covers."""
        self.sent: list[Entry] = []

    def carry_updates(self, updates: Mapping[int, str], tokens: int) -> None:
        """Take on what other sections have to say after the results of each call."""
        self._updates = updates
        self._beside_steps += tokens
        self.cost += tokens

    @cached_property
    def least(self) -> int:
        """The tokens of the loop with only its newest step, as small as that gets."""
        return self._beside_steps + cost_of(fitted_step(self._newest, 0, self.inputs), self.inputs.meter)

    def allowance(self, room: int, others: int) -> int:
        """The part of `room` to set aside, when the other sections want `others` and not everything fits."""
        # At the highest level, a turn's first requests are over half empty. Only turns that fill half start there.
        usual = self._usual_cost()
        highest_start = LOOP_LEVELS[-1] if usual >= room // 2 else LOOP_LEVELS[-2]
        expected = max(self.cost, min(usual, room * highest_start))
        # A chat that has called tools will call more, and their results seldom fit in the lowest level.
        levels = LOOP_LEVELS[1:] if self.inputs.transcript.calls else LOOP_LEVELS
        for level in levels:
            if expected <= room * level:
                return int(room * level)
        return max(int(room * LOOP_LEVELS[-1]), room - others, self.least)

    def fit(self, plan: Plan, offer: int) -> int:
        self.older = _NOTHING_CUT
        self.summary = None
        if self.cost <= offer or not self._step_count:
            self.sent = self._loop.entries[:]
        else:
            self.sent = with_linked_steps(self._fitted(plan, offer - self._beside_steps), self._loop)
            # An argument is whole or absent, so a huge one may leave most of the room unused.
            if cost_of(self.sent, self.inputs.meter) + self._beside_steps < offer // 2:
                return offer // 2
        return offer  # the same for every step, so that the rest of the request stays as it was

    def write(self, layout: Layout) -> int:
        before = layout.raw
        waiting = sorted(self._updates)
        call = 0
        for entry, following in zip_longest(self.sent, self.sent[1:]):
            message = entry.message
            if message.tool_calls:
                call = entry.position
            ends_step = message.role == "tool" and (following is None or following.message.role != "tool")
            due = bisect_right(waiting, call)
            if ends_step and due:
                text = "".join([self._updates[position] for position in waiting[:due]])
                del waiting[:due]
                message = memoized(message, ("update", text), partial(suffixed, text=text))
            layout.add(message)
        return layout.raw - before

    def entries(self) -> list[Entry]:
        return self.sent

    def excerpted(self, plan: Plan) -> Iterable[int]:
        return [entry.position for entry, _ in self.older.lined]

    def explain(self, plan: Plan) -> Iterator[Item]:
        yield from (self.item_for(entry) for entry in self.sent if entry.message.tool_call_id != PAUSE.tool_call_id)
        for entry, line in self.older.lined:
            if entry.source:  # its tokens are those of the result that carries the line
                reason = "an older step, as one line"
                yield message_item(self.name, entry.position, entry.source, "shortened", reason, 0, line)

    def _usual_cost(self) -> int:
        """What the steps of each recent turn came to, at least. A turn that starts with that room need move nothing."""
        past = self.inputs.transcript
        edges = [*past.openings[-LOOP_USUAL_TURNS:], len(past.totals) - 1]
        if len(edges) < 2 or not self.inputs.request.tools:
            return 0
        return min([past.totals[end - 1] - past.totals[start + 1] for start, end in pairwise(edges)])

    @property
    def _newest(self) -> Unit:
        if not self._step_count:
            return []
        return Steps.of(self._loop).whole(self._step_count - 1)

    def _fitted(self, plan: Plan, room: int) -> list[Entry]:
        """The steps up to a point on a grid are cut, and then stay as they are until the later ones fill a batch."""
        inputs = self.inputs
        loop = self._loop
        steps = Steps.of(loop)
        batch = max(int(room * LOOP_BATCH_SHARE) - UNBATCHED_TOKENS, 1)
        total = loop.totals[self._steps_end]
        grid_point = total - (total - room - 1) % batch  # a whole batch follows the step that first overflows
        end = bisect_left(range(self._step_count), grid_point, 1, key=lambda step: loop.totals[steps.start(step)])
        is_newest_large = cost_of(self._newest, inputs.meter) > (room - batch) * (1 - tuning.OLDER_CALLS_SHARE)
        older_room = room if end == self._step_count and is_newest_large else room - batch + 1

        self.summary = self._summary_among_steps(plan, older_room)
        summary = self.summary or NO_SUMMARY
        summary_text = summary.message.content if summary.message else ""

        def fit_older() -> OlderSteps:
            return OlderStepsFitter(inputs, end).fit(older_room, summary_text, summary.room)

        key = (end, room, older_room, summary_text, summary.room, inputs.query, inputs.shows_refs)
        self.older = steps.remembered(OlderSteps, key, steps.start(end), fit_older)
        sent = [*self.older.entries, *loop.entries[steps.start(end) :]]
        if older_room < room and cost_of(sent, inputs.meter) < room // 2:
            # What was cut needs the batch's room too, which is worth more than the cache if half would be empty.
            self.older = OlderStepsFitter(inputs, self._step_count).fit(room, summary_text, summary.room)
            sent = [*self.older.entries, *loop.entries[self._steps_end :]]
        return [*loop.entries[: self._steps_start], *sent]

    def _summary_among_steps(self, plan: Plan, room: int) -> ShownSummary | None:
        if not reaches_into_loop(self.inputs, is_preparing=plan.is_preparing):
            return None
        wanted = summary_demand(self.inputs, plan.room, is_preparing=plan.is_preparing)
        return show_summary(self.inputs, max(min(wanted, int(room * tuning.OLDER_CALLS_SHARE)), 0))


def headroom(room: int) -> int:
    """The least that a request that may call tools leaves free, so that its first results move nothing."""
    return int(room * LOOP_LEVELS[0])
