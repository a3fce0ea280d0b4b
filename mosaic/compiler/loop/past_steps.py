"""What is told of the tool steps of earlier turns, once the window has masked or dropped them."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from mosaic.compiler import wording
from mosaic.compiler.history.window import Window
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.loop.kept_steps import KeptSteps
from mosaic.compiler.loop.mentions import Mentions, mention_count
from mosaic.compiler.loop.steps import Steps
from mosaic.values.messages import plain_text

PAST_STEP_TOKENS, MENTION_TOKENS = 100, 8  # about what a line and an identifier take

# How much of the window is read, so as not to repeat what it says.
_COMPARED_MESSAGES = 12
_COMPARED_CHARACTERS = 4000


class PastSteps(NamedTuple):
    """Lines on dropped steps, by the position of each step's last result, and the identifiers of all that is cut."""

    lines: Mapping[int, str] = MappingProxyType({})
    identifiers: str = ""
    text: str = ""
    cost: int = 0


NO_PAST_STEPS = PastSteps()


def past_steps_demand(inputs: Inputs) -> tuple[int, int]:
    """Roughly the tokens of the latest steps' identifiers, and of a line for each of these steps."""
    transcript = inputs.transcript
    calls = [call for call in transcript.calls[-_COMPARED_MESSAGES:] if call >= inputs.first]
    identifiers = sum([mention_count(transcript.shown[call + 1]) for call in calls])
    return identifiers * MENTION_TOKENS, len(calls) * PAST_STEP_TOKENS


def choose_past_steps(inputs: Inputs, window: Window, kept: KeptSteps, room: int) -> PastSteps:
    """Fill `room` with the identifiers that the window and the `kept` steps lack, and then with the newest steps."""
    steps = Steps.of(inputs.transcript)
    entries = len(inputs.transcript.entries)
    shown = (window.start, window.mask_end, window.unmasked, tuple(window.partial), tuple(kept.quotes))
    key = (shown, entries, inputs.first, room, inputs.query, inputs.shows_refs, inputs.forgotten)
    return steps.remembered(PastSteps, key, entries, lambda: _chosen(inputs, window, kept, room))


def _chosen(inputs: Inputs, window: Window, kept: KeptSteps, room: int) -> PastSteps:
    transcript = inputs.transcript
    steps = Steps.of(transcript)
    count = inputs.meter.text
    first = bisect_left(transcript.calls, inputs.first)
    end = bisect_left(transcript.calls, window.start)
    known = _text_shown(inputs, window)

    def is_cut(entry: int) -> bool:
        return entry not in window.unmasked and entry not in kept.quotes and not inputs.is_forgotten(entry)

    cut = filter(is_cut, range(window.mask_end - 1, inputs.first - 1, -1))
    identifiers, tokens = Mentions(transcript, cut, shows_refs=inputs.shows_refs).section(known, room)
    room -= tokens + sum(map(count, wording.LATEST_STEPS_BEFORE))

    lines = {}
    tags = wording.STEPS_BEFORE
    for step in reversed(range(first, end)):
        call = transcript.calls[step]
        results = range(call + 1, steps.start(step + 1))
        if call in window.partial or all(result in kept.quotes for result in results):
            continue
        if any(map(inputs.is_forgotten, [call, *results])):
            continue
        line = steps.line(step, transcript.task_at(call), shows_refs=inputs.shows_refs)
        room -= count(line)
        if room < 0:
            tags = wording.LATEST_STEPS_BEFORE
            break
        lines[step] = line

    by_position = {steps.whole(step)[-1].position: line for step, line in sorted(lines.items())}
    text = wording.section(tags, list(by_position.values())) + identifiers
    return PastSteps(by_position, identifiers, text, inputs.count(text) if text else 0)


def _text_shown(inputs: Inputs, window: Window) -> str:
    """The question, and the start of each of the window's latest messages."""
    transcript = inputs.transcript
    entries = [
        *window.partial.values(),
        *transcript.masked[window.start : window.mask_end][-_COMPARED_MESSAGES:],
        *transcript.entries[window.mask_end :][-_COMPARED_MESSAGES:],
    ]
    return " ".join([inputs.query, *(plain_text(entry.message)[:_COMPARED_CHARACTERS] for entry in entries)])
