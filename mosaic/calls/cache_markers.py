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

# How long a cached prefix lasts, in seconds, from Anthropic's "Prompt caching" page.
SHORT_LIFE = 300
LONG_LIFE = 3600

# How many prefixes of a kind are kept. A write costs a quarter more and a read saves nine tenths, so one read in four
# pays.
_RECENT = 4
# Growth by over this share of the limit is more than a window or a tool loop gives way by at a time.
_UPSETTING_SHARE = 0.25
_DISTINCT_STEPS = 16  # later steps of a turn share one record
_CLOCK = re.compile(r"\d\d:\d\d:\d\d|\dT\d\d:\d\d")  # a time to the second, or in ISO form, is that of the request
_sent_parts = attrgetter("content", "tool_calls")
_system_texts: BoundedCache[int, float] = BoundedCache(4096)  # all chats share these, in the provider's cache too


class Marker(NamedTuple):
    """A cache marker in a request.

    Attributes:
        place: The index of the message that it is on. Use -1 for a marker on a tool, which is before every message,
            and the number of messages for one on the request itself.
        is_long: Whether it asks for the long cache life, of an hour.
    """

    place: int
    is_long: bool = False


def beside(wanted: Sequence[int], others: Sequence[Marker]) -> list[Marker]:
    """Markers for as many of the `wanted` places as the caller's own markers, `others`, leave room for."""
    taken = {other.place for other in others}
    free = [place for place in wanted if place not in taken]
    allowed = max(MOST_MARKERS - len(others), 0)
    # Providers refuse a marker that is shorter-lived than a later one.
    last_long = max((other.place for other in others if other.is_long), default=-1)
    return [Marker(place, is_long=place <= last_long) for place in free[:allowed]]


class RequestOutline(NamedTuple):
    """A request, as a provider's cache sees it. A prefix of it is named by its size, in messages."""

    messages: Sequence[Message]
    hashes: Sequence[int]
    """A hash for the tools, and one for each message."""
    stable: int
    """How many of the first messages the next turn is expected to repeat."""
    may_go_on: bool
    """Whether a next step of this turn can repeat the whole request."""
    is_unsteady: bool
    """Whether the next request is likely to differ early, so that only what has always repeated is marked."""
    takes_marker: Callable[[Message], bool]
    life: float
    """The seconds for which the provider keeps a prefix."""

    @classmethod
    def of(
        cls, prompt: Prompt, takes_marker: Callable[[Message], bool], marks_end: bool, is_long: bool
    ) -> RequestOutline:
        inputs = prompt._inputs
        stable = 0 if _slides_next_turn(inputs) else prompt.stable_prefix
        has_calls = bool(inputs.loop.calls or inputs.transcript.calls)
        spare_tokens = prompt.limit - prompt.tokens
        return cls(
            messages=prompt.messages,
            hashes=[hash((inputs.meter.name, inputs.fixed)), *map(hash, map(_sent_parts, prompt.messages))],
            stable=stable,
            may_go_on=marks_end and bool(inputs.request.tools) and (stable > 0 or has_calls),
            is_unsteady=_expected_growth(inputs) > max(spare_tokens, prompt.limit * _UPSETTING_SHARE),
            takes_marker=takes_marker,
            life=LONG_LIFE if is_long else SHORT_LIFE,
        )

    def markable(self, size: int) -> int:
        """The size of the longest prefix within `size` messages that can end in a marker."""
        return next((end for end in range(size, 0, -1) if self.takes_marker(self.messages[end - 1])), 0)

    def digest(self, size: int) -> int:
        """A hash of the tools and the first `size` messages."""
        return hash(tuple(self.hashes[: size + 1]))

    def last_question(self, size: int) -> int:
        """The index of the last question within `size` messages."""
        return next((index for index in range(size - 1, -1, -1) if self.messages[index].role == "user"), 0)


def _expected_growth(inputs: Inputs) -> int:
    """The tokens that the next step or exchange will add, if it is as large as the last one."""
    if inputs.loop.calls:
        past = inputs.loop
        starts = past.calls
    else:
        past = inputs.transcript
        starts = past.openings
    if not starts:
        return 0
    return inputs.scaled(past.totals[-1] - past.totals[starts[-1]])


def _slides_next_turn(inputs: Inputs) -> bool:
    """Whether retention or the lens will drop the oldest message by the next turn, which changes every prefix."""
    lens = inputs.lens.messages
    if inputs.state.messages.first:
        return True
    selected = len(inputs.selection.history) + len(inputs.selection.loop) + 3  # with two questions and a reply
    if lens.last and selected > lens.last:
        return True
    return inputs.state.turn + 2 > (lens.turns or math.inf)


@dataclass(slots=True)
class _Prefix:
    """A prefix of an earlier request: when it was last `used`, and whether it was marked and sent again."""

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

    def places(self, outline: RequestOutline) -> list[int]:
        """The indexes of the messages to mark, the most valuable first."""
        now = monotonic()
        messages = outline.messages
        asked = outline.last_question(len(messages))
        replies = [message for message in messages[asked:] if message.role == "assistant"]
        step = min(len(replies), _DISTINCT_STEPS)
        readable = self._note_repeats(outline, step, now)

        system = outline.markable(1) if messages[0].role == "system" else 0
        furthest = readable
        if self._expects_system(outline, system, now):
            furthest = max(furthest, system)
        else:  # nothing after the system text would be read
            outline = outline._replace(is_unsteady=True)
        boundary = outline.markable(outline.stable)
        for size, allowed_misses in _candidates(outline, boundary, step).items():
            if size > system and self._consider(outline, size, allowed_misses, now):
                furthest = max(furthest, size)

        # A read looks back only a few blocks from a marker, and markers before the furthest cost nothing.
        earlier = readable or outline.markable(outline.last_question(outline.stable))
        wanted = [furthest, earlier, boundary, system]
        if step:
            wanted.append(outline.markable(asked + 1))
        chosen = [size for size in dict.fromkeys(wanted) if 0 < size <= furthest][:MOST_MARKERS]
        self._note_writes(chosen, now)
        return [size - 1 for size in chosen]

    def _note_writes(self, sizes: Sequence[int], now: float) -> None:
        for prefixes in self._recent.values():
            if prefixes and prefixes[-1].used == now and prefixes[-1].size in sizes:
                prefixes[-1].is_written = True

    def _note_repeats(self, outline: RequestOutline, step: int, now: float) -> int:
        """Note which earlier prefixes this request repeats, and return the size of the longest cached one."""
        read = 0
        for kind in ("boundary", "steps", ("step", max(step - 1, 0)), ("step", 0)):
            for prefix in self._recent[kind]:
                is_alive = now - prefix.used < outline.life and prefix.size < len(outline.messages)
                if is_alive and prefix.digest == outline.digest(prefix.size):
                    prefix.used = now
                    prefix.is_repeated = True
                    if prefix.is_written:
                        read = max(read, prefix.size)
        return read

    def _consider(self, outline: RequestOutline, size: int, allowed_misses: dict[Hashable, int], now: float) -> bool:
        """Note a prefix under each of its kinds, and say whether prefixes of all those kinds tend to be repeated."""
        prefix = _Prefix(size, outline.digest(size), now)
        verdicts = []
        for kind, misses in allowed_misses.items():
            recent = self._recent[kind]
            repeats = [earlier for earlier in recent if earlier.is_repeated]
            if outline.is_unsteady:
                verdicts.append(len(repeats) == _RECENT)
            else:
                verdicts.append(len(recent) < misses or bool(repeats))
            if not recent or recent[-1].digest != prefix.digest:
                recent.append(prefix)
        return all(verdicts)

    def _expects_system(self, outline: RequestOutline, size: int, now: float) -> bool:
        """Whether a later request is likely to repeat the tools and the system text, which is `size` messages."""
        is_first_request = self._is_new
        self._is_new = False
        digest = outline.digest(size)
        last_used = _system_texts.get(digest)
        _system_texts.put(digest, now)
        if last_used is not None and now - last_used < outline.life:
            return True
        if not is_first_request:
            return False
        return size == 0 or not _CLOCK.search(outline.messages[0].content)


def _candidates(outline: RequestOutline, boundary: int, step: int) -> dict[int, dict[Hashable, int]]:
    """The sizes of the prefixes that may be worth a marker, each with its kinds and the misses that a kind is allowed.

    Turns that have ended at this step before, and steps that changed the one before, tell against the request's end.
    """
    end = outline.markable(len(outline.messages)) if outline.may_go_on else 0
    kinds_of_end: dict[Hashable, int] = {("step", step): 1}
    if step:
        kinds_of_end["steps"] = 2
    return {end: kinds_of_end, boundary: {"boundary": 2}}
