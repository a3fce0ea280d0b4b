"""Choosing the old passages that matter for the question, and quoting them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from datetime import date, datetime

import numpy as np

from mosaic import tuning
from mosaic.compiler import wording
from mosaic.compiler.history.quotes import Quote, whole_text
from mosaic.compiler.history.recalled_quotes import RecalledQuotes, quote_best
from mosaic.compiler.history.transcript import Transcript
from mosaic.compiler.history.window import Window
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.wire.repair import Entry
from mosaic.search import cues
from mosaic.search.columns import Scores, picked
from mosaic.search.index import Index
from mosaic.search.question import Question
from mosaic.search.ranking import Ranking, rank
from mosaic.search.shortlist import best_places
from mosaic.search.terms import terms
from mosaic.search.updates import Updates
from mosaic.search.vectors import Vectors
from mosaic.values.messages import Message, plain_text
from mosaic.values.refs import ref_of
from mosaic.values.times import day_sent

LOOP_QUERY_STEPS = 2  # a tool loop's older results are searched by the task and by so many of the latest steps
LOOP_QUERY_CHARACTERS = 300  # that are taken from each of those
LONGEST_RUN = 500  # messages that only say "continue", over which their task is looked for


class Recall:
    """The ranking of a transcript's passages for one question."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._transcript = inputs.transcript
        index = self._index = search_index_of(inputs.transcript)
        question = self._question = question_for(inputs, index)
        self._uses_vectors = inputs.options.embed is not False
        self._task = None if question.need else _task_of_run(inputs)
        self._similarity: Scores | None = None
        self._ranking: Ranking | None = None
        if question.need:
            if self._uses_vectors and (question.query or terms(inputs.query[:200])):
                self._similarity = vectors_of(inputs).similarity(index, inputs.query)
            start = index.first_passage[inputs.first]
            self._ranking = rank(index, question, self._similarity, start, uses_vectors=self._uses_vectors)
        self.need = 1.0 if self._task is not None else (self._ranking or question).need
        self._filled_for: object = None
        self._filled: RecalledQuotes | None = None
        self._corrections: set[int] = set()  # the passages that are quoted only since they may correct a match

    def demand(self, window: Window, quoted: Collection[int], free: int, most: int) -> tuple[int, float]:
        """What more room would bring of the matches that neither the window nor the `quoted` entries show.

        It gives roughly their tokens, and the share of all matches' score that `most` tokens gain over `free` tokens.
        """
        ranking = self._ranking
        if ranking is None:
            return 0, 0
        scores = self._unshown(ranking, window, quoted)
        places = scores.nonzero()[0]
        places = places[np.argsort(-scores[places])]
        tokens = picked(self._index.sizes, ranking.passages.numbers[places]).cumsum()
        gained = scores[places[tokens.searchsorted(free) : tokens.searchsorted(most) + 1]].sum()
        weight = 1 if self._similarity is None else tuning.MEANING_GAIN
        return int(tokens[-1:].sum()), float(weight * gained / ranking.scores.sum())

    def fill(self, window: Window, quoted: Collection[int], room: int, *, is_first: bool) -> RecalledQuotes | None:
        """Quote the best matches that neither the window nor the `quoted` entries show, within `room` tokens.

        Each of the best statements comes with what the user later said about it. Quotes that are the
        request's first, by `is_first`, say that they are a selection.
        """
        if self._filled_for != (window, quoted, room, is_first):
            self._filled = self._fill(window, quoted, room, is_first)
            self._filled_for = (window, quoted, room, is_first)
        return self._filled

    def why_chosen(self, quotes: Sequence[Quote]) -> str:
        """The report's reason for the quotes of one message."""
        if self._task is not None:
            return "it sets the task that the new message goes on with"
        said = " ".join([quotes[0].source.name or "", *(quote.text for quote in quotes)])
        if words := self._question.matching_words(said):
            return f"matches {', '.join(words)}"
        if any(quote.passage in self._corrections for quote in quotes):
            return "it may update an older statement that matches"
        if self._similarity is None:
            return "near a match, or of the day asked about"
        return "close in meaning, or near a match"

    def _fill(self, window: Window, quoted: Collection[int], room: int, is_first: bool) -> RecalledQuotes | None:
        transcript = self._transcript
        # In a very small room, one more quote is worth more than a longer heading.
        window_start = window.first_position(transcript) if room >= tuning.LEAST_RECALL_ROOM else None
        tags = wording.recall_tags(window_start, is_first=is_first)
        recalled = RecalledQuotes(transcript, room, tags)
        if self._task is not None and self._is_unshown(self._task, window, quoted) and self._quotable_entry(self._task):
            entry = transcript.entries[self._task]
            recalled.offer(Quote.of(self._task, entry, 0, whole_text(entry), transcript, whole=True))
        elif self._ranking is not None and room >= tuning.SHORTEST_QUOTE:
            ranked = self._ranked(self._ranking, window, quoted, room)
            quote_best(recalled, ranked, self._index, self._question, self._quotable_entry)
        return recalled if recalled.quotes else None

    def _quotable_entry(self, number: int) -> Entry | None:
        entry = self._transcript.entries[number]
        return None if self._inputs.forgotten.has(entry.source) else entry

    def _ranked(self, ranking: Ranking, window: Window, quoted: Collection[int], room: int) -> list[int]:
        """The passages to quote, best first, with those that may correct a statement beside it."""
        index = self._index

        def is_wanted(number: int) -> bool:
            return self._is_unshown(index.document[number], window, quoted)

        best = ranking.best_first(self._unshown(ranking, window, quoted), room // tuning.SHORTEST_QUOTE)
        updates = Updates(index, self._question, ranking, is_wanted, self._uses_vectors)
        ranked = updates.put_among(best, room, before=index.first_passage[window.start])
        self._corrections = set(ranked).difference(best)
        if not window.partial:
            return ranked
        shown = {entry: plain_text(part.message) for entry, part in window.partial.items()}
        return [number for number in ranked if index.passage(number) not in shown.get(index.document[number], "")]

    def _is_unshown(self, entry: int, window: Window, quoted: Collection[int]) -> bool:
        return entry >= self._inputs.first and window.lacks(self._transcript, entry) and entry not in quoted

    def _unshown(self, ranking: Ranking, window: Window, quoted: Collection[int]) -> Scores:
        """The scores, with none for what the request already shows, and none for matches that are too weak.

        A message that asks little of the past gets only its few best matches, and what is near the best in the chat.
        """
        is_unshown = np.ones(len(self._index.texts), bool)
        is_unshown[window.start :] = False
        is_unshown[list(quoted)] = False
        for entry in range(window.start, window.mask_end):
            is_unshown[entry] = self._is_unshown(entry, window, quoted)
        scores: Scores = ranking.scores * is_unshown.take(ranking.passages.pick(self._index.document))
        best = float(scores.max())
        least_needed = min(float(ranking.scores.max()) * tuning.WEAK_NEED_SHARE_OF_BEST, best) * (1 - ranking.need)
        scores *= scores > max(least_needed, best * tuning.LEAST_SHARE_OF_BEST)
        return scores


def recall_for(inputs: Inputs) -> Recall:
    """The ranking for a request. Every step of a tool loop has the same question and history, and so shares one."""
    transcript = inputs.transcript
    newest = transcript.entries[-1]
    key = (inputs.query, inputs.options.embed is False, inputs.first, inputs.state.embeddings.end, inputs.forgotten)
    if transcript.recall and inputs.loop.calls and inputs.options.embedder is None:
        known_key, known_newest, known = transcript.recall
        if known_key == key and known_newest is newest:
            return known
    ranking = Recall(inputs)
    transcript.recall = (key, newest, ranking)
    return ranking


def _task_of_run(inputs: Inputs) -> int | None:
    """The entry that a run of "continue" goes back to, if it is too long for `earlier` to quote whole."""
    transcript = inputs.transcript
    newest_first = transcript.openings[:-LONGEST_RUN:-1]
    task = next((entry for entry in newest_first if not cues.only_goes_on(transcript.shown[entry].content)), None)
    if task is None or task == newest_first[0] or not transcript.entries[task].source:
        return None
    return task if inputs.meter.message(transcript.shown[task]) > tuning.EARLIER_MESSAGE_TOKENS else None


def recall_in_loop(inputs: Inputs, end: int, shown: Sequence[Message], room: int) -> RecalledQuotes:
    """Passages of the loop before entry `end` that bear on the task and the latest steps, and are not `shown`."""
    loop = inputs.loop
    recalled = RecalledQuotes(loop, room, wording.RECALL_IN_LOOP)
    index = search_index_of(loop, end)
    steps = [message.content or plain_text(message) for message in shown if message.role == "assistant"]
    query = " ".join([text[:LOOP_QUERY_CHARACTERS] for text in (inputs.query, *steps[-LOOP_QUERY_STEPS:])])
    scores = index.match_any(query)
    sent = "\n".join(map(plain_text, shown))
    misses = 0
    for number in best_places(scores, room // tuning.SHORTEST_QUOTE).tolist():
        entry, passage = index.document[number], index.passage(number)
        if loop.shown[entry].role == "tool" and passage.strip() not in sent:
            quote = Quote.of(entry, loop.entries[entry], number, index.quotable(number), loop, whole=False)
            ref = ref_of(quote.source, quote.position)
            line = wording.entry(f"ref {ref}" if inputs.shows_refs else "An earlier result", quote.text)
            sent += passage
            if not recalled.offer(quote._replace(day=None, line=line, cost=inputs.meter.text(line))):
                misses += 1
        if misses > tuning.RECALL_MISSES:
            break
    return recalled


def search_index_of(transcript: Transcript, end: int | None = None) -> Index:
    """The index of the entries before `end`, or of all."""
    if transcript.index is None:
        transcript.index = Index()
    index = transcript.index
    index.truncate(len(transcript.entries) if end is None else end)
    for entry in transcript.entries[len(index.texts) : end]:
        if entry.source is None:
            index.add("")
        else:
            index.add_message(whole_text(entry), entry.source, transcript.zone)
    return index


def vectors_of(inputs: Inputs) -> Vectors:
    """The chat's stored embeddings, ready to be compared with a question."""
    vectors = inputs.state.cache.shared(Vectors, Vectors)
    vectors.follow(inputs.state.embeddings)
    return vectors


def question_for(inputs: Inputs, index: Index) -> Question:
    """The request's question put to an index, with the latest exchange as its context."""
    transcript = inputs.transcript
    exchange = []
    if transcript.answered and transcript.answered[-1] >= inputs.first:
        exchange = [plain_text(transcript.shown[transcript.answered[-1]]), plain_text(transcript.shown[-1])]
    return Question(index, inputs.query, exchange, _days_asked(inputs))


def _days_asked(inputs: Inputs) -> list[date]:
    """The days that the question's "today" may mean: its own or, if it has none, today and the chat's last day."""
    question = inputs.selection.question
    asked = day_sent(question.message, inputs.zone) if question else None
    if asked:
        return [asked]
    newest = inputs.state.messages.newest()
    last_day = day_sent(newest, inputs.zone) if newest else None
    return list({datetime.now(inputs.zone).date(), *filter(None, [last_day])})
