"""Claude Code's session logs, and others that wrap each message in a record: its JSON stream, and Cursor's logs."""

from __future__ import annotations

import re
from typing import Any

from mosaic.loading import messages
from mosaic.loading.entries import Entries, Entry, Loss, each, off_branch, unknown, with_context_apart
from mosaic.loading.records import Record, as_list, as_record, branch_to, child, has, picked, text

_BOOKKEEPING = ("summary", "file-history-snapshot", "progress", "queue-operation", "last-prompt", "system", "result")
_ADDED_CONTEXT = re.compile(r"<system-reminder>.*?</system-reminder>", re.DOTALL)


def is_log(records: list[Any]) -> bool:
    if not any(has(record, "message") and has(record["message"], "content") for record in records):
        return False
    return not any(has(record, "role", "content") or has(record, "messages") for record in records)


def read(lines: list[Any]) -> Entries:
    records = [as_record(line) for line in lines]
    has_main = any(_has_message(record) and not _is_from_subagent(record) for record in records)
    rewound = _rewound([record for record in records if record.get("uuid") and not _is_from_subagent(record)])
    seen: set[str] = set()
    replies: dict[str, Entry] = {}

    def read_record(record: Record) -> Entries:
        uuid = text(record, "uuid")
        kind = text(record, "type")
        if uuid and uuid in seen:  # a resumed session repeats earlier records
            return
        seen.add(uuid)
        message = _message(record)
        if not message:
            if kind not in _BOOKKEEPING:
                yield unknown("records", kind)
        elif has_main and _is_from_subagent(record):
            yield Loss("messages of subagents")
        elif uuid in rewound:
            yield off_branch(1)
        elif record.get("isApiErrorMessage"):
            yield Loss("notices of API errors")
        elif record.get("isCompactSummary") and replies:
            yield Loss("summaries of messages that are loaded whole")
        else:
            yield from _joined(message | picked(record, "uuid", "timestamp"), replies)

    # A later line may add to an earlier reply, so all are read first.
    yield from list(each("Record", records, read_record))


def _joined(message: Record, replies: dict[str, Entry]) -> Entries:
    """A reply is logged block by block under one id, and early results come between its calls."""
    for entry in messages.read(message):
        if isinstance(entry, Entry) and entry.role == "assistant":
            whole = replies.setdefault(text(message, "id") or f"#{len(replies)}", entry)
            if whole is not entry:
                whole.pieces += entry.pieces
                whole.metadata |= picked(entry.metadata, "usage", "stop_reason")
                continue
        yield from with_context_apart(entry, _ADDED_CONTEXT)


def _has_message(record: Record) -> bool:
    return isinstance(record.get("message"), dict)


def _is_from_subagent(record: Record) -> bool:
    return bool(record.get("isSidechain") or record.get("parent_tool_use_id"))


def _message(record: Record) -> Record:
    attached = child(record, "attachment")
    if attached.get("type") == "queued_command":  # typed while the agent worked
        return {"role": "user", "content": attached.get("prompt")}
    if record.get("isMeta") and _has_message(record):  # the agent wrote it in the user's name
        return child(record, "message") | {"role": "system"}
    if _has_message(record) or record.get("type") in ("user", "assistant"):
        return {"role": text(record, "role", "type"), **child(record, "message")}
    return {}


def _rewound(records: list[Record]) -> set[str]:
    """The records from each prompt on that another prompt replaced. Other forks come of parallel calls and hooks."""
    parents = {text(r, "uuid"): text(r, "parentUuid", "logicalParentUuid") for r in reversed(records)}
    prompts = {text(record, "uuid") for record in records if _is_prompt(record)}
    last = next((text(record, "uuid") for record in reversed(records) if _has_message(record)), "")
    current = set(branch_to(last, parents))
    forks = {parents[uuid] for uuid in prompts & current} - {""}
    rewound = {uuid for uuid in prompts - current if parents[uuid] in forks}
    for uuid in (text(record, "uuid") for record in records):
        if parents[uuid] in rewound:
            rewound.add(uuid)
    return rewound


def _is_prompt(record: Record) -> bool:
    if record.get("type") != "user" or record.get("isMeta"):
        return False
    return not any(has(block, "tool_use_id") for block in as_list(child(record, "message").get("content")))
