"""Telling a file's format from its records, and finding its chats."""

from __future__ import annotations

from typing import Any

from mosaic.errors import InputError
from mosaic.loading import (
    chatgpt,
    chats,
    claude,
    claude_code,
    codex,
    gemini_cli,
    llama_index,
    opencode,
    pi,
    spans,
    traces,
)
from mosaic.loading.entries import Chat, Losses

# The whole file is one chat.
_LOGS = {
    "a Codex CLI log": codex,
    "a Gemini CLI session": gemini_cli,
    "a pi log": pi,
    "a Claude Code or Cursor log": claude_code,
}
# Each record is one chat.
_EXPORTS = {"a ChatGPT export": chatgpt, "a Claude export": claude, "an OpenCode export": opencode}


def chats_in(records: list[Any], losses: Losses) -> list[Chat]:
    if spans.is_trace(records):
        return traces.chats_in(records, losses)
    for name, reader in _LOGS.items():
        if reader.is_log(records):
            return [Chat(name, reader.read, records)]
    return _chats_among(records) or [Chat("", chats.read, {"messages": records})]


def _chats_among(records: list[Any]) -> list[Chat]:
    found = [_chats_of(record) for record in records]
    if any(found) and not all(found):
        raise InputError(
            f"It mixes whole chats with other records, such as number {found.index([]) + 1}. "
            "Keep only messages, or only chats."
        )
    return [chat for some in found for chat in some]


def _chats_of(record: Any) -> list[Chat]:
    for name, reader in _EXPORTS.items():
        if reader.is_chat(record):
            return [Chat(name, reader.read, record)]
    if llama_index.is_store(record):
        stored = llama_index.chats_in(record) or [[]]
        return [Chat("a LlamaIndex chat store", chats.read, {"messages": listed}) for listed in stored]
    if (chat := chats.as_chat(record)) is None:
        return []
    if "turnCount" in chat:
        return [Chat("a snapshot", None, record)]
    # An object may list chats where others list messages.
    is_wrapper = any(isinstance(item, dict) and "role" not in item for item in chat["messages"][:1])
    if is_wrapper and (inner := _chats_among(chat["messages"])):
        return inner
    return [Chat("", chats.read, chat)]
