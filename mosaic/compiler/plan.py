"""The plan: the sections of one request, and how the room is shared between them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import TypeVar, cast

from mosaic.basics.allocator import Claim, allocate
from mosaic.compiler.history.arranging import Arrangement
from mosaic.compiler.history.summary import ShownSummary
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.section import Section
from mosaic.compiler.sections import SECTIONS
from mosaic.compiler.sections.history import HistorySection
from mosaic.compiler.sections.question import QuestionSection
from mosaic.compiler.sections.tool_loop import ToolLoopSection, headroom

SMALL_STATE_SHARE = 0.1  # transient slots this small are worth more than the last quotes
UPDATES_SHARE = 0.25  # past this, restating what changed in a loop is cheaper than listing each change

S = TypeVar("S", bound=Section)


class Plan:
    """A request's sections. `fit` gives each its room; if the required parts alone do not fit, they are all it has.

    A section may read another, as `plan[HistorySection]`, and never changes it.
    """

    room: int
    """The budget less the constant sections: the one figure that is the same on every turn."""
    excess: int
    """How many tokens too many it would take to send everything."""
    is_minimal: bool
    """Whether only the required parts are left."""
    leaves_headroom: bool
    """Whether room is set aside for tool calls that may follow."""
    cuts_in_loop: bool
    """Whether this request may differ from the one before it in the same tool loop by more than the new step."""
    before_recall: int
    """The tokens of transient slots that recall must leave free."""

    def __init__(self, inputs: Inputs, *, is_preparing: bool = False) -> None:
        self.inputs = inputs
        self.is_preparing = is_preparing
        self._by_kind = {kind: kind(inputs) for kind in SECTIONS}
        self.sections = list(self._by_kind.values())
        self.claimants = sorted([section for section in self.sections if section.share], key=attrgetter("rank"))
        self._loop = self[ToolLoopSection]
        # What changed during the tool loop is stated where it happened or, if that takes too much, with the question.
        self._restates_updates = not self._gather(self._loop.calls)
        if self._restates_updates:
            self._gather([])

    def __getitem__(self, kind: type[S]) -> S:
        return cast(S, self._by_kind[kind])

    @property
    def history(self) -> Arrangement:
        """What the request shows of the finished turns, once it is fitted."""
        return self[HistorySection].arrangement

    @property
    def summary(self) -> ShownSummary:
        """The request's summary, whether it stands before the window or in the tool loop."""
        return self._loop.summary or self.history.summary

    def fit(self, budget: int) -> None:
        """Share `budget` tokens: first the required parts, then the tool loop, and then the other sections by rank."""
        loop = self._loop
        constant = sum([section.required for section in self.sections if section.is_constant])
        self.room = max(budget - constant, 1)
        free = budget - self._required - self[QuestionSection].filler_cost
        self.is_minimal = free <= (loop.least if loop.cost else 0)

        needs = self._needs(free)
        expendable = sum([need for section, need in needs.items() if section.is_expendable])
        wanted = sum(needs.values()) - expendable
        self.excess = loop.cost + wanted + expendable - free

        may_call_tools = bool(self.inputs.request.tools or loop.cost or self.inputs.transcript.ids.any_used)
        self.leaves_headroom = may_call_tools and self.excess > expendable
        outgrew_headroom = loop.cost > headroom(free) or wanted <= free
        self.cuts_in_loop = self._restates_updates or (self.excess > 0 and outgrew_headroom)
        for_loop = loop.allowance(free, wanted) if self.leaves_headroom else loop.cost
        free = max(free - loop.fit(self, for_loop), 0)

        self.before_recall = expendable if expendable <= free * SMALL_STATE_SHARE else 0
        allocate(free, [self._claim(section, need, free) for section, need in needs.items()])

    def shown_whole(self) -> set[int]:
        """The positions of the messages that are sent as messages, uncut."""
        entries = (entry for section in self.sections for entry in section.entries())
        return {entry.position for entry in entries if entry.source and not entry.cut}

    def _needs(self, free: int) -> dict[Section, int]:
        """What each claimant wants. None need count beyond its least share, or beyond what those before it leave."""
        needs: dict[Section, int] = {}
        for section in self.claimants:
            least, _ = section.shares()
            needs[section] = section.need(max(int(free * least), free - sum(needs.values())))
        return needs

    def _claim(self, section: Section, need: int, room: int) -> Claim:
        least, greatest = section.shares()
        return Claim(min(need, int(room * least)), int(room * greatest), partial(section.fit, self))

    def _gather(self, calls: Sequence[int]) -> bool:
        """Let the sections collect their content, and say whether there is room to state updates after these calls."""
        updates: dict[int, str] = {}
        for section in self.sections:
            section.gather(self, calls)
            for call, text in section.updates.items():
                updates[call] = updates.get(call, "") + text
        self._required = sum([section.required for section in self.sections])
        cost = sum([self.inputs.count(text) + 1 for text in updates.values()])
        if cost and not self._has_room_for_updates(cost, len(updates)):
            return False
        self._loop.carry_updates(updates, cost)
        return True

    def _has_room_for_updates(self, cost: int, count: int) -> bool:
        """Whether the updates take a modest share of the room, or nothing needs cutting, within each section's cap."""
        room = self.inputs.budget - self._required
        needs = {section: section.need(room) for section in self.claimants}
        for section, need in needs.items():
            _, greatest = section.shares()
            passes_cap = greatest < 1 and need + cost > room * greatest
            if section.updates and passes_cap and not section.is_expendable:
                return False
        everything = sum(needs.values()) + self._loop.cost + cost
        return cost <= (room - self._loop.least) * UPDATES_SHARE or everything <= room + count
