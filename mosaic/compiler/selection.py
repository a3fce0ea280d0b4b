"""What a lens selects of a chat for one request."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import compress, islice
from typing import NamedTuple

from mosaic.chat.history import History, Placed
from mosaic.chat.memories import ForgottenMessages
from mosaic.chat.state import ChatState
from mosaic.compiler.wire.repair import may_follow_a_call
from mosaic.lenses import MessageFilter
from mosaic.values.messages import Message
from mosaic.values.provider_blocks import answers, has_provider_blocks, is_paused


class Question(NamedTuple):
    """The user's message that a request answers. One that is not stored yet has the position after the chat's end."""

    position: int
    message: Message


class Selection(NamedTuple):
    """What a lens selects of a chat, split into system text, history and the open turn.

    Attributes:
        system: The system messages that open the chat.
        history: The positions of the messages between those and the open turn.
        notes: The system messages that come straight before the question.
        question: The question, if there is an open one.
        loop: The positions of the tool calls and results that follow the question.
    """

    system: list[Placed]
    history: Sequence[int]
    notes: list[Placed]
    question: Question | None
    loop: Sequence[int]


class _Accepted:
    """The positions that a pure filter accepts, from `_start` on. The filter is asked once about each message."""

    def __init__(self) -> None:
        self._accepts: Callable[[Message], object] | None = None
        self._history = History()
        self._start = 0
        self._positions = array("I")

    def newest(self, history: History, accepts: Callable[[Message], object], count: int | None) -> Sequence[int]:
        """The last `count` accepted positions, or all. Older messages are not looked at until they are needed."""
        self._catch_up(history, accepts)
        if count is None:
            self._look_back(history, accepts, None)
            return self._positions[:]
        if count > len(self._positions):
            self._look_back(history, accepts, count - len(self._positions))
        return self._positions[max(len(self._positions) - count, 0) :]

    def _catch_up(self, history: History, accepts: Callable[[Message], object]) -> None:
        """Judge the messages that are new since the last call, or start afresh if what is known no longer holds."""
        shared = self._history.shared_with(history) if accepts == self._accepts else -1
        if shared < self._start or self._start < history.first:
            self._accepts = accepts
            self._start = history.end
            self._positions = array("I")
        else:
            new = array("I", compress(range(shared, history.end), map(accepts, history.since(shared))))
            self._positions[bisect_left(self._positions, shared) :] = new
        self._history = history

    def _look_back(self, history: History, accepts: Callable[[Message], object], wanted: int | None) -> None:
        """Judge older messages until `wanted` more are accepted. With None, judge them all."""
        if self._start <= history.first:
            return
        older = (position for position in reversed(range(history.first, self._start)) if accepts(history[position]))
        found = array("I", islice(older, wanted))[::-1]
        self._positions[:0] = found
        self._start = found[0] if len(found) == wanted else history.first


def select(state: ChatState, lens: MessageFilter, question: Message | None) -> Selection:
    """What the lens selects of the chat. `question` is one that is not stored yet.

    The system text, the question and the newest tool exchange are there whatever `last` and `turns` say.
    """
    history = state.messages
    system = history.leading_system()
    asked = history.end if question else _open_question(history)
    open_question = None
    if question or asked < history.end:
        open_question = Question(asked, question or history[asked])

    first = max(history.first, len(system))
    notes_start = asked
    while notes_start > first and history[notes_start - 1].role == "system":
        notes_start -= 1

    chosen = _chosen(state, lens, has_unstored_question=question is not None)
    return Selection(
        [(position, message) for position, message in enumerate(system) if lens.accepts(message)],
        _within(chosen, first, notes_start),
        [(position, note) for position, note in history.at(range(notes_start, asked)) if lens.accepts(note)],
        open_question,
        _loop(history, range(asked + 1, history.end), chosen, lens),
    )


def forgotten_positions(state: ChatState, forgotten: ForgottenMessages) -> Sequence[int]:
    """The positions of the chat's messages that forgotten memories came from, in order."""
    if not forgotten:
        return ()
    return state.cache.shared(forgotten_positions, _Accepted).newest(state.messages, forgotten.has, None)


def _open_question(history: History) -> int:
    """The position of the question that waits for its reply, or the chat's end.

    A paused reply leaves it open, and a user's message that only answers a provider's own call asks nothing new.
    """
    asked = history.open_question()
    if asked == history.end:
        newest = history.newest()
        if newest is None or not is_paused(newest) or history.asked < history.first:
            return asked
        asked = history.asked
    if not history[asked].blocks:
        return asked
    for position in range(asked, history.first - 1, -1):
        if history[position].role == "user" and not _answers_a_call(history, position):
            return position
    return asked


def _answers_a_call(history: History, position: int) -> bool:
    for earlier in range(position - 1, history.first - 1, -1):
        if not may_follow_a_call(history[earlier]):
            return answers(history[position], history[earlier])
    return False


def _is_a_step(message: Message) -> bool:
    return bool(message.tool_calls) or (message.role == "assistant" and has_provider_blocks(message))


def _chosen(state: ChatState, lens: MessageFilter, *, has_unstored_question: bool) -> Sequence[int]:
    """The positions that pass the lens's `turns`, `filter` and `last`, in order."""
    history = state.messages
    last = lens.last
    if last and has_unstored_question:  # the question is one of the last messages
        last -= 1
    if lens.turns is None and lens.filter is None:
        if last is None:
            return range(history.first, history.end)
        return range(max(history.first, history.end - last), history.end)
    if lens.turns is None and lens.filter is not None and lens.is_pure:
        return state.cache.shared((_Accepted, lens.key), _Accepted).newest(history, lens.filter, last)
    return list(islice(lens.positions_backwards(state), last))[::-1]


def _within(chosen: Sequence[int], first: int, stop: int) -> Sequence[int]:
    """The chosen positions from `first` up to `stop`: as a range, if they are an unbroken run that ends there."""
    positions = chosen[bisect_left(chosen, first) : bisect_left(chosen, stop)]
    start = stop - len(positions)
    if not positions or positions[0] == start:
        return range(start, stop)
    return positions


def _loop(history: History, steps: range, chosen: Sequence[int], lens: MessageFilter) -> Sequence[int]:
    """The positions of the tool loop's chosen `steps`, and of its newest exchange, which only a filter can hide."""
    if not steps:
        return steps
    newest = next((position for position in reversed(steps) if _is_a_step(history[position])), steps.stop)
    older = chosen[bisect_left(chosen, steps.start) : bisect_left(chosen, newest)]
    if lens.filter is None and isinstance(older, range):
        return range(older.start if older else newest, steps.stop)
    return [*older, *(position for position in range(newest, steps.stop) if lens.accepts(history[position]))]
