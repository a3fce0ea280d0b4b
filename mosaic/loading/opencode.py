"""What `opencode export` writes. A message is one step, and a tool's part has both its call and its result."""

from __future__ import annotations

from itertools import takewhile
from typing import Any

from mosaic.loading.content import attachment
from mosaic.loading.entries import Entries, Entry, Loss, Piece, Thought, call, each, off_branch, result, unknown
from mosaic.loading.records import Record, child, children, has, picked, text

_BOOKKEEPING = ("step-start", "step-finish", "snapshot", "patch")


def is_chat(record: Any) -> bool:
    listed = record["messages"] if has(record, "info", "messages") else None
    return isinstance(listed, list) and any(has(message, "info", "parts") for message in listed)


def read(chat: Record) -> Entries:
    messages = children(chat, "messages")
    kept = _before_undo(messages, child(child(chat, "info"), "revert"))
    yield from each("Message", kept, _entries)
    yield off_branch(len(messages) - len(kept))


def _before_undo(messages: list[Record], revert: Record) -> list[Record]:
    """The messages up to the point that `/undo` went back to. The rest stays in the session until its next prompt."""
    for index, message in enumerate(messages):
        if revert and child(message, "info").get("id") == revert.get("messageID"):
            if not revert.get("partID"):
                return messages[:index]
            parts = takewhile(lambda part: part.get("id") != revert["partID"], children(message, "parts"))
            return [*messages[:index], message | {"parts": list(parts)}]
    return messages


def _entries(message: Record) -> Entries:
    info = child(message, "info")
    pieces: list[Piece] = []
    results: list[Piece] = []
    if info.get("summary") is True:
        yield Loss("summaries of messages that are loaded whole")
        return
    for part in children(message, "parts"):
        kind = text(part, "type")
        if kind == "text":
            pieces.append(text(part, "text"))
        elif kind == "reasoning":
            pieces.append(Thought(text(part, "text")))
        elif kind == "file":
            pieces += _file(part)
        elif kind == "tool":
            state = child(part, "state")
            call_id = text(part, "callID")
            tool = text(part, "tool")
            pieces.append(call(call_id, tool, state.get("input")))
            files = [piece for file in children(state, "attachments") for piece in _file(file)]
            if state.keys() & {"output", "error"}:
                output = [text(state, "output", "error"), *files]
                results.append(result(call_id, tool, output, is_error=state.get("error")))
        elif kind not in _BOOKKEEPING:
            yield unknown("parts", kind)
    if pieces:
        time = child(info, "time").get("created")
        yield Entry(text(info, "role"), pieces + results, time, picked(info, "id", "modelID", "tokens"))


def _file(part: Record) -> list[Piece]:
    return attachment(text(part, "mime").partition("/")[0], part.get("url"), text(part, "filename"))
