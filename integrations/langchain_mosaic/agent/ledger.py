"""The ledger: what an agent's checkpoint holds of a chat beside its messages.

It is JSON, and changes only by deltas. Released checkpoints have these keys:

- `slots`, `pins`: what finished runs have committed.
- `staged`: the running turn's changes. They are committed when its run ends or the next one starts, so an interrupted
  run goes on. Each names the message that it came `after`, and the tool's `call` or the model's `reply` that made it.
- `question`: the id of the user message that the staged changes belong to.
- `commit`: the delta that ends a run. It waits here until the graph ends, since later hooks may still fail the run.
- `kept`, `first_input`: what a store has been given of the thread, and the run's first user message.
- `erasures`: the store's counts of the chat's erasures when the run began.
- `ended_with`: the ids in the thread when the last run ended, as JSON text. It is unset while a run is unfinished.
- `opened_by_input`: whether the thread's opening system text came with a run's input, and was not put there before.
- `began_with`: for a node of another graph, how often each slot had been written when its visit began.
- `retrieves`: whether the run's next model call is to search for its question.
- `added_later`: the tokens that later middleware added to the last request.
- `summaries`, `demands`, `usage_ratios`: derived data.
"""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from mosaic import ConflictError, ContextManager
from mosaic.chat.changes import NextTurn, Pin
from mosaic.chat.memories import AddNote
from mosaic.chat.merging import OnConflict, apply_changes
from mosaic.chat.saved_changes import dump_portable_entry, load_change, load_portable_entry
from mosaic.chat.saved_memories import load_edit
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
    def write_counts(self) -> dict[str, int]:
        """How often each slot has been written, staged writes included."""
        record = self.committed() or self.record
        counts = {name: entry["writeCount"] for name, entry in record.get("slots", {}).items()}
        return counts | {write["slot"]: write["write"]["writeCount"] for write in Ledger(record).staged_writes()}

    @property
    def pins(self) -> list[Pin]:
        """The committed pins."""
        return [Pin(message_id, pinned) for message_id, pinned in self.record.get("pins", {}).items()]

    @property
    def ended_with(self) -> set[str | None] | None:
        """The ids in the thread when the last run ended, or None if that run has not ended."""
        text = self.record.get("ended_with")
        return None if text is None else set(json.loads(text))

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
        """Return the delta that starts a run. Turn-scoped values and knowledge expire.

        If the last run never ended, its tools' results are still in the thread, so what they wrote is kept too.
        """
        if not (slot_home or self.has_writes):
            return {}
        delta = {"commit": None, "question": question_id, "pins": self._pins_with_staged()}
        if slot_home is None:
            ended, _ = _applied_unless_overtaken(self._chat_of_slots(), self.staged_writes())
            return {**delta, "staged": [], "slots": _dump_slots(NextTurn().apply(ended))}

        home = state_of(slot_home)
        chat = NextTurn().apply(self._chat_of_slots())
        # A user's slot that the home lacks has been deleted.
        chat = chat._replace(slots={**chat.slots_of("chat"), **home.slots})
        lasting = [w for w in self.staged_writes() if load_portable_entry(w["write"]).lifecycle != "turn-scoped"]
        waiting = [write for write in lasting if home.messages.position_of(reply_id_of(write)) is None]
        _, unstored = _applied_unless_overtaken(home, waiting, "merge user slots")
        unstored += [change for change in self.staged_memories() if home.messages.position_of(change["after"]) is None]
        return {**delta, "staged": unstored, "slots": _dump_slots(chat)}

    def without_slots(self) -> Ledger:
        """Return this ledger without its slots, and without the changes that its last run has staged."""
        return Ledger({**self.record, "slots": {}, "staged": []})

    def handed_on(self, question_id: str | None, slot_home: ContextManager | None) -> Record:
        """Return the delta that starts another agent's run from this ledger. In the same turn, the run goes on."""
        ledger = Ledger(self.committed() or self.record)
        is_same_turn = ledger.record.get("question") == question_id
        if is_same_turn and (slot_home is None or ledger.record.get("staged")):
            return ledger.record
        return {**ledger.record, "question": question_id, **ledger.opening(question_id, slot_home)}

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

    def contested_with(self, other: Ledger) -> set[str]:
        """Return the slots that this visit and another have both written, each without seeing the other's write."""
        own = self._writes_of_visit()
        return {name for name, writes in other._writes_of_visit().items() if writes & own.get(name, set())}

    def _writes_of_visit(self) -> dict[str, set[int]]:
        """Return the numbers of the writes that the visit has made to each slot."""
        before = self.record.get("began_with")
        if before is None:
            return {}
        return {name: set(range(before.get(name, 0), count)) for name, count in self.write_counts.items()}

    def closing(self, question_id: str | None, slot_home: ContextManager | None, state: ChatState) -> Record:
        """Return the delta that ends a run, whose chat is `state`. With a `slot_home`, its writes are made there."""
        # If the run never opened, what is staged waits for the next that does.
        if self.record.get("question") != question_id:
            return {"commit": None}
        if slot_home:
            resume_changes(slot_home, self.staged_writes())
            return {"slots": _dump_slots(state), "staged": [change for change in self._staged if "slot" not in change]}
        demands = dump_derived(NextTurn().apply(state).derived)["demands"]
        pins = self._pins_with_staged()
        return {"commit": {"staged": [], "slots": _dump_slots(state), "demands": demands, "pins": pins}}

    def with_staged(self, chat: ChatState) -> ChatState:
        """Apply each staged change after the message that it followed, which other hooks may have moved or removed."""
        history = chat.messages
        ends: dict[Any, int] = {None: 0}
        pins = []
        for change in self._staged:
            if "pin" in change:  # a pin may name any message, so it needs them all
                pins.append(load_change(change))
                continue
            if source_of_note(change) is not None:  # a new memory is seen once the store has it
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

    def staged_writes(self) -> list[Record]:
        """Return the staged changes that write a slot."""
        return [change for change in self._staged if "slot" in change]

    def staged_memories(self) -> list[Record]:
        """Return the staged changes to the user's memories, which only a store keeps."""
        return [change for change in self._staged if "memory" in change]

    def _pins_with_staged(self) -> Record:
        staged = {change["pin"]: change["pinned"] for change in self._staged if "pin" in change}
        return {**self.record.get("pins", {}), **staged}

    def _chat_of_slots(self) -> ChatState:
        return ChatState.empty()._replace(slots=self.slots)


def _applied_unless_overtaken(
    chat: ChatState, writes: list[Record], on_conflict: OnConflict = "merge"
) -> tuple[ChatState, list[Record]]:
    """Return the chat after the writes, and those that were made. One that conflicts must not fail every later run."""
    made = []
    for write in writes:
        with suppress(ConflictError):
            chat = apply_changes(chat, [load_change(write)], on_conflict)
            made.append(write)
    return chat, made


def reply_id_of(write: Record) -> Any:
    """Return the id of the reply that a staged write belongs to. A tool's write comes straight after that reply."""
    return write.get("reply") or write["after"]


def source_of_note(change: Record) -> str | None:
    """Return the id of the message that a staged change makes a memory of, or None if it makes none."""
    if "memory" not in change:
        return None
    edit = load_edit(json.loads(change["memory"]))
    if isinstance(edit, AddNote) and edit.note.source:
        return edit.note.source.message_id
    return None


def _dump_slots(chat: ChatState) -> Record:
    return {name: dump_portable_entry(entry) for name, entry in chat.slots.items()}
