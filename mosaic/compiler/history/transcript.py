"""A chat's history, repaired and counted once, and kept in step with the chat."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Callable, Sequence
from datetime import UTC
from functools import partial
from operator import eq
from typing import TYPE_CHECKING

from mosaic.chat.history import History, Placed
from mosaic.chat.state import ChatState
from mosaic.compiler import wording
from mosaic.compiler.history.days import change_of_day, with_time_note
from mosaic.compiler.shorten import masked
from mosaic.compiler.wire.repair import (
    CallIds,
    Entry,
    Joiner,
    may_follow_a_call,
    needs_joining,
    units,
    without_inline_reasoning,
    without_thinking,
)
from mosaic.counting.meter import Meter
from mosaic.lenses import EVERYTHING, MessageFilter
from mosaic.values.messages import Message, ToolCall
from mosaic.values.provider_blocks import has_provider_blocks
from mosaic.values.times import Zone

if TYPE_CHECKING:
    from mosaic.compiler.history.earlier_lines import EarlierLines
    from mosaic.compiler.history.recall import Recall
    from mosaic.compiler.loop.steps import Steps
    from mosaic.compiler.wire.links import ProviderBlocks
    from mosaic.search.index import Index

_FEW_MESSAGES = 16
_KEPT_TRANSCRIPTS = 8


class Transcript:
    """A history as prompts show it, in parallel lists, so that a window is a slice and its cost a subtraction.

    `totals[i]` is the cost of the entries before `i`, and `masked_totals[i]` the same with tool results masked.
    Claude's signed thinking is not in them: `thinking` has the entries that lost some, as they were. The transcript
    of a tool loop that `is_open` keeps all reasoning, and masks nothing.
    """

    def __init__(self, meter: Meter, zone: Zone = UTC, *, is_open: bool = False) -> None:
        self.meter = meter
        self.zone = zone  # which decides where a day ends
        self._is_open = is_open
        self.calls = array("I")  # the entries that call tools
        self.call_positions = array("I")
        self.by_tool: dict[str, array[int]] = {}  # the entries of each tool's results
        self.steps: Steps | None = None
        self.provider_entries = array("I")  # the entries that have a provider's own blocks
        self.provider_blocks: ProviderBlocks | None = None
        self.recall: tuple[object, Entry, Recall] | None = None  # the last ranking, after its key and newest entry
        self.entries: list[Entry] = []
        self.positions = array("I")
        self.shown: list[Message] = []
        self.masked: list[Entry] = []
        self.totals = array("I", [0])
        self.masked_totals = array("I", [0])
        self.openings = array("I")  # the user's entries, where a window may start
        self.answered = array("I")  # the openings that a reply follows
        self.seams = array("I")  # entries that need joining to the one before
        self.new_days = array("I")  # the openings that have a note on the change of day, which the totals include
        self.thinking: dict[int, Callable[[], Message]] = {}
        self.ids = CallIds()
        self._earlier_extent: object = None  # of the history whose call ids a loop's were made to avoid
        self.joiner = Joiner()
        self.index: Index | None = None
        self.earlier: EarlierLines | None = None
        self.seen: list[Message] = []  # the chat's messages that it was made from,
        self.seen_at = array("I")  # and their positions
        self.loaded_to = 0  # the position up to which it was loaded from dumps
        self.saved_to = 0  # how many messages it had seen when it was last saved or loaded

    def index_of(self, position: int) -> int:
        """The first entry at or after a position in the chat."""
        return bisect_left(self.positions, position)

    def task_at(self, entry: int) -> str:
        """The user's words that the entry answers."""
        earlier = bisect_left(self.openings, entry)
        if not earlier:
            return ""
        return self.shown[self.openings[earlier - 1]].content

    def call_of(self, entry: int, result: Message) -> ToolCall:
        """The call that the result at this entry answers."""
        calls = self.shown[self.calls[bisect_left(self.calls, entry) - 1]].tool_calls
        return next(call for call in calls if call.id == result.tool_call_id)

    def user_message_before(self, entry: int, first: int = 0) -> Message | None:
        """The latest message that the user wrote, of the entries from `first` up to this one."""
        for number in reversed(range(bisect_left(self.openings, entry))):
            opening = self.openings[number]
            if opening < first:
                break
            source = self.entries[opening].source
            if source and source.role == "user":  # a system note is sent from the user's side too
                return source
        return None

    def dated(self, place: int, entry: Entry) -> Message:
        """The entry's message, after a note if it is the user's first of a new day."""
        if self._is_open or entry.source is None or entry.source.role != "user":
            return entry.message
        words = change_of_day(self.user_message_before(place), entry.source, self.zone)
        return with_time_note(entry.message, words) if words else entry.message

    def extend(self, placed: Sequence[Placed], lens: MessageFilter) -> None:
        """Repair, count and append these messages."""
        for unit in units(placed, lens, self.ids, is_open=self._is_open):
            for entry in unit:
                self._append(entry)

    def follow(self, history: History, positions: Sequence[int], lens: MessageFilter) -> None:
        """Become the transcript of the messages at these positions, redoing only what differs from last time."""
        common = self._common_prefix(history, positions)
        if common == len(positions) == len(self.seen):
            return
        self._rewind(common, [history[position] for position in positions[common : common + 1]])
        new = history.at(positions[len(self.seen) :])
        try:
            self.extend(new, lens)
        except BaseException:  # such as a counter that fails
            first_new_position, _ = new[0]
            self._drop_entries_from(first_new_position)
            raise
        for position, message in new:
            self.seen_at.append(position)
            self.seen.append(message)

    def come_after(self, history: Transcript) -> None:
        """Keep this loop's call ids apart from a history's, and start afresh if a lens has moved that history."""
        extent = (history.ids, tuple(history.seen_at[:1]), tuple(history.seen_at[-1:]))
        if extent != self._earlier_extent:
            self._rewind(0)
        self._earlier_extent = extent
        self.ids.earlier = (history.ids,)

    def _common_prefix(self, history: History, positions: Sequence[int]) -> int:
        """How many of the messages seen so far are also the first messages at these positions."""
        common = min(len(self.seen), len(positions))
        if isinstance(positions, range):
            if common and self.seen_at[0] != positions[0]:
                return 0
        elif self.seen_at[:common] != array("I", positions[:common]):
            common = list(map(eq, self.seen_at, positions)).index(False)
        # Where the positions agree, one message that is the same object proves all before it.
        while common and self.seen[common - 1] is not history[positions[common - 1]]:
            common -= 1
        return common

    def _rewind(self, count: int, next_new: Sequence[Message] = ()) -> None:
        """Keep at most `count` messages, and no tool exchange that later messages could add to."""
        while count and may_follow_a_call(self.seen[count - 1]):
            count -= 1
        # A provider's own call is only a block, which becomes a call once a result follows it.
        has_results = any(map(may_follow_a_call, [*self.seen[count : count + 1], *next_new]))
        if count and (self.seen[count - 1].tool_calls or (has_results and self.seen[count - 1].blocks)):
            count -= 1
        if count < self.loaded_to:  # a loaded index cannot be truncated, so start afresh
            Transcript.__init__(self, self.meter, self.zone)
        elif count < len(self.seen):
            self._drop_entries_from(self.seen_at[count])
            del self.seen[count:]
            del self.seen_at[count:]

    def _drop_entries_from(self, position: int) -> None:
        size = len(self.positions)
        while size and self.positions[size - 1] >= position:
            size -= 1
        for follower in (self.index, self.earlier, self.steps, self.provider_blocks):
            if follower is not None:
                follower.truncate(size)
        self.ids.forget_from(position)
        for per_entry in (self.entries, self.positions, self.shown, self.masked):
            del per_entry[size:]
        for totals in (self.totals, self.masked_totals):
            del totals[size + 1 :]
        for numbers in (self.openings, self.seams, self.new_days, self.calls, *self.by_tool.values()):
            del numbers[bisect_left(numbers, size) :]
        del self.provider_entries[bisect_left(self.provider_entries, size) :]
        del self.answered[bisect_left(self.answered, size - 1) :]  # the last entry that stays has lost its reply
        del self.call_positions[len(self.calls) :]
        while self.thinking and next(reversed(self.thinking)) >= size:
            self.thinking.popitem()

    def finished(self, entry: Entry) -> tuple[Entry, Message]:
        """The entry as later turns show it, and its message with any signed thinking."""
        message = entry.message
        if self._is_open or message.role != "assistant":
            return entry, message
        if "<think" in message.content:
            message = without_inline_reasoning(message)
        shown = without_thinking(message) if message.blocks and not self.meter.keeps_thinking else message
        if shown is not entry.message:
            entry = entry._replace(message=shown)
        return entry, message

    def masked_form(self, place: int, entry: Entry) -> Entry:
        """The entry as it is shown once its tool step has given way."""
        is_step = entry.message.role == "tool" or entry.message.tool_calls
        if self._is_open or not is_step:
            return entry
        return masked(entry, self.meter, self.task_at(place))

    def _append(self, entry: Entry) -> None:
        place = len(self.entries)
        entry, with_thinking = self.finished(entry)
        shown = entry.message
        small = self.masked_form(place, entry)
        cost = self.meter.message(shown)
        masked_cost = cost if small is entry else self.meter.message(small.message)
        bridge = 0  # the cost of a filler or a note that goes before the entry
        if place and needs_joining(self.shown[-1], shown):
            if self.shown[-1].role == "tool":
                bridge = self.meter.message(wording.NO_REPLY)
            self.seams.append(place)
        dated = self.dated(place, entry)
        if dated is not shown:
            bridge += self.meter.message(dated) - cost
            self.new_days.append(place)
        if shown.role == "user":
            self.openings.append(place)
        elif place and self.shown[-1].role == "user":
            self.answered.append(place - 1)
        if shown is not with_thinking:
            self.thinking[place] = lambda: with_thinking
        if shown.tool_calls:
            self.calls.append(place)
            self.call_positions.append(entry.position)
        elif shown.role == "tool":
            self.by_tool.setdefault(self.call_of(place, shown).name, array("I")).append(place)
        if entry.source and entry.source.blocks and has_provider_blocks(entry.source):
            self.provider_entries.append(place)
        self.entries.append(entry)
        self.positions.append(entry.position)
        self.shown.append(shown)
        self.masked.append(small)
        self.totals.append(self.totals[-1] + cost + bridge)
        self.masked_totals.append(self.masked_totals[-1] + masked_cost + bridge)


def transcript_for(
    state: ChatState, positions: Sequence[int], lens: MessageFilter, meter: Meter, zone: Zone
) -> tuple[Transcript, int]:
    """The transcript that holds these positions, and the entry where they begin. Hold the chat's cache lock.

    Lenses that take a long, unbroken run share one transcript of the whole chat, however their run slides.
    """
    slides = lens.last is not None or lens.turns is not None
    if not isinstance(positions, range) or (slides and len(positions) <= _FEW_MESSAGES):
        transcript = state.cache.shared((Transcript, meter, zone, lens.key), lambda: Transcript(meter, zone))
        transcript.follow(state.messages, array("I", positions), lens)
        return transcript, 0
    if lens.max_chars is None:
        transcript = whole_transcripts(state).get((meter, zone)) or _whole_transcript(state, meter, zone)
    else:
        transcript = state.cache.shared((Transcript, meter, zone, lens.max_chars), lambda: Transcript(meter, zone))
    transcript.follow(state.messages, range(state.messages.oldest_held, positions.stop), lens)
    first = transcript.index_of(positions.start)
    while first < len(transcript.shown) and transcript.shown[first].role == "tool":
        first += 1
    return transcript, first


def whole_transcripts(state: ChatState) -> dict[tuple[Meter, Zone], Transcript]:
    """The transcripts of the whole, unfiltered chat, by meter and zone. Only the few newest are kept."""
    return state.cache.shared(whole_transcripts, dict)


def _whole_transcript(state: ChatState, meter: Meter, zone: Zone) -> Transcript:
    if state.cache.segments:
        from mosaic.compiler.history.stored import load_transcript  # which imports this module

        transcript = load_transcript(meter, zone, state.messages, state.cache.segments)
    else:
        transcript = Transcript(meter, zone)
    known = whole_transcripts(state)
    if len(known) >= _KEPT_TRANSCRIPTS:
        del known[next(iter(known))]
    known[meter, zone] = transcript
    return transcript


def loop_for(
    state: ChatState, positions: Sequence[int], lens: MessageFilter, history: Transcript, after: Sequence[Message]
) -> Transcript:
    """The transcript of the open tool loop at these positions, and of what a template puts `after` it."""
    create = partial(Transcript, history.meter, history.zone, is_open=True)
    is_reusable = bool(positions) and not after
    loop = state.cache.shared((loop_for, history.meter, history.zone, lens.key), create) if is_reusable else create()
    loop.come_after(history)
    loop.follow(state.messages, positions, lens)
    loop.extend(list(enumerate(after, state.messages.end + 1)), EVERYTHING.messages)
    return loop
