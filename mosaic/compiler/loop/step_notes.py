"""What a tool loop says of the steps that it has cut. It goes with the results of the steps that are kept."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from mosaic.compiler import wording
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.loop.mentions import Mentions
from mosaic.compiler.loop.steps import Steps
from mosaic.compiler.shorten import without_refs
from mosaic.compiler.wire.repair import JOINT_TOKENS, Entry, Unit, prefixed, suffixed
from mosaic.values.messages import Message, plain_text


class ChosenSteps(NamedTuple):
    """The form of each step that is kept, in order, and the line of each dropped step that has one."""

    forms: Mapping[int, Unit]
    lines: Mapping[int, str]
    has_room_for_gaps: bool


class OlderSteps(NamedTuple):
    """What is sent of some steps. Nothing is cut from entry `whole_from` on, and `lined` entries have only a line."""

    entries: list[Entry]
    whole_from: int
    lined: Sequence[tuple[Entry, str]] = ()


class StepNotes:
    """The notes on the steps before step `end`: what was dropped, the summary, and the identifiers of what is cut."""

    def __init__(self, inputs: Inputs, end: int) -> None:
        self._inputs = inputs
        self._steps = Steps.of(inputs.loop)
        self._mentions = Mentions(inputs.loop, reversed(range(self._steps.start(end))), shows_refs=inputs.shows_refs)

    def mentions_cost(self, chosen: ChosenSteps, room: int) -> int:
        """How much of `room` the identifiers that the chosen steps lack would take."""
        return min(self._mentions.demand(self._text_of(chosen), room) + JOINT_TOKENS, room)

    def added_to(self, chosen: ChosenSteps, summary: str, mentions_room: int) -> OlderSteps:
        """The chosen steps with their notes. The summary and the identifiers follow the last cut."""
        forms = dict(chosen.forms)
        if not self._inputs.shows_refs:
            forms = {step: list(map(without_refs, form)) for step, form in forms.items()}
        notes = dict.fromkeys(forms, "")
        if chosen.has_room_for_gaps:
            _tell_of_gaps(self._inputs, chosen.lines, forms, notes)

        listed, _ = self._mentions.section(self._text_of(chosen), mentions_room - JOINT_TOKENS)
        last_cut = _last_cut(forms)
        notes[last_cut] += summary + listed

        entries = [entry for step, form in forms.items() for entry in _with_text(form, -1, suffixed, notes[step])]
        first_whole = min((step for step in forms if step > last_cut), default=last_cut)
        lined = [(entry, line) for step, line in chosen.lines.items() for entry in self._steps.whole(step)]
        return OlderSteps(entries, self._steps.start(first_whole) if first_whole else 0, lined)

    def _text_of(self, chosen: ChosenSteps) -> str:
        shown = [plain_text(entry.message) for form in chosen.forms.values() for entry in form]
        return " ".join([self._inputs.query, *chosen.lines.values(), *shown])


def _last_cut(forms: Mapping[int, Unit]) -> int:
    """The latest step, before the newest, that is shortened or that dropped ones follow; or else the first step."""
    newest = max(forms)
    for step in reversed(list(forms)):
        if step < newest and (step + 1 not in forms or any(entry.cut for entry in forms[step])):
            return step
    return min(forms)


def _tell_of_gaps(inputs: Inputs, lines: Mapping[int, str], forms: dict[int, Unit], notes: dict[int, str]) -> None:
    """Tell of each run of dropped steps after the step before it, or else before the first result that is kept."""
    before = -1
    for step, form in list(forms.items()):
        if step > before + 1:
            text = _gap_note(inputs, lines, range(before + 1, step))
            if before >= 0:
                notes[before] = text
            else:
                first_result = next(place for place, entry in enumerate(form) if entry.message.role == "tool")
                forms[step] = _with_text(form, first_result, prefixed, text)
        before = step


def _gap_note(inputs: Inputs, lines: Mapping[int, str], dropped: range) -> str:
    """The count of the dropped steps that have no line, and then the lines of the others."""
    steps = Steps.of(inputs.loop)
    lined = sorted(step for step in lines if step in dropped)
    told = []
    if unlined := len(dropped) - len(lined):
        refs = (steps.whole(dropped[0])[0].ref, steps.whole(dropped[unlined - 1])[-1].ref)
        told.append(wording.omitted_steps(unlined, refs if inputs.shows_refs else None))
    if not lined:
        return told[0]
    for _, same in groupby(lined, lambda step: steps.line(step, inputs.query, shows_refs=False)):
        first, *repeats = [lines[step] for step in same]
        told.append(first)
        told += [wording.repeats(len(repeats))] if len(repeats) > 1 else repeats
    return wording.section(wording.STEPS if dropped.start else wording.STEPS_BEFORE, told)


def _with_text(form: Unit, place: int, add: Callable[[Message, str], Message], text: str) -> Unit:
    changed = list(form)
    if text:
        changed[place] = form[place]._replace(message=add(form[place].message, text))
    return changed
