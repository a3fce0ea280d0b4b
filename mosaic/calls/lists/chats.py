"""A caller's list of messages as a chat, with the work on earlier lists kept so that each message is read once.

What is kept is only a cache. Every list is compared with it, message by message, and only the part that is equal is
used. So a request never depends on which lists came before, and no list sees another's text.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, compress, count
from operator import ne
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from mosaic.basics.caching import BoundedCache, Guarded
from mosaic.basics.flows import Io, in_thread
from mosaic.calls.lists.own_requests import recognized
from mosaic.chat.history import History
from mosaic.chat.state import ChatState, valid_embeddings
from mosaic.compiler.request import Options
from mosaic.context.manager import ContextManager, context_from
from mosaic.counting.meter import Identity
from mosaic.errors import InputError
from mosaic.values.checks import thaw
from mosaic.values.messages import Message
from mosaic.values.refs import listed

T = TypeVar("T")

# The cache's size, in characters of text. With its counts and its index, a character takes about four bytes.
CACHED_CHARACTERS = 25_000_000
_MESSAGE_OVERHEAD = 300
_CHAT_OVERHEAD = 10_000
_QUICK_MESSAGES = 200  # reading more new messages than this would stall an event loop


@dataclass(frozen=True, eq=False)
class ListFormat(Generic[T]):
    """How to read one kind of message.

    Attributes:
        read: Converts a message. It is also given the message's position, counted from after the system text.
        fields: Gives all of a message that a request depends on, as lists and dicts that can be compared.
        text: Gives a message's text, by which a list is looked up.
        is_system: Whether a message is system text.
    """

    read: Callable[[T, int], Message]
    fields: Callable[[T], Any]
    text: Callable[[T], str]
    is_system: Callable[[T], bool]


class ListedChat(NamedTuple, Generic[T]):
    """A list of messages, ready to compile.

    Attributes:
        context: The chat, without the system text. That changes from call to call, so it is no part of the cache.
        system: The system messages that open the list.
        given: The caller's own objects for the messages of `context`.
    """

    context: ContextManager
    system: Sequence[T]
    given: Sequence[T]


def chat_of(messages: Sequence[T], form: ListFormat[T], options: Options) -> ListedChat[T]:
    """Make a chat of a list. Only the messages after the longest start that it shares with a recent list are read."""
    start = next((index for index, message in enumerate(messages) if not form.is_system(message)), len(messages))
    given = messages[start:]
    # A summary or a vector must not reach a caller that asked for none, or for another summarizer's.
    kind = (form, Identity(options.summarizer), options.embedder is None)
    return ListedChat(_recent.context_for(given, form, kind), messages[:start], given)


async def open_list(io: Io, messages: Sequence[T], form: ListFormat[T], options: Options) -> ListedChat[T]:
    """`chat_of` as a flow, which keeps a long list off the event loop."""
    if len(messages) < _QUICK_MESSAGES:
        return chat_of(messages, form, options)
    return await io(chat_of, in_thread(chat_of), messages, form, options)


def forget_lists() -> None:
    """Empty the cache, so that the process is as a new worker."""
    with _recent._lock:
        _recent._forget()


def check_list_options(options: Options) -> None:
    """Refuse the options that need a store."""
    if options.recall == "user":
        raise InputError("recall='user' searches a user's stored chats, and a list is one chat. Use a Store for that.")


def text_in(content: Any) -> str:
    """The text of a message's content, which is a string or a list of blocks."""
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        return ""
    return "".join([str(block.get("text")) if isinstance(block, dict) else str(block) for block in content])


class _ReadList(NamedTuple):
    """A list that has been read. The three lists have one item for each message."""

    context: ContextManager
    """The chat that its call was given, which has what the call learned: usage, a summary, vectors."""
    fields: list[Any]
    """Copies, so that a change to a message in place is noticed."""
    keys: list[int]
    """A hash of the texts up to each message."""
    sizes: list[int]
    """The weight in the cache of the messages up to each one."""


@dataclass(eq=False)
class _CachedChat:
    """One chat in the cache. Each list that goes on with it becomes its `latest`."""

    latest: _ReadList
    kind: Hashable
    """It is held so that no other object takes the id of one in it."""


class _RecentLists(Guarded):
    """The chats of the lists that were used last, which are found by any start of theirs."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self._chats: BoundedCache[_CachedChat, None] = BoundedCache(capacity)
        self._by_start: WeakValueDictionary[int, _CachedChat] = WeakValueDictionary()

    def context_for(self, messages: Sequence[T], form: ListFormat[T], kind: Hashable) -> ContextManager:
        """The chat of these messages. Lists share work only if they are of the same `kind`."""
        fields = list(map(form.fields, messages))
        keys = _keys_of(messages, form, kind)
        chat = self._longest_match(keys)
        known = chat.latest if chat else _ReadList(ContextManager(), [], [], [])
        shared = _shared_length(fields, known.fields)

        # Undoing the counts and the index of a few messages is quicker than making those of all the others again.
        # A list that departs earlier than that is another chat that starts alike.
        if len(known.fields) - shared > shared:
            chat = None
        state = _cut_to(known.context._state, shared) if chat else _copy_of_start(known.context._state, shared)
        new = [recognized(form.read(messages[position], position)) for position in range(shared, len(messages))]
        sizes = known.sizes[:shared]
        sizes += _sizes_after(sizes[-1] if sizes else _CHAT_OVERHEAD, new)
        copies = known.fields[:shared] + thaw(fields[shared:])
        latest = _ReadList(context_from(with_listed(state, new)), copies, keys, sizes)
        if messages:
            self._keep(chat, latest, kind)
        return latest.context

    def _longest_match(self, keys: Sequence[int]) -> _CachedChat | None:
        with self._lock:
            return next(filter(None, map(self._by_start.get, reversed(keys))), None)

    def _keep(self, chat: _CachedChat | None, latest: _ReadList, kind: Hashable) -> None:
        with self._lock:
            registered = 0
            if chat is None:
                chat = _CachedChat(latest, kind)
            else:
                registered = _shared_length(latest.keys, chat.latest.keys)
                for key in chat.latest.keys[registered:]:
                    if self._by_start.get(key) is chat:
                        del self._by_start[key]
                chat.latest = latest
            self._by_start.update(dict.fromkeys(latest.keys[registered:], chat))
            self._chats.put(chat, None, latest.sizes[-1])

    def _forget(self) -> None:
        self._chats.clear()
        self._by_start = WeakValueDictionary()


def _keys_of(messages: Sequence[T], form: ListFormat[T], kind: Hashable) -> list[int]:
    """For each message, a number that stands for the texts up to it. Lists of other kinds have other numbers."""
    hashes = map(hash, enumerate(map(form.text, messages)))
    return list(accumulate(hashes, initial=hash(kind)))[1:]


def _shared_length(first: list[Any], second: list[Any]) -> int:
    """How many items at the start of two lists are equal."""
    return next(compress(count(), map(ne, first, second)), min(len(first), len(second)))


def _cut_to(state: ChatState, length: int) -> ChatState:
    """The chat's first messages, with all that was worked out from those alone."""
    kept = ChatState.empty()._replace(
        messages=state.messages, derived=state.derived, embeddings=state.embeddings, cache=state.cache
    )
    if length == state.messages.end:
        return kept
    history = state.messages.up_to(length)
    return kept._replace(
        messages=history,
        derived=state.derived.valid_for(history),
        embeddings=valid_embeddings(state.embeddings, history),
    )


def _copy_of_start(state: ChatState, length: int) -> ChatState:
    """A new chat that has another's first messages, and nothing else of it."""
    return ChatState.empty()._replace(messages=History.of(state.messages.between(0, length)))


def with_listed(state: ChatState, messages: Iterable[Message]) -> ChatState:
    """The chat with more messages of a caller's list. Each user message but the first starts a turn."""
    history = state.messages
    newest = history.newest()
    turn = (newest.turn or 0) if newest else 0
    has_question = history.past_question() > 0
    new = []
    for position, message in enumerate(messages, history.end):
        if message.role == "user":
            if has_question:
                turn += 1
            has_question = True
        new.append(listed(message, turn, position))
    return state._replace(messages=history.extended(new), turn=turn)


def _sizes_after(size: int, messages: Sequence[Message]) -> list[int]:
    sizes = []
    for message in messages:
        size += _MESSAGE_OVERHEAD + len(message.content)
        if message.blocks or message.tool_calls or message.fields or message.native or message.metadata:
            size += len(repr((message.blocks, message.tool_calls, message.fields, message.native, message.metadata)))
        sizes.append(size)
    return sizes


_recent = _RecentLists(CACHED_CHARACTERS)
