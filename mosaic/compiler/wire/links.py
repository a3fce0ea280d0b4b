"""Blocks that refer to each other by id stay or go together, whatever their types."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from mosaic.compiler import wording
from mosaic.compiler.wire.repair import Entry
from mosaic.compiler.wire.stand_ins import as_given, is_setting, is_whole
from mosaic.values.blocks import MEDIA_KINDS, Block, is_reasoning_item, kind_of, text_block, type_of
from mosaic.values.checks import characters_in
from mosaic.values.messages import Message, is_blank, memoized
from mosaic.values.provider_blocks import (
    awaited_id,
    bare,
    caller_of,
    is_lasting,
    is_provider_block,
    needed_id,
    own_ids,
    referred_ids,
)

if TYPE_CHECKING:
    from mosaic.compiler.history.transcript import Transcript

_SMALL_BLOCK_CHARACTERS = 300


class Link(NamedTuple):
    """What tells one linked block from the others, in whichever form its message is sent."""

    block_type: str
    own: tuple[str, ...]
    referred: tuple[str, ...]

    @property
    def ids(self) -> set[str]:
        return {*self.own, *self.referred}


def links_in(message: Message) -> dict[int, Link]:
    """The message's blocks that can be linked to others, by their places."""
    if not message.blocks or message.role == "tool":  # a tool's data has ids of its own
        return {}
    return memoized(message, links_in, _links_in)


def _links_in(message: Message) -> dict[int, Link]:
    links: dict[int, Link] = {}
    for place, block in enumerate(message.blocks):
        if is_provider_block(block) or caller_of(block):
            referred = referred_ids(block)
            call = links.get(place - 1)
            follows_a_call = call and (call.block_type, type_of(block)) == ("server_tool_call", "server_tool_result")
            if call and follows_a_call and not needed_id(block):
                referred += call.own  # LangChain's result for OpenAI's tool search does not name its call
            links[place] = Link(type_of(bare(block)), tuple(own_ids(block)), tuple(referred))
    return links


class ProviderBlocks:
    """Where a transcript has the providers' own blocks.

    Attributes:
        lasting: The entries that hold a block which changes what follows it, in order.
    """

    def __init__(self) -> None:
        self.lasting: list[int] = []
        self._read: list[tuple[int, set[str]]] = []  # each entry so far, with its ids
        self._holders: dict[str, list[tuple[int, Link]]] = {}

    @classmethod
    def of(cls, transcript: Transcript) -> ProviderBlocks:
        """The one index that a transcript keeps, brought up to date."""
        if transcript.provider_blocks is None:
            transcript.provider_blocks = cls()
        index = transcript.provider_blocks
        for entry in transcript.provider_entries[len(index._read) :]:
            index._add(entry, transcript.shown[entry])
        return index

    def holders(self, block_id: str) -> list[tuple[int, Link]]:
        """The blocks that have or name an id, each with its entry."""
        return self._holders.get(block_id, [])

    def truncate(self, entries: int) -> None:
        while self._read and self._read[-1][0] >= entries:
            _, ids = self._read.pop()
            for block_id in ids:
                self._holders[block_id] = [held for held in self._holders[block_id] if held[0] < entries]
        while self.lasting and self.lasting[-1] >= entries:
            self.lasting.pop()

    def _add(self, entry: int, message: Message) -> None:
        ids: set[str] = set()
        for link in links_in(message).values():
            ids |= link.ids
            for block_id in link.ids:
                self._holders.setdefault(block_id, []).append((entry, link))
        self._read.append((entry, ids))
        is_tool_data = message.role == "tool" and not is_whole(message)
        if is_setting(message) or (any(map(is_lasting, as_given(message).blocks)) and not is_tool_data):
            self.lasting.append(entry)


def with_linked_steps(sent: list[Entry], loop: Transcript) -> list[Entry]:
    """A tool loop's entries, with the older steps that the newest one's blocks refer to, or that refer to the same."""
    if not loop.provider_entries or not loop.calls:
        return sent
    index = ProviderBlocks.of(loop)
    newest = loop.calls[-1]
    newest_position = loop.positions[newest]
    links = [link for entry in sent if entry.position >= newest_position for link in links_in(entry.message).values()]
    needed = set()
    for block_id in set().union(*(link.ids for link in links)):
        holders = index.holders(block_id)
        if any(block_id in link.own for _, link in holders):
            needed |= {entry for entry, _ in holders if entry < newest}

    by_position: dict[int, list[Entry]] = defaultdict(list)
    for entry in sent:
        by_position[entry.position].append(entry)
    for number in needed:
        position = loop.positions[number]
        if position in by_position:
            by_position[position][0] = loop.entries[number]
            continue
        step = bisect_right(loop.calls, number - 1)
        call = loop.calls[step]
        for entry in loop.entries[number : call + 1 + len(loop.shown[call].tool_calls)]:
            if entry not in by_position[entry.position]:
                by_position[entry.position].append(entry)
    return [entry for position in sorted(by_position) for entry in by_position[position]]


def without_broken_links(messages: Sequence[Message], chat: Sequence[ProviderBlocks]) -> dict[int, list[Message]]:
    """What takes the place of each message with a block whose partners are not all in the request.

    Such a block goes, and so does the result of a call that goes. `chat` tells which partners there are.
    """
    located = [(n, place, link) for n, message in enumerate(messages) for place, link in links_in(message).items()]
    broken = _known_to_be_refused(messages, located)
    while True:
        present = {link for _, _, link in located if broken.isdisjoint(link.ids)}
        ids = set().union(*(link.ids for _, _, link in located)) - broken
        newly_broken = {block_id for block_id in ids if not _partners(block_id, chat) <= present}
        if not newly_broken:
            break
        broken |= newly_broken

    places: dict[int, list[int]] = defaultdict(list)
    for number, place, link in located:
        if not broken.isdisjoint(link.ids):
            places[number].append(place)
    edits: dict[int, list[Message]] = {}
    for number, gone in places.items():
        message = messages[number]
        rest = memoized(message, (without_blocks, *gone), partial(without_blocks, places=gone))
        if not is_blank(rest):
            edits[number] = [rest]
        elif message.role == "assistant" and not message.tool_calls and _ends_a_turn(messages, number):
            edits[number] = [wording.NO_REPLY]
        elif message.role == "assistant":
            edits[number] = []
        else:
            edits[number] = [rest.replace(content=wording.MEDIA_OMITTED)]
        kept_calls = {call.id for call in rest.tool_calls}
        for result in range(number + 1, number + 1 + len(message.tool_calls)):
            if messages[result].tool_call_id not in kept_calls:
                edits[result] = []
    return edits


def _ends_a_turn(messages: Sequence[Message], number: int) -> bool:
    return number + 1 < len(messages) and messages[number + 1].role == "user"


def _partners(block_id: str, chat: Sequence[ProviderBlocks]) -> set[Link]:
    """The chat's blocks that an id links. An id that no block has as its own, such as a file's, links none."""
    links = {link for index in chat for _, link in index.holders(block_id)}
    if len(links) > 1 and any(block_id in link.own for link in links):
        return links
    return set()


def _known_to_be_refused(messages: Sequence[Message], located: Sequence[tuple[int, int, Link]]) -> set[str]:
    """The ids of results that have no call in the request, and of calls that have no result and will get none."""
    called = {call.id for message in messages for call in message.tool_calls}
    defined = called.union(*(link.own for _, _, link in located))
    answered = set(called)
    still_running: set[str] = set()
    last_reply = max((n for n, message in enumerate(messages) if message.role == "assistant"), default=0)
    is_turn_open = not any(message.role == "user" and not is_setting(message) for message in messages[last_reply:])
    for number, place, link in located:
        block = messages[number].blocks[place]
        answered |= set(link.referred) - {awaited_id(block), caller_of(block)}
        if number == last_reply and is_turn_open:
            still_running |= link.ids

    refused = set()
    for number, place, _ in located:
        block = messages[number].blocks[place]
        needed = needed_id(block)
        if needed and needed not in defined:
            refused.add(needed)
        awaited = awaited_id(block)
        if awaited and awaited not in answered | still_running and messages[number].role == "assistant":
            refused.add(awaited)
    return refused


def without_blocks(message: Message, places: Collection[int]) -> Message:
    """The message without the blocks at these places, their calls, and any reasoning item that led to one."""
    gone_ids = {block_id for place in places for block_id in own_ids(message.blocks[place])}
    kept = [
        block
        for place, block in enumerate(message.blocks)
        if place not in places and not (place + 1 in places and is_reasoning_item(block))
    ]
    return message.replace(content=kept or "", tool_calls=[c for c in message.tool_calls if c.id not in gone_ids])


def linked_places(message: Message, places: Iterable[int]) -> set[int]:
    """These places among a message's blocks, and those of the blocks that are linked to them."""
    links = links_in(message)
    defined = {block_id for link in links.values() for block_id in link.own}
    found = set(places)
    while True:
        ids = defined & set().union(*(links[place].ids for place in found if place in links))
        more = {place for place, link in links.items() if link.ids & ids} - found
        if not more:
            return found
        found |= more


def without_bulk(message: Message) -> Message:
    """The message with one note for its attachments, and for the large blocks that nothing still to come needs."""
    if not message.blocks or is_setting(message):
        return message
    bulky = [place for place, block in enumerate(message.blocks) if _is_bulk(block, message)]
    gone = linked_places(message, bulky) - linked_places(message, _held_places(message))
    if not gone:
        return message
    rest = without_blocks(message, gone)
    blocks = list(rest.blocks)
    # A paused reply must still end in the call that it waits for.
    end = len(blocks) - 1 if blocks and awaited_id(blocks[-1]) else len(blocks)
    blocks.insert(end, text_block(wording.MEDIA_OMITTED))
    return rest.replace(content=blocks)


def _is_bulk(block: Block, message: Message) -> bool:
    kind = kind_of(block)
    if kind == "unknown":
        return message.role == "tool" or characters_in(block) > _SMALL_BLOCK_CHARACTERS
    return kind in MEDIA_KINDS


def _held_places(message: Message) -> Iterator[int]:
    """The places of the blocks that make a call which is answered later, or that change what follows."""
    call_ids = {call.id for call in message.tool_calls}
    results = [block for block in message.blocks if not awaited_id(block)]
    answered = {block_id for block in results for block_id in referred_ids(block)}
    for place, link in links_in(message).items():
        block = message.blocks[place]
        awaited = awaited_id(block)
        if is_lasting(block) or not call_ids.isdisjoint(link.own) or (awaited and awaited not in answered):
            yield place
