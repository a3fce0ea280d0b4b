"""Finding the messages that repeat a note, such as an answer to "What do you remember about me?"."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC

from mosaic.search.index import Index
from mosaic.search.static_vectors import vector_of
from mosaic.search.terms import ENGLISH, language_of, terms
from mosaic.store.backend import Backend
from mosaic.store.searching import search_chats
from mosaic.values.memories import Memory
from mosaic.values.messages import Message
from mosaic.values.times import in_zone

_SEARCHED_MESSAGES = 100
# A reply repeats a note if it has this share of the note's words, since it seldom has every one.
_SHARE_IN_A_REPLY = 0.75
# A word names a note's subject if it is this close to the note in meaning, beside the closest word.
_SHARE_OF_CLOSEST = 0.75
# A term is rare if it is in at most this share of the user's passages, or in at most so many of them.
_RARE_SHARE = 0.01
_RARE_PASSAGES = 12
_SHORT_REPLY_CHARACTERS = 1000  # a longer reply too often has one of a note's words by chance


def messages_repeating(backend: Backend, user: str, note: Memory, said: str, new_text: str) -> Iterator[Message]:
    """The messages with a passage that has the note's words, and the later short replies that have a distinctive one.

    `said` is the text of the user's messages that the note came from. A passage must have a word of the note that is
    not in `new_text`, which is to take its place.
    """
    words = set(terms(note.text)) - set(terms("user"))  # a model often writes a note of "the user", and says "you"
    dropped = words.difference(terms(new_text))
    if not dropped:
        return
    with backend.libraries.caught_up(user).viewed() as view:
        language = language_of(note.text, view.index.language)
        distinctive = _rare(_subject_terms(note.text, said, language), view.index)
    for hit in search_chats(backend, user, note.text, _SEARCHED_MESSAGES, embed=False):
        if new_text and dropped.isdisjoint(terms(hit.text)):
            continue
        share = len(words.intersection(terms(hit.text))) / len(words)
        if share == 1:
            yield hit.message
        elif hit.message.role == "assistant":
            has_a_part = not distinctive.isdisjoint(terms(hit.text, language)) and _may_draw_on(note, hit.message)
            if has_a_part or share >= _SHARE_IN_A_REPLY:
                yield hit.message


def _subject_terms(text: str, said: str, language: str) -> set[str]:
    """The terms that say what a note is about. Rarity alone cannot tell, since in a few chats every word is rare."""
    meaning = vector_of(text)
    if language == ENGLISH and meaning.any():
        closeness = {word: float(vector_of(word) @ meaning) for word in text.split()}
        least = _SHARE_OF_CLOSEST * max(closeness.values())
        return set(terms(" ".join(word for word in closeness if closeness[word] >= least)))
    # The vectors know only English. Elsewhere, the user's own words tell the subject from the note-taker's phrasing.
    noted = {term for term in terms(text, language) if len(term) > 1}
    return noted.intersection(terms(said, language)) or noted


def _rare(wanted: set[str], index: Index) -> set[str]:
    most = max(len(index) * _RARE_SHARE, _RARE_PASSAGES)
    return {term for term in wanted if index.frequency(term) <= most}


def _may_draw_on(note: Memory, reply: Message) -> bool:
    """Whether a reply is short, and no older than what the note says, as far as is known."""
    if len(reply.content) > _SHORT_REPLY_CHARACTERS:
        return False
    return reply.timestamp is None or in_zone(reply.timestamp, UTC) >= min(note.created_at, note.stated_at)
