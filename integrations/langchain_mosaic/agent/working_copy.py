"""One hook's or tool's working copy of an agent's chat, whose changes become a delta of the ledger."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_mosaic.agent.ledger import Ledger
from langchain_mosaic.checkpoint import state_update
from mosaic import InputError, TransactionError
from mosaic.chat.changes import AddKnowledge, Append, Change, DropKnowledge, EditMemories, Pin, Rewrite, WriteSlot
from mosaic.chat.history import Log
from mosaic.chat.merging import apply_changes
from mosaic.chat.saved_changes import dump_change
from mosaic.chat.snapshot import Record, dump_derived, dump_embeddings
from mosaic.chat.state import ChatState
from mosaic.context.manager import context_from
from mosaic.turns.turn import changes_of
from mosaic.turns.working_copies import end_working_copy
from mosaic.values.slots import SlotEntry


@dataclass
class ToolStep:
    """The tools of one reply, which run side by side. The ledger learns of their writes only after all of them."""

    id: object = None
    slots: Mapping[str, SlotEntry] | None = None
    """The slots as the tools that have finished left them."""
    finished_calls: set[object] = field(default_factory=set)
    lock: threading.RLock = field(default_factory=threading.RLock)


class WorkingCopy:
    """A chat to read and write through `context`. `opened` is its state before any of those writes."""

    def __init__(self, chat: ChatState, ledger: Ledger, step: ToolStep, call_id: object) -> None:
        self.opened = chat._replace(changes=Log())
        self.context = context_from(self.opened)
        self._ledger = ledger
        self._step = step
        self._call_id = call_id

    def finish(
        self, question_id: str | None, reply_id: str | None = None, notes: Record | None = None
    ) -> dict[str, Any]:
        """End the copy, and return the update that stores its changes in the agent's state. It may be empty.

        A model call gives the id of its reply, and in `notes` anything else that it has for the ledger.
        """
        final = end_working_copy(self.context)
        changes = changes_of(self.context)
        if self.context.transaction:
            raise TransactionError("A transaction from begin_turn() is still open. Commit or roll it back first.")
        if any(isinstance(change, Append | Rewrite) for change in changes):
            raise InputError(
                "An agent's messages belong to its graph, so a change through current_context() would be lost. "
                "Return Command(update={'messages': [...]}) instead."
            )

        delta: Record = dict(notes or {})
        staged = self._staged(changes, reply_id)
        if staged:
            delta["add"] = staged
        if staged or self._ledger.has_writes:  # they belong to this question, and the run is not over after all
            wanted = {"question": question_id, "commit": None}
            delta |= {key: value for key, value in wanted.items() if self._ledger.record.get(key) != value}
        if final.derived.usage_ratios != self.opened.derived.usage_ratios:
            delta["usage_ratios"] = dict(final.derived.usage_ratios)
        if final.derived.summaries != self.opened.derived.summaries:
            delta |= {"summaries": dump_derived(final.derived)["summaries"], "summarized": None}
        return state_update(delta, dump_embeddings(final.embeddings.since(self.opened.embeddings.end)))

    def _staged(self, changes: Sequence[Change], reply_id: str | None) -> list[Record]:
        """Return the changes as the ledger stages them: on top of those of the step's other tools."""
        kinds = WriteSlot | AddKnowledge | DropKnowledge | Pin | EditMemories
        own = [change for change in changes if isinstance(change, kinds)]
        with self._step.lock:
            merged = apply_changes(self.opened._replace(slots=self._step.slots or self.opened.slots), own, "merge")
            self._step.slots = merged.slots
            self._step.finished_calls.add(self._call_id)
        newest = self.opened.messages.newest()
        origin = {"after": newest.id if newest else None, "call": self._call_id}
        if reply_id:
            origin["reply"] = reply_id
        return [{**(dump_change(change) or {}), **origin} for change in merged.changes or ()]
