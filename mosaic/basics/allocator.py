"""Sharing out tokens. `TokenBudget` and the compiler both build on this."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Claim(NamedTuple):
    """A section that wants room. `fit` fills an offer of tokens, and returns how many it used."""

    floor: int
    ceiling: int
    fit: Callable[[int], int]


def allocate(room: int, claims: Sequence[Claim]) -> int:
    """Offer each claim, most important first, all but the floors of those after it. Returns what is left."""
    floors = []
    unreserved = room = max(room, 0)
    for claim in claims:
        floors.append(min(claim.floor, claim.ceiling, unreserved))
        unreserved -= floors[-1]
    held = sum(floors)
    for claim, floor in zip(claims, floors, strict=True):
        held -= floor
        room -= claim.fit(max(0, min(claim.ceiling, room - held)))
    return room


def pack(items: Iterable[T], cost: Callable[[T], int], room: int, *, skips: float = 0) -> tuple[list[T], int]:
    """Items in order while they fit, passing over up to `skips` that do not; and the tokens that they use."""
    packed, used = [], 0
    for item in items:
        tokens = cost(item)
        if used + tokens <= room:
            packed.append(item)
            used += tokens
        elif (skips := skips - 1) < 0:
            break
    return packed, used


def round_up(tokens: int, step: int) -> int:
    return -(-tokens // step) * step


def fair_shares(needs: Sequence[int], room: int) -> list[int]:
    """Small needs are met in full, and large ones share the rest equally."""
    shares = list(needs)
    for served, index in enumerate(sorted(range(len(needs)), key=needs.__getitem__)):
        shares[index] = min(needs[index], max(room, 0) // (len(needs) - served))
        room -= shares[index]
    return shares


def longest_fitting(length: int, cost: Callable[[int], int], room: int, *, slack: int = -1) -> int | None:
    """The greatest size below `length` whose cost fits, or one that leaves at most `slack` tokens unused.

    Token counts do not always rise with size, so only a size that was measured is returned. The search starts near
    the answer, and so never measures much more of a huge text than can fit.
    """
    if cost(0) > room:
        return None
    fits, too_long = 0, length
    probe = min(max(room, 1) * 4, length - 1)
    while fits < probe < too_long:
        tokens = cost(probe)
        if tokens > room:
            too_long = probe
        elif room - tokens <= slack:
            return probe
        else:
            fits = probe
        probe = min(probe * 2, (fits + too_long) // 2) if too_long == length else (fits + too_long) // 2
    return fits
