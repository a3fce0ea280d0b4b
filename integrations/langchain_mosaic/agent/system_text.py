"""System messages that come with an agent's input. A checkpointer keeps them all, and only the newest are sent."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from langchain_mosaic.agent.ledger import Ledger


def note_opening(thread: Sequence[BaseMessage]) -> dict[str, Any]:
    """Return the ledger's delta at a run's start, which notes it if the thread's first input has system text."""
    if thread and thread[0].type == "system" and sum(message.type == "human" for message in thread) == 1:
        return {"opened_by_input": True}
    return {}


def split_system_text(thread: Sequence[BaseMessage], ledger: Ledger) -> tuple[list[BaseMessage], Sequence[BaseMessage]]:
    """Return the system messages that came before the latest question that had any, and the thread without such.

    Those that open the thread stay in it, as the chat's own system text, so that no message changes its position.
    If they were imported with a history, and came with no run, later ones are notes and do not replace them.
    """
    indexes = [index for index, message in enumerate(thread) if message.type == "system"]
    opening = 0
    while opening < len(indexes) and indexes[opening] == opening:
        opening += 1
    if opening and not ledger.record.get("opened_by_input"):
        return [], thread

    # For each system message that stands before a question, that question's index.
    question_after: dict[int, int] = {}
    for index in reversed(indexes[opening:]):
        following = index + 1
        if thread[index].additional_kwargs.get("pinned") or following == len(thread):
            continue
        if thread[following].type == "human":
            question_after[index] = following
        elif following in question_after:
            question_after[index] = question_after[following]
    if not question_after:
        return [], thread

    latest = max(question_after.values())
    system = [thread[index] for index in indexes if question_after.get(index) == latest]
    return system, [message for index, message in enumerate(thread) if index not in question_after]
