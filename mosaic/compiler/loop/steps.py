"""The steps of a transcript, each a call with its results, and the smaller forms that they take."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from mosaic import tuning
from mosaic.basics.allocator import fair_shares
from mosaic.compiler import wording
from mosaic.compiler.history.transcript import Transcript
from mosaic.compiler.shorten import shortened
from mosaic.compiler.wire.repair import Entry, Unit, without_inline_reasoning
from mosaic.cutting.structures import compact, parsed
from mosaic.cutting.text import focus_of, gist
from mosaic.values.messages import ToolCall, memoized
from mosaic.values.text import characters_for, one_line

_LEAST_VALUE, _MOST_VALUES = 24, 8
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
        steps = transcript.steps = transcript.steps or cls(transcript)
        return steps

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
        """The step's first entry. One past the last step gives the entry after it."""
        calls = self._transcript.calls
        return calls[step - 1] + 1 + len(self.calls(step - 1)) if step else calls[0]

    def calls(self, step: int) -> Sequence[ToolCall]:
        return self._transcript.shown[self._transcript.calls[step]].tool_calls

    def whole(self, step: int) -> Unit:
        return self._transcript.entries[self.start(step) : self.start(step + 1)]

    def reduced(self, step: int, bulk: int, task: str, *, results: bool = True) -> Unit:
        """With each message that is larger than `bulk` shortened; with or without the results."""
        meter, size = self._transcript.meter, max(int(bulk * tuning.REDUCED_BULK_SHARE), tuning.GIST_TOKENS)

        def reduced(entry: Entry) -> Entry:
            if entry.message.role != "tool":
                return shortened(entry, max(bulk, tuning.SMALLEST_CALL), meter) if entry.message.tool_calls else entry
            return shortened(entry, size, meter, task) if results and meter.message(entry.message) > bulk else entry

        return list(map(reduced, self.whole(step)))

    def answers(self, step: int) -> Iterator[tuple[ToolCall, Entry]]:
        call = self._transcript.calls[step]
        results = self._transcript.entries[call + 1 : self.start(step + 1)]
        by_id = {call.id: call for call in self.calls(step)}
        return ((by_id[result.message.tool_call_id or ""], result) for result in results)

    def line(self, step: int, task: str) -> str:
        """What was done and how it ended: a line for each call."""
        last = self._transcript.entries[self.start(step + 1) - 1]
        return memoized(last.message, (Steps, last.position, task), lambda _: self._line(step, task))

    def _line(self, step: int, task: str) -> str:
        said = without_inline_reasoning(self._transcript.shown[self._transcript.calls[step]]).content
        note = one_line(said, characters_for(tuning.NOTE_TOKENS, said)) if said else ""
        lines: list[str] = []
        for call, result in self.answers(step):
            outcome = gist(result.message.content, tuning.OUTCOME_TOKENS, focus_of(task), call.arguments)
            called = f"{one_line(call.name, 64)}({_in_brief(call.arguments)})"
            lines.append(wording.step_line(result.position, "" if lines else note, called, outcome))
        return "".join(lines)

    def plan_line(self, step: int) -> str:
        """A line with the whole of the call's arguments."""
        answers = ((f"{call.name}({call.arguments})", result) for call, result in self.answers(step))
        return "".join(
            wording.step_line(result.position, "", " ".join(called.split()), "") for called, result in answers
        )

    def plans(self, end: int) -> list[int]:
        """The latest step before step `end` of each tool that keeps a plan or a to-do list."""
        transcript, stop = self._transcript, self.start(end)
        results = (entries for name, entries in transcript.by_tool.items() if _PLAN_TOOL.search(name))
        latest = (entries[place - 1] for entries in results if (place := bisect_left(entries, stop)))
        return sorted({bisect_left(transcript.calls, entry) - 1 for entry in latest}, reverse=True)


def _in_brief(arguments: str) -> str:
    """Short values are whole, and long ones share the rest."""
    size = characters_for(tuning.ARGUMENT_TOKENS, arguments)
    if not isinstance(data := parsed(arguments), dict):
        return one_line(arguments, max(size, _LEAST_VALUE))
    texts = {key: item if isinstance(item, str) else compact(item) for key, item in islice(data.items(), _MOST_VALUES)}
    shares = fair_shares(list(map(len, texts.values())), size)
    parts = zip(texts.items(), shares, strict=True)
    return ", ".join(f"{one_line(key, 32)}={one_line(text, max(share, _LEAST_VALUE))}" for (key, text), share in parts)
