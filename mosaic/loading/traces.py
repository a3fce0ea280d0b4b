"""Joining a trace's model calls into chats. A call continues the chat whose reply it was sent."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

from mosaic.errors import InputError
from mosaic.loading.entries import Chat, Entry, Losses, off_branch
from mosaic.loading.spans import TracedCall, model_calls
from mosaic.values.messages import ToolCall


class _Thread:
    """A chat as far as its calls have been read. `said` has its messages after the system text."""

    def __init__(self, system: list[Entry]) -> None:
        self.system = system
        self.said: list[Entry] = []


class _Reply(NamedTuple):
    """A reply that the trace recorded, and the length of its thread up to and including it."""

    entry: Entry
    thread: _Thread
    end: int


def chats_in(records: list[Any], losses: Losses) -> list[Chat]:
    calls = model_calls(records, losses)
    if not calls:
        raise InputError("Its spans have no model call with messages. Have the instrumentation record their content.")
    threads: list[_Thread] = []
    replies: dict[tuple[str, str], list[_Reply]] = defaultdict(list)  # by session and wording
    for call in calls:
        system = [entry for entry in call.sent if entry.role in ("system", "developer")]
        sent = [entry for entry in call.sent if entry.role not in ("system", "developer")]
        if continued := _continued(call, sent, replies):
            reply, known = continued
            thread = reply.thread
            if replaced := len(thread.said) - reply.end:
                losses[off_branch(replaced).what] += replaced
            if system and list(map(_wording, system)) != list(map(_wording, thread.system)):
                losses["later versions of a chat's system text"] += 1
            thread.said[reply.end :] = sent[known:]
        else:
            thread = _Thread(system)
            thread.said = sent
            threads.append(thread)
        thread.said.append(call.reply)
        replies[call.session, _wording(call.reply)].append(_Reply(call.reply, thread, len(thread.said)))
    return [Chat("OpenTelemetry spans", iter, thread.system + thread.said) for thread in threads]


def _continued(
    call: TracedCall, sent: list[Entry], replies: dict[tuple[str, str], list[_Reply]]
) -> tuple[_Reply, int] | None:
    """The latest recorded reply that a call was sent, and how many of the call's messages come up to and with it."""
    for known in range(len(sent), 0, -1):
        if sent[known - 1].role != "assistant":
            continue
        ranked = []
        for reply in replies.get((call.session, _wording(sent[known - 1])), ()):
            said = reply.thread.said
            if len(said) < reply.end or said[reply.end - 1] is not reply.entry:  # a later call replaced it
                continue
            alike = _alike_before(said, reply.end, sent, known)
            is_last = reply.end == len(said)
            # With no session, another user may have had the same reply, so nothing is replaced on that alone.
            if is_last or call.session or alike == known == reply.end:
                ranked.append((alike, is_last, reply))
        if ranked:
            _, _, best = max(ranked, key=lambda rank: rank[:2])
            return best, known
    return None


def _alike_before(one: list[Entry], one_end: int, other: list[Entry], other_end: int) -> int:
    """How many messages two lists have alike, counting back from an end in each."""
    alike = 0
    while alike < min(one_end, other_end):
        if _wording(one[one_end - alike - 1]) != _wording(other[other_end - alike - 1]):
            break
        alike += 1
    return alike


def _wording(entry: Entry) -> str:
    """What stays the same when a message is sent again. A call's arguments may be written anew, with other spacing."""
    words = []
    for piece in entry.pieces:
        if isinstance(piece, str):
            words.append(piece.strip())
        elif isinstance(piece, ToolCall):
            words.append(piece.id + piece.name)
        elif isinstance(piece, Entry):
            words.append(_wording(piece))
    return "".join(words)
