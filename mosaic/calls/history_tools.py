"""Two tools by which a model gets back whatever its requests leave out."""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice, zip_longest
from typing import TYPE_CHECKING, Any, ClassVar

from mosaic import tuning
from mosaic.compiler import wording
from mosaic.compiler.request import Options, Request
from mosaic.context.manager import ContextManager
from mosaic.errors import InputError
from mosaic.lenses import LensLike
from mosaic.values import checks
from mosaic.values.messages import Message, plain_text
from mosaic.values.text import characters_for, split

if TYPE_CHECKING:
    from mosaic.compiler.inputs import Inputs

SEARCH, READ = "search_history", "read_history"

_EXCERPT_CHARACTERS = 400
_MOST_MATCHES = 10
_NUMBER = re.compile(r"\W*(?:ref|page)?\W*(\d{1,12})(?:\.0)?\W*", re.IGNORECASE)


def _schema(name: str, description: str, **properties: str) -> dict[str, Any]:
    types = {key: {"type": kind} for key, kind in properties.items()}
    parameters = {"type": "object", "properties": types, "required": list(properties)[:1]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


class HistoryTools:
    """`search_history` and `read_history`, over what the lens selects of one chat. `limit` sets the size of a page.

    Send `schemas` with your own tools, and give each call whose name is in `names` to `run`.
    """

    names: ClassVar = (SEARCH, READ)
    schemas: ClassVar = (
        _schema(SEARCH, "Search all of this chat, omitted parts too, for words or exact text.", query="string"),
        _schema(READ, "Read an omitted or shortened message in full, by its ref.", ref="integer", page="integer"),
    )

    def __init__(self, context: ContextManager, lens: LensLike | None = None, *, limit: int | None = None) -> None:
        least, most = tuning.PAGE_TOKENS
        tokens = most // 2 if limit is None else checks.whole_number("limit", limit) * tuning.PAGE_SHARE
        self._context, self._page_tokens = context, min(max(tokens, least), most)
        self._request = Request(context._declare_lens(lens), Options(most))

    def run(self, name: str, arguments: str | Mapping[str, Any]) -> str:
        """The result of a model's call. Arguments that are wrong get a result that says so."""
        if name not in self.names:
            raise InputError(f"{checks.brief(name)} is no history tool. Run only calls whose name is in `names`.")
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        given = arguments if isinstance(arguments, Mapping) else {}
        if name == SEARCH:
            return self.search(str(given.get("query") or ""))
        ref, page = (_NUMBER.fullmatch(str(value)) for value in (given.get("ref"), given.get("page") or 1))
        return self.read(int(ref[1]), int(page[1])) if ref and page else wording.BAD_REF

    def read(self, ref: int, page: int = 1) -> str:
        with self._context._state.cache.lock:
            message = _selected(self._inputs(), ref)
        if message is None:
            return wording.BAD_REF
        text = plain_text(message)
        pages = self._pages(text)
        start, end = pages[page - 1] if 0 < page <= len(pages) else (0, 0)
        return wording.page_heading(ref, message, page, len(pages)) + text[start:end]

    def search(self, query: str) -> str:
        """Exact matches first, the newest of them first, and then the best by words."""
        if not (query := query.strip()):
            return wording.NO_QUERY
        with self._context._state.cache.lock:
            inputs, lines = self._inputs(), dict[tuple[int, str], str]()
            room = self._page_tokens
            for position, passage in chain(islice(_exact(inputs, query), _MOST_MATCHES), _ranked(inputs, query)):
                if (message := _selected(inputs, position)) and not _is_echo(position, passage, lines):
                    line = self._match(position, message, passage)
                    room -= inputs.meter.text(line)
                    if lines and (room < 0 or len(lines) == _MOST_MATCHES):
                        break
                    lines[position, passage] = line
        return "".join(lines.values()) or wording.NO_MATCH

    def _match(self, position: int, message: Message, passage: str) -> str:
        place = max((text := plain_text(message)).find(passage), 0) + len(passage) // 2
        page = next((number for number, (_, end) in enumerate(self._pages(text), 1) if place < end), 1)
        return wording.entry(f"ref {position}, page {page}, {wording.speaker(message)}", passage.strip())

    def _pages(self, text: str) -> list[tuple[int, int]]:
        return list(split(text, max(characters_for(self._page_tokens, text), 2), by_lines=True))

    def _inputs(self) -> Inputs:
        from mosaic.compiler.inputs import Inputs

        return Inputs(self._context._state, self._request)


def _selected(inputs: Inputs, position: int) -> Message | None:
    """The message as the lens shows it, if it does."""
    history, selection, lens = inputs.state.messages, inputs.selection, inputs.lens.messages
    is_pinned = history.pins.get(position) and lens.accepts(history[position])
    if is_pinned or any(position in run for run in (selection.history, selection.loop, _others(inputs))):
        return lens.clip_once(history[position])
    return None


def _others(inputs: Inputs) -> list[int]:
    selection = inputs.selection
    return [position for position, _ in (*selection.system, *selection.notes, *filter(None, [selection.question]))]


def _exact(inputs: Inputs, query: str) -> Iterator[tuple[int, str]]:
    pattern, own = re.compile(re.escape(query[: 4 * _EXCERPT_CHARACTERS]), re.IGNORECASE), _own_steps(inputs)
    selection, clip = inputs.selection, inputs.lens.messages.clip_once
    for position in chain(reversed(selection.loop), _others(inputs), reversed(selection.history)):
        text = "" if position in own else plain_text(clip(inputs.state.messages[position]))
        for found in islice(pattern.finditer(text), 3):
            start = max(text.rfind("\n", 0, found.start()) + 1, found.start() - _EXCERPT_CHARACTERS // 3)
            end = text.find("\n", found.end(), found.end() + _EXCERPT_CHARACTERS // 2)
            yield position, text[start : end if end >= 0 else found.end() + _EXCERPT_CHARACTERS // 2]


def _ranked(inputs: Inputs, query: str) -> Iterator[tuple[int, str]]:
    """The best passages of the tool loop and of history, by turns."""
    from mosaic.compiler.history.recall import index_of
    from mosaic.search.ranking import best_first

    runs, own = [], _own_steps(inputs)
    for transcript, first in ((inputs.loop, 0), (inputs.transcript, inputs.first)):
        index = index_of(transcript)
        scores = index.match_any(query)
        scores[: index.first_passage[first]] = 0
        best = best_first(scores, 5 * _MOST_MATCHES) if len(scores) else []
        found = [(transcript.entries[index.document[number]].position, index.passage(number)) for number in best]
        runs.append([match for match in found if match[0] not in own])
    return filter(None, chain.from_iterable(zip_longest(*runs)))


def _own_steps(inputs: Inputs) -> set[int]:
    """The positions of these tools' own calls and results, which only repeat the query and other messages."""
    own = set()
    for transcript in (inputs.transcript, inputs.loop):
        for entry in chain.from_iterable(transcript.by_tool.get(name, ()) for name in HistoryTools.names):
            call = transcript.calls[bisect_left(transcript.calls, entry) - 1]
            own |= {transcript.entries[entry].position, transcript.entries[call].position}
    return own


def _is_echo(position: int, passage: str, earlier: Iterable[tuple[int, str]]) -> bool:
    return any(other == position and (text in passage or passage in text) for other, text in earlier)
