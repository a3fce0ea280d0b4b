"""Where to tell a provider to cache. A write costs more than plain input, so only what is likely to be read is marked.

A process keeps, for each chat and model, a digest of the prefixes that were worth considering, and sees which of them
later requests repeat. With nothing seen yet, it expects them to be repeated.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from time import monotonic
from typing import NamedTuple

from mosaic.basics.caching import BoundedCache
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.prompt import Prompt
from mosaic.providers.rules import MOST_MARKERS
from mosaic.values.messages import Message

SHORT_LIFE, LONG_LIFE = 300, 3600  # seconds, from Anthropic's "Prompt caching" page

_RECENT = 4  # a write costs a quarter more and a read saves nine tenths, so one read in four pays
_SHAKING_SHARE = 0.25  # of the limit, which is more than a window or a loop gives way by at a time
_DISTINCT_STEPS = 16
_CLOCK = re.compile(r"\d\d:\d\d:\d\d|\dT\d\d:\d\d")  # a time to the second, or in ISO form, is that of the request
_sent_parts = attrgetter("content", "tool_calls")
_system_texts: BoundedCache[int, float] = BoundedCache(4096)  # all chats share these, in the provider's cache too


class Marker(NamedTuple):
    """A marker on the message at `place`. One on a tool is before every message, and the request's own after all."""

    place: int
    is_long: bool = False


def beside(wanted: Sequence[int], others: Sequence[Marker]) -> list[Marker]:
    """As many of the `wanted` places as the caller's own markers leave. None may be shorter-lived than a later one."""
    taken, long_until = {other.place for other in others}, max((m.place for m in others if m.is_long), default=-1)
    free = [index for index in wanted if index not in taken][: max(MOST_MARKERS - len(others), 0)]
    return [Marker(index, index <= long_until) for index in free]


class Outline(NamedTuple):
    """A request, as its cache sees it. `stable` messages are expected in the next turn, and none if the lens slides."""

    messages: Sequence[Message]
    parts: Sequence[int]
    """A hash for the tools, and one for each message."""
    stable: int
    may_go_on: bool
    """Whether a next step of this turn can repeat the whole request."""
    is_shaky: bool
    """Whether the next request is likely to differ early, so that only what has always repeated is marked."""
    takes_marker: Callable[[Message], bool]
    life: float

    @classmethod
    def of(cls, prompt: Prompt, takes_marker: Callable[[Message], bool], marks_end: bool, is_long: bool) -> Outline:
        inputs, request = prompt._inputs, prompt._inputs.request
        # The next step or exchange is taken to be as large as the last. A large one that does not fit moves things.
        past = inputs.loop if inputs.loop.calls else inputs.transcript
        start = (past.calls if inputs.loop.calls else past.openings)[-1:]
        growth = inputs.scaled(past.totals[-1] - past.totals[start[0]]) if start else 0
        stable = 0 if _slides_next_turn(inputs) else prompt.stable_prefix
        return cls(
            prompt.messages,
            [hash((inputs.meter.name, inputs.fixed)), *map(hash, map(_sent_parts, prompt.messages))],
            stable,
            marks_end and bool(request.tools and (stable or past.calls)),
            growth > max(prompt.limit - prompt.tokens, prompt.limit * _SHAKING_SHARE),
            takes_marker,
            LONG_LIFE if is_long else SHORT_LIFE,
        )

    def place(self, size: int) -> int:
        """The longest prefix within `size` messages that can end in a marker."""
        return next((end for end in range(size, 0, -1) if self.takes_marker(self.messages[end - 1])), 0)

    def digest(self, size: int) -> int:
        return hash(tuple(self.parts[: size + 1]))

    def question(self, size: int) -> int:
        """The index of the last question within `size` messages."""
        return next((index for index in range(size - 1, -1, -1) if self.messages[index].role == "user"), 0)


def _slides_next_turn(inputs: Inputs) -> bool:
    lens, history = inputs.lens.messages, inputs.state.messages
    selected = len(inputs.selection.history) + len(inputs.selection.loop) + 3  # with two questions and a reply
    return bool(history.first or selected > (lens.last or selected) or inputs.state.turn + 2 > (lens.turns or math.inf))


@dataclass(slots=True)
class _Prefix:
    size: int
    digest: int
    used: float
    is_written: bool = False
    is_repeated: bool = False


class Forecast:
    """The recent prefixes of one chat's requests to one model, by kind. Hold the chat's cache lock."""

    def __init__(self) -> None:
        self._recent: defaultdict[Hashable, deque[_Prefix]] = defaultdict(lambda: deque(maxlen=_RECENT))
        self._is_new = True

    def places(self, outline: Outline) -> list[int]:
        """The indexes of the messages to mark, the most valuable first."""
        now, messages = monotonic(), outline.messages
        asked = outline.question(len(messages))
        step = min(sum([message.role == "assistant" for message in messages[asked:]]), _DISTINCT_STEPS)
        read = self._note_repeats(outline, step, now)
        system = outline.place(int(messages[0].role == "system"))
        may_last = not (system and self._is_new and _CLOCK.search(messages[0].content))
        expects_system = self._expects_system(outline.digest(system), outline.life, now, may_last=may_last)
        outline = outline if expects_system else outline._replace(is_shaky=True)  # nothing after it would be read
        boundary = outline.place(outline.stable)
        end = outline.place(len(messages)) if outline.may_go_on else 0
        # Turns that have ended at this step before, and steps that unsettle the one before, tell against the end.
        steps: dict[Hashable, int] = {("step", step): 1, "steps": 2} if step else {("step", 0): 1}
        kinds: dict[int, dict[Hashable, int]] = {end: steps, boundary: {"boundary": 2}}
        sizes = [
            size for size, patience in kinds.items() if size > system and self._offer(outline, size, patience, now)
        ]
        furthest = max([*sizes, read, system * expects_system])
        # A read looks back only a few blocks from a marker, and those before the furthest cost nothing.
        earlier = read or outline.place(outline.question(outline.stable))
        wanted = [furthest, earlier, boundary, system, outline.place(asked + 1) if step else 0]
        chosen = [size for size in dict.fromkeys(wanted) if 0 < size <= furthest][:MOST_MARKERS]
        for prefixes in self._recent.values():
            if prefixes and prefixes[-1].used == now and prefixes[-1].size in chosen:
                prefixes[-1].is_written = True
        return [size - 1 for size in chosen]

    def _note_repeats(self, outline: Outline, step: int, now: float) -> int:
        """Give the size of the longest prefix that this request can read."""
        read = 0
        for kind in ("boundary", "steps", ("step", max(step - 1, 0)), ("step", 0)):
            for prefix in self._recent[kind]:
                is_alive = now - prefix.used < outline.life and prefix.size < len(outline.messages)
                if is_alive and prefix.digest == outline.digest(prefix.size):
                    prefix.used, prefix.is_repeated = now, True
                    read = max(read, prefix.size * prefix.is_written)
        return read

    def _offer(self, outline: Outline, size: int, patience: dict[Hashable, int], now: float) -> bool:
        """Note a prefix, and say whether those of its kinds tend to be repeated. `patience` is the misses to allow."""
        prefix, is_likely = _Prefix(size, outline.digest(size), now), True
        for kind, misses in patience.items():
            recent = self._recent[kind]
            repeats = [earlier.is_repeated for earlier in recent]
            is_likely &= sum(repeats) == _RECENT if outline.is_shaky else len(recent) < misses or any(repeats)
            if not recent or recent[-1].digest != prefix.digest:
                recent.append(prefix)
        return is_likely

    def _expects_system(self, digest: int, life: float, now: float, *, may_last: bool) -> bool:
        last_used, is_new, self._is_new = _system_texts.get(digest), self._is_new, False
        _system_texts.put(digest, now)
        return (is_new and may_last) or (last_used is not None and now - last_used < life)
