"""Claude's export. One message holds a whole reply, with its calls and their results."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from mosaic.loading.content import read_call
from mosaic.loading.entries import Entries, Entry, Piece, Thought, absent, each, off_branch, result, unknown
from mosaic.loading.records import Record, as_list, as_record, branch_to, children, has, picked, text

_ROOT = "00000000-0000-4000-8000-000000000000"


def is_chat(record: Any) -> bool:
    return has(record, "chat_messages")


def read(chat: Record) -> Entries:
    said = children(chat, "chat_messages")
    branch = _current_branch(said, text(chat, "current_leaf_message_uuid"))
    labels = {"title": chat["name"]} if chat.get("name") else {}
    yield off_branch(len(said) - len(branch))
    yield from each("Message", branch, lambda message: [_entry(message, labels)])


def _current_branch(said: list[Record], leaf: str) -> list[Record]:
    """The messages on the way to `leaf`, or else to the newest leaf.

    Older exports name no parents, and there each message follows the one before.
    """
    by_id = {text(message, "uuid") or f"#{place}": message for place, message in enumerate(said)}
    parents = {}
    for before, (key, message) in zip([_ROOT, *by_id], by_id.items(), strict=False):
        parent = text(message, "parent_message_uuid")
        parents[key] = parent if parent in by_id or parent == _ROOT else before
    inner = set(parents.values())
    leaves = [key for key in reversed(by_id) if key not in inner]
    newest = max(leaves, key=lambda key: str(by_id[key].get("created_at")), default="")
    return [by_id[key] for key in branch_to(leaf if leaf in by_id else newest, parents)]


def _entry(message: Record, labels: Record) -> Entry:
    pieces: list[Piece] = []
    attachments = children(message, "attachments")
    for file in attachments:
        pieces.append(f"{text(file, 'file_name')}\n{text(file, 'extracted_content')}".lstrip())
    extracted = {text(file, "file_name") for file in attachments}
    for name in (text(file, "file_name") for file in children(message, "files")):
        if name not in extracted:
            pieces += absent(name)
    # Beside `content`, `text` is only what the app shows, with notices in the place of calls.
    pieces += _pieces(message.get("content") or text(message, "text"))
    sender = text(message, "sender")
    role = "user" if sender == "human" else sender
    return Entry(role, pieces, message.get("created_at"), labels | picked(message, "uuid"))


def _pieces(content: Any) -> Iterator[Piece]:
    for item in as_list(content):
        block = {"text": item} if isinstance(item, str) else as_record(item)
        kind = text(block, "type")
        if kind == "tool_use":
            yield read_call(block)
        elif kind == "tool_result":
            output = list(_pieces(block.get("content")))
            yield result(text(block, "tool_use_id"), text(block, "name"), output, is_error=block.get("is_error"))
        elif kind == "thinking":
            yield Thought(text(block, "thinking"))
        elif kind in ("image", "local_resource"):
            yield from absent(text(block, "name") or kind)
        elif written := [text(block, key) for key in ("title", "url", "text", "prompt") if block.get(key)]:
            yield "\n".join(written)
        elif kind != "token_budget" and block.get("text") != "":
            yield unknown("blocks", kind)
