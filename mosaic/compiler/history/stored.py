"""A transcript's counts and index as volumes, so that another process need not work them out again."""

from __future__ import annotations

import hashlib
import sys
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cache, partial
from itertools import takewhile
from pathlib import Path

import numpy as np
import Stemmer

from mosaic.chat.history import History
from mosaic.chat.lazy import lazy_list
from mosaic.chat.state import ChatState
from mosaic.chat.volumes import Contents, Volume, array_in, joined, list_in, unbroken
from mosaic.compiler import wording
from mosaic.compiler.history.earlier_lines import EarlierLines
from mosaic.compiler.history.recall import index_of
from mosaic.compiler.history.rulebook import Note, Rulebook
from mosaic.compiler.history.transcript import Transcript
from mosaic.compiler.wire.repair import Entry, units
from mosaic.lenses import EVERYTHING
from mosaic.search import postings
from mosaic.search.index import Index
from mosaic.values.messages import Message, memoized

_OF_ENTRIES = ("openings", "answered", "seams", "calls")
_TOTALS = ("totals", "masked_totals")
_SOURCES = ("tuning.py", "lenses.py", "values/*.py", "counting/*.py", "search/*.py", "cutting/*.py", "compiler/**/*.py")


@cache
def edition() -> str:
    """A digest of the code that makes volumes, so that no other version's are trusted."""
    package, digest = Path(__file__).parents[2], hashlib.sha256(f"{sys.byteorder} {Stemmer.version()}".encode())
    for path in sorted(path for pattern in _SOURCES for path in package.glob(pattern)):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def key_of(transcript: Transcript) -> str:
    return f"{edition()} {hashlib.sha256(str(transcript.meter.signature).encode()).hexdigest()[:16]}"


def next_volume(transcript: Transcript, history: History, start: int) -> Volume | None:
    """From position `start` to the transcript's latest clean break, if that is of this history."""
    positions, low = transcript.positions, transcript.index_of(start)
    high = next((entry for entry in reversed(transcript.openings) if _breaks_at(transcript, history, entry)), 0)
    if high <= low or start < transcript.stored_to:
        return None
    end, lines = positions[high], EarlierLines.of(transcript, high)
    arrays = {name: array("I", _within(getattr(transcript, name), low, high)) for name in _OF_ENTRIES}
    arrays |= {name: array("I", getattr(transcript, name)[low + 1 : high + 1]) for name in _TOTALS}
    arrays |= {"positions": array("I", positions[low:high]), "lines": lines.totals[low + 1 : high + 1]}
    ids = takewhile(lambda pair: pair[1] >= start, reversed(transcript.ids.used.items()))
    lists = {
        "ids": [pair for pair in ids if pair[1] < end][::-1],
        "by_tool": [(name, list(_within(entries, low, high))) for name, entries in transcript.by_tool.items()],
        "thinking": _within(list(transcript.thinking), low, high),
        "standing": lines.rules.notes[lines.rules.place_of(low) : lines.rules.place_of(high)],
    }
    contents = Contents(arrays, lists) | index_of(transcript).contents(low, high)  # type: ignore[arg-type]
    return Volume.of(key_of(transcript), start, end, contents)


def bound_together(volumes: Sequence[Volume]) -> Volume | None:
    """Volumes that follow one another, as one; or `None` if any is damaged."""
    parts = list(filter(None, map(Volume.opened, volumes)))
    if len(parts) < len(volumes):
        return None
    contents = joined(parts) | Contents(postings.merged(parts), {})
    return Volume.of(volumes[0].key, volumes[0].start, volumes[-1].end, contents)


def fill_from_volumes(transcript: Transcript, state: ChatState) -> None:
    """Give a new transcript what the chat's volumes know. Its entries are made again as they are needed."""
    history, (parts, end) = state.messages, unbroken(state.cache.volumes, key_of(transcript))
    if not (parts and transcript.meter.signature) or history.oldest_held or end > history.end:
        return
    for name in ("positions", *_OF_ENTRIES, *_TOTALS):
        getattr(transcript, name).extend(array_in(parts, name))
    for name, entries in list_in(parts, "by_tool"):
        transcript.by_tool.setdefault(name, array("I")).extend(entries)
    size, again = len(transcript.positions), partial(_made_again, transcript, history)
    transcript.call_positions.extend(map(transcript.positions.__getitem__, transcript.calls))
    transcript.ids.used.update(list_in(parts, "ids"))
    transcript.entries = entries = lazy_list(size, lambda entry: again(entry)[0])
    transcript.shown = lazy_list(size, lambda entry: entries[entry].message)
    transcript.masked = lazy_list(size, lambda entry: transcript.masked_form(entry, entries[entry]))
    transcript.thinking = {n: cache(partial(lambda n: again(n)[1], n)) for n in list_in(parts, "thinking")}
    transcript.seen, transcript.seen_at = (
        lazy_list(end, history.__getitem__),
        array("I", np.arange(end, dtype=np.uint32).tobytes()),
    )
    transcript.stored_to = transcript.offered_to = end
    transcript.index = Index.from_volumes(parts, lambda entry: _quotable(entries[entry]))
    transcript.earlier = lines = EarlierLines()
    lines.totals += array_in(parts, "lines")
    lines.rules = Rulebook(map(Note._make, list_in(parts, "standing")))


def _made_again(transcript: Transcript, history: History, entry: int) -> tuple[Entry, Message]:
    position, start, stop = transcript.positions[entry], entry, transcript.positions[entry] + 1
    if history[position].role == "tool" or history[position].tool_calls:
        start = transcript.calls[bisect_right(transcript.calls, entry) - 1]
        position = transcript.positions[start]
        following = range(position + 1, transcript.stored_to)
        stop = next((at for at in following if history[at].role not in ("tool", "system")), transcript.stored_to)
    unit = next(units(history.at(range(position, stop)), EVERYTHING.messages, transcript.ids.as_before(position)))
    made, signed = transcript.finished(unit[entry - start])
    if not _within(transcript.seams, entry, entry + 1):  # its count is known, unless a filler is counted with it
        memoized(made.message, transcript.meter, lambda _: transcript.totals[entry + 1] - transcript.totals[entry])
    return made, signed


def _breaks_at(transcript: Transcript, history: History, entry: int) -> bool:
    """Whether nothing that follows can change what comes before the entry."""
    position = transcript.positions[entry]
    if not 0 < position <= history.end or transcript.seen[position - 1] is not history[position - 1]:
        return False
    return history[position - 1].role in ("user", "assistant") and not history[position - 1].tool_calls


def _within(entries: Sequence[int], low: int, high: int) -> Sequence[int]:
    return entries[bisect_left(entries, low) : bisect_left(entries, high)]


def _quotable(entry: Entry) -> str:
    return wording.quotable(entry.source, entry.message) if entry.source else ""
