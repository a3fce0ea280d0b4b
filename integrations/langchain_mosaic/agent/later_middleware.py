"""Noticing what later middleware adds to a request that has been fitted, before the model gets it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

from langchain.agents.middleware.types import ModelRequest
from langchain_core.messages import BaseMessage

from langchain_mosaic.agent.mirror import read_whole
from mosaic import Message

Watcher = Callable[[ModelRequest[Any]], None]


class Outgrown(BaseException):
    """Stops a request that later middleware has made too large, so that it can be fitted again.

    It is no `Exception`, since middleware would retry that, or fall back to another model.
    """


class WatchedRequest(ModelRequest[Any]):
    """A request that shows a watcher every request that is made from it. Middleware changes one only by `override`."""

    _watcher: Watcher

    @classmethod
    def of(cls, request: ModelRequest[Any], watcher: Watcher) -> WatchedRequest:
        watched = cls(**{field.name: getattr(request, field.name) for field in fields(request)})
        vars(watched)["_watcher"] = watcher  # LangChain warns of any assignment to a request
        return watched

    def override(self, **overrides: Any) -> WatchedRequest:
        changed = self.of(super().override(**overrides), self._watcher)
        self._watcher(changed)
        return changed


def messages_only_in(request: ModelRequest[Any], other: ModelRequest[Any]) -> list[Message]:
    """Return the messages of a request, its system message included, that the other request does not have."""
    shared = {id(message) for message in _all_messages(other)}
    return [read_whole(message, 0) for message in _all_messages(request) if id(message) not in shared]


def _all_messages(request: ModelRequest[Any]) -> Sequence[BaseMessage]:
    if request.system_message:
        return [request.system_message, *request.messages]
    return request.messages
