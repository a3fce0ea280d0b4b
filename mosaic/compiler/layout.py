"""Compiling: a plan's sections laid out as one sequence of messages, whose count has the last word."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import pairwise, takewhile

from mosaic.chat.state import ChatState
from mosaic.compiler import wording
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.plan import Plan
from mosaic.compiler.prompt import Prompt
from mosaic.compiler.request import KNOWLEDGE_MARK, Request
from mosaic.compiler.sections.carried import CarriedSection
from mosaic.compiler.sections.history import HistorySection
from mosaic.compiler.sections.knowledge import KnowledgeSection
from mosaic.compiler.sections.memories import MemoriesSection
from mosaic.compiler.sections.pinned import PinnedSection
from mosaic.compiler.sections.question import QuestionSection
from mosaic.compiler.sections.today import TodaySection
from mosaic.compiler.sections.tools import ToolsSection
from mosaic.compiler.wire.attachments import within_limits
from mosaic.compiler.wire.conforming import conformed, may_be_refused, without_surplus_markers
from mosaic.compiler.wire.links import ProviderBlocks, without_broken_links
from mosaic.compiler.wire.references import without_loose_references
from mosaic.compiler.wire.repair import needs_joining, with_knowledge
from mosaic.compiler.wire.restoring import with_notes_moved, with_own_forms, with_settings
from mosaic.errors import BudgetError
from mosaic.providers.rules import MOST_MARKERS, NO_SIGNED_THINKING
from mosaic.values.messages import Message, memoized
from mosaic.values.provider_blocks import has_provider_blocks, hides_earlier_text

# Room that a provider's rules free is given back in steps of this share of the budget, in a few tries.
WIDENING_SHARE = 0.2
MOST_WIDENINGS = 4

FRAMING = "framing"
_ROUNDING_TOKENS = 12


def compile_prompt(state: ChatState, request: Request) -> Prompt:
    """Build the request from the chat, or raise `BudgetError` if its required parts do not fit."""
    with state.cache.lock:
        began = time.thread_time()
        inputs = Inputs(state, request)
        prompt = Prompt(_fitted(Plan(inputs)))
        state.cache.compiled_by = inputs.meter
        state.cache.compiled_to = state.messages.end
        state.cache.compiled_turn_from = max(state.messages.asked, 0)
        state.cache.compile_seconds = time.thread_time() - began
        return prompt


def _fitted(plan: Plan) -> Layout:
    """A plan adds up parts, which merged messages and chat templates may count otherwise. The layout decides."""
    inputs = plan.inputs
    limit = inputs.options.usable
    if plan[CarriedSection].hidden and (layout := _as_compacted(plan)):
        return layout
    plan.fit(inputs.budget)
    if 0 < plan.excess <= _most_overcounted(plan):  # everything may fit after all
        plan.fit(inputs.budget + plan.excess)
        layout = Layout(plan)
        if layout.tokens <= limit:
            return layout
        plan.fit(inputs.budget)

    layout = Layout(plan)
    if layout.tokens <= limit:
        return _widened(layout)
    withheld = 0
    while layout.tokens > limit:
        if plan.is_minimal:
            raise BudgetError.over(limit, _required(layout))
        withheld = 2 * withheld + math.ceil((layout.tokens - limit) / inputs.margin)
        plan.fit(inputs.budget - withheld)
        layout = Layout(plan)
    return layout


def _as_compacted(plan: Plan) -> Layout | None:
    """The chat as it is, if all after Claude's compaction fits and nothing that is required would be hidden by it."""
    carried = plan[CarriedSection]
    inputs = plan.inputs
    plan.fit(inputs.budget + carried.hidden + carried.required)
    if plan.excess > 0 or plan[PinnedSection].required:
        return None
    carried.moves_compaction = False
    layout = Layout(plan)
    hides_attached = layout.attached and any(map(_hides_earlier_text, inputs.loop.shown))
    if layout.tokens <= inputs.options.usable and not (hides_attached or layout.hides_own_sections):
        return layout
    carried.moves_compaction = True
    return None


def _hides_earlier_text(message: Message) -> bool:
    return any(map(hides_earlier_text, message.blocks))


def _widened(layout: Layout) -> Layout:
    """The plan counted what the provider's rules then took out, such as images. Use that room, in large steps."""
    plan = layout.plan
    budget = plan.inputs.budget
    step = max(int(budget * WIDENING_SHARE), 1)
    added = 0
    for _ in range(MOST_WIDENINGS):
        freed = budget * layout.saved // max(layout.raw, 1)
        wanted = freed - freed % step
        if plan.excess <= 0 or wanted <= added:
            break
        plan.fit(budget + wanted)
        wider = Layout(plan)
        if wider.tokens > plan.inputs.options.usable:
            plan.fit(budget + added)
            return Layout(plan)
        layout = wider
        added = wanted
    return layout


def _most_overcounted(plan: Plan) -> int:
    """By how many tokens the plan's sum may exceed the true count, where its parts are joined."""
    inputs = plan.inputs
    joints = len(inputs.transcript.seams) + len(plan[QuestionSection].entries()) + 1
    if not inputs.meter.adds_up:
        joints += len(inputs.state.slots) + len(inputs.state.knowledge) + len(inputs.transcript.shown)
    reserved = plan[PinnedSection].required + plan[CarriedSection].required
    joints += len(inputs.transcript.provider_entries) + len(inputs.loop.provider_entries)
    return min(joints * _ROUNDING_TOKENS, inputs.budget // 2 + _ROUNDING_TOKENS) + reserved


def _required(layout: Layout) -> dict[str, int]:
    """The tokens of each part of a minimal request, for a `BudgetError`. They add up to the request's."""
    inputs = layout.plan.inputs
    parts = {
        section.required_as or section.name: inputs.scaled(layout.sections[section.name])
        for section in layout.plan.sections
    }
    largest = max(parts, key=parts.__getitem__)
    parts["held back"] = inputs.frame.held_back
    parts[largest] += layout.tokens - sum(parts.values())
    return parts


class Layout:
    """The messages of a request, and their count."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._inputs = plan.inputs
        self._meter = plan.inputs.meter
        self._seams: list[int] = []
        self.messages: list[Message] = []
        self.raw = 0
        """The request's tokens, before the meter's margin."""
        self.stable = 0
        """How many of the first messages the next request is expected to repeat."""
        self.mended: list[tuple[Message, Message]] = []
        """The messages that the provider's rules changed, before and after."""
        self.hides_own_sections = False
        """Whether a compaction in its own place would hide what stands before the window, such as memories."""
        self.saved = 0
        """The tokens that those rules took out."""

        texts = [section.text(plan) for section in plan.sections]
        self.attached = "".join([counted.text for counted in texts])
        """What stands before the question, in the same message."""
        self.attached_cost = sum([counted.tokens for counted in texts])
        self.attachments = plan[KnowledgeSection].attachments()
        self.sections: dict[str, int] = {}
        """The raw tokens of each section."""
        for section, counted in zip(plan.sections, texts, strict=True):
            self.sections[section.name] = counted.tokens + section.write(self)
        if self._may_have_provider_blocks():
            self._join_with_provider_blocks()
        else:
            self._join()
            self._conform()
        self.tokens = self._recount()

        self._withheld = 0
        if self._inputs.frame.question_follows and plan[QuestionSection].is_asked:
            self._withheld = self._meter.message(self.messages.pop())

    @cached_property
    def section_tokens(self) -> dict[str, int]:
        """The tokens of each section that has any, for the report. They add up to `tokens`."""
        # A correction below zero is what was learned of the tools' hidden prompt.
        tools = max(self.plan[ToolsSection].schema_tokens + min(self._inputs.correction, 0), 0)
        raw = self.sections | {"tools": tools, FRAMING: 0}
        sections = {name: self._inputs.scaled(tokens) for name, tokens in raw.items()}
        rest = self.tokens - sum(sections.values())
        if rest >= 0:
            sections[FRAMING] += rest
        else:  # merging messages saved some framing
            sections[max(sections, key=sections.__getitem__)] += rest
        return {name: tokens for name, tokens in sections.items() if tokens}

    @cached_property
    def stable_tokens(self) -> int:
        """The tokens of the tools and the first `stable` messages."""
        later = sum(map(self._meter.message, self.messages[self.stable :])) + self._withheld
        framing = self.sections["tools"] - self.plan[ToolsSection].schema_tokens
        return max(self._inputs.scaled(self.raw - later - framing), 0)

    def add(self, message: Message, known_cost: int | None = None) -> int:
        """Add a message, with the knowledge in the place of a template's mark, and give its tokens."""
        if self._inputs.marks:
            filled = with_knowledge(message, self.plan[KnowledgeSection].rendered)
            if filled is not message:
                return self._add_counted(filled, self._meter.message(filled))
        if known_cost is None:
            return self._add_counted(message, self._meter.message(message))
        return self._add_counted(message, memoized(message, self._meter, lambda _: known_cost))

    def _add_counted(self, message: Message, cost: int) -> int:
        self.add_run([message], cost)
        return cost

    def add_run(self, messages: list[Message], cost: int, seams: Iterable[int] = ()) -> None:
        """Add messages whose cost is known, as are the `seams`: those that need joining to the one before."""
        if messages[0].role == "assistant" and (not self.messages or self.messages[-1].role == "system"):
            self.add(wording.OPENER)
        elif self.messages and needs_joining(self.messages[-1], messages[0]):
            self._seams.append(len(self.messages))
        self._seams += [len(self.messages) + seam for seam in seams]
        self.messages += messages
        self.raw += cost

    def end_stable_part(self) -> None:
        """Note that the messages so far are expected to repeat, unless a template prints the knowledge among them."""
        inputs = self._inputs
        varies = inputs.marks and any(KNOWLEDGE_MARK in message.content for message in inputs.frame.before)
        self.stable = 0 if varies else len(self.messages)

    def _may_have_provider_blocks(self) -> bool:
        inputs = self._inputs
        if inputs.transcript.provider_entries or inputs.loop.provider_entries:
            return True
        asked = [entry.message for entry in self.plan[QuestionSection].entries()]
        return any(has_provider_blocks(message) for message in (*inputs.frame.before, *asked) if message.blocks)

    def _join_with_provider_blocks(self) -> None:
        """Join and conform messages that may have a provider's own blocks, and count what the model reads of them."""
        inputs = self._inputs
        carried = self.plan[CarriedSection]
        self._edit(carried.without_moved(self))
        self._edit(with_notes_moved(self.messages))
        self._edit(
            without_broken_links(self.messages, [ProviderBlocks.of(t) for t in (inputs.transcript, inputs.loop)])
        )
        self._edit(with_settings(self.messages, inputs.rules))
        pairs = enumerate(pairwise(self.messages), 1)
        self._seams = [index for index, (before, after) in pairs if needs_joining(before, after)]
        self._join()
        self._edit(with_own_forms(self.messages, inputs.rules))
        self._conform()

        first_read = self._uncount_hidden()
        loaded = carried.loaded_tokens(self.messages[first_read:])
        self.raw += loaded
        self.sections[carried.name] += loaded

    def _uncount_hidden(self) -> int:
        """Take what comes before Claude's latest compaction out of the count, and give the compaction's index."""
        index = next((n for n in reversed(range(len(self.messages))) if _hides_earlier_text(self.messages[n])), None)
        if index is None:
            return 0
        reply = self.messages[index]
        place = max(place for place, block in enumerate(reply.blocks) if hides_earlier_text(block))
        before = [message for n, message in enumerate(self.messages[:index]) if n or message.role != "system"]
        hidden = sum(map(self._meter.message, before))
        if place:
            hidden += self._meter.message(reply) - self._meter.message(reply.replace(content=reply.blocks[place:]))
        self.raw -= hidden
        opening = self.plan.sections[self.plan.sections.index(self.plan[CarriedSection]) + 1 :]
        before_history = takewhile(lambda section: section is not self.plan[HistorySection], opening)
        self.hides_own_sections = any(self.sections[section.name] for section in before_history)
        for section in self.plan.sections:
            if not section.is_constant:
                part = min(self.sections[section.name], hidden)
                self.sections[section.name] -= part
                hidden -= part
        return index

    def _edit(self, edits: Mapping[int, list[Message]]) -> None:
        """Put other messages, or none, in the place of those at some indexes."""
        count = self._meter.message
        for index in sorted(edits, reverse=True):
            replacement = edits[index]
            self.raw += sum(map(count, replacement)) - count(self.messages[index])
            self.messages[index : index + 1] = replacement
            if index < self.stable:
                self.stable += len(replacement) - 1

    def _join(self) -> None:
        """Merge neighbours of one role, and put a filler between a tool's result and a user's message."""
        edits = self._inputs.transcript.joiner.join(self.messages, self._seams)
        for start, stop, joined in reversed(edits):
            self.raw += self._meter.message(joined) - sum(map(self._meter.message, self.messages[start:stop]))
            self.messages[start:stop] = [joined]
            if start >= self.stable:
                continue
            if stop > self.stable:  # the last stable message has been merged with one that changes
                self.stable = start
            else:
                self.stable += 1 - (stop - start)

    def _conform(self) -> None:
        """Mend what the provider would refuse."""
        inputs = self._inputs
        messages = self.messages
        indexes = may_be_refused(messages)
        if not indexes:
            return
        self._replace({index: conformed(messages[index], inputs.rules) for index in indexes})
        question = inputs.selection.question.message if inputs.selection.question else None
        without_surplus_media = within_limits(messages, indexes, inputs.rules, question)
        self._replace(without_surplus_media)
        self._replace(without_loose_references(messages, indexes))
        is_cut = without_surplus_media or self.plan.cuts_in_loop or inputs.lens.messages.last is not None
        is_redated = self.attached and self.plan[TodaySection].has_changed_in_loop
        if inputs.risks_stale_thinking and (
            is_cut or is_redated or self.plan[MemoriesSection].may_have_changed_in_loop
        ):
            self._replace({index: conformed(messages[index], NO_SIGNED_THINKING) for index in indexes})
        marked_tools = [tool for tool in inputs.request.tools if isinstance(tool, dict) and "cache_control" in tool]
        self._replace(without_surplus_markers(messages, indexes, MOST_MARKERS - len(marked_tools)))

    def _replace(self, replacements: Mapping[int, Message]) -> None:
        for index, sent in replacements.items():
            message = self.messages[index]
            if message is sent:
                continue
            saved = self._meter.message(message) - self._meter.message(sent)
            self.messages[index] = sent
            self.raw -= saved
            self.saved += saved
            self.mended.append((message, sent))

    def _recount(self) -> int:
        """The request's tokens with the meter's margin, by its chat template if it has one."""
        inputs = self._inputs
        if self.messages:
            exact = self._meter.request(self.messages, inputs.request.tools, inputs.request.response_format)
            self.raw = exact or self.raw
        return math.ceil((self.raw + inputs.correction) * inputs.margin - 1e-9) + inputs.frame.held_back
