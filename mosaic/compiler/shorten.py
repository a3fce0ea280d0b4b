"""Making a message smaller, with a marker that gives its reference. Reasoning is never cut."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from mosaic import tuning
from mosaic.basics.allocator import fair_shares, longest_fitting, pack
from mosaic.compiler import wording
from mosaic.compiler.wire.repair import Entry, with_calls
from mosaic.counting.meter import Meter
from mosaic.cutting.lines import ends
from mosaic.cutting.structures import Structure, parsed
from mosaic.cutting.text import condenser, focus_of, gist
from mosaic.search.standing import sentences_to_keep
from mosaic.values.blocks import is_reasoning_item, kind_of, text_block
from mosaic.values.messages import Message, ToolCall, memoized, with_text
from mosaic.values.text import characters_for

_WORTH_CUTTING = 200  # characters of arguments


def masked(entry: Entry, meter: Meter, task: str) -> Entry:
    """A result as a marker and its gist, or a call with short arguments, if that is shorter. Others stay."""
    message = entry.message
    if message.role == "tool":
        if meter.message(message) <= tuning.GIST_TOKENS:
            return entry
        small = memoized(
            message,
            ("masked", entry.position, task),
            lambda _: _marker(entry, gist(message.content, tuning.GIST_TOKENS, focus_of(task))),
        )
    elif any(len(call.arguments) > 2 * _WORTH_CUTTING for call in message.tool_calls):
        small = memoized(message, ("masked", entry.position), lambda _: _with_short_calls(entry, tuning.GIST_TOKENS))
    else:
        return entry
    return entry._replace(message=small, cut="masked") if meter.message(small) < meter.message(message) else entry


def head_and_tail(text: str, size: int, ref: int | None = None, keeping: Sequence[str] = ()) -> str:
    """The sentences of `keeping` stand between them, in up to half of the size."""
    sure = "\0".join(ends(text, size - size // 2)) if keeping else ""  # what stays, however much room they take
    wanted, taken = pack((part for part in keeping if part not in sure), len, size // 2, skips=2)
    head, tail = ends(text, size - taken)
    kept = sorted([part for part in wanted if part not in head and part not in tail], key=text.find)
    omitted = len(text) - len(head) - sum(map(len, kept)) - len(tail)
    return head + wording.gap(omitted, ref=ref) + "".join([f"{part} ...\n" for part in kept]) + tail


def rules_of(message: Message) -> list[str]:
    return memoized(message, rules_of, lambda _: sentences_to_keep(message.content)) if message.role == "user" else []


def cut_to_fit(text: str, cost: Callable[[str], int], room: int) -> str | None:
    """Head and tail of a text that is too long, or `None` if not even the marker fits."""
    return _fitted(partial(head_and_tail, text), len(text), cost, room)


def shortened(entry: Entry, room: int, meter: Meter, task: str = "") -> Entry:
    """The entry within `room`, or else as small as it gets. A result keeps what bears on the `task`."""
    if meter.message(entry.message) <= room:
        return entry
    key = ("shortened", entry.position, meter, room, task)
    message = memoized(entry.message, key, lambda _: _shortened(entry, room, meter, task))
    if meter.message(message) >= meter.message(entry.message):
        return entry
    return entry._replace(message=message, cut=entry.cut or "shortened")


def shortened_together(entries: Sequence[Entry], room: int, meter: Meter, task: str = "") -> list[Entry]:
    """The entries within `room`: short ones stay whole, and long ones share what is left."""
    least = [meter.message(shortened(entry, 0, meter).message) for entry in entries]
    wanted = [meter.message(entry.message) - floor for entry, floor in zip(entries, least, strict=True)]
    shares = fair_shares(wanted, room - sum(least))
    return [
        shortened(entry, share and floor + share, meter, task if share else "")
        for entry, floor, share in zip(entries, least, shares, strict=True)
    ]


def short_arguments(arguments: str, tokens: int, ref: int | None) -> str:
    """Valid JSON stays valid, with all its keys if it is an object."""
    if len(arguments) <= max(size := characters_for(tokens, arguments), _WORTH_CUTTING):
        return arguments
    data = parsed(arguments)
    if not isinstance(data, dict):
        return head_and_tail(arguments, size, ref)
    return Structure(data, ()).within(size, partial(wording.gap, ref=ref), keeps_keys=True)


def _fitted(form: Callable[[int], str], length: int, cost: Callable[[str], int], room: int) -> str | None:
    size = longest_fitting(length, lambda size: cost(form(size)), room, slack=room // 100)
    return None if size is None else form(size)


def _shortened(entry: Entry, room: int, meter: Meter, task: str) -> Message:
    message = entry.message
    if message.tool_calls:  # the agent's own words outlast its arguments
        sizes = cache(partial(_with_short_calls, entry))
        tokens = longest_fitting(room, lambda size: meter.message(sizes(size)), room, slack=room // 20)
        message = sizes(tokens or 0)
    for form in (message, _without_attachments(message)):
        if meter.message(form) <= room:
            return form
        if form.content and room and (text := _cut_text(entry._replace(message=form), room, meter, task)):
            return with_text(form, text)
    if message.role == "tool":
        return _marker(entry, "")
    bare = with_text(form, wording.gap(len(form.content), ref=entry.position)) if form.content else form
    return min(form, bare, key=meter.message)


def _cut_text(entry: Entry, room: int, meter: Meter, task: str) -> str | None:
    message, text = entry.message, entry.message.content
    form = partial(head_and_tail, text, ref=entry.position, keeping=rules_of(message))
    if message.role == "tool" and room < tuning.SMALLEST_STRUCTURE and parsed(text):
        form = partial(lambda size: wording.omitted_result(message, entry.position, gist(text, size // 4, ())))
    elif message.role == "tool":
        within, gap = condenser(text, focus_of(task)).within, partial(wording.gap, ref=entry.position)
        form = partial(lambda size: wording.escape_tags(within(size, gap)))
    return _fitted(form, len(text), lambda text: meter.message(with_text(message, text)), room)


def _marker(entry: Entry, gist: str) -> Message:
    return entry.message.replace(content=wording.omitted_result(entry.message, entry.position, gist))


def _with_short_calls(entry: Entry, tokens: int) -> Message:
    def short(call: ToolCall) -> ToolCall:
        return replace(call, arguments=short_arguments(call.arguments, tokens, entry.position))

    return with_calls(entry.message, list(map(short, entry.message.tool_calls)))


def _without_attachments(message: Message) -> Message:
    """A reasoning item goes with the item that followed it."""
    stays = [kind_of(block) in ("text", "reasoning", "call") for block in message.blocks]
    if all(stays):
        return message
    pairs = zip(message.blocks, stays, [*stays[1:], True], strict=True)
    kept = [block for block, is_kept, is_followed in pairs if is_kept and (is_followed or not is_reasoning_item(block))]
    return message.replace(content=[*kept, text_block(wording.MEDIA_OMITTED)])
