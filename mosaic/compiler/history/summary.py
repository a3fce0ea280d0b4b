"""The stored summary: whether a lens may see it, and the message that shows it."""

from __future__ import annotations

import hashlib
from bisect import bisect_left
from collections.abc import Hashable
from itertools import chain
from typing import NamedTuple

from mosaic.basics.caching import BoundedCache
from mosaic.chat.state import Summary
from mosaic.compiler import wording
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.selection import forgotten_positions
from mosaic.compiler.shorten import cut_to_fit
from mosaic.lenses import Lens
from mosaic.values.messages import Message

SUMMARY_SHARE = 0.15  # it is sent with every request,
SUMMARY_TOKENS = 800  # and models write little more when asked to


class ShownSummary(NamedTuple):
    """A summary as one request has it. Its `room` does not depend on its length, so that a renewal moves nothing."""

    room: int = 0
    stored: Summary | None = None
    message: Message | None = None


NO_SUMMARY = ShownSummary()


def summary_demand(inputs: Inputs, plan_room: int, *, is_preparing: bool) -> int:
    """The tokens that the summary asks for: none, unless there is one or one is about to be written."""
    if not (usable_summary(inputs) or (is_preparing and inputs.options.summarizer)):
        return 0
    default = min(plan_room * SUMMARY_SHARE, SUMMARY_TOKENS)
    return inputs.options.cap("summary", plan_room, default)


def reaches_into_loop(inputs: Inputs, *, is_preparing: bool) -> bool:
    """Whether the summary covers steps of the open tool loop, or is about to. It is then sent after those steps."""
    if is_preparing and inputs.options.summarizer:
        return True
    stored = usable_summary(inputs)
    return stored is not None and stored.end > inputs.state.messages.past_question()


def show_summary(inputs: Inputs, room: int) -> ShownSummary:
    """The lens's summary within `room` tokens."""
    stored = usable_summary(inputs) if room > 0 else None
    if stored is None:
        return ShownSummary(room)
    known = inputs.state.cache.shared(ShownSummary, lambda: BoundedCache[Hashable, Message | None](2))
    message = known.setdefault((stored.text, room, inputs.meter), lambda: _message_within(inputs, stored.text, room))
    return ShownSummary(room, stored, message)


def summary_key(lens: Lens) -> str:
    """The key under which a chat stores this lens's summary."""
    return f"{lens.name}|{lens.messages.key}"


def usable_summary(inputs: Inputs) -> Summary | None:
    """The stored summary of the request's lens, if the lens may still see it."""
    summaries = inputs.state.derived.summaries
    if not summaries:
        return None
    summary = summaries.get(summary_key(inputs.lens))
    return summary if summary and is_usable(summary, inputs) else None


def is_usable(summary: Summary, inputs: Inputs) -> bool:
    """Whether the lens still selects exactly the messages that the summary was written from."""
    if inputs.lens.messages.filter and summary.first < inputs.state.messages.first:
        return False  # the filter cannot be asked about messages that are gone
    return summary.selection == selection_digest(inputs, summary.first, summary.end)


def selection_digest(inputs: Inputs, first: int, end: int) -> str:
    """A digest of the positions from `first` up to `end` that the lens selects; empty if it selects them all.

    Messages that `max_messages` has discarded are not held against a summary: it is all that is left of them.
    The sources of forgotten memories count as not selected.
    """
    history = inputs.state.messages
    selection = inputs.selection
    start = max(first, history.first, len(history.leading_system()))
    asked = [position for position, _ in selection.notes]
    if selection.question:
        asked.append(inputs.asked)
    runs = [run[bisect_left(run, start) : bisect_left(run, end)] for run in (selection.history, asked, selection.loop)]
    forgotten = [
        position for position in forgotten_positions(inputs.state, inputs.forgotten) if start <= position < end
    ]
    described = ""
    if sum(map(len, runs)) < end - start:
        described = str(list(chain(*runs)))
    if forgotten:
        described += f" without {forgotten}"
    if not described:
        return ""
    return hashlib.sha256(described.encode()).hexdigest()[:16]


def _message_within(inputs: Inputs, text: str, room: int) -> Message | None:
    def cost(part: str) -> int:
        return inputs.meter.message(_as_message(part))

    shown = text if cost(text) <= room else cut_to_fit(text, cost, room)
    return _as_message(shown) if shown else None


def _as_message(text: str) -> Message:
    return Message("user", wording.enclosed("summary", text))
