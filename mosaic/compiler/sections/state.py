"""The state section: the slots that the lens selects."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from mosaic.basics.allocator import pack
from mosaic.chat.state import PastTurnUsage
from mosaic.compiler import wording
from mosaic.compiler.reporting.report import Fate, Item
from mosaic.compiler.section import CountedText, Section, call_before
from mosaic.values.slots import SlotEntry

if TYPE_CHECKING:
    from mosaic.compiler.plan import Plan

UNSEEN_SLOTS_SHARE = 0.1  # allowed for slots that the lens selected in an earlier turn, and that are unset since


class StateSection(Section):
    """Static slots are required, and transient ones take what room is left."""

    name = "state"
    look = ("St", "#f3d264")
    share = (0.0, 1.0)
    takes_share = True
    rank = 2
    is_expendable = True
    required_as = "static slots"

    def gather(self, plan: Plan, calls: Sequence[int]) -> None:
        lens = self.inputs.lens
        slots = self.inputs.state.slots
        self._static: dict[str, str] = {}
        self._transient: dict[str, str] = {}
        self._late: dict[int, dict[str, str]] = {}
        names = slots if lens.all_slots else lens.slot_names(slots).values()
        for name in sorted(set(names).difference(self.inputs.frame.slots_shown)):
            entry = slots.get(name)
            if entry and entry.visible:
                self._place(name, entry, calls)
        self.required = self._cost([*self._static.values()])
        self.updates = {call: wording.section(wording.STATE, [*late.values()]) for call, late in self._late.items()}

    def need(self, enough: int) -> int:
        if not self._transient:
            return 0
        return self._cost([*self._static.values(), *self._transient.values()]) - self.required

    def past_needs(self, turns: Sequence[PastTurnUsage], room: int) -> list[float] | None:
        if not (self.inputs.lens.all_slots or self.inputs.lens.slots):
            return None
        most = self.required + room * UNSEEN_SLOTS_SHARE
        return [min(turn.slots * self.inputs.rough_to_real, most) for turn in turns]

    def fit(self, plan: Plan, offer: int) -> int:
        count = self.inputs.count
        transient = self._transient
        tags = 0
        if transient and not self._static:  # otherwise they are among the required tokens
            tags = sum(map(count, wording.STATE))
        self._chosen, used = pack(transient, lambda name: count(transient[name]), offer - tags, skips=len(transient))
        return used + tags if self._chosen else 0

    def text(self, plan: Plan) -> CountedText:
        entries = [*self._static.values(), *map(self._transient.__getitem__, self._chosen)]
        return CountedText(wording.section(wording.STATE, entries), self._cost(entries))

    def explain(self, plan: Plan) -> Iterator[Item]:
        inputs = self.inputs
        selected = set(inputs.lens.slot_names(inputs.state.slots).values())
        for name, entry in inputs.state.slots.items():
            if not entry.present:
                continue
            text = ""
            tokens = 0
            if entry.visible and entry.text:
                text = entry.text
                tokens = inputs.scaled(inputs.meter.text(wording.entry(wording.label(name), text)))
            fate, reason = self._fate(name, entry, name in selected)
            yield Item(self.name, f"slot {name}", fate, reason, tokens, text)

    def _cost(self, entries: list[str]) -> int:
        return sum(map(self.inputs.count, [*entries, *wording.STATE])) if entries else 0

    def _place(self, name: str, newest: SlotEntry, calls: Sequence[int]) -> None:
        """State each of the slot's values where it came: with the question, or after a call."""
        values: dict[int | None, str | None] = {}
        entry: SlotEntry | None = newest
        while entry and None not in values:
            values.setdefault(call_before(calls, entry.position), entry.text if entry.visible else None)
            entry = entry.previous
        with_question = self._static if newest.persistence == "static" else self._transient
        stated = None
        for call, text in reversed(values.items()):
            if text != stated:
                entries = with_question if call is None else self._late.setdefault(call, {})
                entries[name] = wording.entry(wording.label(name), wording.NO_VALUE if text is None else text)
            stated = text

    def _fate(self, name: str, entry: SlotEntry, is_selected: bool) -> tuple[Fate, str]:
        if not entry.visible:
            return "left out", "internal" if entry.persistence else "restored without its persistence: declare the slot"
        if name in self.inputs.frame.slots_shown:
            return "kept", "printed by the template"
        if not is_selected:
            return "cut by the lens", "the lens does not select it"
        if entry.data is None:
            return "left out", "its value is None"
        if any(name in late for late in self._late.values()):
            return "kept", "stated after the tool result that changed it"
        if entry.persistence == "static" or name in self._chosen:
            return "kept", str(entry.persistence)
        return "cut by the budget", "transient, and there is no room"
