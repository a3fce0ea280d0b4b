"""A question in the form that the cutter ranks parts by."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

from mosaic.cutting.relevance import Focus
from mosaic.search.terms import ENGLISH, language_of, terms

_SAMPLE_CHARACTERS = 400


def focus_on(question: str, text: str = "") -> Focus:
    """The focus for cutting a text, whose opening helps to tell the language of a short question."""
    language = language_of(f"{question[:_SAMPLE_CHARACTERS]} {text[:_SAMPLE_CHARACTERS]}", ENGLISH)
    return Focus(question, _terms_in(language))


@cache
def _terms_in(language: str) -> Callable[[str], list[str]]:
    """One object for each language, so that two equal questions make equal keys."""
    return partial(terms, language=language)
