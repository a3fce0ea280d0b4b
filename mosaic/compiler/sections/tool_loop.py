"""The tool loop section: the calls and results since the question."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from itertools import pairwise, zip_longest
from typing import TYPE_CHECKING

from mosaic import tuning
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.loop.older_steps import Settled, Settling, cost_of, fitted_step
from mosaic.compiler.loop.steps import Steps
from mosaic.compiler.reporting.report import Item
from mosaic.compiler.section import Section, message_item, quote_items
from mosaic.compiler.sections.summary import SummarySection
from mosaic.compiler.wire.repair import Entry, Unit, suffixed
from mosaic.values.messages import memoized

if TYPE_CHECKING:
    from mosaic.compiler.layout import Layout
    from mosaic.compiler.plan import Plan


class ToolLoopSection(Section):
    """A step is a call and its results, with any talk or notes since the step before.

    The newest step always stays, as does what comes before the first call and after the last results.
    """

    name, look = "tool loop", ("L", "#ccd671")
    required_as = "newest tool call"

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        loop = self._loop = inputs.loop
        self._count, self.cost = len(loop.calls), loop.totals[-1]
        self.calls = loop.call_positions
        self._first, self._last = (Steps.of(loop).start(n) for n in (0, self._count)) if loop.calls else (0, 0)
        self._other = self.cost - (loop.totals[self._last] - loop.totals[self._first])
        self._stated: Mapping[int, str] = {}
        self.settled = Settled([], 0)
        self.sent: list[Entry] = []

    def state(self, updates: Mapping[int, str], tokens: int) -> None:
        """Take on what other sections have to say after the results of each call."""
        self._stated = updates
        self._other += tokens
        self.cost += tokens

    @cached_property
    def least(self) -> int:
        return self._other + cost_of(fitted_step(self._newest, 0, self.inputs), self.inputs.meter)

    def allowance(self, room: int, others: int) -> int:
        """The part of `room` to set aside, when the other sections want `others` and not everything fits."""
        greatest = max(int(room * tuning.LOOP_LEVELS[-1]), room - others)
        expected = max(self.cost, min(self._usual_cost(), room * tuning.LOOP_LEVELS[-1]))
        for level in tuning.LOOP_LEVELS:
            if expected <= room * level:
                return int(room * level)
        newest = self._other + cost_of(self._newest, self.inputs.meter)
        if greatest < newest <= room * tuning.WHOLE_RESULT_SHARE:
            return int(room * tuning.WHOLE_RESULT_SHARE)
        return max(greatest, self.least)

    def fit(self, plan: Plan, offer: int) -> int:
        self.settled, plan[SummarySection].is_in_loop = Settled([], 0), False
        self.sent = self._loop.entries[:] if self.cost <= offer or not self._count else self._fitted(plan, offer)
        return offer  # the same for every step, so that the rest of the request stays as it was

    def write(self, layout: Layout) -> int:
        before, waiting, call = layout.raw, sorted(self._stated), 0
        for entry, following in zip_longest(self.sent, self.sent[1:]):
            message = entry.message
            call = entry.position if message.tool_calls else call
            ends_step = message.role == "tool" and (following is None or following.message.role != "tool")
            if ends_step and (due := bisect_right(waiting, call)):
                text, waiting = "".join(map(self._stated.__getitem__, waiting[:due])), waiting[due:]
                message = memoized(message, ("update", text), partial(suffixed, text=text))
            layout.add(message)
        return layout.raw - before

    def entries(self) -> list[Entry]:
        return self.sent

    def excerpted(self) -> Iterable[int]:
        return [
            *(entry.position for entry, _ in self.settled.lined),
            *(quote.position for quote in self.settled.recalled),
        ]

    def explain(self, plan: Plan) -> Iterator[Item]:
        yield from map(self.item_for, self.sent)
        sent = {entry.position for entry in self.sent}
        for (position, source, _, _), line in self.settled.lined:
            if source:  # its tokens are those of the result that carries the line
                sent.add(position)
                yield message_item(self.name, position, source, "shortened", "an older step, as one line", 0, line)
        unsent = (quote for quote in self.settled.recalled if quote.position not in sent)
        yield from quote_items(self, unsent, lambda _: "it bears on the latest steps")

    def _usual_cost(self) -> int:
        """What the steps of each recent turn came to, at least. A turn that starts with that room need move nothing."""
        past, turns = self.inputs.transcript, tuning.LOOP_USUAL_TURNS
        edges = [*past.openings[-turns:], len(past.totals) - 1]
        if len(edges) < 2 or not self.inputs.request.tools:
            return 0
        return min([past.totals[end - 1] - past.totals[start + 1] for start, end in pairwise(edges)])

    @property
    def _newest(self) -> Unit:
        return Steps.of(self._loop).whole(self._count - 1) if self._count else []

    def _fitted(self, plan: Plan, offer: int) -> list[Entry]:
        """The steps up to a point on a grid are settled, and stay as they are until the later ones fill a batch."""
        loop, steps, room = self._loop, Steps.of(self._loop), offer - self._other
        batch = max(int(room * tuning.LOOP_BATCH_SHARE) - tuning.UNBATCHED_TOKENS, 1)
        total = loop.totals[self._last]
        passed = total - (total - room - 1) % batch  # a whole batch follows the step that first overflows
        end = bisect_left(range(self._count), passed, 1, key=lambda step: loop.totals[steps.start(step)])
        is_large = cost_of(self._newest, self.inputs.meter) > (room - batch) * (1 - tuning.OLDER_CALLS_SHARE)
        settled_room = room if end == self._count and is_large else room - batch + 1
        summary, cap = plan[SummarySection].fit_in_loop(plan, settled_room)
        key = (end, room, settled_room, summary, cap, self.inputs.query, self.inputs.options.recall)
        if steps.kept[1] != key:
            least, most = tuning.BULK_TOKENS
            settling = Settling(self.inputs, end, min(max(int(room * tuning.BULK_SHARE), least), most))
            steps.kept = (steps.start(end), key, settling.fit(settled_room, summary, cap))
        self.settled = steps.kept[2]
        return [*loop.entries[: self._first], *self.settled.entries, *loop.entries[steps.start(end) :]]


def headroom(room: int) -> int:
    """What a request that may call tools leaves free, so that its first results unsettle nothing."""
    return int(room * tuning.LOOP_LEVELS[0])


SECTION = ToolLoopSection
