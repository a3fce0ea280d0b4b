"""Finding messages in all of a user's chats, for the user."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mosaic.chat.history import History
from mosaic.search.index import Index
from mosaic.search.library_view import LibraryView
from mosaic.search.terms import terms
from mosaic.store.backend import Backend
from mosaic.store.sidebar import SearchHit
from mosaic.values.messages import Message

_QUERY_CHARACTERS = 4000
_SHOWN_ROLES = ("user", "assistant")


def search_chats(backend: Backend, user: str, query: str, limit: int) -> list[SearchHit]:
    """Up to `limit` of the user's messages and replies that match the query, best first."""
    with backend.libraries.caught_up(user).viewed() as view:
        hits = _best_hits(view, query, limit)
    # A library has no attachments, so each message is read from its chat.
    whole = []
    chats = {chat_id: backend.peek(chat_id, user) for chat_id in {hit.chat for hit, _ in hits}}
    for hit, position in hits:
        if found := chats[hit.chat]:
            _, state = found
            if message := _same_message(state.messages, position, hit.message):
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


def _best_hits(view: LibraryView, query: str, limit: int) -> list[tuple[SearchHit, int]]:
    """The hits, each with the position of its message. A message gives one, for its best passage."""
    index = view.index
    hits: dict[int, tuple[SearchHit, int]] = {}
    for passage in _ranked(index, query):
        document = index.document[passage]
        message = view.message(document)
        if document in hits or message is None or message.role not in _SHOWN_ROLES:
            continue
        text = index.passage(passage).strip()
        if message.tool_calls:  # their arguments are indexed too, but a user never sees them
            text = message.content
            if not _terms_of(index, query) & _terms_of(index, text):
                continue
        chat = view.chat_of(document)
        hits[document] = (SearchHit(chat.chat, message, text, chat.title), view.position_of(document))
        if len(hits) == limit:
            break
    return list(hits.values())


def _ranked(index: Index, query: str) -> Iterator[int]:
    """The passages that have a word of the query, best first, and of equals the newest first."""
    known = [term for term in sorted(_terms_of(index, query[:_QUERY_CHARACTERS])) if index.frequency(term)]
    if not known:
        return iter(())
    scores = index.match(dict.fromkeys(known, 1.0))
    matches = np.flatnonzero(scores)
    return map(int, matches[scores[matches].argsort(kind="stable")[::-1]])


def _terms_of(index: Index, text: str) -> set[str]:
    """The text's terms in each of the index's languages, since a few words seldom show which is theirs."""
    return {term for language in index.languages for term in terms(text, language)}
