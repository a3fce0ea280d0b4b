"""Adding volumes to those of a chat or a user. The caller holds that one's lock."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection

from mosaic.chat.state import ChatState
from mosaic.chat.volumes import Volume
from mosaic.compiler.history import stored as shelving
from mosaic.compiler.history.transcript import Transcript
from mosaic.store.sql import tables

_LARGEST_MERGE = 8192  # messages; merging more would make one turn slow


def spines(sql: Connection, owner: bytes, key: str) -> Sequence[Any]:
    """The start, end and seal of each volume under the key. Those of other editions are deleted."""
    rows = sql.execute(tables.SPINES, {"of_owner": owner}).all()
    for outdated in {row.key for row in rows if not row.key.startswith(shelving.edition())}:
        sql.execute(tables.DELETE_VOLUMES_OF_KEY, {"of_owner": owner, "of_key": outdated, "after": 0})
    return [row for row in rows if row.key == key]


def add(sql: Connection, owner: bytes, volume: Volume, earlier: Sequence[Any]) -> bytes:
    """Keep a volume in the place of any that overlap it, merged with those before it that are not much larger."""
    start, which = volume.start, {"of_owner": owner, "of_key": volume.key}
    for row in (row for row in reversed(earlier) if row.stop <= volume.start):
        if row.stop - row.first > 2 * (volume.end - start) or volume.end - row.first > _LARGEST_MERGE:
            break
        start = row.first
    if start < volume.start:
        stored = sorted(Volume(*row) for row in sql.execute(tables.VOLUMES_FROM, {**which, "start": start}))
        volume = shelving.bound_together([*(old for old in stored if old.end <= volume.start), volume]) or volume
    sql.execute(tables.DELETE_VOLUMES_OF_KEY, {**which, "after": volume.start})
    place = {"owner": owner, "key": volume.key, "first": volume.start, "stop": volume.end}
    sql.execute(tables.volumes.insert(), {**place, "seal": volume.seal, "record": volume.record})
    return volume.seal


def shelve_transcript(sql: Connection, owner: bytes, transcript: Transcript, state: ChatState) -> None:
    """Go on from where the database's volumes end. One that this process found damaged is written again."""
    earlier, end = spines(sql, owner, shelving.key_of(transcript)), 0
    loaded = {volume.start for volume in state.cache.volumes if volume.key == shelving.key_of(transcript)}
    for row in earlier:
        if row.first != end or (
            row.first in loaded and transcript.offered_to < row.stop and end == transcript.stored_to
        ):
            break
        end = row.stop
    if volume := shelving.next_volume(transcript, state.messages, end):
        add(sql, owner, volume, earlier)
    transcript.offered_to = len(transcript.seen)
