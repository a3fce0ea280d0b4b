"""Merging changes into a chat, and the conflicts that stop it.

A working copy records its changes. To commit them to a chat that has moved on meanwhile is to apply them again there.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal

from mosaic.chat.changes import Append, Change, ClearMessages, Restore, Rewrite, WriteSlot
from mosaic.chat.state import ChatState
from mosaic.errors import ConflictError
from mosaic.values.messages import Message

OnConflict = Literal["fail", "merge", "merge user slots"]
"""What to do with a slot that someone else wrote first. Overlapping turns fail, and steps of one turn merge.

A turn whose tools have run merges the user's slots, since another of the user's chats must not undo what has happened.
"""


def apply_changes(
    state: ChatState, changes: Sequence[Change], on_conflict: OnConflict = "fail", *, is_gone: bool = False
) -> ChatState:
    """The chat after all of the changes, or `ConflictError` if another turn has got in their way.

    `is_gone` says that the chat on which the changes were made has since been edited, deleted or replaced.
    """
    cause = ""
    if is_gone:
        cause = "The chat was edited, deleted or replaced during this turn"
    contested: list[str] = []
    # It goes on after a conflict, so that the error can name every contested slot.
    for change in changes:
        if isinstance(change, Rewrite) and change.seen not in ((), state.progress):
            cause = cause or "This turn replaced the chat's messages, but another turn was committed meanwhile"
        elif isinstance(change, WriteSlot) and state.write_count(change.name) >= change.entry.write_count:
            must_land = on_conflict == "merge user slots" and change.entry.scope == "user"
            merged = change.on_top_of(state.slots[change.name]) if must_land or on_conflict == "merge" else None
            if merged is not None:
                change = merged
            elif change.name not in contested:
                contested.append(change.name)
        state = _apply_and_record(change, state)
    if contested and not cause:
        cause = f"An overlapping turn or step also wrote slot {', '.join(map(repr, contested))} first"
    if cause:
        raise ConflictError(
            f"{cause}, so this turn stored nothing. Run it again, or add this error's `messages` in a new turn.",
            added_messages(changes),
            contested,
        )
    return state


def erasure_conflict(erased: Literal["chat", "user"]) -> ConflictError:
    """The error for work that began before its chat, a message of its chat, or its user was erased."""
    cause = "The chat was edited, deleted or replaced"
    if erased == "user":
        cause = "The chat's user was deleted"
    return ConflictError(
        f"{cause} during this turn, so the turn can neither send nor store anything. "
        "If it is still wanted, run it again.",
        erased=erased,
    )


def side_by_side_conflict(slots: Sequence[str]) -> ConflictError:
    """The error for agents of one turn that have each written these slots, without seeing the other's write."""
    return ConflictError(
        f"Agents that ran side by side both wrote slot {', '.join(map(repr, slots))}, and only one value can go on. "
        "Give each a slot of its own, or run them in sequence.",
        [],
        slots,
    )


def conflict_rule_for(changes: Iterable[Change]) -> OnConflict:
    """How a turn with these changes meets a turn that overlaps it."""
    has_run_tools = any(message.tool_calls or message.role == "tool" for message in added_messages(changes))
    return "merge user slots" if has_run_tools else "fail"


def added_messages(changes: Iterable[Change]) -> list[Message]:
    """The messages that these changes add, without those that a later one of them clears or replaces."""
    added: list[Message] = []
    for change in changes:
        if isinstance(change, Append):
            added += change.messages
        elif isinstance(change, Restore):
            added = list(change.chat.messages)
        elif isinstance(change, ClearMessages):
            added = []
    return added


def _apply_and_record(change: Change, before: ChatState) -> ChatState:
    """The state after one change. A working copy also records the change as it landed, with its turn and time."""
    if before.changes is not None and isinstance(change, Append):
        change = change._replace(messages=change.stamped_for(before))
    after = change.apply(before)
    if after is before or before.changes is None:
        return after
    if isinstance(change, WriteSlot):
        change = change._replace(entry=after.slots[change.name])
    return after._replace(changes=before.changes.extended([change]))
