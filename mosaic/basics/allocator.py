"""Sharing out tokens. `TokenBudget` and the compiler both build on this."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Claim(NamedTuple):
    """A section that wants from `floor` to `ceiling` tokens. `fit` fills an offer, and returns the tokens it used."""

    floor: int
    ceiling: int
    fit: Callable[[int], int]


def allocate(room: int, claims: Sequence[Claim]) -> int:
    """Share out `room` among claims, most important first, and return the tokens that are left.

    Each claim is offered what remains, up to its ceiling, less the floors of the claims after it.
    """
    room = max(room, 0)
    floors = []
    unreserved = room
    for claim in claims:
        floor = min(claim.floor, claim.ceiling, unreserved)
        floors.append(floor)
        unreserved -= floor
    reserved_for_later = sum(floors)
    for claim, floor in zip(claims, floors, strict=True):
        reserved_for_later -= floor
        offer = max(0, min(claim.ceiling, room - reserved_for_later))
        room -= claim.fit(offer)
    return room


def pack(items: Iterable[T], cost: Callable[[T], int], room: int, *, skips: float = 0) -> tuple[list[T], int]:
    """Take items in order while they fit, skipping up to `skips` that do not. Returns them and the tokens they use."""
    packed = []
    used = 0
    for item in items:
        tokens = cost(item)
        if used + tokens <= room:
            packed.append(item)
            used += tokens
        elif skips >= 1:
            skips -= 1
        else:
            break
    return packed, used


def round_up(tokens: int, step: int) -> int:
    """The least multiple of `step` that is at least `tokens`."""
    return -(-tokens // step) * step


def fair_shares(needs: Sequence[int], room: int) -> list[int]:
    """A share of `room` for each need: small needs are met in full, and large ones split the rest equally."""
    shares = list(needs)
    smallest_first = sorted(range(len(needs)), key=needs.__getitem__)
    for served, index in enumerate(smallest_first):
        equal_share = max(room, 0) // (len(needs) - served)
        shares[index] = min(needs[index], equal_share)
        room -= shares[index]
    return shares


def longest_fitting(length: int, cost: Callable[[int], int], room: int, *, slack: int = -1) -> int | None:
    """The greatest size below `length` whose cost fits, or one that leaves at most `slack` tokens unused.

    Returns `None` if not even size 0 fits. Token counts do not always rise with size, so only a size that was measured
    is returned. The search starts near the answer, and so never measures much more of a huge text than can fit.
    """
    if cost(0) > room:
        return None
    fits = 0
    too_long = length
    probe = min(max(room, 1) * 4, length - 1)  # a token is about four characters
    while fits < probe < too_long:
        tokens = cost(probe)
        if tokens > room:
            too_long = probe
        elif room - tokens <= slack:
            return probe
        else:
            fits = probe
        middle = (fits + too_long) // 2
        if too_long == length:  # nothing was too long yet, and the middle of a huge text is dear to measure
            probe = min(probe * 2, middle)
        else:
            probe = middle
    return fits
