"""A chat whose messages a framework keeps, as in an agent's checkpoint. The rest of it is in a ledger beside them.

The ledger is JSON that only changes by deltas. `slots` are committed. `staged` lists the running turn's changes: a new
run clears it, and a finished run commits it, so a failed one leaves nothing and an interrupted one goes on. The rest is
derived data.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, count, islice, starmap
from operator import ne
from typing import Any, Generic, TypeVar

from mosaic.basics.caching import Guarded
from mosaic.chat.changes import AddKnowledge, Append, DropKnowledge, NextTurn, Pin, Rewrite, WriteSlot, apply_changes
from mosaic.chat.history import Log
from mosaic.chat.snapshot import (
    Record,
    dump_change,
    dump_derived,
    dump_embeddings,
    dump_portable_entry,
    load_change,
    load_derived,
    load_embeddings,
    load_portable_entry,
)
from mosaic.chat.state import ChatState, Derived, Summary
from mosaic.context.manager import ContextManager, context_from
from mosaic.errors import InputError, TransactionError
from mosaic.turns.turn import changes_of
from mosaic.values.checks import thaw
from mosaic.values.messages import Message, stamped
from mosaic.values.slots import SlotEntry

T = TypeVar("T")


class Ledger:
    """The stored record, and the deltas that start and end a run."""

    def __init__(self, record: Record | None) -> None:
        self.record = record or {}

    def merged(self, delta: Record) -> Record:
        """The record after a delta, whose `add` appends, so that parallel tools do not overwrite one another."""
        merged = {**self.record, **delta}
        if "add" in merged:
            merged["staged"] = [*merged.get("staged", ()), *merged.pop("add")]
        return merged

    def committed(self) -> Record | None:
        """The record once the framework has ended the run for good, if that changes it."""
        commit = self.record.get("commit")
        return {**self.record, **commit, "commit": None} if commit else None

    def opening(self, question_id: str | None, lender: ContextManager | None) -> Record:
        """The delta that starts a run: what a failed one staged is dropped, and turn-scoped values expire.

        A run that has nowhere to keep slots borrows those of the `lender`'s turn.
        """
        if not (lender or self._has_writes):
            return {}
        chat = NextTurn().apply(ChatState.empty()._replace(slots=self._slots))
        if lender:  # a user's slot that the lender lacks has been deleted
            chat = chat._replace(slots={**chat.slots_of("chat"), **lender._state.slots})
        return {"staged": [], "commit": None, "slots": _dump_slots(chat), "question": question_id}

    def unfinished_writes(self) -> set[tuple[str, str | None]]:
        """Where a run that never ended has written a slot: the id of the message before, and of the tool's call."""
        return set() if self.committed() else {(r["after"], r.get("call")) for r in self._staged if "slot" in r}

    def handed_on(self, question_id: str | None) -> Record:
        """The delta that starts another agent's run from this ledger. A run that hands over has not failed."""
        record = self.committed() or self.record
        if record.get("question") == question_id:
            return record
        ledger = Ledger(record)
        writes = [load_change(change) for change in ledger._staged if "slot" in change]
        ended = apply_changes(ChatState.empty()._replace(slots=ledger._slots), writes, "merge")
        slots = _dump_slots(NextTurn().apply(ended))
        return {**record, "staged": [], "commit": None, "slots": slots, "question": question_id}

    def joined(self, other: Ledger) -> Ledger:
        """With the slots that another run of the same turn has written more often, or alone."""
        record, theirs = self.committed() or self.record, (other.committed() or other.record).get("slots", {})
        slots = record.get("slots", {})
        newer = {
            n: entry for n, entry in theirs.items() if n not in slots or entry["writeCount"] > slots[n]["writeCount"]
        }
        return Ledger({**record, "slots": {**slots, **newer}}) if newer else self

    def closing(self, question_id: str | None, lender: ContextManager | None, chat: Callable[[], LedgerCopy]) -> Record:
        """The delta that ends a run. The commit waits in it, since later hooks may still fail the run."""
        if not self._has_writes:
            return {}
        if self.record.get("question") != question_id:  # the run never opened, so what is staged is a failed run's
            return {"commit": None}
        state = chat().opened
        if lender:
            self.return_to(lender)
            return {"slots": _dump_slots(state), "staged": [record for record in self._staged if "slot" not in record]}
        past_turns = dump_derived(NextTurn().apply(state).derived)["demands"]
        pins = {**self.record.get("pins", {}), **{r["pin"]: r["pinned"] for r in self._staged if "pin" in r}}
        return {"commit": {"staged": [], "slots": _dump_slots(state), "demands": past_turns, "pins": pins}}

    def return_to(self, lender: ContextManager) -> None:
        """Make the run's slot writes in the turn whose slots it has borrowed."""
        lender._apply(*(load_change(record) for record in self._staged if "slot" in record))

    @property
    def _has_writes(self) -> bool:
        return bool(self.record.get("staged") or self.record.get("slots"))

    @property
    def _slots(self) -> dict[str, SlotEntry]:
        return {name: load_portable_entry(entry) for name, entry in self.record.get("slots", {}).items()}

    @property
    def _staged(self) -> list[Record]:
        """In the order in which slots were written. Parallel tools' records arrive in the order of their calls."""
        return sorted(self.record.get("staged", ()), key=lambda record: record.get("write", {}).get("writeCount", 0))

    def _with_staged(self, chat: ChatState) -> ChatState:
        """Each change is applied after the message that it followed, which other hooks may have moved or removed."""
        history = chat.messages
        ends: dict[Any, int] = {None: 0}
        for record in (record for record in self._staged if "pin" not in record):
            if (after := record["after"]) not in ends:
                ends[after] = 0 if (position := history.position_of(after)) is None else position + 1
            chat = apply_changes(chat._replace(messages=history.up_to(ends[after])), [load_change(record)], "merge")
        return apply_changes(chat._replace(messages=history), [load_change(r) for r in self._staged if "pin" in r])


@dataclass
class _Step:
    """The slots as tools that run side by side have left them so far. The ledger has that only after all of them."""

    id: object = None
    slots: Mapping[str, SlotEntry] | None = None
    finished: set[object] = field(default_factory=set)


class Mirror(Guarded, Generic[T]):
    """A framework's list of messages as a history, kept between steps so that each is converted and counted once.

    It is only a cache: every use compares it with the list that it is given, so it can never show another's.
    `read` converts a message, given its index, and `mark` gives all of it that a prompt depends on.
    """

    _step: _Step

    def __init__(self, read: Callable[[T, int], Message], mark: Callable[[T], list[Any]]) -> None:
        super().__init__()
        self._read, self._mark = read, mark
        self._forget()

    def open(
        self,
        messages: Sequence[T],
        ledger: Ledger,
        embeddings: Mapping[str, str],
        *,
        staged: bool = True,
        call: tuple[object, object] = (None, None),
        stored: ContextManager | None = None,
    ) -> LedgerCopy:
        """A working copy of the chat. For a tool, `call` holds the ids of its step and of its call.

        `stored` is the same chat in a store, which knows its user.
        """
        with self._lock:
            step_id, call_id = call
            if step_id and (self._step.id != step_id or call_id in self._step.finished):  # the latter is a replay
                self._step = _Step(step_id)
            chat = self._follow(messages, embeddings)
            chat = chat._replace(slots=ledger._slots, derived=self._derived(ledger.record))
            chat = apply_changes(chat, list(starmap(Pin, ledger.record.get("pins", {}).items())))
            step = self._step if step_id else _Step()
        if stored:
            history = stored._state.messages
            chat = apply_changes(
                chat, [Pin(str(history[at].id), True) for at, pinned in history.pins.items() if pinned]
            )
            chat = chat._replace(user=stored._state.user, other_chats=stored._state.other_chats)
        return LedgerCopy(ledger._with_staged(chat) if staged else chat, ledger, self, step, call_id)

    def _forget(self) -> None:
        self._state = ChatState.empty()
        self._step = _Step()
        self._seen: list[list[Any]] = []
        self._verified: Mapping[str, Summary] = {}

    def _follow(self, messages: Sequence[T], stored: Mapping[str, str]) -> ChatState:
        """The chat with these messages and no slots. Each user message starts a turn."""
        differs = map(ne, map(self._mark, messages), self._seen)  # one at a time, or the garbage collector would run
        common = next(compress(count(), differs), min(len(messages), len(self._seen)))
        history = self._state.messages.up_to(common)
        turn, asked, new = (history[common - 1].turn or 0) if common else 0, bool(history.past_question()), []
        for index in range(common, len(messages)):
            message = self._read(messages[index], index)
            turn, asked = turn + (asked and message.role == "user"), asked or message.role == "user"
            new.append(stamped(message, turn, is_old=True))
        if common < len(self._seen):
            self._verified = {}
        self._seen[common:] = thaw(list(map(self._mark, messages[common:])))  # copies, so that a change in place shows
        known = self._state.embeddings
        if [embedding.key for embedding in known] != [key.partition(":")[0] for key in islice(stored, known.end)]:
            known = Log()
        embeddings = known.extended(load_embeddings(dict(islice(stored.items(), known.end, None))))
        self._state = self._state._replace(messages=history.extended(new), turn=turn, embeddings=embeddings)
        return self._state

    def _derived(self, record: Record) -> Derived:
        """What still holds of the ledger's derived data, since the framework may have edited the messages."""
        history = self._state.messages
        derived = load_derived(record, history)
        if (summarized := record.get("summarized")) and summarized[1] != _checksum(history.between(0, summarized[0])):
            derived = replace(derived, summaries={})
        if derived.summaries != self._verified:
            self._verified = derived.valid_for(history).summaries
        return replace(replace(derived, summaries={}).valid_for(history), summaries=self._verified)


class LedgerCopy:
    """One hook's or tool's working copy of the chat."""

    def __init__(self, chat: ChatState, ledger: Ledger, mirror: Guarded, step: _Step, call_id: object) -> None:
        self.opened = chat._replace(changes=Log())
        self.context = context_from(self.opened)
        self._ledger, self._mirror, self._step, self._call_id = ledger, mirror, step, call_id

    def finish(self, question_id: str | None) -> tuple[Record, Record]:
        """The ledger's delta, and the new embeddings. Both are empty if nothing changed."""
        opened, final, changes = self.opened, self.context._end(), changes_of(self.context)
        if self.context.transaction:
            raise TransactionError("A transaction from begin_turn() is still open. Commit or roll it back first.")
        if any(isinstance(change, Append | Rewrite) for change in changes):
            raise InputError(
                "An agent's messages belong to its graph, so a change through current_context() would be lost. "
                "Return Command(update={'messages': [...]}) instead."
            )
        with self._mirror._lock:
            own = [change for change in changes if isinstance(change, WriteSlot | AddKnowledge | DropKnowledge | Pin)]
            merged = apply_changes(opened._replace(slots=self._step.slots or opened.slots), own, "merge")
            self._step.slots = merged.slots
            self._step.finished.add(self._call_id)
        newest = opened.messages.newest()
        origin = {"after": newest and newest.id, "call": self._call_id}
        staged = [{**(dump_change(change) or {}), **origin} for change in merged.changes or ()]
        delta: Record = {"add": staged} if staged else {}
        if staged or self._ledger._has_writes:  # they belong to this question, and the run is not over after all
            wanted = {"question": question_id, "commit": None}
            delta |= {key: value for key, value in wanted.items() if self._ledger.record.get(key) != value}
        if final.derived.usage_ratios != opened.derived.usage_ratios:
            delta["usage_ratios"] = dict(final.derived.usage_ratios)
        if final.derived.summaries != opened.derived.summaries:
            delta |= {"summaries": dump_derived(final.derived)["summaries"], "summarized": None}
        return delta, dump_embeddings(final.embeddings.since(opened.embeddings.end))


def _dump_slots(chat: ChatState) -> Record:
    return {name: dump_portable_entry(entry) for name, entry in chat.slots.items()}


def _checksum(messages: Iterable[Message]) -> int:
    """How release 0.1.0 tied a checkpoint's summaries to its messages."""
    return zlib.crc32(
        "".join(f"{message.role} {message.content}" for message in messages).encode(errors="surrogatepass")
    )
