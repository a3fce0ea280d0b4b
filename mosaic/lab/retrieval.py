"""`compare_retrieval`: what Mosaic and whole chunks each keep of what a retriever finds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, Unpack

from mosaic.compiler.reporting.report import normalized
from mosaic.context.manager import ContextManager
from mosaic.context.requests import CompileKeywords
from mosaic.cutting.excerpt import GAP
from mosaic.display.markup import note, page
from mosaic.errors import InputError
from mosaic.lab.baselines import Trimmer
from mosaic.lab.grid import MOSAIC
from mosaic.lab.pages import excerpts_in_sources, figures_table
from mosaic.lab.players import Compiler, Sent
from mosaic.lab.probes import text_of
from mosaic.lab.recording import Recording
from mosaic.lab.result import Page
from mosaic.lab.shares import Share, with_interval
from mosaic.lenses import LensLike
from mosaic.values import checks
from mosaic.values.knowledge import KnowledgeChunk, chunks_from, citation_in
from mosaic.values.text import aligned, counted, legible

_WHOLE_CHUNKS = "whole chunks"
_FATES = ("whole", "excerpted", "dropped")
_SOURCE = "retriever"


def compare_retrieval(
    retriever: Any,
    questions: Iterable[str] | Mapping[str, str | Sequence[str]],
    *,
    limit: int = 2000,
    lens: LensLike | None = None,
    **options: Unpack[CompileKeywords],
) -> Retrieval:
    """Retrieve for each question, and compare what Mosaic sends with the best chunks that fit whole.

    No model is called but the retriever's own, and `embed`.

    Args:
        retriever: A LangChain retriever, a LlamaIndex retriever or query engine, or a function from a question to
            documents, nodes or anything that `add_knowledge` takes. A query engine's postprocessors run too.
        questions: A list of questions, or `{question: text}` to score whether the text of each answer is sent.
        limit: The tokens that each request may use.
        lens: Which chunks a request may see. The default is all.
        **options: `system`, `tools`, `response_format` and the options, which `ContextManager.compile` explains.

    Returns:
        A `Retrieval`. Its page shows each excerpt in its source.

    Raises:
        InputError: If an argument is not usable.
        BudgetError: If a question and the system text alone do not fit the limit.
    """
    needs = _needs_by_question(questions)
    outcomes = []
    for question, needed in needs.items():
        chunks = _retrieved(retriever, question)
        chat = ContextManager()
        chat.add_message("user", question)
        chat.add_knowledge(_SOURCE, chunks)
        recording = Recording(chat)
        for method, player in ((MOSAIC, Compiler), (_WHOLE_CHUNKS, Trimmer)):
            sent = player(recording, lens, limit, options).send(chat._state)
            outcomes.append({"method": method, "question": question, **_outcome(chunks, needed, sent)})
    return Retrieval(outcomes, limit)


class Retrieval(Page):
    """What each method keeps of the retrieved chunks, as `compare_retrieval` returns it. Print it, or show its page.

    Attributes:
        rows: A dict for Mosaic and one for whole chunks: `method`, and for a question the mean `tokens` and chunks
            that are `whole`, `excerpted` and `dropped`. If questions have texts, `remembered` is the share of those
            that is sent, between `remembered_low` and `remembered_high`.
        outcomes: A dict for each question under each method, with the same keys, the texts that are `missing`, those
            of them that were `not_retrieved`, and the `chunks`. Each chunk has its `source`, its `text`, its `fate`
            and the (start, end) of each part that is `kept`.
        limit: The tokens that each request could use.
    """

    def __init__(self, outcomes: list[dict[str, Any]], limit: int) -> None:
        self.outcomes = outcomes
        self.limit = limit
        self.rows = [_row(method, outcomes) for method in (MOSAIC, _WHOLE_CHUNKS)]

    def __str__(self) -> str:
        table = self._table()
        return legible("\n".join([self._title, *self._notes, *aligned(table, range(1, len(table[0])))]))

    def __repr__(self) -> str:
        return f"<Retrieval: {self._title}>"

    def _repr_html_(self) -> str:
        pairs = list(zip(self.outcomes[::2], self.outcomes[1::2], strict=True))
        return page(
            self._title,
            ["tokens and chunks are means for a question"],
            map(note, self._notes),
            figures_table(self._table()),
            excerpts_in_sources(pairs),
        )

    @property
    def _title(self) -> str:
        return f"{counted(len(self.outcomes) // 2, 'question')} at a limit of {self.limit:,}"

    @property
    def _notes(self) -> list[str]:
        unfound = sum(bool(outcome.get("not_retrieved")) for outcome in self.outcomes[::2])
        if not unfound:
            return []
        return [f"For {counted(unfound, 'question')} the retriever did not find the text, so no method could send it."]

    def _table(self) -> list[list[str]]:
        table = [["", "tokens", *_FATES]]
        table += [
            [row["method"], f"{row['tokens']:,.0f}", *(f"{row[fate]:.1f}" for fate in _FATES)] for row in self.rows
        ]
        if "remembered" in self.rows[0]:
            scores = ["remembered", *(with_interval(row, "remembered") for row in self.rows)]
            for line, score in zip(table, scores, strict=True):
                line.insert(1, score)
        return table


def _needs_by_question(questions: Any) -> dict[str, tuple[str, ...]]:
    if isinstance(questions, str) or not isinstance(questions, Iterable):
        raise InputError(f"questions must be a list, or a dict of texts by question. Got {checks.brief(questions)}.")
    needs: dict[str, tuple[str, ...]] = {checks.name("A question", question): () for question in questions}
    if isinstance(questions, Mapping):
        needs = {question: checks.names("The text that a question needs", questions[question]) for question in needs}
    if not needs:
        raise InputError("There is no question to retrieve for. Pass at least one.")
    return needs


def _retrieved(retriever: Any, question: str) -> list[KnowledgeChunk]:
    """The chunks for a question, in the retriever's order. Each has its place in that order as its id."""
    if hasattr(retriever, "invoke"):
        found = retriever.invoke(question)
    elif hasattr(retriever, "retrieve"):
        from llama_index.core import QueryBundle

        found = retriever.retrieve(QueryBundle(question))
    elif callable(retriever):
        found = retriever(question)
    else:
        raise InputError(
            "retriever must be a retriever of either framework, a query engine that has one, or a function from a "
            f"question to chunks. Got {checks.brief(retriever)}."
        )
    if not isinstance(found, list | tuple):
        raise InputError(f"The retriever must return a list of chunks. It returned {checks.brief(found)}.")
    chunks = chunks_from(_SOURCE, map(_as_chunk, found))
    return [replace(chunk, id=str(rank), rank=rank) for rank, chunk in enumerate(chunks)]


def _as_chunk(found: Any) -> Any:
    """A LangChain document or a LlamaIndex node with the text that its framework gives a model."""
    if hasattr(found, "page_content"):
        return KnowledgeChunk(found.page_content, meta=found.metadata)
    if hasattr(found, "node"):
        return KnowledgeChunk(found.node.get_content("llm"), found.score, found.node.metadata, citation="")
    return found


def _outcome(chunks: Sequence[KnowledgeChunk], needed: Sequence[str], sent: Sent) -> dict[str, Any]:
    sent_texts = {chunk.id: chunk.content for chunk in sent.chunks}
    shown = [_chunk_outcome(chunk, sent_texts.get(chunk.id)) for chunk in chunks]
    outcome: dict[str, Any] = {"tokens": sent.tokens}
    outcome |= {fate: sum(chunk["fate"] == fate for chunk in shown) for fate in _FATES}
    if needed:
        request = normalized(text_of(sent.messages))
        retrieved = normalized("\n".join(chunk.content for chunk in chunks))
        outcome["missing"] = [text for text in needed if normalized(text) not in request]
        outcome["not_retrieved"] = [text for text in outcome["missing"] if normalized(text) not in retrieved]
        outcome["remembered"] = 1 - len(outcome["missing"]) / len(needed)
    return outcome | {"chunks": shown}


def _chunk_outcome(chunk: KnowledgeChunk, sent: str | None) -> dict[str, Any]:
    if sent is None:
        fate, kept = "dropped", []
    elif sent == chunk.content:
        fate, kept = "whole", [(0, len(sent))]
    else:
        fate, kept = "excerpted", _places_of(sent, chunk.content)
    source = chunk.citation or citation_in(chunk.meta)
    return {"source": source, "text": chunk.content, "fate": fate, "kept": kept}


def _places_of(excerpt: str, text: str) -> list[tuple[int, int]]:
    """Where the parts of an excerpt stand in its source. They are verbatim and in order, with marks between them."""
    places = []
    end = 0
    for part in map(str.strip, excerpt.split(GAP)):
        pieces = [part] if text.find(part, end) >= 0 else part.splitlines()  # a line may be another kind of mark
        for piece in filter(None, pieces):
            start = text.find(piece, end)
            if start >= 0:
                end = start + len(piece)
                places.append((start, end))
    return places


def _row(method: str, outcomes: Sequence[dict[str, Any]]) -> dict[str, Any]:
    own = [outcome for outcome in outcomes if outcome["method"] == method]
    row: dict[str, Any] = {"method": method}
    if scores := [outcome["remembered"] for outcome in own if "remembered" in outcome]:
        row |= Share.of(scores).columns("remembered")
    return row | {key: fmean(outcome[key] for outcome in own) for key in ("tokens", *_FATES)}
