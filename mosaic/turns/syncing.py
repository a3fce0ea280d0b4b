"""Bringing a chat in step with a list of messages that a framework or a client holds."""

from __future__ import annotations

import zlib
from collections import deque
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice, takewhile
from operator import eq
from typing import TYPE_CHECKING

from mosaic.chat.changes import ClearMessages, NextTurn, Rewind
from mosaic.chat.history import History
from mosaic.chat.state import ChatState
from mosaic.compiler.prompt import Prompt
from mosaic.compiler.wire.repair import merged
from mosaic.context.manager import ContextManager
from mosaic.turns.matching import Match, essence_of, match_by_ids, match_of
from mosaic.values.messages import Message, given_id, leading_system

if TYPE_CHECKING:
    from mosaic.calls.model_call import ModelCall

_KNOWN_MARKS = 256


@dataclass(slots=True)
class LastView:
    """The last request that was made from a chat, which a client may send back as its history."""

    prompt: Prompt | None = None
    end: int = 0
    """How many messages the chat had then."""
    is_unnamed: bool = False
    """Whether nobody named the chat, so that its last call may have been another user's."""
    marks: deque[int] = field(default_factory=lambda: deque(maxlen=_KNOWN_MARKS))
    """Digests by which an older request is known: how it began if it was cut, and otherwise a section that it had."""

    def note(self, call: ModelCall) -> None:
        self.prompt, self.end = call.prompt, call.context._state.messages.end
        if self.is_unnamed and (sent := call.prompt.messages):
            is_cut = call.window_start > len(call.context._state.messages.leading_system())
            marks = _opening_of(sent) if is_cut else _sections_in([sent[0], sent[-1]])
            self.marks.extend(marks.difference(self.marks))

    def handed_out(self, given: Sequence[Message]) -> bool:
        return bool(self.marks) and not (_opening_of(given) | _sections_in(given)).isdisjoint(self.marks)

    def with_record(self, context: ContextManager, messages: Sequence[Message]) -> Sequence[Message]:
        """The messages, of which the first reply since that request gets its record."""
        history = context._state.messages
        place = next((index for index, message in enumerate(messages) if message.role == "assistant"), None)
        if not self.prompt or place is None or any(m.role == "assistant" for m in history.since(self.end)):
            return messages
        reply = messages[place].replace(metadata={**self.prompt.record, **messages[place].metadata})
        return [*messages[:place], reply, *messages[place + 1 :]]


def add_in_turns(context: ContextManager, messages: Sequence[Message]) -> None:
    """Add messages. A question opens a turn, unless the current one has no question yet."""
    asked = next((index for index, message in enumerate(messages) if message.role == "user"), len(messages))
    if asked < len(messages) and _has_question(context._state):
        context.add_messages(messages[:asked])
        context.next_turn()
        messages = messages[asked:]
    context.add_messages(messages)


def clear_messages(context: ContextManager) -> None:
    """Delete the messages, and keep the slots. This conflicts with every turn that overlaps it."""
    with context._lock:
        context._apply(ClearMessages(context._state.progress))


def add_input(context: ContextManager, messages: list[Message], *, stores: bool = True) -> list[Message]:
    """Add what is new in a call's input, and give that. The caller may have sent earlier messages with it.

    A lone message is new, unless it has a stored one's id or is a question that the caller has already added.
    """
    history = context._state.messages
    system, newest = history.leading_system(), history.newest()
    if system and _is_same(system[0], messages[0]):
        messages = messages[1:]
    is_asked = newest and newest.role == "user" and newest.turn == context.turn_count
    if newest and is_asked and len(messages) == 1 and _is_same(newest, messages[0]):
        return []
    match = match_by_ids(history, messages) or _match_by_content(history, messages)
    new = messages[match.length :] if match else messages
    if stores and match and match.end < history.end:
        _rewind(context, match.end, next_turn=bool(new) and new[0].role == "user")
    if stores:
        context.add_messages(new)
    return new


def synchronize(context: ContextManager, given: Sequence[Message], last: LastView) -> None:
    """Make the chat agree with a list that is often only the part of it that a client still has.

    A list that overlaps the chat's end adds what is new. One that departs from it rewinds the chat to that place.
    For a chat that nobody named, the list is the whole chat, unless it was handed out as a view of it.
    """
    is_whole = last.is_unnamed and not last.handed_out(given)
    history, (given_system, given) = context._state.messages, _split(given)
    system = history.leading_system()
    is_greeting = all(message.role == "assistant" and not message.tool_calls for message in given)
    if is_greeting and len(history) > len(system) and not is_whole:
        return  # it says nothing about the chat
    view = _split([*last.prompt.messages, *history.since(last.end)] if last.prompt else [])[1]
    viewed = len(view) if list(map(essence_of, given[: len(view)])) == list(map(essence_of, view)) else 0
    keeps_system = not (given_system or (is_whole and not viewed)) or _joined(given_system) == _joined(system)
    if viewed and keeps_system:  # the usual case, at the same cost for any chat
        add_in_turns(context, given[viewed:])
        return
    stored, start = history.for_readers().since(len(system)), max(history.first, len(system))
    match = Match(len(stored), viewed) if viewed else (_common_start if is_whole else match_of)(stored, given)
    new = _as_stored(given[match.length :], stored[match.end :])
    is_same_chat = match.end or given_system or not stored  # another chat has its own system text, or none
    if not (keeps_system and is_same_chat):
        start, match, new = 0, Match(0, 0), [*given_system, *stored[: match.end], *new]
    if start + match.end < history.end:
        _rewind(context, start + match.end)
        last.prompt = None
    add_in_turns(context, new)


def advance_to(context: ContextManager, question_id: str | None) -> None:
    """Begin the next turn, unless the chat's present one has this question, or none."""
    asked = context._state.messages.newest(lambda message: message.role == "user")
    if asked and asked.id != question_id and _has_question(context._state):
        context.next_turn()


def preamble_of(messages: Sequence[Message]) -> list[Message]:
    """The system text and the greeting before the first question."""
    return list(takewhile(lambda message: message.role != "user", messages))


def lent_to_thread(
    context: ContextManager, ids: Sequence[str | None], copied: Container[str | None], *, has_replies: bool
) -> list[list[str | None]]:
    """The runs of the chat's messages that a thread never had: the first id, the last, and the one that they precede.

    They are its history if it has none, and what others have added to the chat. `copied` came from the thread.
    """
    stored, places = context.all_messages(), {message_id: index for index, message_id in enumerate(ids)}
    known = reversed(range(len(preamble_of(stored)), len(stored)))  # a preamble may come with every question
    end = next((index + 1 for index in known if stored[index].id in places), 0)
    asked = [message for message in stored[end:] if message.role in ("user", "system")]
    is_history = not end and not has_replies
    if is_history or (end and asked and not any(map(given_id, asked))):  # or else the thread has gone back
        end = len(stored)
    runs: list[list[str | None]] = []
    place = 0
    for is_lent, group in groupby(stored[:end], lambda message: message.id not in places and message.id not in copied):
        run = list(group)
        place = max([place, *(places[message.id] + 1 for message in run if message.id in places)])
        if is_lent and place < len(ids):
            runs.append([run[0].id, run[-1].id, ids[place]])
    return runs


def add_from_thread(
    context: ContextManager,
    ids: Sequence[str | None],
    read: Callable[[int], Message],
    *,
    began_after: str | None = None,
    has_siblings: bool = False,
) -> None:
    """Add a thread's messages after the newest one whose id the chat has. If the thread went back, so does the chat.

    What others have added since the message that its run `began_after` stays. If it `has_siblings`, so do other
    replies to its question, which are those of agents that ran beside it.
    """
    history, wanted = context._state.messages, {message_id: index for index, message_id in enumerate(ids)}
    known = next((position for position in history.positions_backwards() if history[position].id in wanted), None)
    if known is None:  # a client that sends the history again has other ids for it
        given = list(map(read, range(len(ids))))
        asked = max((index for index, message in enumerate(given) if message.role == "user"), default=0)
        match = _match_by_content(history, given[: asked + 1])
        if match and match.end < history.end:
            _rewind(context, match.end)
        add_in_turns(context, given[match.length :] if match else given)
        return
    later = history.since(known + 1) if history[known].id != began_after else []
    if later and not (has_siblings and all(message.role != "user" for message in later)):
        _rewind(context, known + 1)
    turn = takewhile(lambda message: message.turn == context.turn_count, reversed(context._state.messages))
    last = max(wanted.get(message.id, -1) for message in (history[known], *turn))
    add_in_turns(context, list(map(read, range(last + 1, len(ids)))))


def catch_up(context: ContextManager, given: Sequence[Message]) -> None:
    """Add what is new in another memory's messages. Where the two disagree, the chat stays and gets the open turn."""
    stored, given = _split(list(context._state.messages))[1], _split(given)[1]
    match = match_of(stored, given)
    asked = max((index for index, message in enumerate(given) if message.role == "user"), default=0)
    add_in_turns(context, given[match.length if match.end == len(stored) else asked :])


def _opening_of(messages: Sequence[Message]) -> set[int]:
    opening = list(islice((message.content for message in messages if message.role != "system"), 2))
    return {_digest(*opening)} if opening else set()


def _sections_in(messages: Sequence[Message]) -> set[int]:
    return {_digest(message.content) for message in messages if "</chat_" in message.content}


def _digest(*texts: str) -> int:
    """The same in every process, since it is saved with a memory."""
    return zlib.crc32("\0".join(texts).encode(errors="surrogatepass"))


def _common_start(stored: Sequence[Message], given: Sequence[Message]) -> Match:
    length = len(list(takewhile(bool, map(eq, map(essence_of, stored), map(essence_of, given)))))
    return Match(length, length)


def _match_by_content(history: History, given: Sequence[Message]) -> Match | None:
    """Where a list that has an earlier reply overlaps the chat."""
    if not (len(history) and any(message.role == "assistant" for message in given[:-1])):
        return None
    start = len(history.leading_system())
    found = match_of(history.since(start), given)
    return found._replace(end=max(history.first, start) + found.end) if found.length else None


def _has_question(state: ChatState) -> bool:
    current = takewhile(lambda message: message.turn == state.turn, reversed(state.messages))
    return any(message.role == "user" for message in current)


def _split(messages: Sequence[Message]) -> tuple[Sequence[Message], Sequence[Message]]:
    """The leading system messages, and the rest."""
    system = leading_system(messages)
    return system, messages[len(system) :]


def _joined(system: Sequence[Message]) -> str:
    """Their text, as a request has it."""
    return merged(system).content if system else ""


def _rewind(context: ContextManager, end: int, *, next_turn: bool = False) -> None:
    """Go back to the messages before a position. Slots stay, since a list of messages says nothing of them."""
    with context._lock:
        history = context._state.messages
        turn = (history[end - 1].turn or 0) if end > history.first else 0
        context._apply(Rewind(end, turn, context._state.progress))
        if next_turn and _has_question(context._state):
            context._apply(NextTurn(list(context._state.slots), len(context._state.knowledge)))


def _as_stored(given: Sequence[Message], displaced: Sequence[Message]) -> list[Message]:
    """Messages that come back after an edited one keep their ids, dates and tags."""
    stored = {essence_of(message): message for message in reversed(displaced)}
    return [stored.pop(essence_of(message), message) for message in given]


def _is_same(one: Message, other: Message) -> bool:
    return (one.role, one.content, one.blocks) == (other.role, other.content, other.blocks)
