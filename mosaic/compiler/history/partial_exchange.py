"""What is shown of an exchange that is too long to be in the window whole."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Mapping

from mosaic import tuning
from mosaic.basics.allocator import pack
from mosaic.compiler import wording
from mosaic.compiler.history.transcript import Transcript
from mosaic.compiler.history.unmasking import WHOLE_RESULTS_SHARE, unmasking
from mosaic.compiler.loop.steps import Steps
from mosaic.compiler.shorten import shortened_together
from mosaic.compiler.wire.repair import JOINT_TOKENS, Entry, suffixed
from mosaic.values.messages import memoized


def fit_exchange(transcript: Transcript, start: int, end: int, room: int) -> tuple[dict[int, Entry], int]:
    """What fits of one exchange, and its cost. Its question says how many steps are left out.

    Without that, a reply would seem to claim work for which no tool was called.
    """
    calls = transcript.calls[bisect_left(transcript.calls, start) : bisect_left(transcript.calls, end)]
    if calls and transcript.shown[start].role == "user":
        note_tokens = transcript.meter.text(wording.steps_left_out(len(calls))) + JOINT_TOKENS
        if part := _talk_and_steps(transcript, start, end, room - note_tokens):
            if left_out := len([call for call in calls if call not in part]):
                part[start] = _with_note(part[start], wording.steps_left_out(left_out))
            if (cost := _cost_of(transcript, part.values())) <= room:
                return part, cost
    part = _talk_and_steps(transcript, start, end, room)
    return part, _cost_of(transcript, part.values())


def _with_note(entry: Entry, note: str) -> Entry:
    message = memoized(entry.message, (_with_note, note), lambda question: suffixed(question, note))
    return entry._replace(message=message, cut="shortened")


def _talk_and_steps(transcript: Transcript, start: int, end: int, room: int) -> dict[int, Entry]:
    """What fits of one exchange: its opening and last words, and then its newest calls."""
    masked = transcript.masked
    shown = transcript.shown
    meter = transcript.meter

    def cost(entries: Iterable[int]) -> int:
        return sum(meter.message(masked[entry].message) for entry in entries)

    # Nothing further back than this could fit, even alone.
    reach = bisect_left(transcript.masked_totals, transcript.masked_totals[end] - 2 * room)
    reach = max(start + 1, min(reach, end - 1))
    opening = [] if shown[start].tool_calls else [start]
    talk = [entry for entry in range(reach, end) if shown[entry].role != "tool" and not shown[entry].tool_calls]
    last_words, _ = pack(reversed(talk), lambda entry: cost([entry]), room - cost(opening))
    talk = [*opening, *(last_words or talk[-1:])]
    kept = dict(zip(talk, shortened_together([masked[entry] for entry in talk], room, meter), strict=True))
    used = _cost_of(transcript, kept.values())
    if used > room:
        return {}
    left = room - used
    saved = transcript.totals[end] - transcript.totals[reach] - cost(range(reach, end))
    for_whole_results = min(int(left * WHOLE_RESULTS_SHARE), max(saved, 0))
    newest_calls, calls_cost = pack(reversed(_calls(transcript, reach, end)), cost, left - for_whole_results)
    steps = {entry: masked[entry] for call in newest_calls for entry in call}
    whole = unmasking(transcript, min(steps, default=end), end, left - calls_cost)
    for entry in whole.entries & steps.keys():
        steps[entry] = transcript.entries[entry]
    steps |= _newest_cut_step(transcript, start, end, steps, left - _cost_of(transcript, steps.values()))
    return dict(sorted((kept | steps).items()))


def _newest_cut_step(
    transcript: Transcript, start: int, end: int, sent: Mapping[int, Entry], unused: int
) -> dict[int, Entry]:
    """More of the exchange's newest step that is not `sent` whole, in the `unused` tokens that no whole one fits in."""
    if unused < tuning.WORTH_FILLING:
        return {}
    for step in reversed(range(bisect_left(transcript.calls, start), bisect_left(transcript.calls, end))):
        numbers = range(transcript.calls[step], Steps.of(transcript).start(step + 1))
        if all(sent.get(number) is transcript.entries[number] for number in numbers):
            continue
        room = unused + _cost_of(transcript, [sent[number] for number in numbers if number in sent])
        whole = [transcript.entries[number] for number in numbers]
        part = shortened_together(whole, room, transcript.meter, transcript.task_at(numbers[0]))
        return dict(zip(numbers, part, strict=True)) if _cost_of(transcript, part) <= room else {}
    return {}


def _cost_of(transcript: Transcript, entries: Iterable[Entry]) -> int:
    return sum([transcript.meter.message(entry.message) for entry in entries])


def _calls(transcript: Transcript, start: int, end: int) -> list[list[int]]:
    """The entries of each call and its results."""
    calls: list[list[int]] = []
    for entry in range(start, end):
        if transcript.shown[entry].tool_calls:
            calls.append([entry])
        elif calls and transcript.shown[entry].role == "tool":
            calls[-1].append(entry)
    return calls
