"""The methods of `Store` that erase chats and users, and that export all that erasing a user would remove."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import partial
from typing import Any, Protocol, TypeVar

from mosaic.basics.flows import Io, awaiting, blocking, finish
from mosaic.errors import InputError
from mosaic.store.arguments import checked_id, checked_user, in_seconds
from mosaic.store.backend import Backend
from mosaic.values import checks

A = TypeVar("A")
T = TypeVar("T")


class Checkpointer(Protocol):
    """What erasing needs of a LangGraph checkpointer, whose threads have the ids of the chats."""

    def delete_thread(self, thread_id: str) -> None: ...

    async def adelete_thread(self, thread_id: str) -> None: ...


class ErasingMethods:
    """Erasing and exporting what a store holds."""

    _backend: Backend

    def delete(self, chat_id: str, *, checkpointer: Checkpointer | None = None) -> bool:
        """Erase a chat, with its title, slot history and versions, and the memories that came from it.

        A turn or an agent's run that is open or paused on the chat gets `ConflictError`, and stores nothing.

        Args:
            chat_id: The chat.
            checkpointer: A LangGraph checkpointer, whose thread of the same id is deleted too.

        Returns:
            Whether the chat existed.
        """
        return finish(self._delete(blocking, checked_id(chat_id), checkpointer))

    def delete_user(self, user: str, *, checkpointer: Checkpointer | None = None) -> list[str]:
        """Erase all of a user's chats, and the user's slots and memories, in one transaction.

        Any turn or agent's run of the user that is open or paused gets `ConflictError`, and stores nothing.

        Args:
            user: The user's id.
            checkpointer: A LangGraph checkpointer, whose threads with the chats' ids are deleted too.

        Returns:
            The ids of the deleted chats, sorted.
        """
        return finish(self._delete_user(blocking, checked_user(user), checkpointer))

    def expire(self, idle: timedelta | float, *, checkpointer: Checkpointer | None = None) -> list[str]:
        """Erase the chats that have been idle for some time, and the memories that came from them.

        Args:
            idle: How long ago a chat must have last been written, as a `timedelta` or in seconds.
            checkpointer: A LangGraph checkpointer, whose threads with the chats' ids are deleted too.

        Returns:
            The ids of the deleted chats, sorted.

        Raises:
            InputError: `idle` is negative, or is no duration.
        """
        return finish(self._expire(blocking, in_seconds("idle", idle), checkpointer))

    def export_user(self, user: str) -> dict[str, Any]:
        """Export everything that `delete_user` would erase from the store, internal slots included.

        Args:
            user: The user's id.

        Returns:
            A dict that `json.dumps` accepts, with `version`, `user`, the user's `slots`, and `chats`, oldest first.
            Each chat has `id`, `title`, `createdAt`, `updatedAt`, a `snapshot` that `restore` accepts, its
            `slotHistory`, and the snapshots of its `versions`. It also has the user's `memories` and, under
            `forgotten`, the ids of the messages that are kept out of recall.
        """
        from mosaic.store.exporting import export_user  # on first use, as it needs pydantic

        return export_user(self._backend, checked_user(user))

    async def adelete(self, chat_id: str, *, checkpointer: Checkpointer | None = None) -> bool:
        """Erase a chat, as `delete` does, without blocking the event loop.

        Args:
            chat_id: The chat.
            checkpointer: An async LangGraph checkpointer, whose thread of the same id is deleted too.

        Returns:
            Whether the chat existed.
        """
        return await self._delete(awaiting, checked_id(chat_id), checkpointer)

    async def adelete_user(self, user: str, *, checkpointer: Checkpointer | None = None) -> list[str]:
        """Erase a user, as `delete_user` does, without blocking the event loop.

        Args:
            user: The user's id.
            checkpointer: An async LangGraph checkpointer, whose threads with the chats' ids are deleted too.

        Returns:
            The ids of the deleted chats, sorted.
        """
        return await self._delete_user(awaiting, checked_user(user), checkpointer)

    async def aexpire(self, idle: timedelta | float, *, checkpointer: Checkpointer | None = None) -> list[str]:
        """Erase idle chats, as `expire` does, without blocking the event loop.

        Args:
            idle: How long ago a chat must have last been written, as a `timedelta` or in seconds.
            checkpointer: An async LangGraph checkpointer, whose threads with the chats' ids are deleted too.

        Returns:
            The ids of the deleted chats, sorted.

        Raises:
            InputError: `idle` is negative, or is no duration.
        """
        return await self._expire(awaiting, in_seconds("idle", idle), checkpointer)

    async def aexport_user(self, user: str) -> dict[str, Any]:
        """Export a user's data, as `export_user` does, without blocking the event loop.

        Args:
            user: The user's id.

        Returns:
            The dict that `export_user` describes.
        """
        return await self._backend.runner.run_slow(lambda: self.export_user(user))

    # Threads go first, so that a call which fails there can be repeated: the store still knows their ids.

    async def _delete(self, io: Io, chat_id: str, checkpointer: Checkpointer | None) -> bool:
        await _delete_threads(io, checkpointer, [chat_id])
        return await self._call(io, self._backend.delete, chat_id)

    async def _delete_user(self, io: Io, user: str, checkpointer: Checkpointer | None) -> list[str]:
        known: list[str] = []
        if checkpointer is not None:
            known = await self._call(io, self._backend.chats, user)
            await _delete_threads(io, checkpointer, known)
        deleted = await self._call(io, self._backend.delete_user, user)
        await _delete_threads(io, checkpointer, set(deleted).difference(known))
        return sorted(deleted)

    async def _expire(self, io: Io, seconds: float, checkpointer: Checkpointer | None) -> list[str]:
        before = time.time() - seconds
        await _delete_threads(io, checkpointer, [])  # which refuses a faulty checkpointer
        # Here they go last, since a chat that gets a turn meanwhile must keep its thread.
        deleted = await self._call(io, self._backend.expire, before)
        await _delete_threads(io, checkpointer, deleted)
        return sorted(deleted)

    async def _call(self, io: Io, method: Callable[[A], T], argument: A) -> T:
        work = partial(method, argument)
        return await io(work, lambda: self._backend.runner.run(work))


async def _delete_threads(io: Io, checkpointer: Checkpointer | None, chat_ids: Iterable[str]) -> None:
    if checkpointer is None:
        return
    if not hasattr(checkpointer, "delete_thread"):
        raise InputError(f"checkpointer must be a LangGraph checkpointer. Got {checks.brief(checkpointer)}.")
    for chat_id in chat_ids:
        await io(checkpointer.delete_thread, checkpointer.adelete_thread, chat_id)
