"""Shortening a question, for the one kind of call whose question is no user's: a framework's request for a summary."""

from __future__ import annotations

from mosaic.errors import BudgetError

_SLACK = 0.9  # the parts that stay may cost more for each character than the whole does


def shorter_question(text: str, error: BudgetError) -> str:
    """The start and the end of a question that made a request too large. Raises `error` if no shorter one would fit."""
    from mosaic.compiler.shorten import head_and_tail

    tokens = error.required.get("question", 0)
    room = tokens - error.shortfall
    if room <= 0:
        raise error
    shorter = head_and_tail(text, int(len(text) * room / tokens * _SLACK))
    if len(shorter) >= len(text):
        raise error
    return shorter
