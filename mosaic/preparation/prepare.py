"""What `prepare` does: it embeds and summarizes, only when history does not fit, and never fails the turn."""

from __future__ import annotations

from collections.abc import Callable

from mosaic.basics.flows import Io
from mosaic.chat.changes import Change, StoreSummary
from mosaic.chat.state import ChatState
from mosaic.compiler.history.summary import summary_key
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.plan import Plan
from mosaic.compiler.request import Request
from mosaic.compiler.sections.history import HistorySection
from mosaic.compiler.sections.knowledge import KnowledgeSection
from mosaic.preparation.calls import logging_failure
from mosaic.preparation.embedding import embed_other_chats, embed_passages, embed_sentences
from mosaic.preparation.summarizing import renewal


async def prepare(io: Io, state: ChatState, request: Request, apply: Callable[[Change], object]) -> None:
    """Embed and summarize what the request needs, and store it through `apply`. No lock is held during a call."""

    def planned() -> Plan:
        plan = Plan(Inputs(state, request), is_preparing=True)
        plan.fit(plan.inputs.budget)
        return plan

    if request.options.embedder is not None and request.options.recall:
        with state.cache.lock:
            plan = planned()
        is_history_cut = plan[HistorySection].window.mask_end > plan.inputs.first
        if plan.inputs.query and is_history_cut:
            with logging_failure("The embedder failed, so recall goes on by words alone"):
                await embed_passages(io, plan.inputs, apply)
    if request.options.embedder is not None and request.options.recall == "user" and state.other_chats:
        with logging_failure("The embedder failed, so other chats are searched without it"):
            await embed_other_chats(io, state, request)
    if request.options.embedder is not None and state.knowledge:
        with state.cache.lock:
            plan = planned()
        knowledge = plan[KnowledgeSection]
        if plan.inputs.query and knowledge.overflows and knowledge.passages:
            with logging_failure("The embedder failed, so excerpts are chosen by words alone"):
                await embed_sentences(io, plan.inputs, [chunk.content for chunk in knowledge.passages.candidates])
    if request.options.summarizer is not None:
        with state.cache.lock:  # planned after embedding, which can change what is recalled and so the window
            renewing = renewal(io, planned())
        if renewing:
            with logging_failure("The summarizer failed, so the summary stays as it was"):
                apply(StoreSummary(summary_key(request.lens), await renewing))
