"""Claude's citations, which it refuses unless the search or the document that they cite is in the request."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from mosaic.values.blocks import Block, kind_of, type_of
from mosaic.values.messages import Message, memoized


def without_loose_references(messages: Sequence[Message], indexes: Sequence[int]) -> dict[int, Message]:
    """Replacements for the replies whose sources are not in the request."""
    blocks = [(index, block) for index in indexes for block in messages[index].blocks]
    if not any("citations" in block for _, block in blocks):
        return {}
    first_search = next((index for index, block in blocks if type_of(block) == "web_search_tool_result"), len(messages))
    documents = 0
    loose = {}
    for index in indexes:
        message = messages[index]
        places = []
        for place, block in enumerate(message.blocks):
            if kind_of(block) == "file" or type_of(block) == "web_fetch_tool_result":
                documents += 1
            if _cites_what_is_gone(block, documents, has_searched=index >= first_search):
                places.append(place)
        if places:
            loose[index] = memoized(message, (_without, *places), partial(_without, places))
    return loose


def _cites_what_is_gone(block: Block, documents: int, *, has_searched: bool) -> bool:
    """Whether a text cites a web search that is not before it, or a document beyond the `documents` that are."""
    citations = block.get("citations")
    if kind_of(block) != "text" or not isinstance(citations, list):
        return False
    for citation in citations:
        if not isinstance(citation, dict):
            continue
        if "encrypted_index" in citation and not has_searched:
            return True
        number = citation.get("document_index")
        if isinstance(number, int) and number >= documents:
            return True
    return False


def _without(places: list[int], reply: Message) -> Message:
    """The reply without the citations of the texts at these places."""
    blocks = []
    for place, block in enumerate(reply.blocks):
        if place not in places:
            blocks.append(block)
        else:
            blocks.append({key: value for key, value in block.items() if key != "citations"})
    return reply.replace(content=blocks)
