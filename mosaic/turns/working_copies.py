"""What adapters do with a turn's working copy: branch it, undo it, read its changes, and resume them later."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from mosaic.chat.changes import DerivedChange
from mosaic.chat.merging import added_messages, apply_changes
from mosaic.chat.state import ChatState
from mosaic.context.manager import ContextManager
from mosaic.turns.checkout import ContextCheckout
from mosaic.turns.turn import Turn, changes_of
from mosaic.values.messages import Message


def parallel_step(context: ContextManager) -> Turn:
    """Return a turn for a step that runs beside others, as an agent's tools do. Its changes land whole, or not at all.

    Unlike overlapping turns, steps do not conflict: the later one's writes go on top of the earlier one's.
    """
    return Turn(ContextCheckout(context), advance=False, on_conflict="merge")


@contextmanager
def undone_on_error(context: ContextManager) -> Iterator[None]:
    """Undo the changes that the block has made to the context, if the block raises."""
    before = context._state
    try:
        yield
    except Exception:
        context._roll_back(before)
        raise


@contextmanager
def draft_of(context: ContextManager, *, next_turn: bool = False) -> Iterator[ContextManager]:
    """Give a private copy to compile. Of its changes only the derived data, which was paid for, reaches the chat."""
    draft = Turn(ContextCheckout(context), advance=next_turn).open()
    yield draft
    derived = [change for change in changes_of(draft) if isinstance(change, DerivedChange)]
    if derived:
        context._apply(*derived)


def state_of(context: ContextManager) -> ChatState:
    """Return the chat as an immutable value, for an adapter whose framework keeps a part of the chat."""
    return context._state


def roll_back(context: ContextManager, state: ChatState) -> None:
    """Undo the changes that have been made to the context since `state_of` gave this state."""
    context._roll_back(state)


def stop_when_erased(copy: ContextManager, stored: ContextManager) -> None:
    """Have an adapter's own copy of a stored chat refuse to compile, as `stored` does, once that chat is erased."""
    copy._store_link = stored._store_link


def with_read_only_memories(context: ContextManager) -> ContextManager:
    """Return a copy of a chat for a sub-agent. No note could name its messages, since they are stored nowhere."""
    state = context._state
    if state.memories:
        state = state._replace(memories=state.memories.read_only())
    return context._copy(state)


def end_working_copy(context: ContextManager) -> ChatState:
    """Return a working copy's final state. Later writes to the copy are refused, since nothing would store them."""
    return context._end()


def saved_changes(context: ContextManager) -> list[dict[str, Any]]:
    """Return what a working copy has changed so far, as JSON data."""
    from mosaic.chat.saved_changes import dump_change

    records = [dump_change(change) for change in changes_of(context)]
    return [record for record in records if record]


def resume_changes(context: ContextManager, saved: Iterable[Mapping[str, Any]]) -> None:
    """Make an agent's saved changes again. Raises `ConflictError` if another turn of its chat has overtaken them."""
    from mosaic.chat.saved_changes import load_change

    changes = list(map(load_change, saved))
    context._update(lambda state: apply_changes(state, changes, "merge user slots"))


def messages_added(context: ContextManager) -> list[Message]:
    """Return the messages that a working copy has added so far."""
    return added_messages(changes_of(context))
