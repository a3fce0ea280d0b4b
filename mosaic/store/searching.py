"""Finding messages in all of a user's chats, for the user."""

from __future__ import annotations

from typing import Any

from mosaic.basics.caching import BoundedCache
from mosaic.chat.history import History
from mosaic.preparation.lookup import Candidate, Lookup
from mosaic.search.library_view import LibraryView
from mosaic.search.lookup import terms_in_every_language
from mosaic.store.backend import Backend
from mosaic.store.sidebar import SearchHit
from mosaic.values.messages import Message

_SHOWN_ROLES = ("user", "assistant")


def search_chats(backend: Backend, user: str, query: str, limit: int, embed: Any) -> list[SearchHit]:
    """Up to `limit` of the user's messages and replies that match the query, best first."""
    lookup = Lookup(query, embed)
    with backend.libraries.caught_up(user).viewed() as view:
        candidates = _candidates(view, lookup, query, limit)
    hits = lookup.hits(candidates, BoundedCache(0))[:limit]
    # A library has no attachments, so each message is read from its chat.
    whole = []
    chats = {chat_id: backend.peek(chat_id, user) for chat_id in {hit.chat for hit, _ in hits}}
    for hit, position in hits:
        if found := chats[hit.chat]:
            _, state = found
            if message := _same_message(state.messages.for_readers(), position, hit.message):
                whole.append(hit._replace(message=message))
    return whole


def _same_message(history: History, position: int, copy: Message) -> Message | None:
    """The chat's own message for a library's copy of it, or `None` if that has been changed meanwhile."""
    place: int | None = position
    if not history.first <= position < history.end or history[position].id != copy.id:
        place = history.position_of(copy.id or "")
    if place is None or history[place].content != copy.content:
        return None
    return history[place]


def _candidates(view: LibraryView, lookup: Lookup, query: str, limit: int) -> list[Candidate[tuple[SearchHit, int]]]:
    """The possible hits, each with the position of its message. A message gives one, for its best passage."""
    index = view.index
    candidates: dict[int, Candidate[tuple[SearchHit, int]]] = {}
    for found in lookup.passages(index, len(index)):
        document = index.document[found.number]
        message = view.message(document)
        if document in candidates or message is None or message.role not in _SHOWN_ROLES:
            continue
        text = index.passage(found.number).strip()
        if message.tool_calls:  # their arguments are indexed too, but a user never sees them
            text = message.content
            if not terms_in_every_language(index, query) & terms_in_every_language(index, text):
                continue
        chat = view.chat_of(document)
        if text:
            hit = SearchHit(chat.chat, message, text, chat.title)
            candidates[document] = Candidate(found, text, (hit, view.position_of(document)))
        if len(candidates) >= max(limit, lookup.least_candidates):
            break
    return list(candidates.values())
