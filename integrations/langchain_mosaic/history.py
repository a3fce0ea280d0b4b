"""For `RunnableWithMessageHistory`. LangChain has deprecated its base class, so the package root does not import it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

from langchain_core.chat_history import BaseChatMessageHistory
from langchain_core.messages import BaseMessage

from langchain_mosaic.calls.models import LangChainCall
from langchain_mosaic.calls.runs import home_of
from langchain_mosaic.conversion.messages import from_langchain, to_langchain
from mosaic import ContextManager, InputError, Message, Store
from mosaic.adapters import (
    ChatId,
    Frame,
    Io,
    LensLike,
    OptionKeywords,
    Options,
    Session,
    Turn,
    awaiting,
    blocking,
    finish,
)
from mosaic.calls.templating import TextTemplate
from mosaic.lenses import EVERYTHING, as_lens
from mosaic.turns.questions import open_question
from mosaic.turns.syncing import clear_messages
from mosaic.turns.working_copies import state_of
from mosaic.views import memories_in

__all__ = ["MosaicChatMessageHistory"]

_NO_LIMIT = 10**9


class MosaicChatMessageHistory(BaseChatMessageHistory):
    """A chat that keeps everything, and whose `messages` are what the lens selects within `limit`.

    Each write is committed at once. With no store and no context, it either serves running turns or keeps a chat of
    its own.

    Args:
        *chat: A store and a chat's id, in either order, or a context. The next keywords say the same.
        store: Where the chat is kept.
        session_id: The chat's id in the store.
        user_id: The user whom the chat belongs to.
        context: A single chat, in the place of a store.
        limit: The most tokens of history to give. It does not cover the rest of the prompt. By default there is none.
        lens: What `messages` may show. The default is everything.
        **options: `model`, `counter`, `summarizer`, `embed` and the other options of `ContextManager.compile`.

    Attributes:
        session_id: The chat's id as a string, or None if it has none.

    Raises:
        InputError: There is a store without an id, an id without a store, or both a store and a context.
    """

    def __init__(
        self,
        *chat: Store | ContextManager | ChatId | None,
        store: Store | ContextManager | None = None,
        session_id: ChatId | None = None,
        user_id: ChatId | None = None,
        context: ContextManager | None = None,
        limit: int | None = None,
        lens: LensLike | None = None,
        **options: Unpack[OptionKeywords],
    ) -> None:
        home = home_of(store, context, *(part for part in chat if isinstance(part, Store | ContextManager)))
        chat_id = _id_in(home, [session_id, *(part for part in chat if part is not home)])
        self._session = Session(home, chat_id, user=user_id)
        self.session_id = self._session.chat_id
        self._lens = as_lens(lens)
        self._options = Options.of(limit, options)

    @property
    def context(self) -> ContextManager:
        """The whole chat. If it is in a store, this is a copy for reading."""
        return self._session.read()

    @property
    def messages(self) -> list[BaseMessage]:  # type: ignore[override]
        """What the lens selects within the limit. Raises `BudgetError` if what is required does not fit."""
        return finish(self._fitted(blocking))

    async def aget_messages(self) -> list[BaseMessage]:
        """Return `messages` without blocking the event loop."""
        return await self._fitted(awaiting)

    def add_messages(self, messages: Sequence[BaseMessage]) -> None:
        """Store messages at once: all of them, or none.

        Args:
            messages: LangChain's messages. If one is the user's, they begin a new turn.

        Raises:
            InputError: A message cannot be stored, or the chat belongs to another user.
        """
        new = from_langchain(messages)
        with self._turn(new) as context:
            context.add_messages(new)

    async def aadd_messages(self, messages: Sequence[BaseMessage]) -> None:
        """Store messages as `add_messages` does, without blocking the event loop."""
        new = from_langchain(messages)
        async with self._turn(new) as context:
            context.add_messages(new)

    def clear(self) -> None:
        """Forget the messages. Slots stay."""
        with self._turn() as context:
            clear_messages(context)

    async def _fitted(
        self, io: Io, question: Message | None = None, as_text: TextTemplate | None = None
    ) -> list[BaseMessage]:
        """Return the history that fits beside `question`, as messages or as the one message of `as_text`."""
        turn = self._turn()
        context = await io(turn.open, turn.aopen)
        if as_text is None and self._needs_no_compiling(context):
            return to_langchain(context.all_messages())
        options = self._options if self._options.limit is not None else replace(self._options, limit=_NO_LIMIT)
        # With no question to go by, a chat that waits for its reply is given as it stands.
        frame = Frame(question_follows=question is not None or open_question(context) is None)
        call = LangChainCall(context, self._lens, options, frame=frame, question=question)
        call.text_template = as_text
        await call.fit(io)
        await io(turn.commit, turn.acommit)  # summaries and embeddings are stored
        # The results of the newest calls are still to come, in the chain's next input.
        awaited = 0 if question else call.awaited_results
        return call.messages[: len(call.messages) - awaited]

    def _needs_no_compiling(self, context: ContextManager) -> bool:
        """Whether the history is simply all the messages: nothing cuts it, and nothing is sent beside it."""
        if self._options.limit is not None or self._lens is not EVERYTHING or self._options.recall == "user":
            return False
        has_slots = any(context.slots_by_persistence().values())
        return not (has_slots or context.get_knowledge() or memories_in(state_of(context)))

    def _turn(self, arriving: Sequence[Message] = ()) -> Turn:
        """Return the turn to add `arriving` in. A question begins the chat's next turn, unless one is running."""
        asks = any(message.role == "user" for message in arriving)
        return self._session.turn(advance=asks and not self._session.running())


def _id_in(home: Store | ContextManager | None, given: Sequence[Any]) -> ChatId | None:
    ids = [value for value in given if value is not None]
    if ids and home is None:
        raise InputError("session_id names a chat in a store. Pass store=Store() too, and share that store.")
    if len(ids) > 1 or (isinstance(home, Store) and not ids):
        raise InputError("A store holds many chats. Name one with session_id=.")
    return ids[0] if ids else None
