"""Gemini CLI's sessions: one object, or a log of changes to its messages."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from mosaic.loading import gemini
from mosaic.loading.entries import (
    Entries,
    Entry,
    Loss,
    Piece,
    Thought,
    call,
    each,
    off_branch,
    result,
    unknown,
    with_context_apart,
)
from mosaic.loading.records import Record, as_record, child, children, has, items, picked, text
from mosaic.values.messages import ToolCall

_ROLES = {"user": "user", "gemini": "assistant"}
_ADDED_CONTEXT = re.compile(r"<(session_context|hook_context)>.*?</\1>", re.DOTALL)


def is_log(records: list[Any]) -> bool:
    is_one_session = sum(has(record, "messages") for record in records) < 2
    return is_one_session and any(has(record, "sessionId", "projectHash") for record in records[:1])


def read(lines: list[Any]) -> Entries:
    said: dict[str, Record] = {}
    answered: set[str] = set()
    yield from each("Record", lines, lambda line: _apply(as_record(line), said))
    yield from each("Message", list(said.values()), lambda message: _entries(message, answered))


def _apply(line: Record, said: dict[str, Record]) -> Entries:
    """Change the messages as the CLI does when it resumes a session. A repeated id is a newer version."""
    before = len(said)
    changed = child(line, "$set") or line
    if (target := text(line, "$rewindTo")) in said:
        while said.popitem()[0] != target:
            pass
        yield off_branch(before - len(said))
    elif patch := child(line, "$patch"):
        for update in (patch, *children(patch, "updates")):
            said.get(text(update, "id"), {}).update(picked(update, "content"))
        for key in items(patch, "removeIds"):
            said.pop(str(key), None)
        said |= {key: said.pop(key) for key in map(str, items(patch, "orderIds")) if key in said}
        yield Loss("messages that the CLI dropped from its history", before - len(said))
    elif "messages" in changed:
        listed = {text(one, "id") or f"#{place}": one for place, one in enumerate(children(changed, "messages"))}
        yield Loss("messages that the CLI dropped from its history", len(said.keys() - listed.keys()))
        said.clear()
        said |= listed
    elif "type" in line:
        said[text(line, "id") or f"#{before}"] = line
    elif not line.keys() & {"sessionId", "$set"}:
        yield unknown("records", next(iter(line), ""))


def _entries(message: Record, answered: set[str]) -> Entries:
    """A call holds its result. Newer versions repeat the call in the content, and the result in the next message."""
    if (kind := text(message, "type")) not in _ROLES:
        yield unknown("messages", kind)
        return
    calls = children(message, "toolCalls")
    listed = {text(asked, "id") for asked in calls} | ({""} if calls else set())
    pieces: list[Piece] = [Thought(text(thought, "description")) for thought in children(message, "thoughts")]
    repeated: list[ToolCall] = []
    for piece in gemini.pieces_of(message.get("content")):
        if isinstance(piece, ToolCall) and piece.id in listed:
            repeated.append(piece)
        elif _call_id(piece) not in answered:
            pieces.append(piece)
    pieces += [_call(asked, repeated) for asked in calls]
    results = [_result(asked) for asked in calls if asked.get("result")]
    answered.update(filter(None, map(_call_id, results)))
    if pieces:
        metadata = picked(message, "id", "model", "tokens")
        entry = Entry(_ROLES[kind], [*pieces, *results], message.get("timestamp"), metadata)
        yield from with_context_apart(entry, _ADDED_CONTEXT)


def _call(asked: Record, repeated: list[ToolCall]) -> ToolCall:
    """A listed call, with the thought signature of its copy in the content. That copy is taken out of `repeated`."""
    listed = call(text(asked, "id"), text(asked, "name"), asked.get("args"))
    fields = gemini.signature_of(asked)
    for copy in repeated:
        if copy.id in (listed.id, "") and copy.name == listed.name:
            repeated.remove(copy)
            return replace(listed, fields=fields or copy.fields)
    return replace(listed, fields=fields)


def _result(asked: Record) -> Entry:
    """The result of one call. The call's `result` field may hold those of the other calls of its step too."""
    call_id = text(asked, "id")
    output: list[Piece] = []
    for piece in gemini.pieces_of(asked["result"]):
        if not isinstance(piece, Entry):
            output.append(piece)
        elif _call_id(piece) in (None, call_id):
            output += piece.pieces
    return result(call_id, text(asked, "name"), output, is_error=asked.get("status") == "error")


def _call_id(piece: Piece) -> str | None:
    return piece.sent.get("tool_call_id") if isinstance(piece, Entry) else None
