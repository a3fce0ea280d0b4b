"""A compiled request."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mosaic.chat.changes import StoreUsageRatio
from mosaic.chat.state import ChatState
from mosaic.providers.rules import TEXT_RESULTS
from mosaic.values.blocks import MEDIA_KINDS, kind_of
from mosaic.values.knowledge import KnowledgeChunk
from mosaic.values.messages import Message
from mosaic.values.openai_format import to_openai

if TYPE_CHECKING:
    from mosaic.compiler.layout import Layout
    from mosaic.compiler.reporting.record import SentPositions
    from mosaic.compiler.reporting.report import Report


class Prompt:
    """The messages for one model call, as `ContextManager.compile` returns them.

    Attributes:
        messages: The messages to send, in order. `to_openai()` gives them as dicts.
        tokens: The tokens of the whole request, tool schemas included.
        limit: The tokens that the request could use: the limit, less the reply's reserve.
        stable_prefix: How many messages at the start the next turn is expected to repeat. A cache marker belongs on
            the last of them.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._plan = layout.plan
        self._inputs = layout.plan.inputs
        self.messages: list[Message] = list(layout.messages)
        self.tokens = layout.tokens
        self.limit = self._inputs.options.usable
        self.stable_prefix = min(layout.stable, len(self.messages))

    @property
    def tools(self) -> list[Mapping[str, Any]]:
        """The tool schemas to send: all that were given or, with `select_tools`, the chosen ones and `find_tools`."""
        return list(self._inputs.request.tools)

    def find_tools(self, arguments: str | Mapping[str, Any]) -> str:
        """Answer the model's call of `find_tools`. Once the result is in the chat, requests offer what it has found.

        Args:
            arguments: The call's arguments, as JSON text or as a mapping.

        Returns:
            The text of the tool's result. If the arguments are wrong or nothing matches, it tells the model so.
        """
        from mosaic.compiler.tools.finder import find_tools

        return find_tools(self._inputs.given_tools, arguments, by_meaning=self._inputs.options.embed is not False)

    @property
    def knowledge(self) -> list[KnowledgeChunk]:
        """The chunks that are in the request, as they were sent."""
        from mosaic.compiler.sections.knowledge import KnowledgeSection

        return self._plan[KnowledgeSection].sent

    @property
    def knowledge_left_out(self) -> list[KnowledgeChunk]:
        """The chunks that the lens selects, and that there was no room for."""
        from mosaic.compiler.sections.knowledge import KnowledgeSection

        return self._plan[KnowledgeSection].left_out

    @property
    def sources(self) -> dict[int, KnowledgeChunk]:
        """The chunks that are in the request, by the `id` that the model sees and can cite."""
        from mosaic.compiler.sections.knowledge import KnowledgeSection

        return self._plan[KnowledgeSection].labelled

    @cached_property
    def report(self) -> Report:
        """Tokens by section, and what became of every message, slot and chunk."""
        from mosaic.compiler.reporting.explain import explain

        return explain(self._layout)

    @cached_property
    def figures(self) -> dict[str, Any]:
        """The request's sizes and counts, with none of its text. This is what traces get.

        The keys are `lens`, `limit`, `tokens`, `sections` (tokens by section), `stable_messages`, `stable_tokens`,
        `messages_whole`, `messages_shortened`, `messages_quoted`, `messages_left_out`, `chunks_sent` and
        `chunks_left_out`.
        """
        from mosaic.compiler.reporting.record import figures_of

        return figures_of(self._layout, self._sent_positions)

    @property
    def record(self) -> dict[str, str]:
        """Metadata by which a reply remembers what this request held, with none of its text.

        Store the reply with `metadata=prompt.record`, and `ContextManager.past_report` can explain it later.
        """
        from mosaic.compiler.reporting.record import RECORD, record_of

        return {RECORD: record_of(self._layout, self._sent_positions)}

    def to_openai(self) -> list[dict[str, Any]]:
        """Write the messages for OpenAI's Chat Completions.

        Returns:
            A dict for each message, to pass as `messages=`. That API takes only text from a tool, so an attachment in
            a tool's result becomes its text, or a marker.
        """
        from mosaic.compiler.wire.conforming import conformed

        messages = list(self.messages)
        for index, message in enumerate(messages):
            if message.role == "tool" and message.blocks:
                messages[index] = conformed(message, TEXT_RESULTS)
        return to_openai(messages)

    def __repr__(self) -> str:
        return f"<Prompt {self.tokens}/{self.limit} tokens: {len(self.messages)} messages>"

    def _repr_html_(self) -> str:
        return self.report._repr_html_()

    def __deepcopy__(self, memo: object) -> Prompt:
        return self

    @cached_property
    def _sent_positions(self) -> SentPositions:
        from mosaic.compiler.reporting.record import SentPositions

        return SentPositions.of(self._layout)

    def _learned_from(self, state: ChatState, reported: int) -> list[StoreUsageRatio]:
        """What the chat should learn about the prompt's model from the tokens that its provider reported."""
        inputs = self._inputs
        request = inputs.request
        has_media = any(kind_of(block) in MEDIA_KINDS for message in self.messages for block in message.blocks)
        if has_media or any(map(_runs_at_provider, request.tools)) or not inputs.meter.learns:
            return []  # the difference would say nothing about the model's tokenizer
        learned = inputs.learned(state)
        raw = self._layout.raw + request.frame.held_back
        calibration = learned.latest.after(raw, inputs.fixed, reported, inputs.meter.greatest_ratio)
        return [StoreUsageRatio(*figure) for figure in learned.changes(calibration, inputs.asked).items()]


def _runs_at_provider(tool: Mapping[str, Any]) -> bool:
    return isinstance(tool, Mapping) and tool.get("type", "function") not in ("function", "custom")
