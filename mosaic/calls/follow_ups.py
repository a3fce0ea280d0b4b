"""Retrieving for a question that leans on the chat before it, such as "And how do I turn that off?"."""

from __future__ import annotations

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from mosaic.basics.flows import Io
from mosaic.calls.templating import HISTORY_MARK, TextTemplate
from mosaic.compiler import wording
from mosaic.compiler.request import Frame, Options, Request
from mosaic.context.manager import ContextManager
from mosaic.errors import InputError
from mosaic.lenses import Lens
from mosaic.search.terms import ENGLISH, language_of, refers_back, terms
from mosaic.values import checks
from mosaic.values.messages import Message

SUBJECT_MESSAGES, SUBJECT_WORDS = 5, 3  # a follow-up is also searched with the commonest words of the latest messages
SUBJECT_WEIGHT = 1.2  # of that search; the others have 1, so it wins a tie
NEW_SUBJECT_WEIGHT = 2.5  # of a question that shares no word with the talk: above the others', so its best result stays
FUSION_DAMPING = 5  # added to a result's rank, which its vote is divided by
COMPLETE_QUESTION_TERMS = (3, 5)  # a question with so many stands alone: without, and with, a word such as "it"
CONDENSING_TOKENS = 2000  # of chat, for the model that rewrites a question

T = TypeVar("T")

_WORD = re.compile(r"\w[\w'\u0300-\u036f\u0900-\u0963\u0970-\u0eff-]*")  # accents and vowel signs are not \w
_CITATION = re.compile(r"\[\d+\]")
_OTHER_SCRIPT = re.compile(r"[^\W\x00-\u024f]")
_READ_CHARACTERS = 2000  # of each message
_READ_RESULT = 8000  # characters of each result
_LONGEST_ADDITION = 300  # characters added to a query
_LOOKED_AT = 100  # messages, in search of the latest talk
_logger = logging.getLogger("mosaic.prepare")


class Queries(NamedTuple):
    """What to search for, each with its weight. `new_terms` are those of the question that the chat has not had."""

    weights: dict[str, float]
    for_reranking: str
    """The question, with its subject if it cannot stand alone."""
    new_terms: frozenset[str] = frozenset()
    language: str = ENGLISH

    @classmethod
    def of(cls, question: str) -> Queries:
        """The question as it stands, and no other search."""
        return cls({question: 1}, question)

    def fused(self, lists: Sequence[Sequence[T]], key: Callable[[T], tuple[str, Hashable]]) -> list[T]:
        """The best of each query's results, and no more than one search gives. `key` gives a text and its origin.

        Results that have the question's new terms are likelier to stay, so that the old subject does not crowd out a
        new one. Each comes from the search that it did best in, with the score that it has there.
        """
        if len(lists) == 1:
            return list(lists[0])
        votes: dict[tuple[str, Hashable], list[tuple[float, T]]] = defaultdict(list)
        for results, weight in zip(lists, self.weights.values(), strict=True):
            for rank, item in enumerate(results):
                votes[key(item)].append((weight / (FUSION_DAMPING + rank), item))
        worth = {found: sum([vote for vote, _ in cast]) for found, cast in votes.items()}

        def claim_to_stay(found: tuple[str, Hashable]) -> float:
            text, _ = found
            return worth[found] * (1 + self._share_of_new_terms(text))

        kept = list(worth)
        most = max(map(len, lists))
        if len(kept) > most:
            kept = sorted(kept, key=claim_to_stay, reverse=True)[:most]
        kept.sort(key=worth.__getitem__, reverse=True)
        best_votes = [max(votes[found], key=itemgetter(0)) for found in kept]
        return [item for _, item in best_votes]

    def _share_of_new_terms(self, text: str) -> float:
        if not self.new_terms:
            return 0
        found = self.new_terms.intersection(terms(text[:_READ_RESULT], self.language))
        return len(found) / len(self.new_terms)


class FollowUps:
    """How a question is searched for. `condense` is a model that rewrites it, or `False` to search as it stands.

    By default, the results of three searches are fused by rank. `request` is what the model is asked. It has
    `{chat_history}` and `{question}` in it.
    """

    def __init__(self, condense: Any = None, request: str | None = None) -> None:
        is_model = callable(condense) or hasattr(condense, "invoke") or hasattr(condense, "complete")
        if not (condense is None or condense is False or is_model):
            raise InputError(f"condense must be a model, a function or False. Got {checks.brief(condense)}.")
        self._condense = condense
        self._wording = request

    async def queries(self, io: Io, context: ContextManager, lens: Lens, question: str, options: Options) -> Queries:
        """What to search for to answer `question`, in view of the chat before it."""
        if self._condense is False:
            return Queries.of(question)
        earlier = _earlier(context, lens)
        if not (question.strip() and any(message.role == "user" for message in earlier)):
            return Queries.of(question)
        if self._condense is not None:
            try:
                return Queries.of(await self._rewritten(io, context, lens, question, options))
            except Exception as error:
                _logger.warning("The question could not be rewritten: %s: %s", type(error).__name__, error)
        return _with_subject(question, earlier)

    async def _rewritten(self, io: Io, context: ContextManager, lens: Lens, question: str, options: Options) -> str:
        from mosaic.preparation.calls import ask_for_text

        text = self._wording or f"{wording.CONDENSING}\n\n{{chat_history}}\n\nThe last message: {{question}}"
        before, _, after = text.partition("{chat_history}")
        worded = Message("user", HISTORY_MARK.join(part.replace("{question}", question) for part in (before, after)))
        limit = CONDENSING_TOKENS
        if options.limit:
            limit = min(limit, options.usable)
        talk = replace(lens, slots={}, all_slots=False, knowledge=None, memories=False)
        small = Options(limit, model=options.model, counter=options.counter, recall=False)
        request = Request(talk, small, frame=Frame(question=worded, question_follows=True))
        _, (asked,) = TextTemplate([worded]).fit(context, request)
        query = await ask_for_text(io, self._condense, asked.content)
        if not query:
            raise ValueError("the model gave no text")
        return query


def _earlier(context: ContextManager, lens: Lens) -> list[Message]:
    """The latest talk that the lens selects from before the question, newest first."""
    history = context._state.messages
    asked = history.open_question()
    looked_at = _LOOKED_AT
    if lens.messages.last is not None:
        looked_at = min(looked_at, lens.messages.last)
    positions = islice(lens.messages.positions_backwards(context._state), looked_at)
    before = (history[position] for position in positions if position < asked)
    talk = (message for message in before if message.role in ("user", "assistant") and message.content)
    return [lens.messages.clip_once(message) for message in islice(talk, SUBJECT_MESSAGES)]


def _with_subject(question: str, earlier: Sequence[Message]) -> Queries:
    """Searches for the question alone, with the previous question's words, and with the talk's commonest words."""
    asked = question[:_READ_CHARACTERS]
    talk = [message.content[:_READ_CHARACTERS] for message in earlier]
    previous = next(text for text, message in zip(talk, earlier, strict=True) if message.role == "user")
    language = language_of(f"{asked} {previous}", ENGLISH)
    own_terms = set(terms(asked, language))
    new_terms = frozenset(own_terms.difference(terms(" ".join(talk), language)))
    is_all_new = new_terms == own_terms

    # In another script the stop words are not known, and terms may be syllables. Words such as "it" are known
    # only in English.
    can_be_judged = not _OTHER_SCRIPT.search(asked)
    may_lean_on_chat = not can_be_judged or language != ENGLISH or refers_back(asked)
    is_complete = can_be_judged and len(own_terms) >= COMPLETE_QUESTION_TERMS[may_lean_on_chat]
    if is_complete and is_all_new:
        return Queries.of(question)

    is_new_subject = bool(own_terms) and is_all_new and not may_lean_on_chat
    queries: dict[str, float] = {question: NEW_SUBJECT_WEIGHT if is_new_subject else 1}
    counts = Counter(word.lower() for text in talk for word in _telling(text, language))
    commonest = [word for word, _ in counts.most_common(SUBJECT_WORDS)]
    doubled = " ".join([question, *_telling(asked, language)])  # so that its words outweigh what is added
    for words, weight in ((_telling(previous, language), 1), (commonest, SUBJECT_WEIGHT)):
        if words:
            addition = " ".join(words)[:_LONGEST_ADDITION]
            queries[f"{doubled} {addition}"] = weight
    for_reranking = question if is_complete else max(queries, key=queries.__getitem__)
    return Queries(queries, for_reranking, new_terms, language)


def _telling(text: str, language: str) -> list[str]:
    """The words of a text that are worth searching for: no stop words, and no citations."""
    return [word for word in _WORD.findall(_CITATION.sub(" ", text)) if _is_telling(word, language)]


@lru_cache(maxsize=8192)
def _is_telling(word: str, language: str) -> bool:
    return bool(terms(word, language))
