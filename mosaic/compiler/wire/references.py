"""Parts of Claude's replies that point at others: citations, and calls of its own tools. Alone, they are refused."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from mosaic.compiler import wording
from mosaic.values.blocks import Block, kind_of, type_of
from mosaic.values.messages import Message, memoized


def without_loose_references(messages: Sequence[Message], indexes: Sequence[int]) -> dict[int, Message]:
    """Replacements for the replies whose sources or results are not in the request."""
    blocks = [(index, block) for index in indexes for block in messages[index].blocks]
    if not any("citations" in block or type_of(block) == "server_tool_use" for _, block in blocks):
        return {}
    answered = {str(block.get("tool_use_id")) for _, block in blocks}
    first_search = next((index for index, block in blocks if type_of(block) == "web_search_tool_result"), len(messages))
    documents, loose = 0, {}
    for index in indexes:
        message, places = messages[index], []
        for place, block in enumerate(message.blocks):
            documents += kind_of(block) == "file" or type_of(block) == "web_fetch_tool_result"
            is_open = type_of(block) == "server_tool_use" and str(block.get("id")) not in answered
            is_over = index < len(messages) - 1 and not message.tool_calls  # or else its result is still to come
            if (is_open and is_over) or _cites_what_is_gone(block, documents, has_searched=index >= first_search):
                places.append(place)
        if places:
            loose[index] = memoized(message, (_without, *places), partial(_without, places))
    return loose


def _cites_what_is_gone(block: Block, documents: int, *, has_searched: bool) -> bool:
    citations = block.get("citations") if kind_of(block) == "text" else None
    return isinstance(citations, list) and any(
        ("encrypted_index" in cited and not has_searched)
        or (isinstance(number := cited.get("document_index"), int) and number >= documents)
        for cited in citations
        if isinstance(cited, dict)
    )


def _without(places: list[int], reply: Message) -> Message:
    blocks = [
        {key: part for key, part in block.items() if key != "citations"} if place in places else block
        for place, block in enumerate(reply.blocks)
        if place not in places or kind_of(block) == "text"
    ]
    return reply.replace(content=blocks or wording.NO_REPLY.content)
