"""The ledger: what an agent's checkpoint holds of a chat beside its messages.

It is JSON, and changes only by deltas. Released checkpoints have these keys:

- `slots`, `pins`: what finished runs have committed.
- `staged`: the running turn's changes. A new run clears them and a finished run commits them, so an interrupted run
  goes on. Each names the message that it came `after`, and the tool's `call` that made it.
- `question`: the id of the user message that the staged changes belong to.
- `commit`: the delta that ends a run. It waits here until the graph ends, since later hooks may still fail the run.
- `summaries`, `demands`, `usage_ratios`: derived data.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mosaic import ContextManager
from mosaic.chat.changes import NextTurn, Pin, apply_changes
from mosaic.chat.saved_changes import dump_portable_entry, load_change, load_portable_entry
from mosaic.chat.snapshot import Record, dump_derived
from mosaic.chat.state import ChatState
from mosaic.turns.working_copies import resume_changes, state_of
from mosaic.values.slots import SlotEntry


class Ledger:
    """The stored record, and the deltas that start and end a run.

    An agent whose slots live elsewhere, in a store or in an enclosing turn, has that chat as its `slot_home`.
    """

    def __init__(self, record: Record | None) -> None:
        self.record = record or {}

    @property
    def has_writes(self) -> bool:
        return bool(self.record.get("staged") or self.record.get("slots"))

    @property
    def slots(self) -> dict[str, SlotEntry]:
        """The committed slots."""
        return {name: load_portable_entry(entry) for name, entry in self.record.get("slots", {}).items()}

    @property
    def pins(self) -> list[Pin]:
        """The committed pins."""
        return [Pin(message_id, pinned) for message_id, pinned in self.record.get("pins", {}).items()]

    def merged(self, delta: Record) -> Record:
        """Return the record after a delta. Its `add` appends to `staged`, so that parallel tools lose no write."""
        merged = {**self.record, **delta}
        if "add" in merged:
            merged["staged"] = [*merged.get("staged", ()), *merged.pop("add")]
        return merged

    def committed(self) -> Record | None:
        """Return the record with its waiting commit applied, or None if no commit is waiting."""
        commit = self.record.get("commit")
        if not commit:
            return None
        return {**self.record, **commit, "commit": None}

    def opening(self, question_id: str | None, slot_home: ContextManager | None) -> Record:
        """Return the delta that starts a run: what a failed one staged is dropped, and turn-scoped values expire."""
        if not (slot_home or self.has_writes):
            return {}
        chat = NextTurn().apply(self._chat_of_slots())
        if slot_home:  # a user's slot that the home lacks has been deleted
            chat = chat._replace(slots={**chat.slots_of("chat"), **state_of(slot_home).slots})
        return {"staged": [], "commit": None, "slots": _dump_slots(chat), "question": question_id}

    def unfinished_writes(self) -> set[tuple[str, str | None]]:
        """Return where a run that never ended wrote a slot: the ids of the message before, and of the tool's call."""
        if self.committed():
            return set()
        return {(write["after"], write.get("call")) for write in self._staged_writes()}

    def handed_on(self, question_id: str | None) -> Record:
        """Return the delta that starts another agent's run from this ledger. A run that hands over has not failed."""
        record = self.committed() or self.record
        if record.get("question") == question_id:
            return record
        ledger = Ledger(record)
        writes = [load_change(write) for write in ledger._staged_writes()]
        ended = apply_changes(ledger._chat_of_slots(), writes, "merge")
        slots = _dump_slots(NextTurn().apply(ended))
        return {**record, "staged": [], "commit": None, "slots": slots, "question": question_id}

    def joined(self, other: Ledger) -> Ledger:
        """Return this ledger with the slots that another run of the same turn has written more often, or alone."""
        record = self.committed() or self.record
        other_record = other.committed() or other.record
        slots = record.get("slots", {})
        newer = {}
        for name, entry in other_record.get("slots", {}).items():
            if name not in slots or entry["writeCount"] > slots[name]["writeCount"]:
                newer[name] = entry
        if not newer:
            return self
        return Ledger({**record, "slots": {**slots, **newer}})

    def closing(
        self, question_id: str | None, slot_home: ContextManager | None, final_state: Callable[[], ChatState]
    ) -> Record:
        """Return the delta that ends a run. With a `slot_home`, the run's slot writes are made there."""
        if not self.has_writes:
            return {}
        if self.record.get("question") != question_id:  # the run never opened, so what is staged is a failed run's
            return {"commit": None}
        state = final_state()
        if slot_home:
            self.write_slots_to(slot_home)
            return {"slots": _dump_slots(state), "staged": [change for change in self._staged if "slot" not in change]}
        demands = dump_derived(NextTurn().apply(state).derived)["demands"]
        new_pins = {change["pin"]: change["pinned"] for change in self._staged if "pin" in change}
        pins = {**self.record.get("pins", {}), **new_pins}
        return {"commit": {"staged": [], "slots": _dump_slots(state), "demands": demands, "pins": pins}}

    def write_slots_to(self, slot_home: ContextManager) -> None:
        """Make the run's slot writes in the chat that its slots came from."""
        resume_changes(slot_home, self._staged_writes())

    def with_staged(self, chat: ChatState) -> ChatState:
        """Apply each staged change after the message that it followed, which other hooks may have moved or removed."""
        history = chat.messages
        ends: dict[Any, int] = {None: 0}
        pins = []
        for change in self._staged:
            if "pin" in change:  # a pin may name any message, so it needs them all
                pins.append(load_change(change))
                continue
            after = change["after"]
            if after not in ends:
                position = history.position_of(after)
                ends[after] = 0 if position is None else position + 1
            chat = apply_changes(chat._replace(messages=history.up_to(ends[after])), [load_change(change)], "merge")
        return apply_changes(chat._replace(messages=history), pins)

    @property
    def _staged(self) -> list[Record]:
        """The staged changes, in the order of writing. Those of parallel tools arrive in the order of their calls."""
        return sorted(self.record.get("staged", ()), key=lambda change: change.get("write", {}).get("writeCount", 0))

    def _staged_writes(self) -> list[Record]:
        return [change for change in self._staged if "slot" in change]

    def _chat_of_slots(self) -> ChatState:
        return ChatState.empty()._replace(slots=self.slots)


def _dump_slots(chat: ChatState) -> Record:
    return {name: dump_portable_entry(entry) for name, entry in chat.slots.items()}
