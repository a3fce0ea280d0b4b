"""The steps section: a line for each recent tool step of earlier turns that has left the window."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING

from mosaic import tuning
from mosaic.compiler import wording
from mosaic.compiler.history.window import Window
from mosaic.compiler.loop.mentions import mention_count, mentions
from mosaic.compiler.loop.steps import Steps
from mosaic.compiler.reporting.report import Item
from mosaic.compiler.section import Section, message_item
from mosaic.values.messages import plain_text

if TYPE_CHECKING:
    from mosaic.compiler.plan import Plan

_COMPARED_MESSAGES, _COMPARED_CHARACTERS = 12, 4000  # of the window, so as not to repeat what it says


class StepsSection(Section):
    """The latest plan comes first. Then come the identifiers that the window lacks, and the newest steps."""

    name, look = "steps", ("Sp", "#dfe6a8")
    takes_share = True

    _lines: Mapping[int, str] = MappingProxyType({})
    _text = _listed = ""
    cost = 0

    def clear(self) -> None:
        self._lines, self._listed, self._text, self.cost = {}, "", "", 0

    def room_wanted(self, room: int, *, drops: bool) -> int:
        """What to set aside of history's room, where results are masked, and where it `drops` steps too."""
        transcript = self.inputs.transcript
        calls = [call for call in transcript.calls[-_COMPARED_MESSAGES:] if call >= self.inputs.first]
        found = sum([mention_count(transcript.shown[call + 1]) for call in calls])
        wanted = found * tuning.MENTION_TOKENS + drops * len(calls) * tuning.PAST_STEP_TOKENS
        usual = min(room * tuning.PAST_STEPS_SHARE, tuning.PAST_STEPS_TOKENS, wanted)
        return self.inputs.options.cap(self.name, room, usual) if calls else 0

    def place(self, window: Window, room: int) -> None:
        transcript, steps = self.inputs.transcript, Steps.of(self.inputs.transcript)
        key = (
            window.start,
            window.mask_end,
            *window.partial,
            len(transcript.entries),
            self.inputs.first,
            room,
            self.inputs.query,
        )
        if steps.kept[1] != key:
            steps.kept = (len(transcript.entries), key, self._chosen(window, room))
        self._lines, self._listed = steps.kept[2]
        self._text = wording.section(wording.STEPS_BEFORE, list(self._lines.values())) + self._listed
        self.cost = self.inputs.count(self._text) if self._text else 0

    def text(self) -> tuple[str, int]:
        return self._text, self.cost

    def excerpted(self) -> Iterable[int]:
        return self._lines

    def explain(self, plan: Plan) -> Iterator[Item]:
        shown = {entry.position for section in plan.sections for entry in section.entries()}
        for position, line in self._lines.items():
            if position not in shown:
                message, tokens = self.inputs.state.messages[position], self.inputs.scaled(self.inputs.meter.text(line))
                yield message_item(
                    self.name, position, message, "shortened", "an older step, as one line", tokens, line
                )
        if self._listed:
            tokens = self.inputs.scaled(self.inputs.meter.text(self._listed))
            yield Item(self.name, "identifiers", "added", "named in steps that were cut", tokens, self._listed)

    def _chosen(self, window: Window, room: int) -> tuple[dict[int, str], str]:
        """The lines, by the position of their step's last result, and the identifiers of all that is cut."""
        transcript, steps, count = self.inputs.transcript, Steps.of(self.inputs.transcript), self.inputs.meter.text
        first, end = (bisect_left(transcript.calls, entry) for entry in (self.inputs.first, window.start))
        shown = [*window.partial.values(), *transcript.masked[window.start : window.mask_end][-_COMPARED_MESSAGES:]]
        shown += transcript.entries[window.mask_end :][-_COMPARED_MESSAGES:]
        known = " ".join([self.inputs.query, *(plain_text(entry.message)[:_COMPARED_CHARACTERS] for entry in shown)])
        lines, room = {}, room - sum(map(count, wording.STEPS_BEFORE))
        for step in (step for step in (steps.plans(end) if end else ()) if step >= first):
            if (tokens := count(line := steps.plan_line(step))) <= room:
                lines[step], known, room = line, known + line, room - tokens
        cut = range(window.mask_end - 1, self.inputs.first - 1, -1)
        listed, tokens = mentions(transcript, cut, known, int(room * tuning.PAST_MENTIONS_SHARE))
        room -= tokens
        unshown = (step for step in range(end - 1, first - 1, -1) if transcript.calls[step] not in window.partial)
        for step in (step for step in unshown if step not in lines):
            line = steps.line(step, transcript.task_at(transcript.calls[step]))
            if (room := room - count(line)) < 0:
                break
            lines[step] = line
        return {steps.whole(step)[-1].position: line for step, line in sorted(lines.items())}, listed


SECTION = StepsSection
