"""A chat as a list of messages, or as an object that has one: a request, a training example or a framework's state."""

from __future__ import annotations

from typing import Any

from mosaic.loading import langchain, messages, responses, sharegpt
from mosaic.loading.dates import TIME_KEYS
from mosaic.loading.entries import Entries, Entry, Loss, each
from mosaic.loading.records import Record, first, has

_LIST_KEYS = ("messages", "conversation", "conversations", "history", "chat_history", "contents", "input", "prompt")
_SYSTEM_KEYS = ("system", "systemInstruction", "system_instruction", "instructions")
_LABELS = ("title", "name", *TIME_KEYS)


def as_chat(record: Any) -> Record | None:
    """The record with its list under `messages`, or None if it is not a chat."""
    if isinstance(record, list):
        return {"messages": record}
    if not isinstance(record, dict) or _is_message(record):
        return None
    chat = langchain.without_constructor(record)
    for key in ("request", "body"):  # a logged call, or a line of a batch
        if isinstance(chat.get(key), dict) and "messages" not in chat:
            chat |= chat.pop(key)
    keys = [key for key in (*_LIST_KEYS, "chosen") if isinstance(chat.get(key), list)]
    if not keys:
        return None
    listed = chat.pop(next((key for key in keys if chat[key]), keys[0]))
    return chat | {"messages": listed}


def read(chat: Record) -> Entries:
    rest = dict(chat)
    records = rest.pop("messages")
    for key in (*sharegpt.REPLY_KEYS, "output"):
        if rest.get(key) and isinstance(rest[key], list if key == "output" else str | dict | list):
            records = sharegpt.with_reply(records, rest.pop(key))
    entries = list(each("Message", records, messages.read))
    system_key = next((key for key in _SYSTEM_KEYS if rest.get(key)), None)
    if records and system_key:
        system = rest.pop(system_key)
        if not has(system, "parts"):  # Gemini's is a message already
            system = {"content": system}
        entries[:0] = messages.read({**system, "role": "system"})
    for entry in entries:
        if isinstance(entry, Entry) and entry.time is None:
            entry.time = first(chat, *TIME_KEYS)
    yield from sharegpt.with_media(entries, chat)
    unread = (key for key, value in rest.items() if key not in (*_LABELS, *sharegpt.MEDIA_KEYS) and _is_content(value))
    yield from (Loss(f"the chat's {key[:60]!r}") for key in unread)


def _is_message(record: Record) -> bool:
    is_said = has(record, "from", "value") or has(record, "type", "content")
    return "role" in record or is_said or responses.is_item(record)


def _is_content(value: Any) -> bool:
    """Whether it is more than a setting or an id."""
    if isinstance(value, str):
        return " " in value or not value.isascii()
    return isinstance(value, list | dict) and bool(value)
