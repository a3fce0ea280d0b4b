"""A step as one line for each call: what the agent said, what it called, and how that ended."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from mosaic import tuning
from mosaic.basics.allocator import fair_shares
from mosaic.compiler import wording
from mosaic.compiler.shorten import masked
from mosaic.compiler.wire.repair import Entry
from mosaic.counting.meter import Meter
from mosaic.cutting.outputs import gist
from mosaic.cutting.structures import compact, parsed
from mosaic.cutting.text import opening
from mosaic.search.focus import focus_on
from mosaic.values.messages import ToolCall
from mosaic.values.text import characters_for, one_line

LINE_PART_TOKENS = 32  # in a step's line, for what the agent said, and again for the arguments

_SHORTEST_VALUE = 24  # characters
_LONGEST_NAME = 120
_MOST_VALUES = 8


class CallLine(NamedTuple):
    """The words on one call, and the ref of its result."""

    ref: int
    words: str


def call_lines(said: str, answers: Iterable[tuple[ToolCall, Entry]], task: str, meter: Meter) -> tuple[CallLine, ...]:
    """A line for each call and its result. The first has the opening of what the agent `said` with them."""
    note = opening(said, characters_for(LINE_PART_TOKENS, said))
    lines = []
    for call, result in answers:
        outcome = _outcome(call, result, task, meter)
        called = f"{one_line(call.name, 64)}({_in_brief(call.arguments)})"
        lines.append(CallLine(result.ref, wording.step(note, called, outcome)))
        note = ""
    return tuple(lines)


def written(lines: Iterable[CallLine], *, shows_refs: bool) -> str:
    return "".join([wording.step_line(line.ref if shows_refs else None, line.words) for line in lines])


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
