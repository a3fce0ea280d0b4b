"""What a working copy asks of its store while it builds a request. The store's layer implements it."""

from __future__ import annotations

from typing import Protocol


class StoreLink(Protocol):
    """An open turn's way to learn that its chat, or its user, has been erased since the turn began."""

    def check(self) -> None:
        """Raise `ConflictError` if so. It may read the database."""

    async def acheck(self) -> None:
        """Do the same without blocking the event loop, and spare the `check` that follows from reading."""
