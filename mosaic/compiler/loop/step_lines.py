"""A step as one line for each call: what the agent said, what it called, and how that ended."""

from __future__ import annotations

from itertools import islice

from mosaic import tuning
from mosaic.basics.allocator import fair_shares
from mosaic.compiler.shorten import masked
from mosaic.compiler.wire.repair import Entry, without_inline_reasoning
from mosaic.counting.meter import Meter
from mosaic.cutting.outputs import gist
from mosaic.cutting.structures import compact, parsed
from mosaic.cutting.text import opening
from mosaic.search.focus import focus_on
from mosaic.values.messages import Message, ToolCall, memoized
from mosaic.values.text import characters_for, one_line

LINE_PART_TOKENS = 32  # in a step's line, for what the agent said, and again for the arguments

_SHORTEST_VALUE = 24  # characters
_LONGEST_NAME = 120
_MOST_VALUES = 8


def opening_words(asking: Message) -> str:
    """The opening of what the agent said with its calls."""
    said = without_inline_reasoning(asking).content
    return memoized(asking, opening_words, lambda _: opening(said, characters_for(LINE_PART_TOKENS, said)))


def call_in_brief(call: ToolCall, result: Entry, task: str, meter: Meter) -> tuple[str, str]:
    """A call with its arguments, and its outcome.

    They are kept on the result, under all else that they depend on: a lens or an edit may change one message of a step.
    """

    def work_out(_: Message) -> tuple[str, str]:
        return f"{one_line(call.name, 64)}({_in_brief(call.arguments)})", _outcome(call, result, task, meter)

    return memoized(result.message, (call_in_brief, call, task, meter), work_out)


def _outcome(call: ToolCall, result: Entry, task: str, meter: Meter) -> str:
    """The result's gist. A large one has it under its marker already, and it is slow to find."""
    small = masked(result, meter, task)
    if small is result:
        return gist(result.message.content, tuning.GIST_TOKENS, focus_on(task), call.arguments)
    _, _, under_marker = small.message.content.partition("\n")
    return under_marker


def _in_brief(arguments: str) -> str:
    """The arguments on one line. Short values are whole, and long ones share the rest."""
    size = characters_for(LINE_PART_TOKENS, arguments)
    data = parsed(arguments)
    if not isinstance(data, dict):
        return _value_in_brief(arguments, size)
    values = {key: item if isinstance(item, str) else compact(item) for key, item in islice(data.items(), _MOST_VALUES)}
    shares = fair_shares([len(value) for value in values.values()], size)
    named = zip(values.items(), shares, strict=True)
    return ", ".join(f"{one_line(key, 32)}={_value_in_brief(value, share)}" for (key, value), share in named)


def _value_in_brief(value: str, size: int) -> str:
    if len(value) <= _LONGEST_NAME and len(value.split()) == 1:  # half of a path or an id is of no use
        size = len(value)
    return opening(value, max(size, _SHORTEST_VALUE)) or ("..." if value.strip() else "")
