"""Adding a caller's messages to a chat. `reconcile` is for a list that may repeat what the chat already has."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from mosaic.chat.changes import ClearMessages, NextTurn, Rewind
from mosaic.chat.state import ChatState
from mosaic.context.manager import ContextManager
from mosaic.turns.matching import Match, Said, find_match
from mosaic.values.messages import Message, leading_system


def split_system(given: Sequence[Message], *, is_input: bool) -> tuple[list[Message], list[Message]]:
    """Separate a call's system text, which is never stored, from the rest of its list.

    That text is the system messages that open the list and, in a call's input, those since the last reply.
    """
    system = leading_system(given)
    rest = list(given[len(system) :])
    if not is_input:
        return system, rest
    new = list(takewhile(lambda message: message.role != "assistant", reversed(rest)))[::-1]
    earlier = rest[: len(rest) - len(new)]
    system += [message for message in new if message.role == "system"]
    return system, earlier + [message for message in new if message.role != "system"]


def reconcile(
    context: ContextManager,
    given: Sequence[Message],
    *,
    is_input: bool = False,
    is_whole: bool = False,
    handed_out: int = 0,
) -> bool:
    """Add what is new in a caller's list, after rewinding the chat if the list shows that the caller has gone back.

    Args:
        context: The chat.
        given: The list, without the call's system text.
        is_input: Whether the list ends in the input of a call whose turn has begun. If not, each question starts one.
        is_whole: Whether the list is the whole chat, whatever is stored, because the caller owns the history.
        handed_out: How many of the list's first messages are known to be a request that was made from the chat.

    Returns:
        Whether the chat was rewound.

    Raises:
        InputError: Nothing shows where the list belongs in the chat. The chat is unchanged.
    """
    history = context._state.messages
    if is_whole:
        match = _common_start(context, given)
    else:
        match = find_match(history, given, is_input=is_input, handed_out=handed_out)
    new = given[match.known :]

    goes_back = match.end < history.end
    if goes_back:
        new = _as_stored(new, history.for_readers().since(match.end))
        rewind(context, match.end)
        if is_input and new and new[0].role == "user":
            _begin_turn_again(context)
    if is_input:
        context.add_messages(new)
    else:
        add_in_turns(context, new)
    return goes_back


def add_in_turns(context: ContextManager, messages: Sequence[Message]) -> None:
    """Add messages. A question opens a turn, unless the current one has no question yet."""
    asked = next((index for index, message in enumerate(messages) if message.role == "user"), len(messages))
    if asked < len(messages) and _has_question(context._state):
        context.add_messages(messages[:asked])
        context.next_turn()
        messages = messages[asked:]
    context.add_messages(messages)


def advance_to(context: ContextManager, question_id: str | None) -> None:
    """Begin the next turn, unless the chat's present one has this question, or none."""
    asked = context._state.messages.newest(lambda message: message.role == "user")
    if asked and asked.id != question_id and _has_question(context._state):
        context.next_turn()


def clear_messages(context: ContextManager) -> None:
    """Delete the messages, and keep the slots. This conflicts with every turn that overlaps it."""
    with context._lock:
        context._apply(ClearMessages(context._state.progress))


def rewind(context: ContextManager, end: int) -> None:
    """Go back to the messages before a position. Slots stay, since a list of messages says nothing of them."""
    with context._lock:
        history = context._state.messages
        turn = 0
        if end > history.first:
            turn = history[end - 1].turn or 0
        context._apply(Rewind(end, turn, context._state.progress))


def _begin_turn_again(context: ContextManager) -> None:
    """Advance the counter after a rewind. What the caller has already set for this call does not expire."""
    with context._lock:
        state = context._state
        if _has_question(state):
            context._apply(NextTurn(list(state.slots), len(state.knowledge)))


def _common_start(context: ContextManager, given: Sequence[Message]) -> Match:
    history = context._state.messages
    length = 0
    for stored, message in zip(history.since(history.first), given, strict=False):
        if Said.of(stored) != Said.of(message):
            break
        length += 1
    # Without a first message in common, those that retention has spared from before `first` go too.
    return Match(length, history.first + length if length else 0)


def _has_question(state: ChatState) -> bool:
    return any(message.role == "user" for message in state.this_turn())


def _as_stored(given: Sequence[Message], displaced: Sequence[Message]) -> list[Message]:
    """Return the stored form of the messages that come back after an edited one, with their ids, dates and tags."""
    stored = {Said.of(message): message for message in reversed(displaced)}
    return [stored.pop(Said.of(message), message) for message in given]
