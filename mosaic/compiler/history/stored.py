"""The cache of a transcript's counts and index, which spares a new process from working them out again."""

from __future__ import annotations

import hashlib
import sys
import unicodedata
from collections.abc import Sequence

import Stemmer

from mosaic.chat.history import History
from mosaic.chat.segments import Dump, Segment, joined_dump, usable_dumps
from mosaic.compiler.history import transcript_dumps
from mosaic.compiler.history.earlier_lines import EarlierLines
from mosaic.compiler.history.quotes import whole_text
from mosaic.compiler.history.recall import search_index_of
from mosaic.compiler.history.transcript import Transcript
from mosaic.counting.meter import Meter
from mosaic.search.index import Index
from mosaic.search.postings import merge_postings
from mosaic.values.times import Zone

INDEX_VERSION = 13
"""Raise this whenever the same messages would give another dump, of a transcript or of a user's library.

Segments of any other version are ignored and replaced. `tests/store/test_index_cache.py` notices most such changes.
It cannot notice a new word in a word list or a pattern, unless its chat uses that word.
"""


def version_key() -> str:
    """The start of every segment's key: the version, and the things that differ between machines. It has no space."""
    return f"v{INDEX_VERSION}/{sys.byteorder}/stemmer-{Stemmer.version()}/unicode-{unicodedata.unidata_version}"


def transcript_key(meter: Meter, zone: Zone) -> str:
    """The key of the segments of a transcript that this meter has counted, with the days of this zone."""
    signature = hashlib.sha256(f"{meter.signature} {zone!r}".encode()).hexdigest()[:16]
    return f"{version_key()} {signature}"


def is_current(key: str) -> bool:
    """Whether this process could have written a segment with this key."""
    return key.partition(" ")[0] == version_key()


def dump_transcript(transcript: Transcript, first: int, stop: int) -> Dump:
    """The counts, earlier lines, rules and index of the entries from `first` up to `stop`."""
    lines = EarlierLines.of(transcript, stop)
    counts = transcript_dumps.dump(transcript, first, stop)
    return counts | lines.dump(first, stop) | search_index_of(transcript).dump(first, stop)


def load_transcript(meter: Meter, zone: Zone, history: History, segments: Sequence[Segment]) -> Transcript:
    """A transcript of as much of the history as the segments cover. It is empty if none of them can be used."""
    if not meter.signature or history.oldest_held:
        return Transcript(meter, zone)
    dumps, end = usable_dumps(segments, transcript_key(meter, zone))
    if not dumps or end > history.end:
        return Transcript(meter, zone)
    transcript = transcript_dumps.load(dumps, meter, zone, history, end)
    entries = transcript.entries
    transcript.index = Index.load(dumps, lambda entry: whole_text(entries[entry]))
    transcript.earlier = EarlierLines.load(dumps)
    return transcript


def next_segment(transcript: Transcript, history: History, start: int) -> Segment | None:
    """The segment from position `start` as far as the transcript is final, or `None` if there is nothing to store."""
    first = transcript.index_of(start)
    stop = transcript_dumps.final_entries(transcript, history)
    if stop <= first or start < transcript.loaded_to:
        return None
    dump = dump_transcript(transcript, first, stop)
    return Segment.encode(transcript_key(transcript.meter, transcript.zone), start, transcript.positions[stop], dump)


def merge_segments(segments: Sequence[Segment]) -> Segment | None:
    """Adjacent segments as one, or `None` if any of them is damaged."""
    dumps = []
    for segment in segments:
        dump = segment.decode()
        if dump is None:
            return None
        dumps.append(dump)
    # Postings are sorted by term, so they alone do not join end to end.
    merged = joined_dump(dumps) | merge_postings(dumps)
    return Segment.encode(segments[0].key, segments[0].start, segments[-1].end, merged)
