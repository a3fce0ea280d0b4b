"""The calls and results that outlast the window. They are quoted whole before it, in the cached prefix."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import NamedTuple

from mosaic import tuning
from mosaic.basics.allocator import pack
from mosaic.compiler import wording
from mosaic.compiler.history.transcript import Transcript
from mosaic.compiler.history.window import KEPT_STEPS_SHARE, Window
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.loop.steps import Steps
from mosaic.compiler.loop.worth import asking_entry, tokens_with_call, worthiest_first
from mosaic.cutting.structures import compact, parsed
from mosaic.values.messages import Message, ToolCall, memoized

_LABEL_TOKENS = 24  # that the labels and tags of one quote take


class KeptSteps(NamedTuple):
    """The quote of each kept call and result, by the result's entry, and the message that holds them all."""

    quotes: Mapping[int, str] = MappingProxyType({})
    positions: Sequence[int] = ()
    """Where those results are in the chat."""
    message: Message | None = None
    cost: int = 0


NO_KEPT_STEPS = KeptSteps()


def kept_steps_demand(inputs: Inputs, end: int, most: int) -> int:
    """Roughly the tokens, up to `most`, that quotes of the steps before entry `end` would take."""
    transcript = inputs.transcript
    totals = transcript.totals
    steps = Steps.of(transcript)
    first = bisect_left(transcript.calls, inputs.first)
    stop = bisect_left(transcript.calls, end)
    if first >= stop:
        return 0
    tokens = inputs.count("".join(wording.KEPT_STEPS))
    for step in reversed(range(first, stop)):
        tokens += totals[steps.start(step + 1)] - totals[transcript.calls[step]] + _LABEL_TOKENS
        if tokens >= most:
            break
    return min(tokens, most)


def choose_kept_steps(inputs: Inputs, window: Window, room: int) -> KeptSteps:
    """Fill `room` with the worthiest calls and results from before the window."""
    if room <= 0 or window.start == inputs.first:
        return NO_KEPT_STEPS
    key = (inputs.first, window.start, *window.partial, room, inputs.forgotten, inputs.options.keep_results)
    steps = Steps.of(inputs.transcript)
    return steps.remembered(KeptSteps, key, window.start, lambda: _chosen(inputs, window, room))


def _chosen(inputs: Inputs, window: Window, room: int) -> KeptSteps:
    transcript = inputs.transcript
    room -= inputs.meter.message(Message("user", "".join(wording.KEPT_STEPS)))
    quotes = {}
    for result in _small_first(transcript, worthiest_first(transcript, inputs.first, window.start), room):
        if result in window.partial or tokens_with_call(transcript, result) > room:
            continue
        entry = transcript.entries[result]
        call = transcript.call_of(result, entry.message)
        if entry.source is None or not entry.message.content:  # a filler, an attachment, or unread by the model
            continue
        if inputs.is_forgotten(result) or inputs.is_forgotten(asking_entry(transcript, result)):
            continue
        if call.name in inputs.options.keep_results:  # the pinned section sends those
            continue
        quote = memoized(entry.message, (KeptSteps, call), partial(_quoted, call))
        tokens = inputs.count(quote)
        if tokens <= room:
            quotes[result] = quote
            room -= tokens
    if not quotes:
        return NO_KEPT_STEPS
    quotes = dict(sorted(quotes.items()))
    message = Message("user", wording.section(wording.KEPT_STEPS, list(quotes.values())))
    positions = [transcript.positions[result] for result in quotes]
    return KeptSteps(quotes, positions, message, inputs.meter.message(message))


def _small_first(transcript: Transcript, ranked: Sequence[int], room: int) -> list[int]:
    """The ranked results, with the best small ones first in part of the room, so that one file cannot oust them all."""
    cost = partial(tokens_with_call, transcript)
    small = [result for result in ranked if cost(result) <= 2 * tuning.GIST_TOKENS]
    first, _ = pack(small, cost, int(room * KEPT_STEPS_SHARE))
    return list(dict.fromkeys([*first, *ranked]))


def _quoted(call: ToolCall, result: Message) -> str:
    """The call and its result. Strings are not escaped as JSON, since a later call may have to quote them exactly."""
    data = parsed(call.arguments)
    if not isinstance(data, dict):
        data = {"input": call.arguments}
    arguments = {name: value if isinstance(value, str) else compact(value) for name, value in data.items()}
    return wording.kept_step(call.name, arguments, result.content)
