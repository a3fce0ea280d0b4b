"""What `opencode export` writes. A message is one step, and a tool's part has both its call and its result."""

from __future__ import annotations

from typing import Any

from mosaic.loading.content import attachment
from mosaic.loading.entries import Entries, Entry, Loss, Piece, Thought, call, each, result, unknown
from mosaic.loading.records import Record, child, children, has, picked, text

_BOOKKEEPING = ("step-start", "step-finish", "snapshot", "patch")


def is_chat(record: Any) -> bool:
    listed = record["messages"] if has(record, "info", "messages") else None
    return isinstance(listed, list) and any(has(message, "info", "parts") for message in listed)


def read(chat: Record) -> Entries:
    return each("Message", children(chat, "messages"), _entries)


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
