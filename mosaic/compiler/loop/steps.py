"""The steps of a transcript, each a call with its results, and the smaller forms that they take."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeVar

from mosaic import tuning
from mosaic.compiler.history.transcript import Transcript
from mosaic.compiler.loop.step_lines import CallLine, call_lines, whole_call_lines, written
from mosaic.compiler.shorten import shortened
from mosaic.compiler.wire.repair import Entry, Unit, without_inline_reasoning
from mosaic.values.messages import Message, ToolCall, memoized

_PLAN_TOOL = re.compile(r"to_?do|(?:\A|_)(?:plan|tasks?_?list)(?:\Z|_)", re.IGNORECASE)

T = TypeVar("T")


class _Remembered(NamedTuple):
    key: Hashable
    entries: int
    value: Any


class Steps:
    """Step `n` is the transcript's `n`th call and its results, with any talk or notes since the step before."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._remembered: _Remembered | None = None

    @classmethod
    def of(cls, transcript: Transcript) -> Steps:
        """The one `Steps` that a transcript keeps."""
        if transcript.steps is None:
            transcript.steps = cls(transcript)
        return transcript.steps

    def truncate(self, entries: int) -> None:
        if self._remembered and entries < self._remembered.entries:
            self._remembered = None

    def remembered(self, key: Hashable, entries: int, work_out: Callable[[], T]) -> T:
        """What `work_out` gives, reused while `key` and the transcript's first so many `entries` stay the same."""
        if self._remembered is None or self._remembered.key != key:
            self._remembered = _Remembered(key, entries, work_out())
        value: T = self._remembered.value
        return value

    def start(self, step: int) -> int:
        """The step's first entry. One past the last step gives the entry after all steps."""
        calls = self._transcript.calls
        if not step:
            return calls[0]
        return calls[step - 1] + 1 + len(self._asking(step - 1).tool_calls)

    def whole(self, step: int) -> Unit:
        return self._transcript.entries[self.start(step) : self.start(step + 1)]

    def with_short_calls(self, step: int, bulk: int) -> Unit:
        """The step with its calls shortened if they take more than `bulk` tokens, and its results whole."""
        room = max(bulk, tuning.SMALLEST_CALL)
        meter = self._transcript.meter
        return [shortened(entry, room, meter) if entry.message.tool_calls else entry for entry in self.whole(step)]

    def reduced(self, step: int, bulk: int, task: str) -> Unit:
        """The step with each call and result of more than `bulk` tokens shortened."""
        meter = self._transcript.meter
        room = max(int(bulk * tuning.REDUCED_BULK_SHARE), tuning.GIST_TOKENS)
        entries = self.with_short_calls(step, bulk)
        for place, entry in enumerate(entries):
            if entry.message.role == "tool" and meter.message(entry.message) > bulk:
                entries[place] = shortened(entry, room, meter, task)
        return entries

    def answers(self, step: int) -> Iterator[tuple[ToolCall, Entry]]:
        """Each call of the step with its result, in the order of the results."""
        calls = {call.id: call for call in self._asking(step).tool_calls}
        for result in self._transcript.entries[self._transcript.calls[step] + 1 : self.start(step + 1)]:
            yield calls[result.message.tool_call_id or ""], result

    def line(self, step: int, task: str, *, shows_refs: bool) -> str:
        """What was done in the step and how it ended: a line for each call."""

        def work_out(_: Message) -> tuple[CallLine, ...]:
            return call_lines(without_inline_reasoning(self._asking(step)).content, self.answers(step), task)

        last = self._transcript.entries[self.start(step + 1) - 1]
        return written(memoized(last.message, (Steps, last.position, task), work_out), shows_refs=shows_refs)

    def plan_line(self, step: int, *, shows_refs: bool) -> str:
        """A line for each call of the step, with the whole of its arguments."""
        return written(whole_call_lines(self.answers(step)), shows_refs=shows_refs)

    def plans(self, end: int) -> list[int]:
        """The latest step before step `end` of each tool that keeps a plan or a to-do list, the newest first."""
        transcript = self._transcript
        stop = self.start(end)
        latest = set()
        for name, results in transcript.by_tool.items():
            earlier = bisect_left(results, stop)
            if earlier and _PLAN_TOOL.search(name):
                latest.add(bisect_left(transcript.calls, results[earlier - 1]) - 1)
        return sorted(latest, reverse=True)

    def _asking(self, step: int) -> Message:
        """The message with the step's calls."""
        return self._transcript.shown[self._transcript.calls[step]]
