"""A chat's way to the index of its user's other chats, for `recall="user"`."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from mosaic.store.erasures import Freshness

if TYPE_CHECKING:
    from mosaic.search.library_view import LibraryView
    from mosaic.store.backend import Backend
    from mosaic.store.libraries import UserLibrary


class OtherChats:
    """The chats of a user but one."""

    def __init__(self, backend: Backend, user: str, chat_id: str) -> None:
        self._backend = backend
        self._user = user
        self._chat_id = chat_id
        self._read_ahead: tuple[UserLibrary, Freshness] | None = None

    def opened(self) -> AbstractContextManager[LibraryView]:
        """The chats as they are stored now, to search inside a `with` block."""
        return self._library().viewed(without=self._chat_id)

    def version(self) -> object:
        """A value that is another once any of the user's chats has changed."""
        return self._library().version

    async def read_ahead(self) -> None:
        """Read and index what is new in a thread, so that `opened` need not do so on the event loop."""
        freshness = Freshness()
        library = await self._backend.runner.run_slow(self._caught_up)
        freshness.trust_until_compiled()
        self._read_ahead = (library, freshness)

    def _library(self) -> UserLibrary:
        if self._read_ahead:
            library, freshness = self._read_ahead
            if freshness.is_trusted:
                return library
        return self._caught_up()

    def _caught_up(self) -> UserLibrary:
        return self._backend.libraries.caught_up(self._user, without=self._chat_id)
