"""Compiling: a plan's sections laid out as one sequence of messages, whose count has the last word."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import cached_property

from mosaic import tuning
from mosaic.chat.state import ChatState
from mosaic.compiler import wording
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.plan import Plan
from mosaic.compiler.prompt import Prompt
from mosaic.compiler.request import KNOWLEDGE_MARK, Request
from mosaic.compiler.sections.knowledge import KnowledgeSection
from mosaic.compiler.sections.pinned import PinnedSection
from mosaic.compiler.sections.question import QuestionSection
from mosaic.compiler.sections.tools import ToolsSection
from mosaic.compiler.wire.attachments import within_limits
from mosaic.compiler.wire.conforming import conformed, may_be_refused, without_surplus_markers
from mosaic.compiler.wire.references import without_loose_references
from mosaic.compiler.wire.repair import needs_joining, with_knowledge
from mosaic.errors import BudgetError
from mosaic.providers.rules import MOST_MARKERS, NO_SIGNED_THINKING
from mosaic.values.messages import Message, memoized

FRAMING = "framing"
_ROUNDING_TOKENS = 12


def compile_prompt(state: ChatState, request: Request) -> Prompt:
    with state.cache.lock:
        prompt = Prompt(_fitted(Plan(Inputs(state, request))))
        state.cache.compiled_to = state.messages.end
        return prompt


def _fitted(plan: Plan) -> Layout:
    """A plan adds up parts, which merged messages and chat templates may count otherwise. The layout decides."""
    inputs, limit = plan.inputs, plan.inputs.options.usable
    plan.fit(inputs.budget)
    if 0 < plan.excess <= _most_overcounted(plan):
        plan.fit(inputs.budget + plan.excess)
        if (layout := Layout(plan)).tokens <= limit:
            return layout
        plan.fit(inputs.budget)
    held = 0
    while (layout := Layout(plan)).tokens > limit:
        if plan.is_minimal:
            raise BudgetError.over(limit, _required(layout))
        held = 2 * held + math.ceil((layout.tokens - limit) / inputs.margin)
        plan.fit(inputs.budget - held)
    return layout if held else _widened(layout)


def _widened(layout: Layout) -> Layout:
    """The plan counted what the provider's rules then took out, such as images. Use that room, in large steps."""
    plan, inputs, added = layout.plan, layout.plan.inputs, 0
    step = max(int(inputs.budget * tuning.WIDENING_SHARE), 1)
    for _ in range(tuning.MOST_WIDENINGS):
        wanted = inputs.budget * layout.saved // max(layout.raw, 1) // step * step
        if plan.excess <= 0 or wanted <= added:
            break
        plan.fit(inputs.budget + wanted)
        if (wider := Layout(plan)).tokens > inputs.options.usable:
            plan.fit(inputs.budget + added)
            return Layout(plan)
        layout, added = wider, wanted
    return layout


def _most_overcounted(plan: Plan) -> int:
    inputs = plan.inputs
    joints = len(inputs.transcript.seams) + len(plan[QuestionSection].entries()) + 1
    if not inputs.meter.adds_up:
        joints += len(inputs.state.slots) + len(inputs.state.knowledge) + len(inputs.transcript.shown)
    return min(joints * _ROUNDING_TOKENS, inputs.budget // 2 + _ROUNDING_TOKENS) + plan[PinnedSection].required


def _required(layout: Layout) -> dict[str, int]:
    inputs = layout.plan.inputs
    parts = {s.required_as or s.name: inputs.scaled(layout.sections[s.name]) for s in layout.plan.sections}
    largest = max(parts, key=parts.__getitem__)
    parts["held back"] = inputs.frame.held_back
    parts[largest] += layout.tokens - sum(parts.values())
    return parts


class Layout:
    """The messages of a request. `sections` are raw counts, and the first `stable` messages are expected to repeat."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self._inputs, self._meter = plan, plan.inputs, plan.inputs.meter
        self.messages: list[Message] = []
        self.raw = self.stable = self.saved = 0
        self._seams: list[int] = []
        texts, costs = zip(*[section.text() for section in plan.sections], strict=True)
        self.attached, self.attached_cost = "".join(texts), sum(costs)
        """What goes with the question."""
        self.attachments = plan[KnowledgeSection].attachments()
        self.sections = {s.name: cost + s.write(self) for s, cost in zip(plan.sections, costs, strict=True)}
        self._join()
        self.mended: list[tuple[Message, Message]] = []
        """The messages that the provider's rules changed, before and after."""
        self._conform()
        request = self._inputs.request
        if self.messages and (exact := self._meter.request(self.messages, request.tools, request.response_format)):
            self.raw = exact
        self.tokens = (
            math.ceil((self.raw + self._inputs.correction) * self._inputs.margin - 1e-9) + request.frame.held_back
        )
        is_withheld = request.frame.question_follows and plan[QuestionSection].is_asked
        self._withheld = self._meter.message(self.messages.pop()) if is_withheld else 0

    @cached_property
    def section_tokens(self) -> dict[str, int]:
        """They add up to `tokens`."""
        raw = self.sections | {"tools": self.plan[ToolsSection].schema_tokens, FRAMING: 0}
        raw["tools"] = max(raw["tools"] + min(self._inputs.correction, 0), 0)  # what was learned of their hidden prompt
        sections = {name: self._inputs.scaled(tokens) for name, tokens in raw.items()}
        rest = self.tokens - sum(sections.values())  # below zero when merging saved some framing
        sections[FRAMING if rest >= 0 else max(sections, key=sections.__getitem__)] += rest
        return {name: tokens for name, tokens in sections.items() if tokens}

    @cached_property
    def stable_tokens(self) -> int:
        later = sum(map(self._meter.message, self.messages[self.stable :])) + self._withheld
        framing = self.sections["tools"] - self.plan[ToolsSection].schema_tokens
        return max(self._inputs.scaled(self.raw - later - framing), 0)

    def add(self, message: Message, cost: int | None = None) -> int:
        """Add a message, and give its tokens."""
        if self._inputs.marks:
            filled = with_knowledge(message, self.plan[KnowledgeSection].rendered)
            message, cost = filled, cost if filled is message else None
        known = cost
        cost = self._meter.message(message) if known is None else memoized(message, self._meter, lambda _: known)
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
        varies = self._inputs.marks and any(KNOWLEDGE_MARK in message.content for message in self._inputs.frame.before)
        self.stable = 0 if varies else len(self.messages)

    def _join(self) -> None:
        edits = self._inputs.transcript.joiner.join(self.messages, self._seams)
        for start, stop, joined in reversed(edits):
            self.raw += self._meter.message(joined) - sum(map(self._meter.message, self.messages[start:stop]))
            self.messages[start:stop] = [joined]
            if start < self.stable:
                self.stable = start if stop > self.stable else self.stable + 1 - (stop - start)

    def _conform(self) -> None:
        inputs, messages, asked = self._inputs, self.messages, self._inputs.selection.question
        if not (indexes := may_be_refused(messages)):
            return
        self._replace({index: conformed(messages[index], inputs.rules) for index in indexes})
        self._replace(omitted := within_limits(messages, indexes, inputs.rules, asked[1] if asked else None))
        self._replace(without_loose_references(messages, indexes))
        is_cut = omitted or self.plan.cuts_in_loop or inputs.lens.messages.last is not None
        if is_cut and inputs.risks_stale_thinking:
            self._replace({index: conformed(messages[index], NO_SIGNED_THINKING) for index in indexes})
        room = MOST_MARKERS - sum(["cache_control" in tool for tool in inputs.request.tools if isinstance(tool, dict)])
        self._replace(without_surplus_markers(messages, indexes, room))

    def _replace(self, replacements: Mapping[int, Message]) -> None:
        for index, sent in replacements.items():
            if (message := self.messages[index]) is not sent:
                self.messages[index], saved = sent, self._meter.message(message) - self._meter.message(sent)
                self.raw, self.saved = self.raw - saved, self.saved + saved
                self.mended.append((message, sent))
