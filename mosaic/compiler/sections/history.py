"""The history section: it claims the room of all history's tiers, and sends the window of recent messages."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from mosaic.compiler import wording
from mosaic.compiler.history.arranging import Arrangement, Arranger, Offer, TodayNote
from mosaic.compiler.history.window import Window, WindowConstraint, cost_from
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.reporting.report import Item
from mosaic.compiler.section import Section
from mosaic.compiler.sections.memories import MemoriesSection
from mosaic.compiler.sections.pinned import PinnedSection
from mosaic.compiler.sections.question import QuestionSection
from mosaic.compiler.sections.today import TodaySection
from mosaic.compiler.sections.tool_loop import ToolLoopSection, headroom
from mosaic.compiler.shorten import without_refs
from mosaic.compiler.wire.repair import Entry
from mosaic.values.messages import Message

if TYPE_CHECKING:
    from mosaic.compiler.layout import Layout
    from mosaic.compiler.plan import Plan

_USEFUL_RECALL_ROOM = 60


class HistorySection(Section):
    """The summary, earlier, recall and steps sections claim no room: each sends its part of `arrangement`."""

    name = "history"
    look = ("H", "#8dbcf2")
    share = (0.3, 1.0)
    takes_share = True
    rank = 0

    arrangement: Arrangement

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self._arranger = Arranger(inputs)

    @property
    def window(self) -> Window:
        return self.arrangement.window

    def gather(self, plan: Plan, calls: Sequence[int]) -> None:
        """Note whether the request needs a note on today's date even if all of history fits."""
        inputs = self.inputs
        today = plan[TodaySection]
        new_days = inputs.transcript.new_days
        spans_days = today.change_of_day or (new_days and new_days[-1] >= inputs.first)
        tells_of_user = inputs.options.recall == "user" or plan[MemoriesSection].has_notes
        is_sure = spans_days or tells_of_user or plan[PinnedSection].has_unselected
        self._today_cost = today.cost if is_sure else 0

    def need(self, enough: int) -> int:
        return self._arranger.whole_cost + self._today_cost

    def fit(self, plan: Plan, offer: int) -> int:
        self._would_fit = self.need(offer) <= offer
        today = plan[TodaySection]
        self.arrangement = self._arranger.arrange(
            Offer(
                tokens=offer,
                past_turns=self._past_constraints(plan),
                plan_room=plan.room,
                question=plan[QuestionSection].required,
                before_recall=plan.before_recall,
                pinned=plan[PinnedSection].positions,
                summary_in_loop=plan[ToolLoopSection].summary,
                today=TodayNote(today.cost, today.steady_cost, is_sure=bool(self._today_cost)),
                is_preparing=plan.is_preparing,
            )
        )
        self._entries = self.window.entries(self.inputs.transcript)  # now, since later requests change the transcript
        is_cut = self.window.partial or self.window.mask_end > self.window.start
        if is_cut and not self.inputs.shows_refs:
            self._entries = list(map(without_refs, self._entries))
        return self.arrangement.cost

    def write(self, layout: Layout) -> int:
        before = layout.raw
        self._sent = list(self._entries)
        if self.window.partial:
            for message in self._messages():
                layout.add(message)
        elif self._sent:
            self._write_whole_window(layout)
        return layout.raw - before

    def explain(self, plan: Plan) -> Iterator[Item]:
        return map(self.item_for, self._sent)

    def entries(self) -> list[Entry]:
        return self._entries

    def shows_dates(self, plan: Plan) -> bool:
        return bool(self.window.new_days(self.inputs.transcript))

    def why_absent(self, plan: Plan, position: int) -> str:
        """Why the request lacks a message that the lens selects, and that could be sent."""
        is_after_window_start = self._sent and position > self._sent[0].position
        if is_after_window_start or position > self.inputs.asked:
            return "an earlier step of a turn that is too long"
        if self._would_fit:
            return "it gave way to an earlier turn's knowledge or state, and the window never goes back"
        if self.inputs.forgotten.has(self.inputs.state.messages[position]):
            return "older than the window, and not quoted, since a memory that it told of was forgotten"
        summary = plan.summary
        if summary.message and summary.stored and position < summary.stored.end:
            return "older than the window; the summary covers it"
        return f"older than the window, and {self._why_not_recalled()}"

    def _why_not_recalled(self) -> str:
        recalled = self.arrangement.recalled
        if not self.inputs.options.recall:
            return "recall is off"
        if not self.inputs.query:
            return "there is no question to recall by"
        if recalled.ranking and not recalled.ranking.need:
            return "the new message asks nothing of the past"
        if recalled.room < _USEFUL_RECALL_ROOM:
            return "too little room is left for recall"
        return "not among the best matches for the question"

    def _past_constraints(self, plan: Plan) -> list[WindowConstraint]:
        """What the other sections left for history in past turns, as this lens would have seen them."""
        turns = self.inputs.state.derived.past_turns
        if not turns:
            return []
        by_section = [section.past_needs(turns, plan.room) for section in plan.claimants]
        by_turn = zip(*filter(None, by_section), strict=True)
        usable = plan.room
        if plan.leaves_headroom:
            usable -= headroom(plan.room)
        return [
            WindowConstraint(self.inputs.transcript.index_of(turn.position), int(usable - sum(taken)))
            for turn, taken in zip(turns, by_turn, strict=False)
        ]

    def _messages(self) -> list[Message]:
        """The messages of the entries that are sent, with a note wherever the day changes."""
        transcript = self.inputs.transcript
        messages = [entry.message for entry in self._sent]
        for entry in self.window.new_days(transcript):
            from_end = entry - len(transcript.entries)
            messages[from_end] = transcript.dated(entry, self._sent[from_end])
        return messages

    def _write_whole_window(self, layout: Layout) -> None:
        """Add the window in one piece, since the transcript has counted it and knows where it needs joining."""
        transcript = self.inputs.transcript
        start = self.window.start
        seams = transcript.seams
        cost = cost_from(transcript, start, self.window.mask_end)
        count = self.inputs.meter.message
        for counted, sent in zip(transcript.masked[start : self.window.mask_end], self._sent, strict=False):
            if sent is not counted:  # it has lost its ref
                cost += count(sent.message) - count(counted.message)
        for seam in seams[bisect_left(seams, start) :]:
            if transcript.shown[seam - 1].role == "tool":  # the transcript has counted a filler here; the layout will
                cost -= self.inputs.meter.message(wording.NO_REPLY)
        if transcript.thinking and self._keeps_signed_thinking(layout):
            cost += self._restore_thinking(-layout.plan.excess)
        layout.add_run(self._messages(), cost, [seam - start for seam in seams[bisect_right(seams, start) :]])

    def _keeps_signed_thinking(self, layout: Layout) -> bool:
        """Finished turns keep their signed thinking only while all that was signed with it is still as it was."""
        inputs = self.inputs
        # The system text and the tools are signed too, and the chat cannot tell whether they have changed.
        if inputs.risks_stale_thinking:
            return False
        is_uncut = self.window.start == self.window.mask_end == inputs.first
        has_additions = layout.attached or inputs.transcript.new_days or inputs.marks or inputs.state.messages.pins
        has_had_memories = inputs.memories.notes or inputs.memories.changed_at
        return is_uncut and not (has_additions or has_had_memories) and self._was_sent_as_stored()

    def _was_sent_as_stored(self) -> bool:
        """Whether, as far as the chat can tell, earlier requests showed this history just as it is stored."""
        inputs = self.inputs
        positions = inputs.selection.history
        has_no_gap = len(positions) == positions[-1] + 1 - len(inputs.selection.system)
        is_whole = has_no_gap and not inputs.state.messages.first
        is_reworded = inputs.frame.question or inputs.frame.slots_shown or inputs.lens.messages.max_chars is not None
        return is_whole and not is_reworded and not inputs.state.derived.past_turns

    def _restore_thinking(self, room: int) -> int:
        """Put the signed thinking back into the messages if `room` holds it all, and give the tokens that it adds."""
        count = self.inputs.meter.message
        thinking = self.inputs.transcript.thinking
        signed = {entry - self.window.start: make_message() for entry, make_message in thinking.items()}
        extra = sum(count(message) - count(self._sent[index].message) for index, message in signed.items())
        if extra > room:
            return 0
        for index, message in signed.items():
            self._sent[index] = self._sent[index]._replace(message=message)
        return extra
