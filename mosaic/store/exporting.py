"""All that a store holds of one user, as JSON data."""

from __future__ import annotations

from mosaic.chat.saved_memories import dump_forgotten, dump_memory
from mosaic.chat.snapshot import FORMAT_VERSION, Record, dump_state
from mosaic.store.backend import MOST_ROWS, Backend, ChatInfo
from mosaic.values.checks import thaw


def export_user(backend: Backend, user: str) -> Record:
    """The data that `Store.export_user` describes. Each chat is read whole, but one after another."""
    slots = {name: thaw(entry.data) for name, entry in sorted(backend.user_slots(user).items()) if entry.present}
    listed = sorted((row.chat for row in backend.listing(user, MOST_ROWS, None)), key=lambda chat: chat.created_at)
    chats = [_exported_chat(backend, chat, user) for chat in listed]
    memories = backend.memories(user)
    return {
        "version": FORMAT_VERSION,
        "user": user,
        "slots": slots,
        "memories": list(map(dump_memory, memories.notes.values())),
        "forgotten": [dump_forgotten(*forgotten) for forgotten in sorted(memories.forgotten.items())],
        "chats": list(filter(None, chats)),
    }


def _exported_chat(backend: Backend, chat: ChatInfo, user: str) -> Record | None:
    """One chat's part of an export, or `None` if the chat has been deleted meanwhile."""
    found = backend.peek(chat.id, user)
    if found is None:
        return None
    extent, state = found
    versions = [version.state for version in backend.versions(chat.id)]
    slot_names = {*state.slots, *backend.user_slots(user)}
    histories = {name: backend.history(chat.id, name) for name in sorted(slot_names)}
    found_again = backend.peek(chat.id, user)
    if found_again is None or found_again[0].ordinal != extent.ordinal:  # its id may be another user's by now
        return None
    return {
        "id": chat.id,
        "title": chat.title,
        "createdAt": chat.created_at.isoformat(),
        "updatedAt": chat.updated_at.isoformat(),
        "snapshot": dump_state(state),
        "slotHistory": [write._asdict() for writes in histories.values() for write in writes],
        "versions": list(map(dump_state, versions)),
    }
