"""ChatGPT's export. A chat is a tree, with a branch for each edit and each regenerated reply."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from mosaic.loading.entries import Entries, Entry, Piece, Thought, absent, call, each, off_branch, result, unknown
from mosaic.loading.records import Record, as_record, branch_to, child, children, has, items, picked, text
from mosaic.values.messages import ToolCall

_INSTRUCTIONS = ("user_editable_context", "model_editable_context")
_TEXT_KEYS = ("title", "url", "text", "result", "summary", "user_profile", "user_instructions", "model_set_context")
_WITHOUT_TEXT = ("text", "multimodal_text", "code", "execution_output", "tether_browsing_display", *_INSTRUCTIONS)


def is_chat(record: Any) -> bool:
    return has(record, "mapping") and "role" not in record and "messages" not in record


def read(chat: Record) -> Entries:
    nodes = {key: as_record(node) for key, node in child(chat, "mapping").items()}
    parents = {key: text(node, "parent") for key, node in nodes.items()}
    said = {key: message for key, node in nodes.items() if (message := child(node, "message"))}
    leaf = text(chat, "current_node")
    if leaf not in nodes:
        leaf = _newest_leaf(parents, said)
    branch = [said[key] for key in branch_to(leaf, parents) if key in said]
    yield off_branch(len(said) - len(branch))
    yield from _with_calls(each("Message", branch, lambda message: _entries(message, picked(chat, "title"))))


def _newest_leaf(parents: dict[str, str], said: dict[str, Record]) -> str:
    def created(key: str) -> float:
        time = said.get(key, {}).get("create_time")
        return time if isinstance(time, int | float) else 0

    inner = set(parents.values())
    leaves = [key for key in reversed(parents) if key not in inner]
    return max(leaves, key=created, default="")


def _entries(message: Record, labels: Record) -> Entries:
    author = child(message, "author")
    content = child(message, "content")
    details = child(message, "metadata")
    role = "system" if content.get("content_type") in _INSTRUCTIONS else text(author, "role")
    pieces = [piece for piece in _pieces(content) if piece != ""]
    shown = "".join(text(part, "asset_pointer") for part in items(content, "parts") if isinstance(part, dict))
    for file in children(details, "attachments"):
        file_id = text(file, "id")
        if not file_id or file_id not in shown:
            pieces += absent(text(file, "name"))
    if role == "assistant" and (tool := text(message, "recipient")) not in ("", "all"):
        written = "\n".join(piece for piece in pieces if isinstance(piece, str))
        pieces = [*(piece for piece in pieces if not isinstance(piece, str)), call("", tool, _arguments(written))]
    if pieces or role == "tool":  # the tree has empty nodes, such as a hidden system message
        metadata = labels | picked(message, "id") | picked(details, "model_slug")
        yield Entry(role, pieces, message.get("create_time"), metadata, tool=text(author, "name"), is_partial=True)


def _pieces(content: Record) -> Iterator[Piece]:
    kind = text(content, "content_type") or "text"
    for part in items(content, "parts"):
        if isinstance(part, str | None):
            yield part or ""
        else:
            yield from _pieces(as_record(part))
    if kind == "thoughts":
        yield from (Thought(text(thought, "content")) for thought in children(content, "thoughts"))
    elif kind.endswith("asset_pointer"):
        yield from absent(kind.removesuffix("_asset_pointer").rpartition("_")[2])
    elif written := [content[key] for key in _TEXT_KEYS if content.get(key) and isinstance(content[key], str)]:
        yield "\n".join(written)
    elif kind not in (*_WITHOUT_TEXT, "reasoning_recap"):  # a recap says only how long the model thought
        yield unknown("content", kind)


def _arguments(written: str) -> Any:
    """Some tools take JSON, and others plain text, such as code."""
    with suppress(ValueError):
        if isinstance(json.loads(written), dict):
            return written
    return {"input": written}


def _with_calls(entries: Entries) -> Entries:
    """One result for each call. A tool may answer in several messages, or unasked, as when it reads an upload."""
    run: list[Entry] = []
    is_asked = False
    for entry in [*entries, None]:
        if isinstance(entry, Entry) and entry.role == "tool":
            run.append(entry)
            continue
        output = [piece for part in run for piece in part.pieces]
        if run and (is_asked or output):
            asked: list[Piece] = [] if is_asked else [call("", run[0].tool or "tool", None)]
            pieces = [*asked, result("", run[0].tool, output)]
            yield Entry("assistant", pieces, run[0].time, run[0].metadata, is_partial=True, place=run[0].place)
        run = []
        is_asked = isinstance(entry, Entry) and isinstance(entry.pieces[-1], ToolCall)
        if entry:
            yield entry
