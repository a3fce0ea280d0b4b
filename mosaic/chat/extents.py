"""What a store tells the index of a user's chats, so that the index can follow each change at little cost."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

_KEPT_CUTS = 16
_CHATS_IN_A_GROUP = 32


def group_of(ordinal: int) -> int:
    """The group of a user's chats that a chat is in. Each group's index is stored, and erased, on its own."""
    return ordinal // _CHATS_IN_A_GROUP


def ordinals_in(group: int) -> range:
    return range(group * _CHATS_IN_A_GROUP, (group + 1) * _CHATS_IN_A_GROUP)


class Cut(NamedTuple):
    """A commit that replaced a chat's messages from `position` on."""

    revision: int
    position: int


class ChatExtent(NamedTuple):
    """How far one of a user's chats has got."""

    chat: str
    ordinal: int
    """The chat's number among its user's chats, oldest first. A deleted chat's number is not used again."""
    revision: int
    end: int
    cuts: Sequence[Cut]
    title: str | None

    def unchanged_since(self, revision: int) -> int:
        """The position up to which the chat still has any messages that it had at an earlier revision."""
        return min([cut.position for cut in self.cuts if cut.revision > revision], default=self.end)


def with_cut(cuts: Sequence[Cut], new: Cut) -> list[Cut]:
    """The cuts and a newer one, without those that it makes needless. Merging the oldest only makes them cut more."""
    kept = [*(cut for cut in cuts if cut.position < new.position), new]
    if len(kept) > _KEPT_CUTS:
        kept[:2] = [Cut(kept[1].revision, kept[0].position)]
    return kept


class UserChanges(NamedTuple):
    """What has happened to a user's chats since one of their changes, which are numbered in order."""

    erasures: int
    """How often the user was erased. Numbers from before an erasure mean nothing after it."""
    latest: int
    """The number of the latest change."""
    changed: Sequence[ChatExtent]
    deleted: Sequence[int]
    """The ordinals of chats that are gone."""
