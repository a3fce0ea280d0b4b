"""An agent's thread in a store: its messages are copied there after each run, and its slots live there.

The ledger's `kept` names the store, and each version of a thread's message that the store has had. So a message that
is missing there was erased. Its `lent` lists the stored messages that the thread never had: they go into each request
of a run, and not into the agent's state, whose every new message is streamed.
"""

from __future__ import annotations

import json
import threading
import zlib
from collections.abc import Mapping, Sequence
from itertools import dropwhile, takewhile
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage
from langchain_core.runnables import ensure_config

from langchain_mosaic._compat import running_checkpointer
from langchain_mosaic.agent.ledger import Ledger
from langchain_mosaic.agent.mirror import read_whole
from langchain_mosaic.agent.nesting import outer_namespace
from langchain_mosaic.calls.runs import current_run, ids_in, only_id_in, user_in
from langchain_mosaic.checkpoint import LEDGER, ledger_in
from langchain_mosaic.conversion.messages import write_message
from mosaic import ContextManager, Message, Store
from mosaic.adapters import Io, Session, in_thread
from mosaic.basics.caching import BoundedCache
from mosaic.turns.syncing import add_from_thread, advance_to, lent_to_thread, preamble_of

_keeping = [threading.Lock() for _ in range(64)]  # agents that run side by side all bring the same question
_written: BoundedCache[object, tuple[list[Message], list[BaseMessage]]] = BoundedCache(200_000)


class StoredThread:
    """The chat that the running call's config names."""

    def __init__(self, store: Store) -> None:
        configurable = ensure_config()["configurable"]
        self._store, self._store_mark = store, zlib.crc32(store.key.encode())
        self._session = Session(store, only_id_in(ids_in(configurable), current_run()), user=user_in(configurable))

    async def read(self, io: Io, question_id: str | None) -> ContextManager:
        """The chat in the turn of this question."""
        turn = self._session.turn(advance=False)
        advance_to(context := await io(turn.open, turn.aopen), question_id)
        return context

    async def erasures(self, io: Io, chat: ContextManager, thread: Sequence[BaseMessage], ledger: Ledger) -> list[Any]:
        """The changes that take from the thread what has been removed or edited in the store."""
        kept = self._kept_in(ledger)
        stored = {message.id: message for message in chat.all_messages()} if kept else {}
        gone = {message.id for message in thread if message.id in kept} - stored.keys()
        if gone and self._session.chat_id:  # a rewind only displaces messages, and a thread may go back to them
            versions = await io(self._store.versions, in_thread(self._store.versions), self._session.chat_id)
            gone -= {message.id for version in versions for message in version.all_messages()}
        shared = ((stored[m.id], m) for m in thread if m.id in stored and _mark(m) in kept.get(m.id, ()))
        edited = [_as_kept(own) for own, message in shared if not _agrees(own, message)]
        return [*(RemoveMessage(str(message_id)) for message_id in gone), *edited]

    def lending(self, chat: ContextManager, thread: Sequence[BaseMessage], ledger: Ledger) -> dict[str, Any]:
        """The ledger's note of what a run borrows, and of where the chat then ended."""
        is_resent = any(message.type == "ai" for message in dropwhile(_is_no_question, thread))
        lent = lent_to_thread(chat, [m.id for m in thread], self._kept_in(ledger), has_replies=is_resent)
        return {"lent": lent, "began_after": next((message.id for message in chat.recent(1)), None)}

    def keep(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """Store a finished run, and give the ledger's note of it."""
        thread, ledger = state["messages"], ledger_in(state)
        with _keeping[hash(self._session.chat_id) % len(_keeping)], self._session.turn(advance=False) as chat:
            whole = with_lent(thread, chat, state)
            add_from_thread(
                chat,
                [message.id for message in whole],
                lambda index: read_whole(whole[index], index),
                began_after=ledger.record.get("began_after"),
                has_siblings=bool(outer_namespace()),
            )
            ledger.write_slots_to(chat)
            if not running_checkpointer():
                return {}
            kept, stored = self._kept_in(ledger), {message.id: message for message in chat.all_messages()}
        for message in (message for message in thread if message.id in stored):
            if _mark(message) not in kept.get(message.id, ()) and _agrees(stored[message.id], message):
                kept.setdefault(message.id, []).append(_mark(message))
        return {"kept": [self._store_mark, json.dumps(kept, separators=(",", ":"))]}  # as text, no hook need walk it

    def _kept_in(self, ledger: Ledger) -> dict[str | None, list[int]]:
        store_mark, kept = ledger.record.get("kept") or (None, "")
        return dict(json.loads(kept)) if store_mark == self._store_mark else {}


def with_lent(
    thread: Sequence[BaseMessage], chat: ContextManager | None, state: Mapping[str, Any]
) -> Sequence[BaseMessage]:
    """The thread, with the stored messages that its run has borrowed in their places."""
    if not (chat and (lent := (state.get(LEDGER) or {}).get("lent"))):
        return thread
    stored, whole = chat.all_messages(), list(thread)
    places = {message.id: index for index, message in enumerate(stored)}
    for first, last, following in reversed(lent):
        if first in places and last in places:
            place = next((index for index, message in enumerate(whole) if message.id == following), 0)
            whole[place:place] = _all_as_kept(stored[places[first] : places[last] + 1])
    preamble = {message.content for message in preamble_of(stored)}
    repeated = {m.id for m in takewhile(_is_no_question, thread) if m.id not in places and m.text in preamble}
    return [message for message in whole if message.id not in repeated] if repeated else whole


def without_input(thread: Sequence[BaseMessage], ledger: Ledger) -> dict[str, Any]:
    """The update that takes a refused run's input out of the thread, where the checkpointer has already put it."""
    asked = ledger.record.get("question")
    given = takewhile(lambda message: message.type in ("human", "system") and message.id != asked, reversed(thread))
    return {"messages": [RemoveMessage(str(message.id)) for message in given]}


def _is_no_question(message: BaseMessage) -> bool:
    return message.type != "human"


def _all_as_kept(stored: list[Message]) -> list[BaseMessage]:
    """Those of the last run are not converted again."""
    known, written = _written.get(stored[0].id) or ([], [])
    written = written[: len(stored)] if known[: len(stored)] == stored[: len(known)] else []
    written = [*written, *map(_as_kept, stored[len(written) :])]
    return _written.put(stored[0].id, (stored, written), len(stored))[1]


def _as_kept(message: Message) -> BaseMessage:
    return write_message(message).model_copy(update={"id": message.id})


def _agrees(stored: Message, message: BaseMessage) -> bool:
    return stored.content == (message.content if isinstance(message.content, str) else read_whole(message, 0).content)


def _mark(message: BaseMessage) -> int:
    return zlib.crc32(str(message.content).encode(errors="replace"))
