"""The methods of `Store` that list, name and search chats, as a chat product's sidebar does."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from mosaic.compiler.request import Options
from mosaic.errors import InputError
from mosaic.store.arguments import checked_id, checked_limit, checked_user, optional_user
from mosaic.store.backend import Backend, ChatInfo, ListPlace
from mosaic.values import checks
from mosaic.values.messages import Message

_CURSOR = re.compile(r"(?P<written_at>\d+\.\d+)_(?P<tiebreak>(?:[0-9a-f]{2})+)")
_LONGEST_TITLE = 1000


class ChatPage(NamedTuple):
    """One page of `Store.list_chats`.

    Attributes:
        chats: The page's chats, the one that was written last first.
        cursor: What to pass to `list_chats` for the next page, or `None` if this page is the last.
    """

    chats: list[ChatInfo]
    cursor: str | None


class SearchHit(NamedTuple):
    """A message that `Store.search` has found.

    Attributes:
        chat: The id of its chat.
        message: The message.
        text: The passage of the message that matches best. For a short message, that is all of its text.
        title: The title of its chat, or `None`.
    """

    chat: str
    message: Message
    text: str
    title: str | None


class SidebarMethods:
    """Listing, naming and searching a store's chats."""

    _backend: Backend

    def chats(self, *, user: str | None = None) -> list[str]:
        """List the ids of the stored chats.

        Args:
            user: If given, only this user's chats are listed.

        Returns:
            The ids, sorted.
        """
        return sorted(self._backend.chats(optional_user(user)))

    def list_chats(self, *, user: str | None = None, limit: int = 20, cursor: str | None = None) -> ChatPage:
        """List chats a page at a time, beginning with the one that was written last.

        Args:
            user: If given, only this user's chats are listed.
            limit: The most chats on the page.
            cursor: The `cursor` of the page before, or `None` for the first page.

        Returns:
            A page with `chats` and `cursor`. Each chat has `id`, `user`, `created_at`, `updated_at`, `messages`,
            `turns` and `title`. The cursor is `None` on the last page.

        Raises:
            InputError: `limit` is less than 1, or `cursor` did not come from this method.
        """
        checked_limit(limit)
        # One more than the limit shows whether another page follows.
        found = self._backend.listing(optional_user(user), limit + 1, _place_of(cursor))
        chats = [row.chat for row in found[:limit]]
        if len(found) <= limit:
            return ChatPage(chats, None)
        return ChatPage(chats, _cursor_of(found[limit - 1].place))

    def set_title(self, chat_id: str, title: str | None, *, user: str | None = None) -> None:
        """Name a chat. Its place in `list_chats` stays the same, and no open turn is disturbed.

        The title is in `list_chats`, `search` and `export_user`. With `recall="user"`, it labels quotes of the chat.

        Args:
            chat_id: The chat.
            title: Up to 1,000 characters. `None`, or a blank text, removes the title.
            user: Whose chat it must be. With `None`, any user's chat is named.

        Raises:
            InputError: There is no such chat, it does not belong to `user`, or the title is too long or no string.
        """
        if title is not None:
            if len(checks.text("A chat's title", title)) > _LONGEST_TITLE:
                raise InputError(f"A chat's title may have {_LONGEST_TITLE:,} characters, not {len(title):,}.")
            if not title.strip():
                title = None
        if not self._backend.set_title(checked_id(chat_id), title, optional_user(user)):
            raise InputError(f"There is no chat {chat_id!r} to name. A chat exists once its first turn is stored.")

    def search(self, query: str, *, user: str, limit: int = 20, embed: Any = None) -> list[SearchHit]:
        """Find what a user and the assistant have written in that user's chats, by words and by meaning.

        Args:
            query: The words to look for. Other forms of a word match too, and very common words are ignored.
            user: Whose chats to search.
            limit: The most hits to return.
            embed: `False` to search by words alone, or an embedding model to use in place of the built-in vectors.

        Returns:
            One hit for each matching message, best first. Each has `chat`, `message`, `text` and `title`.

        Raises:
            InputError: `query` is no string, or `limit` is less than 1.
        """
        from mosaic.store.searching import search_chats  # on first use, as it needs numpy

        query = checks.text("query", query)
        return search_chats(self._backend, checked_user(user), query, checked_limit(limit), Options(embed=embed).embed)

    async def achats(self, *, user: str | None = None) -> list[str]:
        """List the ids of the stored chats without blocking the event loop.

        Args:
            user: If given, only this user's chats are listed.

        Returns:
            The ids, sorted.
        """
        return await self._backend.runner.run(lambda: self.chats(user=user))

    async def alist_chats(self, *, user: str | None = None, limit: int = 20, cursor: str | None = None) -> ChatPage:
        """List chats a page at a time, as `list_chats` does, without blocking the event loop.

        Args:
            user: If given, only this user's chats are listed.
            limit: The most chats on the page.
            cursor: The `cursor` of the page before, or `None` for the first page.

        Returns:
            A page with `chats` and `cursor`.

        Raises:
            InputError: `limit` is less than 1, or `cursor` did not come from a page.
        """
        return await self._backend.runner.run(lambda: self.list_chats(user=user, limit=limit, cursor=cursor))

    async def aset_title(self, chat_id: str, title: str | None, *, user: str | None = None) -> None:
        """Name a chat, as `set_title` does, without blocking the event loop.

        Args:
            chat_id: The chat.
            title: Up to 1,000 characters. `None`, or a blank text, removes the title.
            user: Whose chat it must be. With `None`, any user's chat is named.

        Raises:
            InputError: There is no such chat, it does not belong to `user`, or the title is too long or no string.
        """
        await self._backend.runner.run(lambda: self.set_title(chat_id, title, user=user))

    async def asearch(self, query: str, *, user: str, limit: int = 20, embed: Any = None) -> list[SearchHit]:
        """Search a user's chats, as `search` does, without blocking the event loop.

        Args:
            query: The words to look for.
            user: Whose chats to search.
            limit: The most hits to return.
            embed: `False` to search by words alone, or an embedding model to use in place of the built-in vectors.

        Returns:
            One hit for each matching message, best first.

        Raises:
            InputError: `query` is no string, or `limit` is less than 1.
        """
        return await self._backend.runner.run_slow(lambda: self.search(query, user=user, limit=limit, embed=embed))


def _cursor_of(place: ListPlace) -> str:
    return f"{place.written_at!r}_{place.tiebreak}"


def _place_of(cursor: str | None) -> ListPlace | None:
    if cursor is None:
        return None
    parts = _CURSOR.fullmatch(checks.text("cursor", cursor))
    if parts is None:
        raise InputError(f"cursor must be one that list_chats gave. Got {checks.brief(cursor)}.")
    return ListPlace(float(parts["written_at"]), parts["tiebreak"])
