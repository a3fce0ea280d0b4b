"""Shortening a question, for the one kind of call whose question is no user's: a framework's request for a summary."""

from __future__ import annotations

from mosaic.errors import BudgetError

_SLACK = 0.9  # the parts that stay may cost more for each character than the whole does


def characters_that_fit(text: str, error: BudgetError) -> int | None:
    """About how much of a question that made a request too large would fit, or `None` if it has no room at all."""
    tokens = error.required.get("question", 0)
    room = tokens - error.shortfall
    return int(len(text) * room / tokens * _SLACK) if room > 0 else None


def shorter_question(text: str, error: BudgetError) -> str:
    """The start and the end of a question that made a request too large. Raises `error` if no shorter one would fit."""
    from mosaic.compiler.shorten import head_and_tail

    size = characters_that_fit(text, error)
    if size is None:
        raise error
    shorter = head_and_tail(text, size)
    if len(shorter) >= len(text):
        raise error
    return shorter
