"""Making a message smaller, with a marker that says so. Reasoning is never cut.

Markers are made and counted with their refs, so one count serves every request. A request whose model cannot look a
ref up takes them out last, with `without_refs`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from mosaic import tuning
from mosaic.basics.allocator import fair_shares, longest_fitting
from mosaic.compiler import wording
from mosaic.compiler.wire.links import without_bulk
from mosaic.compiler.wire.repair import Entry, with_calls
from mosaic.counting.meter import Meter
from mosaic.cutting.arguments import LONG_ARGUMENTS, without_long_values
from mosaic.cutting.outputs import cutter_for, gist
from mosaic.cutting.text import Cutter
from mosaic.search.focus import focus_on
from mosaic.search.lasting import passages_to_keep
from mosaic.values.messages import Message, memoized, with_text
from mosaic.values.text import characters_for

LEAST_SAVING = 20  # tokens; a cut that saves a message fewer is not worth its marker

Form = Callable[[int], str]
"""Gives a text cut to about so many characters."""


def masked(entry: Entry, meter: Meter, task: str) -> Entry:
    """A result as a marker and its gist, or a call without its long arguments. Other entries stay as they are."""
    message = entry.message

    def masked_result(_: Message) -> Message:
        return _marker(entry, gist(message.content, tuning.GIST_TOKENS, focus_on(task)))

    if message.role == "tool" and meter.message(message) > tuning.GIST_TOKENS + LEAST_SAVING:
        small = memoized(message, ("masked", entry.ref, task), masked_result)
    elif any(len(call.arguments) > LONG_ARGUMENTS for call in message.tool_calls):
        small = memoized(message, ("masked", entry.ref), lambda _: _with_short_calls(entry, tuning.GIST_TOKENS))
    else:
        return entry
    if not _is_worth_it(message, small, meter):
        return entry
    return entry._replace(message=small, cut="masked")


def shortened(entry: Entry, room: int, meter: Meter, task: str = "") -> Entry:
    """The entry within `room`, or else as small as it gets. A result keeps what bears on the `task`."""
    tokens = meter.message(entry.message)
    if tokens <= room:
        return entry
    room = max(min(room, tokens - LEAST_SAVING), 0)
    key = ("shortened", entry.ref, meter, room, task)
    message = memoized(entry.message, key, lambda _: _shortened(entry, room, meter, task))
    if not _is_worth_it(entry.message, message, meter):
        return entry
    return entry._replace(message=message, cut=entry.cut or "shortened")


def shortened_together(entries: Sequence[Entry], room: int, meter: Meter, task: str = "") -> list[Entry]:
    """The entries within `room`: short ones stay whole, and long ones share what is left."""
    smallest = [shortened(entry, 0, meter) for entry in entries]
    least = [meter.message(entry.message) for entry in smallest]
    wanted = [meter.message(entry.message) - floor for entry, floor in zip(entries, least, strict=True)]
    fitted = []
    for number, share in enumerate(fair_shares(wanted, room - sum(least))):
        if share:
            fitted.append(shortened(entries[number], least[number] + share, meter, task))
        else:
            fitted.append(smallest[number])
    return fitted


def without_refs(entry: Entry) -> Entry:
    """The entry with no ref in its markers."""
    if not entry.cut:
        return entry
    message = memoized(entry.message, without_refs, partial(_without_refs, ref=entry.ref))
    return entry._replace(message=message)


def head_and_tail(text: str, size: int, ref: int | None = None, keeping: Sequence[str] = ()) -> str:
    """Whole sentences from the start and the end of a text, in about `size` characters, with those in `keeping`."""
    size = min(size, len(text) - tuning.SHORTEST_CUT)
    return Cutter.of_message(text, keeping).within(size, partial(wording.gap, ref=ref))


def cut_to_fit(text: str, cost: Callable[[str], int], room: int) -> str | None:
    """Whole sentences from the start and the end of a text that is too long, or `None` if not one fits."""
    return _fitted(Cutter.of_message(text).excerpt, len(text), cost, room) or None


def rules_of(message: Message) -> list[str]:
    """The sentences of a user's message that a cut should keep, wherever they stand."""
    if message.role != "user":
        return []
    return memoized(message, rules_of, lambda _: passages_to_keep(message.content))


def _is_worth_it(message: Message, small: Message, meter: Meter) -> bool:
    return meter.message(message) - meter.message(small) >= LEAST_SAVING


def _fitted(form: Form, length: int, cost: Callable[[str], int], room: int) -> str | None:
    """The longest form within `room`. Many sizes give the same sentences, which are counted once."""
    form = cache(form)
    cost = cache(cost)
    slack = room // 100
    step = max(4 * slack, 1)  # characters; sizes that are closer than the slack are not worth telling apart

    def rounded_form(size: int) -> str:
        return form(size - size % step)

    size = longest_fitting(length, lambda size: cost(rounded_form(size)), room, slack=slack)
    return None if size is None else rounded_form(size)


def _shortened(entry: Entry, room: int, meter: Meter, task: str) -> Message:
    message = entry.message
    if message.tool_calls:  # the agent's own words outlast its arguments
        with_arguments_of = cache(partial(_with_short_calls, entry))
        tokens = longest_fitting(room, lambda size: meter.message(with_arguments_of(size)), room, slack=room // 20)
        message = with_arguments_of(tokens or 0)
    text_only = without_bulk(message)
    for candidate in (message,) if text_only is message else (message, text_only):
        if meter.message(candidate) <= room:
            return candidate
        if candidate.content and room and (text := _cut_text(entry._replace(message=candidate), room, meter, task)):
            return with_text(candidate, text)
    if message.role == "tool":
        return _marker(entry, "")
    if not text_only.content:
        return text_only
    marker = wording.omitted_reply if message.role == "assistant" else wording.gap
    bare = with_text(text_only, marker(len(text_only.content), ref=entry.ref))
    return bare if _is_worth_it(text_only, bare, meter) else text_only


def _cut_text(entry: Entry, room: int, meter: Meter, task: str) -> str | None:
    message = entry.message
    if message.role == "tool":
        form = _result_form(entry, task)
    elif message.role == "assistant":
        form = _reply_form(entry)
    else:
        cutter = Cutter.of_message(message.content, rules_of(message))
        form = partial(cutter.within, gap=partial(wording.gap, ref=entry.ref))
    return _fitted(form, len(message.content), lambda text: meter.message(with_text(message, text)), room)


def _result_form(entry: Entry, task: str) -> Form:
    text = entry.message.content
    cutter = cutter_for(text, focus_on(task, text))
    gap = partial(wording.gap, ref=entry.ref)
    return lambda size: wording.escape_tags(cutter.within(size, gap))


def _reply_form(entry: Entry) -> Form:
    """A model imitates its own replies. So excerpts of one are set off as a quote, and its code is whole or absent."""
    text = entry.message.content
    cutter = Cutter.of_message(text, keeps_code_whole=True)
    return lambda size: wording.omitted_reply(len(text), cutter.excerpt(size), ref=entry.ref)


def _marker(entry: Entry, gist: str) -> Message:
    return entry.message.replace(content=wording.omitted_result(entry.message, entry.ref, gist))


def _with_short_calls(entry: Entry, tokens: int) -> Message:
    """The entry's message, with about so many tokens of arguments for each call."""

    def note(value: str) -> str:
        return wording.omitted_argument(len(value), entry.ref)

    calls = []
    for call in entry.message.tool_calls:
        size = characters_for(tokens, call.arguments)
        calls.append(replace(call, arguments=without_long_values(call.arguments, size, note)))
    return with_calls(entry.message, calls)


def _without_refs(message: Message, ref: int) -> Message:
    text = wording.without_ref(message.content, ref)
    if text != message.content:
        message = with_text(message, text)
    calls = [replace(call, arguments=wording.without_ref(call.arguments, ref)) for call in message.tool_calls]
    if calls != list(message.tool_calls):
        message = with_calls(message, calls)
    return message
