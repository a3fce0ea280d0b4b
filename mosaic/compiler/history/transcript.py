"""A chat's history, repaired and counted once, and kept in step with the chat."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from operator import eq, itemgetter
from typing import TYPE_CHECKING

from mosaic.chat.history import History, Placed
from mosaic.chat.state import ChatState
from mosaic.compiler import wording
from mosaic.compiler.shorten import masked
from mosaic.compiler.wire.repair import (
    CallIds,
    Entry,
    Joiner,
    needs_joining,
    units,
    without_inline_reasoning,
    without_thinking,
)
from mosaic.counting.meter import Meter
from mosaic.lenses import EVERYTHING, MessageFilter
from mosaic.values.messages import Message, ToolCall

if TYPE_CHECKING:
    from mosaic.compiler.history.earlier_lines import EarlierLines
    from mosaic.compiler.history.recall import Recall
    from mosaic.compiler.loop.steps import Steps
    from mosaic.search.index import Index

_FEW_MESSAGES = 16
_KEPT_METERS = 8
_position = itemgetter(0)


class Transcript:
    """A history as prompts show it, in parallel lists, so that a window is a slice and its cost a subtraction.

    `totals[i]` is the cost of the entries before `i`, and `masked_totals[i]` the same with tool results masked.
    Claude's signed thinking is not in them: `thinking` has the entries that lost some, as they were. The transcript
    of a tool loop that `is_open` keeps all reasoning, and masks nothing.
    """

    def __init__(self, meter: Meter, *, is_open: bool = False) -> None:
        self.meter, self._is_open = meter, is_open
        self.calls = array("I")  # the entries that call tools
        self.call_positions = array("I")
        self.by_tool: dict[str, array[int]] = {}  # the entries of each tool's results
        self.steps: Steps | None = None
        self.recall: tuple[object, Entry, Recall] | None = None  # the last ranking, under what it depends on
        self.entries: list[Entry] = []
        self.positions = array("I")
        self.shown: list[Message] = []
        self.masked: list[Entry] = []
        self.totals = array("I", [0])
        self.masked_totals = array("I", [0])
        self.openings = array("I")  # the user's entries, where a window may start
        self.answered = array("I")  # those of them that a reply follows
        self.seams = array("I")  # entries that need joining to the one before
        self.thinking: dict[int, Callable[[], Message]] = {}
        self.ids = CallIds()
        self.joiner = Joiner()
        self.index: Index | None = None
        self.earlier: EarlierLines | None = None
        self.seen: list[Message] = []  # the chat's messages that it was made from,
        self.seen_at = array("I")  # and their positions
        self.stored_to = 0  # the position up to which it came from volumes,
        self.offered_to = 0  # and up to which a database has been offered more

    def index_of(self, position: int) -> int:
        """The first entry at or after a position in the chat."""
        return bisect_left(self.positions, position)

    def task_at(self, entry: int) -> str:
        """The user's words that the entry answers."""
        earlier = bisect_left(self.openings, entry)
        return self.shown[self.openings[earlier - 1]].content if earlier else ""

    def call_of(self, entry: int, result: Message) -> ToolCall:
        calls = self.shown[self.calls[bisect_left(self.calls, entry) - 1]].tool_calls
        return next(call for call in calls if call.id == result.tool_call_id)

    def extend(self, placed: Sequence[Placed], lens: MessageFilter) -> None:
        for unit in units(placed, lens, self.ids):
            for entry in unit:
                self._append(entry)

    def follow(self, history: History, positions: Sequence[int], lens: MessageFilter) -> None:
        """Become the transcript of the messages at these positions, redoing only what differs from last time."""
        common = self._common_prefix(history, positions)
        if common == len(positions) == len(self.seen):
            return
        self._rewind(common)
        new = history.at(positions[len(self.seen) :])
        try:
            self.extend(new, lens)
        except BaseException:  # such as a counter that fails
            self._drop_entries_from(new[0][0])
            raise
        self.seen_at.extend(map(_position, new))
        self.seen += map(itemgetter(1), new)

    def _common_prefix(self, history: History, positions: Sequence[int]) -> int:
        """Where the positions agree, one message that is the same proves all before it."""
        common = min(len(self.seen), len(positions))
        if isinstance(positions, range):
            common *= list(self.seen_at[:1]) == list(positions[:1])
        elif self.seen_at[:common] != array("I", positions[:common]):
            common = list(map(eq, self.seen_at, positions)).index(False)
        while common and self.seen[common - 1] is not history[positions[common - 1]]:
            common -= 1
        return common

    def _rewind(self, count: int) -> None:
        """Keep at most `count` messages, and no tool exchange that later ones could add to."""
        while count and self.seen[count - 1].role in ("tool", "system"):
            count -= 1
        if count and self.seen[count - 1].tool_calls:
            count -= 1
        if count < self.stored_to:
            Transcript.__init__(self, self.meter)
        elif count < len(self.seen):
            self._drop_entries_from(self.seen_at[count])
            del self.seen[count:], self.seen_at[count:]

    def _drop_entries_from(self, position: int) -> None:
        size = next((i + 1 for i in range(len(self.positions) - 1, -1, -1) if self.positions[i] < position), 0)
        for follower in (self.index, self.earlier, self.steps):
            if follower is not None:
                follower.truncate(size)
        self.ids.forget_from(position)
        del (
            self.entries[size:],
            self.positions[size:],
            self.shown[size:],
            self.masked[size:],
            self.totals[size + 1 :],
            self.masked_totals[size + 1 :],
        )
        for indexes in (self.openings, self.seams, self.calls, *self.by_tool.values()):
            del indexes[bisect_left(indexes, size) :]
        del self.answered[bisect_left(self.answered, size - 1) :], self.call_positions[len(self.calls) :]
        while self.thinking and next(reversed(self.thinking)) >= size:
            self.thinking.popitem()

    def finished(self, entry: Entry) -> tuple[Entry, Message]:
        """The entry as later turns show it, and its message with any signed thinking."""
        if self._is_open or entry.message.role != "assistant":
            return entry, entry.message
        message = without_inline_reasoning(entry.message) if "<think" in entry.message.content else entry.message
        shown = without_thinking(message) if message.blocks else message
        return entry if shown is entry.message else entry._replace(message=shown), message

    def masked_form(self, place: int, entry: Entry) -> Entry:
        is_step = entry.message.role == "tool" or entry.message.tool_calls
        return masked(entry, self.meter, self.task_at(place)) if is_step and not self._is_open else entry

    def _append(self, entry: Entry) -> None:
        place, (entry, message) = len(self.entries), self.finished(entry)
        shown, small = entry.message, self.masked_form(place, entry)
        cost = self.meter.message(shown)
        masked_cost = cost if small is entry else self.meter.message(small.message)
        bridge = 0
        if place and needs_joining(self.shown[-1], shown):
            bridge = self.meter.message(wording.NO_REPLY) if self.shown[-1].role == "tool" else 0
            self.seams.append(place)
        if shown.role == "user":
            self.openings.append(place)
        elif place and self.shown[-1].role == "user":
            self.answered.append(place - 1)
        if shown is not message:
            self.thinking[place] = lambda: message
        if shown.tool_calls:
            self.calls.append(place)
            self.call_positions.append(entry.position)
        elif shown.role == "tool":
            self.by_tool.setdefault(self.call_of(place, shown).name, array("I")).append(place)
        self.entries.append(entry)
        self.positions.append(entry.position)
        self.shown.append(shown)
        self.masked.append(small)
        self.totals.append(self.totals[-1] + cost + bridge)
        self.masked_totals.append(self.masked_totals[-1] + masked_cost + bridge)


def transcript_for(
    state: ChatState, positions: Sequence[int], lens: MessageFilter, meter: Meter
) -> tuple[Transcript, int]:
    """The transcript that holds these positions, and the entry where they begin. Hold the chat's cache lock.

    Lenses that take a long, unbroken run share one transcript of the whole chat, however their run slides.
    """
    slides = lens.last is not None or lens.turns is not None
    if not isinstance(positions, range) or (slides and len(positions) <= _FEW_MESSAGES):
        transcript = state.cache.shared((Transcript, meter, lens.key), lambda: Transcript(meter))
        transcript.follow(state.messages, array("I", positions), lens)
        return transcript, 0
    if lens.max_chars is None:
        transcript = whole_transcripts(state).get(meter) or _whole_transcript(state, meter)
    else:
        transcript = state.cache.shared((Transcript, meter, lens.max_chars), lambda: Transcript(meter))
    transcript.follow(state.messages, range(state.messages.oldest_held, positions.stop), lens)
    first = transcript.index_of(positions.start)
    while first < len(transcript.shown) and transcript.shown[first].role == "tool":
        first += 1
    return transcript, first


def whole_transcripts(state: ChatState) -> dict[Meter, Transcript]:
    """Those of the chat as it is stored, by the few meters that were used last."""
    return state.cache.shared(whole_transcripts, dict)


def _whole_transcript(state: ChatState, meter: Meter) -> Transcript:
    known, transcript = whole_transcripts(state), Transcript(meter)
    if state.cache.volumes:
        from mosaic.compiler.history.stored import fill_from_volumes

        fill_from_volumes(transcript, state)
    if len(known) >= _KEPT_METERS:
        del known[next(iter(known))]
    known[meter] = transcript
    return transcript


def loop_for(
    state: ChatState, positions: Sequence[int], lens: MessageFilter, history: Transcript, after: Sequence[Message]
) -> Transcript:
    """The transcript of the open tool loop at these positions, and of what a template puts `after` it."""
    made = partial(Transcript, history.meter, is_open=True)
    key = (loop_for, history.meter, lens.key)
    loop = state.cache.shared(key, made) if positions and not after else made()
    loop.ids.earlier = (history.ids,)
    loop.follow(state.messages, positions, lens)
    loop.extend(list(enumerate(after, state.messages.end + 1)), EVERYTHING.messages)
    return loop
