"""Codex CLI's rollout files: Responses items, among events that repeat them for the screen."""

from __future__ import annotations

import re
from typing import Any

from mosaic.loading import messages, responses
from mosaic.loading.entries import Entries, Entry, Loss, each, off_branch, unknown, with_context_apart
from mosaic.loading.records import as_record, child, has, integer, picked, text

_BOOKKEEPING = ("session_meta", "event_msg")
_INJECTED = re.compile(r"\s*<(\w+)>.*</\1>\s*", re.DOTALL)
_ADDED_CONTEXT = re.compile(
    r"# AGENTS\.md instructions.*|<(environment_context|user_instructions|turn_aborted)>.*?</\1>", re.DOTALL
)


def is_log(records: list[Any]) -> bool:
    return any(
        line == {"record_type": "state"} or (has(line, "payload") and line.get("type") == "response_item")
        for line in records
    )


def read(lines: list[Any]) -> Entries:
    kept: list[Entry] = []
    prompts: list[int] = []
    model: dict[str, str] = {}

    def read_line(line: Any) -> Entries:
        kind = text(as_record(line), "type")
        payload = child(line, "payload")
        if base := child(payload, "history_base"):
            yield Loss(f"the start of this forked chat, which is in the rollout of {str(base.get('thread_id'))[:60]!r}")
        is_bare_item = (kind or "role" in line) and not payload  # as early versions wrote them
        if kind == "response_item" or is_bare_item:
            item = (payload or line) | picked(line, "timestamp")
            for entry in messages.read(item) if "role" in item else responses.read(item):
                yield from with_context_apart(entry, _ADDED_CONTEXT)
        elif kind == "turn_context":
            model.update(picked(payload, "model"))
        elif payload.get("type") == "token_count":  # it follows the reply that it counts
            reply = next((entry for entry in reversed(kept) if entry.role == "assistant"), None)
            if reply and (usage := child(child(payload, "info"), "last_token_usage")):
                reply.metadata |= {"usage": usage, **model}
        elif payload.get("type") == "thread_rolled_back" and prompts and (turns := integer(payload, "num_turns")) > 0:
            start = prompts[-turns:][0]
            yield off_branch(len(kept) - start)
            del kept[start:], prompts[-turns:]
        elif instructions := text(child(payload, "base_instructions"), "text") or text(line, "instructions"):
            if not kept:
                yield Entry("system", [instructions], line.get("timestamp"))
        elif kind == "compacted":
            yield Loss("summaries of messages that are loaded whole")
        elif kind and kind not in _BOOKKEEPING:
            yield unknown("records", kind)

    for entry in each("Record", lines, read_line):
        if isinstance(entry, Loss):
            yield entry
        else:
            if _is_prompt(entry):
                prompts.append(len(kept))
            kept.append(entry)
    yield from kept


def _is_prompt(entry: Entry) -> bool:
    """Whether the user typed this. Codex also writes in the user's role, and wraps that in a tag."""
    return entry.role == "user" and not all(isinstance(p, str) and _INJECTED.fullmatch(p) for p in entry.pieces)
