"""What an agent's model call has beyond any other."""

from __future__ import annotations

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
from mosaic.counting.meter import meter_for
from mosaic.errors import BudgetError


class AgentStep(ModelCall):
    """It ends on the user's side, and offers the history tools beside the agent's own."""

    history_tools = True
    offered: Sequence[Mapping[str, Any]] = ()
    """The schemas to send after the agent's own."""

    def _request_to(self, model: Model) -> Request:
        request, history = super()._request_to(model), self.context._state.messages
        has_answer = history.open_question() == history.end and (last := history.newest()) and last.role == "assistant"
        if has_answer and not (request.question or request.frame.after):  # as when another agent spoke last
            request = request._replace(frame=replace(request.frame, question=wording.GO_ON))
        self.offered = HistoryTools.schemas if self.history_tools and self._has_use_for_them(request) else ()
        return self._with_offered(request)

    def _has_use_for_them(self, request: Request) -> bool:
        """It depends only on what every step repeats, since a change of tools loses the provider's cache."""
        tools, meter = request.tools, meter_for(request.options.model, request.options.counter)
        if not tools or any(tool.get("function", tool).get("name") in HistoryTools.names for tool in tools):
            return False
        own, both = (meter.overhead(schemas, None, True) for schemas in (tools, [*tools, *HistoryTools.schemas]))
        system = [*request.frame.before, *self.context._state.messages.leading_system()]
        texts = [request.system or "", *(message.content for message in system)]
        room = request.options.usable - own - sum([meter.message(plain_message("system", text)) for text in texts])
        return both - own <= room * tuning.HISTORY_TOOLS_SHARE

    def _with_offered(self, request: Request) -> Request:
        return request._replace(tools=[*self.model.tools, *self.offered])

    def _fit(self, request: Request) -> Self:
        """They give way before a request is refused."""
        try:
            return super()._fit(self._with_offered(request))
        except BudgetError:
            if not self.offered:
                raise
        self.offered = ()
        return super()._fit(self._with_offered(request))
