"""Cache markers, as each of LangChain's clients spells them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.tracers.context import register_configure_hook

from mosaic import Message
from mosaic.adapters import Marker, ModelCall
from mosaic.calls.cache_markers import beside

_CLAUDE, _BEDROCK, _OPENAI = "cache_control", "cachePoint", "prompt_cache_breakpoint"
_LONG = "1h"


class Markers(BaseCallbackHandler):
    """Mosaic's markers in one request.

    An agent's later middleware may add its own. While `watching`, Mosaic's give way to those as the model starts.
    """

    run_inline = True

    def __init__(self, call: ModelCall, messages: list[BaseMessage], settings: Mapping[str, Any]) -> None:
        """Put marked copies in the place of some of the messages."""
        self._key = _OPENAI if call.caching == "breakpoints" else _BEDROCK if call.model.api == "bedrock" else _CLAUDE
        self._own: list[dict[str, Any]] = []
        others = self._others(messages, settings)
        places = call.cache_places(self._takes_marker, is_long=any(marker.is_long for marker in others))
        for index, is_long in beside(places, others):
            messages[index] = self._marked(messages[index], is_long)

    @contextmanager
    def watching(self) -> Iterator[None]:
        token = _watched.set(self if self._key == _CLAUDE else None)
        try:
            yield
        finally:
            _watched.reset(token)

    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **keywords: Any) -> None:
        held = {id(block[_CLAUDE]): (index, block) for index, block in _blocks(messages[0]) if _CLAUDE in block}
        own = [held[id(value)] for value in self._own if id(value) in held]
        kept = dict(beside([index for index, _ in own], self._others(messages[0], keywords["invocation_params"])))
        for index, block in own:
            if index not in kept:
                del block[_CLAUDE]
            elif kept[index]:
                block[_CLAUDE]["ttl"] = _LONG

    def _takes_marker(self, message: Message) -> bool:
        if self._key == _OPENAI and message.role == "assistant":  # the Responses API takes one on input only
            return False
        return bool(message.content.strip())

    def _others(self, messages: Sequence[BaseMessage], settings: Mapping[str, Any]) -> list[Marker]:
        tools = [(-1, getattr(tool, "extras", tool)) for tool in settings.get("tools") or ()]
        # OpenAI always marks the request's end, and Claude does if the request itself has a marker.
        own_end = {_OPENAI: {}} if self._key == _OPENAI else {self._key: settings.get(_CLAUDE)}
        parts = [*tools, *_blocks(messages), (len(messages), own_end)]
        values = [(index, part.get(self._key)) for index, part in parts if isinstance(part, dict)]
        return [
            Marker(index, value.get("ttl") == _LONG)
            for index, value in values
            if isinstance(value, dict) and not any(value is own for own in self._own)
        ]

    def _marked(self, message: BaseMessage, is_long: bool) -> BaseMessage:
        content = [message.content] if isinstance(message.content, str) else message.content
        parts = [{"type": "text", "text": block} if isinstance(block, str) else block for block in content if block]
        value = (
            {"mode": "explicit"}
            if self._key == _OPENAI
            else {"type": "ephemeral", **({"ttl": _LONG} if is_long else {})}
        )
        if self._key == _BEDROCK:
            parts.append({_BEDROCK: value | {"type": "default"}})
        elif places := [index for index, part in enumerate(parts) if isinstance(part.get("text"), str)]:
            parts[places[-1]] = {**parts[places[-1]], self._key: value}
            self._own.append(value)
        return message.model_copy(update={"content": parts})


def _blocks(messages: Sequence[BaseMessage]) -> Iterator[tuple[int, dict[str, Any]]]:
    for index, message in enumerate(messages):
        if isinstance(message.content, list):
            yield from ((index, block) for block in message.content if isinstance(block, dict))


_watched: ContextVar[Markers | None] = ContextVar("mosaic_markers", default=None)
register_configure_hook(_watched, inheritable=False)
