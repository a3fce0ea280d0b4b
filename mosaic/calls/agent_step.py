"""What an agent's model call has beyond any other."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from mosaic import tuning
from mosaic.calls.history_tools import HistoryTools
from mosaic.calls.model import Model
from mosaic.calls.model_call import ModelCall
from mosaic.compiler import wording
from mosaic.compiler.inputs import plain_message
from mosaic.compiler.request import Request
from mosaic.compiler.tools.choice import selects_tools
from mosaic.counting.meter import meter_for
from mosaic.errors import BudgetError
from mosaic.values.messages import Message
from mosaic.values.provider_blocks import is_paused

# The history tools are offered only if their schemas take at most this share of the room.
HISTORY_TOOLS_SHARE = 0.05


class AgentStep(ModelCall):
    """A `ModelCall` for one step of an agent.

    Its request always ends on the user's side, and offers `search_history` and `read_history` beside the agent's tools.
    Send the `chosen_tools` of the agent's own, then those that are `offered`, and then any `finder`.

    Args:
        context: The chat that the request is made from.
        lens: What the request may hold, or `None` for everything.
        options: The limit and the other options.
        **parts: `system`, `frame` and `question`, as for `ModelCall`.

    Attributes:
        history_tools: Whether the history tools may be offered. Set it before `fit`.
        offered: After `fit`, the schemas to send after the agent's own. It is empty if there is no room for them.
    """

    can_select_tools = True
    history_tools = True
    offered: Sequence[Mapping[str, Any]] = ()

    def tokens_of(self, messages: Sequence[Message] = (), tools: Sequence[Mapping[str, Any]] = ()) -> int:
        """Count parts of a request as the fitted one was counted, to learn what a framework has added to it since.

        Args:
            messages: Any messages.
            tools: The schemas of a request's tools.

        Returns:
            Their tokens.
        """
        inputs = self.prompt._inputs
        raw = sum(map(inputs.meter.message, messages))
        if tools:
            raw += inputs.meter.overhead(tools, None, True)
        return math.ceil(raw * inputs.margin)

    def _request_to(self, model: Model) -> Request:
        request = super()._request_to(model)
        if self._chat_ends_in_an_answer() and not request.question and not request.frame.after:
            request = request._replace(frame=replace(request.frame, question=wording.GO_ON))
        self.offered = ()
        if self.history_tools and self._suits_history_tools(request):
            self.offered = HistoryTools.schemas
        return self._with_offered(request)

    def _chat_ends_in_an_answer(self) -> bool:
        """Whether no question is open and a model spoke last, as when another agent has just handed over."""
        history = self.context._state.messages
        if history.open_question() != history.end:
            return False
        last = history.newest()
        return last is not None and last.role == "assistant" and not is_paused(last)

    def _suits_history_tools(self, request: Request) -> bool:
        """Whether the agent has tools, none of the history tools' names, and room to spare for their schemas.

        Only what every step repeats is measured, since a change of tools loses the provider's cache.
        """
        names = {tool.get("function", tool).get("name") for tool in request.tools}
        if not names or not names.isdisjoint(HistoryTools.names):
            return False
        meter = meter_for(request.options.model, request.options.counter)
        own_tokens = meter.overhead(request.tools, None, True)
        added_tokens = meter.overhead([*request.tools, *HistoryTools.schemas], None, True) - own_tokens
        system = [*request.frame.before, *self.context._state.messages.leading_system()]
        texts = [request.system or "", *(message.content for message in system)]
        system_tokens = sum([meter.message(plain_message("system", text)) for text in texts])
        if selects_tools(request, meter):
            own_tokens = min(own_tokens, int(request.options.usable * tuning.TOOLS_SHARE))
        room = request.options.usable - own_tokens - system_tokens
        return added_tokens <= room * HISTORY_TOOLS_SHARE

    def _with_offered(self, request: Request) -> Request:
        return request._replace(tools=[*self.model.tools, *self.offered])

    def _fit(self, request: Request) -> Self:
        """Compile the request, without the history tools if it fits no other way."""
        try:
            return super()._fit(self._with_offered(request))
        except BudgetError:
            if not self.offered:
                raise
        self.offered = ()
        return super()._fit(self._with_offered(request))
