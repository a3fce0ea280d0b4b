"""`Memories`: an application's way to the notes about one user."""

from __future__ import annotations

import builtins
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from enum import Enum
from typing import TYPE_CHECKING, Any, NoReturn

from mosaic.basics.flows import awaiting, blocking, finish
from mosaic.chat.memories import AddNote, ForgetNote, edited_id
from mosaic.chat.merging import erasure_conflict
from mosaic.errors import InputError
from mosaic.lenses import LensLike, as_lens
from mosaic.store.arguments import checked_id
from mosaic.store.backend import Backend
from mosaic.store.memory_link import messages_behind
from mosaic.store.memory_records import ChatReading, MemoryRecords
from mosaic.values import checks
from mosaic.values.memories import Memory, MemorySource, checked_text, comparable, new_memory
from mosaic.values.times import Zone, in_zone, zone_named

if TYPE_CHECKING:
    from mosaic.store.learning import Learned, Learner

Expiry = datetime | timedelta | None


class _Unchanged(Enum):
    EXPIRY = "unchanged"


class Memories:
    """The notes about one user, which are sent in each of their chats. Get it from `Store.memories`.

    Any number of threads, tasks and processes may change one user's memories at once, and none conflicts. Every method
    raises `StoreError` if the database cannot be used.

    Args:
        backend: Where the store keeps its data.
        user: The user's id.

    Attributes:
        user: The user's id.
    """

    def __init__(self, backend: Backend, user: str) -> None:
        self._backend = backend
        self.user = user

    def add(self, text: str, *, expires: Expiry = None, source: tuple[str, str] | None = None) -> Memory:
        """Keep a note. If the user already has one that says the same, no second one is made.

        Args:
            text: One short statement that stands alone, of up to 1,000 characters.
            expires: When to stop sending it: a `timedelta` from now, or a `datetime`, in UTC if it has no zone.
            source: The ids of the stored chat and message that it came from. Erasing either then erases the note.

        Returns:
            The memory.

        Raises:
            InputError: The text is blank or too long, `expires` is no time, or the user has no message `source`.
            ConflictError: The source was erased meanwhile.
        """
        note = new_memory(text, None, expires=_expiry(expires))
        reading = None
        end = 0
        if source is not None:
            note = replace(note, source=_checked_source(source))
            reading, end = self._read_source(source)

        def write(records: MemoryRecords) -> Memory:
            if reading and not reading.still_holds(records, end):
                raise erasure_conflict("chat")
            old = records.read()
            new = AddNote(note).applied_to(old)
            records.replace(old, new)
            return new.notes[(old.with_text(note.text) or note).id]

        return self._backend.write_memories(self.user, write)

    def list(self) -> builtins.list[Memory]:
        """List the user's memories.

        Returns:
            Those that have not expired, oldest first.
        """
        return self._backend.memories(self.user).current(datetime.now(UTC))

    def edit(self, memory_id: str, text: str, *, expires: Expiry | _Unchanged = _Unchanged.EXPIRY) -> Memory:
        """Give a memory another text. It keeps its id and its source, and its old text is erased.

        The messages behind the old text are kept out of recall, as by `forget`, so that they do not contradict it.

        Args:
            memory_id: The memory's `id`.
            text: The new text, of up to 1,000 characters.
            expires: A new expiry, as for `add`, or `None` for none. By default the expiry stays as it is.

        Returns:
            The edited memory.

        Raises:
            InputError: The user has no such memory, the text is blank or too long, or `expires` is no time.
        """
        checks.name("A memory's id", memory_id)
        changes: dict[str, Any] = {"text": checked_text(text), "stated_at": datetime.now(UTC)}
        if not isinstance(expires, _Unchanged):
            changes["expires"] = _expiry(expires)

        note = self._backend.memories(self.user).notes.get(memory_id)
        if note is None or note.has_expired(datetime.now(UTC)):
            raise InputError(f"This user has no memory {checks.brief(memory_id)}. Use an `id` that list() gives.")
        edited = replace(note, **changes)
        outdated = []
        if comparable(edited.text) != comparable(note.text):
            outdated = messages_behind(self._backend, self.user, note, new_text=edited.text)

        def write(records: MemoryRecords) -> bool:
            old = records.read()
            if old.notes.get(memory_id) != note:
                return old.notes.get(memory_id) == edited  # as when only a commit's acknowledgement was lost
            new = old.with_note(edited)
            if outdated:
                new = ForgetNote(edited_id(memory_id), tuple(outdated)).applied_to(new)
            records.replace(old, new)
            return True

        if not self._backend.erase_in_memories(self.user, write):  # it has changed meanwhile
            return self.edit(memory_id, text, expires=expires)
        return edited

    def forget(self, memory_id: str) -> bool:
        """Erase a memory, and keep the messages that it came from out of recall, summaries and the history tools.

        Those messages stay in their chats. To erase one, use `ContextManager.remove_message`.

        Args:
            memory_id: The memory's `id`.

        Returns:
            Whether the user had the memory.
        """
        note = self._backend.memories(self.user).notes.get(checks.name("A memory's id", memory_id))
        if note is None:
            return False
        forgetting = ForgetNote(memory_id, tuple(messages_behind(self._backend, self.user, note)))

        def write(records: MemoryRecords) -> Memory | None:
            now = records.read().notes.get(memory_id)
            if now is not None and now == note:
                records.apply([forgetting])
            return now

        now = self._backend.erase_in_memories(self.user, write)
        if now is not None and now != note:  # it was replaced meanwhile, and so has further sources
            return self.forget(memory_id)
        return True

    def learn(self, llm: Any, *, lens: LensLike | None = None, timezone: str | Zone | None = None) -> Learned:
        """Have a model read the user's messages that it has not read yet, and add, replace or retire notes.

        Call it in a background task or a job queue. It holds no lock while the model works, and several workers may
        run it at once. Each batch of messages is stored whole or not at all. If the model's reply is of no use, the
        `mosaic.learn` logger warns, no note changes, and the next call reads those messages again.

        Args:
            llm: A chat model of LangChain or LlamaIndex, or a function from a request's text to the reply's. An
                error that it raises is passed on.
            lens: If given, only the messages that pass its `roles`, `tags` and `filter` are read.
            timezone: The user's time zone, as a name such as "Europe/Oslo" or a `ZoneInfo`. It decides which day a
                message's "tomorrow" is, and when a note's last day ends. The default is UTC.

        Returns:
            The notes that were `added`, `replaced` and `removed`, how many `messages` were read, and `is_complete`,
            which is False if some are left for another call.

        Raises:
            InputError: `llm` is no model or function, or the lens or the time zone is faulty.
        """
        return finish(self._learner(llm, lens, timezone).run(blocking))

    async def aadd(self, text: str, *, expires: Expiry = None, source: tuple[str, str] | None = None) -> Memory:
        """Keep a note, as `add` does, without blocking the event loop.

        Args:
            text: One short statement that stands alone, of up to 1,000 characters.
            expires: When to stop sending it: a `datetime`, or a `timedelta` from now.
            source: The ids of the stored chat and message that it came from.

        Returns:
            The memory.
        """
        return await self._backend.runner.run(lambda: self.add(text, expires=expires, source=source))

    async def alist(self) -> builtins.list[Memory]:
        """List the user's memories without blocking the event loop.

        Returns:
            Those that have not expired, oldest first.
        """
        return await self._backend.runner.run(self.list)

    async def aedit(self, memory_id: str, text: str, *, expires: Expiry | _Unchanged = _Unchanged.EXPIRY) -> Memory:
        """Give a memory another text, as `edit` does, without blocking the event loop.

        Args:
            memory_id: The memory's `id`.
            text: The new text, of up to 1,000 characters.
            expires: A new expiry, or `None` for none. By default the expiry stays as it is.

        Returns:
            The edited memory.
        """
        return await self._backend.runner.run_slow(lambda: self.edit(memory_id, text, expires=expires))

    async def aforget(self, memory_id: str) -> bool:
        """Erase a memory, as `forget` does, without blocking the event loop.

        Args:
            memory_id: The memory's `id`.

        Returns:
            Whether the user had the memory.
        """
        return await self._backend.runner.run_slow(lambda: self.forget(memory_id))

    async def alearn(self, llm: Any, *, lens: LensLike | None = None, timezone: str | Zone | None = None) -> Learned:
        """Have a model read the user's new messages, as `learn` does, without blocking the event loop.

        Args:
            llm: A chat model of LangChain or LlamaIndex, or a function, async or not, from text to text.
            lens: If given, only the messages that pass its `roles`, `tags` and `filter` are read.
            timezone: The user's time zone, as a name such as "Europe/Oslo" or a `ZoneInfo`. It decides which day a
                message's "tomorrow" is, and when a note's last day ends. The default is UTC.

        Returns:
            What `learn` returns.
        """
        return await self._learner(llm, lens, timezone).run(awaiting)

    def _learner(self, llm: Any, lens: LensLike | None, timezone: str | Zone | None) -> Learner:
        from mosaic.store.learning import Learner

        checks.model("llm", llm, "invoke", "complete")
        zone = UTC if timezone is None else zone_named("timezone", timezone)
        return Learner(self._backend, self.user, llm, as_lens(lens).messages, zone)

    def _read_source(self, source: tuple[str, str]) -> tuple[ChatReading, int]:
        """The source's chat as it is now, and the position after the source."""
        chat_id, message_id = source
        erasures = self._backend.read_memories(self.user, lambda records: records.erasure_counts(chat_id))
        if found := self._backend.peek(chat_id, self.user):
            extent, state = found
            position = state.messages.position_of(message_id)
            if position is not None:
                return ChatReading(extent, erasures), position + 1
        raise InputError(
            f"This user has no stored message {checks.brief(message_id)} in chat {checks.brief(chat_id)}. "
            "Add the memory once the message's turn has ended."
        )

    def __repr__(self) -> str:
        return f"<Memories of {self.user!r}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("Memories cannot be pickled. Give a job the user's id, and call store.memories(user) in it.")


def _checked_source(source: object) -> MemorySource:
    if not isinstance(source, tuple | list) or len(source) != 2:
        raise InputError(f"source must be (a chat's id, a message's id). Got {checks.brief(source)}.")
    chat_id, message_id = source
    return MemorySource(checked_id(chat_id), checks.name("A message's id", message_id))


def _expiry(expires: object) -> datetime | None:
    if expires is None:
        return None
    if isinstance(expires, datetime):
        return in_zone(expires, UTC)
    if not isinstance(expires, timedelta):
        raise InputError(f"expires must be a datetime, a timedelta or None. Got {checks.brief(expires)}.")
    try:
        return datetime.now(UTC) + expires
    except OverflowError:
        raise InputError(f"expires is too far away: {expires}. For a memory that never expires, pass None.") from None
