"""Which of a window's masked calls and results are sent whole after all."""

from __future__ import annotations

from typing import NamedTuple

from mosaic.compiler.history.transcript import Transcript
from mosaic.compiler.loop.steps import Steps
from mosaic.compiler.loop.worth import asking_entry, worthiest_first

WHOLE_RESULTS_SHARE = 0.4  # of the window: the oldest exchanges go, so that results can be whole in this much


class Unmasking(NamedTuple):
    """The entries that become whole, and the tokens that this adds."""

    entries: frozenset[int]
    tokens: int


def remembered_unmasking(transcript: Transcript, start: int, end: int, room: int) -> Unmasking:
    def work_out() -> Unmasking:
        return unmasking(transcript, start, end, room)

    return Steps.of(transcript).remembered(Unmasking, (start, end, room), end, work_out)


def unmasking(transcript: Transcript, start: int, end: int, room: int) -> Unmasking:
    """The worthiest masked calls and results from `start` up to `end` that `room` makes whole, and what that adds."""
    totals = transcript.totals
    masked_totals = transcript.masked_totals

    def extra(entry: int) -> int:
        return totals[entry + 1] - totals[entry] - (masked_totals[entry + 1] - masked_totals[entry])

    chosen: set[int] = set()
    used = 0
    # A call may be masked, and come just before `end`, while its result does not.
    results_end = end
    while results_end < len(transcript.shown) and transcript.shown[results_end].role == "tool":
        results_end += 1
    for result in worthiest_first(transcript, start, results_end):
        pair = (asking_entry(transcript, result), result)
        entries = [entry for entry in pair if entry < end and entry not in chosen and extra(entry)]
        tokens = sum(map(extra, entries))
        if used + tokens <= room:
            chosen.update(entries)
            used += tokens
    return Unmasking(frozenset(chosen), used)
