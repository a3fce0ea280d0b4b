"""What a memory remembers of its latest calls on one chat. None of it is stored with the chat."""

from __future__ import annotations

import zlib
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from llama_index_mosaic.memory.blocks import flush_again_from
from llama_index_mosaic.memory.handed_out import HandedOut
from mosaic import ContextManager, Message, Prompt
from mosaic.adapters import ModelCall
from mosaic.turns.matching import Said
from mosaic.turns.syncing import reconcile, split_system
from mosaic.turns.working_copies import state_of
from mosaic.values.messages import memoized

_KNOWN_HISTORIES = 256


@dataclass(slots=True)
class RecentCalls:
    """What a memory's latest calls did on one chat."""

    is_unnamed: bool = False
    """Whether nobody named the chat, so that its last call may have been another user's."""
    prompt: Prompt | None = None
    """The last request that was made from the chat."""
    end: int = 0
    """How many messages the chat had at that request."""
    system: Sequence[Message] = ()
    """The system text that the memory was last given with a history. It is sent in place of the chat's own."""
    announced: str | None = None
    """A question that was passed to `get` before it was put, as retrieval engines do."""
    put_first: bool = False
    """The caller puts its question before `get`, as agents do, and so expects to get it back."""
    handed_out: deque[int] = field(default_factory=lambda: deque(maxlen=_KNOWN_HISTORIES))
    """Checksums of the histories that `get` gave and that were not simply the chat. A client may send one back."""
    handed_out_system: str | None = None
    """The system text of the last history that `get` gave, which may have that of memory blocks in it."""
    history: HandedOut | None = None
    """The last history that `get` gave. It is held so that a limited LLM can find its chat."""

    def note_request(self, call: ModelCall) -> None:
        self.prompt = call.prompt
        self.end = state_of(call.context).messages.end

    def note_handed_out(self, call: ModelCall) -> None:
        """Note a request whose messages the caller is given."""
        self.note_request(call)
        system, messages = split_system(call.prompt.messages, is_input=False)
        self.handed_out_system = system[0].content if system else None
        history = state_of(call.context).messages
        start = len(history.leading_system())
        is_the_chat = start + len(messages) == history.end and messages == history.since(start)
        if messages and not is_the_chat:
            self._remember(_running_checksums(messages)[-1])

    def forget_requests(self) -> None:
        """Forget what was made from messages that the chat no longer has."""
        self.prompt = self.history = None
        self.handed_out.clear()

    def with_record(self, context: ContextManager, messages: Sequence[Message]) -> Sequence[Message]:
        """Return the messages, of which the first reply since the last request gets that request's record."""
        place = next((index for index, message in enumerate(messages) if message.role == "assistant"), None)
        if self.prompt is None or place is None:
            return messages
        if any(message.role == "assistant" for message in state_of(context).messages.since(self.end)):
            return messages
        reply = messages[place].replace(metadata={**self.prompt.record, **messages[place].metadata})
        return [*messages[:place], reply, *messages[place + 1 :]]

    def take_history(self, context: ContextManager, history: Sequence[Message]) -> Sequence[Message]:
        """Reconcile the chat with a history that a caller has sent, and return the system text that came with it."""
        system, messages = split_system(history, is_input=False)
        handed_out = self._length_handed_out(messages)
        is_whole = self.is_unnamed and not handed_out
        is_own_system = len(system) == 1 and system[0].content == self.handed_out_system and not is_whole
        before = state_of(context).messages
        if reconcile(context, messages, is_whole=is_whole, handed_out=handed_out):
            self.forget_requests()
            flush_again_from(context, before.shared_with(state_of(context).messages))
        return self.system if is_own_system else system

    def _length_handed_out(self, messages: Sequence[Message]) -> int:
        """Return how many of a list's first messages are a history that `get` gave."""
        if not self.handed_out:
            return 0
        known = set(self.handed_out)
        checksums = _running_checksums(messages)
        for length in range(len(messages), 0, -1):
            if checksums[length - 1] in known:
                self._remember(checksums[length - 1])  # a client may build on one history for the whole chat
                return length
        return 0

    def _remember(self, checksum: int) -> None:
        if checksum in self.handed_out:
            self.handed_out.remove(checksum)
        self.handed_out.append(checksum)


def _running_checksums(messages: Sequence[Message]) -> list[int]:
    """Return a checksum of the list up to each message. It is the same in every process, since it is saved."""
    checksums = []
    checksum = 0
    for message in messages:
        checksum = zlib.crc32(memoized(message, _checksum, _checksum), checksum)
        checksums.append(checksum)
    return checksums


def _checksum(message: Message) -> bytes:
    said = Said.of(message)
    return zlib.crc32(f"{said.role} {said.text}".encode(errors="surrogatepass")).to_bytes(4)
