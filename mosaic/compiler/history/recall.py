"""Choosing the old passages that matter for the question, and quoting them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from mosaic import tuning
from mosaic.compiler import wording
from mosaic.compiler.history.quotes import Quote, label_cost, quoted_lines
from mosaic.compiler.history.transcript import Transcript
from mosaic.compiler.history.window import Window
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.wire.repair import Entry
from mosaic.counting.meter import Meter
from mosaic.search import cues
from mosaic.search.index import Index, Scores, picked
from mosaic.search.ranking import Search, best_first
from mosaic.search.terms import terms
from mosaic.search.vectors import Vectors
from mosaic.values.messages import Message, plain_text

_LABEL_TOKENS = 12


class RecalledQuotes:
    """The quotes that fit in `room`, in the order offered."""

    def __init__(self, meter: Meter, room: int, tags: tuple[str, str] = wording.RECALL) -> None:
        self.meter, self._room, self._tags = meter, room, tags
        self._days: set[date | None] = {None}
        self.quotes: list[Quote] = []
        self.cost = self._tags_cost = sum([label_cost(meter, tag) for tag in tags])

    @property
    def free(self) -> int:
        return self._room - self.cost

    def render(self, order: Callable[[Quote], Any] | None = None) -> tuple[str, int]:
        """The section and its tokens: more than `cost` if the chat's timestamps go back and forth between days."""
        lines, days = quoted_lines(sorted(self.quotes, key=order or _in_order))
        labels = self._tags_cost + sum([label_cost(self.meter, day) for day in days])
        return wording.section(self._tags, lines), labels + sum([quote.cost for quote in self.quotes])

    def offer(self, quote: Quote) -> bool:
        cost = quote.cost
        if quote.day and quote.day not in self._days:
            cost += label_cost(self.meter, wording.day(quote.day))
        if self.cost + cost > self._room:
            return False
        self._days.add(quote.day)
        self.quotes.append(quote)
        self.cost += cost
        return True

    def widen(self, whole: Quote) -> None:
        """Quote a message whole, in the place of its passages, if there is room."""
        parts = [quote for quote in self.quotes if quote.entry == whole.entry]
        if (extra := whole.cost - sum(part.cost for part in parts)) <= self.free:
            self.quotes[self.quotes.index(parts[0])] = whole
            self.quotes = [quote for quote in self.quotes if quote is whole or quote.entry != whole.entry]
            self.cost += extra


class Recall:
    """The ranking of a transcript's passages for one question."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs, self._transcript = inputs, inputs.transcript
        self._index = index = index_of(inputs.transcript)
        self._search = search_for(inputs, index)
        self._task = None if self._search.need else _task_of_run(inputs)
        self.need = self._search.need or float(self._task is not None)
        self._scores = self._similarity = None
        self._filled: tuple[object, RecalledQuotes | None] = (None, None)
        self._followers: set[int] = set()
        if self._search.need and (self._search.query or terms(inputs.query[:200])):
            self._similarity = vectors_of(inputs).similarity(index, inputs.query)
        if self._search.need:
            self._scores = self._search.scores(self._similarity, index.first_passage[inputs.first])

    def demand(self, window: Window, quoted: Collection[int], free: int, most: int) -> tuple[int, float]:
        """Roughly the tokens of the matches that neither the window nor the `quoted` entries show.

        The second figure is the share of all the matches' score that `most` tokens of them have, and `free` ones lack.
        """
        if self._scores is None:
            return 0, 0
        scores = self._unshown(self._scores, window, quoted)
        places = (scores > self._least_score(scores)).nonzero()[0]
        places = places[np.argsort(-scores[places])]
        tokens = picked(self._index.sizes, self._search.passages[places]).cumsum()
        gained = scores[places[tokens.searchsorted(free) : tokens.searchsorted(most) + 1]].sum()
        weight = 1 if self._similarity is None else tuning.MEANING_GAIN
        return int(tokens[-1:].sum()), float(weight * gained / (self._scores.sum() or 1))

    def fill(self, window: Window, quoted: Collection[int], room: int) -> RecalledQuotes | None:
        """The best of that, within `room`. Each of the best statements comes with what the user later said about it."""
        if self._filled[0] != (key := (window, quoted, room)):
            self._filled = key, self._fill(window, quoted, room)
        return self._filled[1]

    def _fill(self, window: Window, quoted: Collection[int], room: int) -> RecalledQuotes | None:
        if self._task is not None and self._is_unshown(self._task, window, quoted):
            entry, recalled = self._transcript.entries[self._task], RecalledQuotes(self._inputs.meter, room)
            quote = Quote.of(self._task, entry, 0, plain_text(entry.message), self._inputs.meter, whole=True)
            return recalled if recalled.offer(quote) else None
        if self._scores is None or room < tuning.SHORTEST_QUOTE:
            return None
        index, scores = self._index, self._unshown(self._scores, window, quoted)
        scores *= scores > self._least_score(scores)
        ranked = self._search.best_first(scores, room // tuning.SHORTEST_QUOTE)
        self._followers = self._search.updates.insert(
            ranked,
            self._scores[: self._search.passages.searchsorted(index.first_passage[window.start])],
            room,
            lambda number: self._is_unshown(index.document[number], window, quoted),
        )
        if window.partial:  # without the passages that survive in a message which the window shows in part
            shown = {entry: plain_text(part.message) for entry, part in window.partial.items()}
            ranked = [number for number in ranked if index.passage(number) not in shown.get(index.document[number], "")]
        recalled = RecalledQuotes(self._inputs.meter, room)
        quote_best(recalled, ranked, index, self._search, self._transcript.entries.__getitem__)
        return recalled if recalled.quotes else None

    def why_chosen(self, quotes: Sequence[Quote]) -> str:
        if self._task is not None:
            return "it sets the task that the new message goes on with"
        if words := self._search.matching_words(" ".join([quotes[0].source.name or "", *(q.text for q in quotes)])):
            return f"matches {', '.join(words)}"
        if any(quote.passage in self._followers for quote in quotes):
            return "it may update an older statement that matches"
        return (
            "near a match, or of the day asked about"
            if self._similarity is None
            else "close in meaning, or near a match"
        )

    def _least_score(self, unshown: Scores) -> float:
        """A message that asks little of the past gets its few best matches, and what is near the best in the chat."""
        best = 0.0 if self._scores is None else float(self._scores.max())
        return min(best * tuning.WEAK_NEED_SHARE_OF_BEST, float(unshown.max())) * (1 - self.need)

    def _is_unshown(self, entry: int, window: Window, quoted: Collection[int]) -> bool:
        return entry >= self._inputs.first and window.lacks(self._transcript, entry) and entry not in quoted

    def _unshown(self, scores: Scores, window: Window, quoted: Collection[int]) -> Scores:
        shown = np.zeros(len(self._index.texts), bool)
        shown[window.start :] = shown[list(quoted)] = True
        shown[[e for e in range(window.start, window.mask_end) if self._is_unshown(e, window, quoted)]] = False
        scores = scores * ~shown.take(picked(self._index.document, self._search.passages))
        scores *= scores >= scores.max() * tuning.LEAST_SHARE_OF_BEST
        return scores


def recall_for(inputs: Inputs) -> Recall:
    """Every step of a tool loop has the same question and history, and so the same ranking."""
    transcript = inputs.transcript
    key = (inputs.query, inputs.first, id(transcript.entries[-1]), inputs.state.embeddings.end)
    known = transcript.recall
    if not (inputs.loop.calls and known and known[0] == key and inputs.options.embed is None):
        known = transcript.recall = (key, transcript.entries[-1], Recall(inputs))
    return known[2]


def _task_of_run(inputs: Inputs) -> int | None:
    """The entry that a run of "continue" goes back to, if it is too long for `earlier` to quote whole."""
    transcript, newest_first = inputs.transcript, inputs.transcript.openings[: -tuning.LONGEST_RUN : -1]
    task = next((entry for entry in newest_first if not cues.only_goes_on(transcript.shown[entry].content)), None)
    if task is None or task == newest_first[0] or not transcript.entries[task].source:
        return None
    return task if inputs.meter.message(transcript.shown[task]) > tuning.EARLIER_MESSAGE_TOKENS else None


def _in_order(quote: Quote) -> tuple[int, int]:
    return quote.entry, quote.passage


def quote_best(
    recalled: RecalledQuotes, ranked: list[int], index: Index, search: Search, entry_at: Callable[[int], Entry | None]
) -> None:
    """The best match is quoted whole if that is cheap, and in part if need be. Leftover room makes others whole.

    `entry_at` gives the entry for one of the index's documents, unless it may not be shown.
    """
    room, misses, meter = recalled.free, 0, recalled.meter
    quoted: set[str] = set()
    partly_quoted: dict[int, Entry] = {}
    quoted_whole: set[int] = set()
    wholes = tuning.WHOLE_REPLIES if search.is_about_a_reply else 1

    def quote(document: int, entry: Entry, number: int, text: str) -> Quote:
        return Quote.of(document, entry, number, text, meter, whole=len(text) == len(index.texts[document]))

    for number in ranked:
        document = index.document[number]
        if document in quoted_whole or (entry := entry_at(document)) is None:
            continue
        text, whole = index.quotable(number), wording.quotable(entry.source or entry.message, entry.message)
        text = text if len(whole) == len(index.texts[document]) or text in whole else whole  # a lens has clipped it
        if text in quoted or not text.strip():
            continue
        is_among_best = not quoted or (wholes > 1 and index.in_long_reply[number] and len(quoted_whole) < wholes)
        is_among_best = is_among_best and document not in partly_quoted
        if is_among_best and meter.message(entry.message) <= recalled.free * tuning.WHOLE_BEST_SHARE:
            quoted_whole.add(document)
            text = whole
        offered = quote(document, entry, number, text)
        if not quoted and offered.cost > room - _LABEL_TOKENS > 2 * tuning.SHORTEST_QUOTE:
            text = search.best_part(
                whole, int(len(text) * (room - _LABEL_TOKENS) / offered.cost * tuning.BEST_PART_SHARE)
            )
            offered = quote(document, entry, number, text)
        if recalled.offer(offered):
            quoted.add(text)
            if len(text) < len(whole):
                partly_quoted[document] = entry
        elif (misses := misses + 1) > tuning.RECALL_MISSES or recalled.free < tuning.SHORTEST_QUOTE:
            break
    for document, entry in partly_quoted.items():
        if (
            document not in quoted_whole
            and recalled.free > tuning.SHORTEST_QUOTE
            and meter.message(entry.message) <= room
        ):
            whole = wording.quotable(entry.source or entry.message, entry.message)
            recalled.widen(quote(document, entry, index.first_passage[document], whole))


def recall_in_loop(inputs: Inputs, end: int, shown: Sequence[Message], room: int) -> RecalledQuotes:
    """Passages of the loop before entry `end` that bear on the task and the latest steps, and are not `shown`."""
    loop, recalled = inputs.loop, RecalledQuotes(inputs.meter, room)
    index = index_of(loop, end)
    latest = [message.content or plain_text(message) for message in shown if message.role == "assistant"][
        -tuning.STEPS_THAT_ASK :
    ]
    scores = index.match_any(" ".join([text[: tuning.ASKING_CHARACTERS] for text in (inputs.query, *latest)]))
    text, misses = "\n".join(map(plain_text, shown)), 0
    for number in best_first(scores, room // tuning.SHORTEST_QUOTE):
        entry, passage = index.document[number], index.passage(number)
        if loop.shown[entry].role == "tool" and passage.strip() not in text:
            quote = Quote.of(entry, loop.entries[entry], number, index.quotable(number), inputs.meter, whole=False)
            line = wording.entry(f"ref {quote.position}" if inputs.shows_refs else "An earlier result", quote.text)
            text += passage
            misses += not recalled.offer(quote._replace(day=None, line=line, cost=inputs.meter.text(line)))
        if misses > tuning.RECALL_MISSES:
            break
    return recalled


def index_of(transcript: Transcript, end: int | None = None) -> Index:
    """The index of the entries before `end`, or of all."""
    index = transcript.index = transcript.index if transcript.index is not None else Index()
    index.truncate(len(transcript.entries) if end is None else end)
    for _, source, message, _ in transcript.entries[len(index.texts) : end]:
        if source is None:
            index.add("")
        else:
            index.add_message(wording.quotable(source, message), source)
    return index


def vectors_of(inputs: Inputs) -> Vectors:
    vectors = inputs.state.cache.shared(Vectors, Vectors)
    vectors.follow(inputs.state.embeddings)
    return vectors


def search_for(inputs: Inputs, index: Index) -> Search:
    shown, latest = inputs.transcript.shown, [at for at in inputs.transcript.answered[-1:] if at >= inputs.first]
    exchange = [plain_text(shown[latest[0]]), plain_text(shown[-1])] if latest else []
    return Search(index, inputs.query, exchange, _todays(inputs))


def _todays(inputs: Inputs) -> list[date]:
    """The day of the question. One that is not stored is of today, or else of the chat's last day, if that is over."""
    question, newest = inputs.selection.question, inputs.state.messages.newest()
    if question and question[1].day:
        return [question[1].day]
    return list({datetime.now(UTC).date(), *([newest.day] if newest and newest.day else [])})
