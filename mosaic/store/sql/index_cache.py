"""Adding to the cached index segments of a chat or of a user. The caller holds that owner's lock."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from mosaic.chat.segments import Segment
from mosaic.chat.state import ChatState
from mosaic.compiler.history import stored
from mosaic.compiler.history.transcript import Transcript
from mosaic.store.sql import tables

_LARGEST_MERGE = 8192  # messages; merging more would make one turn slow


class SegmentHeader(NamedTuple):
    """A stored segment without its record."""

    key: str
    start: int
    end: int
    checksum: bytes


def prune_and_list(sql: Connection, owner: bytes, key: str) -> list[SegmentHeader]:
    """Delete the owner's segments of other versions, and give the headers of its segments under a key, in order."""
    headers = [SegmentHeader(*row) for row in sql.execute(tables.SEGMENT_HEADERS, {"of_owner": owner})]
    for outdated in {header.key for header in headers if not stored.is_current(header.key)}:
        sql.execute(tables.DELETE_SEGMENTS_OF_KEY, {"of_owner": owner, "of_key": outdated, "after": 0})
    return [header for header in headers if header.key == key]


def add_segment(sql: Connection, owner: bytes, segment: Segment, headers: Sequence[SegmentHeader]) -> bytes:
    """Store a segment in the place of any that end after its start, and give the checksum of the stored row."""
    of_key = {"of_owner": owner, "of_key": segment.key}
    start = _start_of_merge(segment, headers)
    if start < segment.start:
        found = sorted(Segment(*row) for row in sql.execute(tables.SEGMENTS_FROM, {**of_key, "start": start}))
        earlier = [old for old in found if old.end <= segment.start]
        segment = stored.merge_segments([*earlier, segment]) or segment
    sql.execute(tables.DELETE_SEGMENTS_OF_KEY, {**of_key, "after": segment.start})
    row = {
        "owner": owner,
        "key": segment.key,
        "first": segment.start,
        "stop": segment.end,
        "seal": segment.checksum,
        "record": segment.record,
    }
    sql.execute(tables.segments.insert(), row)
    return segment.checksum


def _start_of_merge(new: Segment, headers: Sequence[SegmentHeader]) -> int:
    """Where a new segment starts once it has absorbed the ones before it that are at most twice its size.

    Merging by size keeps a chat's segments few, and rewrites each message's data only a few times.
    """
    start = new.start
    for header in reversed(headers):
        if header.end > new.start:
            continue
        is_much_larger = header.end - header.start > 2 * (new.end - start)
        if is_much_larger or new.end - header.start > _LARGEST_MERGE:
            break
        start = header.start
    return start


def save_transcript(sql: Connection, owner: bytes, transcript: Transcript, state: ChatState) -> None:
    """Store what a transcript knows beyond the chat's segments. A segment that failed to load is written again."""
    key = stored.transcript_key(transcript.meter, transcript.zone)
    headers = prune_and_list(sql, owner, key)
    starts_read = {segment.start for segment in state.cache.segments if segment.key == key}
    end = 0
    for header in headers:
        # This process read the segment, its loading stopped just there, and it has not written that stretch since.
        is_damaged = header.start in starts_read and end == transcript.loaded_to and transcript.saved_to < header.end
        if header.start != end or is_damaged:
            break
        end = header.end
    if segment := stored.next_segment(transcript, state.messages, end):
        add_segment(sql, owner, segment, headers)
    transcript.saved_to = len(transcript.seen)
