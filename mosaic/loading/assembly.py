"""Making a context of any format's entries: whole replies, each result after its call, dates and turns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from mosaic.context.manager import ContextManager
from mosaic.errors import InputError, SnapshotError
from mosaic.loading.dates import time_of
from mosaic.loading.entries import Chat, Entry, Loss, Losses, Piece, Thought
from mosaic.values import checks
from mosaic.values.messages import Message, ToolCall
from mosaic.values.openai_format import read_message

_MADE_UP_ID = "call_loaded_"


def contexts_of(chats: list[Chat], numbers: list[int], losses: Losses) -> list[ContextManager]:
    """A context for each of the numbered chats. What they leave out is added to `losses`."""
    contexts = []
    is_empty = True
    for number in numbers:
        chat = chats[number]
        context = ContextManager()
        try:
            if chat.read:
                _add_turns(context, _Sequence(chat.read(chat.data), losses).messages())
            else:
                context.restore(chat.data)
        except (InputError, SnapshotError) as error:
            where = f"Read as {chat.format}. " if chat.format else ""
            if len(chats) > 1:
                where += f"Chat {number}: "
            raise InputError(f"{where}{error}") from error
        if not chat.read or context.all_messages():  # a snapshot may rightly have no messages
            is_empty = False
        contexts.append(context)
    if is_empty:
        raise InputError("It has no messages" + (f", only {'; '.join(losses)}." if losses else "."))
    return contexts


def _add_turns(context: ContextManager, messages: Iterable[Message]) -> None:
    turn: list[Message] = []
    is_answered = False
    for message in messages:
        if message.role == "user" and is_answered:
            context.add_messages(turn)
            context.next_turn()
            turn = []
        if message.role != "system":
            is_answered = message.role != "user"
        turn.append(message)
    context.add_messages(turn)


class _Sequence:
    """Entries in the order in which providers take them."""

    def __init__(self, entries: Iterable[Entry | Loss], losses: Losses) -> None:
        self._losses = losses
        self._steps: list[list[Entry]] = []  # each is a message, and the results and notes that follow it
        self._step_of_call: dict[str, list[Entry]] = {}
        self._unanswered: dict[str, ToolCall] = {}  # of the newest step
        for entry in entries:
            if isinstance(entry, Loss):
                self._lose(entry)
            else:
                self._split(entry)

    def messages(self) -> Iterator[Message]:
        for step in self._steps:
            self._note_missing_results(step)
        for entry in (entry for step in self._steps for entry in step):
            try:
                yield self._message(entry)
            except InputError as error:
                raise InputError(f"{entry.place}{error}") from error

    def _lose(self, loss: Loss) -> None:
        if loss.times:
            self._losses[loss.what] += loss.times

    def _lose_like(self, kind: str, example: str) -> None:
        """Count a loss of a kind whose warning gives only its first example."""
        self._lose(Loss(next((what for what in self._losses if what.startswith(kind)), f"{kind} {example}")))

    def _note_missing_results(self, step: list[Entry]) -> None:
        answered = [entry.sent.get("tool_call_id") for entry in step[1:]]
        for piece in step[0].pieces:
            if isinstance(piece, ToolCall) and piece.id not in answered:
                self._lose_like(f"the missing results of calls to {piece.name[:60]!r},", f"such as {piece.id[:60]!r}")

    def _split(self, entry: Entry) -> None:
        """Add an entry, in several parts if there are results among its pieces."""
        run: list[Piece] = []
        for piece in entry.pieces:
            if isinstance(piece, Loss):
                self._lose(piece)
            elif isinstance(piece, Entry):
                if run:
                    self._add(replace(entry, pieces=run))
                run = []
                metadata = entry.metadata | piece.metadata
                self._split(replace(piece, time=piece.time or entry.time, metadata=metadata, place=entry.place))
            else:
                run.append(piece)
        if run or not any(isinstance(piece, Entry) for piece in entry.pieces):
            self._add(replace(entry, pieces=run))

    def _add(self, entry: Entry) -> None:
        step = self._steps[-1] if self._steps else []
        if entry.role == "tool" and (call_id := self._call_answered_by(entry)):
            entry.sent = entry.sent | {"tool_call_id": call_id}
            self._step_of_call[call_id].append(entry)
        elif entry.role in ("tool", "system", "developer") and step:
            step.append(entry)
        elif step and entry.role == step[-1].role == "assistant" and (entry.is_partial or step[-1].is_partial):
            step[-1].pieces += self._with_call_ids(entry.pieces, step)
            step[-1].metadata = step[-1].metadata | entry.metadata
        else:
            step = [entry]
            self._steps.append(step)
            self._unanswered = {}
            entry.pieces = self._with_call_ids(entry.pieces, step)

    def _with_call_ids(self, pieces: list[Piece], step: list[Entry]) -> list[Piece]:
        for index, piece in enumerate(pieces):
            if isinstance(piece, ToolCall):
                call = replace(piece, id=piece.id or f"{_MADE_UP_ID}{len(self._step_of_call)}")
                pieces[index] = call
                self._step_of_call[call.id] = step
                self._unanswered[call.id] = call
        return pieces

    def _call_answered_by(self, result: Entry) -> str | None:
        """The id of the call that a result answers. Where an id is missing, that is its tool's first open call."""
        call_id = result.sent.get("tool_call_id")
        if not (isinstance(call_id, str) and call_id in self._step_of_call):
            calls = [call for call in self._unanswered.values() if not call_id or call.id.startswith(_MADE_UP_ID)]
            if not calls:
                self._lose(Loss("the calls of tool results, which are stored but cannot be sent without one"))
                return None
            call_id = next((call for call in calls if call.name == result.tool), calls[0]).id
        self._unanswered.pop(call_id, None)
        return call_id

    def _message(self, entry: Entry) -> Message:
        calls = [piece for piece in entry.pieces if isinstance(piece, ToolCall)]
        thoughts = [piece.text for piece in entry.pieces if isinstance(piece, Thought) and piece.text]
        parts = [piece for piece in entry.pieces if isinstance(piece, str | dict) and piece]
        content: object = parts or ""
        if len(parts) == 1 and isinstance(parts[0], str):
            content = parts[0]
        time = time_of(entry.time)
        if time is None and entry.time not in (None, ""):
            self._lose_like("dates like", f"{checks.brief(entry.time)}, which name no certain day, as YYYY-MM-DD would")
        return read_message({"role": entry.role, "content": content, **entry.sent}).replace(
            tool_calls=calls,
            metadata=entry.metadata | ({"reasoning": "\n\n".join(thoughts)} if thoughts else {}),
            timestamp=time,
            undated=time is None,
        )
