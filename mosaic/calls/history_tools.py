"""Two tools by which a model gets back whatever its requests leave out."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from functools import partial
from itertools import chain, islice, zip_longest
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from mosaic.calls.lists.fit import MessageLike, chat_of_plain
from mosaic.compiler import wording
from mosaic.compiler.request import Options, Request
from mosaic.compiler.wire.stand_ins import readable
from mosaic.context.copies import Source, sources_line
from mosaic.context.manager import ContextManager
from mosaic.counting.meter import meter_for
from mosaic.cutting.excerpt import GAP
from mosaic.cutting.passages import with_context
from mosaic.errors import InputError
from mosaic.lenses import LensLike
from mosaic.values import checks
from mosaic.values.messages import Message, given_arguments, plain_text
from mosaic.values.refs import has_own_refs, positions_of, ref_of
from mosaic.values.slots import Slot
from mosaic.values.text import characters_for, split
from mosaic.values.times import Zone, day_sent

if TYPE_CHECKING:
    from mosaic.compiler.history.transcript import Transcript
    from mosaic.compiler.inputs import Inputs
    from mosaic.preparation.lookup import Candidate, Lookup

# A page of a result is a small share of the limit, so that it stays whole for a few steps.
PAGE_SHARE = 0.15
LEAST_PAGE_TOKENS = 100
MOST_PAGE_TOKENS = 4000

SEARCH = wording.SEARCH_TOOL
READ = wording.READ_TOOL

_EXCERPT_CHARACTERS = 400
_MOST_MATCHES = 10
_RANKED_MATCHES = 30
# What one id costs in the last line of a result that quotes other chats.
_SOURCE_TOKENS = 12
_NUMBER = re.compile(r"\W*(?:ref|page)?\W*(\d{1,12})(?:\.0)?\W*", re.IGNORECASE)


def _schema(name: str, description: str, **properties: str) -> dict[str, Any]:
    """A tool's schema in OpenAI's format. Its first property is required."""
    types = {key: {"type": kind} for key, kind in properties.items()}
    parameters = {"type": "object", "properties": types, "required": list(properties)[:1]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


class _Match(NamedTuple):
    """One result of a search. `message` is the same for passages of one message, and `line` is made only if needed."""

    message: int
    passage: str
    line: Callable[[], str]
    source: Source | None = None
    """Where it is from, if that is another chat."""

    def echoes(self, earlier: Iterable[_Match]) -> bool:
        """Whether it repeats a passage that was found earlier in the same message."""
        passages = [other.passage for other in earlier if other.message == self.message]
        return any(text in self.passage or self.passage in text for text in passages)


class HistoryTools:
    """The tools `search_history` and `read_history`, by which a model gets back what its requests leave out.

    Send `schemas` with your own tools, and give each call whose name is in `names` to `run`.

    Args:
        context: The chat to search and read, or the list of messages that is given to `fit`.
        lens: What the tools may see of the chat. By default, all of it.
        limit: The limit of the model's requests, in tokens. A page of a result is a small share of it.
        recall: "user" to search the user's other chats too, as that option of `ContextManager.compile` does.
        embed: `False` to search by words alone, or an embedding model to use in place of the built-in vectors.
        timezone: The user's time zone, or a slot that holds its name, for the dates of what is found.

    Attributes:
        names: The two tools' names.
        schemas: The two tools' schemas, in OpenAI's format.
    """

    names: ClassVar = (SEARCH, READ)
    schemas: ClassVar = (
        _schema(SEARCH, "Search all of this chat, omitted parts too, for words or exact text.", query="string"),
        _schema(READ, "Read an omitted or shortened message in full, by its ref.", ref="integer", page="integer"),
    )

    def __init__(
        self,
        context: ContextManager | Iterable[MessageLike],
        lens: LensLike | None = None,
        *,
        limit: int | None = None,
        recall: bool | Literal["user"] = True,
        embed: Any = None,
        timezone: str | Zone | Slot[Any] | None = None,
    ) -> None:
        tokens: float = MOST_PAGE_TOKENS // 2
        if limit is not None:
            tokens = checks.whole_number("limit", limit) * PAGE_SHARE
        if not isinstance(context, ContextManager):
            context = chat_of_plain(context, Options()).context
        self._context = context
        self._page_tokens = min(max(tokens, LEAST_PAGE_TOKENS), MOST_PAGE_TOKENS)
        options = Options(MOST_PAGE_TOKENS, recall=recall, embed=embed, timezone=timezone)
        self._request = Request(context._declare_lens(lens), options)

    def run(self, name: str, arguments: str | Mapping[str, Any]) -> str:
        """Answer a model's call of one of the tools.

        Args:
            name: The tool's name.
            arguments: The call's arguments, as JSON text or as a mapping.

        Returns:
            The text of the tool's result. If the arguments are wrong, it tells the model so.

        Raises:
            InputError: If `name` is not in `names`.
        """
        if name not in self.names:
            raise InputError(f"{checks.brief(name)} is no history tool. Run only calls whose name is in `names`.")
        given = given_arguments(arguments)
        if name == SEARCH:
            return self.search(str(given.get("query") or ""))
        ref = _NUMBER.fullmatch(str(given.get("ref")))
        page = _NUMBER.fullmatch(str(given.get("page") or 1))
        if ref is None or page is None:
            return wording.BAD_REF
        return self.read(int(ref[1]), int(page[1]))

    def read(self, ref: int, page: int = 1) -> str:
        """Read one page of a message.

        Args:
            ref: The number by which a marker or a search result names the message.
            page: The page to read, counted from 1.

        Returns:
            A heading that says how many pages there are, and the page. For an unknown ref, a text that says so.
        """
        with self._context._state.cache.lock:
            inputs = self._inputs()
            position = _position_of(inputs, ref)
            message = None if position is None else _selected(inputs, position)
            if position is None or message is None:
                return wording.BAD_REF
            following = _ref_after(inputs, position)
        text = plain_text(message)
        pages = self._pages(text)
        heading = wording.page_heading(ref, message, page, len(pages))
        if not 0 < page <= len(pages):
            return heading
        start, end = pages[page - 1]
        if following and page == len(pages):
            heading += wording.next_message(following)
        return heading + text[start:end]

    def search(self, query: str) -> str:
        """Search the chat, with the parts that requests leave out.

        Args:
            query: Words, or exact text.

        Returns:
            Up to a page of passages, each with its ref and page: exact matches, newest first, and then the best
            matches by words and meaning. If there are none, a text that says so.
        """
        query = query.strip()
        if not query:
            return wording.NO_QUERY
        from mosaic.preparation.embedding import passing_vectors  # on first use, as they need numpy
        from mosaic.preparation.lookup import Lookup

        state = self._context._state
        lookup = Lookup(query, self._request.options.embed)
        with state.cache.lock:
            inputs = self._inputs()
            exact = [self._match(inputs, *found) for found in islice(_exact(inputs, query), _MOST_MATCHES)]
            sources = [
                self._candidates(inputs, lookup, inputs.loop, 0),
                self._candidates(inputs, lookup, inputs.transcript, inputs.first),
            ]
            if inputs.options.recall == "user" and state.other_chats:
                sources.append(_in_other_chats(inputs, lookup))
        hits = [lookup.hits(source, passing_vectors(state)) for source in sources]
        alternating = chain.from_iterable(zip_longest(*hits))
        chosen: list[_Match] = []
        lines = []
        room = self._page_tokens
        for match in filter(None, chain(exact, alternating)):
            if match.echoes(chosen):
                continue
            line = match.line()
            room -= meter_for(None, None).text(line)  # not by that of `inputs`, which a new worker does not know
            if match.source:
                room -= _SOURCE_TOKENS
            if chosen and (room < 0 or len(chosen) == _MOST_MATCHES):
                break
            chosen.append(match)
            lines.append(line)
        lines.append(sources_line(match.source for match in chosen if match.source))
        return "".join(lines) or wording.NO_MATCH

    def _candidates(
        self, inputs: Inputs, lookup: Lookup, transcript: Transcript, first: int
    ) -> list[Candidate[_Match]]:
        """The passages of the tool loop or of history, from entry `first` on, that may match."""
        from mosaic.compiler.history.recall import search_index_of
        from mosaic.preparation.lookup import Candidate

        index = search_index_of(transcript)
        own = _own_steps(inputs)
        candidates = []
        for found in lookup.passages(index, len(index)):
            entry = index.document[found.number]
            position = transcript.entries[entry].position
            passage = index.passage(found.number)
            match = self._match(inputs, position, passage) if entry >= first and position not in own else None
            if match and passage.strip():
                candidates.append(Candidate(found, passage, match))
            if len(candidates) >= max(_RANKED_MATCHES, lookup.least_candidates):
                break
        return candidates

    def _match(self, inputs: Inputs, position: int, passage: str) -> _Match | None:
        """A passage of this chat as a result, unless its message may not be shown."""
        message = _selected(inputs, position)
        if message is None:
            return None
        ref = ref_of(inputs.state.messages[position], position)

        def line() -> str:
            """The passage is widened to whole sentences, with what they need."""
            text = plain_text(message)
            start = text.find(passage)
            middle = max(start, 0) + len(passage) // 2
            page = next((number for number, (_, end) in enumerate(self._pages(text), 1) if middle < end), 1)
            shown = with_context(text, start, start + len(passage)).removesuffix(GAP) if start >= 0 else passage
            day = day_sent(message, inputs.zone)
            is_of_today = day == datetime.now(inputs.zone).date()
            return wording.match(ref, page, message, None if is_of_today else day, shown.strip())

        return _Match(position, passage, line)

    def _pages(self, text: str) -> list[tuple[int, int]]:
        return list(split(text, max(characters_for(self._page_tokens, text), 2), by_lines=True))

    def _inputs(self) -> Inputs:
        """Each meter has its own transcript and index, so these are by the meter that the chat was compiled with."""
        from mosaic.compiler.inputs import Inputs

        state = self._context._state
        return Inputs(state, self._request, state.cache.compiled_by)


def _position_of(inputs: Inputs, ref: int) -> int | None:
    """The position that a ref stands for. In a caller's list, it is `None` unless the lens shows such a message."""
    history = inputs.state.messages
    if not has_own_refs(history.newest()):
        return ref
    named = positions_of(ref, history.at(range(history.first, history.end)))
    return next((position for position in named if _selected(inputs, position)), None)


def _ref_after(inputs: Inputs, position: int) -> int | None:
    """The ref of the next message of a caller's list, where counting on from one ref does not give the next."""
    history = inputs.state.messages
    if not has_own_refs(history.newest()):
        return None
    later = (at for at in range(position + 1, history.end) if _selected(inputs, at))
    return next((ref_of(history[at], at) for at in later), None)


def _selected(inputs: Inputs, position: int) -> Message | None:
    """The message at a position as the lens shows it, or `None` if the lens hides it or it is forgotten."""
    history = inputs.state.messages
    selection = inputs.selection
    lens = inputs.lens.messages
    is_pinned = history.pins.get(position) and lens.accepts(history[position])
    if is_pinned or any(position in run for run in (selection.history, selection.loop, _always_sent(inputs))):
        message = history[position]
        return None if inputs.forgotten.has(message) else lens.clip_once(readable(message))
    return None


def _always_sent(inputs: Inputs) -> list[int]:
    """The positions of the system text, the notes and the question, which are in neither history nor the loop."""
    selection = inputs.selection
    return [position for position, _ in (*selection.system, *selection.notes, *filter(None, [selection.question]))]


def _exact(inputs: Inputs, query: str) -> Iterator[tuple[int, str]]:
    """The places where the query occurs, in any case, each as a position and the text around it."""
    pattern = re.compile(re.escape(query[: 4 * _EXCERPT_CHARACTERS]), re.IGNORECASE)
    own = _own_steps(inputs)
    selection = inputs.selection
    for position in chain(reversed(selection.loop), _always_sent(inputs), reversed(selection.history)):
        if position in own:
            continue
        text = plain_text(inputs.lens.messages.clip_once(readable(inputs.state.messages[position])))
        for found in islice(pattern.finditer(text), 3):
            start = max(text.rfind("\n", 0, found.start()) + 1, found.start() - _EXCERPT_CHARACTERS // 3)
            rest_of_line, _, _ = text[found.end() : found.end() + _EXCERPT_CHARACTERS // 2].partition("\n")
            yield position, text[start : found.end()] + rest_of_line


def _in_other_chats(inputs: Inputs, lookup: Lookup) -> list[Candidate[_Match]]:
    """The passages of the user's other chats that may match. They have no ref, so each is given whole."""
    from mosaic.compiler.history.other_chat_entries import OtherChatEntries
    from mosaic.preparation.lookup import Candidate

    candidates = []
    with inputs.state.other_chats.opened() as library:
        entries = OtherChatEntries(inputs, library)
        for found in lookup.passages(library.index, _RANKED_MATCHES):
            document = library.index.document[found.number]
            entry = entries.at(document)
            passage = entries.text_of(found.number) if entry else ""
            if entry and entry.source and passage.strip():
                day = day_sent(entry.message, inputs.zone)
                line = partial(wording.other_chat_match, entry.message, day, passage)
                match = _Match(-1 - document, passage, line, Source.of(library, document, entry.source))
                candidates.append(Candidate(found, passage, match))
    return candidates


def _own_steps(inputs: Inputs) -> set[int]:
    """The positions of these tools' own calls and results, which only repeat the query and other messages."""
    own = set()
    for transcript in (inputs.transcript, inputs.loop):
        for entry in chain.from_iterable(transcript.by_tool.get(name, ()) for name in HistoryTools.names):
            call = transcript.calls[bisect_left(transcript.calls, entry) - 1]
            own |= {transcript.entries[entry].position, transcript.entries[call].position}
    return own
