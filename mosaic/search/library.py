"""One index over all of a user's chats, with a copy of their messages, so that searching it loads no chat."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mosaic.chat.history import History
from mosaic.chat.lazy import lazy_list
from mosaic.chat.packs import Packs, packed
from mosaic.chat.volumes import Contents, array_in, list_in
from mosaic.search.index import Index
from mosaic.values.messages import Message, plain_text, stamped

_GAP = stamped(Message("system", ""), None)
_GAPS = 2  # between runs, so that a match lifts no message of another chat


class Mark(NamedTuple):
    """How far a chat has got. Whatever changes its earlier messages starts another generation."""

    generation: int
    end: int


class Run(NamedTuple):
    """A chat's messages up to position `end`, which are the documents from `first` on."""

    first: int
    chat: str
    generation: int
    end: int


class Library:
    """It only grows. A run of an older generation stays in it, hidden."""

    def __init__(self, parts: Sequence[Contents] = ()) -> None:
        starts, sizes = array_in(parts, "pack_starts"), array_in(parts, "pack_sizes")
        data, stops = memoryview(b"".join([part.arrays["packs"] for part in parts])), [0, *accumulate(sizes)]
        packs = Packs(starts, lazy_list(len(sizes), lambda pack: bytes(data[stops[pack] : stops[pack + 1]])))
        self.index = Index.from_volumes(parts, lambda document: plain_text(packs.message(document)))
        self._messages = lazy_list(self.index.stored, packs.message)
        self._runs = [Run(*run) for run in list_in(parts, "runs")]
        self._marks = {run.chat: Mark(run.generation, run.end) for run in self._runs}

    def __len__(self) -> int:
        return len(self._messages)

    def message(self, document: int) -> Message | None:
        return message if (message := self._messages[document]).role != "system" else None

    def chat_of(self, document: int) -> str:
        return self._runs[bisect_right(self._runs, document, key=lambda run: run.first) - 1].chat

    def lacks(self, chat: str, mark: Mark) -> bool:
        return self._marks.get(chat) != mark

    def outdated(self, marks: Mapping[str, Mark], since: int = 0) -> int:
        """How many runs, from document `since` on, are not of their chat's present generation."""
        runs = (run for run in self._runs if run.first >= since)
        return sum([run.chat not in marks or marks[run.chat].generation != run.generation for run in runs])

    def add(self, chat: str, generation: int, history: History) -> None:
        """Add what is new of a chat."""
        known = self._marks.get(chat)
        start = known.end if known and known.generation == generation else 0
        self._runs.append(Run(len(self), chat, generation, history.end))
        self._marks[chat] = Mark(generation, history.end)
        new = history.since(start) if start else list(history)
        for message in (*(message if message.role != "system" else _GAP for message in new), *[_GAP] * _GAPS):
            self._messages.append(message)
            self.index.add_message(plain_text(message), message)

    def hidden(self, marks: Mapping[str, Mark]) -> NDArray[np.bool_]:
        """For each passage, whether it is of no chat and generation among these."""
        is_gone = [run.chat not in marks or marks[run.chat].generation != run.generation for run in self._runs]
        starts = [*(self.index.first_passage[run.first] for run in self._runs), len(self.index)]
        return np.repeat(np.array(is_gone, bool), np.diff(starts))

    def contents(self, start: int) -> Contents:
        """The documents from `start` on, for a volume."""
        packs = list(packed(self._messages[start:], start))
        arrays = {
            "pack_starts": array("I", [first for first, _, _ in packs]),
            "pack_sizes": array("I", [len(pack) for _, _, pack in packs]),
            "packs": b"".join([pack for _, _, pack in packs]),
        }
        runs = [run for run in self._runs if run.first >= start]
        return Contents(arrays, {"runs": runs}) | self.index.contents(start, len(self))
