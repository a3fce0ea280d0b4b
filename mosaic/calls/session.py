"""The session: which chat a call belongs to, and the turn that it opens or joins."""

from __future__ import annotations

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
from mosaic.store.backend import check_user
from mosaic.store.store import Store
from mosaic.turns.checkout import ContextCheckout
from mosaic.turns.turn import Turn
from mosaic.values import checks

ChatId = str | int | UUID


class Session:
    """Where a component's chats are: in a store, in a given context, or, with no `home`, wherever it is first used.

    One with no home either serves running turns or keeps a chat of its own. It never does both, since its own chat
    would then be shared by every caller whose turn was out of sight. With `own_store`, it keeps a store instead.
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
        self.home = home or (Store() if own_store else _own_context())
        self.chat_id, self.user = as_chat_id(chat_id), as_chat_id(user)
        self.has_home = home is not None
        self.serves_turns = False
        self._created = now()
        self._served: WeakKeyDictionary[ContextManager, ContextManager | None] = WeakKeyDictionary()
        self._in_tools: WeakSet[ContextManager] = WeakSet()

    @classmethod
    def apart(cls) -> Session:
        """One with an empty chat that serves no turn, and that no other component could mean."""
        return cls(_own_context())

    def running(self, chat_id: ChatId | None = None) -> ContextManager | None:
        """The context of the running turn, if the call belongs to that turn."""
        home, chat_id = self.home, as_chat_id(chat_id) or self.chat_id
        if isinstance(home, ContextManager):
            own = running_copy_of(home)
            return own if own or self.has_home else self._running_unnamed(home)
        if chat_id is not None:
            return next((context for context in enclosing_contexts() if context._chat == (home.key, chat_id)), None)
        running = running_context()
        is_own = running and isinstance(running._chat, tuple) and running._chat[0] == home.key
        if running and (is_own or not self.has_home):
            return running
        raise InputError(
            "This call does not say which chat it belongs to. Pass a session_id; in LangChain, with a config such as "
            "{'configurable': {'session_id': 'alice'}}, where 'thread_id' works too."
        )

    def turn(
        self,
        chat_id: ChatId | None = None,
        *,
        user: ChatId | None = None,
        advance: bool = True,
        again: bool = False,
        by_user: bool = False,
    ) -> Turn:
        """The call's turn. Inside a turn of the same chat, it commits into that turn."""
        home, chat_id = self.running(chat_id) or self.home, as_chat_id(chat_id) or self.chat_id
        user = as_chat_id(user) or self.user
        if isinstance(self.home, ContextManager):
            self._claim(chat_id)
        if isinstance(home, Store):
            return Turn(home._checkout(chat_id, user, again=again), advance=advance, by_user=by_user)
        if again:
            raise InputError("Only a store can run a turn again, and not inside another turn. Pass store=Store().")
        check_user(chat_id or "", home._state.user or None, user)
        return Turn(ContextCheckout(home), advance=advance, by_user=by_user)

    def require_a_turn(self) -> None:
        """For a component whose other calls name their chats, so that its own would be shared by mistake."""
        if self.running() is None:
            raise TransactionError(f"Other calls have named their chats, and this one names none. {HOW_TO_NAME_A_CHAT}")

    def read(self) -> ContextManager:
        """The live context or, from a store, a copy that refuses the writes that nothing would store."""
        home = self.running() or self.home
        return home if isinstance(home, ContextManager) else _read_only(home.load(str(self.chat_id), user=self.user))

    async def aread(self) -> ContextManager:
        home = self.running() or self.home
        return (
            home
            if isinstance(home, ContextManager)
            else _read_only(await home.aload(str(self.chat_id), user=self.user))
        )

    def _running_unnamed(self, own: ContextManager) -> ContextManager | None:
        running, has_own_chat = running_context(), any(own._state.progress)
        if running is None:
            if self.serves_turns or may_have_lost_a_turn(self._created, ended_too=not has_own_chat):
                raise TransactionError(f"No turn is visible here, so this call has no chat. {HOW_TO_NAME_A_CHAT}")
            return None
        if running not in self._served and running._parent not in self._in_tools:
            # What runs inside a tool must not land between the call and its result, so it gets a chat for that call.
            is_in_tool = is_in_a_tool(running)
            if has_own_chat and not is_in_tool:
                raise TransactionError(
                    f"This component has a chat of its own, so it cannot also serve running turns. {HOW_TO_NAME_A_CHAT}"
                )
            self.serves_turns = not has_own_chat
            self._served[running] = apart = _own_context() if is_in_tool else None
            self._in_tools.update([apart] if apart else ())
        return self._served.get(running) or running

    def _claim(self, chat_id: str | None) -> None:
        self.chat_id = self.chat_id or chat_id
        if chat_id not in (None, self.chat_id):
            raise InputError(
                f"A ContextManager holds one chat, and this one is {self.chat_id!r}, not {chat_id!r}. "
                "Pass a Store to serve several."
            )


def is_in_a_tool(running: ContextManager) -> bool:
    """Whether this is an agent's context, as one of its tools sees it."""
    newest = running._state.messages.newest(lambda message: message.role != "system")
    return bool(newest and newest.tool_calls and newest.turn == running.turn_count) and not is_users_turn(running)


def context_for_query(given: ContextManager | None = None) -> ContextManager:
    """For a component that only reads a chat: the given one, or else the running turn's, or else a fresh one."""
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
    if not isinstance(value, ChatId | None):
        raise InputError(f"A chat's or a user's id must be a string, an integer or a UUID. Got {checks.brief(value)}.")
    return None if value is None else checks.name("A chat's id", str(value))


def _own_context() -> ContextManager:
    context = ContextManager()
    context._chat = OwnChat()
    return context


def _read_only(context: ContextManager) -> ContextManager:
    context._end()
    return context
