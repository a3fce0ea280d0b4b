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

from mosaic import tuning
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

T = TypeVar("T")

_WORD = re.compile(r"\w[\w'\u0300-\u036f\u0900-\u0963\u0970-\u0eff-]*")  # accents and vowel signs are not \w
_CITATION = re.compile(r"\[\d+\]")
_OTHER_SCRIPT = re.compile(r"[^\W\x00-\u024f]")
_READ_CHARACTERS, _LONGEST_ADDITION = 2000, 300
_READ_RESULT, _LOOKED_AT = 8000, 100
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
                votes[key(item)].append((weight / (tuning.FUSION_DAMPING + rank), item))
        worth = {found: sum([vote for vote, _ in cast]) for found, cast in votes.items()}
        kept, most = list(worth), max(map(len, lists))
        if len(kept) > most:
            kept = sorted(kept, key=lambda found: -worth[found] * (1 + self._share_of_new_terms(found[0])))[:most]
        return [max(votes[found], key=itemgetter(0))[1] for found in sorted(kept, key=lambda found: -worth[found])]

    def _share_of_new_terms(self, text: str) -> float:
        new = self.new_terms
        return len(new.intersection(terms(text[:_READ_RESULT], self.language))) / len(new) if new else 0


class FollowUps:
    """How a question is searched for. `condense` is a model that rewrites it, or `False` to search as it stands.

    By default, the results of three searches are fused by rank. `request` is what the model is asked. It has
    `{chat_history}` and `{question}` in it.
    """

    def __init__(self, condense: Any = None, request: str | None = None) -> None:
        is_model = callable(condense) or hasattr(condense, "invoke") or hasattr(condense, "complete")
        if not (condense is None or condense is False or is_model):
            raise InputError(f"condense must be a model, a function or False. Got {checks.brief(condense)}.")
        self._condense, self._wording = condense, request

    async def queries(self, io: Io, context: ContextManager, lens: Lens, question: str, options: Options) -> Queries:
        earlier = [] if self._condense is False else _earlier(context, lens)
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
        limit = min(options.usable if options.limit else tuning.CONDENSING_TOKENS, tuning.CONDENSING_TOKENS)
        talk = replace(lens, slots={}, all_slots=False, knowledge=None)
        small = Options(limit, model=options.model, counter=options.counter, recall=False)
        request = Request(talk, small, frame=Frame(question=worded, question_follows=True))
        (asked,) = TextTemplate([worded]).fit(context, request)[1]
        if not (query := await ask_for_text(io, self._condense, asked.content)):
            raise ValueError("the model gave no text")
        return query


def _earlier(context: ContextManager, lens: Lens) -> list[Message]:
    """The latest talk that the lens selects from before the question, newest first."""
    state = context._state
    history, asked = state.messages, state.messages.open_question()
    positions = islice(
        lens.messages.positions_backwards(state),
        _LOOKED_AT if lens.messages.last is None else min(lens.messages.last, _LOOKED_AT),
    )
    talk = (history[at] for at in positions if at < asked and history[at].role in ("user", "assistant"))
    return list(map(lens.messages.clip_once, islice((m for m in talk if m.content), tuning.SUBJECT_MESSAGES)))


def _with_subject(question: str, earlier: Sequence[Message]) -> Queries:
    """The question's own words come twice, so that they outweigh what is added."""
    asked, talk = question[:_READ_CHARACTERS], [message.content[:_READ_CHARACTERS] for message in earlier]
    previous = next(text for text, message in zip(talk, earlier, strict=True) if message.role == "user")
    language = language_of(f"{asked} {previous}", ENGLISH)
    own_terms = set(terms(asked, language))
    new_terms = frozenset(own_terms.difference(terms(" ".join(talk), language)))
    is_judged = not _OTHER_SCRIPT.search(asked)  # whose stop words are not known, and whose terms may be syllables
    leans = not is_judged or language != ENGLISH or refers_back(asked)  # words such as "it" are known only in English
    is_complete = is_judged and len(own_terms) >= tuning.COMPLETE_QUESTION_TERMS[leans]
    if is_complete and new_terms == own_terms:
        return Queries.of(question)
    counts = Counter(word.lower() for text in talk for word in _telling(text, language))
    additions = (_telling(previous, language), [word for word, _ in counts.most_common(tuning.SUBJECT_WORDS)])
    own, (alone, *weights) = " ".join([question, *_telling(asked, language)]), tuning.FUSION_WEIGHTS
    queries = {question: tuning.NEW_SUBJECT_WEIGHT if own_terms and new_terms == own_terms and not leans else alone}
    for added, weight in zip(additions, weights, strict=True):
        queries |= {f"{own} {' '.join(added)[:_LONGEST_ADDITION]}": weight} if added else {}
    return Queries(queries, question if is_complete else max(queries, key=queries.__getitem__), new_terms, language)


def _telling(text: str, language: str) -> list[str]:
    return [word for word in _WORD.findall(_CITATION.sub(" ", text)) if _is_telling(word, language)]


@lru_cache(maxsize=8192)
def _is_telling(word: str, language: str) -> bool:
    return bool(terms(word, language))
