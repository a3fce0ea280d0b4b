"""A transcript's counts and structure as dumps, from which a new process opens it without reading each message."""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from mosaic.chat.history import History
from mosaic.chat.lazy import lazy_list
from mosaic.chat.segments import Dump, joined_array, joined_list
from mosaic.compiler.history.transcript import Transcript
from mosaic.compiler.wire.repair import Entry, may_follow_a_call, units
from mosaic.counting.meter import Meter
from mosaic.lenses import EVERYTHING
from mosaic.values.messages import Message, memoized
from mosaic.values.times import Zone


def final_entries(transcript: Transcript, history: History) -> int:
    """How many entries, from the first on, are of this history and cannot be changed by any later message."""
    for entry in reversed(transcript.openings):
        position = transcript.positions[entry]
        if not 0 < position <= history.end:
            continue
        before = history[position - 1]
        if transcript.seen[position - 1] is before and not (may_follow_a_call(before) or before.tool_calls):
            return entry
    return 0


def dump(transcript: Transcript, first: int, stop: int) -> Dump:
    """The counts and the structure of the entries from `first` up to `stop`, without their messages."""
    arrays = {
        "positions": transcript.positions[first:stop],
        "totals": transcript.totals[first + 1 : stop + 1],
        "masked_totals": transcript.masked_totals[first + 1 : stop + 1],
        "openings": _within(transcript.openings, first, stop),
        "answered": _within(transcript.answered, first, stop),
        "seams": _within(transcript.seams, first, stop),
        "new_days": _within(transcript.new_days, first, stop),
        "provider_entries": _within(transcript.provider_entries, first, stop),
        "calls": _within(transcript.calls, first, stop),
    }
    lists: dict[str, list[Any]] = {
        "call_ids": _call_ids_between(transcript, transcript.positions[first], transcript.positions[stop]),
        "by_tool": [(name, list(_within(entries, first, stop))) for name, entries in transcript.by_tool.items()],
        "thinking": list(_within(list(transcript.thinking), first, stop)),
    }
    return Dump(arrays, lists)


def _call_ids_between(transcript: Transcript, start: int, end: int) -> list[tuple[str, int]]:
    found = []
    for call_id, position in reversed(transcript.ids.used.items()):  # from the end, so as not to visit the whole chat
        if position < start:
            break
        if position < end:
            found.append((call_id, position))
    return found[::-1]


def load(dumps: Sequence[Dump], meter: Meter, zone: Zone, history: History, end: int) -> Transcript:
    """The transcript of adjacent dumps, which cover `history` up to position `end`.

    Each entry is made again from its message when it is first needed.
    """
    transcript = Transcript(meter, zone)
    transcript.positions = joined_array(dumps, "positions")
    transcript.totals += joined_array(dumps, "totals")
    transcript.masked_totals += joined_array(dumps, "masked_totals")
    transcript.openings = joined_array(dumps, "openings")
    transcript.answered = joined_array(dumps, "answered")
    transcript.seams = joined_array(dumps, "seams")
    transcript.new_days = joined_array(dumps, "new_days")
    transcript.provider_entries = joined_array(dumps, "provider_entries")
    transcript.calls = joined_array(dumps, "calls")
    transcript.call_positions = array("I", [transcript.positions[entry] for entry in transcript.calls])
    transcript.ids.used.update(joined_list(dumps, "call_ids"))
    for name, results in joined_list(dumps, "by_tool"):
        transcript.by_tool.setdefault(name, array("I")).extend(results)

    def entry_at(place: int) -> Entry:
        entry, _ = _made_again(transcript, history, place)
        return entry

    def with_thinking_at(place: int) -> Message:
        _, message = _made_again(transcript, history, place)
        return message

    size = len(transcript.positions)
    entries = lazy_list(size, entry_at)
    transcript.entries = entries
    transcript.shown = lazy_list(size, lambda place: entries[place].message)
    transcript.masked = lazy_list(size, lambda place: transcript.masked_form(place, entries[place]))
    for place in joined_list(dumps, "thinking"):
        transcript.thinking[place] = cache(partial(with_thinking_at, place))
    transcript.seen = lazy_list(end, history.__getitem__)
    transcript.seen_at = array("I", np.arange(end, dtype=np.uint32).tobytes())  # far quicker than from a range
    transcript.loaded_to = end
    transcript.saved_to = end
    return transcript


def _made_again(transcript: Transcript, history: History, place: int) -> tuple[Entry, Message]:
    """A loaded entry and its message with any signed thinking. A tool exchange is repaired as a whole."""
    first = place
    start = transcript.positions[place]
    stop = start + 1
    is_result = may_follow_a_call(history[start]) and not _within(transcript.openings, place, place + 1)
    if is_result or history[start].tool_calls or _within(transcript.calls, place, place + 1):
        first = transcript.calls[bisect_right(transcript.calls, place) - 1]
        start = transcript.positions[first]
        stop = start + 1
        while stop < transcript.loaded_to and may_follow_a_call(history[stop]):
            stop += 1
    unit = next(units(history.at(range(start, stop)), EVERYTHING.messages, transcript.ids.as_before(start)))
    entry, with_thinking = transcript.finished(unit[place - first])
    may_have_bridge = _within(transcript.seams, place, place + 1) or _within(transcript.new_days, place, place + 1)
    if not may_have_bridge:  # the totals give its count, unless a filler or a note is counted with it
        memoized(entry.message, transcript.meter, lambda _: transcript.totals[place + 1] - transcript.totals[place])
    return entry, with_thinking


def _within(numbers: Sequence[int], first: int, stop: int) -> Sequence[int]:
    """The part of a sorted sequence that lies from `first` up to `stop`."""
    return numbers[bisect_left(numbers, first) : bisect_left(numbers, stop)]
