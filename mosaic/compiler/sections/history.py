"""The history section: the window of recent messages. It shares its room with the summary, earlier lines and recall."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING

from mosaic import tuning
from mosaic.compiler import wording
from mosaic.compiler.history.window import Window, WindowConstraint, Windows
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.reporting.report import Item
from mosaic.compiler.section import Section
from mosaic.compiler.sections.earlier import EarlierSection
from mosaic.compiler.sections.pinned import PinnedSection
from mosaic.compiler.sections.question import QuestionSection
from mosaic.compiler.sections.recall import RecallSection
from mosaic.compiler.sections.steps import StepsSection
from mosaic.compiler.sections.summary import SummarySection
from mosaic.compiler.sections.tool_loop import headroom
from mosaic.compiler.wire.repair import Entry

if TYPE_CHECKING:
    from mosaic.compiler.layout import Layout
    from mosaic.compiler.plan import Plan


class HistorySection(Section):
    name, look = "history", ("H", "#8dbcf2")
    share, takes_share, rank = (0.3, 1.0), True, 0

    window: Window

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.windows = Windows(inputs.transcript, inputs.first, inputs.budget)

    def need(self, enough: int) -> int:
        return self.windows.whole.cost

    def fit(self, plan: Plan, offer: int) -> int:
        windows, summary, recall = self.windows, plan[SummarySection], plan[RecallSection]
        self._would_fit, recall.quotes = windows.whole.cost <= offer, None
        earlier, steps = plan[EarlierSection], plan[StepsSection]
        earlier.clear()
        steps.clear()
        constraints = [WindowConstraint(windows.end, offer), *self._past_constraints(plan)]
        if windows.holds_all(constraints, masked=False):
            self.window = windows.whole
            return self.window.cost + summary.fit(plan, 0)
        spare = offer - windows.protected(offer)[1]
        aside = summary.fit(plan, spare)
        constraints = [WindowConstraint(end, room - aside) for end, room in constraints]
        if self.inputs.options.recall:
            wanted = steps.room_wanted(offer, drops=not windows.holds_all(constraints, masked=True))
            lines = min(wanted, max(spare - aside, (offer - aside) // 3))
            spare = max(spare - aside, lines)
            self._fit_in_grades(plan, [WindowConstraint(end, room - lines) for end, room in constraints], spare - lines)
        else:
            self.window = windows.place(constraints)
        used = self.window.cost + summary.cost + earlier.cost + (recall.quotes.cost if recall.quotes else 0)
        if self.inputs.options.recall and lines:
            steps.place(self.window, min(offer - aside + summary.cost - used, lines * 2))
        return used + steps.cost

    def write(self, layout: Layout) -> int:
        before, self._sent = layout.raw, self.entries()
        if self.window.partial:
            for entry in self._sent:
                layout.add(entry.message)
        elif self._sent:
            self._write_window(layout, self.window.start, self.window.mask_end)
        return layout.raw - before

    def explain(self, plan: Plan) -> Iterator[Item]:
        return map(self.item_for, self._sent)

    def entries(self) -> list[Entry]:
        start, mask_end, _, in_part = self.window
        transcript = self.inputs.transcript
        entries = transcript.masked[start:mask_end] + transcript.entries[mask_end:]
        return (
            [entry for _, entry in sorted((dict(enumerate(entries, start)) | dict(in_part)).items())]
            if in_part
            else entries
        )

    def why_absent(self, plan: Plan, position: int) -> str:
        """Why a message that the lens selects, and that could be sent, is not."""
        question, summary = self.inputs.selection.question, plan[SummarySection]
        if (self._sent and position > self._sent[0].position) or (question and position > question[0]):
            return "an earlier step of a turn that is too long"
        if self._would_fit:
            return "it gave way to an earlier turn's knowledge or state, and the window never goes back"
        if summary.message and summary.stored and position < summary.stored.end:
            return "older than the window; the summary covers it"
        return f"older than the window, and {plan[RecallSection].why_not()}"

    def _fit_in_grades(self, plan: Plan, constraints: list[WindowConstraint], spare: int) -> None:
        """Share the room between the window, earlier lines and recall. `spare` is what the latest exchanges leave.

        The split does not depend on the question, so it stays in the provider's cache. Only a question about the past
        whose matches lie well beyond recall's steady room takes more, for that one request.
        """
        inputs, earlier, recall, offer = self.inputs, plan[EarlierSection], plan[RecallSection], constraints[0].room
        base = max(min([offer + plan[QuestionSection].required, *(room for _, room in constraints[1:])]), 0)
        cap = partial(inputs.options.cap, "recall", plan.room)
        steady = min(base * tuning.STEADY_RECALL_SHARE, tuning.STEADY_RECALL_ROOT * math.sqrt(base))
        most = cap(max(steady, min(base * tuning.RECALL_SHARE, tuning.RECALL_TOKENS)))
        # With a summary, each move also costs a model call.
        windows = self.windows if plan[SummarySection].cap else self._steady_windows
        self._leave(plan, constraints, base, spare, min(int(steady), most), windows)
        if not (inputs.query and most and inputs.transcript.entries) or plan.is_preparing:
            return
        pinned = [inputs.transcript.index_of(position) for position in plan[PinnedSection].positions]
        pinned = [entry for entry in pinned if entry < self.windows.end]
        ranking, held = recall.ranking, plan.before_recall
        free, widest = offer - self.window.cost - earlier.cost - held, cap(max(most, base * tuning.WIDEST_RECALL_SHARE))
        wanted = min(int(widest * ranking.need), spare)
        price = base * tuning.PRICE_OF_THE_CACHE
        if (
            wanted > free * tuning.WORTH_THE_CACHE
            and ranking.need >= tuning.STRONG_NEED
            and price < tuning.MEANING_GAIN
        ):
            demand, gain = ranking.demand(self.window, [*earlier.quoted, *pinned], free, wanted)
            if gain > price:
                exact = Windows(inputs.transcript, inputs.first, 0)
                self._leave(plan, constraints[:1], base, spare, min(wanted, 2 * demand) + held, exact)
                free, most = offer - self.window.cost - earlier.cost - held, widest
        if ranking.need < 1 or "recall" in (inputs.options.shares or ()):
            recall.room = min(free, max(min(int(most * ranking.need), spare), min(most, tuning.LEAST_RECALL_ROOM)))
        else:
            recall.room = min(free, int(most * 1.5))
        recall.quotes = ranking.fill(self.window, {*earlier.quoted, *pinned}, recall.room)

    def _leave(
        self, plan: Plan, constraints: list[WindowConstraint], base: int, spare: int, recall: int, windows: Windows
    ) -> None:
        """Place the window and the earlier lines so that `recall` tokens stay free, unless standing rules need them."""
        earlier, keep_all = plan[EarlierSection], self.windows.holds_all(constraints, masked=True)

        def placed(aside: int) -> Window:
            narrowed = [WindowConstraint(end, room - min(aside, spare)) for end, room in constraints]
            return windows.place(narrowed, keep_all=keep_all)  # if masking keeps all the talk, only results give way

        usual = max((base - recall) * tuning.EARLIER_SHARE - plan[SummarySection].cap, 0)
        cap = self.inputs.options.cap("earlier", plan.room, self._beside_a_paste(usual, base - recall))
        standing_cap = min(max(int(base * tuning.STANDING_SHARE), tuning.LEAST_STANDING_ROOM), spare)
        standing_cap = min(standing_cap, self.inputs.options.cap("earlier", plan.room, standing_cap))
        narrowest = placed(recall + cap)
        standing = earlier.standing_room(narrowest.start, standing_cap)
        room = max(min(earlier.room_wanted(narrowest.start, cap), spare - recall), standing)
        self.window = narrowest if room == cap else placed(recall + room)
        end = min([self.window.start, *self.window.partial])
        room = min(max(room, earlier.standing_room(end, standing_cap)), constraints[0].room - self.window.cost)
        earlier.place(end, room, standing_cap)

    def _beside_a_paste(self, usual: float, room: int) -> float:
        """The room for earlier lines, less the quarters that the window needs to keep a large recent message."""
        transcript, least = self.inputs.transcript, max(room * tuning.PASTE_SHARE, 2 * tuning.EARLIER_MESSAGE_TOKENS)
        totals = transcript.masked_totals
        for entry in transcript.openings[-tuning.PASTE_EXCHANGES :]:
            left: float = room - (totals[-1] - totals[entry])
            if entry >= self.inputs.first and totals[entry + 1] - totals[entry] >= least and left >= 0:
                left -= self.inputs.budget * tuning.WINDOW_STEP_SHARE * tuning.GRADED_STEP_SHARE  # the grid's slack
                return max((share for share in (usual * n / 4 for n in range(5)) if share <= left), default=0)
        return usual

    @cached_property
    def _steady_windows(self) -> Windows:
        return Windows(self.inputs.transcript, self.inputs.first, int(self.inputs.budget * tuning.GRADED_STEP_SHARE))

    def _past_constraints(self, plan: Plan) -> list[WindowConstraint]:
        """What the other sections left for history in past turns, as this lens would have seen them."""
        turns = self.inputs.state.derived.past_turns
        if not turns:
            return []
        needs = [taken for section in plan.claimants if (taken := section.past_needs(turns, plan.room))]
        usable = plan.room - (headroom(plan.room) if plan.leaves_headroom else 0)
        return [
            WindowConstraint(self.inputs.transcript.index_of(turn.position), int(usable - sum(taken)))
            for turn, taken in zip(turns, zip(*needs, strict=True), strict=False)
        ]

    def _write_window(self, layout: Layout, start: int, mask_end: int) -> None:
        inputs, transcript = self.inputs, self.inputs.transcript
        totals, masked_totals, seams = transcript.totals, transcript.masked_totals, transcript.seams
        cost = masked_totals[mask_end] - masked_totals[start] + totals[-1] - totals[mask_end]
        for seam in seams[bisect_left(seams, start) :]:
            if transcript.shown[seam - 1].role == "tool":  # the transcript has counted a filler here; the layout will
                cost -= inputs.meter.message(wording.NO_REPLY)
        is_unchanged = start == mask_end == inputs.first and not (
            layout.attached or inputs.marks or inputs.state.messages.pins
        )
        # The system text and the tools are signed too, and the chat cannot tell whether they have changed.
        if transcript.thinking and is_unchanged and not inputs.risks_stale_thinking and self._was_sent_as_stored():
            cost += self._restore_thinking(-layout.plan.excess)
        messages = [entry.message for entry in self._sent]
        layout.add_run(messages, cost, [seam - start for seam in seams[bisect_right(seams, start) :]])

    def _restore_thinking(self, room: int) -> int:
        """Finished turns keep their signed thinking only while all that was signed with it is still as it was."""
        meter, start = self.inputs.meter, self.window.start
        signed = {index - start: message() for index, message in self.inputs.transcript.thinking.items()}
        extra = sum(meter.message(message) - meter.message(self._sent[i].message) for i, message in signed.items())
        if extra > room:
            return 0
        for index, message in signed.items():
            self._sent[index] = self._sent[index]._replace(message=message)
        return extra

    def _was_sent_as_stored(self) -> bool:
        """Whether, as far as the chat can tell, earlier requests showed this history just as it is stored."""
        state, frame, positions = self.inputs.state, self.inputs.frame, self.inputs.selection.history
        is_whole = not state.messages.first and len(positions) == positions[-1] + 1 - len(self.inputs.selection.system)
        is_reworded = frame.question or frame.slots_shown or self.inputs.lens.messages.max_chars is not None
        return is_whole and not is_reworded and not state.derived.past_turns


SECTION = HistorySection
