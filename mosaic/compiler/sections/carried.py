"""The carried section: a provider's blocks that change what follows them, once their messages have been cut."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from mosaic.compiler import wording
from mosaic.compiler.history.transcript import Transcript
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.reporting.report import Item
from mosaic.compiler.section import Section, message_item
from mosaic.compiler.wire.conforming import is_foreign, reads, takes_setting
from mosaic.compiler.wire.links import ProviderBlocks, linked_places, without_blocks
from mosaic.compiler.wire.repair import Entry
from mosaic.compiler.wire.stand_ins import as_given, is_setting
from mosaic.counting.schemas import deferred_tools
from mosaic.values.blocks import is_reasoning_item, type_of
from mosaic.values.messages import Message, is_blank, memoized
from mosaic.values.provider_blocks import (
    bare,
    hides_earlier_text,
    is_compaction,
    is_lasting,
    is_provider_block,
    own_ids,
    tools_named,
    tools_referred_to,
)

if TYPE_CHECKING:
    from mosaic.compiler.layout import Layout
    from mosaic.compiler.plan import Plan

LOADED_TOOLS_SHARE = 0.25  # of the limit, for the tools that a provider's own search loaded in cut messages


class _Lasting(NamedTuple):
    """An entry with lasting blocks, and the least messages that carry those."""

    entry: Entry
    messages: list[Message]

    @property
    def is_compaction(self) -> bool:
        return any(map(is_compaction, self.entry.message.blocks))

    @property
    def hides_earlier_text(self) -> bool:
        return any(map(hides_earlier_text, self.entry.message.blocks))

    @property
    def is_setting(self) -> bool:
        return self.entry.message.role == "user"


class CarriedSection(Section):
    """Settings and the latest compaction are required. The latest results of tool searches have a share of the room.

    Attributes:
        hidden: The tokens of the chat before Claude's latest compaction, which the model does not read.
        moves_compaction: Whether that compaction goes to the request's start, so that the model reads all the rest.
    """

    name = "carried"
    look = ("C", "#c9b79c")
    required_as = "the provider's lasting blocks"

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.hidden = 0
        self.moves_compaction = True
        self._chosen: list[_Lasting] = []
        self._sent: list[_Lasting] = []
        self._end = 0  # the index of the first message after this section's
        if inputs.transcript.provider_entries or inputs.loop.provider_entries:
            self._choose()

    def write(self, layout: Layout) -> int:
        if not self._chosen:
            return 0
        in_place = {entry.position for section in layout.plan.sections for entry in section.entries()}
        self._sent = self._to_send(in_place)
        if not self._sent:
            return 0
        messages = [wording.OPENER] + [message for lasting in self._sent for message in lasting.messages]
        if messages[-1].role != "assistant":
            messages.append(wording.CONTINUED)
        tokens = sum(map(layout.add, messages))
        self._end = len(layout.messages)
        return tokens

    def without_moved(self, layout: Layout) -> dict[int, list[Message]]:
        """What takes the place of the later messages whose compaction or setting this section has taken over."""
        if not self._sent:
            return {}
        last_setting = max((lasting.entry.position for lasting in self._sent if lasting.is_setting), default=-1)
        entries = (entry for section in layout.plan.sections for entry in section.entries())
        moved = {id(entry.message) for entry in entries if is_setting(entry.message) and entry.position <= last_setting}
        edits: dict[int, list[Message]] = {}
        for index, message in enumerate(layout.messages[self._end :], self._end):
            places = [place for place, block in enumerate(message.blocks) if hides_earlier_text(block)]
            if id(message) in moved:
                edits[index] = []
            elif places and self.moves_compaction:
                rest = memoized(message, (without_blocks, *places), partial(without_blocks, places=places))
                edits[index] = [wording.NO_REPLY if is_blank(rest) else rest]
        return edits

    def loaded_tokens(self, messages: Iterable[Message]) -> int:
        """The tokens of the deferred tools that these messages load."""
        names: set[str] = set()
        for message in messages:
            if message.blocks:
                names |= tools_referred_to(message)
        return sum(self.inputs.count(self._deferred[name]) for name in names if name in self._deferred)

    def excerpted(self, plan: Plan) -> Iterable[int]:
        return [lasting.entry.position for lasting in self._sent]

    def explain(self, plan: Plan) -> Iterator[Item]:
        for (position, source, *_), messages in self._sent:
            if source:
                tokens = self.inputs.scaled(sum(map(self.inputs.meter.message, messages)))
                reason = "it has a provider's block that changes what follows, such as the set of tools"
                yield message_item(self.name, position, source, "recalled", reason, tokens, "")

    @cached_property
    def _deferred(self) -> dict[str, str]:
        return deferred_tools(self.inputs.request.tools)

    def _choose(self) -> None:
        """Choose the latest block on each subject, and require room for it."""
        inputs = self.inputs
        room = int(inputs.budget * LOADED_TOOLS_SHARE)
        seen: set[str] = set()
        for transcript, first in ((inputs.loop, 0), (inputs.transcript, inputs.first)):
            for number in reversed(ProviderBlocks.of(transcript).lasting):
                subjects = memoized(transcript.shown[number], _subjects, _subjects)
                if number < first or subjects <= seen:
                    continue
                lasting = _Lasting(transcript.entries[number], _carriers(transcript, number))
                if not self._is_taken(lasting):
                    continue
                tokens = sum(map(inputs.meter.message, lasting.messages))
                tokens += self.loaded_tokens(map(as_given, lasting.messages))
                if not (lasting.is_setting or lasting.is_compaction):
                    if tokens > room:
                        continue
                    room -= tokens
                if lasting.hides_earlier_text:
                    self.hidden = transcript.totals[number + 1] - transcript.totals[first]
                    if transcript is inputs.loop:
                        self.hidden += inputs.transcript.totals[-1]
                seen |= subjects
                self._chosen.insert(0, lasting)
                self.required += tokens
        if self._chosen:
            self.required += inputs.meter.message(wording.OPENER) + inputs.meter.message(wording.CONTINUED)

    def _is_taken(self, lasting: _Lasting) -> bool:
        rules = self.inputs.rules
        first = lasting.messages[0]
        if lasting.is_setting:
            return takes_setting(first, rules)
        return not is_foreign(first, rules) and all(reads(block, rules) for block in first.blocks)

    def _to_send(self, in_place: set[int]) -> list[_Lasting]:
        """The chosen entries that no other section sends, after any compaction, which hides what is before it."""
        absent = [lasting for lasting in self._chosen if lasting.entry.position not in in_place]
        last_setting = max((lasting.entry.position for lasting in absent if lasting.is_setting), default=-1)
        sent = []
        for lasting in self._chosen:
            # Settings must keep their order, so those before one that is carried come with it.
            is_earlier_setting = is_setting(lasting.entry.message) and lasting.entry.position < last_setting
            is_moved = is_earlier_setting or (lasting.hides_earlier_text and self.moves_compaction)
            if is_moved or lasting.entry.position not in in_place:
                sent.append(lasting)
        return sorted(sent, key=lambda lasting: not lasting.is_compaction)


def _subjects(message: Message) -> frozenset[str]:
    """What a message's lasting blocks are about. A later block on the same subject makes an earlier one needless."""
    subjects = set()
    for block in map(bare, as_given(message).blocks):
        if is_compaction(block):
            subjects.add("compaction")
        elif type_of(block) in ("tool_addition", "tool_removal") or not tools_named(block):
            if is_lasting(block) or (is_setting(message) and is_provider_block(block)):
                subjects.add(json.dumps(block, sort_keys=True))
        else:
            subjects |= {f"{type_of(block)} {block.get('server_label')} {name}" for name in tools_named(block)}
    return frozenset(subjects)


def _carriers(transcript: Transcript, number: int) -> list[Message]:
    """The least messages that carry an entry's lasting blocks: with their partners, and for a result with its call."""
    message = transcript.shown[number]
    if is_setting(message):
        return [message]
    if message.role != "tool":
        return [memoized(message, _only_lasting, _only_lasting)]
    call = transcript.call_of(number, message)
    reply = next(transcript.shown[n] for n in reversed(range(number)) if transcript.shown[n].role == "assistant")
    places = [place for place, block in enumerate(reply.blocks) if call.id in own_ids(block)]
    return [memoized(reply, (_only, call.id), lambda _: _only(reply, places).replace(tool_calls=[call])), message]


def _only_lasting(message: Message) -> Message:
    places = [place for place, block in enumerate(message.blocks) if is_lasting(block)]
    if any(map(hides_earlier_text, message.blocks)):  # it is moved alone, and the others may still be in their place
        places = [place for place in places if hides_earlier_text(message.blocks[place])]
    return _only(message, places).replace(tool_calls=())


def _only(message: Message, places: Sequence[int]) -> Message:
    """The message with no blocks but those at these places, their partners, and the reasoning items before them."""
    kept = linked_places(message, places)
    kept |= {place - 1 for place in kept if place and is_reasoning_item(message.blocks[place - 1])}
    return message.replace(content=[message.blocks[place] for place in sorted(kept)] or "")
