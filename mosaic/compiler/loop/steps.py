"""The steps of a transcript, each a call with its results, and the smaller forms that they take."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeVar

from mosaic.compiler import wording
from mosaic.compiler.history.transcript import Transcript
from mosaic.compiler.loop.step_lines import call_in_brief, opening_words
from mosaic.compiler.shorten import masked, shortened
from mosaic.compiler.wire.repair import Entry, Unit
from mosaic.values.messages import Message, ToolCall

LONGEST_REDUCED_CALL = 160  # tokens: the agent's own words, and its short arguments

T = TypeVar("T")


class _Remembered(NamedTuple):
    key: Hashable
    entries: int
    value: Any


class Steps:
    """Step `n` is the transcript's `n`th call and its results, with any talk or notes since the step before."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._remembered: dict[type, _Remembered] = {}

    @classmethod
    def of(cls, transcript: Transcript) -> Steps:
        """The one `Steps` that a transcript keeps."""
        if transcript.steps is None:
            transcript.steps = cls(transcript)
        return transcript.steps

    def truncate(self, entries: int) -> None:
        """Forget what was worked out from more than the transcript's first so many entries."""
        self._remembered = {kind: known for kind, known in self._remembered.items() if known.entries <= entries}

    def remembered(self, kind: type[T], key: Hashable, entries: int, work_out: Callable[[], T]) -> T:
        """What `work_out` gives, reused while `key` and the transcript's first so many `entries` stay the same.

        One value of each `kind` is kept.
        """
        known = self._remembered.get(kind)
        if known is None or known.key != key:
            known = _Remembered(key, entries, work_out())
            self._remembered[kind] = known
        value: T = known.value
        return value

    def start(self, step: int) -> int:
        """The step's first entry. One past the last step gives the entry after all steps."""
        calls = self._transcript.calls
        if not step:
            return calls[0]
        return calls[step - 1] + 1 + len(self._asking(step - 1).tool_calls)

    def whole(self, step: int) -> Unit:
        return self._transcript.entries[self.start(step) : self.start(step + 1)]

    def reduced(self, step: int, task: str) -> Unit:
        """The step with its large results masked, and a long call shortened."""
        meter = self._transcript.meter
        entries = self.whole(step)
        for place, entry in enumerate(entries):
            if entry.message.tool_calls:
                entries[place] = shortened(entry, LONGEST_REDUCED_CALL, meter)
            elif entry.message.role == "tool":
                entries[place] = masked(entry, meter, task)
        return entries

    def line(self, step: int, task: str, *, shows_refs: bool) -> str:
        """What was done in the step and how it ended: a line for each call."""
        said = opening_words(self._asking(step))
        lines = []
        for call, result in self._answers(step):
            words = wording.step(said, *call_in_brief(call, result, task, self._transcript.meter))
            lines.append(wording.step_line(result.ref if shows_refs else None, words))
            said = ""
        return "".join(lines)

    def _answers(self, step: int) -> Iterator[tuple[ToolCall, Entry]]:
        """Each call of the step with its result, in the order of the results."""
        calls = {call.id: call for call in self._asking(step).tool_calls}
        for result in self._transcript.entries[self._transcript.calls[step] + 1 : self.start(step + 1)]:
            yield calls[result.message.tool_call_id or ""], result

    def _asking(self, step: int) -> Message:
        """The message with the step's calls."""
        return self._transcript.shown[self._transcript.calls[step]]
