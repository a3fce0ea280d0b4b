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

_CLAUDE = "cache_control"
_BEDROCK = "cachePoint"
_OPENAI = "prompt_cache_breakpoint"
_LONG = "1h"


class Markers(BaseCallbackHandler):
    """Mosaic's markers in one request.

    An agent's later middleware may add its own. While `watching`, Mosaic's give way to those as the model starts.
    """

    run_inline = True

    def __init__(self, call: ModelCall, messages: list[BaseMessage], settings: Mapping[str, Any]) -> None:
        """Replace some of `messages`, in place, by copies that have a marker."""
        self._key = _marker_key(call)
        self._own: list[dict[str, Any]] = []
        others = self._others(messages, settings)
        for index, is_long in call.cache_markers(self._takes_marker, others):
            messages[index] = self._marked(messages[index], is_long)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Have LangChain call `on_chat_model_start` for the model calls inside the block, if they go to Claude."""
        token = _watched.set(self if self._key == _CLAUDE else None)
        try:
            yield
        finally:
            _watched.reset(token)

    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **keywords: Any) -> None:
        """Remove or lengthen Mosaic's markers, in place, so that the provider takes them beside the others."""
        request = messages[0]
        marked = {id(block[_CLAUDE]): (index, block) for index, block in _blocks(request) if _CLAUDE in block}
        own = [marked[id(value)] for value in self._own if id(value) in marked]
        others = self._others(request, keywords["invocation_params"])
        is_long_at = dict(beside([index for index, _ in own], others))
        for index, block in own:
            if index not in is_long_at:
                del block[_CLAUDE]
            elif is_long_at[index]:
                block[_CLAUDE]["ttl"] = _LONG

    def _takes_marker(self, message: Message) -> bool:
        if self._key == _OPENAI and message.role == "assistant":  # the Responses API takes one on input only
            return False
        return bool(message.content.strip())

    def _others(self, messages: Sequence[BaseMessage], settings: Mapping[str, Any]) -> list[Marker]:
        """Return the markers that are not Mosaic's: on tools, which come first, in messages, and at the end."""
        tools = [(-1, getattr(tool, "extras", tool)) for tool in settings.get("tools") or ()]
        # OpenAI always marks the request's end, and Claude does if the request itself has a marker.
        at_end = {} if self._key == _OPENAI else settings.get(_CLAUDE)
        markers = []
        for index, part in [*tools, *_blocks(messages), (len(messages), {self._key: at_end})]:
            if not isinstance(part, dict):
                continue
            value = part.get(self._key)
            if isinstance(value, dict) and not any(value is own for own in self._own):
                markers.append(Marker(index, value.get("ttl") == _LONG))
        return markers

    def _marked(self, message: BaseMessage, is_long: bool) -> BaseMessage:
        """Return a copy of the message with a marker: on its last text, or for Bedrock as a block of its own."""
        content = [message.content] if isinstance(message.content, str) else message.content
        parts = [{"type": "text", "text": block} if isinstance(block, str) else block for block in content if block]
        marker = self._new_marker(is_long)
        texts = [index for index, part in enumerate(parts) if isinstance(part.get("text"), str)]
        if self._key == _BEDROCK:
            parts.append({_BEDROCK: marker | {"type": "default"}})
        elif texts:
            parts[texts[-1]] = {**parts[texts[-1]], self._key: marker}
            self._own.append(marker)
        return message.model_copy(update={"content": parts})

    def _new_marker(self, is_long: bool) -> dict[str, Any]:
        if self._key == _OPENAI:
            return {"mode": "explicit"}
        if is_long:
            return {"type": "ephemeral", "ttl": _LONG}
        return {"type": "ephemeral"}


def _marker_key(call: ModelCall) -> str:
    if call.caching == "breakpoints":
        return _OPENAI
    if call.model.api == "bedrock":
        return _BEDROCK
    return _CLAUDE


def _blocks(messages: Sequence[BaseMessage]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each content block with the index of its message."""
    for index, message in enumerate(messages):
        if isinstance(message.content, list):
            yield from ((index, block) for block in message.content if isinstance(block, dict))


_watched: ContextVar[Markers | None] = ContextVar("mosaic_markers", default=None)
register_configure_hook(_watched, inheritable=False)
