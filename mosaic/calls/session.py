"""The session: which chat a call belongs to, and the turn that it opens or joins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol
from uuid import UUID
from weakref import WeakKeyDictionary, WeakSet

from mosaic.context.current import (
    HOW_TO_NAME_A_CHAT,
    OwnChat,
    enclosing_contexts,
    is_users_turn,
    may_have_lost_a_turn,
    now,
    running_context,
)
from mosaic.context.manager import ContextManager
from mosaic.errors import InputError, TransactionError
from mosaic.store.checkout import check_user
from mosaic.store.store import Store
from mosaic.turns.checkout import ContextCheckout
from mosaic.turns.syncing import add_in_turns
from mosaic.turns.turn import Turn
from mosaic.values import checks
from mosaic.values.messages import Message

ChatId = str | int | UUID
"""What may name a chat or a user. It is stored as a string."""


class ToolCalls(Protocol):
    """How a session learns of the tool calls of a framework's own agents, which run in no turn of Mosaic's."""

    def current(self) -> object | None:
        """An object that lives as long as the tool call that the caller is in, or `None` outside one."""

    def opening(self, call: object) -> Sequence[Message] | None:
        """The messages that a chat for the call starts with, or `None` if the caller needs no such chat yet."""


class Session:
    """Where a component's chats are kept, and which of them a call belongs to.

    A session with no home either serves running turns or keeps a chat of its own, according to its first use. It never
    does both, since its own chat would then be shared by every caller whose turn was out of sight. Inside an agent's
    tool, which may be serving any user, it has a new chat for each call of the tool.

    A call that names no chat raises `TransactionError` wherever its chat would be a guess:

    - Turns of two chats are open on its thread, or the turn of its task or thread has ended.
    - The session has a chat of its own, and the call is made inside a turn.
    - No turn is visible, but the session has served turns, or a turn was opened since it was made. Once it has a chat
      of its own, only turns that are still open count.

    Args:
        home: A store of many chats, a context that holds one, or `None`.
        chat_id: The chat of every call that names none.
        own_store: Whether a session with no home keeps a store in memory, so that calls can name their chats.
        user: The user that the chats belong to, for every call that names none.

    Raises:
        InputError: If `home` or an id is of the wrong kind.
    """

    def __init__(
        self,
        home: Store | ContextManager | None = None,
        chat_id: ChatId | None = None,
        *,
        own_store: bool = False,
        user: ChatId | None = None,
    ) -> None:
        if not isinstance(home, Store | ContextManager | None):
            raise InputError(
                f"Chats are kept in a Store or a ContextManager. Got {checks.brief(home)}. "
                "For a database, pass Store('sqlite:///chats.db')."
            )
        self.has_home = home is not None
        if home is None:
            home = Store() if own_store else _own_context()
        self.home = home
        self.chat_id = as_chat_id(chat_id)
        self.user = as_chat_id(user)
        self.serves_turns = False
        self.tool_calls: ToolCalls | None = None
        self._created = now()
        self._served: WeakSet[ContextManager] = WeakSet()
        # A tool call is known by the context that the tool runs in, or by what `tool_calls` gives.
        self._chat_by_tool_call: WeakKeyDictionary[object, ContextManager] = WeakKeyDictionary()
        self._tool_chats: WeakSet[ContextManager] = WeakSet()

    def running(self, chat_id: ChatId | None = None) -> ContextManager | None:
        """Find the running turn that a call belongs to.

        Args:
            chat_id: The chat that the call names, if it names one.

        Returns:
            The context of that turn, or of the tool call's own chat. `None` if the call must open a turn.

        Raises:
            InputError: If the chats are in a store, and nothing says which is meant.
            TransactionError: If a session with no home cannot tell whose call this is.
        """
        chat_id = as_chat_id(chat_id) or self.chat_id
        if isinstance(self.home, Store):
            return self._running_in_store(self.home, chat_id)
        tool_chat = self.chat_of_tool_call()
        if tool_chat:
            return running_copy_of(tool_chat) or tool_chat
        own = running_copy_of(self.home)
        if own or self.has_home:
            return own
        return self._running_unnamed(self.home)

    def turn(
        self,
        chat_id: ChatId | None = None,
        *,
        user: ChatId | None = None,
        advance: bool = True,
        again: bool | str = False,
        by_user: bool = False,
    ) -> Turn:
        """Make a call's turn. Inside a turn of the same chat, it commits into that turn.

        Args:
            chat_id: The chat that the call names, if it names one.
            user: The user that the call names, if it names one.
            advance: Whether this is the chat's next turn, and not more of the current one.
            again: True to take the place of the chat's last turn, or a message's id to take the place of that message's
                turn and all later ones.
            by_user: Whether the application holds it in a `with` block of its own, which may span a `yield`.

        Returns:
            The turn, not yet opened.

        Raises:
            InputError: If the chat is not named or is not this session's, or if `again` has no store to work on.
            TransactionError: If a session with no home cannot tell whose call this is.
        """
        home = self.running(chat_id) or self.home
        chat_id = as_chat_id(chat_id) or self.chat_id
        user = as_chat_id(user) or self.user
        if isinstance(self.home, ContextManager):
            self._name_the_chat(chat_id)
        if isinstance(home, Store):
            return Turn(home._checkout(chat_id, user, again=again), advance=advance, by_user=by_user)
        if again:
            raise InputError("Only a store can run a turn again, and not inside another turn. Pass store=Store().")
        check_user(chat_id or "", home._state.user or None, user)
        return Turn(ContextCheckout(home), advance=advance, by_user=by_user)

    def claim(self) -> None:
        """Make sure that the session's stored chat exists, so that it has its owner before it has a message."""
        if isinstance(self.home, Store) and self.running() is None:
            self.home._claim(self.chat_id, self.user)

    def read(self) -> ContextManager:
        """Return the live context or, from a store, a copy that refuses writes. It raises as `running` does."""
        home = self.running() or self.home
        if isinstance(home, ContextManager):
            return home
        return _read_only(home.load(str(self.chat_id), user=self.user))

    async def aread(self) -> ContextManager:
        """The async form of `read`."""
        home = self.running() or self.home
        if isinstance(home, ContextManager):
            return home
        return _read_only(await home.aload(str(self.chat_id), user=self.user))

    def chat_of_tool_call(self) -> ContextManager | None:
        """The chat of the call that `tool_calls` says is running, or `None` if the caller needs no such chat."""
        if self.tool_calls is None:
            return None
        call = self.tool_calls.current()
        if call is None:
            return None
        if call in self._chat_by_tool_call:
            return self._chat_by_tool_call[call]
        opening = self.tool_calls.opening(call)
        if opening is None or self._is_in_a_turn():
            return None
        return self._start_tool_chat(call, opening)

    def _start_tool_chat(self, call: object, opening: Sequence[Message] = ()) -> ContextManager:
        chat = _own_context()
        if opening:
            add_in_turns(chat, opening)
        self._chat_by_tool_call[call] = chat
        self._tool_chats.add(chat)
        return chat

    def _is_in_a_turn(self) -> bool:
        """Whether a running turn says which chat is meant."""
        if self.has_home and isinstance(self.home, ContextManager):
            return running_copy_of(self.home) is not None
        return running_context() is not None

    def _running_in_store(self, store: Store, chat_id: str | None) -> ContextManager | None:
        if chat_id is not None:
            return next((context for context in enclosing_contexts() if context._chat == (store.key, chat_id)), None)
        running = running_context()
        if running and (not self.has_home or _is_kept_in(store, running)):
            return running
        raise InputError(
            "This call does not say which chat it belongs to. Pass a session_id; in LangChain, with a config such as "
            "{'configurable': {'session_id': 'alice'}}, where 'thread_id' works too."
        )

    def _running_unnamed(self, own: ContextManager) -> ContextManager | None:
        """The context that a session with no home is to use in place of its `own` chat, if any."""
        running = running_context()
        has_own_chat = any(own._state.progress)
        if running is None:
            if self.serves_turns or may_have_lost_a_turn(self._created, ended_too=not has_own_chat):
                raise TransactionError(f"No turn is visible here, so this call has no chat. {HOW_TO_NAME_A_CHAT}")
            return None
        if running not in self._served and not self._commits_to_a_tool_chat(running):
            if is_in_a_tool(running):  # what runs there must not land between the call and its result
                self._start_tool_chat(running)
            elif has_own_chat:
                raise TransactionError(
                    f"This component has a chat of its own, so it cannot also serve running turns. {HOW_TO_NAME_A_CHAT}"
                )
            self.serves_turns = not has_own_chat
            self._served.add(running)
        return self._chat_by_tool_call.get(running, running)

    def _commits_to_a_tool_chat(self, context: ContextManager) -> bool:
        parent = context._parent
        return parent is not None and (parent in self._tool_chats or self._commits_to_a_tool_chat(parent))

    def _name_the_chat(self, chat_id: str | None) -> None:
        """Give a context's one chat the first id that a call names, and refuse any other."""
        self.chat_id = self.chat_id or chat_id
        if chat_id not in (None, self.chat_id):
            raise InputError(
                f"A ContextManager holds one chat, and this one is {self.chat_id!r}, not {chat_id!r}. "
                "Pass a Store to serve several."
            )


def is_in_a_tool(running: ContextManager) -> bool:
    """Whether a running context is an agent's, as one of the agent's tools sees it."""
    newest = running._state.messages.newest(lambda message: message.role != "system")
    if newest is None or not newest.tool_calls:
        return False
    return newest.turn == running.turn_count and not is_users_turn(running)


def context_for_query(given: ContextManager | None = None) -> ContextManager:
    """Find the chat for a component that only reads one, such as a template.

    Args:
        given: The context that the component was given, if any.

    Returns:
        `given`, as its running turn sees it. Without one, the running turn's context, or else a new, empty one.

    Raises:
        TransactionError: If no context is given, and it is unclear which running turn is meant.
    """
    if given:
        return running_copy_of(given) or given
    return running_context() or ContextManager()


def running_copy_of(home: ContextManager) -> ContextManager | None:
    """The innermost running context that is `home` or commits to it."""
    for context in enclosing_contexts():
        ancestor: ContextManager | None = context
        while ancestor and ancestor is not home:
            ancestor = ancestor._parent
        if ancestor:
            return context
    return None


def as_chat_id(value: object) -> str | None:
    """A chat's or a user's id as the string that is stored."""
    if not isinstance(value, ChatId | None):
        raise InputError(f"A chat's or a user's id must be a string, an integer or a UUID. Got {checks.brief(value)}.")
    if value is None:
        return None
    return checks.name("A chat's id", str(value))


def _is_kept_in(store: Store, context: ContextManager) -> bool:
    if not isinstance(context._chat, tuple):
        return False
    store_key, _ = context._chat
    return bool(store_key == store.key)


def _own_context() -> ContextManager:
    context = ContextManager()
    context._chat = OwnChat()
    return context


def _read_only(context: ContextManager) -> ContextManager:
    context._end()
    return context
