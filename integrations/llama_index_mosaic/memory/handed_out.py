"""A history that a memory has handed out, and the way back from it to its chat.

Such a history is a finished request, whose first message has the user's memories, the pins and the quotes. A limited
LLM that cut it as a list would drop that message as the oldest, so it makes a new request from the chat instead.
"""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from llama_index.core.base.llms.types import ChatMessage, TextBlock
from llama_index.core.prompts.utils import get_template_vars
from pydantic import PrivateAttr

from llama_index_mosaic.conversion.messages import all_to_send
from mosaic import ContextManager, Message
from mosaic.adapters import Settings
from mosaic.store.erasures import ErasureWatch
from mosaic.values.messages import leading_system

# By a key, and never by text, since two users' histories may read the same.
_live: WeakValueDictionary[str, HandedOut] = WeakValueDictionary()


class _HistoryText(TextBlock):
    """Text that stays as it is when a retrieval engine formats history as a template, `{context_str}` included.

    It may have the key of its history. Engines copy messages, and clients send `additional_kwargs`, so it goes here.
    """

    _key: str = PrivateAttr("")

    @property
    def templatable_attributes(self) -> list[str]:
        return []

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TextBlock) and self.text == other.text


@dataclass(eq=False)
class HandedOut:
    """One history, with the chat and the settings that it was made from. It is found while its memory holds it."""

    context: ContextManager
    settings: Settings
    request: Sequence[Message]
    watch: ErasureWatch | None
    """For a stored chat, the check that nothing of it has been erased since."""
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __post_init__(self) -> None:
        _live[self.key] = self

    @property
    def turns(self) -> Sequence[Message]:
        """The request without its system text, which an engine may join to its own."""
        return self.request[len(leading_system(self.request)) :]

    def messages(self, *, is_for_a_template: bool) -> list[ChatMessage]:
        """The request as new messages, by which `find_handed_out` knows it."""
        messages = all_to_send(self.request)
        for source, message in zip(self.request, messages, strict=True):
            if is_for_a_template and "{" in source.content and get_template_vars(source.content):
                _mark(message)
        if start := next((m for m in messages[len(messages) - len(self.turns) :] if m.content), None):
            _mark(start, self.key)
        return messages


def find_handed_out(messages: Sequence[ChatMessage]) -> tuple[HandedOut, int] | None:
    """The history that a list has, and where its `turns` start. Only its last message may have gained text."""
    for place, message in enumerate(messages):
        for block in getattr(message, "blocks", ()):
            if type(block) is _HistoryText and (history := _live.get(block._key)):
                turns = [turn.content or "" for turn in all_to_send(history.turns)]
                start = place - next(index for index, text in enumerate(turns) if text)
                texts = [given.content or "" for given in messages[max(start, 0) : start + len(turns)]]
                is_whole = len(texts) == len(turns) and texts[:-1] == turns[:-1] and turns[-1] in texts[-1]
                return (history, start) if is_whole else None
    return None


def _mark(message: ChatMessage, key: str = "") -> None:
    for index, block in enumerate(message.blocks):
        if isinstance(block, TextBlock):
            message.blocks[index] = marked = _HistoryText(text=block.text)
            marked._key = key
