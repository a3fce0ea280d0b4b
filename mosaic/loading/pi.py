"""The session logs of the pi coding agent: a tree of records, whose last one is on the current branch."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from mosaic.loading import gemini
from mosaic.loading.content import attachment, pieces_of
from mosaic.loading.entries import Entries, Entry, Loss, Piece, Thought, call, each, off_branch, result, unknown
from mosaic.loading.records import Record, as_list, as_record, branch_to, child, has, picked, text

_BOOKKEEPING = ("session", "session_info", "model_change", "thinking_level_change", "label", "custom")


def is_log(records: list[Any]) -> bool:
    return any(
        has(record, "type", "message") and record["type"] == "message" and has(record["message"], "role")
        for record in records
    )


def read(lines: list[Any]) -> Entries:
    records = [as_record(line) for line in lines]
    parents = {text(record, "id"): text(record, "parentId") for record in records if "parentId" in record}
    current = set(branch_to(next(reversed(parents), ""), parents))

    def read_record(record: Record) -> Entries:
        kind = text(record, "type")
        if kind in _BOOKKEEPING:
            return
        if "parentId" in record and text(record, "id") not in current:  # the first version had no branches
            yield off_branch(1)
        elif kind == "message":
            yield _entry(child(record, "message") | picked(record, "id", "timestamp"))
        elif kind == "custom_message":
            yield _entry(record | {"role": "custom"})
        elif kind == "compaction":
            yield Loss("summaries of messages that are loaded whole")
        else:
            yield unknown("records", kind)

    return each("Record", records, read_record)


def _entry(message: Record) -> Entry | Loss:
    role = text(message, "role")
    pieces = [piece for block in as_list(message.get("content")) for piece in _pieces(block)]
    if role == "toolResult":
        role = "tool"
        pieces = [
            result(text(message, "toolCallId"), text(message, "toolName"), pieces, is_error=message.get("isError"))
        ]
    elif role == "bashExecution" and not message.get("excludeFromContext"):  # a command that the user ran
        role = "user"
        pieces = [f"$ {text(message, 'command')}\n{text(message, 'output')}"]
    elif role in ("custom", "hookMessage"):  # from an extension
        role = "system"
    elif role not in ("user", "assistant", "system"):
        return unknown("messages", role)
    if not pieces:
        return Loss("empty messages")
    return Entry(role, pieces, message.get("timestamp"), picked(message, "id", "model", "usage"))


def _pieces(block: Any) -> list[Piece]:
    kind = block.get("type") if isinstance(block, dict) else None
    if kind == "toolCall":
        asked = call(text(block, "id"), text(block, "name"), block.get("arguments"))
        return [replace(asked, fields=gemini.signature_of(block))]
    if kind == "thinking":
        return [Thought(text(block, "thinking"))]
    if kind == "image":
        return attachment("image", f"data:{text(block, 'mimeType')};base64,{text(block, 'data')}")
    if kind == "text":
        return [text(block, "text")]
    return pieces_of(block)
