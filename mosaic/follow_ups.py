"""Retrieving for a question that leans on the chat before it, such as "And how do I turn that off?"."""

from __future__ import annotations

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from mosaic import tuning
from mosaic.compiler import wording
from mosaic.compiler.request import Frame, Options, Request
from mosaic.context import ContextManager
from mosaic.errors import InputError
from mosaic.flows import Io
from mosaic.lenses import Lens
from mosaic.recall.terms import refers_back, terms
from mosaic.templating import HISTORY_MARK, TextTemplate
from mosaic.values import checks
from mosaic.values.messages import Message

T = TypeVar("T")

_WORD = re.compile(r"\w[\w'-]*")
_READ_CHARACTERS, _LONGEST_ADDITION = 2000, 300
_READ_RESULT, _LOOKED_AT = 8000, 100
_logger = logging.getLogger("mosaic.prepare")


class Queries(NamedTuple):
    """What to search for, each with its weight. `new_terms` are those of the question that the chat has not had."""

    weights: dict[str, float]
    new_terms: frozenset[str] = frozenset()

    def fused(self, lists: Sequence[Sequence[T]], key: Callable[[T], tuple[str, Hashable]]) -> list[T]:
        """The best of each query's results, and no more than one search gives. `key` gives a text and its origin.

        Results that have the question's new terms count more, so that the old subject does not crowd out a new one.
        """
        if len(lists) == 1:
            return list(lists[0])
        worth: dict[tuple[str, Hashable], float] = defaultdict(float)
        items: dict[tuple[str, Hashable], T] = {}
        for results, weight in zip(lists, self.weights.values(), strict=True):
            for rank, item in enumerate(results):
                worth[found := key(item)] += weight / (tuning.FUSION_DAMPING + rank)
                items.setdefault(found, item)
        for found in worth if self.new_terms else ():
            worth[found] *= 1 + len(self.new_terms.intersection(terms(found[0][:_READ_RESULT]))) / len(self.new_terms)
        return [items[found] for found in sorted(items, key=worth.__getitem__, reverse=True)[: max(map(len, lists))]]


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
            return Queries({question: 1})
        if self._condense is not None:
            try:
                return Queries({await self._rewritten(io, context, lens, question, options): 1})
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
    talk = [message.content[:_READ_CHARACTERS] for message in earlier]
    counts = Counter(word.lower() for text in talk for word in _telling(text))
    previous = next(text for text, message in zip(talk, earlier, strict=True) if message.role == "user")
    additions = (" ".join(_telling(previous)), " ".join(word for word, _ in counts.most_common(tuning.SUBJECT_WORDS)))
    own = " ".join([question, *_telling(question[:_READ_CHARACTERS])])
    alone, *weights = tuning.FUSION_WEIGHTS
    asked = set(terms(question[:_READ_CHARACTERS]))
    new_terms, leans = frozenset(asked.difference(terms(" ".join(talk)))), refers_back(question)
    if new_terms == asked and len(asked) >= tuning.COMPLETE_QUESTION_TERMS[leans]:
        return Queries({question: 1})
    queries = {question: tuning.NEW_SUBJECT_WEIGHT if asked and new_terms == asked and not leans else alone}
    queries |= {f"{own} {added[:_LONGEST_ADDITION]}": w for added, w in zip(additions, weights, strict=True) if added}
    return Queries(queries, new_terms)


def _telling(text: str) -> list[str]:
    return list(filter(_is_telling, _WORD.findall(text)))


@lru_cache(maxsize=8192)
def _is_telling(word: str) -> bool:
    return bool(terms(word))
