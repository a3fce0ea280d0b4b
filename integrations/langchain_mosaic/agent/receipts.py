"""What a store has been given of an agent's thread. That is how a message that it lacks is known to be erased."""

from __future__ import annotations

import json
import zlib
from typing import Any

from langchain_mosaic.agent.ledger import Ledger
from mosaic import Message, Store
from mosaic.store.backend import key_of_any_role

_ERASED = -1  # in the place of a checksum, none of which is negative


class Receipts:
    """The ledger's `kept`: by a message's id, the checksum of the text that the store was given.

    A message that needs no copy, since the store has it under another id, has a receipt with no checksum.
    """

    def __init__(self, ledger: Ledger, store: Store) -> None:
        self.store_checksum = zlib.crc32(key_of_any_role(store.key).encode())  # as release 0.2.0 wrote it
        store_checksum, text = ledger.record.get("kept") or (None, "")
        self._by_id: dict[str | None, list[int]] = json.loads(text) if store_checksum == self.store_checksum else {}
        self.is_known_thread = store_checksum == self.store_checksum
        """Whether the store has had any of the thread, even if a rewind has displaced all of that since."""

    def __contains__(self, message_id: str | None) -> bool:
        return message_id in self._by_id

    def __len__(self) -> int:
        return len(self._by_id)

    def as_delta(self) -> dict[str, Any]:
        """Return the ledger's delta that keeps the receipts. They are one text, so that no hook need walk them."""
        return {"kept": [self.store_checksum, json.dumps(self._by_id, separators=(",", ":"))]}

    def stored_ids(self) -> set[str | None]:
        """Return the ids that the store should have."""
        return {message_id for message_id, checksums in self._by_id.items() if checksums not in ([], [_ERASED])}

    def needs_no_copy(self, message_id: str | None) -> bool:
        return self._by_id.get(message_id) == []

    def is_erased(self, message_id: str | None) -> bool:
        return self._by_id.get(message_id) == [_ERASED]

    def is_unchanged(self, stored: Message) -> bool:
        """Whether a stored message still has the text that the store was given."""
        return _checksum(stored) in self._by_id[stored.id]

    def note_stored(self, stored: Message) -> None:
        self._by_id[stored.id] = [_checksum(stored)]

    def note_no_copy(self, message_id: str | None) -> None:
        self._by_id.setdefault(message_id, [])

    def note_erased(self, message_id: str | None) -> None:
        self._by_id[message_id] = [_ERASED]

    def forget(self, message_id: str | None) -> None:
        del self._by_id[message_id]


def _checksum(message: Message) -> int:
    return zlib.crc32(message.content.encode(errors="replace"))
