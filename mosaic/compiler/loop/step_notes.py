"""What a tool loop says of the steps that it has cut. It goes with the results of the steps that are kept."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from mosaic.compiler import wording
from mosaic.compiler.history.quotes import Quote
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.loop.mentions import mentions
from mosaic.compiler.loop.steps import Steps
from mosaic.compiler.shorten import without_refs
from mosaic.compiler.wire.repair import Entry, Unit, prefixed, suffixed
from mosaic.values.messages import Message, plain_text

_JOINT_TOKENS = 2  # between a result and the notes after it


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
    recalled: tuple[Quote, ...] = ()


def with_notes(
    inputs: Inputs, chosen: ChosenSteps, summary: str, recall_room: int, mentions_room: int, unused: int
) -> OlderSteps:
    """The chosen steps with their notes. The summary, recall and the identifiers follow the last cut."""
    steps = Steps.of(inputs.loop)
    forms = dict(chosen.forms)
    if not inputs.shows_refs:
        forms = {step: list(map(without_refs, form)) for step, form in forms.items()}
    end = steps.start(max(forms) + 1)
    notes = dict.fromkeys(forms, "")
    if chosen.has_room_for_gaps:
        _tell_of_gaps(inputs, chosen.lines, forms, notes)

    shown = [entry.message for form in forms.values() for entry in form]
    recalled, quotes = _recalled(inputs, end, shown, recall_room)
    known = " ".join([inputs.query, recalled, *notes.values(), *map(plain_text, shown)])
    room = mentions_room + recall_room + unused - inputs.meter.text(recalled) - _JOINT_TOKENS
    listed, _ = mentions(inputs.loop, reversed(range(end)), known, room, shows_refs=inputs.shows_refs)
    last_cut = _last_cut(forms)
    notes[last_cut] += summary + recalled + listed

    entries = [entry for step, form in forms.items() for entry in _with_text(form, -1, suffixed, notes[step])]
    first_whole = min((step for step in forms if step > last_cut), default=last_cut)
    lined = [(entry, line) for step, line in chosen.lines.items() for entry in steps.whole(step)]
    return OlderSteps(entries, steps.start(first_whole) if first_whole else 0, lined, quotes)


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


def _recalled(inputs: Inputs, end: int, shown: Sequence[Message], room: int) -> tuple[str, tuple[Quote, ...]]:
    """The section of passages, from before entry `end`, that bear on the latest steps, and its quotes."""
    if not room:
        return "", ()
    from mosaic.compiler.history.recall import recall_in_loop  # on first use, as it needs numpy

    recalled = recall_in_loop(inputs, end, shown, room)
    if not recalled.quotes:
        return "", ()
    return recalled.render()[0], tuple(recalled.quotes)


def _with_text(form: Unit, place: int, add: Callable[[Message, str], Message], text: str) -> Unit:
    changed = list(form)
    if text:
        changed[place] = form[place]._replace(message=add(form[place].message, text))
    return changed
